"""Judges how far accounting has caught up, since it answers just the same while it has yet to hear of some ends."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.filling.writer import Writer
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.grouped_rows import GroupedRows
from adapters.model.job import Job
from adapters.model.problem import ProblemError
from adapters.model.units import DAY_SECONDS

DISORDER_SECONDS = 60
"""Accounting hears of ends in order, to within this."""
MARGIN_SECONDS = 300
"""How late accounting may hear of an end when all is well. The most recent jobs are read again for this long."""
LONGEST_LAG_SECONDS = DAY_SECONDS
"""Accounting that has heard of no end for this long is taken to be idle, unless there is a sign that it lags."""
CATCH_UP_SECONDS = 3600
"""A read that failed is such a sign for this long."""


class Lag:
    def __init__(self, fetcher: JobFetcher, writer: Writer) -> None:
        self._fetcher = fetcher
        self._writer = writer
        self._newest_end = -math.inf
        """The latest end that accounting has shown. It has all those before."""
        self._failed_at = -math.inf
        self._awaited: Job | None = None
        """A job whose end the queue showed and accounting lacked. The queue soon forgets it."""

    def note_failure(self) -> None:
        self._failed_at = self._fetcher.clock.monotonic()

    @property
    def newest_end(self) -> float:
        """Take it before a read: an end that another read shows meanwhile says nothing of what this one was given."""
        if self._newest_end > self._fetcher.cluster_clock.now() + DISORDER_SECONDS:
            self._newest_end = -math.inf  # The cluster's clock has been put back.
        return self._newest_end

    async def note(self, recorded: GroupedRows) -> float:
        """Returns the latest end of these rows. One in the future is an odd record's, and proves nothing."""
        at_most, jobs = self._fetcher.cluster_clock.now() + DISORDER_SECONDS, recorded.by_number.values()
        ends = (row.finished_at or -math.inf for rows in jobs for row in rows)
        newest = await maybe_in_thread(
            sum(map(len, jobs)), lambda: max((end for end in ends if end <= at_most), default=-math.inf)
        )
        self._newest_end = max(self._newest_end, newest)
        return newest

    async def sure_until(self, until: float, now: float, newest_end: float, asker: str) -> float:
        """The time before which a read that began `now`, when accounting had shown `newest_end`, had every job."""
        shown = min(now - MARGIN_SECONDS, newest_end - DISORDER_SECONDS)
        if_idle = min(until, now - LONGEST_LAG_SECONDS)
        if shown >= if_idle or self._fetcher.clock.monotonic() - self._failed_at < CATCH_UP_SECONDS:
            return shown
        # If it has caught up only now, it may have done so after the read.
        was_lagging = self._awaited is not None and (self._awaited.finished_at or 0) > newest_end
        return shown if await self._lacks_an_end(newest_end, asker) or was_lagging else now - LONGEST_LAG_SECONDS

    async def _lacks_an_end(self, after: float, asker: str) -> bool:
        """Asks accounting about one job that the gateway saw end, since a read of the past or of one owner has none."""
        fetcher = self._fetcher
        known = {**fetcher.cache.recent(), **(self._writer.live or {})}.values()
        seen = await maybe_in_thread(
            sum(len(job.leaves) for job in known), lambda: _first_end((r for job in known for r in job.leaves), after)
        )
        if (job := seen or _first_end([self._awaited] if self._awaited else [], after)) is None:
            return False
        run, refs, found = replace(fetcher.run, asker=asker), [fetcher.ref_of(job)], -math.inf
        with suppress(ProblemError):
            async with fetcher.accounting_lane.turn(Lag):
                recorded = await fetcher.read_accounting(lambda: fetcher.scheduler.find_finished(run, refs))
            found = await self.note(recorded)
        # The queue's end may be no more than when the job was found missing, so it is compared with the start.
        self._awaited = None if found >= (job.started_at or 0) - DISORDER_SECONDS else job
        return self._awaited is not None


def _first_end(rows: Iterable[Job], after: float) -> Job | None:
    """Only a job that ran counts: some schedulers never account for one that was cancelled while it waited."""
    ended = (row for row in rows if row.started_at and (row.finished_at or -math.inf) > after)
    return min(ended, key=lambda row: row.finished_at or 0, default=None)
