"""LSF's numbers, durations, sizes, host lists and times. Each reader gives None for text that it does not know.

Its times have no zone (commands run under TZ=UTC), and usually no year or seconds.
"""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache

from adapters.schedulers.common.units import MONTHS, parse_duration, parse_size

Fields = dict[str, str]
"""One job, under the names of `bjobs -o` in capitals, whichever command it was read from."""
_MINUTES = re.compile(r"(\d{1,9}(?:\.\d{1,6})?)(?:/\S+| ?min.*)?", re.ASCII)

DAY = 86400
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_HOUR = r"(?P<hour>\d\d?):"
_MINUTES_AND_SECONDS = re.compile(r"([0-5]\d)(?::([0-5]\d))?", re.ASCII)
# The letter at the end says how a projection was made, and stays after the job has ended (LSF 10.1).
_IN_WORDS = re.compile(
    rf"(?:(?P<weekday>{'|'.join(_WEEKDAYS)}) ?)?(?P<month>{'|'.join(MONTHS)}) *(?P<day>\d\d?) ?{_HOUR}"
    r"(?: (?P<year>\d{4}))?(?: [A-Z])?",
    re.ASCII,
)
_IN_DIGITS = re.compile(rf"(?:(?P<year>\d{{4}})/)?(?P<month>\d\d)/(?P<day>\d\d)-{_HOUR}", re.ASCII)
# 29 February is at most eight years away.
_YEARS_SEARCHED = 9


@lru_cache(maxsize=4096)
def count(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


@lru_cache(maxsize=1 << 14)
def seconds(text: str) -> int | None:
    """`79 second(s)`, `0.1 seconds`, or `08:38:26` where the site has set LSB_HMS_TIME_FORMAT."""
    return parse_duration(text.partition(" ")[0])


@lru_cache(maxsize=4096)
def limit_seconds(text: str) -> int | None:
    """Minutes, as in `20.0`, `3.0/hostA` and `20.0 min of hostA`; or `240:00:00`."""
    if match := _MINUTES.fullmatch(text):
        return round(float(match[1]) * 60)
    return parse_duration(text) if text.count(":") == 2 else None


@lru_cache(maxsize=1 << 14)
def size(text: str) -> int | None:
    """A number alone is not read: its unit differs between versions, and with the site's LSF_UNIT_FOR_LIMITS."""
    return parse_size(text) if text[-1:].isalpha() else None


@lru_cache(maxsize=4096)
def hosts(text: str) -> tuple[tuple[str, ...], int]:
    """The names, each once, and the number of slots in `a:a:b` or `2*a:b`."""
    names: dict[str, None] = {}
    slots = 0
    for entry in text.split(":"):
        times, _, name = entry.strip().rpartition("*")
        if name not in ("", "-"):
            names[name] = None
            slots += count(times) or 1
    return tuple(names), slots


def past_time(text: str, now: float | None = None) -> float | None:
    """Something that has happened: in the latest year that does not put it in the future."""
    return _moment(text, _day(now), coming=False) if text else None


def planned_time(text: str, now: float | None = None) -> float | None:
    """A plan or an estimate: in the coming year, unless it passed within the last two months."""
    return _moment(text, _day(now), coming=True) if text else None


def finish_time(text: str) -> float | None:
    """`bjobs -o` marks a projection with a letter, which it may keep for the hour that the job stays listed."""
    return planned_time(text) if text[-1:].isalpha() else past_time(text)


def window(since: float, until: float) -> str:
    """The value of `-C`, which counts whole minutes."""
    return ",".join(time.strftime("%Y/%m/%d/%H:%M", time.gmtime(max(each, DAY))) for each in (since, until + 60))


def _day(now: float | None) -> int:
    """Native fields are read apart from their cluster, so the gateway's clock gives them their year."""
    return int(time.time() if now is None else now) // DAY


def _moment(text: str, today: int, *, coming: bool) -> float | None:
    """A queue has too many times to keep each, but few hours, and an hour has few seconds."""
    until_hour, _, rest = text.partition(":")
    past_the_hour, after = _past_the_hour(rest)
    start = _start_of_hour(until_hour, after, today, coming)
    return None if start is None or past_the_hour is None else start + past_the_hour


@lru_cache(maxsize=8192)
def _past_the_hour(text: str) -> tuple[int | None, str]:
    """The seconds that `26:40 2026` begins with, and what follows them."""
    match = _MINUTES_AND_SECONDS.match(text)
    return (int(match[1]) * 60 + int(match[2] or 0), text[match.end() :]) if match else (None, "")


@lru_cache(maxsize=4096)
def _start_of_hour(until_hour: str, after: str, today: int, coming: bool) -> float | None:
    text, weekday = f"{until_hour}:{after}".strip(), None
    if match := _IN_WORDS.fullmatch(text):
        weekday, month, day, hour, year = match.groups()
    elif match := _IN_DIGITS.fullmatch(text):
        year, month, day, hour = match.groups()
    else:
        return None
    rest = (int(month) if month.isdigit() else MONTHS.index(month) + 1, int(day), int(hour))
    if year:
        stated = _date(int(year), rest)
        return stated.timestamp() if stated else None
    # A day of slack allows for a cluster's clock that is ahead of the gateway's.
    bound = datetime.fromtimestamp((today - 60 if coming else today + 2) * DAY, UTC)
    step = 1 if coming else -1
    dates = (_date(bound.year + step * years, rest) for years in range(_YEARS_SEARCHED))
    possible = [date for date in dates if date and (date >= bound) == coming]
    on_the_weekday = [date for date in possible if _WEEKDAYS[date.weekday()] == weekday]
    return next((date.timestamp() for date in on_the_weekday or possible), None)


def _date(year: int, rest: tuple[int, int, int]) -> datetime | None:
    try:
        return datetime(year, *rest, tzinfo=UTC)
    except ValueError:
        return None
