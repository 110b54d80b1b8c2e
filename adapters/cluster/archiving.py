"""Fills the archive with no question of a client's: ahead of time on request, and for `follow_history`."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from adapters.cluster.cluster import Cluster
from adapters.cluster.filling.ahead import FillProgress, fill_ahead
from adapters.cluster.filling.filler import Filler
from adapters.cluster.filling.following import HistoryFollower
from adapters.model.problem import Problem, ProblemError
from adapters.model.viewer import Scope, Viewer

log = logging.getLogger(__name__)

RETRY_SECONDS = 10


async def fill(
    cluster: Cluster, viewer: Viewer, since: float, until: float, *, again: bool
) -> AsyncGenerator[FillProgress, None]:
    """Fetches everyone's jobs, back to `keep_days` at most. `again` also fetches what is covered already."""
    viewer.require(Scope.READ_ALL)
    archive = cluster.sessions.archive
    since = min(max(since, archive.kept_since), until)
    try:
        filler = (await cluster.sessions.of(viewer)).filler
        if again:
            await filler.uncover(since, until)
        async with aclosing(fill_ahead(filler, cluster.id, since, until, cluster.access.asker(viewer))) as reports:
            async for report in reports:
                yield report
    except ProblemError as error:
        raise ProblemError(error.problem.on(cluster.id)) from error


async def follow(cluster: Cluster) -> None:
    """Runs until it is cancelled. It logs a failure once, and not at each try."""
    follower: HistoryFollower | None = None
    filler: Filler | None = None
    last_problem: Problem | None = None
    while True:
        seconds: float = RETRY_SECONDS
        try:
            session = await cluster.sessions.of_user()
            if follower is None or filler is not session.filler:
                filler = session.filler
                follower = HistoryFollower(session.fetcher, filler)
            seconds, last_problem = await follower.look(), None
        except ProblemError as error:
            if error.problem != last_problem:
                log.warning("History is not being followed: %s", error.problem.on(cluster.id).message)
            last_problem = error.problem
        except Exception:
            log.exception("%s: following history failed", cluster.id)
        await asyncio.sleep(seconds)
