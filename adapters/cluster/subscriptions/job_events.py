"""Makes one subscription's events from what its clusters' pollers find."""

import asyncio
from collections import ChainMap
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from itertools import chain, groupby, islice, starmap
from operator import itemgetter
from typing import Any, cast

from msgspec import Struct, structs

from adapters.cluster.cluster import Cluster
from adapters.cluster.jobs.arrays import parts_of, size, task_of
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.diff import Change, changes, watched_fields
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.ordering import BY_ID
from adapters.cluster.lists.paging import Source
from adapters.cluster.lists.selection import Selection, narrowing_values
from adapters.cluster.lists.snapshot import ArrayMode, Snapshot
from adapters.cluster.lists.steps import STEP_COST, one_step, tasks_a_step, tasks_cost
from adapters.cluster.reads.poller import RETRY_SECONDS, Inbox, Round
from adapters.cluster.sessions import UserSession
from adapters.cluster.subscriptions.handover import gap_between
from adapters.model.job import Job, JobRef, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Viewer

BATCH_EVENTS = 500
MAX_SHARED_BATCHES = 20
CHANGE_COST = 10
"""Judging one change takes this many times a filter's `cost`, which is for rows that are tested together."""

Check = Callable[[int], None]
"""Raises if work of so many values is more than one request may cause."""
Targets = Mapping[Cluster, Sequence[str] | None]
"""Each cluster with the native ids to follow there, or None for all its jobs."""


class EventKind(Enum):
    CURRENT = "CURRENT"
    SYNCED = "SYNCED"
    CHANGED = "CHANGED"
    REMOVED = "REMOVED"
    MISSING = "MISSING"
    SOURCE = "SOURCE"


Verdict = tuple[EventKind, Job, Job | None]
"""The kind of event that a row gets, the row, and the row as it was. A range is not expanded yet."""


class Event(Struct, gc=False):
    kind: EventKind
    job_id: str | None = None
    job: Job | None = None
    previous_state: JobState | None = None
    source: Source | None = None
    cursor: str = ""
    """Empty unless the subscription can be resumed."""


@dataclass(slots=True)
class Batch:
    events: Sequence[Any]
    rendered: dict[Hashable, Any] = field(default_factory=dict)
    """Subscribers with the same interest share one Batch, and cache its rendered results here."""
    cursor: str = ""
    """Safe to resume from once all its events have been dealt with."""


@dataclass(frozen=True, slots=True)
class _Interest:
    """All that decides which events a subscriber gets from a change."""

    visibility: Visibility
    wanted: Filter
    mode: ArrayMode

    def _matching(self, row: Job | None) -> Job | None:
        seen = self.visibility.redact(row)
        if seen is None or (self.wanted.mine and not self.visibility.owns(seen)):
            return None
        return next(iter(self.wanted.keep([seen])), None)

    async def matches(self, snapshot: Snapshot, check: Check) -> list[Selection]:
        rows = snapshot.lists[self.mode]
        if not self.wanted.is_plain:
            sources = await rows.visible(self.visibility, self.wanted.plain_part(), BY_ID)
            check(sum(narrowing_values(each, self.wanted.costly_part(), None) for each in sources))
        return await rows.visible(self.visibility, self.wanted, BY_ID)

    def current(self, selections: list[Selection]) -> Iterator[Event]:
        rows = (self.visibility.redact(row) for each in selections for row in chain(each.rows, each.ranges))
        return chain.from_iterable(_events(EventKind.CURRENT, row, None) for row in rows if row)

    async def judged(self, found: Iterable[Change], kind: EventKind, check: Check) -> Iterator[Event]:
        """The events of these changes. A plain filter judges each as it is read. Any other does so now, in steps."""
        if self.wanted.is_plain:
            return chain.from_iterable(starmap(_events, self._judge(found, kind)))
        verdicts: list[Verdict] = []
        for some, cost in self._steps(iter(found), check):
            await one_step(partial(verdicts.extend, self._judge(some, kind)), cost, has_pattern=self.wanted.has_pattern)
            await asyncio.sleep(0)
        return chain.from_iterable(starmap(_events, verdicts))

    def _steps(self, found: Iterator[Change], check: Check) -> Iterator[tuple[list[Change], int]]:
        """The changes in their order, a few at a time, with the cost of judging them."""
        cost, searches, searched = CHANGE_COST * self.wanted.cost, self.wanted.searches_for_digits, 0
        while some := list(islice(found, max(STEP_COST // cost, 1))):
            if not (searches and any(now.is_range for _, now in some)):
                yield some, len(some) * cost + tasks_cost(now for _, now in some)
                continue
            # Each search tries the id of every task of a range.
            check(searched := searched + searches * sum(size(now) for _, now in some))
            for was, now in some:
                for part in parts_of(now, tasks_a_step(searches)) if now.is_range else (now,):
                    earlier = structs.replace(was, array_indices=part.array_indices) if was and now.is_range else was
                    yield [(earlier, part)], cost + searches * size(part)

    def _judge(self, found: Iterable[Change], kind: EventKind) -> Iterator[Verdict]:
        for was, now in found:
            is_same = was is not None and watched_fields(was) == watched_fields(now)
            if is_same and not self.wanted.fields:
                continue
            match = self._matching(now)
            earlier = self._matching(was) if is_same or not match or match.is_range else None
            if news := _beyond(match, earlier) if is_same else match:
                yield kind, news, was
            if not (left := _beyond(earlier, match)):
                continue
            # A job that has moved to an account which the viewer does not see is removed as they last saw it.
            if seen := self.visibility.redact(now) or (left if left.owner == now.owner else None):
                seen = structs.replace(seen, array_indices=left.array_indices) if left.is_range else seen
                yield EventKind.REMOVED, seen, was


def _beyond(match: Job | None, other: Job | None) -> Job | None:
    """What one match of a row has and another lacks: the row, or some tasks of a range."""
    if match is None or other is None:
        return match
    indices = (
        match.is_range and match.array_indices and other.array_indices and match.array_indices - other.array_indices
    )
    return structs.replace(match, array_indices=indices) if indices else None


def _differing_numbers(before: list[Selection], after: list[Selection]) -> set[str]:
    """The numbers of the jobs that have other matching rows than they had."""
    old, new = (
        {(row.number, row.native_id, row.array_indices) for each in side for row in chain(each.rows, each.ranges)}
        for side in (before, after)
    )
    return {number for number, _, _ in old ^ new}


def jobs_of(row: Job) -> Iterable[Job]:
    """The row itself, or each task of a range."""
    return (task_of(row, index) for index in row.array_indices or ()) if row.is_range else (row,)


def _events(kind: EventKind, row: Job, was: Job | None) -> Iterator[Event]:
    return (Event(kind, job.id, job, was.state if was else None) for job in jobs_of(row))


def _batches(events: Iterator[Event]) -> Iterator[Batch]:
    while some := list(islice(events, BATCH_EVENTS)):
        yield Batch(some)


class ClusterFeed:
    """The part of a subscription that follows one cluster."""

    cluster: Cluster
    interest: _Interest

    def __init__(
        self, viewer: Viewer, wanted: Filter, mode: ArrayMode, native_ids: Sequence[str] | None, inbox: Inbox,
        check: Check, current: bool,
    ) -> None:  # fmt: skip
        self._viewer, self._wanted, self._mode, self._native_ids = viewer, wanted, mode, native_ids
        self._inbox, self._check, self._tells_current = inbox, check, current
        self._joined = ExitStack()
        self.session: UserSession | None = None
        self.has_reported = self._is_synced = self._has_looked_up = False
        self.failure: ProblemCode | None = None
        """As the subscriber was last told."""
        self._followed: dict[JobRef, JobRows | None] = {}
        self._told: tuple[Mapping[str, JobRows], list[Selection]] | None = None
        """For a filter with conditions: the jobs as of the last events, and those of them that matched."""
        self._handed_over: Snapshot | None = None
        """The last that a replaced cluster showed, until the subscriber has been told what has changed since."""

    @property
    def is_over(self) -> bool:
        return self._native_ids is not None and self._is_synced and not self._followed

    @property
    def has_untold_changes(self) -> bool:
        """Whether rounds wait that a successor could not make up for. Named jobs are simply looked up again."""
        is_following = self._native_ids is None and self._is_synced and self._handed_over is None
        return is_following and self._inbox.has_unread(self.cluster.id)

    def join(self, cluster: Cluster) -> None:
        """Begins to follow the cluster. Called again with its successor, it goes on from the rounds that were read."""
        if self.session and self._is_synced:
            if self._native_ids is None:
                self._handed_over = self._handed_over or self.session.poller.baseline
            else:
                self._native_ids = [ref.text for ref in self._followed]
        self._joined.close()
        self._inbox.drop(cluster.id)
        visibility = cluster.access.visibility(self._viewer)
        self.interest = _Interest(visibility, self._wanted.for_user(visibility.user), self._mode)
        self.cluster, self.session, self._has_looked_up = cluster, None, False
        self._joined.callback(asyncio.create_task(self._attach()).cancel)

    def leave(self) -> None:
        self._joined.close()
        self._inbox.drop(self.cluster.id)

    async def _attach(self) -> None:
        """Joins the session's poller. There is none until the scheduler has been detected."""
        while self.session is None:
            try:
                self.session = await self.cluster.sessions.of(self._viewer)
            except ProblemError as error:
                self._inbox.put(self.cluster.id, Round([], None, error.problem, is_down=True))
                await asyncio.sleep(RETRY_SECONDS)
        followed = {}
        for native_id in self._native_ids or ():
            ref = self.session.parse_id(native_id, "ids")
            if isinstance(ref, Problem):
                self._inbox.fail(ref.on(self.cluster.id))
                return
            followed[ref] = self._followed.get(ref)
        self._followed = followed
        self._joined.enter_context(self.session.poller.feeding(self._inbox))

    async def read(self, found: Round) -> AsyncGenerator[Batch, None]:
        """The events of one poll. A SOURCE event comes first if the cluster has failed, or is back."""
        rest: Iterable[Batch] = ()
        missing: Iterable[Batch] = ()
        if self._handed_over and not found.is_down:
            found, missing = await self._across_gap(self._handed_over, found)
        problem = found.problem
        if self._native_ids is not None and not found.is_down:
            problem, rest = await self._follow()
        self.has_reported = True
        if (failure := problem.code if problem else None) != self.failure:
            self.failure = failure
            source = Source(self.cluster.id, found.observed_at, problem and problem.on(self.cluster.id))
            yield Batch([Event(EventKind.SOURCE, source=source)])
        if found.is_down:
            return
        if self._native_ids is None:
            rest = await (self._changes(found) if self._is_synced else self._current())
        for batch in chain(missing, rest):
            yield batch
            if not self._is_synced:
                await asyncio.sleep(0)
        if self._told and self._is_synced:
            for batch in await self._crossings(found, *self._told):
                yield batch
        self._is_synced = True

    async def _across_gap(self, before: Snapshot, found: Round) -> tuple[Round, Iterable[Batch]]:
        """One round in the place of all since `before`, and the events of the jobs that are no longer known."""
        assert self.session is not None and self.session.poller.baseline is not None
        after = self.session.poller.baseline
        self._inbox.drop(self.cluster.id)
        try:
            gap = await gap_between(before, after, self.session, found.shared)
        except ProblemError as error:
            return Round([], before.observed_at, error.problem, is_down=True), ()
        self._handed_over = None
        rows = chain.from_iterable(changes(None, each, self._mode) for each in gap.vanished)
        events = await self.interest.judged(rows, EventKind.MISSING, self._check)
        return gap.found, _batches(Event(each.kind, each.job_id) for each in events)

    async def _catch_up(self) -> tuple[Snapshot, list[Selection], list[Round]]:
        """The poller's latest snapshot and its matches. Takes out and returns the unread rounds, which it includes."""
        assert self.session is not None and self.session.poller.baseline is not None
        snapshot, rounds, wanted = self.session.poller.baseline, self._inbox.drop(self.cluster.id), self.interest.wanted
        matches = await self.interest.matches(snapshot, self._check)
        self._told = (snapshot.jobs, matches) if wanted.fields else None
        return snapshot, matches, rounds

    async def _current(self) -> Iterator[Batch]:
        _, found, _ = await self._catch_up()
        return _batches(self.interest.current(found if self._tells_current else []))

    async def _changes(self, found: Round) -> Iterable[Batch]:
        interest = self.interest
        if interest.visibility.user not in found.owners:
            # All viewers who own none of these jobs see the same events, and can share them.
            interest = replace(interest, visibility=replace(interest.visibility, user=None))
        if interest in found.shared:
            shared: list[Batch] = found.shared[interest]
            return shared
        rows = chain.from_iterable(changes(old, new, interest.mode) for old, new in found.changed)
        batches = _batches(await interest.judged(rows, EventKind.CHANGED, self._check))
        # A long range is expanded for each subscriber as they read it, and never held whole.
        head = list(islice(batches, MAX_SHARED_BATCHES))
        return found.shared.setdefault(interest, head) if len(head) < MAX_SHARED_BATCHES else chain(head, batches)

    async def _crossings(self, found: Round, told: Mapping[str, JobRows], matched: list[Selection]) -> Iterator[Batch]:
        """The events of jobs that have come to meet a condition, or ceased to, by a field that the poller ignores.

        Only the latest snapshot has such fields, so the rounds that this subscriber is behind are told here too.
        """
        snapshot, matches, rounds = await self._catch_up()
        if snapshot.jobs is told and not rounds:
            return iter(())
        known = ChainMap({now.number: now for _, now in found.changed}, cast(dict[str, JobRows], told))
        pairs = []
        for was, now in chain.from_iterable(each.changed for each in rounds):
            pairs.append((was and known.get(now.number, was), now))
            known[now.number] = now
        if (key := tuple(each.serial for each in (*matched, *matches))) not in found.shared:
            cost = 2 * sum(each.row_count for each in (*matched, *matches))
            found.shared[key] = asyncio.create_task(one_step(partial(_differing_numbers, matched, matches), cost))
        differing = await asyncio.shield(found.shared[key])
        numbers = sorted((differing | known.maps[0].keys()) & snapshot.jobs.keys(), key=int)
        pairs += [(known[n], snapshot.jobs[n]) for n in numbers if n in known and known[n] is not snapshot.jobs[n]]
        changed = chain.from_iterable(changes(old, new, self.interest.mode) for old, new in pairs)
        return _batches(await self.interest.judged(changed, EventKind.CHANGED, self._check))

    async def _follow(self) -> tuple[Problem | None, Iterator[Batch]]:
        """Looks up the followed ids. Returns the problem of any that failed, and the events of the others."""
        assert self.session is not None
        refs, scheduler = list(self._followed), self.session.scheduler
        age, visibility = 2 * self.session.poller.period, self.interest.visibility
        found = await self.session.reader.find(refs, age, with_tasks=not self._has_looked_up, visibility=visibility)
        problem, reported, self._has_looked_up = None, set(), True
        # For each id: its event if it is MISSING, and otherwise its changes, which are judged together.
        parts: list[tuple[EventKind, Iterable[Any]]] = []
        for ref, each in zip(refs, found, strict=True):
            if isinstance(each, Problem):
                problem = each
                continue
            job_rows, job, old = each.rows, each.job, self._followed[ref]
            self._followed[ref] = job_rows
            if job is None or visibility.redact(job) is None:
                del self._followed[ref]
                parts.append((EventKind.MISSING, [Event(EventKind.MISSING, f"{self.cluster.id}:{ref.text}")]))
                continue
            if job.state is JobState.FINISHED:
                del self._followed[ref]
            if job.native_id in reported:
                continue
            reported.add(job.native_id)
            exact = ref if ref.number == job.number else scheduler.parse_id(job.native_id) or ref
            was = old.pick(exact, scheduler) if old else None
            rows = changes(old, job_rows, self.interest.mode) if job.tasks else [(was, job)]
            parts.append((EventKind.CHANGED if old else EventKind.CURRENT, rows))
        streams: list[Iterable[Event]] = []
        for kind, alike in groupby(parts, key=itemgetter(0)):
            entries = chain.from_iterable([part for _, part in alike])
            is_missing = kind is EventKind.MISSING
            streams.append(entries if is_missing else await self.interest.judged(entries, kind, self._check))
        return problem, _batches(chain.from_iterable(streams))


async def matching_jobs(jobs: Iterable[Job], visibility: Visibility, wanted: Filter, check: Check) -> list[Job]:
    """Those that match, as the viewer sees them."""
    found = ((None, job) for job in jobs)
    events = await _Interest(visibility, wanted, ArrayMode.COLLAPSED).judged(found, EventKind.CHANGED, check)
    return [event.job for event in events if event.job]
