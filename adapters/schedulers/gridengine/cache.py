"""What the adapter keeps between reads, to spare qmaster. Times are `time.monotonic()`."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from adapters.model.job import Job
from adapters.schedulers.common.extras import LONGEST_WAIT_SECONDS, run_extra
from adapters.schedulers.gridengine.parse_details import Details
from adapters.schedulers.gridengine.parse_queue import Row
from adapters.schedulers.gridengine.values import has_wildcard
from adapters.schedulers.protocol import Run

RECENT_SECONDS = 120
"""Well past accounting's lag, which is 15 seconds by default."""
# The list does not show every change that qalter can make, such as the account or an output path.
_KEPT_SECONDS = 600
_JOBS_BETWEEN_PAUSES = 2000

_MOST_JOBS = 100_000

_INSTANCE = re.compile(r"^([^\s@]+)@\S+$", re.MULTILINE)
_MATCHES_SECONDS = 600
_RETRY_SECONDS = 60
_MOST_ASKED_AT_ONCE = 20


class _Entry(Struct, gc=False):
    details: Details
    stamp: int | None
    fetched_at: float


class Plan(Struct):
    stamps: dict[str, int]
    """Of every job in the list."""
    details: dict[str, Details]
    wanted: set[str]
    gone: list[str]


class DetailsCache:
    """Each job's details, kept until the job changes."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._acted_at: dict[str, float] = {}
        self._seen_at: dict[str, float] = {}

    def compare(self, rows: Iterable[Row], most_refreshed: int) -> Plan:
        """Changes nothing, so it may run in a thread. Details that are merely old only fill up a batch."""
        stamps: dict[str, int] = defaultdict(int)
        for row in rows:
            stamps[row.number] += row.stamp
        entries = dict(self._entries)
        gone = [number for number in entries if number not in stamps]
        kept = {number: entries[number] for number in stamps if number in entries}
        wanted = {number for number, stamp in stamps.items() if number not in kept or kept[number].stamp != stamp}
        long_ago = time.monotonic() - _KEPT_SECONDS
        old = [number for number, each in kept.items() if each.fetched_at < long_ago]
        wanted.update(old[: max(most_refreshed - len(wanted), 0)])
        return Plan(stamps, {number: each.details for number, each in kept.items()}, wanted, gone)

    async def keep(self, plan: Plan, fetched: Mapping[str, Details], began: float) -> None:
        """Details that were read before an action on their job are stored as stale, to be read again."""
        for count, (number, details) in enumerate(fetched.items(), 1):
            is_stale = self._acted_at.get(number, -math.inf) >= began
            self._entries[number] = _Entry(details, None if is_stale else plan.stamps[number], began)
            if count % _JOBS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        for number in plan.gone:
            self._entries.pop(number, None)
        self._seen_at = _recent(self._seen_at, plan.gone)

    def invalidate(self, numbers: Iterable[str]) -> None:
        numbers = list(numbers)
        self._acted_at = _recent(self._acted_at, numbers)
        for number in numbers:
            if entry := self._entries.get(number):
                entry.stamp = None

    def note_seen(self, fetched: Mapping[str, Details]) -> None:
        """For a look-up, so that no later listing is behind it. Only listings add jobs, as only they drop them."""
        self._seen_at = _recent(self._seen_at, fetched)
        for number, details in fetched.items():
            if entry := self._entries.get(number):
                entry.details = details

    def was_seen_recently(self, number: str) -> bool:
        entry = self._entries.get(number)
        seen_at = max(self._seen_at.get(number, -math.inf), entry.fetched_at if entry else -math.inf)
        return time.monotonic() - seen_at < RECENT_SECONDS


def _recent(times: Mapping[str, float], numbers: Iterable[str]) -> dict[str, float]:
    """Drops the old times, and adds these numbers with the present one."""
    now = time.monotonic()
    return {number: at for number, at in times.items() if now - at < RECENT_SECONDS} | dict.fromkeys(numbers, now)


class Facts(NamedTuple):
    name_is_private: bool = False
    time_limit_seconds: int | None = None


_NO_FACTS = Facts()


class SeenJobs:
    """What the queue showed of jobs and accounting lacks, by number and owner. When full, it drops the older half."""

    def __init__(self) -> None:
        self._facts: dict[tuple[str, str | None], Facts] = {}

    def note(self, jobs: Iterable[Job]) -> None:
        """A job whose details were missing counts as privately named, until a later listing has them."""
        self._facts |= {
            (job.number, job.owner): Facts(job.name_is_private, job.time_limit_seconds)
            for job in jobs
            if job.name_is_private
            or (job.started_at and job.time_limit_seconds)
            or self.of(job.number, job.owner).name_is_private
        }
        if len(self._facts) > _MOST_JOBS:
            self._facts = dict(islice(self._facts.copy().items(), len(self._facts) - _MOST_JOBS // 2, None))

    def of(self, number: str, owner: str | None) -> Facts:
        return self._facts.get((number, owner), _NO_FACTS)


class WildcardMatches:
    """Asks qselect which queues each wildcard stands for, and keeps the answers for a while."""

    def __init__(self) -> None:
        self._queues: dict[str, tuple[str, ...]] = {}
        self._due_at: dict[str, float] = {}

    async def of(self, run: Run, requests: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """Where there are very many, the rest are asked about on later calls. An old answer stands until then."""
        now, wanted = time.monotonic(), set(filter(has_wildcard, requests))
        self._due_at = {request: at for request, at in self._due_at.items() if at > now or request in wanted}
        self._queues = {request: queues for request, queues in self._queues.items() if request in self._due_at}
        due = sorted((at, request) for request in wanted if (at := self._due_at.get(request, 0)) <= now)
        for _, request in due[:_MOST_ASKED_AT_ONCE]:
            reply = await run_extra(run, "qselect", "-q", request)
            # It exits 1, in silence, where nothing matches.
            if reply is None or (reply.exit_code and reply.stderr):
                self._due_at[request] = now + _RETRY_SECONDS
            else:
                self._due_at[request] = now + _MATCHES_SECONDS
                self._queues[request] = tuple(dict.fromkeys(_INSTANCE.findall(reply.text)))
            if reply is None or time.monotonic() - now > LONGEST_WAIT_SECONDS:
                break
        return dict(self._queues)
