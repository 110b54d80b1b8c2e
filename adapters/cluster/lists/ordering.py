"""`JobOrder`: nulls come last, and ties go by id, in the direction of the order's last term."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache, total_ordering
from typing import Any, NamedTuple

from adapters.cluster.lists.fields import UNIFORM, Field
from adapters.model.job import Job
from adapters.model.problem import ProblemError

Key = tuple[Any, ...]

TERM_COST = 3


class Position(NamedTuple):
    """All that decides where a row sorts."""

    values: tuple[Any, ...]
    """One for each of the order's terms. It is 0 for ID and CLUSTER."""
    cluster: str
    number: int
    array_index: int
    """-1 for a row that is no task."""
    native_id: str


class OrderField(Enum):
    ID = "ID"
    CLUSTER = "CLUSTER"
    NAME = "NAME"
    OWNER = "OWNER"
    ACCOUNT = "ACCOUNT"
    QUEUE = "QUEUE"
    STATE = "STATE"
    SUBMITTED_AT = "SUBMITTED_AT"
    STARTED_AT = "STARTED_AT"
    FINISHED_AT = "FINISHED_AT"
    ELAPSED = "ELAPSED"
    CPUS = "CPUS"
    GPUS = "GPUS"
    MEMORY = "MEMORY"
    PEAK_MEMORY = "PEAK_MEMORY"
    NODE_COUNT = "NODE_COUNT"
    TIME_LIMIT = "TIME_LIMIT"
    WAIT = "WAIT"
    CPU_HOURS = "CPU_HOURS"
    GPU_HOURS = "GPU_HOURS"
    IDLE_CPU_HOURS = "IDLE_CPU_HOURS"
    CPU_EFFICIENCY = "CPU_EFFICIENCY"
    MEMORY_EFFICIENCY = "MEMORY_EFFICIENCY"


_SORTED_BY = {
    OrderField.NAME: UNIFORM["foldedName"],
    OrderField.OWNER: UNIFORM["foldedOwner"],
    OrderField.ACCOUNT: UNIFORM["foldedAccount"],
    OrderField.QUEUE: UNIFORM["foldedQueue"],
    OrderField.STATE: UNIFORM["stateRank"],
    OrderField.SUBMITTED_AT: UNIFORM["submittedAt"],
    OrderField.STARTED_AT: UNIFORM["startedAt"],
    OrderField.FINISHED_AT: UNIFORM["finishedAt"],
    OrderField.ELAPSED: UNIFORM["elapsedSeconds"],
    OrderField.CPUS: UNIFORM["cpus"],
    OrderField.GPUS: UNIFORM["gpus"],
    OrderField.MEMORY: UNIFORM["memoryBytes"],
    OrderField.PEAK_MEMORY: UNIFORM["peakMemoryBytes"],
    OrderField.NODE_COUNT: UNIFORM["nodeCount"],
    OrderField.TIME_LIMIT: UNIFORM["timeLimitSeconds"],
    OrderField.WAIT: UNIFORM["waitSeconds"],
    OrderField.CPU_HOURS: UNIFORM["cpuHours"],
    OrderField.GPU_HOURS: UNIFORM["gpuHours"],
    OrderField.IDLE_CPU_HOURS: UNIFORM["idleCpuHours"],
    OrderField.CPU_EFFICIENCY: UNIFORM["cpuEfficiency"],
    OrderField.MEMORY_EFFICIENCY: UNIFORM["memoryEfficiency"],
}


@lru_cache(maxsize=1024)
def natural(text: str) -> Key:
    """The key by which clusters' ids sort: `c2` comes before `c10`."""
    parts = re.split(r"([0-9]{1,18})", text)
    return tuple(int(part) if at % 2 else part for at, part in enumerate(parts)), text


def lenient_reader(field: Field) -> Callable[[Job], Any]:
    """`field.read` for orders and totals, where a text on which the site's pattern takes too long has no value."""

    def read(job: Job) -> Any:
        try:
            return field.read(job)
        except ProblemError:
            return None

    return read if field.has_pattern else field.read


@total_ordering
@dataclass(frozen=True, slots=True)
class _Reversed:
    """A part of a key that sorts against the key's direction."""

    key: Key

    def __lt__(self, other: "_Reversed") -> bool:
        return other.key < self.key


@dataclass(frozen=True)
class Order:
    field: OrderField | Field = OrderField.SUBMITTED_AT
    descending: bool = True
    then: "Order | None" = None
    """What breaks ties. No term follows ID, which leaves none."""

    @cached_property
    def name(self) -> str:
        return self.field.name

    @cached_property
    def by(self) -> Field | None:
        """The field whose values this term sorts. None for ID and CLUSTER."""
        return self.field if isinstance(self.field, Field) else _SORTED_BY.get(self.field)

    @cached_property
    def terms(self) -> tuple["Order", ...]:
        return (self, *self.then.terms) if self.then else (self,)

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(term.by for term in self.terms if term.by)

    @cached_property
    def is_plain(self) -> bool:
        """One term that is quick to read. There are few such orders, so a snapshot keeps each as an index."""
        return self.then is None and all(field.cost == 1 for field in self.fields)

    @cached_property
    def cost(self) -> int:
        """About how long reading and sorting takes for a row. See `Field.cost`."""
        return TERM_COST * len(self.terms) + sum(field.cost for field in self.fields)

    @cached_property
    def has_pattern(self) -> bool:
        return any(field.has_pattern for field in self.fields)

    @cached_property
    def ids_descend(self) -> bool:
        return self.terms[-1].descending

    @cached_property
    def readers(self) -> tuple[Callable[[Job], Any], ...]:
        """For each term, what gives a row's value."""
        return tuple(lenient_reader(term.by) if term.by else lambda _job: 0 for term in self.terms)

    def position(self, job: Job) -> Position:
        index = -1 if job.array_index is None else job.array_index
        return Position(tuple([read(job) for read in self.readers]), job.cluster, int(job.number), index, job.native_id)

    def key_at(self, position: Position) -> Key:
        """A sort key. Keys ascend through the list, or descend if the first term is `descending`."""
        values, cluster, number, index, native_id = position
        parts: list[tuple[bool, Key]] = []
        for term, value in zip(self.terms, values, strict=True):
            known = natural(cluster) if term.then and term.field is OrderField.CLUSTER else value
            parts.append((term.descending, ((value is None) != term.descending, 0 if value is None else known)))
        parts.append((self.ids_descend, (natural(cluster), number, index, len(native_id), native_id)))
        return tuple([part if descending == self.descending else _Reversed(part) for descending, part in parts])

    def key(self, job: Job) -> Key:
        if self.then:
            return self.key_at(self.position(job))
        # The same as `key_at` gives, in a third of the time. Merging the clusters' lists calls this for each row.
        value, index, native_id, cluster = self.readers[0](job), job.array_index, job.native_id, natural(job.cluster)
        return (
            ((value is None) != self.descending, 0 if value is None else value),
            (cluster, int(job.number), -1 if index is None else index, len(native_id), native_id),
        )

    def sort(self, by_id: Sequence[Job], columns: Sequence[Sequence[Any]] | None = None) -> list[Job]:
        """Sorts one cluster's rows, given in order of id, on plain values: far quicker than on whole keys.

        `columns` has each term's values, if they have been read already.
        """
        places: Sequence[int] = range(len(by_id))[:: -1 if self.ids_descend else 1]
        # Not `map`, which would keep the GIL from the event loop until it had been through all rows.
        columns = columns or [[read(job) for job in by_id] for read in self.readers]
        for term, values in reversed(list(zip(self.terms, columns, strict=True))):
            unset = [at for at in places if values[at] is None] if None in values else []
            places = [at for at in places if values[at] is not None] if unset else places
            places = sorted(places, key=values.__getitem__, reverse=term.descending) + unset
        return list(map(by_id.__getitem__, places))


BY_ID = Order(OrderField.ID, descending=False)
