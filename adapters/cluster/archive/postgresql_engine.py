"""The engine that replicas share: a PostgreSQL server."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from adapters.cluster.archive.engine import DISK_FULL, Connection, Dialect, Row, SqlType, Values, unavailable
from adapters.model.problem import Problem, ProblemCode, ProblemError

ANSWER_SECONDS = 5
SILENT_SECONDS = 2.0
"""How long a server that did not answer is left alone."""
KEPT_CONNECTIONS = 4
_WRITE_LOCK = int.from_bytes(b"hpcq")
_DEFAULTS = {
    "application_name": "hpcql",
    "connect_timeout": ANSWER_SECONDS,
    # After a failover the old server's connections hear nothing more, though new ones are answered.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_SESSION = (
    "SET client_encoding = 'UTF8';"
    # Compiling takes longer than most of our statements run, and cannot be interrupted.
    "SET jit = off;"
    # A replica that freezes in the middle of a write must not keep the others from writing.
    "SET idle_in_transaction_session_timeout = '60s'"
)
_COPY_TYPES = {
    SqlType.TEXT: "text",
    SqlType.TEXTS: "text[]",
    SqlType.INTEGER: "int8",
    SqlType.FLOAT: "float8",
    SqlType.BOOLEAN: "bool",
}


class PostgresqlConnection:
    dialect: Dialect = "postgresql"

    def __init__(self, engine: "PostgresqlEngine", link: psycopg.Connection[Row]) -> None:
        self._engine = engine
        self._link = link
        self._was_interrupted = False

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        with psycopg.RawCursor(self._link) as cursor:
            cursor.execute(sql.encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []

    def insert(self, table: str, values: Values) -> None:
        statement = f"COPY {table} ({', '.join(values)}) FROM STDIN (FORMAT BINARY)"
        with self._link.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            copy.set_types([_COPY_TYPES[type] for type, _ in values.values()])
            for row in zip(*(_as_lists(type, each) for type, each in values.values()), strict=True):
                copy.write_row(row)

    def update(self, table: str, key: str, values: Values) -> None:
        self.rows(f"CREATE TEMPORARY TABLE new AS SELECT {', '.join(values)} FROM {table} WITH NO DATA")
        self.insert("new", values)
        self.rows("ANALYZE new")
        changes = ", ".join(f"{name} = new.{name}" for name in values if name != key)
        self.rows(f"UPDATE {table} SET {changes} FROM new WHERE {table}.{key} = new.{key}")
        self.rows("DROP TABLE new")

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        self.rows("BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if writes else "REPEATABLE READ READ ONLY"))
        try:
            if writes:
                self.rows(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            yield
            self.rows("COMMIT")
        except BaseException:
            with suppress(psycopg.Error):
                self.rows("ROLLBACK")
            raise

    def interrupt(self) -> None:
        self._was_interrupted = True
        try:
            self._link.cancel_safe(timeout=ANSWER_SECONDS)
        except psycopg.Error:
            _cut(self._link)

    def close(self) -> None:
        # A request to cancel may arrive late, and would stop the connection's next statement.
        self._engine.give_back(self._link, is_reusable=not self._was_interrupted)


def _as_lists(type: SqlType, values: Sequence[Any]) -> Sequence[Any]:
    return [None if each is None else list(each) for each in values] if type is SqlType.TEXTS else values


def _cut(link: psycopg.Connection[Row]) -> None:
    """Wakes the thread that waits on the connection, with an error."""
    with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(link.fileno())) as copy:
        copy.shutdown(socket.SHUT_RDWR)


class PostgresqlEngine:
    errors: tuple[type[Exception], ...] = (psycopg.Error,)
    moves = 0
    may_move = False

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:
            # The library's message quotes the URL.
            raise unavailable(
                "in PostgreSQL",
                "has a url that cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any "
                "%, @, / or space in the password percent-encoded.",
            ) from None
        host = ":".join(str(self._options[key]) for key in ("host", "port") if key in self._options)
        self.place = f"in PostgreSQL at {host or 'the default host'}/{self._options.get('dbname', '')}"
        self._options = _DEFAULTS | self._options
        self._silent_until = 0.0
        self._lock = threading.Lock()
        self._idle: list[psycopg.Connection[Row]] = []
        self._busy: set[psycopg.Connection[Row]] = set()

    def _dial(self) -> psycopg.Connection[Row]:
        # Or all who queue for a frozen server would each wait for it in turn.
        if time.monotonic() < self._silent_until:
            raise psycopg.errors.ConnectionTimeout("connection timeout expired")
        try:
            # A prepared statement keeps one plan for windows of any width.
            return psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        except psycopg.errors.ConnectionTimeout:
            self._silent_until = time.monotonic() + SILENT_SECONDS
            raise

    def connect(self) -> Connection:
        while True:
            with self._lock:
                kept = self._idle.pop() if self._idle else None
            link = kept or self._dial()
            with self._lock:
                self._busy.add(link)
            try:
                # This also finds a kept connection that the server has since closed.
                link.execute("" if kept else _SESSION)
                return PostgresqlConnection(self, link)
            except psycopg.Error:
                self.give_back(link, is_reusable=False)
                if not kept:
                    raise

    def give_back(self, link: psycopg.Connection[Row], *, is_reusable: bool) -> None:
        with self._lock:
            self._busy.discard(link)
            is_idle = link.info.transaction_status is psycopg.pq.TransactionStatus.IDLE
            if is_reusable and is_idle and len(self._idle) < KEPT_CONNECTIONS:
                self._idle.append(link)
            else:
                link.close()

    def try_to_move(self) -> None:
        """It never has a temporary archive."""

    def explain(self, error: Exception) -> ProblemError | None:
        text = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
        if password := self._options.get("password"):
            text = text.replace(password, "…")
        if isinstance(error, psycopg.errors.DiskFull):
            return unavailable(self.place, DISK_FULL)
        if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
            return unavailable(self.place, f"is damaged: {text}. It was left as it is. Restore it from a backup.")
        if isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.InvalidSchemaName):
            return unavailable(self.place, f"refuses its user: {text}. Make that user the database's owner.")
        if isinstance(error, psycopg.errors.LockNotAvailable):
            message = "A long read, such as a backup, keeps the archive from adding a column for this field. Ask again."
            return ProblemError(Problem(ProblemCode.TIMEOUT, message))
        lost = psycopg.errors.ReadOnlySqlTransaction | psycopg.errors.IdleInTransactionSessionTimeout
        if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | lost):
            return unavailable(self.place, f"cannot be used: {text}. Check the server, and url under [archive].")
        return None

    def check_answers(self) -> None:
        """A frozen server keeps its connections open, so only a new one can tell it from a long statement."""
        try:
            self._dial().close()
        except psycopg.errors.ConnectionTimeout:
            self.close()
            raise
        except psycopg.OperationalError:
            # A refusal, such as of one connection too many, is an answer.
            return

    def size_bytes(self, query: Callable[[str], list[Row]]) -> int:
        return int(query("SELECT pg_total_relation_size('jobs') + pg_total_relation_size('long_records')")[0][0])

    def close(self) -> None:
        with self._lock:
            for link in self._busy:
                _cut(link)
            while self._idle:
                self._idle.pop().close()
