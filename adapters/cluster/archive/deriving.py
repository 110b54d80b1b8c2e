"""Works out derived columns, such as native and custom fields, from the stored jobs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from adapters.cluster.archive.columns import Derived
from adapters.cluster.archive.database import Transaction
from adapters.cluster.archive.engine import Row, SqlType, Values
from adapters.cluster.archive.rows import (
    LONGEST_TEXT,
    POINTER,
    STORED_SEPARATOR,
    Decoder,
    Layout,
    long_records,
    storable,
    unpacked,
)
from adapters.model.job import Job, JobState
from adapters.model.native import Record, loose
from adapters.model.problem import ProblemError
from adapters.model.units import DAY_SECONDS

ROWS_A_STEP = 32_768
LONG_RECORDS_AT_ONCE = 100
SHARED = "cluster, owner, name_is_private, layout"
"""Rows that agree in these, and in the attributes that a column reads, have one value, which is worked out once."""


@dataclass(frozen=True, slots=True)
class Needs:
    """The derived columns that a question uses, and SQL for the rows that it may use them on."""

    columns: Collection[Derived]
    where: str = "TRUE"
    parameters: Sequence[object] = ()


class Deriving:
    """The steps that give one question what it needs. Each runs in a transaction of its own."""

    def __init__(self, needs: Needs, now: float) -> None:
        self._needs = needs
        self._columns = set(needs.columns)
        self._day = int(now // DAY_SECONDS)
        outdated = (
            f"{each.stamp} IS NULL OR {each.stamp} NOT IN ({each.version}, {self._fault_stamp(each)})"
            for each in self._columns
        )
        self._lacks = f"({needs.where}) AND ({' OR '.join(outdated)})"

    def _fault_stamp(self, column: Derived) -> int:
        """It holds for a day. A pattern also gives up on harmless text while its owner's other jobs are slow."""
        return -column.version - self._day - 1

    def missing(self, transaction: Transaction) -> list[Derived]:
        present = {name for (name,) in transaction.rows("SELECT name FROM derived_columns")}
        return [column for column in self._columns if column.name not in present]

    def create(self, transaction: Transaction) -> None:
        if transaction.dialect == "postgresql":
            # While this waits for the questions that are under way, it holds up all later ones.
            transaction.rows("SET LOCAL lock_timeout = '3s'")
        for column in self.missing(transaction):
            transaction.rows(f"ALTER TABLE jobs ADD {column.name} {column.type.declaration(transaction.dialect)}")
            transaction.rows(f"ALTER TABLE jobs ADD {column.stamp} BIGINT")
            transaction.rows("INSERT INTO derived_columns VALUES ($1)", [column.name])

    def steps_left(self, transaction: Transaction) -> list[int]:
        """The first row id of each step that has rows without a value."""
        sql = f"SELECT DISTINCT row_id - row_id % {ROWS_A_STEP} FROM jobs WHERE {self._lacks} ORDER BY 1"
        return [first for (first,) in transaction.rows(sql, self._needs.parameters)]

    def work_out(self, first: int, transaction: Transaction) -> Values:
        rows = f"FROM jobs WHERE row_id BETWEEN {first} AND {first + ROWS_A_STEP - 1} AND {self._lacks}"
        layouts, picked = self._picking(transaction, rows)
        groups = transaction.rows(
            f"SELECT {SHARED}, {picked}, min(native_id), array_agg(row_id) {rows} GROUP BY 1, 2, 3, 4, 5",
            self._needs.parameters,
        )
        columns = list(self._columns)
        read: list[list[Any]] = [[None] * len(groups) for _ in columns]
        stamps = [[column.version] * len(groups) for column in columns]
        for at, job in enumerate(_jobs(transaction, groups, layouts)):
            for column, its_values, its_stamps in zip(columns, read, stamps, strict=True):
                transaction.raise_if_stopped()
                try:
                    value = column.read(job)
                    its_values[at] = value[:LONGEST_TEXT] if isinstance(value, str) else value
                except ProblemError:
                    its_stamps[at] = self._fault_stamp(column)
        sizes = [len(group[-1]) for group in groups]

        def for_each_row(values: list[Any]) -> list[Any]:
            return list(chain.from_iterable(map(repeat, values, sizes)))

        values = {"row_id": (SqlType.INTEGER, [row_id for group in groups for row_id in group[-1]])}
        for column, its_values, its_stamps in zip(columns, read, stamps, strict=True):
            values[column.name] = column.type, for_each_row(storable(column.type, its_values))
            values[column.stamp] = SqlType.INTEGER, for_each_row(its_stamps)
        return values

    def _picking(self, transaction: Transaction, rows: str) -> tuple[dict[int, Layout], str]:
        """SQL that cuts a record down to the attributes that the columns read, and what each layout then is."""
        wanted = {key for column in self._columns for key in column.keys}
        decoder, layouts = Decoder(transaction), {}
        by_places: dict[tuple[int, ...], list[int]] = {}
        for (number,) in transaction.rows(
            f"SELECT DISTINCT layout {rows} AND layout IS NOT NULL", self._needs.parameters
        ):
            scheduler, keys = decoder.layout(number)
            if places := tuple(at for at, key in enumerate(keys) if loose(key) in wanted):
                layouts[number] = scheduler, tuple(keys[at] for at in places)
                by_places.setdefault(places, []).append(number)
        separator = f"chr({ord(STORED_SEPARATOR)})"
        cases = [
            f"WHEN layout IN ({', '.join(map(str, numbers))}) THEN "
            + f" || {separator} || ".join(f"split_part(record, {separator}, {at + 1})" for at in places)
            for places, numbers in by_places.items()
        ]
        return layouts, f"CASE WHEN starts_with(record, '{POINTER}') THEN record {' '.join(cases)} END"

    def store(self, values: Values, transaction: Transaction) -> None:
        """A row never changes under its id, so its values hold even if it was read in an earlier transaction."""
        if values["row_id"][1]:
            transaction.update("jobs", "row_id", values)


def _jobs(transaction: Transaction, groups: Sequence[Row], layouts: Mapping[int, Layout]) -> Iterator[Job]:
    """For each group of rows, a job that has only what they share."""
    decoder = Decoder(transaction)
    for start in range(0, len(groups), LONG_RECORDS_AT_ONCE):
        some = groups[start : start + LONG_RECORDS_AT_ONCE]
        pointers = [group[4] for group in some if group[4] and group[4].startswith(POINTER)]
        whole = long_records(transaction, pointers) if pointers else {}
        for cluster, owner, name_is_private, layout, texts, native_id, _ in some:
            if texts in whole:
                record: Record | None = Record(*decoder.layout(layout), unpacked(whole[texts]))
            else:
                record = None if texts is None else Record(*layouts[layout], unpacked(texts))
            shared = {"cluster": cluster, "owner": owner, "name_is_private": name_is_private}
            yield Job(number="", native_id=native_id, state=JobState.FINISHED, record=record, **shared)
