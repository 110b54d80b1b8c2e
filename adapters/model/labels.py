"""How a scheduler's keys and values are shown to people."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from adapters.model.units import DAY_SECONDS, HOUR_SECONDS

Parse = Callable[[str], float | None]

_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_TIME_UNITS = (("d", DAY_SECONDS), ("h", HOUR_SECONDS), ("min", 60), ("s", 1))


@dataclass(frozen=True, slots=True)
class Label:
    text: str
    parse: Parse | None = None
    """Reads the value as a number, which `write` then formats."""
    write: Callable[[float], str] = str

    def display(self, value: str) -> str:
        """Formats the value. One that cannot be parsed, such as the duration `UNLIMITED`, stays as it is."""
        try:
            number = self.parse(value) if self.parse else None
            return value if number is None or number < 0 else self.write(number)
        except (ValueError, OverflowError, OSError):
            return value


def plain_labels(texts: dict[str, str]) -> dict[str, Label]:
    return {key: Label(text) for key, text in texts.items()}


def time_labels(parse: Parse, texts: dict[str, str]) -> dict[str, Label]:
    """`parse` gives seconds since the epoch."""
    return {key: Label(text, parse, write_time) for key, text in texts.items()}


def size_labels(parse: Parse, texts: dict[str, str]) -> dict[str, Label]:
    """`parse` gives bytes."""
    return {key: Label(text, parse, write_size) for key, text in texts.items()}


def duration_labels(parse: Parse, texts: dict[str, str]) -> dict[str, Label]:
    """`parse` gives seconds."""
    return {key: Label(text, parse, write_duration) for key, text in texts.items()}


def write_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def write_size(size: float) -> str:
    """Formats bytes, as in `1.5 GiB`."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_SIZE_UNITS) - 1)
    return f"{round(size / 1024**power, 2):g} {_SIZE_UNITS[power]}"


def write_duration(seconds: float) -> str:
    """Formats seconds, as in `1 d 2 h 30 s`. Only a duration under a minute keeps its fraction."""
    if seconds < 60:
        return f"{round(seconds, 3):g} s"
    parts, rest = [], int(seconds)
    for unit, length in _TIME_UNITS:
        count, rest = divmod(rest, length)
        if count:
            parts.append(f"{count} {unit}")
    return " ".join(parts)
