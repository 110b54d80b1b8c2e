"""A site's own fields, read from the attributes that the viewer may see."""

import asyncio
import logging
import math
import re
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, Generic, TypeVar

from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.lists.fields import RECORD_COST, Field, Shown, Value
from adapters.cluster.lists.patterns import Pattern, SlowTextError, TooSlowError
from adapters.cluster.settings import CustomFieldSettings
from adapters.model.job import Job
from adapters.model.native import BOUNDS, NativeSpec, ValueType, loose
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.units import DAY_SECONDS, HOUR_SECONDS
from adapters.schedulers.common.units import parse_duration, parse_size
from adapters.schedulers.registry import SCHEDULERS

log = logging.getLogger(__name__)

T = TypeVar("T")

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)
_AMOUNT = re.compile(
    r"(\d+(?:\.\d+)?)\s*(?:(s)(?:ec(?:ond(?:s|\(s\))?)?)?|(m)(?:in(?:utes?)?)?|(h)(?:ours?)?|(d)(?:ays?)?)?"
)
_UNIT_SECONDS = {None: 1, "s": 1, "m": 60, "h": HOUR_SECONDS, "d": DAY_SECONDS}
_PATTERN_THREADS = ThreadPoolExecutor(4, "hpcql-patterns")
"""Apart from the event loop's default threads, which parse the schedulers' replies and must not wait for a pattern."""


def _within(number: float | None, value_type: ValueType) -> int:
    if number is None or abs(number) >= BOUNDS[value_type]:
        raise ValueError
    return int(number)


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _seconds(text: str) -> int:
    if not (match := _AMOUNT.fullmatch(text.lower())):
        return _within(parse_duration(text), ValueType.BIG_INT)
    return _within(float(match[1]) * _UNIT_SECONDS[next(filter(None, match.groups()[1:]), None)], ValueType.BIG_INT)


def _time(text: str, spec: NativeSpec) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    return _within(moment.timestamp() if moment and moment.tzinfo else spec.parse_time(text), ValueType.DATE_TIME)


_CONVERTERS: dict[str, Callable[[str], Value]] = {
    "Int": lambda text: _within(int(text), ValueType.INT),
    "Float": _float,
    "Boolean": lambda text: _BOOLEANS[text.lower()],
    "Bytes": lambda text: _within(parse_size(text), ValueType.BIG_INT),
    "Seconds": _seconds,
}


@lru_cache(maxsize=1024)
def _matching_key(keys: tuple[str, ...], key: str) -> str:
    return key if key in keys else next((each for each in keys if loose(each) == loose(key)), key)


@dataclass(frozen=True, slots=True)
class OffLoop(Generic[T]):
    """Work that runs patterns, in another thread. It starts when it is awaited, so a plan may drop it unused."""

    work: Callable[[], T]

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(_PATTERN_THREADS.submit(self.work)).__await__()

    def __str__(self) -> str:
        """GraphQL's String accepts any object's text, so a planned field would otherwise serve this as its value."""
        raise TypeError("The work has not been awaited.")


def undecided(cluster: str, count: int) -> Problem:
    """The problem of a list whose filter could not be applied to some jobs."""
    message = (
        f"The filter on `custom` left out {count:,} of the jobs unjudged, since the site's pattern takes too long on "
        "their text. Its administrator can simplify the pattern."
    )
    return Problem(ProblemCode.LIMIT_EXCEEDED, message, "filter.custom").on(cluster)


def taken_as_null(count: int, argument: str) -> Problem:
    """The problem of an order or of totals whose custom field could not be worked out for some jobs."""
    message = (
        f"`{argument}` takes `custom` as null for {count:,} of the jobs, since the site's pattern takes too long on "
        "their text. Its administrator can simplify the pattern."
    )
    return Problem(ProblemCode.LIMIT_EXCEEDED, message, argument)


def is_undecided(fields: Iterable[Field], job: Job) -> bool:
    """Whether the site's pattern takes too long for one of these fields of the job. It belongs within `OffLoop`."""
    try:
        for field in fields:
            if field.has_pattern:
                field.read(job)
    except ProblemError:
        return True
    return False


def value_type_of(settings: CustomFieldSettings) -> ValueType:
    return ValueType.BIG_INT if settings.type in ("Bytes", "Seconds") else ValueType(settings.type)


class CustomField:
    def __init__(self, name: str, settings: CustomFieldSettings, clock: Clock) -> None:
        self.name = name
        self.settings = settings
        self._pattern = Pattern(settings.pattern, clock) if settings.pattern else None
        self._sources: dict[str, tuple[str | None, NativeSpec]] = {}
        """By cluster: the attribute to read, and how its scheduler's records are read."""
        self._warned_for: set[tuple[str, str]] = set()
        self.field = Field(
            f"custom.{name}", value_type_of(settings), self.read, Shown.SOMETIMES, RECORD_COST, bool(self._pattern)
        )

    def read_soon(self, job: Job) -> Value | OffLoop[Value | None] | None:
        """The value if it is quick to find, or else an awaitable of it. For the event loop. Raises as `read` does."""
        try:
            return self._read(job, Pattern.search_quickly)
        except SlowTextError:
            return OffLoop(lambda: self.read(job))

    def read(self, job: Job) -> Value | None:
        """Raises if the pattern takes too long on this job's text. A field with a pattern is read within `OffLoop`."""
        return self._read(job, Pattern.search)

    def _read(self, job: Job, search: Callable[[Pattern, str, str | None], str]) -> Value | None:
        if job.record is None:
            return None
        settings = self.settings
        if job.cluster not in self._sources:
            kind = job.record.scheduler
            key = settings.from_cluster.get(job.cluster) or settings.from_scheduler.get(kind)
            self._sources[job.cluster] = key, SCHEDULERS[kind].native
        key, spec = self._sources[job.cluster]
        text = spec.open(job.record).get(_matching_key(job.record.keys, key)) if key else None
        if text is not None and self._pattern:
            try:
                text = search(self._pattern, text, job.owner)
            except TooSlowError:
                self._warn_once(job, f"is an error where its pattern takes too long on {key}")
                message = (
                    f"The site's pattern takes too long on the {key} of this job, or of its owner's other jobs. "
                    f"Shorten that text, or simplify the pattern under [custom_fields.{self.name}]."
                )
                raise ProblemError(Problem(ProblemCode.LIMIT_EXCEEDED, message).on(job.cluster)) from None
        if not text or settings.type == "String":
            return text or None
        try:
            return (
                _time(text.strip(), spec) if settings.type == "DateTime" else _CONVERTERS[settings.type](text.strip())
            )
        except (ValueError, KeyError, OverflowError):
            self._warn_once(job, f"is null where {key} is not a {settings.type}")
            return None

    def _warn_once(self, job: Job, fault: str) -> None:
        if (job.cluster, fault) not in self._warned_for:
            self._warned_for.add((job.cluster, fault))
            log.warning(
                "%s: custom field %s %s, as in job %s. This is said only once.",
                *(job.cluster, self.name, fault, job.native_id),
            )
