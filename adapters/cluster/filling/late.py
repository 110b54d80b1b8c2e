"""Remembers the ends that came to light well after their own time, by when an event's cursor may have passed them.

Grid Engine dates a job that is deleted in error by its last try, and hears late of the ends on a host that was cut off.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from adapters.cluster.filling.lag import DISORDER_SECONDS
from adapters.cluster.lists.filters import ended_at
from adapters.model.job import Job

MAX_LATE_ENDS = 20_000


class LateEnd(NamedTuple):
    """Times are by the cluster's clock."""

    learned_at: float
    number: str
    first_end: float
    """Of an array, that of the task which ended first."""


def late_end(rows: Sequence[Job], open_at: float, learned_at: float) -> list[LateEnd]:
    """The job's late end, if it has one: its rows ended well before `open_at`, when it may have seemed unfinished."""
    ends = [ended_at(row) for row in rows]
    return [LateEnd(learned_at, rows[0].number, min(ends))] if ends and max(ends) < open_at - DISORDER_SECONDS else []


class LateEnds:
    def __init__(self) -> None:
        self._latest_first: list[LateEnd] = []

    def add(self, found: Sequence[LateEnd]) -> None:
        if found:
            self._latest_first = sorted({*self._latest_first, *found}, reverse=True)[:MAX_LATE_ENDS]

    def across(self, moment: float) -> set[LateEnd]:
        """Those that are dated before it, and were learned of since."""
        since = takewhile(lambda each: each.learned_at >= moment, self._latest_first)
        return {each for each in since if each.first_end < moment}
