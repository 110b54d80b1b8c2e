"""The default store: one SQLite file, for one gateway."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import msgspec

from adapters.cluster.concurrency.clock import Clock, Timed, timed
from adapters.cluster.jobs.records import JOB_LIFE_SECONDS, StoredJob, Submission, SubmitStatus
from adapters.cluster.store.buckets import Buckets
from adapters.cluster.store.protocol import SECRET_BYTES
from adapters.cluster.store.sqlite_webhooks import SqliteWebhooks
from adapters.model.job import Listing
from adapters.model.problem import Problem, ProblemCode, ProblemError

T = TypeVar("T")

IN_MEMORY = ":memory:"
LOCK_SECONDS = 5
APPLICATION_ID = int.from_bytes(b"hpcq")
MIGRATIONS = [
    """
    CREATE TABLE submissions (
        viewer TEXT, key TEXT, status TEXT NOT NULL, expires_at REAL NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (viewer, key)
    );
    CREATE INDEX submissions_by_status ON submissions (status);
    CREATE TABLE memories (
        cluster TEXT, number TEXT, ended_at REAL, body BLOB NOT NULL,
        PRIMARY KEY (cluster, number)
    );
    CREATE INDEX memories_by_end ON memories (cluster, ended_at);
    """,
    # IF NOT EXISTS, since a downgrade only sets the version back.
    """
    CREATE TABLE IF NOT EXISTS secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires_at REAL NOT NULL);
    CREATE TABLE IF NOT EXISTS webhooks (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, cursor TEXT NOT NULL, health BLOB NOT NULL, body BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS webhooks_by_owner ON webhooks (owner);
    CREATE TABLE IF NOT EXISTS deliveries (
        webhook TEXT, id TEXT, due_at REAL NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (webhook, id)
    );
    CREATE INDEX IF NOT EXISTS deliveries_by_time ON deliveries (webhook, due_at);
    CREATE TABLE IF NOT EXISTS settled (webhook TEXT, id TEXT, at REAL NOT NULL, PRIMARY KEY (webhook, id));
    CREATE INDEX IF NOT EXISTS settled_by_time ON settled (webhook, at);
    """,
    # A webhook's maker may also have scopes and a portal now, which a release of version 2 cannot read.
    "CREATE TABLE IF NOT EXISTS admitted (cluster TEXT, user TEXT, PRIMARY KEY (cluster, user))",
]
"""Entry N takes a file from format version N to N + 1. A released entry never changes."""

_submissions = msgspec.json.Decoder(Submission)
_jobs = msgspec.json.Decoder(StoredJob)


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """SQLite does not wait for this pragma's lock, which another process that opens a new file may hold."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class SqliteStore:
    def __init__(self, path: str, clock: Clock | None = None, *, as_copy: bool = False) -> None:
        """`as_copy` works on a copy in memory, so that a file of an earlier version is not migrated."""
        self._path = path
        self._clock = clock or Clock()
        self._buckets = Buckets(self._clock)
        try:
            self._db = self._open(as_copy)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="state")
        self.webhooks = SqliteWebhooks(self._db, self._run, self._write, self._clock)

    def _open(self, as_copy: bool) -> sqlite3.Connection:
        if self._path != IN_MEMORY:
            file = Path(self._path)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not file.exists():
                file.touch(mode=0o600)
        path = IN_MEMORY if as_copy else self._path
        db = sqlite3.connect(path, LOCK_SECONDS, check_same_thread=False, isolation_level=None)
        try:
            if as_copy:
                with closing(sqlite3.connect(self._path)) as original:
                    original.backup(db)
            self._migrate(db)
            _use_write_ahead_log(db)
        except BaseException:
            db.close()
            raise
        return db

    def _migrate(self, db: sqlite3.Connection) -> None:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
        db.execute("PRAGMA synchronous = FULL")
        # One transaction: a crash leaves the old version whole, and of two that start at once the second waits.
        with db:
            db.execute("BEGIN IMMEDIATE")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            (application,) = db.execute("PRAGMA application_id").fetchone()
            if application != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise self._unusable("is another program's database. Set server.state to a file of its own.")
            if version > len(MIGRATIONS):
                raise self._unusable(f"has format version {version}, from a newer hpcql. Upgrade hpcql to open it.")
            for reached, script in enumerate(MIGRATIONS[version:], version + 1):
                # Not executescript, which would commit first.
                for statement in script.split(";"):
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {reached}")

    def _unusable(self, why: str) -> ProblemError:
        return ProblemError(Problem(ProblemCode.STATE_UNAVAILABLE, f"The state file {self._path} {why}"))

    def _failure(self, error: Exception) -> ProblemError:
        if isinstance(error, sqlite3.OperationalError | OSError):
            remedy = "Check its folder's free space and permissions, or set state under [server]."
            return self._unusable(f"cannot be used: {error}. {remedy}")
        return self._unusable(
            f"is damaged: {error}. It was left as it is. Restore it from a backup, or salvage it with "
            "`sqlite3 FILE .recover`; moving it away forgets idempotency keys and tags."
        )

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self._failure(error) from error

    async def _write(self, work: Callable[[], T]) -> T:
        def in_transaction() -> T:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                return work()

        return await self._run(in_transaction)

    def _submissions(self, where: str, *values: object) -> list[Submission]:
        rows = self._db.execute(
            f"SELECT body FROM submissions WHERE expires_at > ? AND {where}", (self._clock.wall(), *values)
        )
        return [_submissions.decode(body) for (body,) in rows]

    def _submission(self, viewer: str, key: str) -> Submission | None:
        return next(iter(self._submissions("viewer = ? AND key = ?", viewer, key)), None)

    def _jobs(self, cluster: str, where: str, *values: object) -> list[StoredJob]:
        rows = self._db.execute(f"SELECT body FROM memories WHERE cluster = ? AND {where}", (cluster, *values))
        return [_jobs.decode(body) for (body,) in rows]

    async def secret(self, name: str, first: bytes | None = None) -> bytes:
        def agree() -> bytes:
            offered = first or secrets.token_bytes(SECRET_BYTES)
            self._db.execute("INSERT OR IGNORE INTO secrets VALUES (?, ?)", (name, offered))
            value: bytes = self._db.execute("SELECT value FROM secrets WHERE name = ?", (name,)).fetchone()[0]
            return value

        return await self._write(agree)

    async def has_secret(self, name: str) -> bool:
        query = "SELECT 1 FROM secrets WHERE name = ?"
        return await self._run(lambda: self._db.execute(query, (name,)).fetchone() is not None)

    async def all_secrets(self) -> dict[str, bytes]:
        return await self._run(lambda: dict(self._db.execute("SELECT name, value FROM secrets")))

    async def submission(self, viewer: str, key: str) -> Submission | None:
        return await self._run(lambda: self._submission(viewer, key))

    async def swap_submission(self, old: Submission | None, new: Submission) -> bool:
        def swap() -> bool:
            if self._submission(new.viewer, new.key) != old:
                return False
            values = (new.viewer, new.key, new.status.value, new.expires_at, msgspec.json.encode(new))
            self._db.execute("INSERT OR REPLACE INTO submissions VALUES (?, ?, ?, ?, ?)", values)
            return True

        return await self._write(swap)

    async def unconfirmed_submissions(self) -> list[Submission]:
        return await self._run(lambda: self._submissions("status = ?", SubmitStatus.UNCONFIRMED.value))

    async def save_jobs(self, cluster: str, jobs: Sequence[StoredJob]) -> None:
        def write() -> None:
            for job in jobs:
                stored = self._jobs(cluster, "number = ?", job.number)
                kept = stored[0].merged(job) if stored else job
                values = (cluster, kept.number, None if kept.is_open else kept.ended_at, msgspec.json.encode(kept))
                self._db.execute("INSERT OR REPLACE INTO memories VALUES (?, ?, ?, ?)", values)

        await self._write(write)

    async def jobs(self, cluster: str, numbers: Collection[str]) -> list[StoredJob]:
        wanted = msgspec.json.encode(list(numbers)).decode()
        return await self._run(lambda: self._jobs(cluster, "number IN (SELECT value FROM json_each(?))", wanted))

    async def unfinished_jobs(self, cluster: str) -> list[StoredJob]:
        return await self._run(lambda: self._jobs(cluster, "ended_at IS NULL"))

    async def finished_jobs(self, cluster: str, since: float, until: float) -> list[StoredJob]:
        return await self._run(lambda: self._jobs(cluster, "ended_at BETWEEN ? AND ?", since, until))

    async def admitted_users(self, cluster: str) -> set[str]:
        query = "SELECT user FROM admitted WHERE cluster = ?"
        return await self._run(lambda: {user for (user,) in self._db.execute(query, (cluster,))})

    async def set_admitted(self, cluster: str, user: str, *, is_admitted: bool) -> None:
        add = "INSERT OR IGNORE INTO admitted VALUES (?, ?)"
        remove = "DELETE FROM admitted WHERE cluster = ? AND user = ?"
        await self._write(lambda: self._db.execute(add if is_admitted else remove, (cluster, user)).close())

    async def all_admitted(self) -> list[tuple[str, str]]:
        """Each cluster and user."""
        return await self._run(lambda: self._db.execute("SELECT cluster, user FROM admitted").fetchall())

    async def everything(self) -> tuple[list[Submission], dict[str, list[StoredJob]]]:
        def read() -> tuple[list[Submission], dict[str, list[StoredJob]]]:
            clusters = [name for (name,) in self._db.execute("SELECT DISTINCT cluster FROM memories")]
            return self._submissions("1"), {name: self._jobs(name, "1") for name in clusters}

        return await self._run(read)

    async def prune(self) -> None:
        def delete() -> None:
            now = self._clock.wall()
            self._db.execute("DELETE FROM submissions WHERE expires_at <= ?", (now,))
            self._db.execute("DELETE FROM memories WHERE ended_at < ?", (now - JOB_LIFE_SECONDS,))
            unfinished = self._db.execute("SELECT rowid, body FROM memories WHERE ended_at IS NULL")
            expired = [(rowid,) for rowid, body in unfinished if _jobs.decode(body).expires_at < now]
            self._db.executemany("DELETE FROM memories WHERE rowid = ?", expired)

        await self._write(delete)

    async def durability_warning(self) -> str | None:
        if self._path == IN_MEMORY:
            return "It is kept in memory, so a restart forgets every idempotency key. Set state under [server]."
        return None

    async def publish_invalidations(self, cluster: str, numbers: Collection[str]) -> None:
        """A file has no replicas to tell."""

    async def invalidations_since(self, cluster: str, mark: str | None) -> tuple[str | None, list[str]]:
        return None, []

    async def shared_listing(
        self, name: str, not_before: float, read: Callable[[], Awaitable[Listing]]
    ) -> Timed[Listing]:
        return await timed(read(), self._clock)

    async def take_token(self, key: str, per_second: float, burst: int) -> float:
        return self._buckets.take(key, per_second, burst)

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown()
