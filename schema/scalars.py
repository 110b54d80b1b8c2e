"""The scalars. Inside the gateway a time is seconds since the epoch."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NewType

import strawberry
from strawberry.types.scalar import ScalarDefinition

from adapters.model.problem import unreadable

DateTime = NewType("DateTime", float)
BigInt = NewType("BigInt", int)
Representation = NewType("Representation", object)

LARGEST_BIG_INT = 2**53
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


@lru_cache(maxsize=65536)
def write_time(seconds: float) -> str:
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        raise unreadable("The scheduler gave a time that no calendar has.") from None
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")[:-6] + "Z"


def _read_time(value: object) -> float:
    if not isinstance(value, str) or not _RFC_3339.fullmatch(value.upper()):
        raise ValueError("write a time with its offset from UTC, such as 2030-01-02T03:04:05Z.")
    return datetime.fromisoformat(value.upper()).timestamp()


def _write_big_int(value: int) -> int:
    if not -LARGEST_BIG_INT <= value <= LARGEST_BIG_INT:
        raise unreadable("The scheduler gave a number past 2^53.")
    return int(value)


def _read_big_int(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= LARGEST_BIG_INT or value % 1:
        raise ValueError("write a whole number of at most 2^53, without quotes.")
    return int(value)


SCALARS: dict[object, ScalarDefinition] = {
    DateTime: strawberry.scalar(
        name="DateTime",
        description="RFC 3339. Always written in UTC; read with any offset; refused without one.",
        serialize=write_time,
        parse_value=_read_time,
    ),
    BigInt: strawberry.scalar(
        name="BigInt",
        description="A whole number too large for Int, written as a JSON number (at most 2^53).",
        serialize=_write_big_int,
        parse_value=_read_big_int,
    ),
    Representation: strawberry.scalar(name="_Any", description="An entity's `__typename` and `id`, as an object."),
}
