"""One poller for all of a cluster's subscribers. It runs only while there are some."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from adapters.cluster.concurrency.threads import THREAD_FROM_ROWS, maybe_in_thread
from adapters.cluster.jobs.identity import is_same_job
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.lists.diff import has_changed
from adapters.cluster.lists.snapshot import Snapshot
from adapters.cluster.reads.cache import Watch
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.reader import Reader
from adapters.model.job import Quirks
from adapters.model.problem import Problem, ProblemCode, ProblemError

SHORTEST_POLL_SECONDS = 0.25
RETRY_SECONDS = 2
MAX_BUFFERED_ROUNDS = 200
MAX_BUFFERED_CHANGES = 50_000
SUBSCRIBERS_AT_ONCE = 50
CHANGES_AT_ONCE = 5000
"""Each subscriber may filter all of a round's changes, so fewer go on at once with a long round."""

_BROKEN = Problem(ProblemCode.INTERNAL, "Watching failed. Subscribe again.")
_TOO_SLOW = Problem(ProblemCode.LIMIT_EXCEEDED, "This subscriber fell too far behind the events. Subscribe again.")

RowsChange = tuple[JobRows | None, JobRows]
"""A job before and after."""


@dataclass
class Round:
    """What one poll found."""

    changed: list[RowsChange]
    observed_at: float | None
    problem: Problem | None = None
    is_down: bool = False
    shared: dict[Hashable, Any] = field(default_factory=dict)
    """What one subscriber has worked out from it, for others with the same subscription."""

    @cached_property
    def turns(self) -> asyncio.Semaphore:
        """A poll wakes all subscribers together. Only so many go on in one pass of the event loop."""
        return asyncio.Semaphore(min(SUBSCRIBERS_AT_ONCE, 1 + CHANGES_AT_ONCE // (1 + len(self.changed))))

    @cached_property
    def owners(self) -> set[str | None]:
        """The owners of the jobs that changed."""
        return {row.owner for change in self.changed for job in change if job for row in (*job.rows, *job.leaves)}


class Inbox:
    """One subscriber's unread rounds, from any number of clusters."""

    def __init__(self) -> None:
        self._rounds: deque[tuple[str, Round]] = deque()
        self._changes = 0
        self._arrived = asyncio.Event()
        self._failure: Problem | None = None

    def put(self, cluster: str, found: Round) -> None:
        if self._rounds and not (found.changed or found.problem) and self._has_good_round(cluster):
            return
        if len(self._rounds) >= MAX_BUFFERED_ROUNDS or self._changes > MAX_BUFFERED_CHANGES:
            self.fail(_TOO_SLOW)
        if self._failure is None:
            self._rounds.append((cluster, found))
            self._changes += len(found.changed)
            self._arrived.set()

    def fail(self, problem: Problem) -> None:
        self._failure = problem
        self._rounds.clear()
        self._arrived.set()

    def drop(self, cluster: str) -> list[Round]:
        """Takes out the cluster's unread rounds, and returns them."""
        dropped = [found for name, found in self._rounds if name == cluster]
        self._rounds = deque(entry for entry in self._rounds if entry[0] != cluster)
        self._changes = sum(len(each.changed) for _, each in self._rounds)
        return dropped

    def has_unread(self, cluster: str) -> bool:
        return any(name == cluster for name, _ in self._rounds)

    def _has_good_round(self, cluster: str) -> bool:
        """Whether the cluster's last unread round has no problem. An empty round then adds nothing."""
        return next((not each.problem for name, each in reversed(self._rounds) if name == cluster), False)

    async def get(self) -> tuple[str, Round]:
        while not self._rounds:
            if self._failure:
                raise ProblemError(self._failure)
            self._arrived.clear()
            await self._arrived.wait()
        cluster, found = self._rounds.popleft()
        self._changes -= len(found.changed)
        async with found.turns:
            await asyncio.sleep(0)
        return cluster, found


def of_same_jobs(changed: Iterable[RowsChange], quirks: Quirks) -> list[RowsChange]:
    """The changes, where a job whose number was another's before counts as new."""
    return [(was if was and is_same_job(was.rows, now.rows, quirks) else None, now) for was, now in changed]


def _row_count(snapshot: Snapshot) -> int:
    """Counts rows, array tasks included, only as far as `maybe_in_thread` needs."""
    return sum(len(job.leaves) for job in islice(snapshot.jobs.values(), THREAD_FROM_ROWS))


class Poller:
    def __init__(self, fetcher: JobFetcher, reader: Reader, catch_up: Callable[[], Awaitable[None]]) -> None:
        """`catch_up` invalidates the jobs that other replicas have changed."""
        self.period = max(reader.period, SHORTEST_POLL_SECONDS)
        self.baseline: Snapshot | None = None
        """What the next round's changes will be measured from."""
        self._last: Round | None = None
        self._cluster, self._tasks, self._clock = fetcher.cluster, fetcher.tasks, fetcher.clock
        self._quirks = fetcher.scheduler.quirks
        self._reader = reader
        self._cache = fetcher.cache
        self._catch_up = catch_up
        self._inboxes: set[Inbox] = set()
        self._task: asyncio.Task[None] | None = None

    @property
    def subscriber_count(self) -> int:
        return len(self._inboxes)

    @contextlib.contextmanager
    def feeding(self, inbox: Inbox) -> Iterator[None]:
        """Puts each round in the inbox, starting with the last one."""
        self._inboxes.add(inbox)
        if self._last:
            inbox.put(self._cluster, self._last)
        if self._task is None:
            self._task = self._tasks.start(self._poll())
        try:
            yield
        finally:
            self._inboxes.discard(inbox)
            if not self._inboxes:
                if self._task:
                    self._task.cancel()
                self._task = self.baseline = self._last = None

    async def _poll(self) -> None:
        try:
            with self._cache.watching() as watch:
                while True:
                    wait = await self._poll_once(watch)
                    await asyncio.sleep(SHORTEST_POLL_SECONDS)
                    # A mutation through this gateway wakes it early, and costs no new listing.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(wait - SHORTEST_POLL_SECONDS):
                            await watch.changed.wait()
        except Exception:
            for inbox in self._inboxes:
                inbox.fail(_BROKEN)
            self._task = self._last = None
            raise

    async def _poll_once(self, watch: Watch) -> float:
        """Gives each subscriber a round, and returns the seconds until the next is due."""
        watch.changed.clear()
        try:
            await self._catch_up()
            self._last = await self._next_round(watch)
            listing = self._cache.listing
            wait = listing.time.began + self.period - self._clock.monotonic() if listing else 0
        except ProblemError as error:
            self._last = Round([], self.baseline.observed_at if self.baseline else None, error.problem, True)
            wait = min(self.period, RETRY_SECONDS)
        for inbox in self._inboxes:
            inbox.put(self._cluster, self._last)
        return wait

    async def _next_round(self, watch: Watch) -> Round:
        snapshot = await self._reader.polled(self.period)
        before, departed, watch.departed = self.baseline, watch.departed, {}
        changed: list[RowsChange] = []
        if before is not None and before is not snapshot:
            changed = await maybe_in_thread(
                _row_count(before) + _row_count(snapshot), lambda: self._compare(before, snapshot, departed)
            )
        self.baseline = snapshot
        return Round(changed, snapshot.observed_at, snapshot.problem)

    def _compare(self, before: Snapshot, after: Snapshot, departed: dict[str, JobRows]) -> list[RowsChange]:
        old, new = before.jobs, after.jobs
        changed = [(was, now) for n, now in new.items() if (was := old.get(n)) is None or has_changed(was, now)]
        # Another client's read may have seen these finish, or come and go, before a listing dropped them.
        for number in old.keys() - new.keys() | {number for number in departed if number not in new}:
            was, ended = old.get(number), self._cache.get(number) or departed.get(number)
            if ended and (was is None or has_changed(was, ended)):
                changed.append((was, ended))
        return of_same_jobs(changed, self._quirks)
