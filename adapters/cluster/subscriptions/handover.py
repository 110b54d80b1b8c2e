"""Works out what changed between a replaced cluster's last poll and its successor's first, so that no gap is left."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.lists.diff import has_changed
from adapters.cluster.lists.snapshot import Snapshot
from adapters.cluster.reads.poller import Round, RowsChange, of_same_jobs
from adapters.cluster.sessions import UserSession
from adapters.model.job import JobState
from adapters.model.problem import Problem, ProblemError


@dataclass(frozen=True, slots=True)
class Gap:
    found: Round
    vanished: list[JobRows]
    """Jobs that were unfinished, and of which the successor knows nothing."""


async def gap_between(before: Snapshot, after: Snapshot, session: UserSession, shared: dict[Hashable, Any]) -> Gap:
    """Worked out once for all subscribers with the same `shared`. Raises ProblemError."""
    if (key := (Gap, id(before), id(after))) not in shared:
        # The snapshots are kept beside it, so that their ids go to no others.
        shared[key] = session.fetcher.tasks.start(_gap(before, after, session)), before, after
    gap: Gap = await asyncio.shield(shared[key][0])
    return gap


async def _gap(before: Snapshot, after: Snapshot, session: UserSession) -> Gap:
    old, new, cost = before.jobs, dict(after.jobs), len(before.jobs) + len(after.jobs)

    def to_look_up() -> list[str]:
        """A new cache has seen no job and no task leave the queue, so these are looked up."""
        unfinished = (was for was in old.values() if any(row.state is not JobState.FINISHED for row in was.rows))
        return [
            was.number
            for was in unfinished
            if was.number not in new or (was.is_array and has_changed(was, new[was.number]))
        ]

    def compare() -> list[RowsChange]:
        pairs = ((old.get(number), now) for number, now in new.items())
        changed = ((was, now) for was, now in pairs if was is None or has_changed(was, now))
        return of_same_jobs(changed, session.scheduler.quirks)

    numbers = await maybe_in_thread(cost, to_look_up)
    refs = [session.fetcher.ref_for(number, old[number].rows) for number in numbers]
    for number, found in zip(numbers, await session.reader.find(refs, with_tasks=True) if refs else [], strict=True):
        if isinstance(found, Problem):
            if found.retryable:
                raise ProblemError(found)
        elif found.rows.rows:
            new[number] = found.rows
    changed = await maybe_in_thread(cost, compare)
    return Gap(Round(changed, after.observed_at, after.problem), [old[each] for each in numbers if each not in new])
