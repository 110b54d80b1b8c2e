"""The archive's answers to `jobHistory`. Each is counted in its request's budget, and runs off the event loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from adapters.cluster.archive.archive import Archive
from adapters.cluster.archive.queries import lookups, ranges, totals
from adapters.cluster.archive.queries.conditions import length_of
from adapters.cluster.archive.queries.matching import Matching
from adapters.cluster.archive.queries.pages import Cut, Pager
from adapters.cluster.archive.queries.reading import Reading, RowCache
from adapters.cluster.archive.queries.scope import COLLAPSED, LEAVES, SqlScope, Subject
from adapters.cluster.concurrency.allowance import counted_work
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.lists.custom_fields import CustomField, taken_as_null, undecided
from adapters.cluster.lists.fields import Field
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.matches import ROW_OF_TOTALS_COST
from adapters.cluster.lists.paging import MERGED_ROW_VALUES, PAGE_ROW_VALUES, Page, PageRequest, Source
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.cluster.lists.steps import values_of
from adapters.cluster.lists.totals import Group, GroupField, Keys, Sums, TotalsKey, TotalsRequest
from adapters.model.job import Job, JobRef
from adapters.model.problem import Problem
from adapters.model.units import DAY_SECONDS
from adapters.schedulers.protocol import Scheduler

T = TypeVar("T")

READ_VALUES = 2000
"""What any read of the archive counts as, towards limits.max_values."""
DAY_VALUES = 400
"""What it counts as for each day of its window, since how many jobs that holds is not known beforehand."""
COST_OF_A_SCAN = 50
"""A filter with this `cost` counts as reading its window twice."""

_NO_ROWS = Cut([], False, False)


@dataclass(frozen=True, slots=True)
class Asker:
    name: str
    """The name under which the viewer waits for a turn."""
    request_id: str | None
    deadline_seconds: float
    """The deadline of each read of the archive."""
    moves: int | None = None
    """The archive's `moves` before the window was filled. The archive that it has moved to may lack the window."""


class Questions:
    def __init__(self, archive: Archive, custom_fields: Mapping[str, CustomField], now: Callable[[], float]) -> None:
        self._archive = archive
        self._custom_fields = custom_fields
        self._now = now
        self._cache = RowCache()

    def scope(self, subject: Subject) -> SqlScope:
        return SqlScope(self._archive.dialect, subject, self._custom_fields)

    def scan_values(self, subject: Subject) -> int:
        since, until = subject.window or (0, 0)
        return int(DAY_VALUES * max(min(until, self._now()) - since, 0) / DAY_SECONDS)

    async def read(self, asker: Asker, scope: SqlScope, work: Callable[[Reading], T], values: int) -> T:
        """All SQL for a native or custom field must have been written before this is called."""
        async with counted_work(READ_VALUES + values), Deadline(asker.deadline_seconds, "Reading the archive"):
            now = self._now()
            found = await self._archive.read(
                lambda transaction: work(Reading(transaction, scope.parameters, self._cache, now)),
                asker.name,
                asker.request_id,
                scope.needs(),
            )
        self._archive.require_unmoved(asker.moves)
        return found

    async def page(
        self,
        asker: Asker,
        subject: Subject,
        wanted: Filter,
        mode: ArrayMode,
        request: PageRequest,
        sources: Sequence[Source],
    ) -> Page:
        matches = ArchivedMatches(self, asker, subject, wanted, mode)
        cut, problems = await matches.cut(request) if subject.views else (_NO_ROWS, {})
        async with counted_work(PAGE_ROW_VALUES * len(cut.rows)):
            seen = [(subject.views[job.cluster].visibility.redact(job), position) for job, position in cut.rows]
        nodes = [job for job, _ in seen if job]
        positions = {id(job): position for job, position in seen}
        sources = [replace(each, problem=each.problem or problems.get(each.cluster)) for each in sources]
        is_whole = not subject.views or (request.is_shown and not (cut.has_next_page or cut.has_previous_page))
        return Page(
            nodes,
            cut.has_next_page,
            cut.has_previous_page,
            matches,
            sources,
            request.order,
            subject.window,
            len(nodes) if is_whole else None,
            positions,
        )

    async def find(
        self, asker: Asker, subject: Subject, refs: Sequence[JobRef], scheduler: Scheduler
    ) -> list[Job | None]:
        scope, values = self.scope(subject), PAGE_ROW_VALUES * len(refs)
        found = await self.read(asker, scope, lambda reading: lookups.find(reading, scope, refs, scheduler), values)
        return [job and subject.views[job.cluster].visibility.redact(job) for job in found]


class ArchivedMatches:
    """The `Matches` of a list from the archive."""

    def __init__(self, questions: Questions, asker: Asker, subject: Subject, wanted: Filter, mode: ArrayMode) -> None:
        self._questions = questions
        self._asker = asker
        self._subject = subject
        self._wanted = wanted
        self._kinds = LEAVES if mode is ArrayMode.EXPANDED else COLLAPSED
        self._narrowed: ranges.Narrowed | None = None
        self._length = length_of(wanted)
        self._scan_values = questions.scan_values(subject) * (1 + wanted.cost // COST_OF_A_SCAN)

    async def _matching(self, kinds: str) -> Matching:
        if kinds == LEAVES and self._narrowed is None:
            self._narrowed = await self._narrow_ranges()
        narrowed = self._narrowed if kinds == LEAVES else None
        write = partial(Matching, self._questions.scope(self._subject), self._wanted, kinds, narrowed or {})
        async with counted_work(self._length):
            return await maybe_in_thread(self._length, write)

    async def _narrow_ranges(self) -> ranges.Narrowed:
        if not (needles := ranges.needles_with_digits(self._wanted)):
            return {}
        scope = self._questions.scope(self._subject)
        sizes = await self._read(scope, lambda reading: ranges.candidates(reading, scope, needles))
        if not sizes:
            return {}
        values = len(needles) * sum(sizes.values()) + PAGE_ROW_VALUES * len(sizes)
        return await self._read(scope, lambda reading: ranges.narrowed(reading, scope, self._wanted, [*sizes]), values)

    async def _read(self, scope: SqlScope, work: Callable[[Reading], T], values: int = 0) -> T:
        return await self._questions.read(self._asker, scope, work, self._scan_values + values)

    async def cut(self, request: PageRequest) -> tuple[Cut, dict[str, Problem]]:
        """The page's rows, and the problem of each cluster that has jobs which the site's pattern could not judge."""
        matching = await self._matching(self._kinds)
        pager = Pager(matching, request) if request.is_shown else None
        unsorted = matching.undecided_in(request.order.fields) if pager else None

        def work(reading: Reading) -> tuple[Cut, dict[str, Problem]]:
            problems = {}
            for cluster, count in totals.undecided_counts(reading, matching, unsorted).items():
                problems[cluster] = taken_as_null(count, "orderBy").on(cluster)
            for cluster, count in totals.undecided_counts(reading, matching, matching.left_undecided).items():
                problems[cluster] = undecided(cluster, count)
            return pager.cut(reading) if pager else _NO_ROWS, problems

        return await self._read(matching.scope, work, MERGED_ROW_VALUES * request.offset)

    async def count(self) -> int:
        matching = await self._matching(self._kinds)
        return await self._read(matching.scope, lambda reading: totals.count(reading, matching))

    async def groups(self, by: GroupField) -> Iterable[Group]:
        if not self._subject.views:
            return []
        matching = await self._matching(self._kinds)
        value = matching.scope.value(by.field)
        return await self._read(matching.scope, lambda reading: totals.groups(reading, matching, by, value))

    async def sums(self, request: TotalsRequest) -> Iterable[Sums]:
        if not self._subject.views:
            return []
        matching = await self._matching(LEAVES)
        keyed = totals.Totals(matching, request.keys)
        found = await self._read(matching.scope, lambda reading: keyed.sums(reading, request))
        # Rows that turn out to be too many for `first` are counted nowhere else.
        async with counted_work(values_of(len(found), ROW_OF_TOTALS_COST)):
            return found

    async def percentiles(
        self, keys: Sequence[TotalsKey], rows: Set[Keys], field: Field, fraction: float
    ) -> Mapping[Keys, float | None]:
        if not (self._subject.views and rows):
            return {}
        matching = await self._matching(LEAVES)
        keyed, value = totals.Totals(matching, keys), matching.scope.value(field)
        return await self._read(matching.scope, lambda reading: keyed.percentiles(reading, rows, value, fraction))
