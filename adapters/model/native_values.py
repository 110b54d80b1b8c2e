"""Reads the values of typed native fields from a record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from adapters.model.native import BOUNDS, SEPARATOR, NativeField, NativeSpec, Record

CACHED_LAYOUTS = 64
CACHED_RECORDS = 12_000
"""A few more than the longest page has."""
CACHED_RECORD_SIZE = 1500
"""The most that a cached record may count: its characters, and `VALUE_SIZE` for each value that is read."""
VALUE_SIZE = 64


@cache
def _converter(field: NativeField) -> Callable[[str], object]:
    read, high = field.convert, BOUNDS.get(field.type)
    low = high and -high

    def convert(text: str) -> object:
        """A value that does not fit its type becomes null. Its text is still in `attributes`."""
        try:
            value: Any = read(text)
        except (ValueError, OverflowError):
            return None
        return value if high is None or value is None or low < value < high else None

    return convert


_Place = tuple[int, str, int, Callable[[str, str], bool], Callable[[str], object] | None]
"""Which field a value is for, its key, its position in the record, its absence test, and its converter if any."""


@dataclass(frozen=True, slots=True, eq=False)
class _Layout:
    """Where some fields' values are, in the records that have one particular tuple of keys."""

    single: list[_Place]
    """A field's keys come in reverse, so the first that is set is the last to be written."""
    repeated: list[_Place]
    end: int
    """How many of a record's values must be unpacked to reach them all."""
    nulls: list[Any]
    longest_cached: int


def _layout(spec: NativeSpec, fields: Sequence[NativeField], present: tuple[str, ...], restricted: bool) -> _Layout:
    single: list[_Place] = []
    repeated: list[_Place] = []
    for slot, field in enumerate(fields):
        keys = [key for key in field.keys if spec.shows(key, restricted)]
        if field.repeated:
            places, found = repeated, [(key, at) for at, key in enumerate(present) if key in keys]
        else:
            places, found = single, [(key, present.index(key)) for key in reversed(keys) if key in present]
        convert = None if field.convert is str else _converter(field)
        places += [(slot, key, at, spec.absence_test(key, restricted), convert) for key, at in found]
    end = 1 + max((at for _, _, at, _, _ in single + repeated), default=0)
    longest_cached = CACHED_RECORD_SIZE - VALUE_SIZE * (len(fields) + len(repeated))
    return _Layout(single, repeated, end, [None] * len(fields), longest_cached)


def values_reader(
    spec: NativeSpec, fields: Sequence[NativeField], *, is_cached: bool = False
) -> Callable[[Record], Sequence[Any]]:
    """Makes a function that reads all these fields at once, since unpacking a record costs more than reading it.

    Like `NativeSpec.open`, it gives only what the record's reader may see. `is_cached` is for pages, which clients
    ask for again and again. A pass over a whole queue would only empty the cache.
    """
    last: tuple[tuple[str, ...] | None, list[_Layout]] = None, []

    @lru_cache(maxsize=CACHED_LAYOUTS)
    def layouts_for(keys: tuple[str, ...]) -> list[_Layout]:
        return [_layout(spec, fields, keys, restricted) for restricted in (False, True)]

    def read(record: Record) -> Sequence[Any]:
        nonlocal last
        # Neighbours in a list mostly share their keys, which are slow to hash.
        keys, layouts = last  # Read once, since another thread may replace it.
        if record.keys is not keys:
            _, layouts = last = record.keys, layouts_for(record.keys)
        layout, packed = layouts[record.restricted], record.packed_values
        return (_cached_values if is_cached and len(packed) <= layout.longest_cached else _values)(layout, packed)

    return read


def _values(layout: _Layout, packed: str) -> Sequence[Any]:
    texts, values = packed.split(SEPARATOR, layout.end), layout.nulls.copy()
    for slot, key, at, is_absent, convert in layout.single:
        if not is_absent(key, text := texts[at]):
            values[slot] = text if convert is None else convert(text)
    for slot, key, at, is_absent, convert in layout.repeated:
        if not is_absent(key, text := texts[at]) and (value := text if convert is None else convert(text)) is not None:
            if values[slot] is None:
                values[slot] = []
            values[slot].append(value)
    return values


_cached_values = lru_cache(maxsize=CACHED_RECORDS)(_values)
"""Its key is a record's whole text, so a job that has changed in any way is read anew."""
