"""sacct's columns, and the job that a row and its steps stand for."""

from itertools import pairwise

from adapters.model.job import Job, JobOutcome, JobState, Listing
from adapters.model.native import SEPARATOR, Record
from adapters.schedulers.common.units import parse_size
from adapters.schedulers.slurm import ids, values
from adapters.schedulers.slurm.client import Release
from adapters.schedulers.slurm.parse_rows import RowReader
from adapters.schedulers.slurm.runs import NEVER_LAST
from adapters.schedulers.slurm.states import OUTCOMES

# sacct's columns, each with its attribute name: squeue's, where squeue has the same thing.
COLUMNS = {
    "JobID": "JobArrayID",
    "JobIDRaw": "JobID",
    "State": "State",
    "User": "UserName",
    "UID": "UserID",
    "GID": "GroupID",
    "JobName": "Name",
    "Submit": "SubmitTime",
    "Eligible": "EligibleTime",
    "Start": "StartTime",
    "End": "EndTime",
    "Timelimit": "TimeLimit",
    "Elapsed": "TimeUsed",
    "NCPUS": "NumCPUs",
    "NNodes": "NumNodes",
    "AllocTRES": "tres-alloc",
    "Priority": "PriorityLong",
    "ExitCode": "exit_code",
    "DerivedExitCode": "DerivedEC",
    "Constraints": "Feature",
    "AdminComment": "admin_comment",
    "SystemComment": "system_comment",
    **{name: name for name in ("Account", "Partition", "QOS", "Reservation", "Reason", "NodeList", "WorkDir")},
    **{name: name for name in ("Comment", "WCKey", "Cluster", "Flags", "ReqTRES", "ReqMem", "Suspended")},
    **{name: name for name in ("TotalCPU", "UserCPU", "SystemCPU", "CPUTimeRAW", "ConsumedEnergyRaw")},
    **{name: name for name in ("MaxRSS", "MaxVMSize", "MaxDiskRead", "MaxDiskWrite", "TRESUsageInTot")},
}
LATER_COLUMNS: dict[Release, dict[str, str]] = {
    (21, 8): {"SubmitLine": "SubmitLine"},
    (24, 5): {"StdOut": "STDOUT", "StdErr": "STDERR"},
    (24, 11): {"Restarts": "RestartCnt"},
    (25, 11): {"SLUID": "SLUID"},
}

_STEP_PEAKS = ("MaxRSS", "MaxVMSize", "MaxDiskRead", "MaxDiskWrite")
_MADE_UP = ("Name", "UserID", "GroupID", "QOS", "ReqMem", "NumCPUs", "NumNodes", "PriorityLong")


class AccountingReader(RowReader):
    """A job's row is followed by those of its steps, which alone have its use of memory."""

    def __init__(self, mark: str, columns: dict[str, str], *, counts_all_gpus: bool) -> None:
        super().__init__(mark, mark + "\n")
        self._keys = tuple(columns.values())
        self._counts_all_gpus = counts_all_gpus
        self._begun: list[str] = []
        self._job: dict[str, str] | None = None
        self._steps: list[dict[str, str]] = []

    def take(self, row: str) -> None:
        fields = row.split(SEPARATOR)
        # sacct has no mark for a row's end, and a value that begins with a newline looks like one: so count the fields.
        if self._begun and len(self._begun) + len(fields) <= len(self._keys):
            fields = [*self._begun, "\n" + fields[0], *fields[1:]]
            self._begun = []
        self._give_up_row()
        if len(fields) < len(self._keys):
            self._begun = fields
            return
        entries = dict(zip(self._keys, fields, strict=True))
        raw_id, is_step, _ = entries["JobID"].partition(".")
        if not is_step:
            self._end_job()
            self._job = entries
        elif self._job is not None and self._job["JobID"] == raw_id:
            self._steps.append(entries)

    def finish(self) -> Listing:
        self._give_up_row()
        self._end_job()
        return super().finish()

    def _give_up_row(self) -> None:
        if self._begun:
            self.listing.unreadable.append(ids.legible_number(self._begun[0] + SEPARATOR))
            self._begun = []

    def _end_job(self) -> None:
        if self._job is not None:
            try:
                self.listing.jobs.append(self._build(self._job, self._steps))
            except ValueError:
                self.listing.unreadable.append(ids.legible_number(self._job["JobArrayID"] + SEPARATOR))
        self._job, self._steps = None, []

    def _build(self, entries: dict[str, str], steps: list[dict[str, str]]) -> Job:
        for key in _STEP_PEAKS if steps else ():
            entries[key] = max((step[key] for step in steps), key=lambda size: parse_size(size) or 0)
        # Told of a job's end before its submission, slurmdbd makes up the rest for some seconds (22.05).
        if entries["Name"] == "allocation" and not entries["Partition"]:
            entries |= dict.fromkeys(_MADE_UP, "")
        # As in `CANCELLED by 1234`.
        word = entries["State"].partition(" ")[0]
        outcome = OUTCOMES.get(word)
        tres = entries["tres-alloc"] or entries["ReqTRES"]
        cpus, node_count, memory, gpus = values.resources(tres)
        seconds, unlimited = values.time_limit(entries["TimeLimit"])
        stdout = values.text(entries.get("STDOUT", ""))
        command = entries.get("SubmitLine", "")
        job = Job(
            number=entries["JobArrayID"],
            native_id=entries["JobArrayID"],
            # Accounting is asked about jobs that the queue lacks, so it has yet to hear of an end that it lacks.
            state=JobState.FINISHED if outcome else JobState.COMPLETING,
            marker=values.marker(command) or values.marker(entries["Comment"]) or ("" if command else None),
            name=entries["Name"] or None,
            name_is_private=_is_named_after_command(entries["Name"], command),
            owner=values.text(entries["UserName"]),
            account=values.text(entries["Account"]),
            queue=values.text(entries["Partition"]),
            queue_choices=values.partitions(entries["Partition"]),
            native_state=values.text(word),
            outcome=outcome,
            restart_count=values.count(entries.get("RestartCnt", "")),
            submitted_at=values.moment(entries["SubmitTime"]),
            finished_at=values.moment(entries["EndTime"]) if outcome else None,
            time_limit_seconds=seconds,
            time_unlimited=unlimited,
            cpus=cpus,
            gpus=0 if gpus is None and tres and self._counts_all_gpus else gpus,
            node_count=node_count,
            memory_bytes=memory,
            node_names=values.hosts(entries["NodeList"]),
            work_dir=values.text(entries["WorkDir"]),
            stdout_pattern=stdout,
            stderr_pattern=values.text(entries.get("STDERR", "")) or stdout,
            depends_on=(),
            record=Record("slurm", self._keys, SEPARATOR.join(entries.values())),
        )
        if job.native_id != entries["JobID"] or not job.native_id.isdecimal():
            ids.place(job, entries["JobID"])
        if job.node_names != ():
            _set_run(job, entries, steps)
        return job


def _is_named_after_command(name: str, submit_line: str) -> bool:
    """Without -J, srun and salloc name a job after the program that it runs."""
    if submit_line.partition(" ")[0].endswith("sbatch"):
        return False
    words = (word.rpartition("/")[2] for word in submit_line.split())
    return any(word == name and before not in ("-J", "--job-name") for before, word in pairwise(words))


def _set_run(job: Job, entries: dict[str, str], steps: list[dict[str, str]]) -> None:
    job.started_at = values.moment(entries["StartTime"])
    job.elapsed_seconds = values.duration(entries["TimeUsed"])
    if job.outcome is not None:
        _set_exit(job, entries["exit_code"], next((step for step in steps if step["JobID"].endswith(".batch")), None))
    if steps and (job.outcome is not None or job.native_state in NEVER_LAST):
        job.cpu_seconds = _cpu_seconds(entries["TotalCPU"], steps)
        job.peak_memory_bytes = max(map(_step_memory, steps)) or None
        if job.gpus and job.elapsed_seconds:
            job.gpu_utilization = _gpu_utilization(steps, job.gpus * job.elapsed_seconds)


def _cpu_seconds(total: str, steps: list[dict[str, str]]) -> int | None:
    """To the nearest second, as seff has it. Steps that nothing measured, as on a node that failed, add up to 0."""
    if total == "00:00:00" and not any(step["TRESUsageInTot"] for step in steps):
        return None
    whole, _, fraction = total.partition(".")
    seconds = values.duration(whole)
    return None if seconds is None else seconds + (fraction >= "5")


def _gpu_utilization(steps: list[dict[str, str]], held_seconds: int) -> float | None:
    """A step's `gres/gpuutil` is in percent of one GPU, summed over its tasks. It counts while the step ran."""
    busy = [
        percent * (values.duration(step["TimeUsed"]) or 0)
        for step in steps
        if "gres/gpuutil" in step["TRESUsageInTot"]
        and (percent := values.count(values.tres_amounts(step["TRESUsageInTot"]).get("gres/gpuutil", ""))) is not None
    ]
    return min(sum(busy) / 100 / held_seconds, 1.0) if busy else None


def _set_exit(job: Job, status: str, script: dict[str, str] | None) -> None:
    """`script` is the batch step, whose status Slurm leaves as the script gave it."""
    values.set_exit(job, status)
    if script is None or job.outcome is JobOutcome.NODE_FAILED:
        return
    code, signal = values.exit_status(script["exit_code"])
    # Accounting stores both Slurm's mark and a death by SIGHUP as `1:0`. The signal that stopped a job is not on it.
    if signal and job.exit_signal is None and job.exit_code in (None, 1):
        job.exit_code, job.exit_signal = None, signal
    # Before 25.11, sacct takes 128 off a code of 128 or more. Only 128 itself shows, since no script fails with 0.
    elif (job.outcome, status, script["State"], code) == (JobOutcome.FAILED, "0:0", "FAILED", 0):
        job.exit_code = 128


def _step_memory(step: dict[str, str]) -> int:
    """MaxRSS is the peak of one task, and TRESUsageInTot the sum of all tasks' peaks."""
    return parse_size(values.tres_amounts(step["TRESUsageInTot"]).get("mem") or step["MaxRSS"]) or 0
