"""Turns ads into jobs. A cluster of several jobs is an array, and a cluster of one is a plain job."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, runs, states, values
from adapters.schedulers.htcondor.parse_ads import Ads
from adapters.schedulers.htcondor.values import KIB, Ad, count, moment, text

_NOT_IN_RECORD = frozenset((attributes.MARKER, attributes.INDICES, "ServerTime"))
_TIME_LIMITS = (attributes.TIME_LIMIT, "AllowedExecuteDuration", "AllowedJobDuration")
_SPAN = re.compile(r"(\d{1,10})-(\d{1,10}):([1-9]\d{0,9})", re.ASCII)
_WITH_SLOT = (states.RUNNING, states.TRANSFERRING_OUTPUT, states.SUSPENDED)
# The values of `JobMaterializePaused`.
_FACTORY_HELD, _FACTORY_DONE, _FACTORY_REMOVED = 1, 2, 3
MOST_FUTURE_TASKS = 4_000_000
"""Anyone can submit a factory of two billion jobs, and two of those would overflow the count of everyone's tasks."""


def listing_of(found: Ads, now: float, *, has_left_queue: bool = False) -> api.Listing:
    listing = api.Listing(unreadable=list(found.unreadable))
    # An owner can edit one task to look like a plain job, which the list of its array would then leave out.
    arrays = {count(ad, "ClusterId") for ad in found.ads if _is_task(ad)}
    for ad in found.ads:
        cluster, proc = count(ad, "ClusterId"), count(ad, "ProcId")
        if cluster and proc is not None:
            listing.jobs.append(_job(ad, cluster, proc, now, is_task=cluster in arrays, has_left_queue=has_left_queue))
        else:
            listing.unreadable.append(str(cluster) if cluster else None)
    return listing


def _job(ad: Ad, cluster: int, proc: int, now: float, *, is_task: bool, has_left_queue: bool) -> api.Job:
    job, status, now = _requested(ad, f"{cluster}.{proc}"), count(ad, "JobStatus"), moment(ad, "ServerTime") or now
    if is_task:
        index = count(ad, attributes.INDEX)
        job.array_id, job.array_index = job.number, proc if index is None else index
    job.stdout_pattern = _output_path(job.work_dir, text(ad, "Out"))
    job.stderr_pattern = _output_path(job.work_dir, text(ad, "Err"))
    job.native_state = states.NAMES.get(status or 0)
    job.state = states.STATES.get(job.native_state or "") or api.JobState.UNKNOWN
    if status == states.IDLE:
        job.reason = states.why_idle(ad, now)
        _note_wait(job, ad)
    elif status == states.HELD:
        job.state, job.reason = states.held(ad)
        _note_wait(job, ad)
    elif status in _WITH_SLOT:
        _note_run(job, ad, now)
    elif status in (states.COMPLETED, states.REMOVED):
        _note_end(job, ad, is_final=has_left_queue or status == states.COMPLETED)
    return job


def _requested(ad: Ad, native_id: str) -> api.Job:
    """What is known of a job from its submission."""
    keys, limit_keys = _keys(tuple(ad))
    schedd = (text(ad, "GlobalJobId") or "").partition("#")[0]
    return api.Job(
        number=native_id.partition(".")[0],
        native_id=native_id,
        state=api.JobState.QUEUED,
        marker=text(ad, attributes.MARKER) or "",
        name=text(ad, "JobBatchName"),
        owner=text(ad, "Owner"),
        account=text(ad, "AcctGroup"),
        submitted_at=moment(ad, "QDate"),
        time_limit_seconds=_time_limit(ad, limit_keys) if limit_keys else None,
        cpus=runs.cpus(ad, has_slot=False),
        gpus=runs.gpus(ad, has_slot=False),
        node_count=runs.node_count(ad),
        memory_bytes=runs.memory_bytes(ad, "RequestMemory"),
        node_names=(),
        submit_host=schedd.rpartition("@")[2] or None,
        work_dir=text(ad, "Iwd"),
        depends_on=(),
        array_max_running=_max_running(ad),
        record=api.Record.from_values("htcondor", keys, values.all_written(map(ad.__getitem__, keys))),
    )


@lru_cache(maxsize=1024)
def _keys(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of an ad's attributes, those that its record has, in order; and those that limit its time."""
    return tuple(sorted(set(names) - _NOT_IN_RECORD)), tuple(name for name in names if name in _TIME_LIMITS)


def _time_limit(ad: Ad, keys: Iterable[str]) -> int | None:
    return min(filter(None, [count(ad, key) for key in keys]), default=None)


def _is_task(ad: Ad) -> bool:
    # The procs of a parallel job are its parts, which start and end together.
    if ad.get("JobUniverse") == runs.PARALLEL_UNIVERSE:
        return False
    has_siblings = bool(count(ad, "ProcId")) or (count(ad, "TotalSubmitProcs") or 0) > 1
    return has_siblings or count(ad, attributes.INDEX) is not None


def _max_running(ad: Ad) -> int | None:
    """A factory with only `max_idle` has the largest integer here."""
    limit = count(ad, "JobMaterializeLimit")
    return limit if limit and limit < 2**31 - 1 else None


def _output_path(folder: str | None, path: str | None) -> str | None:
    return posixpath.join(folder, path) if folder and path and path[0] != "/" else path


def _note_wait(job: api.Job, ad: Ad) -> None:
    """For a job that waits, or was removed while it did. One whose process never started has not run."""
    job.restart_count = runs.run_count(ad) if count(ad, "NumJobStarts") else 0
    if job.restart_count:
        job.earlier_runs = runs.first_run(ad) + runs.interrupted_run(ad)


def _note_run(job: api.Job, ad: Ad, until: float | None) -> None:
    job.started_at = moment(ad, "JobCurrentStartDate")
    if job.started_at is not None and until is not None:
        job.elapsed_seconds = max(int(until - job.started_at), 0)
    job.restart_count = max(runs.run_count(ad) - 1, 0)
    if job.restart_count:
        job.earlier_runs = runs.first_run(ad)
    job.node_names = runs.hosts(ad)
    job.cpus, job.gpus = runs.cpus(ad, has_slot=True), runs.gpus(ad, has_slot=True)
    job.memory_bytes = runs.memory_bytes(ad, "MemoryProvisioned") or job.memory_bytes
    # The schedd rounds `ResidentSetSize` up by as much as a quarter, and keeps what was measured beside it.
    job.peak_memory_bytes = values.size(ad, "ResidentSetSize_RAW", KIB) or values.size(ad, "ResidentSetSize", KIB)
    # The CPU time is 0 from the submission on, so that says nothing until the machine has reported.
    used = values.cpu_seconds(ad)
    job.cpu_seconds = used if used or job.peak_memory_bytes or ad.get("JobStatus") == states.COMPLETED else None
    if job.gpus and (busy := values.amount(ad, "GPUsAverageUsage")) is not None:
        job.gpu_utilization = min(busy / job.gpus, 1)


def _note_end(job: api.Job, ad: Ad, *, is_final: bool) -> None:
    before = count(ad, "LastJobStatus")
    # A completed job that stays in the queue, as after `condor_submit -spool`, is cleared away with condor_rm.
    has_completed = states.COMPLETED in (count(ad, "JobStatus"), before)
    ended_at = (moment(ad, "CompletionDate") if has_completed else None) or moment(ad, "EnteredCurrentStatus")
    if has_completed:
        outcome, job.exit_code, job.exit_signal = states.exit_of(ad)
    else:
        outcome = states.outcome_of_removal(ad)
    if has_completed or before in _WITH_SLOT:
        _note_run(job, ad, ended_at)
    elif outcome is api.JobOutcome.CANCELLED:
        _note_wait(job, ad)
    else:
        # It was held at a limit, and then removed. The hold ended its run.
        _note_run(job, ad, None)
        job.elapsed_seconds = count(ad, "LastRemoteWallClockTime")
    if is_final or has_completed:
        job.state, job.outcome, job.finished_at = api.JobState.FINISHED, outcome, ended_at


def future_tasks(factories: Iterable[Ad], procs: Iterable[Ad]) -> list[api.Job]:
    """A range for the tasks that each factory has yet to make. `procs` were read later, and may tell of more made."""
    made: dict[int | None, int] = {}
    for ad in procs:
        if "JobMaterializeNextProcId" in ad:
            made[count(ad, "ClusterId")] = count(ad, "JobMaterializeNextProcId") or 0
    rows = (_future_tasks(ad, made.get(count(ad, "ClusterId"), 0)) for ad in factories)
    return [row for row in rows if row]


def _future_tasks(ad: Ad, made: int) -> api.Job | None:
    # A factory has no `TotalSubmitProcs` until it has made a job (23.9).
    numbering = _numbering(ad, count(ad, "TotalSubmitProcs"))
    planned = (count(ad, "JobFactoryStepSize") or 0) * (count(ad, "JobFactoryItemCount") or 1)
    cluster, total = count(ad, "ClusterId"), count(ad, "TotalSubmitProcs") or len(numbering or ()) or planned
    made, pause = max(made, count(ad, "JobMaterializeNextProcId") or 0), ad.get("JobMaterializePaused")
    if not cluster or made >= total or pause in (_FACTORY_DONE, _FACTORY_REMOVED):
        return None
    row = _requested(ad, f"{cluster}.{api.INDEX_SLOT}")
    row.array_id, row.array_numbering, row.restart_count = row.number, numbering, 0
    row.array_indices = _next_of(numbering or api.Indices.from_ranges([range(min(total, 2**31))]), made)
    words = text(ad, "JobMaterializePauseReason")
    if pause and pause != _FACTORY_HELD:
        sentence = "An error keeps its factory from making more jobs. Cancel the array, and submit the rest again."
        row.state, row.reason = api.JobState.BLOCKED, api.reason(api.ReasonCode.ERROR, words, sentence)
    elif pause or count(ad, "JobFactorySubmitOnHoldCode"):
        row.state, row.reason = api.JobState.HELD, api.reason(api.ReasonCode.HELD, words)
    else:
        sentence = "Its array may have only so many tasks in the queue at once."
        limit = "max_materialize" if row.array_max_running else "max_idle"
        row.reason = api.reason(api.ReasonCode.LIMIT, limit, sentence)
    return row


def _numbering(ad: Ad, total: int | None) -> api.Indices | None:
    """The indices that hpcql gave the array. Its owner can edit them, so they count only if they fit it."""
    spans: list[range] = []
    for part in (text(ad, attributes.INDICES) or "").split(","):
        if (match := _SPAN.fullmatch(part)) is None:
            return None
        span = range(int(match[1]), int(match[2]) + 1, int(match[3]))
        if not span or span[-1] >= 2**31 or (spans and span[0] <= spans[-1][-1]):
            return None
        spans.append(span)
    return api.Indices.from_ranges(spans) if total in (None, sum(map(len, spans))) else None


def _next_of(indices: api.Indices, made: int) -> api.Indices:
    rest, start, end = [], made, made + MOST_FUTURE_TASKS
    for span in indices.ranges():
        rest.append(span[start:end])
        start, end = max(start - len(span), 0), max(end - len(span), 0)
    return api.Indices.from_ranges(rest)
