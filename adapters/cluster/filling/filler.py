"""Sees to it that the archive has a window's jobs, by fetching only the stretches that it lacks, newest first."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from adapters.cluster.concurrency.allowance import charged
from adapters.cluster.concurrency.lanes import QueuedRead
from adapters.cluster.concurrency.single_flight import Outage
from adapters.cluster.filling import watching
from adapters.cluster.filling.lag import LONGEST_LAG_SECONDS
from adapters.cluster.filling.seen import Seen
from adapters.cluster.filling.spans import Span, gaps, share_covered
from adapters.cluster.filling.stretches import STEP_SECONDS, Read, Stretches, TooWideError
from adapters.cluster.filling.writer import OtherClusterError, Shared, Writer
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.reader import Reader
from adapters.model.problem import Problem, ProblemCode, ProblemError, unsupported
from adapters.schedulers.protocol import Capability, Site

UNASKED_SECONDS = 60
"""How long a fill goes on after its question has ended, in case it is asked again."""
KEPT_READS = 256
WIDEST_EDGE_SECONDS = LONGEST_LAG_SECONDS + 3600
"""More than is ever left unsealed while questions keep coming."""

_UNREADABLE = Problem(
    ProblemCode.UNREADABLE_OUTPUT,
    "Some of accounting's records from that time could not be read; the rest are given. `hpcql check --record` saves "
    "a reply for a bug report, and `hpcql archive fill --again` reads them once more.",
)


@dataclass(frozen=True, slots=True)
class Covered:
    """How well the archive answers for a window."""

    observed_at: float | None
    """None if it has nothing of the window."""
    problem: Problem | None = None
    """Why some of the window's jobs may be missing."""
    progress: float | None = 1
    """How much of the window it covers. None where the scheduler has forgotten some, and nobody followed it."""
    note: str | None = None
    """What a reader should know of a history that is not from accounting."""


@dataclass(eq=False, slots=True)
class Question:
    since: float
    until: float
    """Infinite if it reaches the present."""
    owner: str | None
    asker: str
    request_id: str
    asked: float
    generation: int
    """`JobCache.generation` when it was asked. A read from before a mutation answers no question after it."""
    reads: list[Read] = field(default_factory=list)
    """The reads that answer for the time which is not sealed."""
    has_begun: bool = False


class Filler:
    """Reads of one session never overlap in time: whoever lacks a stretch that is being read waits for that read."""

    def __init__(self, fetcher: JobFetcher, reader: Reader, shared: Shared) -> None:
        self.writer = writer = Writer(fetcher, shared)
        self.reading_user = writer.reading_user
        self.rows_read = 0
        self._was_asked = False
        self._fetcher = fetcher
        self._queue = reader
        self._clock = fetcher.clock
        self._archive = shared.archive
        self._lane = shared.lane
        self._seen = Seen(fetcher, reader, writer, shared)
        self.late_ends = self._seen.late
        self._stretches = Stretches(fetcher, reader, writer, shared)
        self._outage = Outage(fetcher.clock)
        self._queued: dict[Read, QueuedRead[None]] = {}
        """The reads that wait for a turn or for accounting."""
        self._done: list[Read] = []
        """The latest reads that are being written, or that have time which is not sealed."""
        self._owners_asked: dict[str, float] = {}
        self._unasked: dict[str, asyncio.Task[None]] = {}
        """By asker: the fill that goes on after its question."""

    async def cover(self, since: float, until: float, owner: str | None, asker: str, request_id: str) -> Covered:
        """Returns once the archive has the jobs of this owner, or of everyone, that ended in the window.

        Each read takes one of `asker`'s turns. If the call is cancelled, a fill that has begun goes on for a while.
        """
        fetcher, self._was_asked = self._fetcher, True
        if owner is not None:
            self._owners_asked[owner] = self._clock.monotonic()
        site = await self.writer.ready()
        has_history = Capability.HISTORY in site.capabilities
        if not (has_history or fetcher.settings.follow_history):
            raise unsupported(
                "This cluster keeps no history of finished jobs. Its site can switch accounting on, or set "
                f"follow_history under [clusters.{fetcher.cluster}]."
            )
        start, end = self._widened(since, until)
        if not fetcher.scheduler.has_own_accounting and site.keeps_ended_seconds:
            start = max(start, self._stretches.reach(site, fetcher.cluster_clock.now()))
        question = Question(start, end, owner, asker, request_id, self._clock.monotonic(), fetcher.cache.generation)
        listing = self._seen.note(await self._live())
        if has_history:
            try:
                await self._fill(question)
            except asyncio.CancelledError:
                if question.has_begun:
                    self._carry_on(question)
                raise
        problem = await self._seen.write(listing)
        return self._answer(question, site, since, until, problem)

    def so_far(self, since: float, until: float, owner: str | None) -> Covered:
        """What the archive has of a window that `cover` has not finished with."""
        written = [each for each in self._done if each.is_written and each.serves(owner)]
        spans = [(each.since, each.until) for each in self.writer.stretches(owner)]
        spans += [(each.since, min(each.until, each.read_at)) for each in written]
        until = min(until, self._fetcher.cluster_clock.now())
        progress = share_covered(since, until, spans) if since < until else 0
        return Covered(self._clock.wall() if progress else None, None, progress)

    def read_back_to(self, until: float) -> float | None:
        """How far back from `until` the archive has every job, leaving aside those that ended since the last read."""
        written = [(each.since, each.until) for each in self._done if each.is_written and each.serves(None)]
        start = gaps(-math.inf, until, [*self.writer.sealed(None), *written])[-1][1]
        return start if start < until else None

    async def take_in_queue(self) -> bool:
        """Writes what the gateway has seen end, and asks accounting nothing. False if the queue cannot be listed."""
        live = await self._live()
        await self._seen.write(self._seen.note(live))
        return live is not None

    async def take_in_recent(self) -> None:
        """Writes the ends that the cache has before it forgets them, if anyone has asked for history."""
        if self._was_asked and (snapshot := self._fetcher.cache.snapshot(self._clock.monotonic())):
            # A copy counts as a new listing, since look-ups may have shown more.
            with suppress(OtherClusterError):
                await self._seen.write(self._seen.note(dict(snapshot.jobs)))

    async def uncover(self, since: float, until: float) -> None:
        """Has the window read from accounting again. Its rows stay until then."""
        await self._archive.uncover(self._fetcher.cluster, self.reading_user, since, until)
        self._done = [each for each in self._done if not each.is_written]

    def _widened(self, since: float, until: float) -> Span:
        now = self._fetcher.cluster_clock.now()
        start = min(since, now - STEP_SECONDS) // STEP_SECONDS * STEP_SECONDS
        end = max(math.ceil(min(until, now) / STEP_SECONDS) * STEP_SECONDS, start + STEP_SECONDS)
        return start, math.inf if end >= now else end

    async def _live(self) -> Mapping[str, JobRows] | None:
        # Accounting can answer for plain jobs while the queue is down. For arrays, their look-up reports the failure.
        with suppress(ProblemError, TimeoutError):
            async with asyncio.timeout(self._fetcher.settings.timeout_seconds / 3):
                return (await self._queue.snapshot()).jobs
        return None

    # ------------------------------------------------------------ fetching

    async def _fill(self, question: Question) -> None:
        while lacking := self._lacking(question):
            for each in question.reads:
                if each.writing and each.writing.done():
                    each.writing.result()
            read = self._read_for(question, lacking[-1])
            queued = self._queued[read]
            try:
                with queued.wanted_by(question.asker, question.request_id), suppress(TooWideError):
                    await self._outage.wait(queued.result)
            finally:
                question.has_begun |= queued.has_started
            if read.writing and read not in question.reads and self._answers(read, question):
                question.reads.append(read)
        for each in question.reads:
            if each.writing:
                await asyncio.shield(each.writing)

    def _lacking(self, question: Question) -> list[Span]:
        question.reads += [
            each
            for each in self._done
            if each.since < question.until and each.until > question.since
            if self._answers(each, question) and each not in question.reads
        ]
        spans = [*self.writer.sealed(question.owner), *((each.since, each.until) for each in question.reads)]
        return gaps(question.since, question.until, spans)

    def _answers(self, read: Read, question: Question) -> bool:
        if read.time is None or not read.serves(question.owner):
            return False
        is_fresh = read.generation >= question.generation and question.asked - read.time.ended < self._queue.period
        return is_fresh or read.is_sealed

    def _read_for(self, question: Question, gap: Span) -> Read:
        """The read to wait for: a new one, or one that is queued for the same time, which the owner joins."""
        read = self._next_stretch(question, gap)
        for other, queued in self._queued.items():
            if other.since < read.until and other.until > read.since and not queued.result.done():
                if not other.read_at and other.owners is not None and question.owner is not None:
                    other.owners.add(question.owner)
                return other
        self._outage.raise_if_within(self._fetcher.retry_seconds)
        # A request pays for its first read. The rest are bounded by its deadline, and by the turns that they take.
        work = (
            self._read(read, question.asker)
            if question.has_begun
            else charged(lambda: self._read(read, question.asker))
        )
        self._queued[read] = queued = QueuedRead(work, [self._lane], self._fetcher.tasks.start)
        queued.result.add_done_callback(lambda _: self._queued.pop(read))
        return read

    def _next_stretch(self, question: Question, gap: Span) -> Read:
        (since, until), owner, now = gap, question.owner, self._fetcher.cluster_clock.now()
        if until == math.inf:
            # One read of the edge serves all who ask, if the site's jobs are being archived anyway.
            for whose in (None, owner):
                edge = gaps(-math.inf, math.inf, self.writer.sealed(whose))[-1][0]
                widest = min(1.5 * self._stretches.width(for_everyone=whose is None), WIDEST_EDGE_SECONDS)
                if now - widest <= edge <= since:
                    owners = None if whose is None else self._recent_owners(whose)
                    return Read(edge, until, owners, is_edge=True, earlier=question.reads)
        width, top = self._stretches.width(for_everyone=owner is None), min(until, now)
        # A small remainder is not worth a read of its own.
        if top - since > 1.25 * width + STEP_SECONDS:
            since = (top - width) // STEP_SECONDS * STEP_SECONDS
        return Read(since, until, None if owner is None else {owner}, is_edge=False, earlier=question.reads)

    def _recent_owners(self, owner: str) -> set[str]:
        oldest = self._clock.monotonic() - max(UNASKED_SECONDS, 2 * self._queue.period)
        self._owners_asked = {name: at for name, at in self._owners_asked.items() if at > oldest}
        return {owner, *self._owners_asked}

    async def _read(self, read: Read, asker: str) -> None:
        async def attempt() -> TooWideError | None:
            try:
                await self._stretches.read(read, asker)
            except TooWideError as error:
                return error
            return None

        # A stretch that was too wide is no outage. It is raised all the same, so that deadlines count its time.
        if too_wide := await self._outage.watch(attempt()):
            raise too_wide
        if writing := read.writing:
            self.rows_read += read.row_count
            read.earlier = ()
            kept = [each for each in self._done if not _is_within(each, read)]
            self._done = [*kept[-KEPT_READS:], read]
            writing.add_done_callback(lambda _: self._note_written(read, writing))

    def _note_written(self, read: Read, writing: asyncio.Task[None]) -> None:
        if read.is_sealed or not read.is_written:
            self._done = [each for each in self._done if each is not read]
        if not writing.cancelled() and isinstance(error := writing.exception(), ProblemError):
            self._outage.note(error.problem)

    def _carry_on(self, question: Question) -> None:
        async def fill() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(UNASKED_SECONDS):
                    await self._fill(question)

        def forget(task: asyncio.Task[None]) -> None:
            if self._unasked.get(question.asker) is task:
                del self._unasked[question.asker]

        if earlier := self._unasked.get(question.asker):
            earlier.cancel()
        self._unasked[question.asker] = task = self._fetcher.tasks.start(fill())
        task.add_done_callback(forget)

    # ------------------------------------------------------------ answering

    def _answer(self, question: Question, site: Site, since: float, until: float, problem: Problem | None) -> Covered:
        fetcher, stretches = self._fetcher, self.writer.stretches(question.owner)
        until = min(until, fetcher.cluster_clock.now())
        problem = next((each.problem for each in question.reads if each.problem), problem)
        clean = [(each.since, each.until) for each in stretches if not (each.unreadable or each.watched)]
        clean += [(each.since, each.until) for each in question.reads]
        doubtful = [(max(each.since, since), min(each.until, until)) for each in stretches if each.unreadable]
        if problem is None and any(gaps(*span, clean) for span in doubtful):
            problem = _UNREADABLE
        times: Iterable[float] = (each.time.observed_at for each in question.reads if each.time and not each.is_sealed)
        observed_at = min(times, default=self._clock.wall())
        if fetcher.has_accounting(site):
            return Covered(observed_at, problem)
        return Covered(observed_at, problem, *watching.described(fetcher, site, stretches, since, until))


def _is_within(read: Read, later: Read) -> bool:
    """Whether the later read has all that this one has."""
    has_owners = later.owners is None or (read.owners is not None and read.owners <= later.owners)
    return has_owners and later.since <= read.since and read.until <= later.until
