"""Answers for finished jobs: has each cluster's part of the archive filled, and then asks the archive once."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adapters.cluster.archive.archive import Archive
from adapters.cluster.archive.queries.questions import Asker, Questions
from adapters.cluster.archive.queries.scope import Subject, View
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.filling.filler import Covered
from adapters.cluster.filling.writer import OtherClusterError
from adapters.cluster.lists.cursors import Window
from adapters.cluster.lists.custom_fields import CustomField
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.paging import Page, PageRequest, Source
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.cluster.routing import Clusters
from adapters.cluster.sessions import UserSession
from adapters.model.job import Job, JobRef
from adapters.model.problem import Problem, ProblemError
from adapters.model.viewer import Viewer

Answers = list[Job | Problem | None]


class History:
    def __init__(self, clusters: Clusters, archive: Archive, fields: Mapping[str, CustomField], clock: Clock) -> None:
        self._clusters = clusters
        self._archive = archive
        self._clock = clock
        self._questions = Questions(archive, fields, clock.wall)

    async def page(
        self,
        viewer: Viewer,
        wanted: Filter,
        mode: ArrayMode,
        request: PageRequest,
        window: Window,
        request_id: str,
        *,
        partial: bool,
    ) -> Page:
        """With `partial`, a cluster whose window could not be filled gives what the archive has of it."""
        clusters = self._clusters.seen_by(viewer).chosen(wanted.clusters)
        views: dict[str, View] = {}
        moves = self._archive.moves
        ends = [window[0], self._clock.wall()]  # And each cluster's time, which may be ahead of ours.

        async def fill(cluster: Cluster) -> Source:
            visibility, session = cluster.access.visibility(viewer), None
            owner = visibility.user if wanted.gives_only_own(visibility) else None
            try:
                async with Deadline(cluster.settings.deadline_seconds, "Fetching the history"):
                    session = await cluster.sessions.of(viewer)
                    covered = await session.filler.cover(*window, owner, cluster.access.asker(viewer), request_id)
            except OtherClusterError as error:
                covered = Covered(None, error.problem, None)
            except ProblemError as error:
                so_far = session.filler.so_far(*window, owner) if session and partial else Covered(None, progress=None)
                covered = replace(so_far, problem=error.problem)
            if session and covered.observed_at is not None:
                views[cluster.id] = View(session.filler.reading_user, visibility)
                ends.append(session.cluster_clock.now())
            problem = covered.problem and covered.problem.on(cluster.id)
            return Source(cluster.id, covered.observed_at, problem, covered.progress, covered.note)

        sources = await asyncio.gather(*map(fill, clusters))
        subject = Subject({name: views[name] for name in sorted(views)}, window, mine=wanted.mine)
        asker = replace(_asker(viewer, clusters, request_id), moves=moves)
        try:
            page = await self._questions.page(asker, subject, wanted, mode, request, sources)
        except ProblemError as error:
            if not error.problem.retryable:
                raise
            failed = [Source(each.cluster, None, each.problem or error.problem.on(each.cluster)) for each in sources]
            page = await self._questions.page(asker, Subject({}, window), wanted, mode, request, failed)
        # A window with no end ends, for its later pages, when its first page was read.
        return replace(page, window=(window[0], max(ends))) if window[1] == math.inf else page

    async def tasks(self, viewer: Viewer, parent: Job, wanted: Filter, request: PageRequest, request_id: str) -> Page:
        """The tasks of a parent that came from the archive."""
        cluster = self._clusters[parent.cluster]
        subject = replace(_subject(viewer, cluster, await cluster.sessions.of(viewer)), array=parent)
        asker, sources = _asker(viewer, [cluster], request_id), [Source(parent.cluster, parent.observed_at, None)]
        # Nested, so that its `clusters` and `mine` count as conditions.
        wanted = Filter(all_of=(wanted,))
        return await self._questions.page(asker, subject, wanted, ArrayMode.EXPANDED, request, sources)

    async def with_purged(
        self, viewer: Viewer, cluster: Cluster, native_ids: Sequence[str], answers: Answers
    ) -> Answers:
        """A look-up's answers, with the jobs that only the archive still has in the place of those not found."""
        session = cluster.sessions.known(viewer)
        if session is None or self._archive.is_surely_empty:
            return answers
        visibility = cluster.access.visibility(viewer)
        refs: dict[int, JobRef] = {}
        for at, answer in enumerate(answers):
            if answer is None and isinstance(ref := session.parse_id(native_ids[at], "id"), JobRef):
                # An id names the newest job of its number, even where that has no such task.
                present = session.cache.get(ref.number)
                if not (present and present.rows and visibility.redact(present.rows[0])):
                    refs[at] = ref
        asker, subject = _asker(viewer, [cluster], None), _subject(viewer, cluster, session)
        scheduler = session.scheduler
        try:
            found: Answers = [*await self._questions.find(asker, subject, [*refs.values()], scheduler)] if refs else []
            if any(found):
                await session.filler.writer.check_origin(await session.ready())
        except OtherClusterError:
            return answers
        except ProblemError as error:
            found = [error.problem] * len(refs)
        purged = dict(zip(refs, found, strict=True))
        return [purged.get(at, answer) for at, answer in enumerate(answers)]


def _subject(viewer: Viewer, cluster: Cluster, session: UserSession) -> Subject:
    return Subject({cluster.id: View(session.filler.reading_user, cluster.access.visibility(viewer))})


def _asker(viewer: Viewer, clusters: Sequence[Cluster], request_id: str | None) -> Asker:
    name = next((cluster.access.asker(viewer) for cluster in clusters), viewer.identity)
    return Asker(name, request_id, max((cluster.settings.deadline_seconds for cluster in clusters), default=0))
