"""A cluster's user sessions: one for each Unix user who reads its queue."""

import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from adapters.cluster.access import AccessPolicy
from adapters.cluster.archive.archive import Archive
from adapters.cluster.commands.cluster_clock import ClusterClock
from adapters.cluster.commands.detection import detect
from adapters.cluster.commands.runner import Runners
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.concurrency.lanes import Lane
from adapters.cluster.concurrency.single_flight import SingleFlight
from adapters.cluster.filling.filler import Filler
from adapters.cluster.filling.writer import Shared
from adapters.cluster.jobs.arrays import size
from adapters.cluster.reads.cache import JobCache
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.inventory import Inventory
from adapters.cluster.reads.poller import Poller
from adapters.cluster.reads.reader import Reader
from adapters.cluster.settings import CommonClusterSettings
from adapters.cluster.store import Store
from adapters.model.job import Job, JobRef, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Viewer
from adapters.schedulers.protocol import Site
from adapters.transport import LOCAL_LIMITS

IDLE_SESSION_SECONDS = 600
MAX_ID_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    up: bool
    checked_at: float
    problem: Problem | None = None


@dataclass(frozen=True, slots=True)
class Statistics:
    snapshot_age_seconds: float | None
    cache_hits: int
    cache_misses: int
    connections: int
    subscribers: int
    jobs_by_state: dict[JobState, int]


class UserSession:
    """The cluster as one user reads it. With `query_as = "login"` there is only the login user's."""

    def __init__(self, fetcher: JobFetcher, filling: Shared, catch_up: Callable[[], Awaitable[None]]) -> None:
        self.fetcher, self.scheduler, self.cluster_clock = fetcher, fetcher.scheduler, fetcher.cluster_clock
        self.cache = fetcher.cache
        self.reader = Reader(fetcher)
        self._filling = filling
        self._filler = Filler(fetcher, self.reader, filling)
        self.poller = Poller(fetcher, self.reader, catch_up)
        self.inventory = Inventory(fetcher)
        self.used_at = 0.0

    @property
    def filler(self) -> Filler:
        """A new one after the archive has moved, since a filler remembers what it has written."""
        if self._filler.writer.moves != self._filling.archive.moves:
            self._filler = Filler(self.fetcher, self.reader, self._filling)
        return self._filler

    @property
    def known_site(self) -> Site | None:
        return self.fetcher.site.latest.value if self.fetcher.site.latest else None

    async def ready(self) -> Site:
        """What the scheduler says of its site. Until this has returned once, `scheduler` does not know its version."""
        return await self.fetcher.ready()

    def parse_id(self, native_id: str, field: str) -> JobRef | Problem:
        if len(native_id) <= MAX_ID_CHARACTERS and (ref := self.scheduler.parse_id(native_id.strip())):
            return ref
        title, examples = self.scheduler.title, self.scheduler.id_examples
        message = f"That is not the id of a {title} job. After `{self.fetcher.cluster}:` comes {examples}."
        return Problem(ProblemCode.BAD_INPUT, message, field)


def _accounting_lanes(settings: CommonClusterSettings) -> tuple[Lane, Lane]:
    """The lane for all reads of accounting, and a narrower one for those of them that read history.

    Whatever the setting, slow accounting leaves a third of the shells for other commands.
    """
    ssh, most = settings.ssh, settings.max_accounting_commands
    shells = ssh.max_channels * ssh.max_connections_per_account if ssh else LOCAL_LIMITS.channels
    third = max(1, shells // 3)
    return Lane(min(most, 2 * third)), Lane(max(1, min(most - 1, third)))


class Sessions:
    def __init__(self, access: AccessPolicy, runners: Runners, store: Store, archive: Archive) -> None:
        self.archive = archive
        self._access, self._runners, self._store = access, runners, store
        self._settings, self._tasks, self._clock = runners.settings, runners.tasks, runners.clock
        self._is_shared = self._settings.query_as == "login"
        self._detection = SingleFlight.of(lambda: detect(runners), self._tasks, 1, self._clock)
        self.accounting_lane, history_lane = _accounting_lanes(self._settings)
        self._filling = Shared.of(runners.cluster, archive, history_lane, self._tasks)
        self._by_user: dict[str, UserSession] = {}
        self._invalidation_mark: str | None = None
        """How far this replica has read the store's log of invalidations."""
        self._retired_hits = self._retired_misses = 0
        self._successor: Sessions | None = None
        self._inherited: dict[str, JobCache] = {}
        """A replaced cluster's caches, for the users who have no session here yet."""
        self._inherited_at = -math.inf

    def succeed(self, earlier: "Sessions", *, has_same_queue: bool) -> None:
        """Takes the place of a replaced cluster's, whose mutations and fills may still be under way."""
        earlier._successor = self
        self._filling.write_lock = earlier._filling.write_lock
        if has_same_queue:
            self._inherited = earlier._inherited | {user: each.cache for user, each in earlier._by_user.items()}
            self._inherited_at = self._clock.monotonic()

    def forget(self) -> None:
        """For a closed cluster. A subscription that began on it still refers to it, and so to all its successors."""
        self._by_user, self._inherited, self._successor = {}, {}, None

    def known(self, viewer: Viewer) -> UserSession | None:
        """The viewer's session if it is open. This runs no command."""
        return self._by_user.get(self._access.reading_user(viewer))

    def known_clock(self) -> ClusterClock | None:
        """The cluster's clock, if any session has read it."""
        clocks = (session.cluster_clock for session in self._by_user.values())
        return next((clock for clock in clocks if math.isfinite(clock.offset_bounds()[0])), None)

    async def of(self, viewer: Viewer) -> UserSession:
        if viewer.portal or self._access.admission.is_restricted:
            await self._access.admission.require(viewer)
        if not self._is_shared:
            await self._access.require_ordinary_unless_admin(viewer)
        return await self.of_user(self._access.reading_user(viewer))

    async def of_user(self, user: str | None = None) -> UserSession:
        """The session that shows this user's jobs: by default, the login user's."""
        user = self._access.login_user if self._is_shared or not user else user
        session = self._by_user.get(user) or await self._open(user)
        session.used_at = self._clock.monotonic()
        await self._catch_up()
        return session

    async def _open(self, user: str) -> UserSession:
        if self._runners.scheduler is None:
            async with Deadline(self._settings.deadline_seconds, "Finding the scheduler"):
                self._runners.scheduler = (await self._detection.get(IDLE_SESSION_SECONDS)).value
        if user not in self._by_user:
            run = replace(self._runners.for_reading(user), asker=None if self._is_shared else user)
            scheduler = run.scheduler(self._settings.options(run.scheduler.kind))
            fetcher = JobFetcher(scheduler, run, user, self._store, self._tasks, self.accounting_lane, self._clock)
            if earlier := self._inherited.pop(user, None):
                fetcher.cache.inherit(earlier)
            self._by_user[user] = UserSession(fetcher, self._filling, self._catch_up)
        return self._by_user[user]

    async def _catch_up(self) -> None:
        """Applies the invalidations that other replicas have made."""
        cluster = self._runners.cluster
        self._invalidation_mark, numbers = await self._store.invalidations_since(cluster, self._invalidation_mark)
        if numbers:
            for session in self._by_user.values():
                session.cache.invalidate(numbers)

    async def invalidate(self, numbers: Collection[str], *, spare: UserSession | None = None) -> None:
        """After this, no answer about these jobs, on any replica, is older than this moment."""
        self._invalidate_here(numbers, spare)
        await self._store.publish_invalidations(self._runners.cluster, numbers)

    def _invalidate_here(self, numbers: Collection[str], spare: UserSession | None) -> None:
        for session in self._by_user.values():
            if session is not spare:
                session.cache.invalidate(numbers)
        if self._successor:
            self._successor._invalidate_here(numbers, spare)

    async def find(
        self,
        viewer: Viewer,
        native_ids: Sequence[str],
        max_age: float | None = None,
        *,
        fresh: bool = False,
        with_tasks: bool = False,
        field: str = "id",
    ) -> list[Job | Problem | None]:
        """Each job as the viewer sees it. None where there is no such job, or the viewer may not see it."""
        began, session = time.monotonic(), await self.of(viewer)
        parsed = [session.parse_id(native_id, field) for native_id in native_ids]
        refs, reader = [ref for ref in parsed if isinstance(ref, JobRef)], session.reader
        visibility = self._access.visibility(viewer)
        # The cache is tried first, since setting the deadline's timer would add a tenth to a cached read.
        found = None if fresh else reader.find_cached(refs, max_age, with_tasks=with_tasks, visibility=visibility)
        if found is None:
            async with Deadline(self._settings.deadline_seconds, "Looking up jobs", began):
                if fresh:
                    found = await reader.find_now(refs, visibility=visibility)
                else:
                    found = await reader.find(refs, max_age, with_tasks=with_tasks, visibility=visibility)
        answers = iter(found)
        results = (ref if isinstance(ref, Problem) else next(answers) for ref in parsed)
        return [each if isinstance(each, Problem) else visibility.redact(each.job) for each in results]

    async def probe(self, *, fresh: bool = False) -> float:
        """Raises unless the scheduler's server answers the login user. Returns the wall time of its answer."""
        session = await self.of_user()
        return (await session.fetcher.site.get(0 if fresh else session.reader.period)).time.observed_at

    async def status(self) -> ClusterStatus:
        try:
            async with Deadline(self._settings.deadline_seconds, "Asking the scheduler"):
                return ClusterStatus(True, await self.probe())
        except ProblemError as error:
            return ClusterStatus(False, self._clock.wall(), error.problem.on(self._runners.cluster))

    def statistics(self) -> Statistics:
        sessions = self._by_user.values()
        login = self._by_user.get(self._access.login_user)
        listing = login.cache.listing if login else None
        states: Counter[JobState] = Counter()
        for rows in listing.value.jobs.values() if listing else ():
            for row in rows.leaves:
                states[row.state] += size(row)
        return Statistics(
            self._clock.monotonic() - listing.time.ended if listing else None,
            self._retired_hits + sum(session.reader.hits for session in sessions),
            self._retired_misses + sum(session.reader.misses for session in sessions),
            self._runners.transport.connection_count,
            sum(session.poller.subscriber_count for session in sessions),
            dict(states),
        )

    async def tidy(self) -> None:
        """Closes idle sessions, and lists the queue for stored jobs that are unfinished, so that their end is seen.

        Where history is in use, the archive then takes in the ends that the gateway has seen.
        """
        if self._clock.monotonic() - self._inherited_at > IDLE_SESSION_SECONDS:
            self._inherited.clear()
        for user, session in list(self._by_user.items()):
            is_idle = self._clock.monotonic() - session.used_at > IDLE_SESSION_SECONDS
            if is_idle and not session.poller.subscriber_count and user != self._access.login_user:
                self._retired_hits += session.reader.hits
                self._retired_misses += session.reader.misses
                del self._by_user[user]
        stored = await self._store.unfinished_jobs(self._runners.cluster)
        for owner in {None if self._is_shared else job.rows[0].owner for job in stored}:
            with suppress(ProblemError):
                await (await self.of_user(owner)).reader.snapshot(IDLE_SESSION_SECONDS / 10)
        for session in list(self._by_user.values()):
            await session.filler.take_in_recent()
