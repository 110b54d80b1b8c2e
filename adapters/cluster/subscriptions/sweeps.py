"""Sweeps one cluster's archive for a subscriber's ends, and works out how far that lets its cursor advance.

The poller tells most ends sooner, but cannot know that it has seen them all. So only a sweep advances a cursor.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from adapters.cluster.archive.queries.ends import Ends, MatchingEnds, Place
from adapters.cluster.archive.queries.questions import Asker, Questions
from adapters.cluster.archive.queries.scope import Subject, View
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.filling import watching
from adapters.cluster.filling.lag import DISORDER_SECONDS, LONGEST_LAG_SECONDS, MARGIN_SECONDS
from adapters.cluster.filling.late import LateEnd
from adapters.cluster.filling.spans import gaps
from adapters.cluster.filling.stretches import STEP_SECONDS
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.ordering import BY_ID
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.cluster.reads.poller import RETRY_SECONDS
from adapters.cluster.sessions import UserSession
from adapters.cluster.subscriptions.event_cursor import ROUNDING_SECONDS, Mark
from adapters.cluster.subscriptions.job_events import BATCH_EVENTS, Check, jobs_of, matching_jobs
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.units import DAY_SECONDS
from adapters.model.viewer import Viewer
from adapters.schedulers.protocol import Capability, Site

POLLS_A_SWEEP = 6
ASKER = "jobEvents"
"""All subscribers who have caught up wait for the archive under this one name, and so leave turns to others."""

_NO_HISTORY = Problem(
    ProblemCode.UNSUPPORTED,
    "This cluster keeps no history, so an end is missed while the subscriber is away, or if the job comes and goes "
    "between two polls. Its site can switch accounting on, or set follow_history.",
)


@dataclass(frozen=True, slots=True)
class EventsRequest:
    """What one subscription asks for."""

    viewer: Viewer
    wanted: Filter
    mode: ArrayMode
    check: Check
    questions: Questions
    longest_seconds: float
    """How far back a cursor is followed."""


@dataclass(frozen=True, slots=True)
class Swept:
    """Some ends, each with the mark that is safe once it has been told."""

    ends: Sequence[tuple[Job, Mark]]


@dataclass(frozen=True, slots=True)
class Loss:
    """Some ends may never be told."""

    problem: Problem


@dataclass(frozen=True, slots=True)
class Done:
    """A sweep is over. One with a problem is tried again."""

    mark: Mark
    problem: Problem | None = None


News = Swept | Loss | Done


class Sweeper:
    def __init__(self, cluster: Cluster, request: EventsRequest, mark: Mark, *, is_new: bool) -> None:
        """`is_new` is for a subscription with no cursor, which is told of nothing that ended before it began."""
        self.next_cluster = cluster
        """The one for the next sweep. It differs from the last sweep's once a reload has replaced that."""
        self._request = request
        self._begin_on(cluster)
        self._mark = mark
        self._began = cluster.clock.monotonic() if is_new else None
        self._floor: Mark | None = None
        """When a new subscription began. Its mark may be earlier, for the jobs that were ending then."""
        self._late_told: set[LateEnd] = set()
        self._latest_end = -math.inf
        self._lost_until = -math.inf
        self._losses: set[tuple[ProblemCode, str | None]] = set()
        self._period = self._retry_seconds = float(RETRY_SECONDS)

    def _begin_on(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._visibility = cluster.access.visibility(self._request.viewer)
        self._wanted = replace(self._request.wanted, clusters=None).for_user(self._visibility.user)
        self._swept: tuple[int, float, int] | None = None
        """Of the last sweep: the archive's `moves`, the window's start, and the first row id that it did not see."""

    async def run(self) -> AsyncGenerator[News, None]:
        while True:
            if self.next_cluster is not self._cluster:
                self._begin_on(self.next_cluster)
            problem = None
            try:
                async for news in self._sweep():
                    yield news
            except ProblemError as error:
                problem = error.problem
            yield Done(self._mark, problem)
            # All of a cluster's subscribers wake together, and so share one read of accounting.
            period = self._retry_seconds if problem else self._period
            await asyncio.sleep(period - self._cluster.clock.monotonic() % period)

    def _deadline(self) -> Deadline:
        return Deadline(self._cluster.settings.deadline_seconds, "Fetching the ends since the cursor")

    async def _sweep(self) -> AsyncGenerator[News, None]:
        async with self._deadline():
            session = await self._cluster.sessions.of(self._request.viewer)
            site = await session.ready()
        clock, poll_seconds = session.cluster_clock, session.poller.period
        self._period = min(POLLS_A_SWEEP * poll_seconds, watching.period(session.fetcher, site))
        self._retry_seconds = min(poll_seconds, self._period)
        if Capability.HISTORY not in site.capabilities and not self._cluster.settings.follow_history:
            for loss in self._once(_NO_HISTORY):
                yield loss
            return
        if self._began is not None:
            began, ending = self._began + clock.shift() - ROUNDING_SECONDS, await self._earliest_untold(session)
            self._floor, self._mark, self._began = Mark.at(began, clock), Mark.at(min(began, ending), clock), None
            return
        oldest = max(clock.now() - self._request.longest_seconds, self._cluster.sessions.archive.kept_since)
        marked = self._mark.cluster_time(clock)
        if marked < oldest:
            days = (clock.now() - oldest) / DAY_SECONDS
            message = (
                f"The cursor is more than {days:.0f} days old (limits.max_history_days, archive.keep_days). "
                "Only the ends since then follow. Ask `jobHistory` for earlier ones."
            )
            for loss in self._once(Problem(ProblemCode.LIMIT_EXCEEDED, message, "after")):
                yield loss
        self._mark = Mark.at(marked := max(marked, oldest), clock)
        since = max(marked, self._floor.cluster_time(clock)) if self._floor else marked
        async for news in self._sweep_from(since, session, site):
            yield news

    async def _sweep_from(self, since: float, session: UserSession, site: Site) -> AsyncGenerator[News, None]:
        request, visibility, filler = self._request, self._visibility, session.filler
        is_own = request.wanted.gives_only_own(visibility)
        owner, moves = visibility.user if is_own else None, filler.writer.moves
        swept = self._swept if self._swept and self._swept[0] == moves and self._swept[1] <= since else None
        name = ASKER if swept else self._cluster.access.asker(request.viewer)
        # The queue is read first: the archive then has each job that was finished in it.
        sure = -math.inf
        with suppress(ProblemError):
            sure = await self._earliest_untold(session)
        began = session.cluster_clock.now()
        async with self._deadline():
            covered = await filler.cover(since, math.inf, owner, name, name)
        failure, late = covered.problem, filler.late_ends.across(since)
        if failure and failure.code is ProblemCode.UNREADABLE_OUTPUT:
            for loss in self._once(failure):
                yield loss
            failure = None
        if session.fetcher.has_accounting(site):
            sure = min(sure, gaps(since, math.inf, filler.writer.sealed(owner))[0][0])
        else:
            sure = min(sure, began - session.reader.period - DISORDER_SECONDS)
            start = max(since, self._lost_until)
            if missed := watching.missed(session.fetcher, site, filler.writer.stretches(owner), start, began):
                self._lost_until = missed[-1][1]
                message = f"This cluster has no accounting to catch up from. {watching.named(missed)}"
                yield Loss(Problem(ProblemCode.UNSUPPORTED, message))
        if swept or self._floor:
            # The poller's event has the earlier state too, so it gets the time to come first.
            await asyncio.sleep(self._retry_seconds)
        subject = Subject({self._cluster.id: View(filler.reading_user, visibility)}, (since, math.inf), mine=is_own)
        asker = Asker(name, None, self._cluster.settings.deadline_seconds, moves)
        matches = MatchingEnds(request.questions, asker, subject, self._wanted, request.mode)
        request.check(matches.values)
        for loss in self._once(await matches.left_undecided()):
            yield loss
        sure, first_row_id = -math.inf if failure else sure, swept[2] if swept else 0
        if untold := late - self._late_told:
            async for news in self._late_ends(untold, subject, asker, session):
                yield news
        self._late_told = late if failure is None else self._late_told
        page = await matches.page(first_row_id, None, BATCH_EVENTS)
        next_row_id = page.next_row_id
        # Before the mark moves past their tasks, by which alone they are found.
        async for news in self._earlier_parents(matches, first_row_id if first_row_id <= next_row_id else 0):
            yield news
        async for news in self._pages(matches, first_row_id, page, sure, session):
            yield news
        self._swept = moves, since, next_row_id
        self._advance(sure, session)
        if failure:
            raise ProblemError(failure)

    async def _pages(
        self, matches: MatchingEnds, first_row_id: int, page: Ends, sure: float, session: UserSession
    ) -> AsyncGenerator[Swept, None]:
        """This page, and those after it."""
        while True:
            ends = self._marked(page.rows, sure, session)
            while some := list(islice(ends, BATCH_EVENTS)):
                yield Swept(some)
            if len(page.rows) < BATCH_EVENTS:
                return
            page = await matches.page(first_row_id, page.rows[-1][0], BATCH_EVENTS)

    async def _late_ends(
        self, late: set[LateEnd], swept: Subject, asker: Asker, session: UserSession
    ) -> AsyncGenerator[Swept, None]:
        """These jobs' ends from before the window that is being swept."""
        assert swept.window
        window = min(each.first_end for each in late) - DISORDER_SECONDS, swept.window[0]
        subject = replace(swept, window=window, numbers={int(each.number) for each in late})
        matches = MatchingEnds(self._request.questions, asker, subject, self._wanted, self._request.mode)
        async for news in self._pages(matches, 0, await matches.page(0, None, BATCH_EVENTS), -math.inf, session):
            yield news

    async def _earlier_parents(self, matches: MatchingEnds, first_row_id: int) -> AsyncGenerator[Swept, None]:
        request = self._request
        while request.mode is ArrayMode.COLLAPSED and (
            rows := await matches.earlier_parents(first_row_id, BATCH_EVENTS)
        ):
            parents = await matching_jobs(rows.values(), self._visibility, self._wanted, request.check)
            yield Swept([(each, self._mark) for each in parents])
            first_row_id = max(rows) + 1

    def _marked(self, rows: list[tuple[Place, Job]], sure: float, session: UserSession) -> Iterator[tuple[Job, Mark]]:
        for (ended_at, _), row in rows:
            if seen := self._visibility.redact(row):
                self._latest_end = max(self._latest_end, ended_at)
                self._advance(min(ended_at, sure), session)
                yield from ((job, self._mark) for job in jobs_of(seen))

    def _advance(self, sure: float, session: UserSession) -> None:
        clock = session.cluster_clock
        if not self._visibility.sees_others:
            # Time is sealed up to anyone's latest end, which this viewer may not learn. Their own allows less.
            own = min(clock.now() - MARGIN_SECONDS, self._latest_end - DISORDER_SECONDS)
            sure = min(sure, max(own, clock.now() - LONGEST_LAG_SECONDS) // STEP_SECONDS * STEP_SECONDS)
        if sure > self._mark.cluster_time(clock):
            self._mark = Mark.at(sure, clock)

    async def _earliest_untold(self, session: UserSession) -> float:
        """The earliest end that a job can turn out to have, if the queue does not yet show it finished."""
        async with self._deadline():
            snapshot = await session.reader.snapshot()
        lasting = replace(self._wanted.plain_part(), outcomes=None, reasons=None, node_names=None)
        found = await snapshot.lists[ArrayMode.EXPANDED].visible(
            self._visibility, replace(lasting, states=(JobState.COMPLETING,)), BY_ID
        )
        listed_at = snapshot.observed_at + session.cluster_clock.offset() - session.reader.period
        ends = (_earliest_end(row, listed_at) for each in found for row in (*each.rows, *each.ranges))
        return max(min([listed_at, *ends]), listed_at - LONGEST_LAG_SECONDS) - ROUNDING_SECONDS

    def _once(self, problem: Problem | None) -> Iterator[Loss]:
        if problem and (problem.code, problem.field) not in self._losses:
            self._losses.add((problem.code, problem.field))
            yield Loss(problem)


def _earliest_end(row: Job, listed_at: float) -> float:
    """For a job that is COMPLETING. It keeps the time at which its work ended, however long the rest takes."""
    if row.started_at is not None:
        return row.started_at + (row.elapsed_seconds or 0)
    return (row.missing_since or listed_at) - DISORDER_SECONDS
