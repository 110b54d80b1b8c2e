"""What one user session knows of its jobs, and which of that may answer a question. No I/O."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from adapters.cluster.concurrency.clock import Clock, ReadTime, Timed
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.jobs.records import StoredJob
from adapters.cluster.lists.snapshot import Snapshot
from adapters.model.problem import Problem

MAX_INVALIDATED = 10_000
"""Past this many, one listing is cheaper than looking them all up."""
MAX_RECENT_ROWS = 40_000


@dataclass(slots=True)
class Freshness:
    """How recent a read must be to answer a question that was `asked` at that monotonic time."""

    asked: float
    seconds: float
    is_strict: bool
    """Counts from a read's start. Otherwise age counts from its end, or a slow scheduler's reads would never serve."""

    def admits(self, time: ReadTime, at_most: float = math.inf) -> bool:
        age = self.asked - (time.began if self.is_strict else time.ended)
        return age < self.seconds and age < at_most


@dataclass(eq=False, slots=True)
class Watch:
    """What the cache tells a poller between polls. The poller resets both."""

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a job is invalidated, or the overlay changes."""
    departed: dict[str, JobRows] = field(default_factory=dict)
    """The jobs that have left the lists, as they were last read."""


class JobCache:
    """Of all reads of a job, the one that began last counts. It answers only if it began after the job's invalidation.

    Lists show the last listing, under an overlay of the jobs that were submitted or invalidated since it began. If
    there are too many of those to follow, everything is invalidated at once. All times are monotonic.
    """

    def __init__(self, clock: Clock) -> None:
        self.listing: Timed[Snapshot] | None = None
        """The listing that began last, even if it has been invalidated."""
        self.listed: Mapping[str, JobRows] = {}
        """That listing's jobs."""
        self.served: Snapshot | None = None
        """What `snapshot` last gave, until the listing or the overlay changes."""
        self.generation = 0
        """Goes up with each invalidation."""
        self.valid_from = clock.monotonic()
        """When everything was last invalidated."""
        self._clock = clock
        self._recent: OrderedDict[str, JobRows] = OrderedDict()
        """Jobs that were submitted or looked up, or that finished and left the listing. The oldest come first."""
        self._recent_rows = 0
        self._evicted_until = 0.0
        """The newest read among the jobs that were evicted from those."""
        self._overlay: set[str] = set()
        """The recent jobs that lists show in place of the listing's."""
        self._hidden_reads: dict[str, ReadTime] = {}
        """For recent jobs: the last look-up for a viewer who may not see the job."""
        self._invalidated: dict[str, float] = {}
        """When each job was invalidated, until a read of it begins later."""
        self._given_up: dict[str, Problem | None] = {}
        """Invalidated jobs that could not be read again. Lists do not try again until a later listing."""
        self._watches: set[Watch] = set()

    # ------------------------------------------------------------ reading

    def get(self, number: str) -> JobRows | None:
        """The read that counts, however old, and even if it has been invalidated."""
        listed, recent = self.listed.get(number), self._recent.get(number)
        return recent if recent and (listed is None or recent.as_of >= listed.as_of) else listed

    def get_valid(self, number: str) -> JobRows | None:
        rows = self.get(number)
        return rows if rows and rows.time.began > self._invalidated.get(number, self.valid_from) else None

    def recent(self) -> dict[str, JobRows]:
        """A copy, which a thread may go through."""
        return dict(self._recent)

    def is_recent(self, rows: JobRows) -> bool:
        return self._recent.get(rows.number) is rows

    def hidden_read(self, number: str) -> ReadTime | None:
        return self._hidden_reads.get(number)

    def has_listing(self, freshness: Freshness) -> bool:
        listing = self._listing_for(freshness.asked)
        return listing is not None and freshness.admits(listing.time)

    @property
    def _listed_from(self) -> float:
        return self.listing.time.began if self.listing else -math.inf

    def _listing_for(self, asked: float) -> Timed[Snapshot] | None:
        """A listing that began after the question serves it, even if it has since been invalidated."""
        listing = self.listing
        return listing if listing and (listing.time.began > self.valid_from or listing.time.began > asked) else None

    def stale_numbers(self) -> set[str]:
        """The invalidated jobs that a list must look up before it takes a snapshot."""
        return self._invalidated.keys() - self._given_up.keys()

    def snapshot(self, asked: float) -> Snapshot | None:
        """The listing under the overlay. None if no listing may answer a question that was `asked` then."""
        if (timed := self._listing_for(asked)) is None:
            return None
        if self.served is None:
            self.served = listing = timed.value
            problem = listing.problem or next(filter(None, self._given_up.values()), None)
            if self._overlay or problem is not listing.problem:
                overlay = {number: self._recent[number] for number in self._overlay}
                self.served = Snapshot({**self.listed, **overlay}, listing.observed_at, problem)
        return self.served

    @contextmanager
    def watching(self) -> Iterator[Watch]:
        self._watches.add(watch := Watch())
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    # ------------------------------------------------------------ writing

    def inherit(self, earlier: "JobCache") -> None:
        """For a new cache. The earlier reads answer no question, but a job that has left the queue is still known."""
        self.listed, self._recent, self._recent_rows = earlier.listed, earlier._recent.copy(), earlier._recent_rows
        self.valid_from = self._clock.monotonic()

    def invalidate(self, numbers: Collection[str]) -> None:
        """No read that has begun by now may answer for these jobs."""
        self._invalidated.update(dict.fromkeys(numbers, self._clock.monotonic()))
        for number in self._given_up.keys() & numbers:
            del self._given_up[number]
        self.generation += 1
        self._wake()
        if len(self._invalidated) > MAX_INVALIDATED:
            self._invalidate_all()

    def put(self, jobs: Iterable[JobRows], hidden: Collection[str] = ()) -> None:
        """Takes a look-up's result. `hidden` are the numbers of the jobs that its viewer may not see."""
        for rows in jobs:
            number, invalidated = rows.number, self._invalidated.get(rows.number)
            if invalidated is None and rows.as_of < self._evicted_until and self.get(number) is None:
                continue  # A later read of it may have been evicted.
            if invalidated is not None and rows.time.began > invalidated:
                self._add_to_overlay(number)
                del self._invalidated[number]
                self._given_up.pop(number, None)
            elif number in self._overlay or (invalidated is not None and rows.as_of > self._listed_from):
                # If the job was invalidated again meanwhile, this read still serves the lists asked for before that.
                self._add_to_overlay(number)
            if number in hidden:
                self._hidden_reads[number] = rows.time
            self._keep(rows)
        self._evict()

    def put_submitted(self, placeholder: JobRows) -> None:
        """Lists a job that the scheduler has taken, unless a read has already shown it."""
        known, stored = self.get(placeholder.number), placeholder.stored
        if not (known and known.rows and known.stored and stored and known.stored.is_version_of(stored)):
            self._add_to_overlay(placeholder.number)
            self._keep(placeholder)
            self._evict()

    def put_listing(self, listing: Timed[Snapshot], others: Iterable[JobRows]) -> None:
        """`others` are the jobs that it showed to have left, and its news of recent ones."""
        began, jobs = listing.time.began, listing.value.jobs
        if self._listed_from > began:
            return
        if self._watches:
            self._note_departed((self.listed.keys() | self._overlay) - jobs.keys())
        # A listing carries over an earlier read of a job whose record is unreadable.
        listed_as_of = {n: min(began, jobs[n].as_of) if n in jobs else began for n in self._overlay}
        self._overlay = {number for number, as_of in listed_as_of.items() if self._recent[number].as_of > as_of}
        self.listing, self.listed, self.served = listing, jobs, None
        # A job that the listing lacks may have come and gone through another replica. A look-up tells subscribers so.
        for number in [n for n, at in self._invalidated.items() if n in jobs and jobs[n].time.began > at]:
            del self._invalidated[number]
        self._given_up = {n: why for n, why in self._given_up.items() if self._invalidated.get(n, -math.inf) >= began}
        for rows in others:
            self._keep(rows)
        self._evict()

    def give_up(self, numbers: Iterable[str], began: float, problem: Problem | None) -> None:
        """After a look-up that `began` then: those still invalidated could not be read, and lists report `problem`."""
        for number in numbers:
            if (at := self._invalidated.get(number, math.inf)) < began:
                # A listing that began after the change is true without the look-up.
                self._given_up[number], self.served = problem if at >= self._listed_from else None, None

    def set_stored(self, stored: StoredJob) -> None:
        if known := self.get(stored.number):
            known.stored = stored

    def _add_to_overlay(self, number: str) -> None:
        self._overlay.add(number)
        self.served = None
        self._wake()

    def _keep(self, rows: JobRows) -> None:
        """The job is never absent meanwhile, since threads call `get`."""
        kept = self._recent.get(rows.number)
        if kept is None or kept.as_of <= rows.as_of:
            self._recent[rows.number] = rows
            self._recent_rows += _row_count(rows) - (_row_count(kept) if kept else 0)
        self._recent.move_to_end(rows.number)

    def _evict(self) -> None:
        """Drops the oldest recent jobs past the bound. The overlay's go last, since the listing needs them."""
        while self._recent_rows > MAX_RECENT_ROWS:
            if len(self._overlay) == len(self._recent):
                self._invalidate_all()
            if (number := next(iter(self._recent))) in self._overlay:
                self._recent.move_to_end(number)
                continue
            evicted = self._recent.pop(number)
            self._recent_rows -= _row_count(evicted)
            self._evicted_until = max(self._evicted_until, evicted.as_of)
            self._hidden_reads.pop(number, None)

    def _invalidate_all(self) -> None:
        self._note_departed(self._overlay)
        self.valid_from = self._clock.monotonic()
        self._invalidated, self._given_up, self._overlay, self.served = {}, {}, set(), None

    def _note_departed(self, numbers: Collection[str]) -> None:
        for watch in self._watches:
            watch.departed.update((number, rows) for number in numbers if (rows := self.get(number)))

    def _wake(self) -> None:
        for watch in self._watches:
            watch.changed.set()


def _row_count(rows: JobRows) -> int:
    """A huge array counts as half of the bound, so that it can stay beside other jobs."""
    return min(1 + len(rows.leaves), MAX_RECENT_ROWS // 2)
