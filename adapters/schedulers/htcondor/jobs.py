"""Turns ads into jobs. A cluster of several jobs is an array, and a cluster of one is a plain job."""

import re
from collections.abc import Iterable
from functools import lru_cache

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, runs, states, values
from adapters.schedulers.htcondor.parse_ads import Ads
from adapters.schedulers.htcondor.submitted import Alike
from adapters.schedulers.htcondor.values import KIB, Ad, count, moment, text

_SPAN = re.compile(r"(\d{1,10})-(\d{1,10}):([1-9]\d{0,9})", re.ASCII)
_WITH_SLOT = (states.RUNNING, states.TRANSFERRING_OUTPUT, states.SUSPENDED)
# The values of `JobMaterializePaused`.
_FACTORY_HELD, _FACTORY_DONE, _FACTORY_REMOVED = 1, 2, 3
MOST_FUTURE_TASKS = 4_000_000
"""Anyone can submit a factory of two billion jobs, and two of those would overflow the count of everyone's tasks."""


class JobReader:
    """`take` a reply's ads, in any number of parts, and then ask for the `listing`. No ad is kept."""

    def __init__(self, now: float, *, has_left_queue: bool = False) -> None:
        self._now, self._has_left_queue = now, has_left_queue
        self._alike = lru_cache(maxsize=256)(Alike)
        self._jobs: list[api.Job] = []
        self._unreadable: list[str | None] = []
        self._indices: list[int] = []
        """The index that each job has, should it turn out to be in an array."""
        self._arrays: set[str] = set()
        self._made: dict[int | None, int] = {}
        """How many jobs each factory has made."""

    def take(self, ads: Iterable[Ad]) -> None:
        for ad in ads:
            cluster, proc = count(ad, "ClusterId"), count(ad, "ProcId")
            number, index = f"{cluster}", count(ad, attributes.INDEX) if attributes.INDEX in ad else None
            is_task = proc or index is not None or (count(ad, "TotalSubmitProcs") or 0) > 1
            # The procs of a parallel job are its parts, which start and end together.
            if is_task and ad.get("JobUniverse") != runs.PARALLEL_UNIVERSE:
                self._arrays.add(number)
            if "JobMaterializeNextProcId" in ad:
                self._made[cluster] = count(ad, "JobMaterializeNextProcId") or 0
            if cluster and proc is not None:
                job = self._alike(*ad).read(ad, number, f"{number}.{proc}")
                _note_status(job, ad, self._now, self._has_left_queue)
                self._jobs.append(job)
                self._indices.append(proc if index is None else index)
            else:
                self._unreadable.append(number if cluster else None)

    def listing(self, unreadable: list[str | None], factories: Iterable[Ad] = ()) -> api.Listing:
        """Has a range for the tasks that each factory has yet to make. The jobs' ads, read later, may tell of more."""
        # An owner can edit one task to look like a plain job, which the list of its array would then leave out.
        for job, index in zip(self._jobs, self._indices, strict=True):
            if job.number in self._arrays:
                job.array_id, job.array_index = job.number, index
        ranges = (_future_tasks(self._alike(*ad), ad, self._made.get(count(ad, "ClusterId"), 0)) for ad in factories)
        return api.Listing([*self._jobs, *filter(None, ranges)], unreadable + self._unreadable)


def listing_of(found: Ads, now: float, *, has_left_queue: bool = False) -> api.Listing:
    reader = JobReader(now, has_left_queue=has_left_queue)
    reader.take(found.ads)
    return reader.listing(found.unreadable)


def _note_status(job: api.Job, ad: Ad, now: float, has_left_queue: bool) -> None:
    status = count(ad, "JobStatus")
    job.native_state = states.NAMES.get(status or 0)
    job.state = states.STATES.get(job.native_state or "") or api.JobState.UNKNOWN
    if status == states.IDLE:
        job.reason = states.why_idle(ad, now)
        _note_wait(job, ad)
    elif status == states.HELD:
        job.state, job.reason = states.held(ad)
        _note_wait(job, ad)
    elif status in _WITH_SLOT:
        _note_run(job, ad, moment(ad, "ServerTime") or now)
    elif status in (states.COMPLETED, states.REMOVED):
        _note_end(job, ad, is_final=has_left_queue or status == states.COMPLETED)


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


def _future_tasks(alike: Alike, ad: Ad, made: int) -> api.Job | None:
    # A factory has no `TotalSubmitProcs` until it has made a job (23.9).
    numbering = _numbering(ad, count(ad, "TotalSubmitProcs"))
    planned = (count(ad, "JobFactoryStepSize") or 0) * (count(ad, "JobFactoryItemCount") or 1)
    cluster, total = count(ad, "ClusterId"), count(ad, "TotalSubmitProcs") or len(numbering or ()) or planned
    made, pause = max(made, count(ad, "JobMaterializeNextProcId") or 0), ad.get("JobMaterializePaused")
    if not cluster or made >= total or pause in (_FACTORY_DONE, _FACTORY_REMOVED):
        return None
    row = alike.read(ad, f"{cluster}", f"{cluster}.{api.INDEX_SLOT}")
    # Each job may get paths of its own, so those in the factory's ad can be another job's files.
    row.stdout_pattern = row.stderr_pattern = None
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
