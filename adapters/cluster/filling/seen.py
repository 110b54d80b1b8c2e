"""Keeps the archive in step with what the gateway sees itself: the queue, recent look-ups and the store."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from adapters.cluster.concurrency.clock import ReadTime
from adapters.cluster.concurrency.single_flight import SingleFlight
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.filling.late import LateEnd, LateEnds, late_end
from adapters.cluster.filling.merge import is_settled
from adapters.cluster.filling.writer import Shared, Writer
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.jobs.records import StoredJob
from adapters.cluster.reads.fetcher import MAX_IDS, JobFetcher
from adapters.cluster.reads.grouped_rows import GroupedRows
from adapters.cluster.reads.reader import Reader
from adapters.model.job import JobRef
from adapters.model.problem import Problem, ProblemCode, ProblemError

STORE_MARGIN_SECONDS = 3600
"""A job is stored as finished some time after its end, perhaps by another replica."""
NUMBERS_A_WRITE = 20_000


@dataclass(frozen=True, slots=True)
class _Round:
    """One pass that writes what has changed."""

    listing: int
    """The number, from `Seen.note`, of the latest listing when it began."""
    problem: Problem | None


class Seen:
    """Accounting is not asked again about a sealed stretch, so this is how a requeue or a late end reaches it."""

    def __init__(self, fetcher: JobFetcher, reader: Reader, writer: Writer, shared: Shared) -> None:
        self.late = LateEnds()
        self._fetcher = fetcher
        self._reader = reader
        self._writer = writer
        self._shared = shared
        self._listings = 0
        self._rounds = SingleFlight.of(self._round, fetcher.tasks, fetcher.retry_seconds, fetcher.clock)
        self._written: dict[str, tuple[bool, int]] = {}
        """The `_fingerprint` of each job that the gateway knows, as it was when the archive last took it in."""
        self._written_at = -math.inf
        self._stored_written: dict[str, float] = {}
        """The same for the store's finished jobs, whose `observed_at` serves as a fingerprint."""
        self._stored_since = 0.0

    def note(self, live: Mapping[str, JobRows] | None) -> int:
        """Takes the queue's jobs, or None if they could not be listed. The result is for `write`."""
        self._listings += live is None or live is not self._writer.live
        self._writer.live = live
        return self._listings

    async def write(self, listing: int) -> Problem | None:
        """Returns once the archive has taken in that listing or a later one. A problem means that it may lack jobs."""
        latest = self._rounds.latest
        while latest is None or latest.value.listing < listing:
            latest = await asyncio.shield(self._rounds.refresh())
        return latest.value.problem

    async def _round(self) -> _Round:
        fetcher, listing, live = self._fetcher, self._listings, self._writer.live
        known, began = {**fetcher.cache.recent(), **(live or {})}, fetcher.cluster_clock.now()
        fingerprints = await maybe_in_thread(
            sum(len(job.leaves) for job in known.values()), lambda: {n: _fingerprint(job) for n, job in known.items()}
        )
        # Some jobs, such as one cancelled while it waited, may be known only to the store.
        ended = await fetcher.load(fetcher.store.finished_jobs(fetcher.cluster, self._stored_since, math.inf))
        stored = {n: job for n, job in ended.jobs.items() if self._stored_written.get(n) != job.observed_at}
        looked_up, problem = await self._settle(known) if live is not None else ({}, None)
        changed = {number for number, _ in fingerprints.items() - self._written.items()}
        numbers, now = sorted({*changed, *stored, *looked_up}, key=int), fetcher.clock.monotonic()
        nothing = GroupedRows({}, Counter(), ReadTime(now, now, fetcher.clock.wall()), {})
        for at in range(0, len(numbers), NUMBERS_A_WRITE):
            some = numbers[at : at + NUMBERS_A_WRITE]
            await self._writer.write(
                some, nothing, stored, looked_up={n: looked_up[n] for n in looked_up.keys() & some}
            )
        ended_now = [known[number] for number in changed if fingerprints[number][0]]
        cost = sum(len(job.leaves) for job in ended_now) + sum(len(job.rows) for job in stored.values())
        self.late.add(await maybe_in_thread(cost, lambda: self._late_ends(ended_now, stored.values(), began)))
        self._written, self._written_at = fingerprints, began
        if ended.problem is None:
            self._stored_written = {number: job.observed_at for number, job in ended.jobs.items()}
            self._stored_since = began - STORE_MARGIN_SECONDS - fetcher.settings.submit_grace_seconds
        return _Round(listing, ended.problem or problem)

    def _late_ends(self, ended: Sequence[JobRows], stored: Iterable[StoredJob], now: float) -> list[LateEnd]:
        """A finished job's stored form is written when its end is first seen, so it serves every replica."""
        found: list[LateEnd] = []
        for each in (*stored, *(job.stored for job in ended if job.stored and not job.stored.is_open)):
            found += late_end(each.rows, each.observed_at, each.observed_at)
        for job in ended:
            if job.stored is None and (was := self._written.get(job.number)) and not was[0]:
                found += late_end(job.leaves, self._written_at, now)
        return found

    async def _settle(self, known: Mapping[str, JobRows]) -> tuple[dict[str, JobRows], Problem | None]:
        """The unsettled jobs that have left the queue, whole. One that cannot be looked up waits for the next round."""
        fetcher, found, refs = self._fetcher, {}, []
        for number in await self._shared.archive.unsettled(fetcher.cluster, self._writer.reading_user):
            job = known.get(number)
            if job and job.rows and is_settled(job):
                found[number] = job
            elif job is None or job.is_finished or number not in (self._writer.live or ()):
                refs.append(fetcher.ref_for(number, job.rows if job else ()))
        if not refs:
            return found, None
        async with self._shared.lane.turn(Seen):
            looked_up, failed = await look_up(self._reader, refs)
        # A record that cannot be read now never will be, and the read of its stretch has said so.
        unreadable = {number for number, each in failed.items() if each.code is ProblemCode.UNREADABLE_OUTPUT}
        found |= looked_up | {number: JobRows(number, (), ReadTime(0, 0, 0)) for number in unreadable}
        return found, next(iter(failed.values()), None)


async def look_up(reader: Reader, refs: Sequence[JobRef]) -> tuple[dict[str, JobRows], dict[str, Problem]]:
    """By number: the jobs with all that accounting has of them, and why the others could not be read."""
    found: dict[str, JobRows | Problem] = {}
    for at in range(0, len(refs), MAX_IDS):
        some = refs[at : at + MAX_IDS]
        try:
            found |= await reader.whole_jobs(some)
        except ProblemError as error:
            found |= {ref.number: error.problem for ref in some}
    failed = {number: each for number, each in found.items() if isinstance(each, Problem)}
    return {number: each for number, each in found.items() if isinstance(each, JobRows)}, failed


def _fingerprint(job: JobRows) -> tuple[bool, int]:
    """Whether it has finished, and a hash that changes when it, or a task of it, starts, ends or is requeued."""
    rows = [
        (row.native_id, row.submitted_at, row.started_at, row.finished_at, row.outcome, row.exit_code, row.tags)
        for row in job.leaves
    ]
    return job.is_finished, hash((job.has_accounting, *rows))
