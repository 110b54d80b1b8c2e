"""Reads the queue."""

import asyncio
import re
from collections.abc import Collection

from adapters.model.job import Job, JobState, Listing
from adapters.model.native import SEPARATOR, Record, SchedulerKind
from adapters.schedulers.slurm import ids, paths
from adapters.schedulers.slurm.client import UNAVAILABLE, Client, check
from adapters.schedulers.slurm.reasons import first_of_merged, waiting
from adapters.schedulers.slurm.rows import RowReader, new_mark
from adapters.schedulers.slurm.states import OUTCOMES, STATES
from adapters.schedulers.slurm.values import (
    count,
    dependencies,
    duration,
    gres_gpus,
    hosts,
    moment,
    resources,
    set_exit,
    text,
    time_limit,
)
from adapters.schedulers.units import batches

# Every release since 20.11 has these. A column costs squeue 1 to 2 ms for 10,000 jobs and a time 6 ms, but GroupName,
# which is left out, 120 ms. Slurm alone writes the plain ones, so one byte is enough to end them.
PLAIN_COLUMNS = (
    *("JobArrayID", "JobID", "State", "UserName", "SubmitTime", "StartTime", "EndTime", "TimeLimit", "TimeUsed"),
    *("NumCPUs", "NumNodes", "NumTasks", "tres-alloc", "NodeList", "PriorityLong", "Dependency", "exit_code"),
    *("RestartCnt", "BatchFlag", "EligibleTime", "Deadline", "UserID", "GroupID", "Nice", "Requeue", "cpus-per-task"),
    *("MinMemory", "DerivedEC", "BatchHost", "SchedNodes"),
)
TEXT_COLUMNS = (
    *("Name", "Account", "Partition", "Reason", "AllocNodes", "WorkDir", "STDOUT", "STDERR"),
    *("tres-per-node", "tres-per-job", "tres-per-task"),
    *("QOS", "Reservation", "Comment", "admin_comment", "Command", "Feature", "Licenses", "WCKey"),
)
KEYS = PLAIN_COLUMNS + TEXT_COLUMNS

# squeue compares every job with every id that it is given, so for more ids than this the whole queue is cheaper.
_MOST_IDS = 200
# It reads an id as a C int, which a federation's numbers can pass.
_LARGEST_ID = 2**31 - 1
_EVERY_JOB = ("--noheader", "--all", "--states=all", "--noconvert", "--sort=i")
_NO_SUCH_JOB = "Invalid job id specified"
_PLAIN_COUNT = len(PLAIN_COLUMNS)
_SLURM = SchedulerKind.SLURM
_QUEUED, _HELD, _FINISHED = JobState.QUEUED, JobState.HELD, JobState.FINISHED


class QueueReader(RowReader):
    def __init__(self, mark: str, row_mark: str) -> None:
        super().__init__(mark, row_mark + "\n")
        columns = [f"{name}:|" for name in PLAIN_COLUMNS] + [f"{name}:{mark}" for name in TEXT_COLUMNS[:-1]]
        self.format = ",".join([*columns, f"{TEXT_COLUMNS[-1]}:{row_mark}"])
        self.merged: list[Job] = []
        """Ranges into which squeue has folded tasks that wait for another reason."""

    def take(self, row: str) -> None:
        packed = row.replace("|", SEPARATOR, _PLAIN_COUNT)
        # fmt: off
        (
            native_id, raw_id, word, owner, submitted, started, ended, limit, used,
            cpus, nodes, tasks, tres, node_list, priority, dependency, exit_status,
            restarts, is_batch, _, _, _, _, _, _, _,
            _, _, _, _,
            name, account, partition, why, submit_host, work_dir, stdout, stderr,
            per_node, per_job, per_task,
            _, _, _, _, _, _, _, _,
        ) = packed.split(SEPARATOR)
        # fmt: on
        state = STATES.get(word, JobState.UNKNOWN)
        total_cpus, node_count, memory, gpus = resources(tres)
        node_count = node_count or count(nodes)
        if gpus is None:
            # GPUs are among the totals only where the site lists them in AccountingStorageTRES.
            gpus = (
                gres_gpus(per_job)
                or gres_gpus(per_node) * (node_count or 1)
                or gres_gpus(per_task) * (count(tasks) or 1)
            )
        seconds, unlimited = time_limit(limit)
        job = Job(
            number=native_id,
            native_id=native_id,
            state=state,
            name=name or None,
            owner=text(owner),
            account=text(account),
            queue=text(partition),
            native_state=text(word),
            restart_count=count(restarts),
            submitted_at=moment(submitted),
            time_limit_seconds=seconds,
            time_unlimited=unlimited,
            cpus=total_cpus or count(cpus),
            gpus=gpus,
            node_count=node_count,
            memory_bytes=memory,
            node_names=(),
            submit_host=text(submit_host),
            work_dir=text(work_dir),
            depends_on=dependencies(dependency),
            record=Record(_SLURM, KEYS, packed),
        )
        if native_id != raw_id or not raw_id.isdecimal():
            ids.place(job, raw_id)
            if job.array_indices is not None and (own := first_of_merged(why)):
                why = own
                self.merged.append(job)
        if state is _QUEUED or state is _HELD:
            job.state, job.reason = waiting(state, why, priority == "0", bool(job.depends_on))
            job.expected_start_at = moment(started)
        else:
            _set_run(job, node_list, started, ended, used, exit_status)
        if is_batch != "0":
            paths.set_patterns(job, stdout, stderr, f"{work_dir}/slurm-{raw_id}.out")
        self.listing.jobs.append(job)


def _set_run(job: Job, node_list: str, started: str, ended: str, used: str, exit_status: str) -> None:
    job.node_names = hosts(node_list)
    # A job cancelled while it waited is given a start time, but no nodes.
    has_run = job.node_names != () or job.state is JobState.RUNNING
    if has_run:
        job.started_at, job.elapsed_seconds = moment(started), duration(used)
    if job.state is _FINISHED:
        job.outcome, job.finished_at = OUTCOMES[job.native_state or ""], moment(ended)
        if has_run:
            set_exit(job, exit_status)


async def list_jobs(slurm: Client) -> Listing:
    return await _whole(slurm, await _read(slurm, ()))


async def find_jobs(slurm: Client, numbers: Collection[str]) -> Listing:
    possible = [number for number in numbers if 0 < int(number) <= ids.LARGEST_NUMBER]
    if not possible:
        return Listing()
    reader = await _read(slurm, _selection(possible))
    jobs = reader.listing.jobs
    if len(possible) > 1 and not _keeps_tasks_apart(slurm) and any(job.array_indices for job in jobs):
        # A waiting task that was named by its raw id may have been folded into its array's range.
        await _add_tasks(
            slurm, reader.listing, set(possible) - {each for job in jobs for each in (job.number, job.alias)}
        )
    return await _whole(slurm, reader)


def _keeps_tasks_apart(slurm: Client) -> bool:
    """squeue folds waiting tasks into their array's range, even held ones. `--array-unique` went in 23.02."""
    return slurm.release is not None and slurm.release < (23, 2)


def _selection(numbers: Collection[str]) -> tuple[str, ...]:
    if len(numbers) > _MOST_IDS or any(int(number) > _LARGEST_ID for number in numbers):
        return ()
    return (f"--jobs={','.join(numbers)}",)


async def _read(slurm: Client, selection: tuple[str, ...]) -> QueueReader:
    reader = QueueReader(new_mark(), new_mark())
    apart = ("--array-unique",) if _keeps_tasks_apart(slurm) else ()
    await _ask(slurm, reader, *apart, *selection, f"--Format={reader.format}")
    return reader


async def _ask(slurm: Client, reader: RowReader, *arguments: str) -> None:
    reply = await slurm("squeue", *_EVERY_JOB, *arguments, stream=reader.feed)
    reader.finish()
    if _NO_SUCH_JOB not in reply.error_text or UNAVAILABLE.search(reply.error_text):
        check("squeue", reply, answered=bool(reader.listing.jobs))


async def _whole(slurm: Client, reader: QueueReader) -> Listing:
    if reader.merged:
        await _unfold(slurm, reader.listing, {job.number for job in reader.merged})
    return reader.listing


class _RawIdReader(RowReader):
    """Collects the waiting tasks of these arrays that have a record of their own."""

    def __init__(self, mark: str, arrays: Collection[str]) -> None:
        super().__init__(mark, mark + "\n")
        self.arrays = arrays
        self.raw_ids: set[str] = set()

    def take(self, row: str) -> None:
        match = re.fullmatch(r"(\d+)\|(\d+)\|(\w+)", row, re.ASCII)
        if match and match[1] in self.arrays and match[2] != match[1] and STATES.get(match[3]) in (_QUEUED, _HELD):
            self.raw_ids.add(match[2])


async def _unfold(slurm: Client, listing: Listing, arrays: Collection[str]) -> None:
    reader = _RawIdReader(new_mark(), arrays)
    await _ask(slurm, reader, "--array", *_selection(arrays), f"--Format=ArrayJobID:|,JobID:|,State:{reader.mark}")
    await _add_tasks(slurm, listing, reader.raw_ids)


async def _add_tasks(slurm: Client, listing: Listing, raw_ids: Collection[str]) -> None:
    """Asked for without their range, tasks have nothing to be folded into."""
    for batch in batches(sorted(each for each in raw_ids if int(each) <= _LARGEST_ID)):
        found = (await _read(slurm, (f"--jobs={','.join(batch)}",))).listing
        fresh = {job.native_id for job in found.jobs}
        listing.jobs = [job for job in listing.jobs if job.native_id not in fresh] + found.jobs
        listing.unreadable += found.unreadable
    listing.jobs = await asyncio.to_thread(ids.separate_tasks, listing.jobs)
