"""One read's rows, stamped with their cluster and time, and grouped by job number."""

import logging
from collections import Counter
from dataclasses import dataclass
from itertools import chain

from adapters.cluster.concurrency.clock import ReadTime, Timed
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.jobs.job_rows import by_number
from adapters.model.job import WAITING, Job, Listing
from adapters.model.problem import Problem, ProblemCode

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class GroupedRows:
    by_number: dict[str, tuple[Job, ...]]
    unreadable: Counter[str | None]
    """The records that could not be read, by job number. None stands for one whose number could not be either."""
    time: ReadTime
    earlier_jobs: dict[str, tuple[Job, ...]]
    is_provisional: bool = False

    @classmethod
    async def of(cls, cluster: str, listing: Timed[Listing], clock_offset: float = 0) -> "GroupedRows":
        jobs, unreadable, observed_at = listing.value.jobs, listing.value.unreadable, listing.time.observed_at
        earlier = listing.value.earlier_jobs

        def stamp() -> dict[str, tuple[Job, ...]]:
            for job in chain(jobs, earlier):
                job.cluster = cluster
                job.observed_at = observed_at
            for job in jobs if clock_offset else ():
                job.clock_offset = clock_offset if job.state in WAITING else 0
            return by_number(jobs)

        grouped = await maybe_in_thread(len(jobs), stamp)
        if unreadable:
            log.warning("%s: %d records could not be read: jobs %s", cluster, len(unreadable), unreadable[:20])
        return cls(grouped, Counter(unreadable), listing.time, by_number(earlier), listing.value.is_provisional)

    def leaves_in_doubt(self, number: str) -> bool:
        """Whether a record that could not be read may have been this job's."""
        return number in self.unreadable or (None in self.unreadable and number not in self.by_number)

    def aliases(self) -> dict[str, Job]:
        return {row.alias: row for rows in self.by_number.values() for row in rows if row.alias}

    @property
    def problem(self) -> Problem | None:
        if not self.unreadable:
            return None
        return Problem(
            ProblemCode.UNREADABLE_OUTPUT,
            f"{self.unreadable.total()} of the scheduler's records could not be read; the rest are given. "
            "`hpcql check --record` saves the reply for a bug report.",
        )
