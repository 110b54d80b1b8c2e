"""Looks for the job of a submission whose command gave no id.

Finding no marker proves little: a site's wrapper may drop it, and some schedulers forget it when the job ends. So a job
is ruled out only once every job that its user submitted while the command ran is accounted for.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.cluster.cluster import Cluster
from adapters.cluster.commands.cluster_clock import ClusterClock
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.jobs.records import Failure, SubmitDetails
from adapters.cluster.store import Store
from adapters.model.job import Listing
from adapters.model.problem import ProblemError, unreadable

log = logging.getLogger(__name__)

PROMPT_SECONDS = 5
"""A command that failed within this did not sit out a scheduler's time-out, of which the shortest default is 10 s."""
LONGEST_PAUSE_SECONDS = 300
SHORTEST_PAUSE_SECONDS = 1
KEPT_MISSES = 10_000
_MARGIN_SECONDS = 2
"""How far the login host's clock may be from the scheduler's."""


@dataclass(frozen=True, slots=True)
class Finding:
    native_id: str | None = None
    is_ruled_out: bool = False
    """There is no job, and none will come."""
    doubt: str = ""
    """A sentence on what keeps a job from being ruled out."""
    has_suspect: bool = False
    """Some job could be the submission's."""


@dataclass(frozen=True, slots=True)
class _Misses:
    """The searches that have not found one submission's job. Times are monotonic."""

    first_at: float
    last_at: float
    clear_since: float | None
    """No search since then has had a suspect. A suspect that has just ended may not be in accounting yet."""
    finding: Finding

    def is_pausing(self, now: float) -> bool:
        pause = min((self.last_at - self.first_at) / 2, LONGEST_PAUSE_SECONDS)
        return pause >= SHORTEST_PAUSE_SECONDS and now - self.last_at < pause


class LostJobFinder:
    """Searches less and less often, since a search reads all of a user's jobs and clients repeat a key in doubt.

    A job that a busy scheduler takes late shows soon after it answers again, so later searches seldom find one.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._misses: dict[tuple[str, bool], _Misses] = {}
        """By marker, and by whether the submit command had ended."""

    async def find(self, cluster: Cluster, details: SubmitDetails, failure: Failure | None) -> Finding:
        """`failure` is None while the submit command has not ended."""
        key, now = (details.marker, failure is not None), cluster.clock.monotonic()
        earlier = self._misses.get(key)
        if earlier and earlier.is_pausing(now):
            return earlier.finding
        clear_since = earlier.clear_since if earlier else None
        is_past_grace = clear_since is not None and now - clear_since >= cluster.settings.submit_grace_seconds
        try:
            finding = await self._search(cluster, details, failure, is_past_grace=is_past_grace)
        except ProblemError as error:
            log.warning("%s", error.problem.on(cluster.id).message)
            return Finding(doubt=f"The search for its job failed: {error.problem.message}")
        self._misses.pop(key, None)
        if finding.native_id is None:
            now = cluster.clock.monotonic()
            clear_since = None if finding.has_suspect else now if clear_since is None else clear_since
            self._misses[key] = _Misses(earlier.first_at if earlier else now, now, clear_since, finding)
            if len(self._misses) > KEPT_MISSES:
                del self._misses[next(iter(self._misses))]
        return finding

    async def _search(
        self, cluster: Cluster, details: SubmitDetails, failure: Failure | None, *, is_past_grace: bool
    ) -> Finding:
        """`is_past_grace`: searches have had no suspect for so long that a late job, or its record, would show."""
        owner, session = details.owner, await cluster.sessions.of_user(details.owner)
        site, scheduler, run = await session.ready(), session.scheduler, cluster.runners.for_reading(owner)
        seconds, lane = cluster.settings.deadline_seconds, cluster.sessions.accounting_lane
        async with Deadline(seconds, "Looking for the job"), lane.turn(owner):
            await session.cluster_clock.sync()
            # Either clock may have stepped since, and to look further back for a marker does no harm.
            ran = (failure and failure.ran) or ()
            marked_since = min(details.at, details.at + session.cluster_clock.offset(), *ran)
            if failure is None or failure.refusal is None:
                return Finding(await scheduler.find_marked(run, details.marker, owner, marked_since))
            began, ended = _when_it_ran(session.cluster_clock, details, failure)
            since, until = began - _MARGIN_SECONDS, ended + _MARGIN_SECONDS
            # The queue is read first, since it keeps a finished job only for a while.
            listings = [await scheduler.recent_jobs(run, owner, since)]
            now = session.cluster_clock.now()
            is_kept = 0 < now - since < site.keeps_ended_seconds
            has_accounting = session.fetcher.has_accounting(site)
            if is_past_grace and has_accounting and not is_kept:
                listings.append(await scheduler.history(run, since, now + 60, [owner]))
            earliest = since - scheduler.quirks.time_resolution_seconds
            suspects = await self._suspects(cluster.id, listings, details, earliest, until)
            native_id = await scheduler.find_marked(run, details.marker, owner, marked_since)
        if native_id := native_id or next((each for each in suspects if each in failure.printed_ids), None):
            return Finding(native_id)
        if suspects:
            doubt = f"Job {suspects[0]} was submitted at that moment and has no marker: it may be this one."
            return Finding(doubt=doubt, has_suspect=True)
        if failure.printed_ids:
            return Finding(doubt=f"It printed {failure.printed_ids[-1]}, which may be a job's id.")
        if not (is_kept or has_accounting):
            return Finding(doubt="No job shows, but this cluster keeps no record of one that has already ended.")
        if is_past_grace or (is_kept and 0 < ended - began <= PROMPT_SECONDS):
            return Finding(is_ruled_out=True)
        return Finding(doubt="No job shows so far, and a later search can rule one out.")

    async def _suspects(
        self, cluster_id: str, listings: Sequence[Listing], details: SubmitDetails, since: float, until: float
    ) -> list[str]:
        """The native ids of the jobs that could be the submission's."""
        if any(listing.unreadable for listing in listings):
            raise unreadable("Some of the scheduler's records could not be read, and the job may be among them.")
        own = (job for listing in listings for job in listing.jobs if job.owner in (details.owner, None))
        jobs = {
            job.number: job
            for job in own
            if (job.submitted_at is None or since <= job.submitted_at <= until)
            and job.marker in (details.marker, "", None)
        }
        for stored in await self._store.jobs(cluster_id, jobs) if jobs else ():
            # Another submission made this job. A record that is much older is of a job that had the number before.
            if stored.origin and stored.origin.marker != details.marker and stored.since > since - 3600:
                del jobs[stored.number]
        return [job.array_id or job.native_id for job in jobs.values()]


def _when_it_ran(clock: ClusterClock, details: SubmitDetails, failure: Failure) -> tuple[float, float]:
    """By the cluster's clock, the earliest that the command began and the latest that it ended."""
    if failure.ran:
        return failure.ran[0], failure.ran[1] + 1
    least, most = clock.offset_bounds()
    if math.isinf(most):
        raise unreadable("`date` did not print the cluster's time.")
    return details.at + least, failure.seen_at + most
