"""Runs a question's statements, and remembers their rows until the archive changes."""

import hashlib
import pickle
import threading
from collections import OrderedDict
from collections.abc import Collection

from adapters.cluster.archive.database import Transaction
from adapters.cluster.archive.engine import Row, SqlType
from adapters.cluster.archive.queries.parameters import Parameters
from adapters.cluster.archive.rows import JOB_COLUMNS, Decoder
from adapters.model.job import Job
from adapters.model.units import DAY_SECONDS

MAX_CACHED_BYTES = 2_000_000
"""Of the rows when pickled, which is the quickest way to measure them. As objects they take several times that."""
ENTRY_BYTES = 200
"""What an entry counts as, beside its rows."""


class RowCache:
    """The rows of recent statements. A statement holds all that depends on its viewer, so any viewer may reuse them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[bytes, tuple[list[Row], int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: bytes) -> list[Row] | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: bytes, rows: list[Row]) -> None:
        size = ENTRY_BYTES + len(pickle.dumps(rows))
        with self._lock:
            if key not in self._entries and size <= MAX_CACHED_BYTES // 2:
                self._entries[key] = rows, size
                self._bytes += size
            while self._bytes > MAX_CACHED_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1][1]


class Reading:
    """One question's use of one transaction."""

    def __init__(self, transaction: Transaction, parameters: Parameters, cache: RowCache, now: float) -> None:
        self.raise_if_stopped = transaction.raise_if_stopped
        self.dialect = transaction.dialect
        self._transaction = transaction
        self._parameters = parameters
        self._cache = cache
        revisions = transaction.rows("SELECT cluster, revision FROM revisions ORDER BY cluster")
        # Each day the site's patterns are tried again where they gave up, and that changes no revision.
        self._revision = revisions, now // DAY_SECONDS

    def rows(self, sql: str) -> list[Row]:
        """The list may be shared, and must not be changed."""
        statement = self._parameters.statement(sql)
        key = hashlib.sha256(repr((self._revision, statement)).encode()).digest()
        if (rows := self._cache.get(key)) is None:
            rows = self._transaction.rows(statement.sql, statement.parameters)
            self._cache.put(key, rows)
        return rows

    def jobs(self, row_ids: Collection[int]) -> dict[int, Job]:
        """The jobs of these rows, not yet redacted."""
        if not row_ids:
            return {}
        wanted = f"row_id = ANY({self._parameters.array(SqlType.INTEGER, row_ids)})"
        # With an order and a limit, DuckDB unpacks only these rows' records, and not their neighbours' too.
        sql = f"SELECT row_id, {JOB_COLUMNS} FROM jobs WHERE {wanted} ORDER BY row_id LIMIT {len(row_ids)}"
        statement, decoder = self._parameters.statement(sql), Decoder(self._transaction)
        return {row[0]: decoder.job(*row[1:]) for row in self._transaction.rows(statement.sql, statement.parameters)}
