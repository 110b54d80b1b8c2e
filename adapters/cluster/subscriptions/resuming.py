"""Joins a subscription's live events with its clusters' sweeps, and gives each event a cursor."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from itertools import islice

from msgspec import structs

from adapters.cluster.admission import gone
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.lists.filters import ended_at
from adapters.cluster.lists.paging import Source
from adapters.cluster.subscriptions.event_cursor import EventCursor, Mark
from adapters.cluster.subscriptions.following import Following
from adapters.cluster.subscriptions.job_events import Batch, Event, EventKind
from adapters.cluster.subscriptions.sweeps import Done, EventsRequest, Loss, News, Sweeper, Swept
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemCode

MAX_REMEMBERED_ENDS = 20_000
"""For each subscriber and cluster. An end that has been forgotten may be told again."""
PROGRESS_SECONDS = 60
"""How often a batch with no events carries the cursor forward."""


class _Part:
    """What a subscriber has been told of one cluster."""

    def __init__(self) -> None:
        self.live_problem: Problem | None = None
        self.sweep_problem: Problem | None = None
        self.failure: ProblemCode | None = None
        self.observed_at: float | None = None
        self.has_reported = False
        self._ends: dict[int, tuple[float, float]] = {}
        """When each was, by the cluster's clock, and when it was seen, by the gateway's."""

    def note_end(self, job: Job) -> bool:
        """Returns whether it is news."""
        key = hash((job.native_id, job.submitted_at, job.started_at, job.finished_at, job.outcome))
        if key in self._ends:
            return False
        if len(self._ends) >= MAX_REMEMBERED_ENDS:
            self._ends = dict(islice(self._ends.items(), MAX_REMEMBERED_ENDS // 2, None))
        self._ends[key] = ended_at(job), job.observed_at
        return True

    def forget_before(self, mark: Mark) -> None:
        self._ends = {key: at for key, at in self._ends.items() if at[0] >= (mark.cluster or 0) or at[1] >= mark.wall}


class _Teller:
    """Takes news in the order in which it is told, so that no cursor is ahead of its event."""

    def __init__(self, clusters: Sequence[Cluster], cursor: EventCursor, clock: Clock) -> None:
        self._parts = {cluster.id: _Part() for cluster in clusters}
        self._cursor = EventCursor(cursor.made_at, cursor.marks | {name: cursor.mark(name) for name in self._parts})
        self._text = self._cursor.encode()
        self._clock = clock
        self._given_at = -math.inf

    @property
    def has_caught_up(self) -> bool:
        """Each cluster has given its ends, or has failed to."""
        return all(part.has_reported for part in self._parts.values())

    def _part(self, cluster: str) -> _Part:
        """To the subscriber, a cluster that joins later has been gone until then."""
        if cluster not in self._parts:
            part = self._parts[cluster] = _Part()
            part.live_problem, part.failure, part.has_reported = gone(cluster), gone(cluster).code, True
        return self._parts[cluster]

    def add(self, cluster: str) -> Mark:
        """Takes in a cluster that has joined, and returns the mark to sweep it from."""
        self._part(cluster).has_reported = False
        self._cursor.marks[cluster] = mark = self._cursor.mark(cluster)
        self._text = self._cursor.encode()
        return mark

    def remove(self, cluster: str) -> None:
        """Its mark stays in the cursor, for if it comes back. The live events tell the subscriber."""
        self._parts[cluster].has_reported, self._parts[cluster].sweep_problem = True, None

    def batch(self, cluster: str, news: News | Batch) -> Batch | None:
        events = list(self._live(news) if isinstance(news, Batch) else self._swept(cluster, news))
        if not events and self._clock.monotonic() - self._given_at < PROGRESS_SECONDS:
            return None
        self._given_at = self._clock.monotonic()
        return Batch(events, cursor=self._text)

    def _live(self, batch: Batch) -> Iterator[Event]:
        for event in batch.events:
            if source := event.source:
                part = self._part(source.cluster)
                part.live_problem, part.observed_at = source.problem, source.observed_at
                yield from self._outage(source.cluster)
                continue
            if event.kind is EventKind.CHANGED and event.job.state is JobState.FINISHED:
                self._part(event.job.cluster).note_end(event.job)
            yield structs.replace(event, cursor=self._text)

    def _swept(self, cluster: str, news: News) -> Iterator[Event]:
        part = self._parts[cluster]
        match news:
            case Swept(ends):
                for job, mark in ends:
                    self._move(cluster, mark)
                    if part.note_end(job):
                        yield Event(EventKind.CHANGED, job.id, job, cursor=self._text)
            case Loss(problem):
                yield self._source(cluster, problem)
            case Done(mark, problem):
                part.sweep_problem, part.has_reported = problem, True
                part.forget_before(mark)
                self._move(cluster, mark)
                # A cluster that joins later is swept from `made_at`.
                if self.has_caught_up:
                    self._cursor.made_at = int(self._clock.wall())
                    self._text = self._cursor.encode()
                yield from self._outage(cluster)

    def _move(self, cluster: str, mark: Mark) -> None:
        if mark != self._cursor.marks[cluster]:
            self._cursor.marks[cluster] = mark
            self._text = self._cursor.encode()

    def _outage(self, cluster: str) -> Iterator[Event]:
        """A cluster is back once both its queue and its history are."""
        part = self._parts[cluster]
        problem = part.live_problem or part.sweep_problem
        if (failure := problem.code if problem else None) != part.failure:
            part.failure = failure
            yield self._source(cluster, problem)

    def _source(self, cluster: str, problem: Problem | None) -> Event:
        source = Source(cluster, self._parts[cluster].observed_at, problem and problem.on(cluster))
        return Event(EventKind.SOURCE, source=source, cursor=self._text)


async def with_sweeps(
    live: Callable[[], AsyncGenerator[Batch, None]],
    following: Following,
    request: EventsRequest,
    after: EventCursor | None,
    clock: Clock,
) -> AsyncGenerator[Batch, None]:
    """The live events begin after the first sweeps, so that none pile up behind a long one."""
    cursor = after or EventCursor(int(clock.wall()), {})
    clusters, changes_seen = list(following.clusters.values()), following.changes.count
    teller = _Teller(clusters, cursor, clock)
    tasks = BackgroundTasks(keeps_context=True)
    waiting: asyncio.Queue[tuple[str, News | Batch | Exception | None]] = asyncio.Queue(1)
    sweeping: dict[str, tuple[Sweeper, asyncio.Task[None]]] = {}

    async def pass_on(cluster: str, stream: AsyncGenerator[News | Batch, None]) -> None:
        try:
            async with aclosing(stream):
                async for news in stream:
                    await waiting.put((cluster, news))
        except Exception as error:
            await waiting.put((cluster, error))
        else:
            await waiting.put((cluster, None))

    def sweep(cluster: Cluster, mark: Mark, *, is_new: bool) -> None:
        sweeper = Sweeper(cluster, request, mark, is_new=is_new)
        sweeping[cluster.id] = sweeper, tasks.start(pass_on(cluster.id, sweeper.run()))

    def bring_up_to_date() -> None:
        for name in sweeping.keys() - following.clusters.keys():
            sweeping.pop(name)[1].cancel()
            teller.remove(name)
        for name, cluster in following.clusters.items():
            if name in sweeping:
                sweeping[name][0].next_cluster = cluster
            else:
                sweep(cluster, teller.add(name), is_new=False)

    def wake() -> None:
        tasks.start(waiting.put(("", Batch([]))))

    is_live = False
    try:
        for each in clusters:
            sweep(each, cursor.mark(each.id), is_new=after is None)
        with following.changes.calling(wake):
            while True:
                if not is_live and teller.has_caught_up:
                    is_live = True
                    tasks.start(pass_on("", live()))
                cluster, news = await waiting.get()
                if changes_seen != following.changes.count:
                    changes_seen = following.changes.count
                    bring_up_to_date()
                if cluster and cluster not in sweeping:
                    continue
                if news is None:
                    return
                if isinstance(news, Exception):
                    raise news
                if batch := teller.batch(cluster, news):
                    yield batch
    finally:
        await tasks.cancel()
