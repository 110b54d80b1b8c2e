"""The archive as its users see it: questions, writes, coverage and leases, for any number of clusters.

`reader` is always the reading user whose commands gave the rows, or "" for the login user. Each has rows and coverage
of their own, since a scheduler may show each different jobs.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from adapters.cluster.archive import coverage, lease, origins, rows, tables, writing
from adapters.cluster.archive.columns import Kind
from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.archive.database import Database, Transaction
from adapters.cluster.archive.deriving import Deriving, Needs
from adapters.cluster.archive.engine import Dialect, Engine
from adapters.cluster.archive.origins import Origin
from adapters.cluster.archive.rows import Entry
from adapters.cluster.archive.settings import DUCKDB, TEMPORARY, ArchiveSettings
from adapters.cluster.archive.writing import Key
from adapters.cluster.concurrency.clock import Clock
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.units import DAY_SECONDS

T = TypeVar("T")

FIRST_PRUNE_SECONDS = 300
PRUNE_EVERY_SECONDS = 3600
PRUNED_A_STEP = 50_000


@dataclass(frozen=True, slots=True)
class Holding:
    """What the archive has of one cluster, for one reader."""

    cluster: str
    reader: str
    job_count: int
    """Each task counts, and no parent does."""
    first_end: float | None
    last_end: float | None
    stretches: list[Stretch]


@dataclass(frozen=True, slots=True)
class ArchiveStatus:
    place: str
    size_bytes: int
    holdings: list[Holding]


class Archive:
    """Making one opens nothing. Each call raises a ProblemError while the database cannot be used."""

    def __init__(
        self, settings: ArchiveSettings | None = None, clock: Clock | None = None, *, or_temporary: bool = True
    ) -> None:
        """With no `url` it is temporary. Without `or_temporary`, a file that another process has open is an error."""
        self.settings = settings or ArchiveSettings()
        url = self.settings.url or TEMPORARY
        self.dialect: Dialect = "duckdb" if url.startswith(DUCKDB) else "postgresql"
        self._is_temporary = url == TEMPORARY
        self._clock = clock or Clock()
        self._database = Database(partial(_engine, url, or_temporary), tables.prepare)
        self._holder = secrets.token_hex(16)
        self.rows_changed = 0
        """How many rows this process has written or deleted."""

    @property
    def is_up(self) -> bool | None:
        return self._database.is_up

    @property
    def moves(self) -> int:
        """It rises when a temporary archive gives way to the lasting one. What was known of the former is then void."""
        return self._database.moves

    def require_unmoved(self, moves: int | None) -> None:
        """For work that rests on what the archive had at this count of `moves`. None is for work that does not."""
        if moves not in (None, self.moves):
            message = "This gateway has just left its temporary archive for the lasting one. Ask again."
            raise ProblemError(Problem(ProblemCode.STATE_UNAVAILABLE, message))

    @property
    def is_surely_empty(self) -> bool:
        """It is temporary and has not been opened, so a look-up need not open it."""
        return self._is_temporary and self.is_up is None

    @property
    def kept_since(self) -> float:
        """Jobs that ended before this are pruned, and their coverage with them."""
        return self._clock.wall() - self.settings.keep_days * DAY_SECONDS

    async def keep_up(self) -> None:
        """Opens a lasting archive at once, so that the log says if it cannot be used, and prunes until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            if not self._is_temporary:
                tasks.create_task(self._database.keep_trying_to_move())
            await self._keep_pruning()

    async def _keep_pruning(self) -> None:
        await asyncio.sleep(FIRST_PRUNE_SECONDS)
        while True:
            # A temporary archive that nobody has asked for stays unopened.
            if self.is_up is not None:
                with suppress(ProblemError):
                    await self.prune()
            await asyncio.sleep(PRUNE_EVERY_SECONDS)

    async def close(self) -> None:
        await self._database.close()

    # ------------------------------------------------------------ questions

    async def read(
        self, work: Callable[[Transaction], T], asker: Hashable, request: Hashable = None, needs: Needs | None = None
    ) -> T:
        """Runs `work` in a thread, on the archive as it is at one moment. Cancelling the call interrupts it.

        The columns that it `needs` are worked out first. What a cancelled call has worked out is kept.
        """
        if needs is None or not needs.columns:
            return await self._database.read(work, asker, request)
        deriving = Deriving(needs, self._clock.wall())

        def attempt(transaction: Transaction) -> tuple[T] | list[int] | None:
            """The result, or else the steps that are left. None if a column has yet to be made."""
            return None if deriving.missing(transaction) else deriving.steps_left(transaction) or (work(transaction),)

        while not isinstance(result := await self._database.read(attempt, asker, request), tuple):
            if result is None:
                await self._database.write(deriving.create, asker)
            for first in result or ():
                values = await self._database.read(partial(deriving.work_out, first), asker, request)
                await self._database.write(partial(deriving.store, values), asker)
        return result[0]

    async def jobs(self, cluster: str, reader: str, numbers: Collection[str]) -> list[Entry]:
        """Every row with one of these job numbers, in the order of writing."""
        work = partial(writing.stored, cluster=cluster, reader=reader, numbers=numbers)
        return await self._database.read(work, (Archive, cluster)) if numbers else []

    async def unsettled(self, cluster: str, reader: str) -> set[str]:
        return await self._database.at_once(lambda transaction: coverage.unsettled(transaction, cluster, reader))

    async def coverage(self, cluster: str, reader: str) -> list[Stretch]:
        """Oldest first. It waits behind no question and no write."""
        return await self._database.at_once(lambda transaction: coverage.read(transaction, cluster, reader))

    async def origins(self, cluster: str) -> dict[str, Origin]:
        """By reader."""
        return await self._database.at_once(lambda transaction: origins.read(transaction, cluster))

    async def status(self) -> ArchiveStatus:
        def work(transaction: Transaction) -> ArchiveStatus:
            counted = transaction.rows(
                "SELECT cluster, reader, CAST(sum(size) AS BIGINT), min(ended_at), max(ended_at) FROM jobs "
                f"WHERE kind <= {Kind.RANGE} GROUP BY cluster, reader"
            )
            held = dict.fromkeys(transaction.rows("SELECT DISTINCT cluster, reader FROM coverage"), (0, None, None))
            held |= {row[:2]: row[2:] for row in counted}
            holdings = [
                Holding(cluster, reader, *held[cluster, reader], coverage.read(transaction, cluster, reader))
                for cluster, reader in sorted(held)
            ]
            engine = self._database.engine
            return ArchiveStatus(engine.place, engine.size_bytes(transaction.rows), holdings)

        return await self._database.read(work, Archive)

    # ------------------------------------------------------------ filling

    async def take_lease(self, cluster: str, seconds: float) -> bool:
        """Takes the right to fill the cluster, unless another replica has it. It does not wait."""
        return await self._database.at_once(lambda transaction: lease.take(transaction, cluster, self._holder, seconds))

    async def renew_lease(self, cluster: str, seconds: float) -> None:
        await self._database.at_once(lambda transaction: lease.renew(transaction, cluster, self._holder, seconds))

    async def release_lease(self, cluster: str) -> None:
        await self._database.at_once(lambda transaction: lease.release(transaction, cluster, self._holder))

    async def write(
        self,
        cluster: str,
        reader: str,
        *,
        drop: Collection[Key] = (),
        put: Sequence[Entry] = (),
        covered: Collection[Stretch] = (),
        unsettled: Mapping[str, bool] | None = None,
        leased: bool = False,
        moves: int | None = None,
    ) -> None:
        """Commits all of it together. With `leased`, it fails unless this archive still has the cluster's lease.

        `put` is finished rows: jobs, tasks, ranges and parents. Each replaces the one with its key and index, so a
        write may be repeated. A parent's `tasks` only give its summary, and are not stored by this.
        """

        def work(transaction: Transaction) -> int:
            self.require_unmoved(moves)
            kept = put if self.settings.private_attributes else [(at, writing.without_private(job)) for at, job in put]
            changed = writing.write(transaction, cluster, reader, drop, kept)
            coverage.add(transaction, cluster, reader, covered)
            coverage.set_unsettled(transaction, cluster, reader, unsettled or {})
            if leased:
                lease.require(transaction, cluster, self._holder)
            return changed

        changed = await self._database.write(work, cluster)
        self.rows_changed += changed

    async def set_origin(self, cluster: str, reader: str, origin: Origin) -> None:
        await self._database.write(partial(origins.write, cluster=cluster, reader=reader, origin=origin), cluster)

    async def uncover(self, cluster: str, reader: str, since: float, until: float) -> None:
        """Has the period read from accounting again. Its rows stay."""
        work = partial(coverage.remove, cluster=cluster, reader=reader, since=since, until=until)
        await self._database.write(work, cluster)

    async def prune(self) -> None:
        """Deletes the jobs that ended more than `keep_days` ago, a step at a time."""
        before = self.kept_since

        def step(transaction: Transaction) -> int:
            coverage.forget_before(transaction, before)
            sql = f"SELECT row_id, cluster FROM jobs WHERE ended_at < $1 LIMIT {PRUNED_A_STEP}"
            old: dict[int, str] = dict(transaction.rows(sql, [before]))
            rows.delete(transaction, old)
            for cluster in set(old.values()):
                writing.revise(transaction, cluster)
            return len(old)

        while deleted := await self._database.write(step, Archive):
            self.rows_changed += deleted


def _engine(url: str, or_temporary: bool) -> Engine:
    """Each library takes a tenth of a second to import, so only the one that is needed is, and off the event loop."""
    if url.startswith(DUCKDB):
        from adapters.cluster.archive.duckdb_engine import DuckDbEngine

        return DuckDbEngine(None if url == TEMPORARY else Path(url.removeprefix(DUCKDB)), or_temporary=or_temporary)
    from adapters.cluster.archive.postgresql_engine import PostgresqlEngine

    return PostgresqlEngine(url)
