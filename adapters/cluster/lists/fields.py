"""The one definition of each field that lists are filtered, sorted and grouped by, in memory and in the archive."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter
from typing import Any

from adapters.cluster.jobs.arrays import once_for_an_array
from adapters.model import usage
from adapters.model.job import Job, JobState
from adapters.model.native import NativeField, NativeSpec, ValueType
from adapters.model.native_values import values_reader
from adapters.schedulers.protocol import Scheduler
from adapters.schedulers.registry import ENTRY_POINTS

Value = str | int | float | bool

RECORD_COST = 5
"""The `cost` of a field that is read from the native record."""
NO_ENUM_VALUES = frozenset({"true", "false", "null"})
"""The names that GraphQL allows for a field, but not for an enum's value."""


class Shown(Enum):
    """Whether those who see a job, but are neither its owner nor an admin, see a field of it."""

    ALWAYS = "ALWAYS"
    SOMETIMES = "SOMETIMES"
    """It depends on the job. They see `field.read(public(job))`."""
    NEVER = "NEVER"


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    name: str
    """`cpus`, `native.qos` or `custom.grant`. Cursors hold it. Two names may differ in letter case alone."""
    type: ValueType
    read: Callable[[Job], Any]
    """Gives a value of `type`, or None. It obeys a row's redaction. Only with `has_pattern` may it raise."""
    shown: Shown = Shown.ALWAYS
    cost: int = 1
    """About how long `read` takes, where a look at an attribute is 1."""
    has_pattern: bool = False
    """`read` runs a site's pattern. It belongs within `OffLoop`, and raises ProblemError if that takes too long."""


def _folded(name: str) -> Callable[[Job], str | None]:
    read = attrgetter(name)
    return lambda job: (text := read(job)) and text.casefold()


def _measured(at: int) -> Callable[[Job], int | None]:
    return lambda job: pair[at] if (pair := usage.measured_cpu_seconds(job)) else None


def _usage(name: str, value_type: ValueType, measure: Callable[[Job], Any]) -> Field:
    return Field(name, value_type, once_for_an_array(measure), cost=3)


_STATES = tuple(JobState)
_TEXT, _INT, _BIG_INT = ValueType.STRING, ValueType.INT, ValueType.BIG_INT
_FLOAT, _TIME = ValueType.FLOAT, ValueType.DATE_TIME

UNIFORM = {
    field.name: field
    for field in (
        Field("cluster", _TEXT, attrgetter("cluster")),
        Field("name", _TEXT, attrgetter("name"), Shown.SOMETIMES),
        Field("owner", _TEXT, attrgetter("owner")),
        Field("account", _TEXT, attrgetter("account")),
        Field("queue", _TEXT, attrgetter("queue")),
        Field("state", _TEXT, lambda job: job.state.name),
        Field("outcome", _TEXT, lambda job: job.outcome.name if job.outcome else None),
        Field("reason", _TEXT, lambda job: job.reason.code.name if job.reason else None),
        Field("submittedAt", _TIME, attrgetter("submitted_at")),
        Field("startedAt", _TIME, attrgetter("started_at")),
        Field("finishedAt", _TIME, attrgetter("finished_at")),
        Field("cpus", _INT, attrgetter("cpus")),
        Field("gpus", _INT, attrgetter("gpus")),
        Field("nodeCount", _INT, attrgetter("node_count")),
        Field("memoryBytes", _BIG_INT, attrgetter("memory_bytes")),
        Field("peakMemoryBytes", _BIG_INT, attrgetter("peak_memory_bytes")),
        Field("exitCode", _INT, attrgetter("exit_code")),
        Field("timeLimitSeconds", _INT, attrgetter("time_limit_seconds")),
        Field("elapsedSeconds", _INT, attrgetter("elapsed_seconds")),
        _usage("waitSeconds", _INT, usage.wait_seconds),
        _usage("cpuHours", _FLOAT, usage.cpu_hours),
        _usage("gpuHours", _FLOAT, usage.gpu_hours),
        _usage("nodeHours", _FLOAT, usage.node_hours),
        _usage("idleCpuHours", _FLOAT, usage.idle_cpu_hours),
        _usage("cpuEfficiency", _FLOAT, usage.cpu_efficiency),
        _usage("memoryEfficiency", _FLOAT, usage.memory_efficiency),
        # What orders and totals use, and no client names.
        Field("foldedName", _TEXT, _folded("name"), Shown.SOMETIMES),
        Field("foldedOwner", _TEXT, _folded("owner")),
        Field("foldedAccount", _TEXT, _folded("account")),
        Field("foldedQueue", _TEXT, _folded("queue")),
        Field("stateRank", _INT, lambda job: _STATES.index(job.state)),
        Field("usedCpuSeconds", _BIG_INT, _measured(0), cost=3),
        Field("heldCpuSeconds", _BIG_INT, _measured(1), cost=3),
    )
}
"""The fields that mean the same on every scheduler, by name."""


def name_native_fields(schedulers: Iterable[type[Scheduler]]) -> dict[str, dict[type[Scheduler], NativeField]]:
    """Gives each typed native field that is no list a name for clients, and finds who declares it.

    Schedulers share a name where they agree on its type. Otherwise the first keeps it, and the next has `KIND_name`.
    """
    named: dict[str, dict[type[Scheduler], NativeField]] = {}
    for scheduler in schedulers:
        own = {field.name: field for field in scheduler.native.fields if not field.repeated}
        for name, field in own.items():
            while (
                name in NO_ENUM_VALUES
                or (name != field.name and name in own)
                or any(other.type is not field.type for other in named.get(name, {}).values())
            ):
                name = f"{scheduler.kind}_{name}"
            named.setdefault(name, {})[scheduler] = field
    return named


def _shown(spec: NativeSpec, key: str) -> Shown:
    if not spec.is_public(key):
        return Shown.NEVER
    return Shown.SOMETIMES if key in spec.name_keys or key == spec.reason_key else Shown.ALWAYS


def _native_field(name: str, declared: Mapping[type[Scheduler], NativeField]) -> Field:
    readers = {each.kind: values_reader(each.native, [field]) for each, field in declared.items()}

    def read(job: Job) -> Any:
        if (record := job.record) is None or record.scheduler not in readers:
            return None
        return readers[record.scheduler](record)[0]

    shown = {_shown(each.native, key) for each, field in declared.items() for key in field.keys}
    value_type = next(iter(declared.values())).type
    return Field(f"native.{name}", value_type, read, shown.pop() if len(shown) == 1 else Shown.SOMETIMES, RECORD_COST)


# hpcql's own schedulers come first here, so a plug-in never changes the type of one of their fields.
DECLARED = name_native_fields(ENTRY_POINTS)
NATIVE = {name: _native_field(name, declared) for name, declared in DECLARED.items()}
"""By the name that clients use. On a job of a scheduler that does not declare it, a field has no value."""
