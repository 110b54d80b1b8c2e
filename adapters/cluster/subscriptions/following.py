"""Which clusters a subscription follows. That changes with the settings, and with its viewer's groups."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from adapters.cluster.admission import Admission, Standing, look_up
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.changes import Changes
from adapters.cluster.routing import AllClusters
from adapters.cluster.subscriptions.job_events import Batch, Event
from adapters.model.problem import ProblemError
from adapters.model.viewer import Viewer

CHECK_SECONDS = 5


class Following:
    def __init__(self, all_clusters: AllClusters, viewer: Viewer, first: Iterable[Cluster], *, takes_all: bool) -> None:
        """With `takes_all` it follows whatever the viewer may use. Otherwise it has named the `first`."""
        self.takes_all = takes_all
        self.clusters = {each.id: each for each in first}
        self.changes = Changes()
        """Announces each change of `clusters`."""
        self._all, self._viewer, self._named = all_clusters, viewer, set(self.clusters)
        self._restricted: dict[str, Admission] = {}
        """Those that the subscription asks for, whether or not the viewer sees them."""
        self._watching: asyncio.Task[None] | None = None

    async def over(self, batches: AsyncGenerator[Batch, None]) -> AsyncGenerator[Batch, None]:
        """Keeps `clusters` current while the batches are read, and lets no job of another cluster through."""
        try:
            with self._all.changes.calling(self._begin_again):
                self._begin_again()
                async with aclosing(batches):
                    async for batch in batches:
                        yield await self._admitted(batch) if self._restricted or self.changes.count else batch
        finally:
            if self._watching:
                self._watching.cancel()

    def _begin_again(self) -> None:
        self._refresh()
        if self._watching:
            self._watching.cancel()
        self._watching = asyncio.create_task(self._watch_groups()) if self._restricted else None

    async def _watch_groups(self) -> None:
        while True:
            await look_up(self._restricted.values(), self._viewer)
            self._refresh()
            await asyncio.sleep(CHECK_SECONDS)

    def _refresh(self) -> None:
        asked = {name: each for name, each in self._all.items() if self.takes_all or name in self._named}
        self._restricted = {name: each.admission for name, each in asked.items() if each.admission.is_restricted}
        if (now := {name: each for name, each in asked.items() if self._is_followed(each)}) != self.clusters:
            self.clusters = now
            self.changes.announce()

    def _is_followed(self, cluster: Cluster) -> bool:
        standing = cluster.admission.standing(self._viewer)
        # New settings may name groups that have not been asked about yet. Events wait for that answer.
        return standing.sees_name or (standing is Standing.UNDECIDED and cluster.id in self.clusters)

    async def _admitted(self, batch: Batch) -> Batch:
        """A cluster that is down ends no stream, but none of its jobs passes on an answer that is too old."""
        names = {name for event in batch.events if (name := _cluster_of(event))}
        for name in names:
            try:
                if name in self.clusters and name in self._restricted:
                    await self._restricted[name].require(self._viewer)
            except ProblemError:
                self._refresh()
                if name in self.clusters:
                    raise
        if not (lost := names - self.clusters.keys()):
            return batch
        return Batch([event for event in batch.events if _cluster_of(event) not in lost], cursor=batch.cursor)


def _cluster_of(event: Event) -> str | None:
    return event.job_id and event.job_id.partition(":")[0]
