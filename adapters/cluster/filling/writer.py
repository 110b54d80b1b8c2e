"""Writes one user session's jobs to the archive, and knows what the archive covers."""

import asyncio
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adapters.cluster.archive.archive import Archive
from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.archive.origins import Origin
from adapters.cluster.concurrency.clock import ReadTime
from adapters.cluster.concurrency.lanes import Lane
from adapters.cluster.concurrency.single_flight import SingleFlight
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.filling.lease import Lease
from adapters.cluster.filling.merge import Sources, changes, is_settled
from adapters.cluster.filling.spans import Span
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.jobs.records import StoredJob
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.grouped_rows import GroupedRows
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.schedulers.protocol import Site

CLOCK_DOUBT_SECONDS = 60
"""How far two readings of a cluster's clock may disagree."""


class OtherClusterError(ProblemError):
    """The archive's rows of this id are another cluster's."""


@dataclass(slots=True)
class Shared:
    """What all of a cluster's user sessions share when they fill."""

    archive: Archive
    lane: Lane
    """Each read of a stretch takes a turn here."""
    filling: Lease
    """Held while a stretch is read and written, unless it is only the recent edge."""
    writing: Lease
    """Held from reading a job's rows in the archive to replacing them. It is brief, so no edge waits for a fill."""
    write_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @classmethod
    def of(cls, cluster: str, archive: Archive, lane: Lane, tasks: BackgroundTasks) -> "Shared":
        return cls(archive, lane, Lease(archive, f"{cluster}:filling", tasks), Lease(archive, cluster, tasks))


class Writer:
    def __init__(self, fetcher: JobFetcher, shared: Shared) -> None:
        self.reading_user = fetcher.run.user or ""
        """Empty for the login user. The archive has it as `reader`."""
        self.live: Mapping[str, JobRows] | None = None
        """The queue, as it was when the last question was asked. None if it could not be listed."""
        self.moves = shared.archive.moves
        """`Archive.moves` when this writer was made. Once the archive moves again, this writer can write nothing."""
        self._fetcher = fetcher
        self._shared = shared
        self._coverage = SingleFlight.of(
            lambda: shared.archive.coverage(fetcher.cluster, self.reading_user), fetcher.tasks, 0, fetcher.clock
        )
        self._added: list[tuple[float, Stretch]] = []
        """What this session has covered, and when, until a read of the coverage begins later."""
        self._origin: Origin | None = None
        """What the archive was last found, or made, to have for this session."""
        self._origin_lock = asyncio.Lock()

    # ------------------------------------------------------------ coverage

    async def ready(self) -> Site:
        """Loads the coverage, and gives up whatever of it no longer holds."""
        fetcher = self._fetcher
        # First, so that `stretches` has something for a partial answer while the cluster is down.
        await self.load_coverage()
        site = await fetcher.ready()
        if self._origin_of(site) != self._origin:
            await self.check_origin(site)
            await self.load_coverage()
        future = fetcher.cluster_clock.now() + CLOCK_DOUBT_SECONDS
        if early := [each.since for each in self._all_stretches() if each.until > future and not each.watched]:
            # The clock was ahead when these were sealed, and nothing tells since when.
            await self._shared.archive.uncover(fetcher.cluster, self.reading_user, min(early), math.inf)
            await self.load_coverage()
        return site

    async def check_origin(self, site: Site) -> None:
        """Raises OtherClusterError unless the archive's rows of this id are this cluster's."""
        archive, cluster, origin = self._shared.archive, self._fetcher.cluster, self._origin_of(site)
        async with self._origin_lock:
            if origin == self._origin:
                return
            known = await archive.origins(cluster)
            if other := next((each for each in known.values() if not each.is_same_cluster(origin)), None):
                message = (
                    f"The archive's history under this id is that of {other}, but the id now leads to {origin}. Give "
                    "this cluster an id of its own, as in `--ssh ID=HOST`, or set another url under [archive]."
                )
                raise OtherClusterError(Problem(ProblemCode.CONFLICT, message))
            if known.get(self.reading_user) != origin:
                await archive.set_origin(cluster, self.reading_user, origin)
            self._origin = origin

    def _origin_of(self, site: Site) -> Origin:
        return Origin(self._fetcher.scheduler.kind, site.name, self._fetcher.user if site.hides_other_jobs else None)

    async def load_coverage(self) -> None:
        """Afterwards `stretches` has all that was covered before this call, by any replica."""
        asked = self._fetcher.clock.monotonic()
        while (began := (await self._coverage.join(0)).time.began) < asked:
            pass
        self._added = [(at, stretch) for at, stretch in self._added if at >= began]

    def stretches(self, owner: str | None) -> list[Stretch]:
        """Those that have all of this owner's jobs, or of everyone's."""
        return [each for each in self._all_stretches() if each.owner in (None, owner)]

    def _all_stretches(self) -> list[Stretch]:
        loaded = self._coverage.latest.value if self._coverage.latest else []
        return [*loaded, *(each for _, each in self._added)]

    def sealed(self, owner: str | None) -> list[Span]:
        """The time that accounting need not be asked about again."""
        return [(each.since, each.until) for each in self.stretches(owner) if not each.watched]

    async def add_coverage(self, stretches: Sequence[Stretch]) -> None:
        await self._shared.archive.write(self._fetcher.cluster, self.reading_user, covered=stretches, moves=self.moves)
        self._note(stretches)

    def _note(self, stretches: Iterable[Stretch]) -> None:
        self._added += [(self._fetcher.clock.monotonic(), each) for each in stretches]

    # ------------------------------------------------------------ rows

    async def write(
        self,
        numbers: Collection[str],
        recorded: GroupedRows,
        stored: Mapping[str, StoredJob],
        *,
        looked_up: Mapping[str, JobRows],
        cut: Collection[str] = (),
        covered: Sequence[Stretch] = (),
    ) -> None:
        """Brings the rows of these numbers up to date, in one transaction with the stretches that they cover.

        Numbers that were `looked_up` are settled by this, unless they turn out to be unfinished.
        """
        fetcher, archive = self._fetcher, self._shared.archive
        await self.check_origin(site := await fetcher.ready())
        async with self._shared.write_lock, self._shared.writing.held():
            archived = await archive.jobs(fetcher.cluster, self.reading_user, numbers)
            # Dated now, so that a later look-up of a job adds to accounting's rows and does not displace them.
            now = fetcher.clock.monotonic()
            reading = fetcher.reading(site, replace(recorded, time=ReadTime(now, now, recorded.time.observed_at)))
            sources = Sources(
                reading,
                recorded.by_number,
                recorded.earlier_jobs,
                {**(self.live or {}), **{number: job for number, job in looked_up.items() if job.rows}},
                fetcher.cache.recent(),
                stored,
                site.keeps_ended_seconds,
                {number for number, job in looked_up.items() if _has_all(job, recorded.by_number.get(number, ()))},
                cut,
            )
            size = len(numbers) + len(archived) + sum(map(len, recorded.by_number.values()))
            size += len(sources.live) + sum(len(job.leaves) for job in looked_up.values())
            found = await maybe_in_thread(size, lambda: changes(numbers, sources, archived))
            unsettled = dict.fromkeys(looked_up, False) | dict.fromkeys(found.unsettled, True)
            if found.drop or found.put or covered or unsettled:
                await archive.write(
                    fetcher.cluster,
                    self.reading_user,
                    drop=found.drop,
                    put=found.put,
                    covered=covered,
                    unsettled=unsettled,
                    leased=True,
                    moves=self.moves,
                )
            self._note(covered)


def _has_all(job: JobRows, recorded: Sequence[Job]) -> bool:
    """Whether a look-up found the job finished, with each of these rows. Its number may have passed to another."""
    ends = {(row.native_id, row.finished_at) for row in job.leaves}
    return bool(ends) and is_settled(job) and all((row.native_id, row.finished_at) in ends for row in recorded)
