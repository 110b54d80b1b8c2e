"""One cluster's rows at one moment, with a cache of the orders and filters that clients have asked for."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from contextvars import Context
from dataclasses import replace
from enum import Enum
from functools import cached_property, partial
from itertools import chain
from sys import getsizeof
from weakref import WeakValueDictionary

from adapters.cluster.concurrency.allowance import counted_work
from adapters.cluster.concurrency.threads import THREAD_FROM_ROWS, maybe_in_thread
from adapters.cluster.jobs.arrays import size
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.jobs.visibility import Visibility, public
from adapters.cluster.lists.fields import Shown
from adapters.cluster.lists.filters import Filter, SearchIndex
from adapters.cluster.lists.ordering import BY_ID, Order
from adapters.cluster.lists.selection import Selection, narrowed, narrowing_values, without_owner
from adapters.cluster.lists.steps import one_step, values_of
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem

MAX_CACHED_SELECTIONS = 2000
MAX_CACHED_ROWS = 4_000_000
FILTER_BYTES = 400
FREED_A_TURN = 2000
FREED_AFTER_SECONDS = 0.1
"""Lets those who waited for the new snapshot have their answers first."""

_Key = tuple[Filter, Order, bool]
"""A selection's filter and order, and whether it is of the rows as other users see them."""


class ArrayMode(Enum):
    COLLAPSED = "COLLAPSED"
    EXPANDED = "EXPANDED"


class Index(Enum):
    """The indexes that find a selection's rows without testing every row. So is each order that `is_plain`."""

    SEARCH = "SEARCH"
    OWNER = "OWNER"


def _index_for(wanted: Filter, order: Order) -> Index | Order:
    if wanted.search:
        return Index.SEARCH
    return Index.OWNER if wanted.owners is not None and len(wanted.owners) <= 1 else order


class JobList:
    """Rows, with indexes and selections that are built on first use.

    `load` gives the rows in order of id. `cost` is about how many they are, and decides whether a thread is used.
    """

    def __init__(self, load: Callable[[], Iterable[Job]], cost: int) -> None:
        self._load = load
        self._cost = cost
        self._sorted: dict[Order, list[Job]] = {}
        self._asked: dict[Index | Order, None] = {}
        self._builds: dict[Index | Order, asyncio.Task[None]] = {}
        self._selections: OrderedDict[_Key, Selection] = OrderedDict()
        self._selected_rows = 0
        self._lock = asyncio.Lock()
        self._narrowing: WeakValueDictionary[_Key, asyncio.Lock] = WeakValueDictionary()
        """A lock for each costly selection: those who ask the same share the work, and nobody else waits for it."""

    @cached_property
    def _all(self) -> Selection:
        rows = list(self._load())
        ranges = [row for row in rows if row.array_indices is not None and row.is_range]
        return Selection([row for row in rows if not row.is_range] if ranges else rows, ranges)

    @cached_property
    def _public(self) -> "JobList":
        # Not `self` in the closure: a cycle would keep an old snapshot until the next full collection.
        load = self._load
        return JobList(lambda: map(public, load()), self._cost)

    @cached_property
    def _search(self) -> SearchIndex:
        return SearchIndex(self._all.rows)

    @cached_property
    def _by_owner(self) -> dict[str | None, list[Job]]:
        by_owner: dict[str | None, list[Job]] = defaultdict(list)
        for row in self._all.rows:
            by_owner[row.owner].append(row)
        return by_owner

    @cached_property
    def _tasks_in_ranges(self) -> int:
        return sum(map(size, self._all.ranges))

    @cached_property
    def _has_private_names(self) -> bool:
        return any(row.name_is_private for rows in (self._all.rows, self._all.ranges) for row in rows)

    async def prepare_like(self, earlier: "JobList") -> None:
        """Builds the indexes that were used on `earlier`, so that clients who poll need not wait for them."""
        for index in list(earlier._asked):
            await self._ensure(index)

    async def visible(self, visibility: Visibility, wanted: Filter, order: Order) -> list[Selection]:
        """The rows that match. The filter and the order are applied only to what this viewer may see of each row."""
        user, is_plain = visibility.user, wanted.is_plain and order.is_plain
        wanted = wanted if is_plain else wanted.for_user(user)
        if wanted.mine or visibility.sees_only_own:
            return [await self._select(wanted.owned_by(user), order)]
        if visibility.is_admin:
            return [await self._select(wanted, order)]
        if accounts := visibility.accounts:
            charged = accounts if wanted.accounts is None else accounts & wanted.accounts
            others = replace(wanted, not_owner=user, accounts=charged, task_accounts=accounts)
            return [await self._select(wanted.owned_by(user), order), await self._select(others, order, as_public=True)]
        if is_plain or all(field.shown is Shown.ALWAYS for field in (*wanted.fields, *order.fields)):
            # Any selection finds out whether there are private names. A costly one begins with this one.
            whole = await self._select(*_plain_part(wanted, order))
            if not self._has_private_names:
                return [whole if is_plain else await self._select(wanted, order)]
        others = replace(wanted, not_owner=user)
        return [await self._select(wanted.owned_by(user), order), await self._select(others, order, as_public=True)]

    async def _select(self, wanted: Filter, order: Order, *, as_public: bool = False) -> Selection:
        key = wanted, order, as_public
        with suppress(KeyError):
            # One look-up, since a filter is slow to hash and compare.
            self._selections.move_to_end(key)
            return next(reversed(self._selections.values()))
        await (self._find(key) if wanted.is_plain and order.is_plain else self._narrow(key))
        return self._selections[key]

    async def _find(self, key: _Key) -> None:
        """Caches a selection that the indexes give in one short step."""
        wanted, order, as_public = key
        job_list = self._public if as_public else self
        index = _index_for(wanted, order)
        job_list._asked[index] = None
        await job_list._ensure(index)
        cost = self._cost // 5
        lock = self._lock if cost >= THREAD_FROM_ROWS else nullcontext()
        async with counted_work(2 * cost + job_list._tasks_in_ranges * wanted.searches_for_digits), lock:
            if key not in self._selections:
                self._cache(key, await maybe_in_thread(cost, partial(job_list._compute, wanted, order, index)))

    async def _narrow(self, key: _Key) -> None:
        """Caches any other selection. It is charged only for the rows that the plain part of its filter leaves."""
        wanted, order, as_public = key
        if wanted.not_owner is not None:
            # All viewers see the same of other people's jobs, so they share the costly part.
            whole = await self._select(replace(wanted, not_owner=None), order, as_public=as_public)
            rows, drop = whole.row_count, partial(without_owner, whole, wanted.not_owner)
            async with counted_work(values_of(rows, 1)):
                selection = await one_step(drop, rows)
            if key not in self._selections:
                self._cache(key, selection)
            return
        source = await self._select(*_plain_part(wanted, order), as_public=as_public)
        rest, sort = wanted.costly_part(), None if order.is_plain else order
        lock = self._narrowing.setdefault(key, asyncio.Lock())
        async with counted_work(narrowing_values(source, rest, sort)), lock:
            if key not in self._selections:
                self._cache(key, await narrowed(source, rest, sort))

    async def _ensure(self, index: Index | Order) -> None:
        """Builds the index once. Waiters share a task, since a lock would wake only one in each pass of the loop."""
        if index not in self._builds:
            # The task is kept, and must not keep the context of the request that began it.
            self._builds[index] = asyncio.create_task(self._build_locked(index), context=Context())
        await asyncio.shield(self._builds[index])

    async def _build_locked(self, index: Index | Order) -> None:
        async with self._lock:
            await maybe_in_thread(self._cost, partial(self._build, index))

    def _build(self, index: Index | Order) -> None:
        if isinstance(index, Order):
            self._sorted[index] = index.sort(self._all.rows)
        else:
            _ = self._search if index is Index.SEARCH else self._by_owner
        _ = self._has_private_names, self._tasks_in_ranges

    def _compute(self, wanted: Filter, order: Order, index: Index | Order) -> Selection:
        if wanted.search:
            rows = order.sort(replace(wanted, search=None).keep(self._search.find(wanted.search)))
        elif index is Index.OWNER:
            owned = next((self._by_owner.get(owner, []) for owner in wanted.owners or ()), [])
            rows = order.sort(replace(wanted, owners=None).keep(owned))
        else:
            rows = wanted.keep(self._sorted[order])
        return Selection(rows, wanted.keep(self._all.ranges))

    def _cache(self, key: _Key, selection: Selection) -> None:
        self._selected_rows += _cached_size(key, selection)
        while self._selections and (
            len(self._selections) >= MAX_CACHED_SELECTIONS or self._selected_rows > MAX_CACHED_ROWS
        ):
            self._selected_rows -= _cached_size(*self._selections.popitem(last=False))
        self._selections[key] = selection


def _plain_part(wanted: Filter, order: Order) -> tuple[Filter, Order]:
    return wanted.plain_part(), order if order.is_plain else BY_ID


def _cached_size(key: _Key, selection: Selection) -> int:
    """The memory that a cached selection takes, counted in rows. Its filter can take more than the rows do."""
    filter_bytes = 0
    for each in key[0].walk():
        lists: list[Iterable[object] | None] = [*each.text_sets, [each.search]]
        lists += [part for one in each.conditions for part in (one.among, (one.at_least, one.at_most, one.contains))]
        filter_bytes += FILTER_BYTES + sum(map(getsizeof, chain.from_iterable(filter(None, lists))))
    parts = selection.rows, selection.ranges, selection.undecided, selection.misplaced
    return sum(map(len, parts)) + filter_bytes // 4


class Snapshot:
    """Lists the jobs' unfinished rows."""

    def __init__(self, jobs: Mapping[str, JobRows], observed_at: float, problem: Problem | None) -> None:
        self.jobs = jobs
        self.observed_at = observed_at
        self.problem = problem
        # An expanded list is costly even with few jobs, since a search may try each task of a long range.
        self.lists = {
            ArrayMode.COLLAPSED: JobList(lambda: _rows(jobs, expanded=False), len(jobs)),
            ArrayMode.EXPANDED: JobList(lambda: _rows(jobs, expanded=True), len(jobs) + 25_000),
        }

    async def prepare_like(self, earlier: "Snapshot") -> None:
        for mode, job_list in self.lists.items():
            await job_list.prepare_like(earlier.lists[mode])


async def free_gradually(jobs: list[JobRows]) -> None:
    """Holds a replaced snapshot's jobs, and drops a few at a time: freeing 100,000 at once stops all else for 50 ms."""
    pause = FREED_AFTER_SECONDS
    while len(jobs) > FREED_A_TURN:
        await asyncio.sleep(pause)
        pause = 0.001
        del jobs[-FREED_A_TURN:]


def _rows(jobs: Mapping[str, JobRows], *, expanded: bool) -> list[Job]:
    # With a key written in Python, the event loop can take the GIL in the middle of a long list.
    ordered = sorted(jobs.values(), key=lambda job_rows: int(job_rows.number))
    # Looking an enum's member up costs more than all else here (Python 3.11).
    ended = JobState.FINISHED
    return [
        row
        for job_rows in ordered
        for row in (job_rows.leaves if expanded else job_rows.rows)
        if row.state is not ended and not (expanded and row.tasks is not None)
    ]
