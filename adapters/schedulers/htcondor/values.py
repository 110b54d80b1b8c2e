"""Single values of an ad. A job's owner can give almost any attribute any type, or an expression in its place."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import orjson

from adapters.schedulers.htcondor.quoting import text_in

Ad = dict[str, Any]
"""A ClassAd as JSON has it. An expression is a string that starts with EXPRESSION."""

EXPRESSION = "\0"
"""No string of HTCondor's has this character."""
KIB, MIB = 1 << 10, 1 << 20

_LARGEST_COUNT = 2**31
_LARGEST_AMOUNT = 2**40
LARGEST_SIZE = 2**50
"""In bytes. It leaves room for an array to add up its tasks'."""
_EARLIEST_TIME = 10**9
_LATEST_TIME = _EARLIEST_TIME + _LARGEST_COUNT
"""From 2001 to 2069, so that the seconds between any two times fit a GraphQL Int."""


def text(ad: Ad, key: str) -> str | None:
    value = ad.get(key)
    if type(value) is not str or not value:
        return None
    return (text_in(value[1:].removesuffix(")/")) or None) if value[0] == EXPRESSION else value


def count(ad: Ad, key: str) -> int | None:
    """Some counts, and all durations, are printed as reals."""
    value = ad.get(key)
    if type(value) is int:
        return value if 0 <= value < _LARGEST_COUNT else None
    return round(value) if type(value) is float and 0 <= value < _LARGEST_COUNT else None


def amount(ad: Ad, key: str) -> float | None:
    value = ad.get(key)
    return value if (type(value) is int or type(value) is float) and 0 <= value < _LARGEST_AMOUNT else None


def moment(ad: Ad, key: str) -> float | None:
    """A time that has not come is 0, or absent."""
    value: Any = ad.get(key)
    is_time = (type(value) is int or type(value) is float) and _EARLIEST_TIME < value < _LATEST_TIME
    return float(value) if is_time else None


def size(ad: Ad, key: str, unit: int) -> int | None:
    """In bytes. 0 stands for a size that was not measured."""
    value = amount(ad, key)
    return int(value * unit) if value and value * unit < LARGEST_SIZE else None


def cpu_seconds(ad: Ad, prefix: str = "") -> int | None:
    user, system = amount(ad, f"{prefix}RemoteUserCpu"), amount(ad, f"{prefix}RemoteSysCpu")
    return None if user is None else round(user + (system or 0))


def written(value: object) -> str:
    """The value as a record keeps it, with no NUL. An expression is its own text, and `undefined` is empty."""
    if type(value) is str:
        return _expression(value) if value[:1] == EXPRESSION else value.replace(EXPRESSION, "\ufffd")
    if type(value) is float or type(value) is bool:
        return orjson.dumps(value).decode()
    try:
        return "" if value is None else orjson.dumps(value).decode().replace('"\\u0000', '"/Expr(')
    except orjson.JSONEncodeError:
        # HTCondor takes lists that are nested more deeply than orjson writes.
        return "[…]"


def all_written(values: Iterable[object]) -> list[str]:
    """As `written`, without a call for each of the many integers and plain strings."""
    return [
        f"{value}"
        if type(value) is int
        else value
        if type(value) is str and EXPRESSION not in value
        else written(value)
        for value in values
    ]


@lru_cache(maxsize=1024)
def _expression(value: str) -> str:
    printed = value[1:].removesuffix(")/")
    return (text_in(printed) or printed).replace(EXPRESSION, "\ufffd")
