"""The types that are made from the installed schedulers: their enum, and each one's own record."""

from enum import Enum
from functools import reduce
from operator import or_
from typing import Annotated, Any

import strawberry

from adapters.model.native import NativeField, NativeSpec, ValueType
from adapters.model.native_values import values_reader
from adapters.schedulers.protocol import Scheduler
from adapters.schedulers.registry import SCHEDULERS, enum_value
from schema.declare import READ_TOGETHER, Read, plain, publish
from schema.scalars import BigInt, DateTime

TYPES: dict[ValueType, Any] = {
    ValueType.STRING: str,
    ValueType.INT: int,
    ValueType.BIG_INT: BigInt,
    ValueType.FLOAT: float,
    ValueType.BOOLEAN: bool,
    ValueType.DATE_TIME: DateTime,
}


def _field_reader(spec: NativeSpec, field: NativeField) -> Read:
    read = values_reader(spec, [field])
    return lambda record, _context: read(record)[0]


def _native_type(scheduler: type[Scheduler]) -> type:
    spec, kind = scheduler.native, scheduler.kind
    by_name = {field.name: field for field in spec.fields}
    members: dict[str, Any] = {
        "is_type_of": staticmethod(lambda record, _info: record.scheduler == kind),
        READ_TOGETHER: staticmethod(
            lambda names: values_reader(spec, [by_name[name] for name in names], is_cached=True)
        ),
    }
    annotations = members["__annotations__"] = {}
    for at, field in enumerate(spec.fields):
        value_type = TYPES[field.type]
        annotations[f"field_{at}"] = (list[value_type] if field.repeated else value_type) | None  # type: ignore[valid-type]
        members[f"field_{at}"] = plain(field.description, _field_reader(spec, field), name=field.name)
    return strawberry.type(type(spec.type_name, (), members), description=spec.description)


_BY_ENUM_VALUE = {enum_value(each): each for each in SCHEDULERS.values()}
SchedulerKind: Any = Enum("SchedulerKind", {name: each.kind for name, each in _BY_ENUM_VALUE.items()})  # type: ignore[misc]
publish(
    SchedulerKind,
    "Scheduler",
    "A kind of batch scheduler.",
    **{name: f"{each.title}." for name, each in _BY_ENUM_VALUE.items()},
)

NativeJob: Any = Annotated[
    reduce(or_, map(_native_type, SCHEDULERS.values())),
    strawberry.union(
        "NativeJob",
        description="A scheduler's own record, under the names of its manual. Of another user's job, READ_ALL sees "
        "only keys on an allow-list: never its environment, context, command, arguments, script or submit line. That "
        "holds here, in `attributes`, in `custom`, and in what filters and search can match.",
    ),
]
