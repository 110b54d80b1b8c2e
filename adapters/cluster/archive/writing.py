"""Writes finished jobs, so that writing the same ones again changes nothing."""

import secrets
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate

from msgspec import structs

from adapters.cluster.archive import rows
from adapters.cluster.archive.columns import index_of
from adapters.cluster.archive.database import Transaction
from adapters.cluster.archive.rows import JOB_COLUMNS, Decoder, Entry, among
from adapters.cluster.jobs.visibility import public
from adapters.model.job import Job
from adapters.model.native import SEPARATOR, Record
from adapters.schedulers.registry import SCHEDULERS

Key = tuple[str, float, str]
"""A row's job number, identity and native id. All the ranges of one array have the same."""

STATEMENT_CHARACTERS = 3_000_000
"""DuckDB holds a statement's values several times over, and a record with an environment can be very long."""
ROW_CHARACTERS = 1000
"""About what a row takes beside its record."""


def _rows_of(columns: str, numbers: Iterable[str]) -> str:
    return f"SELECT {columns} FROM jobs WHERE cluster = $1 AND reader = $2 AND {among('number', map(int, numbers))}"


def stored(transaction: Transaction, cluster: str, reader: str, numbers: Iterable[str]) -> list[Entry]:
    """In two steps, so that DuckDB unpacks no record where the numbers are new, as most are."""
    row_ids = [row_id for (row_id,) in transaction.rows(_rows_of("row_id", numbers), [cluster, reader])]
    if not row_ids:
        return []
    decoder = Decoder(transaction)
    found = transaction.rows(f"SELECT row_id, identity, {JOB_COLUMNS} FROM jobs WHERE {among('row_id', row_ids)}")
    return [(row[1], decoder.job(*row[2:])) for row in sorted(found)]


def write(transaction: Transaction, cluster: str, reader: str, drop: Collection[Key], put: Sequence[Entry]) -> int:
    """Returns how many rows it wrote or deleted."""
    if not drop and not put:
        return 0
    numbers = {*(key[0] for key in drop), *(job.number for _, job in put)}
    outdated = []
    if old := transaction.rows(
        _rows_of("row_id, number, identity, native_id, array_index", numbers), [cluster, reader]
    ):
        dropped = {(int(number), identity, native_id) for number, identity, native_id in drop}
        replaced = {(int(job.number), identity, job.native_id, index_of(job)) for identity, job in put}
        outdated = [row[0] for row in old if row[1:4] in dropped or row[1:] in replaced]
    if outdated:
        rows.delete(transaction, outdated)
    for batch in _batches(put):
        rows.insert(transaction, cluster, reader, batch)
    if outdated or put:
        revise(transaction, cluster)
    return len(put) + len(outdated)


def _batches(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    ends = list(
        accumulate([ROW_CHARACTERS + len(job.record.packed_values if job.record else "") for _, job in entries])
    )
    start = 0
    while start < len(entries):
        end = bisect_right(ends, ends[start] + STATEMENT_CHARACTERS)
        yield entries[start:end]
        start = end


def revise(transaction: Transaction, cluster: str) -> None:
    """Gives the cluster a new revision, which outdates every replica's cached rows.

    It is random, and not a count, so that an archive restored from a backup repeats none.
    """
    transaction.rows("DELETE FROM revisions WHERE cluster = $1", [cluster])
    transaction.rows("INSERT INTO revisions VALUES ($1, $2)", [cluster, secrets.randbits(62)])


def without_private(job: Job) -> Job:
    """The job with only what other users may see of it."""
    seen = public(job)
    if (record := seen.record) is None:
        return seen
    spec = SCHEDULERS[record.scheduler].native
    pairs = zip(record.keys, record.packed_values.split(SEPARATOR), strict=False)
    values = [
        value if spec.is_public(key) and (key != spec.reason_key or spec.is_fixed_reason(value)) else ""
        for key, value in pairs
    ]
    return structs.replace(seen, record=Record(record.scheduler, record.keys, SEPARATOR.join(values)))
