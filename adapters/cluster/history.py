"""Jobs that finished in a window: accounting's, and those that only the queue or the gateway knows."""

import asyncio
import math
import time
from collections import OrderedDict
from contextlib import suppress

from adapters.cluster.evidence import Evidence
from adapters.cluster.family import Family
from adapters.cluster.reader import Reader
from adapters.cluster.sharing import Shared, computed
from adapters.cluster.table import Snapshot
from adapters.cluster.tracker import MAX_IDS
from adapters.model.problem import Problem, ProblemError, unsupported
from adapters.schedulers.protocol import Capability

STEP_SECONDS = 60
"""Windows are widened to whole steps, so that "the last 24 hours" is one read for all who ask within a cache period."""
KEPT_WINDOWS = 16

Owners = frozenset[str] | None


class History:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._tracker = reader.tracker
        self._windows: OrderedDict[tuple[float, float, Owners, int], Shared[Snapshot]] = OrderedDict()

    async def between(self, since: float, until: float, owners: Owners) -> Snapshot:
        """Holds at least the window. The caller's filter cuts it to size."""
        if Capability.HISTORY not in (await self._tracker.ready()).capabilities:
            raise unsupported("This cluster keeps no history of finished jobs. Its site can switch accounting on.")
        age = self._reader.accepted_age(None)
        start, end = since // STEP_SECONDS * STEP_SECONDS, math.ceil(until / STEP_SECONDS) * STEP_SECONDS
        key = start, math.inf if end >= time.time() else end, owners, self._reader.generation
        for old in [old for old, each in self._windows.items() if not each.is_loading and not each.within(age)]:
            if old != key:
                del self._windows[old]
        if key not in self._windows:
            tracker = self._tracker
            self._windows[key] = Shared.of(lambda: self._read(*key[:3]), tracker.tasks, tracker.retry_seconds)
        window = self._windows[key]
        while len(self._windows) > KEPT_WINDOWS:
            self._windows.popitem(last=False)
        return (await window.get(age)).value

    async def _read(self, since: float, until: float, owners: Owners) -> Snapshot:
        tracker = self._tracker
        # Some accounting commands refuse a window that begins in the future.
        since, until = min(since, time.time() - STEP_SECONDS), min(until, time.time() + STEP_SECONDS)
        names = None if owners is None else sorted(owners)
        live: dict[str, Family] = {}
        # Accounting can answer for plain jobs while the queue is down. The look-up of arrays below says if not.
        with suppress(ProblemError, TimeoutError):
            async with asyncio.timeout(tracker.settings.timeout_seconds / 3):
                live = dict((await self._reader.snapshot()).families)
        recorded = await tracker.read_accounting(lambda: tracker.scheduler.history(tracker.run, since, until, names))
        ended = await tracker.recalled(tracker.store.recall_ended(tracker.cluster, since, until))
        named = await tracker.recalled(tracker.store.recall(tracker.cluster, recorded.by_number))
        # Some jobs, such as one cancelled while it waited, may be known only to the store.
        problem, memories = recorded.problem or ended.problem, ended.memories | named.memories
        reading = tracker.reading(await tracker.ready(), recorded)
        known = dict(tracker.recent) | live

        def gather() -> dict[str, Family]:
            families = {number: each for number, each in known.items() if each.is_array or each.is_finished}
            for number in recorded.by_number.keys() | memories.keys():
                if number in live and not live[number].is_finished and not _has_left(live[number]):
                    continue
                evidence = Evidence(number, (), known.get(number), memories.get(number), reading)
                families[number] = evidence.weigh(recorded.by_number.get(number))
            return families

        families = await computed(len(recorded.by_number) + len(known), gather)
        # The window may hold only some of an array's tasks, and its parent's state rests on all of them.
        arrays = [
            tracker.ref_of(rows[0])
            for number, rows in recorded.by_number.items()
            if rows[0].array_id and not _is_settled(known.get(number))
        ]
        for at in range(0, len(arrays), MAX_IDS):
            refs = arrays[at : at + MAX_IDS]
            try:
                found = await self._reader.find(refs, with_tasks=True)
            except ProblemError as error:
                found = [error.problem] * len(refs)
            for ref, each in zip(refs, found, strict=True):
                if isinstance(each, Problem):
                    problem = each
                    families.pop(ref.number, None)
                elif each[0].rows:
                    families[ref.number] = each[0]
        return Snapshot(families, recorded.observed_at, problem, finished=True)


def _has_left(family: Family) -> bool:
    return all(row.missing_since for row in family.rows)


def _is_settled(family: Family | None) -> bool:
    return family is not None and family.is_array and family.is_finished and family.has_accounting
