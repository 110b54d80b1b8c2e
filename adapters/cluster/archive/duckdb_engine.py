"""The default engine: one DuckDB file, which one process at a time may open."""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import duckdb
import msgspec

from adapters.cluster.archive import files
from adapters.cluster.archive.engine import (
    DISK_FULL,
    Connection,
    Dialect,
    InUseError,
    Row,
    SqlType,
    Values,
    unavailable,
)
from adapters.model.problem import ProblemError, over_limit

log = logging.getLogger(__name__)

MEMORY_MEGABYTES = 128
"""A fill takes all of it between checkpoints. With 192, the gateway passed 600 MB in a fill of 1,500,000 jobs."""
MOST_THREADS = 4
"""Each of DuckDB's threads needs memory of its own, within the one limit."""
ROWS_A_GROUP = 32_768
"""Each checkpoint compresses the last group of rows again. With DuckDB's own 122,880, writes take a quarter longer."""
REOPEN_WAIT_SECONDS = 5
REOPEN_AFTER_ROWS = 200_000
"""DuckDB 2.0 unpacks 2,048 values to get one, except in groups of rows that it has loaded from the file. So a page of
jobs that were written since the file was opened takes ten times as long to read."""
SPARED_BYTES = 128 << 20
"""No write begins with less free, or a quarter of a small disk. Submits need room for the state, on the same disk."""


class DuckDbConnection:
    dialect: Dialect = "duckdb"

    def __init__(self, engine: "DuckDbEngine", cursor: duckdb.DuckDBPyConnection) -> None:
        self._engine = engine
        self._cursor = cursor
        self._committing = threading.Lock()

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._cursor.execute(sql, parameters).fetchall()

    def insert(self, table: str, values: Values) -> None:
        select, parameters = _select(values)
        self.rows(f"INSERT INTO {table} ({', '.join(values)}) {select}", parameters)
        self._engine.rows_written += len(next(iter(values.values()))[1])

    def update(self, table: str, key: str, values: Values) -> None:
        select, parameters = _select(values)
        changes = ", ".join(f"{name} = new.{name}" for name in values if name != key)
        self.rows(f"UPDATE {table} SET {changes} FROM ({select}) AS new WHERE {table}.{key} = new.{key}", parameters)

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        with self._engine.writing() if writes else nullcontext():
            self.rows("BEGIN" if writes else "BEGIN READ ONLY")
            try:
                yield
                with self._committing:
                    self.rows("COMMIT")
            except BaseException:
                # A commit that fails has already rolled back.
                with suppress(duckdb.Error):
                    self.rows("ROLLBACK")
                raise

    def interrupt(self) -> None:
        # A commit may run a checkpoint, and one that fails takes the whole database down.
        with self._committing:
            self._cursor.interrupt()

    def close(self) -> None:
        self._engine.give_back(self._cursor)


def _select(values: Values) -> tuple[str, list[str]]:
    """Passes each column as one text. DuckDB takes a hundred times as long over a Python list."""
    columns, parameters = [], []
    for at, (name, (type, each)) in enumerate(values.items(), 1):
        if type is SqlType.TEXT and None not in each:
            # No stored text has a NUL, and joining spares both sides JSON's escapes.
            columns.append(f"unnest(string_split(${at}, chr(0))) AS {name}")
            parameters.append("\0".join(each))
        else:
            columns.append(f"""unnest(from_json_strict(${at}, '["{type.value}"]')) AS {name}""")
            parameters.append(msgspec.json.encode(each).decode())
    return f"SELECT {', '.join(columns)}", parameters


class DuckDbEngine:
    errors: tuple[type[Exception], ...] = (duckdb.Error, OSError)

    def __init__(self, path: Path | None, *, or_temporary: bool) -> None:
        """With no `path`, the archive is temporary. With `or_temporary`, so it is while another has the file."""
        self.moves = 0
        self.rows_written = 0
        """Since the file was opened."""
        self._path = path
        self._or_temporary = or_temporary
        self._opening = threading.Condition()
        self._cursors = 0
        self._writing = threading.Lock()
        self._lock = ExitStack()
        self._temporary = ExitStack()
        self._file: Path | None = None
        self._database: duckdb.DuckDBPyConnection | None = None
        self._must_reopen = False
        self._must_move = False

    @property
    def place(self) -> str:
        return str(self._path) if self._path and self._file in (None, self._path) else "in a temporary folder"

    def connect(self) -> Connection:
        with self._opening:
            # Only while it is idle, so that nobody waits for another's work to end.
            self._must_reopen |= self.rows_written >= REOPEN_AFTER_ROWS and not self._cursors
            # Two instances must never have the file at once, and the old one lives as long as its cursors do.
            if not self._opening.wait_for(lambda: not (self._must_reopen and self._cursors), REOPEN_WAIT_SECONDS):
                raise unavailable(self.place, "is being opened again. Ask again in a moment.")
            if self._must_reopen and self._database:
                self._database.close()
                self._database, self.rows_written = None, 0
            if self._must_move:
                self._temporary.close()
                self._file, self.moves = self._path, self.moves + 1
                log.info(
                    "The archive %s is free now, so this gateway uses it in place of its temporary one.", self._path
                )
            self._must_reopen = self._must_move = False
            self._file = self._file or self._claim()
            self._database = self._database or _open(self._file)
            cursor = self._database.cursor()
            cursor.execute("USE archive")
            self._cursors += 1
            return DuckDbConnection(self, cursor)

    def give_back(self, cursor: duckdb.DuckDBPyConnection) -> None:
        with self._opening:
            self._cursors -= 1
            self._opening.notify_all()
            cursor.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._writing:
            disk = shutil.disk_usage(f"{self._file}")
            if disk.free < min(SPARED_BYTES, disk.total // 4):
                raise unavailable(self.place, DISK_FULL)
            # DuckDB deletes its log at each checkpoint, and would make the next one readable by all.
            Path(f"{self._file}.wal").touch(mode=0o600)
            yield

    def _claim(self) -> Path:
        files.remove_abandoned_folders()
        if self._path is not None:
            if self._take_lock(self._path):
                return self._path
            if not self._or_temporary:
                raise self._in_use()
            log.warning(
                "Another process has the archive %s open, so this gateway keeps a temporary one until that is free. "
                "To run both for long, set url under [archive] to another file, or to PostgreSQL to share it.",
                self._path,
            )
        return self._temporary.enter_context(files.temporary_file())

    def _take_lock(self, path: Path) -> bool:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # DuckDB's own lock does not keep out a second gateway in the same process.
        return files.take_lock(path, self._lock)

    def try_to_move(self) -> None:
        with self._opening:
            if self._path and self._file not in (None, self._path) and not self._must_move:
                self._must_move = self._take_lock(self._path)
                self._must_reopen |= self._must_move

    @property
    def may_move(self) -> bool:
        return self._file != self._path and self._path is not None

    def _in_use(self) -> InUseError:
        why = (
            "is open in another process, such as a running gateway, and DuckDB lets in one at a time. Stop that "
            "process, or set url under [archive] to PostgreSQL to share an archive."
        )
        return InUseError(unavailable(self.place, why).problem)

    def explain(self, error: Exception) -> ProblemError | None:
        if isinstance(error, duckdb.FatalException | duckdb.InternalException) or "invalidated" in str(error):
            # DuckDB refuses all else after these, such as a full disk at a checkpoint, until it is opened again.
            self._must_reopen = True
        text = str(error).partition("\n")[0].rstrip(".")
        if "Could not set lock" in text:
            return self._in_use()
        if any(words in text for words in ("No space left", "quota exceeded", "File too large")):
            return unavailable(self.place, DISK_FULL)
        if isinstance(error, duckdb.OutOfMemoryException):
            return over_limit(
                f"This question needs more than the archive's {MEMORY_MEGABYTES} MB of memory. Ask for a shorter "
                "period or fewer groups."
            )
        if isinstance(error, duckdb.SerializationException) or any(
            words in text.lower() for words in ("corrupt", "not a valid duckdb", "could not read enough bytes")
        ):
            return unavailable(
                self.place,
                f"is damaged: {text}. It was left as it is, since it may hold jobs that accounting has purged. Restore "
                "it from a backup, or move it away to begin a new one.",
            )
        if isinstance(error, OSError | duckdb.IOException | duckdb.FatalException | duckdb.ConnectionException):
            remedy = "Check its folder's free space and permissions, or set url under [archive]."
            return unavailable(self.place, f"cannot be used: {text}. {remedy}")
        return None

    def check_answers(self) -> None:
        """It runs in this process."""

    def size_bytes(self, query: Callable[[str], list[Row]]) -> int:
        return sum(each.stat().st_size for each in (Path(f"{self._file}"), Path(f"{self._file}.wal")) if each.exists())

    def close(self) -> None:
        with self._opening, self._lock, self._temporary:
            if self._database:
                self._database.close()
                with suppress(OSError):
                    Path(f"{self._file}.tmp").rmdir()
            self._database = self._file = None


def _open(file: Path) -> duckdb.DuckDBPyConnection:
    scratch = Path(f"{file}.tmp")
    scratch.mkdir(mode=0o700, exist_ok=True)
    if not file.exists():
        # Made aside, so that nobody else ever has it open, and no kill leaves half a file.
        new = scratch / "new.duckdb"
        new.unlink(missing_ok=True)
        _attached(new, scratch).close()
        new.chmod(0o600)
        new.rename(file.resolve())
    return _attached(file, scratch)


def _attached(file: Path, scratch: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "memory_limit": f"{MEMORY_MEGABYTES}MB",
            "temp_directory": str(scratch),
            "threads": min(os.cpu_count() or 1, MOST_THREADS),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    quoted = str(file).replace("'", "''")
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        # Only ATTACH takes a size of groups. Without TYPE, DuckDB would also try to read a CSV or SQLite file.
        database.execute(f"ATTACH '{quoted}' AS archive (TYPE duckdb, ROW_GROUP_SIZE {ROWS_A_GROUP})")
        # A page's wide columns are then read only for the rows that are on it.
        database.execute("SET GLOBAL late_materialization_max_rows = 10001")
        database.execute("SET enable_external_access = false")
        on_failure.pop_all()
    return database
