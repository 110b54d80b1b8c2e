"""The hours, days, weeks, months, quarters and years of a time zone."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import cache
from math import floor
from zoneinfo import ZoneInfo, available_timezones

from adapters.model.native import BOUNDS, ValueType
from adapters.model.problem import bad_input

_FIRST, _LAST = 0, BOUNDS[ValueType.DATE_TIME]
"""A scheduler's time outside these bounds is counted at the nearer of them, as no calendar may have it."""


class Period(Enum):
    HOUR = "HOUR"
    DAY = "DAY"
    WEEK = "WEEK"
    MONTH = "MONTH"
    QUARTER = "QUARTER"
    YEAR = "YEAR"


_MONTHS = {Period.MONTH: 1, Period.QUARTER: 3, Period.YEAR: 12}


@cache
def _zone_names() -> frozenset[str]:
    # Some systems keep their own zone under this name, which is not IANA's.
    return frozenset(available_timezones() - {"localtime"})


def zone_named(name: str) -> ZoneInfo:
    """The first call for a zone other than UTC reads a few hundred files, so it belongs in a thread."""
    if name != "UTC" and name not in _zone_names():
        raise bad_input("timeZone", "`timeZone` is not known. Give an IANA name, such as Europe/Paris or UTC.")
    return ZoneInfo(name)


@dataclass(frozen=True, slots=True)
class Periods:
    """A period is known by its start, in seconds since the epoch. It lasts until the next one's."""

    period: Period
    zone: ZoneInfo

    def start(self, moment: float) -> int:
        """The start of the period that holds this moment."""
        second = floor(min(max(moment, _FIRST), _LAST))
        local = datetime.fromtimestamp(second, self.zone)
        if self.period is not Period.HOUR:
            return int(datetime.combine(self._first_day(local.date()), time(), self.zone).timestamp())
        start, offset = second - 60 * local.minute - local.second, local.utcoffset()

        def has_offset(at: int) -> bool:
            return datetime.fromtimestamp(at, self.zone).utcoffset() == offset

        # Where clocks change by half an hour, as on Lord Howe Island, an hour begins at the change.
        return start if has_offset(start) else start + bisect_left(range(start, second), True, key=has_offset)

    def _first_day(self, day: date) -> date:
        if months := _MONTHS.get(self.period):
            return date(day.year, day.month - (day.month - 1) % months, 1)
        return day - timedelta(day.weekday()) if self.period is Period.WEEK else day

    def starts(self, since: float, until: float) -> list[int]:
        """The starts of the periods that hold any moment from `since` to `until`, in order."""
        starts, first = [self.start(until)], self.start(since)
        while starts[-1] > first:
            starts.append(self.start(starts[-1] - 1))
        return starts[::-1]

    def label(self, start: float) -> str:
        """A period's first day. For an hour, RFC 3339 with the zone's offset, which tells a repeated hour apart."""
        local = datetime.fromtimestamp(start, self.zone)
        return local.isoformat().replace("+00:00", "Z") if self.period is Period.HOUR else local.date().isoformat()
