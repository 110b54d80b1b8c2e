"""The rows that match a filter, and how they are found where no index helps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from itertools import count
from typing import Any

from msgspec import structs

from adapters.cluster.jobs.arrays import indices_of, parts_of, size
from adapters.cluster.lists.custom_fields import is_undecided, taken_as_null, undecided
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.ordering import Order
from adapters.cluster.lists.steps import STEP_COST, in_steps, one_step, tasks_a_step, values_of
from adapters.model.job import Job
from adapters.model.problem import Problem


@dataclass(frozen=True)
class Selection:
    """The rows that match a filter, in order, and the matching ranges of tasks, which are not expanded."""

    rows: list[Job]
    ranges: list[Job]
    totals: dict[Enum, dict[str | None, list[int]]] = field(default_factory=dict)
    """A cache of its groups' totals, by the field that they are grouped on."""
    undecided: Sequence[Job] = ()
    """The rows that were left out because a custom field of theirs could not be worked out."""
    misplaced: Sequence[Job] = ()
    """Its rows that are sorted as if they had no value, for the same reason."""
    serial: int = field(default_factory=count().__next__)
    """A number that stands for it in the keys of caches, so that they do not keep its rows in memory."""

    @property
    def row_count(self) -> int:
        return len(self.rows) + len(self.ranges)

    @cached_property
    def count(self) -> int:
        """How many jobs its rows stand for."""
        return len(self.rows) + sum(map(size, self.ranges))


def narrowing_values(source: Selection, wanted: Filter, order: Order | None) -> int:
    """What `narrowed` counts as, towards limits.max_values."""
    rows, tasks = source.row_count, source.count - len(source.rows)
    return values_of(rows, wanted.cost + (order.cost if order else 0)) + tasks * wanted.searches_for_digits


def problem_of(cluster: str, selections: Sequence[Selection]) -> Problem | None:
    """Says if a site's pattern took too long for these selections to be right."""
    if count := sum(size(row) for each in selections for row in each.undecided):
        return undecided(cluster, count)
    count = sum(size(row) for each in selections for row in each.misplaced)
    return taken_as_null(count, "orderBy").on(cluster) if count else None


async def narrowed(source: Selection, wanted: Filter, order: Order | None) -> Selection:
    """The source's rows that match, found in steps. With an `order` they are sorted, and must come in order of id."""
    left_out: list[Job] = []
    rows = await _kept(source.rows, wanted, left_out)
    if wanted.searches_for_digits:
        ranges = [kept for row in source.ranges if (kept := await _kept_tasks(row, wanted, left_out))]
    else:
        ranges = await _kept(source.ranges, wanted, left_out)
    misplaced: list[Job] = []
    if order and order.has_pattern:
        is_misplaced = partial(is_undecided, order.fields)
        await in_steps(
            rows + ranges, order.cost, lambda some: misplaced.extend(filter(is_misplaced, some)), has_pattern=True
        )
    return Selection(await _sorted(rows, order) if order else rows, ranges, undecided=left_out, misplaced=misplaced)


async def _kept(rows: Sequence[Job], wanted: Filter, left_out: list[Job]) -> list[Job]:
    kept: list[Job] = []
    await in_steps(
        rows, wanted.cost, lambda some: kept.extend(wanted.keep(some, left_out)), has_pattern=wanted.has_pattern
    )
    return kept


async def _kept_tasks(row: Job, wanted: Filter, left_out: list[Job]) -> Job | None:
    """A range's tasks that match, where each task's id is searched. A long range takes many steps."""
    kept: list[Job] = []
    for part in parts_of(row, tasks_a_step(wanted.searches_for_digits)):
        kept += await one_step(partial(wanted.keep, [part], left_out), STEP_COST, has_pattern=wanted.has_pattern)
    if len(kept) < 2:
        return next(iter(kept), None)
    return structs.replace(row, array_indices=await one_step(partial(indices_of, kept), STEP_COST))


def without_owner(source: Selection, owner: str) -> Selection:
    """The source itself if this user owns none of it, so that what is cached for it serves them too."""
    parts = source.rows, source.ranges, source.undecided, source.misplaced
    rows, ranges, left_out, misplaced = kept = [[row for row in part if row.owner != owner] for part in parts]
    is_whole = sum(map(len, kept)) == sum(map(len, parts))
    return source if is_whole else Selection(rows, ranges, undecided=left_out, misplaced=misplaced)


async def _sorted(by_id: list[Job], order: Order) -> list[Job]:
    columns: list[list[Any]] = [[] for _ in order.readers]

    def read_all(some: Sequence[Job]) -> None:
        for column, read in zip(columns, order.readers, strict=True):
            column += map(read, some)

    await in_steps(by_id, order.cost, read_all, has_pattern=order.has_pattern)
    return await one_step(partial(order.sort, by_id, columns), len(by_id) * len(columns))
