"""Attribute values that both schedulers write alike. Jobs repeat them, so most conversions are cached."""

import re
from functools import lru_cache

from adapters.model.indices import Indices
from adapters.schedulers.common.units import ascending, parse_ctime, parse_duration, parse_ranges, parse_size

_INTEGER = re.compile(r"-?\d{1,10}", re.ASCII)
_ESCAPED_VALUE = re.compile(r"(?:[^,\\]+|\\.)*+", re.DOTALL)
_MOST_DIGITS = 10
_MAX_INT = 2**31 - 1
_MAX_BIG_INT = 2**53


@lru_cache(maxsize=4096)
def integer(text: str | None) -> int | None:
    number = int(text) if text and _INTEGER.fullmatch(text) else None
    return number if number is not None and abs(number) <= _MAX_INT else None


@lru_cache(maxsize=4096)
def size(text: str | None) -> int | None:
    amount = parse_size(text) if text else None
    return amount if amount is not None and amount <= _MAX_BIG_INT else None


@lru_cache(maxsize=4096)
def duration(text: str | None) -> int | None:
    seconds = parse_duration(text) if text else None
    return seconds if seconds is not None and seconds <= _MAX_BIG_INT else None


def short_duration(text: str | None) -> int | None:
    """For the fields that GraphQL serves as Int."""
    seconds = duration(text)
    return seconds if seconds is not None and seconds <= _MAX_INT else None


def flag(text: str | None) -> bool | None:
    return {"true": True, "false": False}.get(text.lower()) if text else None


def moment(text: str | None) -> float | None:
    """Seconds since the epoch, or `Wed Jan  2 03:04:05 2030` from a qstat that ran with TZ=UTC."""
    if not text:
        return None
    if text.isdigit() and text.isascii() and len(text) <= _MOST_DIGITS:
        return float(text) or None
    return parse_ctime(text)


def indices(text: str | None) -> Indices | None:
    """From `12,1-9:2%4`, in any order."""
    ranges = sorted(filter(None, parse_ranges((text or "").partition("%")[0]) or ()), key=lambda each: each.start)
    return ascending(ranges) if ranges and ranges[-1][-1] <= _MAX_INT else None


def path(text: str | None) -> str | None:
    """`host:/path`, without the host."""
    if not text:
        return None
    host, colon, rest = text.partition(":")
    return rest if colon and "/" not in host else text


def submit_folder(variable_list: str | None) -> str | None:
    """PBS_O_WORKDIR in `Variable_List`, where a backslash escapes the next character."""
    rest = f",{variable_list}".partition(",PBS_O_WORKDIR=")[2]
    folder = rest.partition(",")[0]
    if "\\" in folder and (match := _ESCAPED_VALUE.match(rest)):
        return re.sub(r"\\(.)", r"\1", match[0], flags=re.DOTALL) or None
    return folder or None
