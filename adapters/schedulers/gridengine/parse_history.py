"""Reads `qacct -j`: a record for each try of each job and task, oldest first."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Container
from itertools import pairwise
from signal import SIGKILL
from sys import intern
from typing import Self

from msgspec import Struct, structs

from adapters.model.command import Reply
from adapters.model.job import Job, JobOutcome, JobRun, JobState
from adapters.model.native import Record
from adapters.schedulers.gridengine.cache import Facts, SeenJobs
from adapters.schedulers.gridengine.errors import failure
from adapters.schedulers.gridengine.resources import Resources
from adapters.schedulers.gridengine.values import (
    parse_amount,
    parse_count,
    parse_memory,
    parse_seconds,
    parse_time,
    whole_seconds,
)

# What qstat reports too goes by qstat's name.
_QSTAT_NAMES = {
    "jobnumber": "JB_job_number",
    "jobname": "JB_name",
    "owner": "JB_owner",
    "group": "JB_group",
    "project": "JB_project",
    "department": "JB_department",
    "account": "JB_account",
    "qname": "queue_name",
    "taskid": "tasks",
    "qsub_time": "JB_submission_time",
    "start_time": "JAT_start_time",
    "granted_pe": "granted_pe.name",
    "cpu": "cpu_usage",
    "mem": "mem_usage",
    "io": "io_usage",
    "cwd": "JB_cwd",
    "arid": "JB_ar",
    "jc_name": "jclass_name",
}
RULE = "=" * 62
_RULE_LINE = re.compile(rf"^{RULE}\r?\n".encode(), re.MULTILINE)
_NOT_A_RECORD = re.compile(rb"^(?:Total System Usage|OWNER +WALLCLOCK|no jobs running since startup)", re.MULTILINE)
ENTRY = re.compile(r"^([a-z]\w*) +(.*)", re.MULTILINE | re.ASCII)
_HARD_REQUESTS = re.compile(r"(?:^| )-l (\S+)")
# The file is made when the first job ends.
NO_FILE = "accounting: No such file or directory"
_NO_RECORDS = re.compile(rf"job id \d+ not found|{NO_FILE}")

# The codes of `failed` (sge_status(5)). After any other, Grid Engine may queue the job again or keep it in Eqw.
_RAN_TO_ITS_END = frozenset({0, 12, 13, 14, 15, 16})
_KILLED = frozenset({17, 100})
_RESCHEDULED = frozenset({24, 25})
_EXITED_WITH_100 = 30
# Open Cluster Scheduler 9.1 names these as having deleted a job that passed a limit (sge_accounting(5)).
_DAEMONS = ("execd@", "qmaster@")
_SIGNALLED = range(129, 128 + 65)
# A job that is queued again gets the time of that as its submit time, so a much later one is another job's.
_NUMBER_REUSED_AFTER_SECONDS = 86400

Entries = list[tuple[str, str]]


class Try(Struct, gc=False):
    """The last record of a job or task. `job` is None where that lies past the window."""

    job: Job | None
    is_certainly_last: bool
    submitted_at: float | None
    recorded_at: float
    runs: list[JobRun]
    """One for each try that was not certainly the last, which may include this one. The next try takes it over."""

    def with_runs(self) -> Self:
        """Done once for a job, and not for each record: one that exits with 99 in a loop has tens of thousands."""
        if self.job:
            self.job.earlier_runs = tuple(self.runs if self.is_certainly_last else self.runs[:-1])
        return self


class _Tries(Struct):
    owner: str | None
    is_array: bool
    latest: float
    by_index: dict[int | None, Try]


class RecordReader(ABC):
    """`feed` it stdout, then call `finish`. It hands `take` each record as it arrives."""

    def __init__(self) -> None:
        self._pending = b""

    @abstractmethod
    def take(self, fields: dict[str, str], entries: Entries) -> None: ...

    def feed(self, data: bytes) -> None:
        *whole, self._pending = _RULE_LINE.split(self._pending + data)
        for text in whole:
            self._read(text)

    def finish(self, reply: Reply) -> Self:
        if reply.exit_code and not _NO_RECORDS.search(reply.error_text):
            raise failure("qacct", reply)
        self._read(_NOT_A_RECORD.split(self._pending)[0])
        self._pending = b""
        return self

    def _read(self, text: bytes) -> None:
        entries = [
            (_QSTAT_NAMES.get(key, key), value.strip()) for key, value in ENTRY.findall(text.decode(errors="replace"))
        ]
        if entries:
            # Univa prints the user's own text, which may run over lines, after the keys that say whose job it is.
            self.take(dict(reversed(entries)), entries)


class AccountingReader(RecordReader):
    """Keeps the jobs of the `wanted` numbers that ended within the window."""

    def __init__(
        self,
        resources: Resources,
        wanted: Container[str] | None = None,
        window: tuple[float, float] | None = None,
        seen: SeenJobs | None = None,
    ) -> None:
        super().__init__()
        self.unreadable: list[str | None] = []
        self.earlier_jobs: list[Job] = []
        self._resources = resources
        self._wanted = wanted
        self._window = window
        self._seen = seen or SeenJobs()
        self._jobs: dict[str, _Tries] = {}

    @property
    def tries(self) -> list[Try]:
        return [each.with_runs() for tries in self._jobs.values() for each in tries.by_index.values()]

    @property
    def numbers(self) -> set[str]:
        return set(self._jobs)

    def take(self, fields: dict[str, str], entries: Entries) -> None:
        if fields.get("pe_taskid", "NONE") != "NONE":
            return
        number = fields.get("JB_job_number", "")
        if not (number.isascii() and number.isdigit()):
            self.unreadable.append(None)
        elif self._wanted is None or number in self._wanted:
            failed, status = (parse_count(fields.get(key, "").partition(" ")[0]) for key in ("failed", "exit_status"))
            if failed is None or "exit_status" not in fields:
                self.unreadable.append(number)
            else:
                self._add(number, failed, status, fields, entries)

    def _add(self, number: str, failed: int, status: int | None, fields: dict[str, str], entries: Entries) -> None:
        index, owner = parse_count(fields.get("tasks")) or None, fields.get("JB_owner")
        submitted, ended = parse_time(fields.get("JB_submission_time")), parse_time(fields.get("end_time"))
        # The record that `qmod -rj` leaves has no times at all.
        recorded_at = ended or submitted or 0
        since, until = self._window or (-math.inf, math.inf)
        tries = self._jobs.get(number)
        if tries is None and recorded_at > until:
            # qacct prints all that came after the window, and only a job that is known by then needs it.
            return
        if (
            tries is None
            or (tries.owner, tries.is_array) != (owner, index is not None)
            or 0 < tries.latest < (submitted or 0) - _NUMBER_REUSED_AFTER_SECONDS
            or (index in tries.by_index and tries.by_index[index].is_certainly_last and tries.latest < (submitted or 0))
        ):
            old_jobs = (each.with_runs().job for each in tries.by_index.values()) if tries else ()
            self.earlier_jobs += filter(None, old_jobs)
            tries = self._jobs[number] = _Tries(owner, index is not None, 0, {})
        tries.latest = max(tries.latest, recorded_at)
        before = tries.by_index.get(index)
        again = before is not None and not before.is_certainly_last
        is_last = failed in _RAN_TO_ITS_END or failed in _KILLED or "enforced" in fields["failed"]
        first_submitted = (before.submitted_at if before and again else None) or submitted
        runs = before.runs if before else []
        restarts = len(runs)
        this = tries.by_index[index] = Try(None, is_last, first_submitted, recorded_at, runs)
        is_wanted = since <= recorded_at <= until
        if is_last and not is_wanted:
            return
        job = _job(number, index, fields, entries, self._resources, self._seen.of(number, owner))
        job.submitted_at = first_submitted
        if not is_last:
            runs.append(structs.replace(job.last_run, native_state=intern(" ".join(fields["failed"].split()))))
        if is_wanted:
            this.job = job
            # A window may hide earlier tries.
            job.restart_count = restarts if self._window is None or restarts else None
            _add_ending(job, failed, status, fields)


def _set(text: str | None) -> str | None:
    return None if not text or text == "NONE" else intern(text)


def _job(
    number: str,
    index: int | None,
    fields: dict[str, str],
    entries: Entries,
    resources: Resources,
    seen: Facts,
) -> Job:
    started, host = parse_time(fields.get("JAT_start_time")), _set(fields.get("hostname"))
    slots, environment = parse_count(fields.get("slots")), _set(fields.get("granted_pe.name"))
    requests, cpu = _requests(fields), parse_seconds(fields.get("cpu_usage"))
    # Not those of the submit line: others may see these keys, and a `-l` there may be an argument of the script.
    entries += [(f"hard_request.{name}", value) for name, value in requests.items() if "category" in fields]
    limit = whole_seconds(requests.get("h_rt"))
    if "category" not in fields:
        limit = seen.time_limit_seconds or limit
    command_line = fields.get("submit_cmd") or fields.get("submit_cmd_line", "")
    options = resources.options
    nodes = 1 if slots == 1 or (environment and environment == options.single_node_pe) else None
    gpu, memory = options.gpu_resource or "", options.memory_resource or "h_vmem"
    return Job(
        number=number,
        native_id=number if index is None else f"{number}.{index}",
        array_id=None if index is None else number,
        array_index=index,
        state=JobState.FINISHED,
        name=fields.get("JB_name") or None,
        name_is_private=seen.name_is_private or _names_job_after_command(command_line, fields.get("JB_name", "")),
        owner=_set(fields.get("JB_owner")),
        account=_set(fields.get("JB_project" if options.account_is_project else "JB_account")),
        queue=_set(fields.get("queue_name")),
        started_at=started,
        finished_at=parse_time(fields.get("end_time")),
        time_limit_seconds=limit,
        time_unlimited=None if limit is None else False,
        elapsed_seconds=whole_seconds(fields.get("ru_wallclock")) if started else None,
        cpu_seconds=round(cpu) if started and cpu is not None else None,
        cpus=slots,
        gpus=resources.total(gpu, parse_amount(requests.get(gpu)), slots, nodes),
        node_count=nodes,
        memory_bytes=resources.total(memory, parse_memory(requests.get(memory)), slots, nodes) or None,
        peak_memory_bytes=parse_memory(fields.get("maxvmem")) or None,
        node_names=(host,) if host and started else (),
        submit_host=_set(fields.get("submit_host")),
        work_dir=_set(fields.get("JB_cwd")),
        depends_on=(),
        record=Record.of("gridengine", entries),
    )


def _requests(fields: dict[str, str]) -> dict[str, str]:
    """Open Cluster Scheduler's qacct prints no category, so only the requests on the command line are known."""
    if "category" not in fields:
        return _hard_requests(fields.get("submit_cmd_line", ""))
    match = _HARD_REQUESTS.search(fields["category"].partition("-soft ")[0])
    return dict(each.partition("=")[::2] for each in match[1].split(",")) if match else {}


def _add_ending(job: Job, failed: int, status: int | None, fields: dict[str, str]) -> None:
    words = fields["failed"]
    if failed in _RESCHEDULED:
        # This try was not the end. If no other follows, the job was deleted while it waited, which leaves no record.
        job.outcome, job.finished_at = JobOutcome.UNKNOWN, None
        return
    killed = failed in _KILLED or "enforced" in words
    if killed and status is not None and status in _SIGNALLED:
        job.exit_signal = status - 128
    elif job.started_at is not None and (
        failed in _RAN_TO_ITS_END or failed == _EXITED_WITH_100 or (killed and status)
    ):
        # After any other failure, such as a host's crash, the status is a 0 that no script gave, or a prolog's.
        job.exit_code = status
    if fields.get("deleted_by", "").startswith(_DAEMONS):
        job.outcome = _limit_passed(job, fields) or JobOutcome.FAILED
    elif _set(fields.get("deleted_by")):
        job.outcome = JobOutcome.CANCELLED
    elif "enforced" in words:
        job.outcome = _limit_passed(job, fields) or _limit_named(words)
    elif killed and job.exit_signal == SIGKILL:
        job.outcome = _limit_passed(job, fields) or _killed_outcome(job, fields)
    else:
        job.outcome = JobOutcome.SUCCEEDED if failed == 0 and status == 0 else JobOutcome.FAILED


def _killed_outcome(job: Job, fields: dict[str, str]) -> JobOutcome:
    """qdel and any other SIGKILL leave the same record, except on Univa, which names who deleted a job."""
    if "deleted_by" in fields:
        return JobOutcome.FAILED
    # On Open Cluster Scheduler 9.0 so does a time limit, which the record may not give.
    is_doubtful = "submit_cmd_line" in fields and job.time_limit_seconds is None
    return JobOutcome.UNKNOWN if is_doubtful else JobOutcome.CANCELLED


def _limit_passed(job: Job, fields: dict[str, str]) -> JobOutcome | None:
    if job.time_limit_seconds and (job.elapsed_seconds or 0) >= job.time_limit_seconds:
        return JobOutcome.TIMED_OUT
    memory = parse_memory(_requests(fields).get("h_vmem"))
    if memory and (job.peak_memory_bytes or 0) >= memory * (job.cpus or 1):
        return JobOutcome.OUT_OF_MEMORY
    return None


def _limit_named(words: str) -> JobOutcome:
    """Son of Grid Engine has one code for h_rt, h_cpu and h_vmem; Univa names the limit."""
    return JobOutcome.TIMED_OUT if "h_rt" in words or "h_cpu" in words else JobOutcome.OUT_OF_MEMORY


def _hard_requests(line: str) -> dict[str, str]:
    """The hard `-l` resources for the whole job, in the submit line that Univa and Open Cluster Scheduler keep."""
    requests: dict[str, str] = {}
    is_hard = is_global = True
    for option, value in pairwise(line.split()):
        if option in ("-hard", "-soft"):
            is_hard = option == "-hard"
        elif option == "-scope":
            is_global = value == "global"
        elif option == "-l" and is_hard and is_global:
            requests |= dict(each.partition("=")[::2] for each in value.strip("'\"").split(","))
    return requests


def _names_job_after_command(line: str, name: str) -> bool:
    """Whether it runs a command, as `qsub -b y` and qrsh do, and does not give this name with `-N`."""
    words = line.split()
    pairs = list(pairwise(words))
    is_binary = any(option == "-b" and value.lower().startswith("y") for option, value in pairs)
    return bool(words) and (is_binary or words[0].endswith("qrsh")) and ("-N", name) not in pairs
