"""Finds the ranges of which only some tasks match. Only a `search` for digits can cause that, through their ids."""

import re
from collections.abc import Mapping

from adapters.cluster.archive.columns import Kind
from adapters.cluster.archive.queries.reading import Reading
from adapters.cluster.archive.queries.scope import SqlScope
from adapters.cluster.jobs.arrays import indices_of, parts_of
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.steps import tasks_a_step
from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT

Narrowed = Mapping[int, Indices]
"""By row id: a range's tasks that match, which may be none. It overrules the filter's SQL."""

_DIGITS = re.compile("[0-9]+")
_INDEX_DIGITS = 18


def needles_with_digits(wanted: Filter) -> list[str]:
    return [each.search.casefold() for each in wanted.walk() if each.search and _DIGITS.search(each.search)]


def candidates(reading: Reading, scope: SqlScope, needles: list[str]) -> dict[int, int]:
    """The size of each range, by its row id, in which a needle may overlap a task's index."""
    least = min(int(digits[:_INDEX_DIGITS]) for needle in needles for digits in _DIGITS.findall(needle))
    is_high_enough = scope.parameters.compare("last_index", ">=", least)
    found = reading.rows(
        "SELECT row_id, size, lower(cluster || ':' || native_id), last_index FROM jobs "
        f"WHERE {scope.rows} AND kind = {Kind.RANGE} AND {is_high_enough}"
    )
    return {row_id: size for row_id, size, *row in found if any(_may_overlap(needle, *row) for needle in needles)}


def _may_overlap(needle: str, range_id: str, last_index: int) -> bool:
    before, _, after = range_id.partition(INDEX_SLOT)
    return any(
        before.endswith(needle[: digits.start()])
        and after.startswith(needle[digits.end() :])
        and int(digits[0][:_INDEX_DIGITS]) <= last_index
        for digits in _DIGITS.finditer(needle)
    )


def narrowed(reading: Reading, scope: SqlScope, wanted: Filter, row_ids: list[int]) -> Narrowed:
    """Applies the filter to these ranges in memory."""
    found = {}
    for row_id, row in reading.jobs(row_ids).items():
        visibility = scope.subject.views[row.cluster].visibility
        seen, own, kept = visibility.redact(row), wanted.for_user(visibility.user), []
        for part in parts_of(seen, tasks_a_step(wanted.searches_for_digits)) if seen else ():
            reading.raise_if_stopped()
            kept += own.keep([part])
        found[row_id] = indices_of(kept)
    return found
