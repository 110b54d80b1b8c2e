"""Reads a scheduler's records quickly, by learning their layouts.

A record's layout is its text less its values. A long queue has few layouts, and one regular expression takes all of a
record's values several times faster than a parser does. The parser still decides what the text means: a layout is
learnt by having it read a record whose values are numbered, and it reads each record that fits no layout.

The expression skips the text between values by its length, since `re` compares text a character at a time. The values
are then put back into the layout, and the result must be the record.
"""

import re
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from msgspec import Struct

from adapters.model.native import SEPARATOR

Entries = list[tuple[str, str]]
Keys = tuple[str, ...]
Flat = tuple[Keys, Sequence[str]]
"""A record's keys and their values, in order and with repeats. No value holds a SEPARATOR."""

# Learning a layout costs about as much as parsing so many records, so a rare one is not worth it.
MISSES_BEFORE_LEARNING = 32
_LONGEST_LEARNT = 1 << 15
# A layout takes about ten bytes for each of its record's.
_MOST_BYTES_LEARNT = 1 << 21
_MOST_TRIED = 16
_MOST_COUNTED = 8192
_NUMBERED = "\ue000"


class _Layout(Struct, frozen=True):
    pattern: re.Pattern[str]
    parts: list[str]
    """The text before, between and after the values, with a place for each value."""
    keys: Keys
    in_order: Callable[[Sequence[str]], Sequence[str]] | None
    """Puts the groups in the order of the keys, where that differs."""


class Layouts:
    """The layouts of one format. Threads may share it: at worst, two of them learn the same layout."""

    def __init__(
        self, parse: Callable[[bytes], Entries | None], value: str, ends: Sequence[str], mark: bytes, odd: bytes
    ) -> None:
        """`parse` gives None for a malformed record. It must hand on any value as it is, unless that has `odd` bytes.

        The pattern `value` finds a value in one of its groups, or text to pass over in none. `ends` has, for each
        group, the characters that end such a value. `mark` is a byte that is in no value, and whose count tells most
        layouts apart.
        """
        self._parse, self._value, self._ends, self._mark = parse, re.compile(value), ends, mark
        self._ordinary = bytes(set(range(256)).difference(mark, odd))
        self._known: dict[bytes, tuple[_Layout, ...]] = {}
        self._misses: dict[int, int] = {}
        self._bytes_learnt = 0

    def match(self, data: bytes) -> Flat | None:
        """None unless the record has a known layout."""
        if layouts := self._known.get(data.translate(None, self._ordinary)):
            text = data.decode("utf-8", "replace")
            for layout in layouts:
                if found := layout.pattern.fullmatch(text):
                    parts = layout.parts.copy()
                    parts[1::2] = values = found.groups()
                    if "".join(parts) == text:
                        return layout.keys, layout.in_order((*values, "")) if layout.in_order else values
        return None

    def parse(self, data: bytes) -> Flat | None:
        """For a record that `match` did not know."""
        entries = self._parse(data)
        if entries is None:
            return None
        keys = tuple([key for key, _ in entries])
        if len(data) <= _LONGEST_LEARNT and self._is_due(keys):
            self._learn(data)
        return keys, [value.replace(SEPARATOR, "\ufffd") for _, value in entries]

    def _is_due(self, keys: Keys) -> bool:
        if len(self._misses) > _MOST_COUNTED:
            self._misses = {}
        digest = hash(keys)
        misses = self._misses[digest] = (self._misses.get(digest, 0) + 1) % MISSES_BEFORE_LEARNING
        return misses == 0

    def _learn(self, data: bytes) -> None:
        marks = data.translate(None, self._ordinary)
        if marks.strip(self._mark):
            return
        text, at = data.decode(errors="replace"), 0
        pattern, numbered, places = "", list[str](), {}
        for place, found in enumerate(each for each in self._value.finditer(text) if each.lastindex):
            group = found.lastindex or 0
            before, at, number = text[at : found.start(group)], found.end(group), f"{_NUMBERED}{place}"
            pattern += f".{{{len(before)}}}+([^{re.escape(self._ends[group - 1])}]*+)"
            numbered += before, number
            places[number] = place
        numbered.append(text[at:])
        entries = self._parse("".join(numbered).encode()) or []
        if len(places) < 2 or sorted(value for _, value in entries if value) != sorted(places):
            return
        keys, order = tuple(key for key, _ in entries), [places.get(value, -1) for _, value in entries]
        # The place -1 is for entries that have none for a value, such as `<a/>`.
        in_order = None if order == list(places.values()) else itemgetter(*order)
        layout = _Layout(re.compile(f"{pattern}.{{{len(text) - at}}}+", re.DOTALL), numbered, keys, in_order)
        if self._bytes_learnt > _MOST_BYTES_LEARNT:
            self._known, self._bytes_learnt = {}, 0
            # `re` keeps the latest patterns too.
            re.purge()
        self._known[marks] = (layout, *self._known.get(marks, ()))[:_MOST_TRIED]
        self._bytes_learnt += len(data)


def taking(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """As `itemgetter`, which gives no sequence for fewer than two places."""
    return itemgetter(*places) if len(places) > 1 else lambda values: tuple(values[at] for at in places)


def picking(keys: Keys, wanted: Sequence[str], *, first: bool = False) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Takes each wanted key's last value, or its first. Add a None to the values, for keys that the record lacks."""
    numbered = list(enumerate(keys))
    places = {key: at for at, key in (reversed(numbered) if first else numbered)}
    return taking([places.get(key, -1) for key in wanted])
