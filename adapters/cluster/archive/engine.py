"""What the archive needs of a database. DuckDB and PostgreSQL each provide it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum
from typing import Any, Literal, Protocol

from adapters.model.problem import Problem, ProblemCode, ProblemError

Dialect = Literal["duckdb", "postgresql"]
Row = tuple[Any, ...]


class SqlType(Enum):
    """Each value is the type's name in both engines. Text sorts by code point in both, as it does in Python."""

    TEXT = "TEXT"
    TEXTS = "TEXT[]"
    INTEGER = "BIGINT"
    FLOAT = "FLOAT8"
    BOOLEAN = "BOOLEAN"

    def declaration(self, dialect: Dialect) -> str:
        is_text = self in (SqlType.TEXT, SqlType.TEXTS)
        return f'{self.value} COLLATE "C"' if is_text and dialect == "postgresql" else self.value


Values = Mapping[str, tuple[SqlType, Sequence[Any]]]
"""One or more rows, a column at a time: by its name, each column's type and values."""


class Connection(Protocol):
    """Its calls block, so it is used in a thread. Parameters are written `$1`, `$2` and so on."""

    dialect: Dialect

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Runs one statement. Every parameter must be used."""

    def insert(self, table: str, values: Values) -> None: ...

    def update(self, table: str, key: str, values: Values) -> None:
        """Sets the other columns of `values`, in the rows that its column `key` names."""

    def transaction(self, *, writes: bool) -> AbstractContextManager[None]:
        """One that reads sees a single moment throughout. Those that write run one at a time, over all replicas."""

    def interrupt(self) -> None:
        """Stops the statement that is running. Any thread may call it, and it may block for some seconds."""

    def close(self) -> None: ...


class Engine(Protocol):
    errors: tuple[type[Exception], ...]
    moves: int
    """How often it has left a temporary archive for the lasting one. It never changes while a connection is open."""

    @property
    def place(self) -> str:
        """Where the archive is, for messages. It holds no password."""

    @property
    def may_move(self) -> bool:
        """It wants a file that it does not have yet."""

    def try_to_move(self) -> None:
        """If that file is free now, later connections are to it."""

    def connect(self) -> Connection: ...

    def explain(self, error: Exception) -> ProblemError | None:
        """What one of `errors` means to a user. None for a fault in our own SQL."""

    def check_answers(self) -> None:
        """Raises if the database does not answer within some seconds. Statements that wait for it then fail."""

    def size_bytes(self, query: Callable[[str], list[Row]]) -> int: ...

    def close(self) -> None: ...


DISK_FULL = "cannot grow, since its disk is full. Free some space; nothing was lost."


class InUseError(ProblemError):
    """Another process has the archive's file open."""


def unavailable(place: str, why: str) -> ProblemError:
    return ProblemError(Problem(ProblemCode.STATE_UNAVAILABLE, f"The archive {place} {why}"))
