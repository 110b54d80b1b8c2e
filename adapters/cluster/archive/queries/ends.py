"""Reads the matching rows in the order of their ends, for a subscriber who must be told of each."""

from dataclasses import dataclass

from msgspec import structs

from adapters.cluster.archive.columns import Kind
from adapters.cluster.archive.queries import totals
from adapters.cluster.archive.queries.matching import Matching
from adapters.cluster.archive.queries.parameters import all_of, any_of
from adapters.cluster.archive.queries.questions import ArchivedMatches
from adapters.cluster.archive.queries.reading import Reading
from adapters.cluster.lists.custom_fields import undecided
from adapters.model.job import Job
from adapters.model.problem import Problem

Place = tuple[float, int]
"""A row's end and its id, which together order the rows."""


@dataclass(frozen=True, slots=True)
class Ends:
    rows: list[tuple[Place, Job]]
    """Not yet redacted. A range has only its matching tasks."""
    next_row_id: int
    """Every row that is written after this read has at least this id."""


class MatchingEnds(ArchivedMatches):
    @property
    def values(self) -> int:
        """What one scan of the window counts as, towards limits.max_values."""
        return self._scan_values

    async def page(self, first_row_id: int, after: Place | None, most: int) -> Ends:
        """The next rows, among those that were written with this id or a later one."""
        matching = await self._matching(self._kinds)
        return await self._read(matching.scope, lambda reading: _page(reading, matching, first_row_id, after, most))

    async def earlier_parents(self, first_row_id: int, most: int) -> dict[int, Job]:
        """By row id: parents that end before the window, though a task of theirs is in it. They are not filtered.

        A task that leaves the queue with no record has no `finished_at`, so its parent has that of an earlier task.
        """
        assert self._subject.window
        scope = self._questions.scope(self._subject)
        since = scope.parameters.compare("ended_at", "<", self._subject.window[0])
        is_new = scope.parameters.compare("row_id", ">=", first_row_id)
        array = "cluster, reader, number, identity"
        tasks = f"SELECT {array} FROM jobs WHERE {scope.rows} AND kind IN ({Kind.TASK}, {Kind.RANGE})"
        is_seen_parent = all_of(f"kind = {Kind.PARENT}", scope.rows_within(None))
        wanted = all_of(is_seen_parent, since, is_new, f"({array}) IN ({tasks} AND finished_at IS NULL)")
        sql = f"SELECT row_id FROM jobs WHERE {wanted} ORDER BY row_id LIMIT {most}"
        return await self._read(scope, lambda reading: reading.jobs([row_id for (row_id,) in reading.rows(sql)]))

    async def left_undecided(self) -> Problem | None:
        """Says so if jobs are left out because the site's pattern could not judge them."""
        if not self._wanted.has_pattern:
            return None
        matching = await self._matching(self._kinds)
        counts = await self._read(
            matching.scope, lambda reading: totals.undecided_counts(reading, matching, matching.left_undecided)
        )
        return next((undecided(*each) for each in counts.items()), None)


def _page(reading: Reading, matching: Matching, first_row_id: int, after: Place | None, most: int) -> Ends:
    ((next_row_id,),) = reading.rows("SELECT next_row_id FROM hpcql_archive")
    compare = matching.scope.parameters.compare
    # An archive that was restored from a backup gives its ids out again.
    wanted = all_of(matching.where, compare("row_id", ">=", first_row_id if first_row_id <= next_row_id else 0))
    if after:
        is_past = any_of(compare("ended_at", ">", after[0]), compare("row_id", ">", after[1]))
        wanted = all_of(wanted, compare("ended_at", ">=", after[0]), is_past)
    places = reading.rows(f"SELECT ended_at, row_id FROM {matching.source} WHERE {wanted} ORDER BY 1, 2 LIMIT {most}")
    jobs = reading.jobs([row_id for _, row_id in places])
    for row_id in jobs.keys() & matching.narrowed.keys():
        jobs[row_id] = structs.replace(jobs[row_id], array_indices=matching.narrowed[row_id])
    return Ends([((ended_at, row_id), jobs[row_id]) for ended_at, row_id in places], next_row_id)
