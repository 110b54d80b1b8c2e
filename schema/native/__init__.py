"""Each scheduler's own record as a type, made from the fields that its adapter declares."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from operator import or_
from typing import Annotated, Any

import strawberry

from adapters.model.native import NativeField, NativeSpec, OpenRecord, ValueType
from adapters.schedulers.protocol import Scheduler
from adapters.schedulers.registry import SCHEDULERS
from schema.declare import Read, plain
from schema.scalars import LARGEST_BIG_INT, BigInt, DateTime

KEPT_VALUES = 128

_TYPES: dict[ValueType, Any] = {
    ValueType.STRING: str,
    ValueType.INT: int,
    ValueType.BIG_INT: BigInt,
    ValueType.FLOAT: float,
    ValueType.BOOLEAN: bool,
    ValueType.DATE_TIME: DateTime,
}
_BOUNDS = {
    ValueType.INT: 2**31,
    ValueType.BIG_INT: LARGEST_BIG_INT,
    ValueType.FLOAT: math.inf,
    ValueType.DATE_TIME: 2**37,
}


def _converter(field: NativeField) -> Callable[[str], object]:
    bound = _BOUNDS.get(field.type)

    def convert(text: str) -> object:
        """A value that does not fit its type is null here, and still whole in `attributes`."""
        try:
            value: Any = field.convert(text)
        except (ValueError, OverflowError):
            return None
        return value if bound is None or value is None or -bound < value < bound else None

    return convert


def _reader(spec: NativeSpec, field: NativeField) -> Read:
    keys = (field.key,) if isinstance(field.key, str) else field.key
    convert, first_key = _converter(field), keys[0]

    def read_all(record: OpenRecord, _context: object) -> object:
        values = (convert(text) for key, text in record.entries() if key in keys)
        return [value for value in values if value is not None] or None

    def read_first(record: OpenRecord, _context: object) -> object:
        for key in keys:
            if (text := record.get(key)) is not None:
                return convert(text)
        return None

    def value_of(text: str) -> object:
        return None if spec.is_unset(first_key, text) else convert(text)

    # A time may be read against today's date. Other values mean the same each time, and most repeat from job to job.
    known_value_of = lru_cache(maxsize=KEPT_VALUES)(value_of)

    def read_only(record: OpenRecord, _context: object) -> object:
        at = record.places.get(first_key)
        return None if at is None else known_value_of(record.values[at])

    if field.repeated:
        return read_all
    return read_only if len(keys) == 1 and field.type is not ValueType.DATE_TIME else read_first


def _native_type(scheduler: type[Scheduler]) -> type:
    spec, kind = scheduler.native, scheduler.kind
    members: dict[str, Any] = {"is_type_of": staticmethod(lambda record, _info: record.scheduler is kind)}
    annotations = members["__annotations__"] = {}
    for at, field in enumerate(spec.fields):
        value_type = _TYPES[field.type]
        annotations[f"field_{at}"] = (list[value_type] if field.repeated else value_type) | None  # type: ignore[valid-type]
        members[f"field_{at}"] = plain(field.description, _reader(spec, field), name=field.name)
    return strawberry.type(type(spec.type_name, (), members), description=spec.description)


NativeJob: Any = Annotated[
    reduce(or_, map(_native_type, SCHEDULERS.values())),
    strawberry.union(
        "NativeJob",
        description="A scheduler's own record, under the names of its manual. Of another user's job, READ_ALL sees "
        "only keys on an allow-list: never its environment, context, command, arguments, script or submit line. That "
        "holds here, in `attributes`, in `custom`, and in what filters and search can match.",
    ),
]
