"""Reads finished jobs from the event log (`bhist`), or where that fails from accounting (`bacct`)."""

import asyncio
import logging
from collections.abc import Sequence
from itertools import islice

from msgspec import structs

from adapters.model.command import Reply
from adapters.model.job import Job, JobRun, JobState, Listing
from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.common.extras import NOT_INSTALLED, run_if_installed
from adapters.schedulers.common.units import batches
from adapters.schedulers.lsf import errors
from adapters.schedulers.lsf.ids import id_of
from adapters.schedulers.lsf.jobs import make_job
from adapters.schedulers.lsf.parse_long import EARLIER_RUNS, read_long
from adapters.schedulers.lsf.values import DAY, Fields, past_time
from adapters.schedulers.protocol import Run

_BACCT_HEADING = b"Accounting information about jobs that are"

log = logging.getLogger(__name__)

_EVENT_KEYS = ("KILL_TIME", "REQUEUE_TIME", "REQUEUES", EARLIER_RUNS)
_REMEMBERED = 200_000
_LOG_LAG_SECONDS = 120


async def has_history(run: Run) -> bool:
    for command in ("bhist", "bacct"):
        if (await run_if_installed(run, command, "-V")).exit_code not in NOT_INSTALLED:
            return True
    return False


async def read_history(run: Run, event_files: int, selection: Sequence[str], now: float) -> Listing:
    """bhist comes first, since bacct has no exit codes and OpenLava has no bacct."""
    try:
        reply = await run("bhist", "-a", "-l", "-n", str(event_files), *selection)
        return await asyncio.to_thread(parse_history, "bhist", reply, now)
    except ProblemError as error:
        if error.problem.code is not ProblemCode.COMMAND_FAILED:
            raise
        try:
            reply = await run("bacct", "-l", *selection)
            return await asyncio.to_thread(parse_history, "bacct", reply, now)
        except ProblemError:
            raise error from None


def parse_history(command: str, reply: Reply, now: float) -> Listing:
    newest: dict[str, Job] = {}
    records: list[Job] = []
    unreadable: list[str | None] = []
    for fields in read_long(reply.stdout):
        job = make_job(fields, now) if "USER" in fields and "SUBMIT_TIME" in fields else None
        if job is None:
            unreadable.append(fields.get("JOBID"))
            continue
        records.append(job)
        before = newest.get(job.native_id)
        if before is None or _order(job) >= _order(before):
            newest[job.native_id] = job
            if before and _is_next_run(job, before):
                job.earlier_runs = (*before.earlier_runs, _ended_run(before, now))
    has_records = bool(newest or unreadable) or _BACCT_HEADING in reply.stdout
    errors.check(command, reply, has_records=has_records)
    # A number comes round again. All tasks of an array are submitted at once.
    submitted: dict[str, float] = {}
    for job in newest.values():
        submitted[job.number] = max(submitted.get(job.number, 0), job.submitted_at or 0)
    current = {id(job): job for job in newest.values() if (job.submitted_at or 0) >= submitted[job.number] - DAY}
    earlier = [job for job in records if id(job) not in current and 0 < (job.finished_at or 0) < submitted[job.number]]
    return Listing([job for job in current.values() if job.state is JobState.FINISHED], unreadable, earlier)


def _order(job: Job) -> tuple[float, float]:
    return job.submitted_at or 0, job.started_at or job.finished_at or 0


def _is_next_run(job: Job, before: Job) -> bool:
    """bhist has one record for a job. bacct has one for each end, so it may have several."""
    is_same_job = (job.owner, job.submitted_at) == (before.owner, before.submitted_at)
    return is_same_job and not job.earlier_runs and 0 < (before.started_at or 0) < (job.started_at or 0)


def _ended_run(job: Job, now: float) -> JobRun:
    """A row that was requeued has no end of its own."""
    ended = past_time((job.record and job.record.get("FINISH_TIME")) or "", now)
    elapsed = max(int(ended - job.started_at), 0) if ended and job.started_at else None
    return structs.replace(job.last_run, finished_at=ended, elapsed_seconds=elapsed)


class Endings:
    """Asks the event log why OpenLava's jobs ended, once for each end.

    Its `bjobs` shows a cancel as a failure, and a requeue as a brief EXIT or DONE.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[str, float | None], Fields] = {}

    async def add_to(self, run: Run, rows: Sequence[Fields], now: float) -> None:
        ended = await asyncio.to_thread(
            lambda: {(id_of(row), _finished_at(row, now)): row for row in rows if row["STAT"] in ("DONE", "EXIT")}
        )
        if len(self._known) > _REMEMBERED:
            self._known = dict(islice(reversed(self._known.items()), _REMEMBERED // 2))
        known = {end: self._known[end] for end in ended.keys() & self._known.keys()}
        new = [end for end in ended if end not in known]
        logged = await _read_log(run, sorted({ended[end]["JOBID"] for end in new}))
        for end in new:
            events = logged.get(end[0], {})
            if _finished_at(events, now) is None and "REQUEUES" in events:
                # It has left this end behind since bjobs answered.
                known[end] = {"REQUEUE_TIME": ended[end].get("FINISH_TIME", "")}
            else:
                known[end] = {key: events[key] for key in _EVENT_KEYS if key in events}
        for end, row in ended.items():
            row |= known[end]
        for end in new:
            # A shared file system can show the log late.
            is_settled = "FINISH_TIME" in logged.get(end[0], {}) or now - (end[1] or 0) > _LOG_LAG_SECONDS
            if is_settled and "REQUEUE_TIME" not in known[end]:
                self._known[end] = known[end]


def _finished_at(fields: Fields, now: float) -> float | None:
    return past_time(fields.get("FINISH_TIME", ""), now)


async def _read_log(run: Run, numbers: Sequence[str]) -> dict[str, Fields]:
    """A host that cannot read the event log still lists its jobs."""
    logged: dict[str, Fields] = {}
    try:
        for batch in batches(numbers):
            reply = await run("bhist", "-a", "-l", "-n", "2", *batch)
            records = await asyncio.to_thread(list, read_long(reply.stdout))
            errors.check("bhist", reply, has_records=bool(records))
            logged |= {id_of(each): each for each in records}
    except ProblemError as error:
        if error.problem.code is not ProblemCode.COMMAND_FAILED:
            raise
        log.warning("A cancel or a requeue cannot be told from a failure: %s", error)
    return logged
