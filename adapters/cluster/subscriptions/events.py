"""Answers `jobEvents`: chooses between live events alone and those that can be resumed."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import islice

from msgspec import structs

from adapters.cluster.archive.queries.ends import MatchingEnds
from adapters.cluster.archive.queries.questions import Asker
from adapters.cluster.archive.queries.scope import Subject, View
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.cluster.routing import AllClusters
from adapters.cluster.subscriptions.event_cursor import ROUNDING_SECONDS, EventCursor, Mark
from adapters.cluster.subscriptions.following import Following
from adapters.cluster.subscriptions.job_events import (
    BATCH_EVENTS,
    Batch,
    Event,
    EventKind,
    Targets,
    jobs_of,
    matching_jobs,
)
from adapters.cluster.subscriptions.live import live_events
from adapters.cluster.subscriptions.resuming import with_sweeps
from adapters.cluster.subscriptions.sweeps import EventsRequest
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemError
from adapters.model.viewer import Viewer

Purged = Callable[[Viewer, Cluster, Sequence[str], list[Job | Problem | None]], Awaitable[list[Job | Problem | None]]]


class Events:
    def __init__(self, clusters: AllClusters, with_purged: Purged, clock: Clock) -> None:
        self._clusters = clusters
        self._with_purged = with_purged
        self._clock = clock

    def cursor_now(self, viewer: Viewer) -> str:
        """A cursor from which every later end is told. It asks no cluster."""
        clocks = {name: cluster.sessions.known_clock() for name, cluster in self._clusters.seen_by(viewer).items()}
        marks = {name: Mark.at(clock.now() - ROUNDING_SECONDS, clock) for name, clock in clocks.items() if clock}
        return EventCursor(int(self._clock.wall()), marks).encode()

    def subscribe(
        self,
        request: EventsRequest,
        targets: Targets,
        after: str | None,
        *,
        current: bool,
        resumable: bool,
        takes_all: bool,
    ) -> AsyncGenerator[Batch, None]:
        """With `takes_all`, it also follows the clusters that its viewer gains later."""
        cursor, resumable = None if after is None else EventCursor.decode(after), resumable or after is not None
        following = Following(self._clusters, request.viewer, targets, takes_all=takes_all)
        live = partial(live_events, request, targets, following, current=current)
        if not takes_all and None not in targets.values():
            batches = self._by_id(live(), request, after, current) if resumable or not current else live()
        else:
            batches = with_sweeps(live, following, request, cursor, self._clock) if resumable else live()
        return following.over(batches)

    async def _by_id(
        self, live: AsyncGenerator[Batch, None], request: EventsRequest, after: str | None, current: bool
    ) -> AsyncGenerator[Batch, None]:
        """Named jobs are looked up however long ago they ended, so they need no sweep, and the cursor stands still."""
        cursor, is_synced = after or self.cursor_now(request.viewer), False

        def told(events: Iterable[Event]) -> Batch:
            kept = (each for each in events if current or each.kind is not EventKind.CURRENT)
            return Batch([structs.replace(each, cursor=cursor) for each in kept], cursor=cursor)

        async with aclosing(live):
            async for batch in live:
                # The jobs of a cluster that was down at first come after SYNCED, and may have ended since.
                if after is None and (current or not is_synced):
                    is_synced |= any(each.kind is EventKind.SYNCED for each in batch.events)
                    yield told(batch.events)
                    continue
                purged = await self._purged(request.viewer, batch.events)
                for job in purged.values():
                    async for jobs in self._ends_of(job, request):
                        yield told(Event(EventKind.CHANGED, each.id, each) for each in jobs)
                ends = [structs.replace(each, kind=EventKind.CHANGED) for each in batch.events if _is_past_end(each)]
                yield told([*ends, *(e for e in batch.events if not _is_past_end(e) and e.job_id not in purged)])

    async def _purged(self, viewer: Viewer, events: Sequence[Event]) -> dict[str, Job]:
        """By id: those of the MISSING jobs that the archive still has. A batch's are all of one cluster."""
        ids = [each.job_id for each in events if each.kind is EventKind.MISSING and each.job_id]
        if not ids:
            return {}
        cluster = self._clusters[ids[0].partition(":")[0]]
        found = await self._with_purged(viewer, cluster, [each.partition(":")[2] for each in ids], [None] * len(ids))
        if problem := next((each for each in found if isinstance(each, Problem)), None):
            raise ProblemError(problem.on(cluster.id))
        return {job_id: job for job_id, job in zip(ids, found, strict=True) if isinstance(job, Job)}

    async def _ends_of(self, job: Job, request: EventsRequest) -> AsyncGenerator[list[Job], None]:
        """A job from the archive if it matches, or else with EXPANDED its tasks that do."""
        cluster = self._clusters[job.cluster]
        visibility = cluster.access.visibility(request.viewer)
        wanted = replace(request.wanted, clusters=None).for_user(visibility.user)
        if not (job.is_parent and request.mode is ArrayMode.EXPANDED):
            yield await matching_jobs([job], visibility, wanted, request.check)
            return
        view = View((await cluster.sessions.of(request.viewer)).filler.reading_user, visibility)
        asker = Asker(cluster.access.asker(request.viewer), None, cluster.settings.deadline_seconds)
        subject = Subject({cluster.id: view}, array=job, mine=wanted.mine)
        archived, after = MatchingEnds(request.questions, asker, subject, wanted, request.mode), None
        while rows := (await archived.page(0, after, BATCH_EVENTS)).rows:
            tasks = (task for _, row in rows if (seen := visibility.redact(row)) for task in jobs_of(seen))
            while some := list(islice(tasks, BATCH_EVENTS)):
                yield some
            after = rows[-1][0]


def _is_past_end(event: Event) -> bool:
    return event.kind is EventKind.CURRENT and event.job is not None and event.job.state is JobState.FINISHED
