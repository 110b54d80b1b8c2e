"""Asks the clusters about their jobs as they are now, all at once, and joins the answers."""

import asyncio
from collections.abc import Awaitable, Sequence

from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.ordering import BY_ID
from adapters.cluster.lists.paging import Page, PageRequest, Source, cut_page
from adapters.cluster.lists.selection import Selection, problem_of
from adapters.cluster.lists.snapshot import ArrayMode, Snapshot
from adapters.cluster.routing import Clusters
from adapters.cluster.subscriptions.events import Purged
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemError
from adapters.model.viewer import Viewer


class Present:
    def __init__(self, clusters: Clusters, with_purged: Purged) -> None:
        self._clusters = clusters
        self._with_purged = with_purged

    async def find(
        self, viewer: Viewer, ids: Sequence[str], max_age: float | None, field: str, *, with_tasks: bool
    ) -> list[Job | Problem | None]:
        found: list[Job | Problem | None] = [None] * len(ids)
        places: dict[Cluster, list[int]] = {}
        clusters = self._clusters.seen_by(viewer)
        for at, job_id in enumerate(ids):
            cluster = clusters.of_job(job_id, field)
            if isinstance(cluster, Problem):
                found[at] = cluster
            else:
                places.setdefault(cluster, []).append(at)

        async def ask(cluster: Cluster, positions: list[int]) -> None:
            native_ids = [ids[at].partition(":")[2] for at in positions]
            try:
                answers = await cluster.sessions.find(viewer, native_ids, max_age, with_tasks=with_tasks, field=field)
            except ProblemError as error:
                answers = [error.problem] * len(positions)
            if None in answers:
                answers = await self._with_purged(viewer, cluster, native_ids, answers)
            for at, answer in zip(positions, answers, strict=True):
                found[at] = answer.on(cluster.id) if isinstance(answer, Problem) else answer

        await _all([ask(cluster, positions) for cluster, positions in places.items()])
        return found

    async def page(
        self, viewer: Viewer, wanted: Filter, mode: ArrayMode, request: PageRequest, max_age: float | None
    ) -> Page:
        clusters = self._clusters.seen_by(viewer)
        visibilities = {cluster.id: cluster.access.visibility(viewer) for cluster in clusters.chosen(wanted.clusters)}
        sources: dict[str, Source] = {}
        selections: list[Selection] = []
        snapshots: dict[str, Snapshot] = {}

        async def ask(cluster: Cluster) -> None:
            try:
                async with Deadline(cluster.settings.deadline_seconds, "Listing jobs"):
                    snapshot = await (await cluster.sessions.of(viewer)).reader.snapshot(max_age)
            except ProblemError as error:
                sources[cluster.id] = Source(cluster.id, None, error.problem.on(cluster.id))
                return
            found = await snapshot.lists[mode].visible(visibilities[cluster.id], wanted, request.order)
            problem = snapshot.problem and snapshot.problem.on(cluster.id)
            if not problem and (wanted.has_pattern or request.order.has_pattern):
                problem = problem_of(cluster.id, found)
            sources[cluster.id] = Source(cluster.id, snapshot.observed_at, problem)
            selections.extend(found)
            snapshots[cluster.id] = snapshot

        async def leaves() -> list[Selection]:
            found = []
            for name in filter(snapshots.__contains__, visibilities):
                found += await snapshots[name].lists[ArrayMode.EXPANDED].visible(visibilities[name], wanted, BY_ID)
            return found

        await _all([ask(clusters[name]) for name in visibilities])
        in_order, of_parents = [sources[name] for name in visibilities], mode is ArrayMode.COLLAPSED
        return await cut_page(selections, request, visibilities, in_order, leaves if of_parents else None)


async def _all(work: Sequence[Awaitable[None]]) -> None:
    """Like `asyncio.gather`, but a single piece of work is spared the cost of a task."""
    await (work[0] if len(work) == 1 else asyncio.gather(*work))
