"""`JobFilter`, as tests on rows."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, compress, repeat
from operator import attrgetter, contains

from msgspec import structs

from adapters.cluster.jobs.arrays import first_index, number_in_id, task_accounts
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.conditions import Condition
from adapters.cluster.lists.fields import Field
from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT, Job, JobOutcome, JobState, ReasonCode
from adapters.model.problem import ProblemError

Test = Callable[[Job], object]

SEARCH_COST = 3

_OWNER, _STATE, _OUTCOME, _ACCOUNT, _NAME = map(attrgetter, ("owner", "state", "outcome", "account", "name"))


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Its fields are joined by AND, and one that is None is no condition.

    The outermost filter's `clusters` and `mine` decide what is read, so the caller applies them, and not `keep`.
    In a nested filter they are conditions like any other. `for_user` must have replaced a nested `mine`.
    """

    clusters: frozenset[str] | None = None
    mine: bool = False
    states: tuple[JobState, ...] | None = None
    outcomes: tuple[JobOutcome, ...] | None = None
    reasons: tuple[ReasonCode, ...] | None = None
    owners: frozenset[str] | None = None
    accounts: frozenset[str] | None = None
    queues: frozenset[str] | None = None
    names: frozenset[str] | None = None
    tags: frozenset[str] | None = None
    node_names: frozenset[str] | None = None
    search: str | None = None
    submitted_after: float | None = None
    submitted_before: float | None = None
    conditions: tuple[Condition, ...] = ()
    all_of: "tuple[Filter, ...]" = ()
    any_of: "tuple[Filter, ...] | None" = None
    """If it is empty, nothing matches."""
    negated: "Filter | None" = None
    """Exactly the rows that this leaves out, and so also those with no value."""
    not_owner: str | None = None
    task_accounts: frozenset[str] | None = None
    """Leaves out each parent that has a task in any other account. Like `not_owner`, it is only for live lists."""

    @property
    def is_plain(self) -> bool:
        """It has no conditions and no nested filters, so it takes little time for each row."""
        return not (self.conditions or self.all_of or self.negated) and self.any_of is None

    def plain_part(self) -> "Filter":
        return self if self.is_plain else replace(self, conditions=(), all_of=(), any_of=None, negated=None)

    def costly_part(self) -> "Filter":
        """All that `plain_part` leaves out."""
        return Filter(conditions=self.conditions, all_of=self.all_of, any_of=self.any_of, negated=self.negated)

    @cached_property
    def cost(self) -> int:
        """About how long `keep` takes for a row at most. See `Field.cost`."""
        tests = sum(1 + len(each._tests()) + SEARCH_COST * bool(each.search) for each in self.walk())
        return tests + sum(field.cost for field in self.fields)

    @cached_property
    def searches_for_digits(self) -> int:
        """How many of its searches have a digit. Each may try every index of a range."""
        return sum(any(map(str.isdigit, each.search or "")) for each in self.walk())

    @property
    def children(self) -> "tuple[Filter, ...]":
        return *self.all_of, *(self.any_of or ()), *([self.negated] if self.negated else [])

    def walk(self) -> "Iterator[Filter]":
        """This filter, and all that are nested in it."""
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The field of each condition, nested ones too."""
        return tuple(condition.field for each in self.walk() for condition in each.conditions)

    @property
    def has_pattern(self) -> bool:
        """Whether `keep` runs a site's pattern, and so belongs within `OffLoop`."""
        return not self.is_plain and any(field.has_pattern for field in self.fields)

    @property
    def text_sets(self) -> list[frozenset[str] | None]:
        """Its own fields that a client can make long."""
        return [self.owners, self.accounts, self.queues, self.names, self.tags, self.node_names]

    def gives_only_own(self, visibility: Visibility) -> bool:
        """Whether this viewer can get none but their own jobs, so that accounting need be asked for no others."""
        return self.mine or visibility.sees_only_own or self.owners == frozenset([visibility.user or ""])

    def for_user(self, user: str | None) -> "Filter":
        """The same filter with `owners` in the place of each nested `mine`."""
        if not any(each.mine for child in self.children for each in child.walk()):
            return self

        def nested(child: Filter) -> Filter:
            return (child.owned_by(user) if child.mine else child).for_user(user)

        any_of = self.any_of and tuple(map(nested, self.any_of))
        negated = self.negated and nested(self.negated)
        return replace(self, all_of=tuple(map(nested, self.all_of)), any_of=any_of, negated=negated)

    def owned_by(self, user: str | None) -> "Filter":
        own = frozenset([user] if user else [])
        return replace(self, mine=False, owners=own if self.owners is None else own & self.owners)

    def _tests(self) -> list[Test]:
        """The conditions that need more than a look-up in a set, with the cheap ones first."""
        tests: list[Test] = []
        if (not_owner := self.not_owner) is not None:
            tests.append(lambda job: job.owner != not_owner)
        if (accounts := self.task_accounts) is not None:
            tests.append(lambda job: not job.tasks or task_accounts(job) <= accounts)
        if (queues := self.queues) is not None:
            tests.append(lambda job: job.queue in queues or not queues.isdisjoint(job.queue_choices or ()))
        if (reasons := self.reasons) is not None:
            tests.append(lambda job: job.reason and job.reason.code in reasons)
        if (tags := self.tags) is not None:
            tests.append(lambda job: not tags.isdisjoint(job.tags))
        if (nodes := self.node_names) is not None:
            tests.append(lambda job: job.node_names and not nodes.isdisjoint(job.node_names))
        if (after := self.submitted_after) is not None:
            tests.append(lambda job: job.submitted_at is not None and job.submitted_at >= after)
        if (before := self.submitted_before) is not None:
            tests.append(lambda job: job.submitted_at is not None and job.submitted_at < before)
        return tests

    def keep(self, rows: Sequence[Job], undecided: list[Job] | None = None) -> list[Job]:
        """The rows that match, in their order. A range may come back with fewer tasks.

        A row whose match depends on a custom field that could not be worked out is left out, and added to `undecided`.
        """
        doubts: list[Job] = []
        kept = self._keep(rows, doubts, False)
        if doubts and undecided is not None:
            left_out = {(row.native_id, first_index(row)): row for row in doubts}
            for row in kept:
                left_out.pop((row.native_id, first_index(row)), None)
            undecided += left_out.values()
        return kept

    def _keep(self, rows: Sequence[Job], doubts: list[Job], keeps_doubts: bool) -> list[Job]:
        """Under a `not`, a row in doubt is kept, so that it is left out of the whole."""
        for read, allowed in (
            (_OWNER, self.owners),
            (_STATE, self.states),
            (_OUTCOME, self.outcomes),
            (_ACCOUNT, self.accounts),
            (_NAME, self.names),
        ):
            if allowed is not None:
                rows = list(compress(rows, map(contains, repeat(allowed), map(read, rows))))
        for test in self._tests():
            rows = list(filter(test, rows))
        for condition in self.conditions:
            rows = _meeting(condition, rows, doubts, keeps_doubts)
        if self.search:
            needle = self.search.casefold()
            rows = [found for row in rows if (found := _searched(row, needle))]
        for child in self.all_of:
            rows = child._keep_nested(rows, doubts, keeps_doubts)
        if self.negated:
            rows = self.negated._left_out(rows, doubts, not keeps_doubts)
        if self.any_of is not None:
            rows = _complement(rows, partial(self._meeting_no_choice, doubts=doubts, keeps_doubts=keeps_doubts))
        return list(rows)

    def _keep_nested(self, rows: Sequence[Job], doubts: list[Job], keeps_doubts: bool) -> list[Job]:
        assert not self.mine
        if self.clusters is not None:
            rows = [row for row in rows if row.cluster in self.clusters]
        return self._keep(rows, doubts, keeps_doubts) if rows else []

    def _left_out(self, rows: Sequence[Job], doubts: list[Job], keeps_doubts: bool) -> list[Job]:
        return _complement(rows, partial(self._keep_nested, doubts=doubts, keeps_doubts=keeps_doubts))

    def _meeting_no_choice(self, rows: list[Job], doubts: list[Job], keeps_doubts: bool) -> list[Job]:
        for child in self.any_of or ():
            rows = child._left_out(rows, doubts, keeps_doubts)
        return rows


def _meeting(condition: Condition, rows: Sequence[Job], doubts: list[Job], keeps_doubts: bool) -> list[Job]:
    read, is_met = condition.field.read, condition.value_test()
    if not condition.field.has_pattern:
        return list(compress(rows, map(is_met, map(read, rows))))

    def is_kept(row: Job) -> bool:
        try:
            return is_met(read(row))
        except ProblemError:
            doubts.append(row)
            return keeps_doubts

    return list(filter(is_kept, rows))


def _complement(rows: Sequence[Job], keep: Callable[[list[Job]], list[Job]]) -> list[Job]:
    """The rows that `keep` leaves out, and of a range the tasks that it leaves out."""
    whole = [row for row in rows if row.array_indices is None or not row.is_range]
    kept = set(map(id, keep(whole))) if whole else set()
    if len(whole) == len(rows):
        return [row for row in rows if id(row) not in kept]
    rest = []
    for row in rows:
        if row.array_indices is None or not row.is_range:
            rest += [] if id(row) in kept else [row]
        elif not (found := keep([row])):
            rest.append(row)
        elif found[0] is not row and (indices := row.array_indices - (found[0].array_indices or Indices())):
            rest.append(structs.replace(row, array_indices=indices))
    return rest


def ended_at(job: Job) -> float:
    """When it ended, or the nearest known moment where the scheduler does not say."""
    return job.finished_at or job.missing_since or job.started_at or job.submitted_at or job.observed_at


def _search_text(row: Job) -> str:
    """The text that `search` looks in."""
    queues = ",".join(row.queue_choices) if row.queue_choices else row.queue or ""
    words = f"{row.name or ''}\0{row.owner or ''}\0{row.account or ''}\0{queues}\0{row.cluster}:"
    return (words if row.array_indices and row.is_range else words + row.native_id).casefold()


class SearchIndex:
    """The search texts of rows (not of ranges) joined into one string, which is far quicker to scan than each alone."""

    def __init__(self, rows: Sequence[Job]) -> None:
        texts = [_search_text(row) + "\0" for row in rows]
        self._rows = rows
        self._text = "".join(texts)
        self._ends = list(accumulate(map(len, texts)))

    def find(self, search: str) -> list[Job]:
        needle, start = search.casefold(), 0
        found: list[Job] = []
        while "\0" not in needle and (at := self._text.find(needle, start)) >= 0:
            place = bisect_right(self._ends, at)
            found.append(self._rows[place])
            start = self._ends[place]
        return found


def _searched(row: Job, needle: str) -> Job | None:
    if "\0" in needle:
        return None
    if needle in _search_text(row):
        return row
    if not (row.array_indices and row.is_range):
        return None
    before, _, after = row.id.casefold().partition(INDEX_SLOT)
    if needle in before or needle in after:
        return row
    if not any(map(str.isdigit, needle)) or not set(needle) <= {*before, *after, *"0123456789"}:
        return None
    hits = Indices.of(index for index in row.array_indices if needle in f"{before}{number_in_id(row, index)}{after}")
    return structs.replace(row, array_indices=hits) if hits else None
