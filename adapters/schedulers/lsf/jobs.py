"""The uniform view of a job, from its fields."""

import re
from collections.abc import Iterable
from functools import lru_cache
from sys import intern

from adapters.model.job import WAITING, Job, JobOutcome, JobRun, JobState, Reason, ReasonCode
from adapters.model.native import Record
from adapters.schedulers.lsf import ids, states, values
from adapters.schedulers.lsf.parse_long import EARLIER_RUNS, earlier_runs
from adapters.schedulers.lsf.paths import add_paths
from adapters.schedulers.lsf.resources import count_gpus
from adapters.schedulers.lsf.values import Fields, count, past_time, planned_time

# A dependency may also name jobs by name, or count an array's tasks.
_DEPENDENCY = re.compile(r"(?:^|[(&|!]) *(\d{1,10}(?:\[\d{1,10}\])?)(?:\[\*\])? *(?=[),&|]|$)", re.ASCII)
# OpenLava drops the blank where it falls on a wrap of the long format.
_MARKER = re.compile(r" ?hpcql:([0-9a-f]{32})\Z")
_SHORTEST_CUT_COMMAND = 60
# OpenLava 4.0 sends USR2 at the run limit. It counts a new job as running since its last check of all jobs, so the
# signal can come early by SBD_SLEEP_TIME, whose default in the manual is 30 seconds.
_USR2, _CHECK_SECONDS = 12, 30


def make_job(fields: Fields, now: float) -> Job | None:
    """None if the fields do not say which job this is, or its state."""
    get = fields.get
    ref, stat = ids.job_ref(ids.id_of(fields)), get("STAT", "")
    if ref is None or not stat:
        return None
    name, command = get("JOB_NAME", ""), get("COMMAND")
    description = get("JOB_DESCRIPTION")
    marker = _MARKER.search(description) if description else None
    if description and marker:
        fields = fields | {"JOB_DESCRIPTION": description[: marker.start()]}
    earlier = earlier_runs(fields) if EARLIER_RUNS in fields else ()
    if earlier:
        fields = {key: value for key, value in fields.items() if key != EARLIER_RUNS}
    job = Job(
        number=ref.number,
        native_id=ref.text,
        state=states.STATES.get(stat) or JobState.UNKNOWN,
        native_state=intern(stat),
        # A user who is not shown the command may not be shown the description either.
        marker=marker[1] if marker else None if command in (None, "-") else "",
        name=(name.removesuffix(f"[{ref.index}]") if ref.index else name) or None,
        # An array is made by naming it.
        name_is_private=ref.index is None and _is_from_command(name, command or ""),
        owner=intern(get("USER", "")) or None,
        account=intern(get("PROJ_NAME", "")) or None,
        queue=intern(get("QUEUE", "")) or None,
        submit_host=intern(get("FROM_HOST", "")) or None,
        submitted_at=past_time(get("SUBMIT_TIME", ""), now),
        time_limit_seconds=values.limit_seconds(get("RUNTIMELIMIT", "")) or None,
        restart_count=count(get("REQUEUES", "")),
        node_names=(),
        array_id=ref.number if ref.index else None,
        array_index=ref.index,
        record=Record.from_values("lsf", tuple(fields), fields.values()),
    )
    if job.state in WAITING:
        _add_wait(job, fields, now)
    else:
        if job.state is JobState.FINISHED:
            _add_end(job, fields, now)
        _add_run(job, fields, now)
    _add_resources(job, fields)
    add_paths(job, fields)
    if earlier:
        job.earlier_runs = tuple(_earlier_run(job, each, now) for each in earlier)
    return job


def _earlier_run(job: Job, fields: Fields, now: float) -> JobRun:
    started, ended = past_time(fields["START_TIME"], now), past_time(fields["FINISH_TIME"], now)
    hosts, slots = values.hosts(fields["EXEC_HOST"])
    return JobRun(
        submitted_at=job.submitted_at,
        started_at=started,
        finished_at=ended,
        elapsed_seconds=max(int(ended - started), 0) if started and ended else None,
        native_state=fields["STAT"] if fields["STAT"] in ("DONE", "EXIT") else None,
        node_names=hosts or None,
        cpus=slots or None,
        gpus=job.gpus,
        node_count=len(hosts) or None,
        cpu_seconds=values.seconds(fields["CPU_USED"]),
    )


def count_memory_once(jobs: Iterable[Job]) -> None:
    """For a site with LSB_JOB_MEMLIMIT=Y, where the limit is that of the whole job."""
    for job in jobs:
        job.memory_bytes = values.size((job.record and job.record.get("MEMLIMIT")) or "") or None


def _is_from_command(name: str, command: str) -> bool:
    """Without `-J`, a job's name is its command or its whole script, which may be cut short."""
    # A user who may see only a job's summary gets `-` for its command (SECURE_JOB_INFO_LEVEL).
    if command in ("", "-") or name == command or name.startswith("#!"):
        return bool(name)
    return len(name) >= _SHORTEST_CUT_COMMAND and command.startswith(name[:_SHORTEST_CUT_COMMAND])


def _add_wait(job: Job, fields: Fields, now: float) -> None:
    """A waiting job may show a start time and hosts, from an earlier run or a reservation: neither is read."""
    get = fields.get
    job.state, job.reason, job.depends_on = _wait(fields["STAT"], get("PEND_REASON", ""), get("DEPENDENCY", ""))
    if "ESTIMATED_START_TIME" in fields and job.state is JobState.QUEUED:
        job.expected_start_at = planned_time(fields["ESTIMATED_START_TIME"], now)


@lru_cache(maxsize=4096)
def _wait(stat: str, text: str, condition: str) -> tuple[JobState, Reason | None, tuple[str, ...] | None]:
    """A waiting job's state, its reason, and the jobs that it waits for."""
    state, why = states.STATES[stat], states.waiting_reason(stat, text.strip())
    if state is JobState.QUEUED and states.NEVER_SATISFIED in text:
        state = JobState.BLOCKED
    may_depend = why is None or why.code in (ReasonCode.DEPENDENCY, ReasonCode.HELD, ReasonCode.OTHER)
    return state, why, tuple(dict.fromkeys(_DEPENDENCY.findall(condition))) or None if may_depend else None


def _add_end(job: Job, fields: Fields, now: float) -> None:
    stat, exit_reason = fields["STAT"], fields.get("EXIT_REASON", "")
    if states.will_run_again(exit_reason) or "REQUEUE_TIME" in fields:
        job.state = JobState.COMPLETING
        return
    # The finish time of a job that has not ended is a projection.
    job.finished_at = past_time(fields.get("FINISH_TIME", ""), now)
    job.exit_code = 0 if stat == "DONE" else count(fields.get("EXIT_CODE", ""))
    job.exit_signal = count(fields.get("EXIT_SIGNAL", ""))
    job.outcome = states.outcome(stat, exit_reason, has_status=bool(job.exit_code or job.exit_signal))
    if stat == "EXIT" and not exit_reason:
        job.outcome = _outcome_from_events(job, fields, now) or job.outcome
    if exit_reason.startswith(states.WITHOUT_STATUS):
        job.exit_code = job.exit_signal = None


def _outcome_from_events(job: Job, fields: Fields, now: float) -> JobOutcome | None:
    """OpenLava gives no reason. Its event log has the kill, and it signals a job at the end of its run limit."""
    if "KILL_TIME" in fields:
        return JobOutcome.CANCELLED
    started_at = past_time(fields.get("START_TIME", ""), now)
    if not (started_at and job.finished_at and job.time_limit_seconds):
        return None
    signalled = job.exit_signal is not None or (job.exit_code or 0) > 128
    margin = _CHECK_SECONDS if _USR2 in (job.exit_signal, (job.exit_code or 0) - 128) else 0
    is_due = job.finished_at - started_at >= job.time_limit_seconds - margin
    return JobOutcome.TIMED_OUT if signalled and is_due else None


def _add_run(job: Job, fields: Fields, now: float) -> None:
    get = fields.get
    job.node_names = values.hosts(get("EXEC_HOST", ""))[0]
    job.started_at = past_time(get("START_TIME", ""), now)
    if job.started_at is None and not job.node_names:
        return
    job.cpu_seconds = values.seconds(get("CPU_USED", ""))
    job.peak_memory_bytes = values.size(get("MAX_MEM", ""))
    job.elapsed_seconds = values.seconds(get("RUN_TIME", ""))
    end = now if job.state is JobState.RUNNING else job.finished_at
    if job.elapsed_seconds is None and job.started_at and end:
        job.elapsed_seconds = max(int(end - job.started_at), 0)


def _add_resources(job: Job, fields: Fields) -> None:
    get = fields.get
    requirement = get("COMBINED_RESREQ") or get("EFFECTIVE_RESREQ", "")
    if job.node_names:
        job.cpus = count(get("NALLOC_SLOT", "")) or values.hosts(fields["EXEC_HOST"])[1]
        job.node_count = len(job.node_names)
    else:
        job.cpus = count(get("NREQ_SLOT") or get("MIN_REQ_PROC") or get("NALLOC_SLOT", ""))
        job.node_count = _requested_hosts(job.cpus, requirement)
    job.gpus = count_gpus(job, fields)
    # `rusage[mem=512.00]` has no unit, so the limit stands for the memory. It counts for each host.
    if job.node_count is not None and (limit := values.size(get("MEMLIMIT", ""))):
        job.memory_bytes = limit * job.node_count


@lru_cache(maxsize=4096)
def _requested_hosts(slots: int | None, requirement: str) -> int | None:
    if slots == 1 or "span[hosts=1]" in requirement:
        return 1
    tile = re.search(r"span\[ptile=([1-9]\d{0,6})\]", requirement, re.ASCII)
    return -(-slots // int(tile[1])) if tile and slots else None
