"""A site's own fields, read from the attributes that the viewer may see."""

import logging
import math
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache

from adapters.cluster.settings import CustomFieldSettings
from adapters.model.job import Job
from adapters.model.native import NativeSpec, loose
from adapters.schedulers.registry import SCHEDULERS
from adapters.schedulers.units import parse_duration, parse_size

log = logging.getLogger(__name__)

Value = str | int | float | bool

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)
_AMOUNT = re.compile(
    r"(\d+(?:\.\d+)?)\s*(?:(s)(?:ec(?:ond(?:s|\(s\))?)?)?|(m)(?:in(?:utes?)?)?|(h)(?:ours?)?|(d)(?:ays?)?)?"
)
_UNIT_SECONDS = {None: 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _within(number: float | None, bits: int) -> int:
    if number is None or abs(number) >= 2**bits:
        raise ValueError
    return int(number)


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _seconds(text: str) -> int:
    if not (match := _AMOUNT.fullmatch(text.lower())):
        return _within(parse_duration(text), 53)
    return _within(float(match[1]) * _UNIT_SECONDS[next(filter(None, match.groups()[1:]), None)], 53)


def _time(text: str, spec: NativeSpec) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    return _within(moment.timestamp() if moment and moment.tzinfo else spec.parse_time(text), 37)


_CONVERTERS: dict[str, Callable[[str], Value]] = {
    "Int": lambda text: _within(int(text), 31),
    "Float": _float,
    "Boolean": lambda text: _BOOLEANS[text.lower()],
    "Bytes": lambda text: _within(parse_size(text), 53),
    "Seconds": _seconds,
}


@lru_cache(maxsize=1024)
def _spelt_as_in(keys: tuple[str, ...], key: str) -> str:
    return key if key in keys else next((each for each in keys if loose(each) == loose(key)), key)


class CustomField:
    def __init__(self, name: str, settings: CustomFieldSettings) -> None:
        self.name = name
        self.settings = settings
        self._warned_for: set[str] = set()

    def read(self, job: Job) -> Value | None:
        if job.record is None:
            return None
        settings, kind = self.settings, job.record.scheduler
        key = settings.from_cluster.get(job.cluster) or settings.from_scheduler.get(kind)
        spec = SCHEDULERS[kind].native
        text = spec.open(job.record).get(_spelt_as_in(job.record.keys, key)) if key else None
        if text is not None and settings.pattern:
            match = settings.pattern.search(text)
            text = match[1] if match else None
        if not text or settings.type == "String":
            return text or None
        try:
            return (
                _time(text.strip(), spec) if settings.type == "DateTime" else _CONVERTERS[settings.type](text.strip())
            )
        except (ValueError, KeyError, OverflowError):
            if job.cluster not in self._warned_for:
                self._warned_for.add(job.cluster)
                log.warning(
                    "%s: custom field %s is null where %s is not a %s, as in job %s. This is said only once.",
                    *(job.cluster, self.name, key, settings.type, job.native_id),
                )
            return None


def custom_fields(settings: Mapping[str, CustomFieldSettings]) -> dict[str, CustomField]:
    return {name: CustomField(name, each) for name, each in settings.items()}
