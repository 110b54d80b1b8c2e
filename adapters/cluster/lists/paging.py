"""Pages, totals and groups over the selections of several clusters."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

from adapters.cluster.concurrency.allowance import counted_work
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.jobs.arrays import task_of
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.cursors import Cursor, Window
from adapters.cluster.lists.custom_fields import OffLoop
from adapters.cluster.lists.fields import Field, Shown
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.matches import ROW_OF_TOTALS_COST, Leaves, Selected
from adapters.cluster.lists.ordering import BY_ID, Key, Order, Position
from adapters.cluster.lists.selection import Selection, narrowed, narrowing_values
from adapters.cluster.lists.steps import one_step
from adapters.cluster.lists.totals import Group, GroupField, Keys, Sums, TotalsKey, TotalsRequest, arranged, key_texts
from adapters.model.indices import IndexPositions
from adapters.model.job import Job
from adapters.model.problem import Problem, bad_input, over_limit

MAX_FIRST = 10_000
MAX_OFFSET = 1_000_000
SMALL_PAGE = 100
PAGE_ROW_VALUES = 100
"""A row's cost towards limits.max_values, even with no field selected: it may be a copy that the request holds."""
MERGED_ROW_VALUES = 3
RANGE_ROWS = 5
"""Finding a cursor's place in a range of tasks takes as long as merging this many rows."""

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class PageRequest:
    order: Order
    first: int
    after: Cursor | None = None
    offset: int = 0
    is_shown: bool = True
    """False if the client selects nothing of the page itself, so that the archive need not sort."""

    @classmethod
    def checked(cls, order: Order, first: int, after: str | None, offset: int | None = None) -> "PageRequest":
        for name, value, most in (("first", first, MAX_FIRST), ("offset", offset or 0, MAX_OFFSET)):
            if value < 0:
                raise bad_input(name, f"`{name}` cannot be negative.")
            if value > most:
                raise over_limit(f"`{name}` is at most {most:,}. Page with `after`.", name)
        if after is not None and offset:
            raise bad_input("offset", "Give `after` or `offset`, not both.")
        return cls(order, first, None if after is None else Cursor.decode(after, order), offset or 0)


@dataclass(frozen=True, slots=True)
class Source:
    cluster: str
    observed_at: float | None
    problem: Problem | None
    progress: float | None = None
    """For history: how much of the window the answer covers, from 0 to 1."""
    note: str | None = None
    """What a reader should know of a history that is not from accounting."""

    @property
    def is_complete(self) -> bool:
        return self.problem is None and (self.progress is None or self.progress == 1)


class Matches(Protocol):
    """All the rows that match, of which a page shows a few. Each answer is of what the viewer may see."""

    async def count(self) -> int: ...

    async def groups(self, by: GroupField) -> Iterable[Group]:
        """In any order. By QUEUE, a row counts under each of its `queues`."""

    async def sums(self, request: TotalsRequest) -> Iterable[Sums]:
        """Over the jobs and tasks that match, even where the page shows arrays' parents. See `arranged`."""

    async def percentiles(
        self, keys: Sequence[TotalsKey], rows: Set[Keys], field: Field, fraction: float
    ) -> Mapping[Keys, float | None]:
        """As SQL's `percentile_cont`, over the same jobs as `sums`, for at least these of its rows."""


@dataclass(frozen=True, slots=True)
class Page:
    nodes: list[Job]
    """Redacted."""
    has_next_page: bool
    has_previous_page: bool
    matches: Matches
    sources: Sequence[Source]
    order: Order
    window: Window | None
    total_count: int | None = None
    """If it is known already. Otherwise `matches` is asked, and only if the client selects it."""
    positions: Mapping[int, Position] | None = None
    """By each node's `id()`. Needed if the order `has_pattern`, since cursors are made on the event loop."""

    def cursor(self, job: Job) -> str:
        position = self.positions[id(job)] if self.positions else self.order.position(job)
        return Cursor(self.order, position, self.window, (self.window and job.submitted_at) or 0).encode()

    async def groups(self, by: GroupField) -> list[Group]:
        return sorted(await self.matches.groups(by), key=lambda group: (-group.count, group.key is None, group.key))

    async def totals(self, request: TotalsRequest) -> tuple[list[tuple[list[str | None], Sums]], int]:
        """The rows of the answer, each with its keys as text, and the sum of `undecided` over all rows."""
        found = list(await self.matches.sums(request))

        def arrange() -> tuple[list[tuple[list[str | None], Sums]], int]:
            rows = arranged(request, found)
            return list(zip(key_texts(request.keys, rows), rows, strict=True)), sum(row.undecided for row in found)

        return await one_step(arrange, len(found) * ROW_OF_TOTALS_COST)


class _Tasks:
    """A range's tasks in list order, each made only when it is looked at."""

    def __init__(self, row: Job, descending: bool) -> None:
        assert row.array_indices is not None
        self._row = row
        self._indices = IndexPositions(row.array_indices)
        self._descending = descending

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, at: int) -> Job:
        return task_of(self._row, self._indices[len(self) - 1 - at if self._descending else at])


def _first_after(run: list[Job] | _Tasks, key: Callable[[Job], Key], after: Key, descending: bool) -> int:
    return bisect_left(run, True, key=lambda job: key(job) < after if descending else key(job) > after)


def _from(run: list[Job] | _Tasks, start: int) -> Iterator[Job]:
    return map(run.__getitem__, range(start, len(run)))


async def select_tasks(parent: Job, visibility: Visibility, wanted: Filter, order: Order) -> Selection:
    """The array's tasks that match, by what this viewer may see of them."""
    if not wanted.is_plain or wanted.mine or wanted.clusters is not None:
        wanted = Filter(all_of=(wanted,)).for_user(visibility.user)
    reads_text = any(each.search or each.names for each in wanted.walk())
    must_redact = reads_text or any(field.shown is not Shown.ALWAYS for field in (*wanted.fields, *order.fields))
    # A task whose account is not known is hidden from a viewer who sees by account.
    must_redact = must_redact or bool(visibility.accounts)

    def split(parent: Job) -> Selection:
        rows = list(filter(None, map(visibility.redact, parent.tasks or ()))) if must_redact else parent.tasks or ()
        return Selection([row for row in rows if not row.is_range], [row for row in rows if row.is_range])

    tasks, sort = await over_tasks(parent, split), None if order == BY_ID else order
    async with counted_work(narrowing_values(tasks, wanted, sort)):
        return await narrowed(tasks, wanted, sort)


async def over_tasks(parent: Job, work: Callable[[Job], T]) -> T:
    """Runs work on an array's rows or a job's runs, in a thread if they are many, and counts it towards the limits."""
    rows = len(parent.tasks or parent.earlier_runs)
    async with counted_work(rows):
        return await maybe_in_thread(rows, partial(work, parent))


async def cut_page(
    selections: Sequence[Selection],
    request: PageRequest,
    visibilities: Mapping[str, Visibility],
    sources: Sequence[Source],
    leaves: Leaves | None = None,
) -> Page:
    """`leaves` finds the matching jobs and tasks, for totals, where `selections` has arrays' parents instead."""
    matches = Selected(selections, visibilities, leaves)
    order, first, offset = request.order, request.first, request.offset
    lists = [each.rows for each in selections if each.rows]
    ranges = sum(len(each.ranges) for each in selections)
    is_one_list = len(lists) <= 1 and not ranges
    total = sum(each.count for each in selections)

    def cut() -> Page:
        tasks = (_Tasks(row, order.ids_descend) for each in selections for row in each.ranges)
        runs: list[list[Job] | _Tasks] = [*lists, *tasks]
        key, after = order.key, request.after and order.key_at(request.after.position)
        starts = [_first_after(run, key, after, order.descending) if after else 0 for run in runs]
        if is_one_list:
            rows = lists[0][starts[0] + offset : starts[0] + offset + first] if lists else []
        else:
            merged = heapq.merge(*map(_from, runs, starts), key=key, reverse=order.descending)
            rows = list(islice(merged, offset, offset + first))
        nodes = [seen for row in rows if (seen := visibilities[row.cluster].redact(row))]
        before = sum(starts) + offset
        positions = {id(node): order.position(node) for node in nodes} if order.has_pattern else None
        has_next, has_previous = before + len(rows) < total, before > 0 and total > 0
        return Page(nodes, has_next, has_previous, matches, sources, order, None, total, positions)

    merged_rows = 0 if is_one_list else min(offset + first, total) + RANGE_ROWS * ranges
    if not merged_rows and first <= SMALL_PAGE and not order.has_pattern:
        return cut()
    row_values = MERGED_ROW_VALUES if order.is_plain else order.cost
    async with counted_work(PAGE_ROW_VALUES * min(first, total) + row_values * merged_rows):
        return await (OffLoop(cut) if order.has_pattern else maybe_in_thread(merged_rows * len(order.terms), cut))
