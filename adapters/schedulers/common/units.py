"""Sizes, durations, dates, ranges and names as schedulers write them, and ids cut to fit a command line."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from sys import intern

from adapters.model.indices import Indices

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

EARLIEST_DATE = 86400
"""The earliest time to give a command: a day after the epoch, since sacct takes the epoch itself for no time at all."""
# Linux takes 128 KiB in one argument, and macOS 256 KiB in all of them with the environment.
ARGUMENT_BYTES = 96 * KIB

_SIZE = re.compile(r"(\d{1,24}(?:\.\d{0,24})?)\s*(?:([kmgtpe])i?)?(b|bytes?|w)?", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(r"(?:(\d{1,9})[-:](?=\d+:\d+:))?(?:(?:(\d{1,12}):)?(\d{1,12}):)?(\d{1,18})(?:\.\d*)?", re.ASCII)
_CTIME_HOUR = re.compile(r"\w{3} (\w{3}) +(\d\d?) (\d\d) (\d{4})", re.ASCII)
_PAST_THE_HOUR = {f":{seconds // 60:02}:{seconds % 60:02}": seconds for seconds in range(3600)}
_RANGE = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", re.ASCII)
_BYTES_A_WORD = 8


def parse_size(text: str, bare_unit: int = 1) -> int | None:
    """Bytes in `4G`, `1.5gb`, `512 Mbytes` or PBS's `2kw`, by powers of 1024. A number alone counts `bare_unit`s."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        return None
    number, prefix, base = match.groups()
    if prefix is None and base is None:
        return int(Decimal(number) * bare_unit)
    unit = 1 << 10 * ("kmgtpe".index(prefix.lower()) + 1) if prefix else 1
    return int(Decimal(number) * unit * (_BYTES_A_WORD if base in ("w", "W") else 1))


def parse_duration(text: str) -> int | None:
    """Whole seconds in `SS`, `MM:SS`, `HH:MM:SS`, `D-HH:MM:SS` or `D:HH:MM:SS`, each with or without a fraction."""
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_ctime(text: str) -> float | None:
    """Seconds since the epoch in `Wed Jan  2 03:04:05 2030`, from a command that ran in UTC."""
    start, seconds = _start_of(text[:-11], text[-5:]), _PAST_THE_HOUR.get(text[-11:-5])
    return None if start is None or seconds is None else start + seconds


@lru_cache(maxsize=4096)
def _start_of(hour: str, year: str) -> float | None:
    """From `Wed Jan  2 03` and ` 2030`. Many jobs have the same."""
    match = _CTIME_HOUR.fullmatch(hour + year)
    if match is None:
        return None
    try:
        return datetime(int(match[4]), MONTHS.index(match[1]) + 1, int(match[2]), int(match[3]), tzinfo=UTC).timestamp()
    except ValueError:
        return None


def parse_ranges(text: str) -> list[range] | None:
    """The ranges in `7`, `5-19:2` or `17-19:1,5`, as they are written."""
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        if match is None:
            return None
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return ranges


def ascending(ranges: list[range] | None) -> Indices | None:
    """None unless the ranges ascend. Schedulers never write ranges that overlap, and merging long ones is slow."""
    if not ranges or not all(ranges) or any(later.start <= earlier[-1] for earlier, later in pairwise(ranges)):
        return None
    return Indices.from_ranges(ranges)


def parse_indices(text: str) -> Indices | None:
    return ascending(parse_ranges(text))


def shared(text: str | None) -> str | None:
    """For a value that many jobs have: all of them get one string."""
    return intern(text) if text else None


def date_argument(seconds: float) -> str:
    """POSIX's form for `qsub -a` and the like, which read it in the zone that TZ names: run them in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y%m%d%H%M.%S")


def clock(seconds: int) -> str:
    """`HH:MM:SS`, with as many hours as it takes."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def round_up(amount: int, unit: int) -> int:
    """How many whole units cover the amount: a job must never get less than it asked for."""
    return -(-amount // unit)


def batches(ids: Iterable[str], max_count: int | None = None, max_bytes: int = ARGUMENT_BYTES) -> Iterator[list[str]]:
    """The ids in order, in lists that fit one command, whether as arguments or joined into one."""
    batch: list[str] = []
    size = 0
    for each in ids:
        cost = len(each.encode()) + 1
        if batch and (size + cost > max_bytes or len(batch) == max_count):
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += cost
    if batch:
        yield batch
