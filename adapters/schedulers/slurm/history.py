"""Asks sacct for finished jobs."""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Sequence

from adapters.model.job import Job, JobOutcome, Listing
from adapters.model.problem import ProblemError, over_limit
from adapters.schedulers.common.units import EARLIEST_DATE, batches
from adapters.schedulers.slurm import ids, queue, runs, values
from adapters.schedulers.slurm.client import USER_NAME, Client
from adapters.schedulers.slurm.errors import check
from adapters.schedulers.slurm.parse_history import COLUMNS, LATER_COLUMNS, AccountingReader
from adapters.schedulers.slurm.parse_rows import new_mark
from adapters.schedulers.slurm.site import read_settings
from adapters.schedulers.slurm.states import OUTCOMES

_MAY_RUN_AGAIN = (JobOutcome.NODE_FAILED, JobOutcome.PREEMPTED)
# Each id becomes a clause of one SQL query.
_MOST_IDS = 2500
_TOO_WIDE = "Too wide of a date range"
_MOST_WINDOWS = 100


class Accounting:
    def __init__(self, slurm: Client, *, counts_all_gpus: bool) -> None:
        self._slurm = slurm
        self._counts_all_gpus = counts_all_gpus
        self._columns = dict(COLUMNS)
        for release, columns in LATER_COLUMNS.items():
            if slurm.is_at_least(release):
                self._columns |= columns

    async def find(self, numbers: Collection[str]) -> Listing:
        listing = await self._by_number(numbers)
        # An array may still be in the queue, where its unfinished tasks are truer than here.
        listing.jobs = [job for job in listing.jobs if job.outcome or job.array_id is None]
        return await self._without_queued(listing)

    async def history(self, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        # Without the states and an end, sacct leaves out jobs that were cancelled while held.
        states = ",".join((*OUTCOMES, *runs.NEVER_LAST))
        listing = await self._of_owners(since, until + 1, owners, "--duplicates", f"--state={states}")
        ended = await self._with_all_runs(listing, since, until + 1)
        listing.jobs, listing.earlier_jobs = await asyncio.to_thread(lambda: (_newest(ended), _earlier_jobs(ended)))
        # The states pick out the run that a node's failure or preemption ended, even where a later run exists.
        doubtful = [job for job in listing.jobs if job.outcome in _MAY_RUN_AGAIN]
        latest = await self._by_number({ids.raw_id(job) for job in doubtful})
        submitted = {job.native_id: job.submitted_at for job in latest.jobs}
        rerun = {
            job.native_id for job in doubtful if submitted.get(job.native_id, job.submitted_at) != job.submitted_at
        }
        listing.jobs = [job for job in listing.jobs if job.native_id not in rerun]
        return await self._without_queued(listing)

    async def between(self, since: float, until: float, *selection: str) -> Listing:
        """Reads a window, in pieces where the site's MaxQueryTimeRange refuses it. A job may then come twice."""
        start, end = _in_range(since), _in_range(until)
        read = self._window if "--allocations" in selection else self._window_with_all_steps
        try:
            return await read(start, end, selection)
        except ProblemError as error:
            if _TOO_WIDE not in (error.problem.stderr or ""):
                raise
        widest = await self._widest_window()
        if not widest:
            raise over_limit(
                "This site does not let sacct read so long a period at once (MaxQueryTimeRange). Ask for a shorter one."
            )
        # sacct adds a second to a window that ends now.
        starts = range(start, end, max(widest - 1, 1))
        if len(starts) > _MOST_WINDOWS:
            raise over_limit(
                f"This site lets sacct read only {widest:,} seconds at a time (MaxQueryTimeRange), and hpcql makes at "
                f"most {_MOST_WINDOWS} such reads for one answer. Ask for a shorter period."
            )
        return Listing.join([await read(each, min(each + starts.step, end), selection) for each in starts])

    async def _with_all_runs(self, listing: Listing, since: float, until: float) -> list[Job]:
        """The finished jobs of a window's records, each with its earlier runs, though they ended before the window."""

        def finished(others: list[Job]) -> list[Job]:
            return [job for job in runs.joined(listing.jobs, others) if job.outcome]

        def doubtful() -> tuple[list[Job], set[str]]:
            jobs = finished([])
            return jobs, {_own_id(job) for job in jobs if runs.may_have_run_before(job, since)}

        jobs, job_ids = await asyncio.to_thread(doubtful)
        # Most of these ran once, and print nothing.
        states = f"--state={','.join(runs.MAY_BE_FOLLOWED)}"
        earlier = await self._records_of(job_ids, states, *_bounds(_in_range(0), _in_range(until)))
        listing.unreadable += earlier.unreadable
        return await asyncio.to_thread(finished, earlier.jobs) if earlier.jobs else jobs

    async def _window(self, start: int, end: int, selection: Sequence[str]) -> Listing:
        return await self.read(*selection, *_bounds(start, end))

    async def _window_with_all_steps(self, start: int, end: int, selection: Sequence[str]) -> Listing:
        """sacct leaves out the steps that ended before a window, and their share of TotalCPU too (22.05, 24.11)."""
        listing = await self._window(start, end, selection)
        cut = await asyncio.to_thread(
            lambda: {_own_id(job) for job in listing.jobs if 0 < (job.started_at or 0) < start}
        )
        if cut:
            again = await self._records_of(cut)
            whole = {(job.native_id, job.submitted_at, job.native_state): job for job in again.jobs}
            listing.unreadable += again.unreadable
            listing.jobs = await asyncio.to_thread(
                lambda: [whole.get((job.native_id, job.submitted_at, job.native_state), job) for job in listing.jobs]
            )
        return listing

    async def _records_of(self, job_ids: Iterable[str], *selection: str) -> Listing:
        """MaxQueryTimeRange does not apply to a query that names its jobs."""
        options = ("--allusers", "--duplicates", *selection)
        asked = batches(job_ids, _MOST_IDS)
        return Listing.join([await self.read(*options, f"--jobs={','.join(batch)}") for batch in asked])

    async def _widest_window(self) -> int | None:
        reply = await self._slurm.run("sacctmgr", "show", "config")
        check("sacctmgr", reply, answered=bool(reply.stdout))
        return values.duration(read_settings(reply.text).get("MaxQueryTimeRange", ""))

    async def read(self, *selection: str) -> Listing:
        reader = AccountingReader(new_mark(), self._columns, counts_all_gpus=self._counts_all_gpus)
        layout = ("--noheader", "--parsable", "--noconvert", f"--delimiter={reader.mark}")
        columns = f"--format={','.join(self._columns)}"
        reply = await self._slurm("sacct", *layout, *selection, columns, stream=reader.feed)
        listing = reader.finish()
        check("sacct", reply, answered=bool(listing.jobs))
        return listing

    async def _of_owners(self, since: float, until: float, owners: Sequence[str] | None, *options: str) -> Listing:
        if owners is not None and len(owners) <= 100:
            names = [owner for owner in owners if USER_NAME.fullmatch(owner)]
            try:
                return await self.between(since, until, f"--user={','.join(names)}", *options) if names else Listing()
            except ProblemError as error:
                # sacct refuses a name that the login host does not know, though that user's old jobs may be there.
                if "Invalid user" not in (error.problem.stderr or ""):
                    raise
        return await self.between(since, until, "--allusers", *options)

    async def _by_number(self, numbers: Collection[str]) -> Listing:
        listing = await self._records_of(each for each in numbers if 0 < int(each) <= ids.LARGEST_NUMBER)
        if listing.jobs:
            listing.jobs = await asyncio.to_thread(lambda: _newest(_last_records(runs.joined(listing.jobs))))
        return listing

    async def _without_queued(self, listing: Listing) -> Listing:
        """Accounting hears of a requeued job's next run some seconds late. Only the queue knows at once."""
        doubtful = {ids.raw_id(job) for job in listing.jobs if job.outcome in _MAY_RUN_AGAIN}
        queued = await queue.find_jobs(self._slurm, doubtful)
        alive = {job.native_id for job in queued.jobs if job.outcome is None}
        if alive:
            listing.jobs = [
                job for job in listing.jobs if job.outcome not in _MAY_RUN_AGAIN or job.native_id not in alive
            ]
        return listing


def _own_id(job: Job) -> str:
    """An array's last task has the array's number as its raw id, and that number names all the tasks."""
    return job.alias or (job.number if job.array_index is None else job.native_id)


def _bounds(start: int, end: int) -> tuple[str, str]:
    return f"--starttime={_stamp(start)}", f"--endtime={_stamp(end)}"


def _stamp(moment: int) -> str:
    """The commands run with TZ=UTC0."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))


def _in_range(moment: float) -> int:
    return int(min(max(moment, EARLIEST_DATE), 2**32))


def _earlier_jobs(jobs: list[Job]) -> list[Job]:
    """A requeue marks the run before it REQUEUED, even one that had failed (22.05, 24.11). Other ends are final."""
    latest: dict[str, float] = {}
    for job in jobs:
        latest[job.native_id] = max(latest.get(job.native_id, 0), job.submitted_at or 0)
    return [
        job
        for job in jobs
        # A job that is cancelled just after a requeue may end a second before its own submit time (24.11).
        if max(job.finished_at or math.inf, job.submitted_at or 0) < latest[job.native_id]
        and job.outcome not in _MAY_RUN_AGAIN
    ]


def _last_records(jobs: list[Job]) -> list[Job]:
    """What sacct shows without --duplicates: the newest record of each raw id, unless a federation has revoked it."""
    jobs = [job for job in jobs if job.native_state != "REVOKED"]
    latest: dict[str, float] = {}
    for job in jobs:
        latest[ids.raw_id(job)] = max(latest.get(ids.raw_id(job), 0), job.submitted_at or 0)
    return [job for job in jobs if (job.submitted_at or 0) == latest[ids.raw_id(job)]]


def _newest(jobs: list[Job]) -> list[Job]:
    newest = {job.native_id: job for job in sorted(jobs, key=lambda job: job.submitted_at or 0)}
    return ids.separate_tasks(ids.without_cancelled_ranges(list(newest.values())))
