"""Turns jobs into rows of the table `jobs`, and rows back into jobs."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import structs

from adapters.cluster.archive.columns import STORED, Kind
from adapters.cluster.archive.database import Transaction
from adapters.cluster.archive.engine import SqlType, Values
from adapters.cluster.archive.tables import BOOKKEEPING, TABLES
from adapters.cluster.jobs.arrays import size, without_tasks
from adapters.model.job import Job
from adapters.model.native import SEPARATOR, Record
from adapters.model.text import NOT_TEXT

Layout = tuple[str, tuple[str, ...]]
"""A native record's scheduler and keys."""
Entry = tuple[float, Job]
"""A row's identity, and its job."""

JOB_COLUMNS = "body, layout, record"
"""What `Decoder.job` takes."""

STORED_SEPARATOR = "\x1f"
_ESCAPE = "\x1b"
POINTER = f"{_ESCAPE}r"
"""With a row's id after it, it stands for a record that is in `long_records`."""
_PARENT = f"{_ESCAPE}p"
"""Follows a parent's values, which are a task's. DuckDB reads single values of a block only if none in it repeats."""
LONGEST_TEXT = 8000
"""DuckDB reads 2,048 values of a column at once. One array with a long submit line would take all its memory."""
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Job).decode


def _kind(job: Job) -> int:
    if job.array_id is None:
        return 0  # Kind.JOB. Nearly all rows are, and an enum's member is slow to look up.
    if job.is_parent:
        return Kind.PARENT.value
    return Kind.RANGE.value if job.is_range else Kind.TASK.value


@lru_cache(maxsize=4096)
def _layout_id(layout: Layout) -> int:
    return int.from_bytes(hashlib.sha256(_encode(layout)).digest()[:7])


def _texts(jobs: Sequence[Job]) -> tuple[list[str], list[str | None]]:
    """The columns `body` and `record`. Raises UnicodeEncodeError for what no engine could store."""
    records = [_packed(job.record.packed_values, job.is_parent) if job.record else None for job in jobs]
    "".join(filterfalse(str.isascii, filter(None, records))).encode()
    return [_encode(structs.replace(job, record=None)).decode() for job in jobs], records


def without_surrogates(job: Job) -> Job:
    """A scheduler's JSON can spell half a surrogate pair, which is not text."""
    return _decode(storable_text(json.dumps(msgspec.to_builtins(job), ensure_ascii=False)))


def _packed(values: str, is_parent: bool) -> str:
    """PostgreSQL's text cannot hold the NUL that joins a record's values."""
    if STORED_SEPARATOR in values or _ESCAPE in values:
        values = values.replace(_ESCAPE, _ESCAPE + "e").replace(STORED_SEPARATOR, _ESCAPE + "s")
    values = values.replace(SEPARATOR, STORED_SEPARATOR)
    return values + STORED_SEPARATOR + _PARENT if is_parent else values


def unpacked(text: str) -> str:
    text = text.replace(STORED_SEPARATOR, SEPARATOR)
    if _ESCAPE not in text:
        return text
    # Where a record has fewer values than keys, the mark may have been picked out as one.
    text = text.removesuffix(SEPARATOR + _PARENT).replace(_PARENT, "")
    return text.replace(_ESCAPE + "s", STORED_SEPARATOR).replace(_ESCAPE + "e", _ESCAPE)


def storable_text(text: str) -> str:
    """Text as a column holds it: PostgreSQL's cannot have a NUL, and neither engine's half a surrogate pair."""
    return NOT_TEXT.sub("\ufffd", text)


def storable(type: SqlType, values: list[Any]) -> list[Any]:
    """Replaces what a column cannot hold, so that one odd job spoils no write. The job itself is stored whole."""
    if type is SqlType.INTEGER:
        if max(map(abs, filter(None, values)), default=0) >= 2**63:
            return [each if each is None or abs(each) < 2**63 else None for each in values]
    elif type is SqlType.TEXT:
        if "\0" in "".join(filter(None, values)):
            return [each and storable_text(each) for each in values]
    elif type is SqlType.TEXTS and "\0" in "".join(map("".join, filter(None, values))):
        return [each and storable(SqlType.TEXT, list(each)) for each in values]
    return values


def insert(transaction: Transaction, cluster: str, reader: str, entries: Sequence[Entry]) -> None:
    jobs = [without_tasks(job) if job.tasks else job for _, job in entries]
    try:
        bodies, texts = _texts(jobs)
    except UnicodeEncodeError:
        jobs = list(map(without_surrogates, jobs))
        bodies, texts = _texts(jobs)
    count = len(jobs)
    ((next_id,),) = transaction.rows(
        "UPDATE hpcql_archive SET next_row_id = next_row_id + $1 RETURNING next_row_id", [count]
    )
    row_ids = list(range(next_id - count, next_id))
    _move_long_records(transaction, row_ids, texts)
    bookkeeping: dict[str, Sequence[Any]] = {
        "row_id": row_ids,
        "cluster": [cluster] * count,
        "reader": [reader] * count,
        "kind": list(map(_kind, jobs)),
        "size": list(map(size, jobs)),
        "identity": [identity for identity, _ in entries],
        "body": bodies,
        "layout": _layout_ids(transaction, [job.record for job in jobs]),
        "record": texts,
    }
    values: Values = {
        **{name: (type, bookkeeping[name]) for name, type in BOOKKEEPING.items()},
        **{each.name: (each.type, storable(each.type, list(map(each.read, jobs)))) for each in STORED},
    }
    transaction.insert("jobs", values)


def _move_long_records(transaction: Transaction, row_ids: Sequence[int], texts: list[str | None]) -> None:
    pieces: list[tuple[int, int, str]] = []
    for at, text in enumerate(texts):
        if text and len(text) > LONGEST_TEXT:
            starts = range(0, len(text), LONGEST_TEXT)
            pieces += [(row_ids[at], part, text[start : start + LONGEST_TEXT]) for part, start in enumerate(starts)]
            texts[at] = f"{POINTER}{row_ids[at]}"
    if pieces:
        columns = zip(TABLES["long_records"].items(), zip(*pieces, strict=True), strict=True)
        transaction.insert("long_records", {name: (type, values) for (name, type), values in columns})


def long_records(transaction: Transaction, pointers: Iterable[str]) -> dict[str, str]:
    """The text that each pointer stands for."""
    wanted = among("row_id", (int(each.removeprefix(POINTER)) for each in pointers))
    pieces = sorted(transaction.rows(f"SELECT row_id, part, piece FROM long_records WHERE {wanted}"))
    return {f"{POINTER}{row_id}": "".join(map(itemgetter(2), own)) for row_id, own in groupby(pieces, itemgetter(0))}


def delete(transaction: Transaction, row_ids: Iterable[int]) -> None:
    wanted = among("row_id", row_ids)
    transaction.rows(f"DELETE FROM jobs WHERE {wanted}")
    transaction.rows(f"DELETE FROM long_records WHERE {wanted}")


def _layout_ids(transaction: Transaction, records: Sequence[Record | None]) -> list[int | None]:
    """Also stores the layouts that are new."""
    # Records share their tuple of keys, and its identity is far quicker to look up than its contents.
    layouts = {(each.scheduler, id(each.keys)): (each.scheduler, each.keys) for each in records if each}
    ids = {key: _layout_id(layout) for key, layout in layouts.items()}
    new = {ids[key]: layout for key, layout in layouts.items()}
    for (known,) in transaction.rows(f"SELECT layout FROM layouts WHERE {among('layout', new)}"):
        del new[known]
    if new:
        bodies = [_encode(layout).decode() for layout in new.values()]
        transaction.insert("layouts", {"layout": (SqlType.INTEGER, list(new)), "body": (SqlType.TEXT, bodies)})
    return [ids[each.scheduler, id(each.keys)] if each else None for each in records]


def among(column: str, numbers: Iterable[int]) -> str:
    """SQL for whether a column has one of these values. The bounds let DuckDB skip most of a table."""
    ordered = sorted(set(map(int, numbers)))
    if not ordered:
        return "FALSE"
    listed = ",".join(map(str, ordered))
    bounds = f"{column} BETWEEN {ordered[0]} AND {ordered[-1]}"
    return f"({bounds} AND {column} IN (SELECT unnest(CAST(string_to_array('{listed}', ',') AS BIGINT[]))))"


class Decoder:
    """Makes jobs of one transaction's rows."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._layouts: dict[int, Layout] = {}

    def layout(self, number: int) -> Layout:
        if number not in self._layouts:
            ((text,),) = self._transaction.rows("SELECT body FROM layouts WHERE layout = $1", [number])
            self._layouts[number] = msgspec.json.decode(text, type=Layout)
        return self._layouts[number]

    def job(self, body: str, layout: int | None, values: str | None) -> Job:
        """A parent has a summary in place of its tasks."""
        job = _decode(body)
        if layout is not None and values is not None:
            if values.startswith(POINTER):
                values = long_records(self._transaction, [values])[values]
            job.record = Record(*self.layout(layout), unpacked(values))
        return job
