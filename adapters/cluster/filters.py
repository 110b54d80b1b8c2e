"""`JobFilter`, as tests on rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from msgspec import structs

from adapters.cluster.custom import CustomField, Value
from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT, Job, JobOutcome, JobState, ReasonCode

Test = Callable[[Job], object]


@dataclass(frozen=True, slots=True)
class CustomCondition:
    field: CustomField
    among: frozenset[Value] | None = None
    at_least: Any = None
    at_most: Any = None

    def __call__(self, job: Job) -> bool:
        value = self.field.read(job)
        return (
            value is not None
            and (self.among is None or value in self.among)
            and (self.at_least is None or value >= self.at_least)
            and (self.at_most is None or value <= self.at_most)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """None is no condition. Clusters and `mine` are settled before rows are looked at."""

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
    custom: tuple[CustomCondition, ...] = ()
    ended_within: tuple[float, float] | None = None
    not_owner: str | None = None

    def tests(self) -> list[Test]:
        """Cheap ones first. `search` is left to `keep`, since it can match part of a range."""
        tests: list[Test] = []
        for name, allowed in (
            ("owner", self.owners),
            ("state", self.states),
            ("outcome", self.outcomes),
            ("account", self.accounts),
            ("queue", self.queues),
            ("name", self.names),
        ):
            if allowed is not None:
                tests.append(_among(name, allowed))
        if (not_owner := self.not_owner) is not None:
            tests.append(lambda job: job.owner != not_owner)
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
        if (window := self.ended_within) is not None:
            tests.append(lambda job: window[0] <= ended_at(job) <= window[1])
        return [*tests, *self.custom]

    def keep(self, rows: Iterable[Job]) -> list[Job]:
        """The rows that match, in their order. A range may come back with fewer tasks."""
        for test in self.tests():
            rows = filter(test, rows)
        if not self.search:
            return list(rows)
        needle = self.search.casefold()
        return [found for row in rows if (found := _searched(row, needle))]


def ended_at(job: Job) -> float:
    """When it ended, or the nearest known moment where the scheduler does not say."""
    return job.finished_at or job.missing_since or job.started_at or job.submitted_at or job.observed_at


def _among(name: str, allowed: frozenset[str] | tuple[object, ...]) -> Test:
    read = attrgetter(name)
    return lambda job: read(job) in allowed


def _searched(row: Job, needle: str) -> Job | None:
    words = f"{row.name or ''}\0{row.owner or ''}\0{row.account or ''}\0{row.queue or ''}\0{row.cluster}:"
    if not (row.array_indices and row.is_range):
        return row if "\0" not in needle and needle in (words + row.native_id).casefold() else None
    before, _, after = row.id.casefold().partition(INDEX_SLOT)
    if "\0" not in needle and any(needle in text for text in (words.casefold(), before, after)):
        return row
    if not any(map(str.isdigit, needle)) or not set(needle) <= {*before, *after, *"0123456789"}:
        return None
    hits = Indices.of(index for index in row.array_indices if needle in f"{before}{index}{after}")
    return structs.replace(row, array_indices=hits) if hits else None
