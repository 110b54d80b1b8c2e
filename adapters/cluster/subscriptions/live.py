"""One subscription's live events: joins its clusters' feeds, as those clusters come, go and are replaced."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from adapters.cluster.admission import gone
from adapters.cluster.cluster import Cluster
from adapters.cluster.lists.paging import Source
from adapters.cluster.reads.poller import Inbox, Round
from adapters.cluster.subscriptions.following import Following
from adapters.cluster.subscriptions.job_events import Batch, ClusterFeed, Event, EventKind, Targets
from adapters.cluster.subscriptions.sweeps import EventsRequest
from adapters.model.problem import ProblemError

_NO_CLUSTER = ""
"""The name on the empty round that wakes a subscription whose clusters have changed."""


class _Feeds(dict[str, ClusterFeed]):
    def __init__(self, request: EventsRequest, following: Following, current: bool) -> None:
        self.inbox = Inbox()
        self._request, self._following, self._current = request, following, current
        self._changes_seen = 0

    def add(self, cluster: Cluster, native_ids: Sequence[str] | None) -> ClusterFeed:
        request = self._request
        wanted = replace(request.wanted, clusters=None)
        feed = ClusterFeed(request.viewer, wanted, request.mode, native_ids, self.inbox, request.check, self._current)
        feed.join(cluster)
        self[cluster.id] = feed
        return feed

    def bring_up_to_date(self) -> list[Event]:
        """Gives the events of the clusters that are gone. Raises if the subscription had named one of them."""
        if self._changes_seen == self._following.changes.count:
            return []
        present, events, is_behind = self._following.clusters, [], False
        for name, feed in list(self.items()):
            if name not in present:
                self.pop(name).leave()
                if self._following.takes_all:
                    events.append(Event(EventKind.SOURCE, source=Source(name, None, gone(name))))
                elif not feed.is_over:
                    raise ProblemError(gone(name))
            elif present[name] is not feed.cluster:
                if feed.has_untold_changes:
                    is_behind = True
                else:
                    feed.join(present[name])
        for name, cluster in present.items() if self._following.takes_all else ():
            if name not in self:
                self.add(cluster, None).failure = gone(name).code
        if not is_behind:
            self._changes_seen = self._following.changes.count
        return events


async def live_events(
    request: EventsRequest, targets: Targets, following: Following, *, current: bool
) -> AsyncGenerator[Batch, None]:
    """Ids that are followed get their CURRENT events even without `current`, since those tell of their ends."""
    feeds, is_synced = _Feeds(request, following, current), False
    try:
        for cluster, native_ids in targets.items():
            feeds.add(cluster, native_ids)
        with following.changes.calling(lambda: feeds.inbox.put(_NO_CLUSTER, Round([], None))):
            while True:
                if events := feeds.bring_up_to_date():
                    yield Batch(events)
                if not is_synced and all(feed.has_reported for feed in feeds.values()):
                    is_synced = True
                    yield Batch([Event(EventKind.SYNCED)])
                    continue  # A cluster may have been replaced meanwhile, and the old one is then asked no more.
                if not following.takes_all and all(feed.is_over for feed in feeds.values()):
                    return
                name, found = await feeds.inbox.get()
                if name in feeds:
                    async for batch in feeds[name].read(found):
                        yield batch
    finally:
        for feed in feeds.values():
            feed.leave()
