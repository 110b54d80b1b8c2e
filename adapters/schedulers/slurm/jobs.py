"""squeue's columns, and the job that a row of them stands for."""

from functools import lru_cache

from msgspec.structs import replace

from adapters.model.job import Job, JobState, Listing
from adapters.model.native import SEPARATOR, Record
from adapters.schedulers.slurm import ids, paths, resources, values
from adapters.schedulers.slurm.parse_rows import RowReader
from adapters.schedulers.slurm.states import OUTCOMES, STATES, first_of_merged, waiting
from adapters.schedulers.slurm.values import count, dependencies, moment, text

# Every release since 20.11 has these. For 10,000 jobs a column costs squeue 1 to 2 ms and a time 6 ms, but GroupName,
# which is left out, 120 ms. Slurm alone writes the plain ones, so one byte is enough to end them. The common ones are
# alike in many jobs: they stand together, and are read once for all such jobs.
_OWN_PLAIN = (
    *("JobArrayID", "JobID", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeUsed", "PriorityLong"),
    *("Dependency", "NodeList", "BatchHost", "SchedNodes"),
)
_COMMON_PLAIN = (
    *("State", "UserName", "UserID", "GroupID", "TimeLimit", "Deadline", "NumCPUs", "NumNodes", "NumTasks"),
    *("cpus-per-task", "MinMemory", "tres-alloc", "Nice", "Requeue", "RestartCnt", "BatchFlag", "exit_code"),
    "DerivedEC",
)
_COMMON_TEXT = (
    *("Reason", "Account", "Partition", "QOS", "Reservation", "WCKey", "Feature", "Licenses", "AllocNodes"),
    *("tres-per-node", "tres-per-job", "tres-per-task"),
)
_OWN_TEXT = ("Name", "WorkDir", "STDOUT", "STDERR", "Command", "Comment", "admin_comment")
_PLAIN, _COMMON = _OWN_PLAIN + _COMMON_PLAIN, _COMMON_PLAIN + _COMMON_TEXT
KEYS = _PLAIN + _COMMON_TEXT + _OWN_TEXT

_PLAIN_COUNT, _OWN_PLAIN_COUNT = len(_PLAIN), len(_OWN_PLAIN)
_QUEUED, _HELD = JobState.QUEUED, JobState.HELD

WaitingJobs = dict[tuple[str, ...], dict[str, Job]]
"""The last listing's waiting jobs, by its columns and then by their rows. Most will have the same row in the next."""


class QueueReader(RowReader):
    def __init__(
        self,
        mark: str,
        row_mark: str,
        *,
        gpu_columns: tuple[str, ...] = (),
        has_sluid: bool = False,
        last: WaitingJobs | None = None,
    ) -> None:
        """`gpu_columns` are given only where the site's totals lack GPUs. `finish` puts this listing in `last`."""
        super().__init__(mark, row_mark + "\n")
        own_text = (*_OWN_TEXT, "SLUID") if has_sluid else _OWN_TEXT
        texts = _COMMON_TEXT + gpu_columns + own_text
        columns = [f"{name}:|" for name in _PLAIN] + [f"{name}:{mark}" for name in texts[:-1]]
        self.format = ",".join([*columns, f"{texts[-1]}:{row_mark}"])
        self._keys, self._own_text_count, self._gpu_columns = _PLAIN + texts, len(own_text), gpu_columns
        self._has_unstarted_ends = False
        self._last = {} if last is None else last
        self._waited = self._last.get(self._keys, {})
        self._waiting: dict[str, Job] = {}

    def take(self, row: str) -> None:
        packed = row.replace("|", SEPARATOR, _PLAIN_COUNT)
        if (was := self._waited.get(packed)) and was.record:
            # The copy leaves out what the cluster layer has stamped on the last one.
            job = self._waiting[was.record.packed_values] = replace(was, cluster="", observed_at=0, clock_offset=0)
        else:
            job = self._read(packed)
            # A running job's row changes each second, and an array's rows are changed when it is unfolded.
            if job.reason is not None and job.array_id is None:
                self._waiting[packed] = job
        self.listing.jobs.append(job)

    def _read(self, packed: str) -> Job:
        native_id, raw_id, submitted, _, started, ended, used, priority, dependency, nodes, _, _, rest = packed.split(
            SEPARATOR, _OWN_PLAIN_COUNT
        )
        common, name, work_dir, stdout, stderr, command, comment = rest.rsplit(SEPARATOR, self._own_text_count)[:7]
        model, is_batch, exit_status = _read_common(common, priority == "0", dependency != "(null)", self._gpu_columns)
        job = replace(model)
        job.number = job.native_id = native_id
        job.name = name or None
        job.submitted_at = moment(submitted)
        job.work_dir = text(work_dir)
        if comment != "(null)":
            # A job's own comment takes the marker's place.
            job.marker = values.marker(comment) or None
        job.record = Record("slurm", self._keys, packed)
        if native_id != raw_id or not raw_id.isdecimal():
            ids.place(job, raw_id)
        if job.reason is None:
            _set_run(job, nodes, started, ended, used, exit_status)
            self._has_unstarted_ends |= job.outcome is not None and job.started_at is None
        else:
            job.depends_on = dependencies(dependency)
            if job.state is _QUEUED:
                job.expected_start_at = moment(started)
        if is_batch:
            paths.set_patterns(job, stdout, stderr, work_dir, raw_id)
        else:
            # Without -J, srun and salloc name a job after the program that it runs.
            job.name_is_private = name == command.rpartition("/")[2]
        return job

    def finish(self) -> Listing:
        self._last.clear()
        self._last[self._keys] = self._waiting
        if self._has_unstarted_ends:
            self.listing.jobs = ids.without_cancelled_ranges(self.listing.jobs)
        return super().finish()


@lru_cache(maxsize=8192)
def _read_common(
    common: str, is_held: bool, has_dependency: bool, gpu_columns: tuple[str, ...]
) -> tuple[Job, bool, str]:
    """A job to copy; whether it runs a script; and its exit status."""
    entries = dict(zip(_COMMON + gpu_columns, common.split(SEPARATOR), strict=True))
    cpus, node_count, memory, gpu_count = values.resources(entries["tres-alloc"])
    # A waiting job's totals have the fewest nodes that it named, and NumNodes those that Slurm expects it to need.
    node_count = max(node_count or 0, count(entries["NumNodes"]) or 0) or None
    if gpu_count is None or gpu_columns:
        tasks, sockets = count(entries["NumTasks"]), count(entries.get("Sockets", ""))
        gpu_count = max(gpu_count or 0, resources.requested_gpus(entries, node_count or 1, tasks or 1, sockets or 1))
        if not gpu_count and resources.takes_whole_nodes(entries):
            gpu_count = None
    seconds, unlimited = values.time_limit(entries["TimeLimit"])
    job = Job(
        number="",
        native_id="",
        marker="",
        state=STATES.get(entries["State"], JobState.UNKNOWN),
        owner=text(entries["UserName"]),
        account=text(entries["Account"]),
        queue=text(entries["Partition"]),
        # Of a job that ended before it started, squeue names only the first partition (24.11).
        queue_choices=values.partitions(entries["Partition"]),
        native_state=text(entries["State"]),
        outcome=OUTCOMES.get(entries["State"]),
        restart_count=count(entries["RestartCnt"]),
        time_limit_seconds=seconds,
        time_unlimited=unlimited,
        cpus=cpus or count(entries["NumCPUs"]),
        gpus=gpu_count,
        node_count=node_count,
        memory_bytes=memory,
        node_names=(),
        submit_host=text(entries["AllocNodes"]),
        depends_on=(),
    )
    if job.state is _QUEUED or job.state is _HELD:
        own_reason = first_of_merged(entries["Reason"])
        job.state, job.reason = waiting(job.state, own_reason or entries["Reason"], is_held, has_dependency)
    return job, entries["BatchFlag"] != "0", entries["exit_code"]


def _set_run(job: Job, nodes: str, started: str, ended: str, used: str, exit_status: str) -> None:
    job.node_names = values.hosts(nodes)
    # A job cancelled while it waited is given a start time, but no nodes.
    has_run = job.node_names != () or job.state is JobState.RUNNING
    # While a requeued job's run is cleared away, its times are already those of the next one.
    is_reset = job.state is JobState.COMPLETING and used == "0:00" and started != ended
    if has_run and not is_reset:
        job.started_at, job.elapsed_seconds = moment(started), values.duration(used)
    if job.outcome is not None:
        job.finished_at = moment(ended)
        if has_run:
            values.set_exit(job, exit_status)
