"""Counts, groups and totals over selections that are in memory."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

from adapters.cluster.concurrency.allowance import counted_work
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.jobs.arrays import size
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.answers import TotalsCache
from adapters.cluster.lists.custom_fields import is_undecided
from adapters.cluster.lists.fields import Field, Shown
from adapters.cluster.lists.ordering import lenient_reader
from adapters.cluster.lists.selection import Selection
from adapters.cluster.lists.steps import in_steps, one_step, values_of
from adapters.cluster.lists.totals import SUMMED, Group, GroupField, Keys, Sums, TotalsKey, TotalsRequest
from adapters.model.job import Job

Leaves = Callable[[], Awaitable[Sequence[Selection]]]

KEY_COST = 3
"""What putting a row in its group costs for each key, beside reading the key. See `Field.cost`."""
SUMS_COST = sum(field.cost for field in SUMMED)
ROW_OF_TOTALS_COST = 20

_TOTALS = TotalsCache()


@dataclass(frozen=True, slots=True)
class Selected:
    """The `Matches` of a live list."""

    selections: Sequence[Selection]
    visibilities: Mapping[str, Visibility]
    leaves: Leaves | None

    async def count(self) -> int:
        return sum(selection.count for selection in self.selections)

    async def groups(self, by: GroupField) -> Iterable[Group]:
        groups: dict[str | None, Group] = {}
        for selection in self.selections:
            if by not in selection.totals:
                rows = selection.row_count
                async with counted_work(rows):
                    selection.totals[by] = await maybe_in_thread(rows, partial(_group_totals, selection, by))
            for key, (count, cpus, gpus) in selection.totals[by].items():
                group = groups.setdefault(key, Group(key))
                group.count, group.cpus, group.gpus = group.count + count, group.cpus + cpus, group.gpus + gpus
        return groups.values()

    async def sums(self, request: TotalsRequest) -> Iterable[Sums]:
        tally = await self._tally(request.keys)
        found = await _TOTALS.get(tally.name, tally.values(SUMS_COST), tally.sums)
        # The caller sorts them all, whether or not they were cached.
        async with counted_work(values_of(len(found), ROW_OF_TOTALS_COST)):
            return found

    async def percentiles(
        self, keys: Sequence[TotalsKey], rows: Set[Keys], field: Field, fraction: float
    ) -> Mapping[Keys, float | None]:
        tally = await self._tally(keys)
        find = partial(tally.percentiles, field, fraction)
        found = await _TOTALS.get((tally.name, field, fraction), tally.values(field.cost + KEY_COST), find)
        return {at: found[at] for at in rows if at in found}

    async def _tally(self, keys: Sequence[TotalsKey]) -> "_Tally":
        must_redact = any(key.field.shown is not Shown.ALWAYS for key in keys)
        selections = await self.leaves() if self.leaves else self.selections
        return _Tally(selections, tuple(keys), self.visibilities if must_redact else {})


@dataclass(frozen=True, slots=True)
class _Tally:
    """Adds up jobs, tasks and ranges by their keys."""

    selections: Sequence[Selection]
    keys: tuple[TotalsKey, ...]
    visibilities: Mapping[str, Visibility]
    """Empty if all viewers see the same keys."""

    @property
    def name(self) -> Hashable:
        """All that its answers depend on."""
        serials = frozenset(each.serial for each in self.selections if each.rows or each.ranges)
        return serials, self.keys, frozenset(self.visibilities.items())

    def values(self, cost: int) -> int:
        """What a pass counts as, towards limits.max_values. `cost` is that of adding one row."""
        return values_of(sum(each.row_count for each in self.selections), self._with_keys(cost))

    def _with_keys(self, cost: int) -> int:
        return cost + sum(key.field.cost + KEY_COST for key in self.keys)

    async def sums(self) -> list[Sums]:
        totals: dict[Keys, list[Any]] = defaultdict(lambda: [0, *[None] * len(SUMMED), 0])
        readers = list(enumerate((field.read for field in SUMMED), 1))

        def add(keys: Keys, row: Job, is_in_doubt: bool) -> None:
            total, count = totals[keys], 1 if row.array_indices is None else size(row)
            total[0] += count
            if is_in_doubt:
                total[-1] += count
            # A job that has never run, such as any of a range, has used nothing.
            if row.started_at is not None or row.earlier_runs:
                for at, read in readers:
                    if (value := read(row)) is not None:
                        total[at] = value if total[at] is None else total[at] + value

        await self._visit(add, SUMS_COST)
        cost = len(totals) * ROW_OF_TOTALS_COST
        return await one_step(lambda: [Sums(keys, *total) for keys, total in totals.items()], cost)

    async def percentiles(self, field: Field, fraction: float) -> dict[Keys, float]:
        counters: dict[Keys, Counter[float]] = defaultdict(Counter)

        def add(keys: Keys, row: Job, _is_in_doubt: bool) -> None:
            if (value := field.read(row)) is not None:
                counters[keys][value] += 1 if row.array_indices is None else size(row)

        await self._visit(add, field.cost + KEY_COST)
        cost = KEY_COST * sum(map(len, counters.values())) + ROW_OF_TOTALS_COST * len(counters)
        return await one_step(lambda: {at: _percentile(counters[at], fraction) for at in counters}, cost)

    async def _visit(self, visit: Callable[[Keys, Job, bool], None], cost: int) -> None:
        """Calls `visit` with each row's keys as the viewer sees them, the row, and whether a key is undecided."""
        readers, visibilities = [_key_reader(key) for key in self.keys], self.visibilities
        patterns = [key.field for key in self.keys if key.field.has_pattern]

        def step(some: Sequence[Job]) -> None:
            for row in some:
                if seen := visibilities[row.cluster].redact(row) if visibilities else row:
                    is_in_doubt = is_undecided(patterns, seen) if patterns else False
                    visit(tuple([read(seen) for read in readers]), row, is_in_doubt)

        for each in self.selections:
            for part in (each.rows, each.ranges):
                await in_steps(part, self._with_keys(cost), step, has_pattern=bool(patterns))


def _key_reader(key: TotalsKey) -> Callable[[Job], Any]:
    read = lenient_reader(key.field)
    if (periods := key.periods) is None:
        return read
    # Periods begin on a whole minute, and many jobs share one.
    start_of_minute = lru_cache(maxsize=65536)(lambda minute: periods.start(60 * minute))
    return lambda job: None if (moment := read(job)) is None else start_of_minute(moment // 60)


def _percentile(tally: Counter[float], fraction: float) -> float:
    """Interpolates between the two nearest values."""
    values = sorted(tally)
    ends = list(accumulate(tally[value] for value in values))
    place = fraction * (ends[-1] - 1)
    low, high = (values[bisect_right(ends, at)] for at in (math.floor(place), math.ceil(place)))
    return low + (high - low) * (place % 1)


def _group_totals(selection: Selection, by: GroupField) -> dict[str | None, list[int]]:
    key_of, is_by_queue = by.field.read, by is GroupField.QUEUE
    totals: dict[str | None, list[int]] = {}
    for row in (*selection.rows, *selection.ranges):
        count = 1 if row.array_indices is None else size(row)
        for key in row.queue_choices if is_by_queue and row.queue_choices else (key_of(row),):
            total = totals.setdefault(key, [0, 0, 0])
            total[0] += count
            total[1] += count * (row.cpus or 0)
            total[2] += count * (row.gpus or 0)
    return totals
