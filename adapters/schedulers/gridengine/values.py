"""Times, sizes and queues, as each version of Grid Engine writes them. What is not one gives None."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache

from adapters.schedulers.common.units import GIB, parse_ctime

_US_DATE = re.compile(r"(\d\d)/(\d\d)/(\d{4}) (.*)", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d*)?) *([kmgtKMGT]?)B?", re.ASCII)
_SPAN = re.compile(r"(\d{1,10}(?:\.\d*)?)s?|(\d{0,9}):(\d{0,9}):(\d{0,9})", re.ASCII)
# As seconds this is the year 5138; as milliseconds, 1973.
_LARGEST_EPOCH_SECONDS = 10**11
_LARGEST_INT = 2**31 - 1
_EPOCH = datetime.fromisoformat("1970-01-01")

# sge_types(5): a pattern, or an expression of patterns.
_WILDCARD = re.compile(r"[*?\[|&!(]")


@lru_cache(maxsize=4096)
def parse_count(text: str | None) -> int | None:
    if not text or not (text.isascii() and text.isdigit()) or len(text) > 10:
        return None
    return int(text) if int(text) <= _LARGEST_INT else None


def parse_float(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def parse_amount(text: str | None) -> float | None:
    """Of a resource. A request for a resource map may add which ones it wants: `2(A100)`."""
    return parse_float(text and text.partition("(")[0])


def parse_time(text: str | None) -> float | None:
    """Dates carry no zone, so every command runs with TZ set to UTC. An epoch may be in milli- or microseconds."""
    if not text or text == "0":
        return None
    try:
        seconds = _epoch(text)
    except (ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < _LARGEST_EPOCH_SECONDS else None


def _epoch(text: str) -> float:
    if text.isdigit():
        seconds = float(text)
        if seconds >= _LARGEST_EPOCH_SECONDS:
            seconds /= 1000
        if seconds >= _LARGEST_EPOCH_SECONDS:
            seconds /= 1000
        return seconds
    if text[0].isalpha() and (written_out := parse_ctime(text)) is not None:
        return written_out
    if "/" in text and (match := _US_DATE.fullmatch(text)):
        text = f"{match[3]}-{match[1]}-{match[2]} {match[4]}"
    moment = datetime.fromisoformat(text)
    return ((moment.replace(tzinfo=None) if moment.tzinfo else moment) - _EPOCH).total_seconds()


@lru_cache(maxsize=1024)
def parse_memory(text: str | None) -> int | None:
    """A small letter multiplies by powers of 1000, and a capital by powers of 1024 (sge_types(5))."""
    match = _SIZE.fullmatch(text or "")
    if match is None:
        return None
    base = 1000 if match[2].islower() else 1024
    return round(float(match[1]) * float(base ** " kmgt".index(match[2].lower() or " ")))


def parse_gigabytes(text: str) -> float | None:
    """A bare number counts gigabytes. Son of Grid Engine's qacct writes `40.894KB`, or `1.2MBs` for memory by time."""
    if "B" not in text:
        return parse_float(text)
    size = parse_memory(text.removesuffix("s"))
    return None if size is None else size / GIB


@lru_cache(maxsize=1024)
def parse_seconds(text: str | None) -> float | None:
    """`90`, `0.023s` or `1:30:0`, whose parts may be empty."""
    match = _SPAN.fullmatch(text or "")
    if match is None:
        return None
    if match[1]:
        return float(match[1])
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:])
    return (hours * 60 + minutes) * 60 + seconds


def whole_seconds(text: str | None) -> int | None:
    seconds = parse_seconds(text)
    return None if seconds is None else int(seconds)


def is_infinite(text: str | None) -> bool:
    return (text or "").lower() == "infinity"


def cluster_queue(name: str) -> str:
    """`all.q` in `all.q@node1` or `all.q@@group`."""
    return name.partition("@")[0]


def has_wildcard(request: str) -> bool:
    return _WILDCARD.search(cluster_queue(request)) is not None


def queues_of(requests: Iterable[str], matches: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The queues in a `-q` list, whose entries may have wildcards. One that `matches` lacks stands for itself."""
    return tuple(dict.fromkeys(name for each in requests for name in matches.get(each) or (cluster_queue(each),)))
