"""A scheduler's own record of a job, kept whole, and the declaration of its typed fields."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache

from msgspec import Struct

from adapters.model.labels import Label

SEPARATOR = "\0"
"""Joins a record's values. Schedulers print C strings, so no value holds one."""


class Record(Struct, frozen=True, gc=False):
    """A job's keys and values, in order, with repeats. The values are one string, to keep a large listing small."""

    scheduler: str
    """The `kind` of the scheduler that printed it."""
    keys: tuple[str, ...]
    packed_values: str
    restricted: bool = False
    """Its reader is not the job's owner, so `NativeSpec.open` shows only the public keys."""

    @classmethod
    def of(cls, scheduler: str, entries: Iterable[tuple[str, str]]) -> "Record":
        pairs = list(entries)
        return cls.from_values(scheduler, tuple([key for key, _ in pairs]), [value for _, value in pairs])

    @classmethod
    def from_values(cls, scheduler: str, keys: tuple[str, ...], values: Collection[str]) -> "Record":
        """As `of`, and quicker where the keys and the values are at hand apart."""
        packed = SEPARATOR.join(values)
        if packed.count(SEPARATOR) >= len(values):
            packed = SEPARATOR.join([value.replace(SEPARATOR, "\ufffd") for value in values])
        return cls(scheduler, _interned(keys), packed)

    def get(self, key: str) -> str | None:
        """The first raw value under `key`. It ignores `restricted`, so it is for adapters only."""
        return self.packed_values.split(SEPARATOR)[self.keys.index(key)] if key in self.keys else None

    def without(self, keys: frozenset[str]) -> "Record":
        """The same record, with these keys unset."""
        pairs = zip(self.keys, self.packed_values.split(SEPARATOR), strict=False)
        packed = SEPARATOR.join(["" if key in keys else value for key, value in pairs])
        return Record(self.scheduler, self.keys, packed, self.restricted)


@lru_cache(maxsize=4096)
def _interned(keys: tuple[str, ...]) -> tuple[str, ...]:
    return keys


@lru_cache(maxsize=4096)
def loose(key: str) -> str:
    """Normalises a key for matching with the settings. Slurm's manuals have `AdminComment` and `admin_comment`."""
    return key.casefold().replace("_", "").replace("-", "")


class ValueType(Enum):
    """A native field's GraphQL type. DATE_TIME values are seconds since the epoch."""

    STRING = "String"
    INT = "Int"
    BIG_INT = "BigInt"
    FLOAT = "Float"
    BOOLEAN = "Boolean"
    DATE_TIME = "DateTime"


BOUNDS = {ValueType.INT: 2**31, ValueType.BIG_INT: 2**53, ValueType.FLOAT: math.inf, ValueType.DATE_TIME: 2**37}
"""A number fits its type only if its absolute value is below this."""


@dataclass(frozen=True, slots=True)
class NativeField:
    name: str
    """In camelCase. If two schedulers give one name different types, a query that selects both needs an alias."""
    key: str | tuple[str, ...]
    """The attribute that it is read from; of several, the first that is set."""
    type: ValueType
    description: str
    convert: Callable[[str], object] = str
    """Turns the text into a value of `type`. None, or a ValueError, gives null."""
    repeated: bool = False
    """A list, with one entry for each time that the key occurs."""

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key


@dataclass(frozen=True)
class NativeSpec:
    """Declares a scheduler's GraphQL type, and which keys of its records are public."""

    type_name: str
    description: str
    fields: tuple[NativeField, ...]
    is_public: Callable[[str], bool]
    """The allow-list: whether a key may be shown to someone other than the job's owner."""
    is_unset: Callable[[str, str], bool] = field(default=lambda _key, value: not value)
    """Whether this value, under this key, is the scheduler's way to say that there is none."""
    parse_time: Callable[[str], float | None] = float
    """Reads a time as the scheduler writes it, for a site's own DateTime fields."""
    labels: Mapping[str, Label] = field(default_factory=dict)
    """How the common keys of its jobs, queues and nodes are shown."""
    name_keys: frozenset[str] = frozenset()
    """Public keys that hold the job's name. They are hidden whenever that is."""
    reason_key: str | None = None
    """A public key that says why the job waits. Others see its value only if `is_fixed_reason`."""
    is_fixed_reason: Callable[[str], bool] = field(default=lambda _text: False)
    """Whether a reason's whole text is in the adapter's table of reasons. Any other text may quote the job's data."""

    def shows(self, key: str, restricted: bool) -> bool:
        return not restricted or self.is_public(key)

    def absence_test(self, key: str, restricted: bool) -> Callable[[str, str], bool]:
        """Returns the test of whether a value counts as absent, for a key that this reader is shown."""
        return self._is_unset_or_free_text if restricted and key == self.reason_key else self.is_unset

    def _is_unset_or_free_text(self, key: str, value: str) -> bool:
        return self.is_unset(key, value) or not self.is_fixed_reason(value)

    def open(self, record: Record) -> "OpenRecord":
        return OpenRecord(self, record)


class OpenRecord(Struct, frozen=True, gc=False):
    """The entries of a record that are set, and that its reader may see."""

    spec: NativeSpec
    record: Record

    def get(self, key: str) -> str | None:
        spec, record = self.spec, self.record
        value = record.get(key) if spec.shows(key, record.restricted) else None
        return None if value is None or spec.absence_test(key, record.restricted)(key, value) else value

    def entries(self) -> list[tuple[str, str]]:
        spec, record = self.spec, self.record
        pairs = zip(record.keys, record.packed_values.split(SEPARATOR), strict=False)
        if not record.restricted:
            return [(key, text) for key, text in pairs if not spec.is_unset(key, text)]
        return [
            (key, text) for key, text in pairs if spec.is_public(key) and not spec.absence_test(key, True)(key, text)
        ]
