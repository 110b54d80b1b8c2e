"""Looks for the job of a submission whose command gave no id."""

import time

from adapters.cluster.cluster import Cluster
from adapters.cluster.memory import Origin
from adapters.cluster.sharing import deadline

LONGEST_PAUSE_SECONDS = 300
KEPT_MISSES = 10_000


class Searches:
    """A search reads all its owner's jobs, and clients send a doubtful key again for as long as it stays so.

    A request that a busy scheduler had left waiting shows soon after it answers again. So the longer it has been
    answering without the job, the longer the pause before it is asked again.
    """

    def __init__(self) -> None:
        self._misses: dict[tuple[str, bool], tuple[float, float]] = {}
        """The first and the last, by marker and by whether the submit command had ended."""

    async def find(self, cluster: Cluster, origin: Origin, *, has_ended: bool) -> str | None:
        key, now = (origin.marker, has_ended), time.monotonic()
        first, last = self._misses.get(key, (None, now))
        if first is not None and now - last < min((last - first) / 2, LONGEST_PAUSE_SECONDS):
            return None
        tracker = (await cluster.view_as(origin.owner)).tracker
        async with deadline(cluster.deadline_seconds, "Looking for the job"), tracker.accounting_turns:
            run = cluster.runner(origin.owner)
            native_id = await tracker.scheduler.find_marked(run, origin.marker, origin.owner, origin.at)
        self._misses.pop(key, None)
        if native_id is None:
            now = time.monotonic()
            self._misses[key] = now if first is None else first, now
            if len(self._misses) > KEPT_MISSES:
                del self._misses[next(iter(self._misses))]
        return native_id
