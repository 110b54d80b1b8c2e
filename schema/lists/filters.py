"""How a client filters and sorts a list."""

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar

import strawberry
from strawberry.types import get_object_definition
from strawberry.utils.str_converters import to_camel_case

from adapters.cluster.fleet import NATIVE, UNIFORM, Condition, Field, Filter, Order, OrderField
from adapters.model.job import JobOutcome, JobState, ReasonCode
from adapters.model.problem import bad_input, over_limit
from schema.context import Context
from schema.declare import option, publish, site_option, unconverted
from schema.limits import MAX_IDS
from schema.lists.conditions import NativeField, NativeFilter, condition_type
from schema.scalars import DateTime

T = TypeVar("T")
Given = Mapping[str, Any]
"""An input object, under its fields' GraphQL names."""

MAX_SEARCH_CHARACTERS = 1000
MAX_FILTER_DEPTH = 10
MAX_FILTER_PARTS = 100
MAX_FILTER_ENTRIES = 200_000
MAX_ORDER_TERMS = 8

_EVERY_JOB, _NEWEST_FIRST = Filter(), Order()


class OrderDirection(Enum):
    ASC = "ASC"
    DESC = "DESC"


publish(OrderDirection, "OrderDirection", "Which end comes first.", ASC="Smallest first.", DESC="Largest first.")


@strawberry.input(
    description="By default SUBMITTED_AT, DESC. Give exactly one field to sort by. Nulls come last. Ties go by `then`, "
    "and at last by id, in the last direction given. Numbers in ids compare as numbers."
)
class JobOrder:
    field: OrderField | None = option("What to sort by.")
    direction: OrderDirection = strawberry.field(description="Which end comes first.", default=OrderDirection.ASC)
    native: Any = unconverted("A native field to sort by. Its text sorts by code point.", lambda: NativeField)
    then: Any = unconverted(f"What breaks ties. An order has at most {MAX_ORDER_TERMS} terms.", lambda: JobOrder)
    custom: Any = site_option()


def _condition(name: str, within: str = "") -> Any:
    return unconverted(f"By `{within}{name}`.", lambda: condition_type(UNIFORM[name].type))


@strawberry.input(
    description="Conditions are joined by AND, and the entries of one list by OR. An empty list matches nothing. "
    "A field that the viewer may not see on a job has no value there. A filter nests at most "
    f"{MAX_FILTER_DEPTH} deep, and has at most {MAX_FILTER_PARTS} conditions and nested filters in all."
)
class JobFilter:
    clusters: list[strawberry.ID] | None = option(
        "Jobs of these clusters. In the outermost filter, no other cluster is asked."
    )
    states: list[JobState] | None = option("By `state`. `jobs` lists no FINISHED job: ask `jobHistory` for those.")
    outcomes: list[JobOutcome] | None = option(
        "By `outcome`, which only FINISHED jobs have: ask `jobHistory`, not `jobs`."
    )
    reasons: list[ReasonCode] | None = option("By `reason.code`.")
    owners: list[str] | None = option("By `owner`.")
    mine: bool | None = option("True: only the viewer's own. False: no condition.")
    accounts: list[str] | None = option("By `account`.")
    queues: list[str] | None = option("By `queue`.")
    names: list[str] | None = option("By the whole `name`.")
    tags: list[str] | None = option("Jobs with any of these tags.")
    node_names: list[str] | None = option("Jobs on any of these nodes.")
    search: str | None = option("Part of the id, name, owner, account or queue, in any letter case.")
    submitted_after: DateTime | None = option("Submitted at this time or later.")
    submitted_before: DateTime | None = option("Submitted before this time.")
    and_: Any = unconverted("Jobs that match all of these. `[]` is no condition.", lambda: list[JobFilter], name="and")
    or_: Any = unconverted("Jobs that match any of these.", lambda: list[JobFilter], name="or")
    not_: Any = unconverted("Exactly the jobs that this leaves out, with no value too.", lambda: JobFilter, name="not")
    cpus: Any = _condition("cpus")
    gpus: Any = _condition("gpus")
    node_count: Any = _condition("nodeCount")
    memory_bytes: Any = _condition("memoryBytes")
    peak_memory_bytes: Any = _condition("peakMemoryBytes")
    exit_code: Any = _condition("exitCode")
    time_limit_seconds: Any = _condition("timeLimitSeconds")
    elapsed_seconds: Any = _condition("elapsedSeconds")
    wait_seconds: Any = _condition("waitSeconds")
    started_at: Any = _condition("startedAt")
    cpu_hours: Any = _condition("cpuHours", "usage.")
    gpu_hours: Any = _condition("gpuHours", "usage.")
    cpu_efficiency: Any = _condition("cpuEfficiency", "usage.")
    memory_efficiency: Any = _condition("memoryEfficiency", "usage.")
    native: Any = unconverted("By `native`.", lambda: NativeFilter)
    custom: Any = site_option()


_GRAPHQL_NAMES = {
    field.python_name: field.graphql_name or to_camel_case(field.python_name)
    for field in get_object_definition(JobFilter, strict=True).fields
}
_PYTHON_NAMES = {name: python_name for python_name, name in _GRAPHQL_NAMES.items()}


def one_of(given: Given, choices: Iterable[str], argument: str, context: Context) -> str:
    """Which of the choices was given. `custom` is one more, at a site that has fields of its own."""
    names = [*choices, "custom"] if context.fleet.custom_fields else list(choices)
    chosen = [name for name in names if given.get(name) is not None]
    if len(chosen) != 1:
        listed = ", ".join(f"`{name}`" for name in names[:-1])
        raise bad_input(argument, f"In each part of `{argument}`, give exactly one of {listed} and `{names[-1]}`.")
    return chosen[0]


def named_field(kind: str, name: Enum, context: Context) -> Field:
    """`kind` is `native` or `custom`."""
    return NATIVE[name.value] if kind == "native" else context.fleet.custom_fields[name.value].field


# An Order keeps what it has worked out about itself, and clients repeat a few of them.
_order = lru_cache(maxsize=256)(Order)


def order_of(given: JobOrder | None, context: Context) -> Order:
    if given is None:
        return _NEWEST_FIRST
    if given.field and not (given.native or given.custom or given.then is not None):
        return _order(given.field, given.direction is OrderDirection.DESC)
    terms: list[tuple[OrderField | Field, bool]] = []
    term: Given | None = vars(given)
    while term is not None:
        if len(terms) == MAX_ORDER_TERMS:
            raise over_limit(f"`orderBy` has at most {MAX_ORDER_TERMS} terms. Leave out the last `then`.", "orderBy")
        kind = one_of(term, ("field", "native"), "orderBy", context)
        field = term[kind] if kind == "field" else named_field(kind, term[kind], context)
        terms.append((field, term["direction"] is OrderDirection.DESC))
        term = term.get("then")
    order = _order(*terms.pop())
    for field, descending in reversed(terms):
        order = _order(field, descending, None if field is OrderField.ID else order)
    return order


def _text(text: str | None, field: str) -> str | None:
    if text and len(text) > MAX_SEARCH_CHARACTERS:
        raise over_limit(f"`{field}` is at most {MAX_SEARCH_CHARACTERS:,} characters.", field)
    return text


class _FilterReader:
    """Reads one filter, and stops as soon as it is past a limit."""

    def __init__(self, context: Context) -> None:
        self._fleet, self._viewer = context.fleet, context.viewer
        self._parts = self._entries = 0

    def read(self, given: Given, path: str, depth: int) -> Filter:
        parts: dict[str, Any] = {}
        conditions: list[tuple[Field, Given | None]] = []
        for name, value in given.items():
            if value is None:
                continue
            match name:
                case "states" | "outcomes" | "reasons":
                    parts[name] = tuple(dict.fromkeys(self._counted(value)))
                case "owners" | "accounts" | "queues" | "names" | "tags" | "nodeNames":
                    parts[_PYTHON_NAMES[name]] = self._set(value)
                case "mine" | "submittedAfter" | "submittedBefore":
                    parts[_PYTHON_NAMES[name]] = value
                case "clusters":
                    parts[name] = self._clusters(value, path)
                case "search":
                    parts[name] = _text(value, f"{path}.search")
                case "and" | "or":
                    parts["all_of" if name == "and" else "any_of"] = self._each_nested(value, f"{path}.{name}", depth)
                case "not":
                    parts["negated"] = self._nested(value, f"{path}.not", depth)
                case "native":
                    conditions += [(NATIVE[each], value[each]) for each in value]
                case "custom":
                    conditions += [(self._fleet.custom_fields[each].field, value[each]) for each in value]
                case _:
                    conditions.append((UNIFORM[name], value))
        return Filter(**parts, conditions=self._conditions(conditions, path) if conditions else ())

    def _each_nested(self, given: list[Given], path: str, depth: int) -> tuple[Filter, ...]:
        return tuple([self._nested(each, f"{path}.{at}", depth) for at, each in enumerate(given)])

    def _nested(self, given: Given, path: str, depth: int) -> Filter:
        if depth == MAX_FILTER_DEPTH:
            raise over_limit(f"`and`, `or` and `not` nest at most {MAX_FILTER_DEPTH} deep. Flatten the filter.", path)
        self._count_part()
        return self.read(given, path, depth + 1)

    def _conditions(self, named: list[tuple[Field, Given | None]], path: str) -> tuple[Condition, ...]:
        conditions = []
        for field, parts in named:
            if parts and any(part is not None for part in parts.values()):
                self._count_part()
                among = None if parts.get("in") is None else self._set(parts["in"])
                contains = _text(parts.get("contains"), f"{path}.{field.name}.contains")
                conditions.append(
                    Condition(field, among, parts.get("gte"), parts.get("lte"), contains, parts.get("isNull"))
                )
        # The cheap ones go first, and leave fewer rows for the others.
        return tuple(sorted(conditions, key=lambda each: (each.field.has_pattern, each.field.cost)))

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_FILTER_PARTS:
            message = f"A filter has at most {MAX_FILTER_PARTS} conditions and nested filters."
            raise over_limit(f"{message} Put one field's values in one list, such as `in`.", "filter")

    def _clusters(self, ids: list[str], path: str) -> frozenset[str]:
        clusters = self._set(ids)
        self._fleet.require_clusters(self._viewer, clusters, f"{path}.clusters")
        return clusters

    def _set(self, values: list[T]) -> frozenset[T]:
        if len(values) > MAX_IDS:
            raise over_limit(f"A list in `filter` has at most {MAX_IDS:,} entries.", "filter")
        return frozenset(self._counted(values))

    def _counted(self, values: list[T]) -> list[T]:
        self._entries += len(values)
        if self._entries > MAX_FILTER_ENTRIES:
            raise over_limit(f"The lists in `filter` have at most {MAX_FILTER_ENTRIES:,} entries in all.", "filter")
        return values


def filter_of(given: JobFilter | None, context: Context) -> Filter:
    return _EVERY_JOB if given is None else read_filter(given_fields(given), context)


def given_fields(given: JobFilter) -> Given:
    return {_GRAPHQL_NAMES[name]: value for name, value in vars(given).items() if value is not None}


def read_filter(given: Given, context: Context) -> Filter:
    return _FilterReader(context).read(given, "filter", 0)
