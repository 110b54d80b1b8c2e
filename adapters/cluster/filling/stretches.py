"""Reads one stretch of time from accounting, writes it, and decides how much of it is sealed."""

import asyncio
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.concurrency.clock import ReadTime
from adapters.cluster.concurrency.pauses import wait_while_growing
from adapters.cluster.filling.lag import MARGIN_SECONDS, Lag
from adapters.cluster.filling.merge import in_queue, is_settled, original_submit
from adapters.cluster.filling.seen import look_up
from adapters.cluster.filling.spans import Span, gaps
from adapters.cluster.filling.width import Width
from adapters.cluster.filling.writer import Shared, Writer
from adapters.cluster.jobs.identity import first_submit
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.grouped_rows import GroupedRows
from adapters.cluster.reads.reader import Reader
from adapters.model.job import Job, JobRef
from adapters.model.problem import Problem, ProblemError
from adapters.schedulers.protocol import Site

STEP_SECONDS = 60
"""Windows are widened to whole steps, so that "the last 24 hours" is the same for all who ask at about one time."""
MAX_STRETCH_BYTES = 96 << 20
"""A read that prints more is stopped and halved, since a busy week may follow a quiet month."""


@dataclass(eq=False, slots=True)
class Read:
    """One read of a stretch. `until` is infinite if it reaches the present."""

    since: float
    until: float
    owners: set[str] | None
    """More may be added until `read_at` is set."""
    is_edge: bool
    """It reads the recent edge: only the time after the last sealed stretch."""
    earlier: "Sequence[Read]"
    """The reads of the question that asked for it."""
    generation: int = 0
    """`JobCache.generation` when accounting was asked."""
    time: ReadTime | None = None
    """Set once accounting has answered."""
    read_at: float = 0
    """When accounting was asked, by the cluster's clock."""
    row_count: int = 0
    problem: Problem | None = None
    """Why some of its jobs may be missing."""
    is_sealed: bool = False
    """Its whole span is sealed, and not only the older part."""
    whole_arrays: dict[str, float] = field(default_factory=dict)
    """The arrays that it looked up and found long finished, with when they were submitted."""
    writing: asyncio.Task[None] | None = None

    @property
    def stretch_owners(self) -> Collection[str | None]:
        """The `Stretch.owner` of each stretch that it covers."""
        return [None] if self.owners is None else self.owners

    def serves(self, owner: str | None) -> bool:
        return self.owners is None or owner in self.owners

    @property
    def is_written(self) -> bool:
        task = self.writing
        return task is not None and task.done() and not task.cancelled() and task.exception() is None


class Stretches:
    def __init__(self, fetcher: JobFetcher, reader: Reader, writer: Writer, shared: Shared) -> None:
        self._fetcher = fetcher
        self._reader = reader
        self._writer = writer
        self._shared = shared
        timeout, scans_all = fetcher.settings.timeout_seconds, fetcher.scheduler.history_scans_all
        self._widths = {each: Width(timeout, scans_all=scans_all, for_everyone=each) for each in (True, False)}
        self._writes: set[asyncio.Task[None]] = set()
        self._lag = Lag(fetcher, writer)

    def width(self, *, for_everyone: bool) -> float:
        return self._widths[for_everyone].seconds if self._fetcher.scheduler.has_own_accounting else math.inf

    async def read(self, read: Read, asker: str) -> None:
        """Returns once the write has begun, or with no `read.writing` if another replica has been there first."""
        fetcher, writer = self._fetcher, self._writer
        if read.owners is not None and not read.earlier:
            await wait_while_growing(read.owners)
        async with AsyncExitStack() as lease:
            if not read.is_edge:
                await lease.enter_async_context(self._shared.filling.held())
                if await self._was_filled_elsewhere(read):
                    return
            site = await fetcher.ready()
            newest_before = self._lag.newest_end
            recorded = await self._ask(read, asker)
            limit = await self._seal_limit(read, site, max(newest_before, await self._lag.note(recorded)), asker)
            # The last write has overlapped this read. Waiting for it bounds the memory, and tells what is covered.
            if self._writes:
                await asyncio.wait(self._writes)
            recorded = _without_written_arrays(recorded, read.earlier)
            numbers = recorded.by_number.keys() | recorded.earlier_jobs.keys()
            stored = await fetcher.load(fetcher.store.jobs(fetcher.cluster, numbers))
            looked_up, failed = await look_up(self._reader, self._cut_arrays(read, recorded))
            read.whole_arrays = {
                number: first_submit(job.leaves)
                for number, job in looked_up.items()
                if job.is_array and (job.rows[0].finished_at or math.inf) < read.read_at - MARGIN_SECONDS
            }
            failure = stored.problem or next(iter(failed.values()), None)
            read.problem = failure or recorded.problem
            since = max(read.since, self.reach(site, read.read_at))
            unreadable = recorded.unreadable.total()
            is_sure = failure is None and not recorded.is_provisional and since < limit
            covered = [Stretch(owner, since, limit, unreadable) for owner in read.stretch_owners] if is_sure else []
            held = lease.pop_all()

        async def write() -> None:
            async with held:
                await writer.write(numbers, recorded, stored.jobs, looked_up=looked_up, cut=failed, covered=covered)

        read.is_sealed = is_sure and (since, limit) == (read.since, read.until)
        read.time, read.writing = recorded.time, fetcher.tasks.start(write())
        self._writes.add(read.writing)
        read.writing.add_done_callback(self._writes.discard)

    def reach(self, site: Site, now: float) -> float:
        """How far back the scheduler promises to have every job."""
        return -math.inf if self._fetcher.scheduler.has_own_accounting else now - site.keeps_ended_seconds

    async def _was_filled_elsewhere(self, read: Read) -> bool:
        """Whether the replica that had the lease before has covered some of the stretch."""
        await self._writer.load_coverage()
        whole = [(read.since, read.until)]
        return all(gaps(read.since, read.until, self._writer.sealed(owner)) != whole for owner in read.stretch_owners)

    async def _ask(self, read: Read, asker: str) -> GroupedRows:
        fetcher, scheduler = self._fetcher, self._fetcher.scheduler
        width = self._widths[read.owners is None]
        # All history counts as one asker in this lane, so it leaves the last free turn to look-ups.
        async with fetcher.accounting_lane.turn(Stretches):
            read.generation, read.read_at = fetcher.cache.generation, fetcher.cluster_clock.now()
            # Only now, since owners may have joined while the read waited for its turn.
            owners = None if read.owners is None else sorted(read.owners)
            # Some accounting commands refuse a window that begins in the future.
            since, until = min(read.since, read.read_at - STEP_SECONDS), min(read.until, read.read_at + STEP_SECONDS)
            seconds, run = min(until, read.read_at) - since, replace(fetcher.run, asker=asker)
            can_halve = scheduler.has_own_accounting and width.can_halve(seconds)
            if can_halve and not scheduler.history_scans_all:
                run = replace(run, max_output_bytes=MAX_STRETCH_BYTES)
            try:
                recorded = await fetcher.read_accounting(lambda: scheduler.history(run, since, until, owners))
            except ProblemError as error:
                if can_halve and width.halve(seconds, error.problem):
                    raise TooWideError(error.problem) from error
                self._lag.note_failure()
                raise
        read.row_count = sum(map(len, recorded.by_number.values()))
        width.note_read(seconds, read.row_count, recorded.time.ended - recorded.time.began)
        if read.owners is None:
            return recorded
        # Where the command takes one owner at most, it has given everyone's jobs.
        by_number, earlier = (_of_owners(each, read.owners) for each in (recorded.by_number, recorded.earlier_jobs))
        return replace(recorded, by_number=by_number, earlier_jobs=earlier)

    async def _seal_limit(self, read: Read, site: Site, newest_end: float, asker: str) -> float:
        """The time before which this read is sure to have had every job.

        Accounting that was down answers again before it has caught up. So time is sealed only up to an end that it
        has shown, and that costs nothing on an idle cluster, where the rest is empty.
        """
        now = read.read_at
        if not self._fetcher.scheduler.has_own_accounting:
            return min(read.until, now - min(STEP_SECONDS, site.keeps_ended_seconds / 4))
        limit = await self._lag.sure_until(read.until, now, newest_end, asker)
        return min(read.until, limit // STEP_SECONDS * STEP_SECONDS if limit > -math.inf else limit)

    def _cut_arrays(self, read: Read, recorded: GroupedRows) -> list[JobRef]:
        """The arrays that may have tasks which neither this stretch nor the archive has.

        An array's tasks all end after it was submitted, so it is whole if all the time since then has been read.
        """
        live, cache, cut = self._writer.live, self._fetcher.cache, []
        read_since: dict[str | None, float] = {}
        for number, rows in recorded.by_number.items():
            if rows[0].array_id is None:
                continue
            owner = None if read.owners is None else rows[0].owner
            known = cache.get(number)
            if (known and known.is_array and is_settled(known)) or (live and in_queue(live.get(number))):
                continue
            if owner not in read_since:
                read_since[owner] = self._read_since(read, owner)
            is_inside = min(original_submit(row) or 0 for row in rows) >= read_since[owner]
            if not is_inside or live is None:
                cut.append(self._fetcher.ref_of(rows[0]))
        return cut

    def _read_since(self, read: Read, owner: str | None) -> float:
        """The start of the unbroken time up to the present whose jobs the archive has, with this read's."""
        spans: list[Span] = [(read.since, read.until), *self._writer.sealed(owner)]
        spans += [(each.since, each.until) for each in read.earlier if each.is_written and each.serves(owner)]
        return gaps(-math.inf, math.inf, spans)[-1][1]


class TooWideError(ProblemError):
    """The stretch was refused or timed out, and a narrower one may do."""


def _without_written_arrays(recorded: GroupedRows, earlier: Sequence[Read]) -> GroupedRows:
    """Leaves out the tasks that an earlier stretch's look-up has put in the archive."""
    jobs = dict(recorded.by_number)
    for number, submitted_at in (item for each in earlier if each.is_written for item in each.whole_arrays.items()):
        if number in jobs and number not in recorded.earlier_jobs and first_submit(jobs[number]) == submitted_at:
            del jobs[number]
    return replace(recorded, by_number=jobs)


def _of_owners(jobs: Mapping[str, Sequence[Job]], owners: Collection[str]) -> dict[str, tuple[Job, ...]]:
    owned = ((number, [row for row in rows if row.owner in owners]) for number, rows in jobs.items())
    return {number: tuple(rows) for number, rows in owned if rows}
