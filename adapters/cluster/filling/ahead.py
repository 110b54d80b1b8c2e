"""Fills the archive ahead of any question, and tells how far it has got."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from adapters.cluster.filling.filler import Filler
from adapters.model.problem import Problem

REPORT_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class FillProgress:
    cluster: str
    progress: float
    """From 0 to 1."""
    jobs: int
    """How many jobs and tasks accounting has given so far."""
    oldest: float | None
    """The archive has every job from then to the window's end."""
    problem: Problem | None = None
    """In the last report: why some jobs may be missing."""
    note: str | None = None


async def fill_ahead(
    filler: Filler, cluster: str, since: float, until: float, asker: str
) -> AsyncGenerator[FillProgress, None]:
    """It has no deadline. Each stretch is committed with its rows, so it may be stopped at any time."""
    rows_before = filler.rows_read

    def report(progress: float, problem: Problem | None = None, note: str | None = None) -> FillProgress:
        oldest = filler.read_back_to(until)
        rows = filler.rows_read - rows_before
        return FillProgress(cluster, progress, rows, None if oldest is None else max(oldest, since), problem, note)

    filling = asyncio.create_task(filler.cover(since, until, None, asker, "fill"))
    try:
        while not (await asyncio.wait([filling], timeout=REPORT_SECONDS))[0]:
            yield report(filler.so_far(since, until, None).progress or 0)
        covered = filling.result()
    finally:
        filling.cancel()
        await asyncio.wait([filling])
    progress = filler.so_far(since, until, None).progress if covered.progress is None else covered.progress
    yield report(progress or 0, covered.problem and covered.problem.on(cluster), covered.note)
