"""Runs the archive's statements in threads: a few at a time, fairly, and only while somebody wants them."""

import asyncio
import logging
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, contextmanager, suppress
from typing import Any, Literal, TypeVar

from adapters.cluster.archive.engine import Connection, Engine, Row, Values
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.model.problem import ProblemCode, ProblemError
from adapters.transport.turns import Turns

log = logging.getLogger(__name__)

T = TypeVar("T")

READS_AT_ONCE = 3
CHECK_AFTER_SECONDS = 3.0
"""How long a statement runs before we check that the database still answers."""
INTERRUPT_EVERY_SECONDS = 0.1
MOVE_EVERY_SECONDS = 1.0


class StoppedError(Exception):
    """Ends the work of a caller who has left."""


class Transaction:
    """What work in a thread is given. Parameters are written `$1`, `$2` and so on, and each must be used."""

    def __init__(self, connection: Connection, stopped: threading.Event) -> None:
        self.dialect = connection.dialect
        self._connection = connection
        self._stopped = stopped

    def raise_if_stopped(self) -> None:
        """For long work in Python. Each statement checks by itself."""
        if self._stopped.is_set():
            raise StoppedError

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        self.raise_if_stopped()
        return self._connection.rows(sql, parameters)

    def insert(self, table: str, values: Values) -> None:
        self.raise_if_stopped()
        self._connection.insert(table, values)

    def update(self, table: str, key: str, values: Values) -> None:
        self.raise_if_stopped()
        self._connection.update(table, key, values)


class _Call:
    """What the event loop needs to stop one piece of work."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self.lock = threading.Lock()
        self.connection: Connection | None = None

    def interrupt(self) -> None:
        # The lock keeps the connection from passing to other work meanwhile.
        with self.lock:
            if self.connection:
                self.connection.interrupt()


class Database:
    """Opens the engine at its first use, and again after a failure. Every failure is a ProblemError."""

    def __init__(self, make_engine: Callable[[], Engine], prepare: Callable[[Connection, str], None]) -> None:
        """`prepare` makes or checks the tables, given a connection and the archive's place."""
        self._make_engine = make_engine
        self._prepare = prepare
        self._engine: Engine | None = None
        self._prepared_at: int | None = None
        """The engine's `moves` when the tables were last checked."""
        self._opening = threading.Lock()
        self._reads = Turns(READS_AT_ONCE)
        self._writes = Turns(1)
        self._brief = Turns(1)
        self._threads = ThreadPoolExecutor(READS_AT_ONCE + 2, "archive")
        self._watchers = ThreadPoolExecutor(READS_AT_ONCE + 3, "archive-watch")
        self._tasks = BackgroundTasks()
        self._check: asyncio.Future[None] | None = None
        self._failing: set[Literal["reads", "writes"]] | None = None
        """On a full disk, only writes fail. A write that succeeds shows that reads would too."""

    @property
    def is_up(self) -> bool | None:
        """None before its first use."""
        return None if self._failing is None else not self._failing

    @property
    def engine(self) -> Engine:
        """Only for work in a thread, and after it."""
        assert self._engine is not None
        return self._engine

    @property
    def moves(self) -> int:
        return self._engine.moves if self._engine else 0

    async def keep_trying_to_move(self) -> None:
        """Opens the engine. Returns once it has its lasting archive, which another process may have at first."""
        with suppress(ProblemError):
            await self.at_once(lambda _: None)
        while self._engine and self._engine.may_move:
            await asyncio.sleep(MOVE_EVERY_SECONDS)
            with suppress(ProblemError):
                await self.at_once(lambda _: self.engine.try_to_move())

    async def read(self, work: Callable[[Transaction], T], asker: Hashable, request: Hashable = None) -> T:
        """Runs `work` in a transaction that sees the archive as it was at one moment."""
        return await self._run(work, self._reads.take(asker, request), writes=False)

    async def write(self, work: Callable[[Transaction], T], asker: Hashable) -> T:
        """Commits all of `work` or none. A caller who is cancelled cannot tell which."""
        return await self._run(work, self._writes.take(asker), writes=True)

    async def at_once(self, work: Callable[[Transaction], T]) -> T:
        """For a brief statement that must wait behind no long one. It runs outside any transaction."""
        return await self._run(work, self._brief.take(None), writes=None)

    async def _run(
        self, work: Callable[[Transaction], T], turn: AbstractAsyncContextManager[None], *, writes: bool | None
    ) -> T:
        """`writes` is None for work outside any transaction."""
        call = _Call()
        async with AsyncExitStack() as held:
            await held.enter_async_context(turn)
            running = asyncio.get_running_loop().run_in_executor(self._threads, self._work, work, call, writes)
            # Marks an error as seen, since the caller may have left.
            running.add_done_callback(asyncio.Future.exception)
            try:
                while not (await asyncio.wait([running], timeout=CHECK_AFTER_SECONDS))[0]:
                    await self._check_answers(running)
                result = running.result()
            except BaseException as error:
                if not running.done():
                    # The turn lasts until the thread is free, but the caller need not wait for that.
                    self._tasks.start(self._stop(call, running, held.pop_all()))
                if isinstance(error, ProblemError) and error.problem.code is ProblemCode.STATE_UNAVAILABLE:
                    self._note(error, writes=bool(writes))
                raise
        self._note(None, writes=bool(writes))
        return result

    def _note(self, error: ProblemError | None, *, writes: bool) -> None:
        """Logs the beginning and the end of an outage."""
        before = self._failing or set()
        kind: Literal["reads", "writes"] = "writes" if writes else "reads"
        self._failing = before | {kind} if error else before - {kind, "reads"}
        if error and not before:
            log.warning("%s", error.problem.message)
        elif before and not self._failing:
            log.info("The archive can be used again.")

    async def _check_answers(self, running: asyncio.Future[T]) -> None:
        def check() -> None:
            if self._engine:
                with self._explained(self._engine):
                    self._engine.check_answers()

        if self._check is None or self._check.done():
            self._check = asyncio.get_running_loop().run_in_executor(self._watchers, check)
            self._check.add_done_callback(asyncio.Future.exception)
        checking = self._check
        either: list[asyncio.Future[Any]] = [checking, running]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            checking.result()

    async def _stop(self, call: _Call, running: asyncio.Future[T], turn: AsyncExitStack) -> None:
        call.stopped.set()
        loop = asyncio.get_running_loop()
        check_at = loop.time() + CHECK_AFTER_SECONDS
        async with turn:
            # An interrupt is lost if it comes just before a statement begins.
            while not running.done():
                await loop.run_in_executor(self._watchers, call.interrupt)
                await asyncio.wait([running], timeout=INTERRUPT_EVERY_SECONDS)
                if loop.time() > check_at:
                    # Work that is still connecting has no statement to interrupt.
                    with suppress(ProblemError):
                        await self._check_answers(running)
                    check_at = loop.time() + CHECK_AFTER_SECONDS

    def _work(self, work: Callable[[Transaction], T], call: _Call, writes: bool | None) -> T:
        with self._opening:
            engine = self._engine = self._engine or self._make_engine()
        with self._explained(engine), closing(engine.connect()) as connection:
            with self._opening:
                if self._prepared_at != engine.moves:
                    self._prepare(connection, engine.place)
                    self._prepared_at = engine.moves
            call.connection = connection
            try:
                if writes is None:
                    return work(Transaction(connection, call.stopped))
                with connection.transaction(writes=writes):
                    return work(Transaction(connection, call.stopped))
            finally:
                with call.lock:
                    call.connection = None

    @contextmanager
    def _explained(self, engine: Engine) -> Iterator[None]:
        try:
            yield
        except engine.errors as error:
            if (problem := engine.explain(error)) is None:
                raise
            # What comes back may be another database, such as one restored from a backup.
            self._prepared_at = None
            raise problem from None

    async def close(self) -> None:
        """Its callers must have returned, or been cancelled."""
        await self._tasks.finish()
        engine, self._engine = self._engine, None
        if engine:
            await asyncio.get_running_loop().run_in_executor(self._threads, engine.close)
        self._threads.shutdown(wait=False)
        self._watchers.shutdown(wait=False)
