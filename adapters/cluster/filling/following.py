"""`follow_history`: keeps the archive current though nobody asks."""

import math

from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.filling import watching
from adapters.cluster.filling.filler import Filler
from adapters.cluster.filling.spans import gaps
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.schedulers.protocol import Capability

ASKER = "follow_history"


class HistoryFollower:
    def __init__(self, fetcher: JobFetcher, filler: Filler) -> None:
        self._fetcher = fetcher
        self._filler = filler
        self._since: float | None = None
        """Where the next look begins. All the time before it has been followed without a break."""
        self._last_look = -math.inf

    async def look(self) -> float:
        """Takes in what has ended since the last look, or since the last gateway stopped. Returns when to look next."""
        fetcher, writer = self._fetcher, self._filler.writer
        site = await writer.ready()
        has_history, began = Capability.HISTORY in site.capabilities, fetcher.cluster_clock.now()
        if has_history:
            if self._since is None or self._since > began:
                self._since = max((end for _, end in writer.sealed(None)), default=began - site.keeps_ended_seconds)
            await self._filler.cover(self._since, math.inf, None, ASKER, ASKER)
            self._since = gaps(self._since, math.inf, writer.sealed(None))[0][0]
        pause = watching.longest_pause(fetcher, site)
        is_kept = has_history and (fetcher.scheduler.has_own_accounting or site.keeps_ended_seconds > pause)
        if not is_kept and await self._filler.take_in_queue():
            since = self._last_look if began - self._last_look <= pause else began
            await writer.add_coverage([Stretch(None, since, fetcher.cluster_clock.now(), watched=True)])
            self._last_look = began
        return watching.period(fetcher, site)
