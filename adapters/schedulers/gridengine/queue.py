"""Reads the queue with qstat, keeping each job's details until the job changes."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from adapters.model.job import JobState, Listing
from adapters.schedulers.gridengine.details import Details, DetailsReader
from adapters.schedulers.gridengine.jobs import QueueView, RowKey
from adapters.schedulers.gridengine.listing import ListReader, Row
from adapters.schedulers.gridengine.messages import Messages, read_messages
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.states import state_of
from adapters.schedulers.protocol import Run
from adapters.schedulers.units import batches

log = logging.getLogger(__name__)

# qmaster compares every job with every id that it is asked for, so past a few batches it is cheaper to ask for all.
_IDS_A_COMMAND = 500
_MOST_IDS = 4 * _IDS_A_COMMAND
_MOST_OWNERS = 100
# The list does not show every change that qalter can make, such as the account or an output path.
_DETAILS_KEPT_SECONDS = 600
RECENT_SECONDS = 120


class _Kept(Struct, gc=False):
    details: Details
    stamp: int | None
    fetched_at: float


class QueueReader:
    def __init__(self, options: GridEngineOptions) -> None:
        self._options = options
        self._kept: dict[str, _Kept] = {}
        self._left_at: dict[str, float] = {}
        self._changes = 0
        self.collects_messages = True
        """False once the scheduler has said that `schedd_job_info` is off."""

    def forget(self, numbers: Iterable[str]) -> None:
        """For jobs that have just been acted on. Nor does a read that is under way keep what it fetched."""
        self._changes += 1
        for number in numbers:
            if kept := self._kept.get(number):
                kept.stamp = None

    async def all_jobs(self, run: Run) -> Listing:
        changes, known = self._changes, list(self._kept)
        listed = await _list(run, "*")
        rows = listed.rows
        stamps, details, wanted = await asyncio.to_thread(self._compare, rows)
        fetched = await _details(run, wanted)
        if not fetched.is_complete:
            log.warning("qstat -j gave no readable details for some jobs: their folders and paths are null")
        details |= fetched.details
        self._keep({number: details.get(number, Details()) for number in wanted}, stamps, changes)
        self._drop(number for number in known if number not in stamps)
        return await self._listing(run, "*", listed, rows, details)

    async def some_jobs(self, run: Run, numbers: Collection[str]) -> Listing:
        """The list cannot select by id, but it can by owner, which the details tell."""
        changes = self._changes
        fetched = await _details(run, numbers)
        details = fetched.details
        owners = {each.owner or "*" for each in details.values()} if fetched.is_complete else {"*"}
        if not owners:
            self._drop(numbers)
            return Listing()
        users = "*" if "*" in owners or len(owners) > _MOST_OWNERS else ",".join(sorted(owners))
        listed = await _list(run, users)
        rows = [row for row in listed.rows if row.number in numbers]
        # A job may have started or failed since its details were read.
        late = {row.number for row in rows if _lacks_task(row, details.get(row.number))}
        details |= (await _details(run, late)).details
        stamps = _stamps(rows)
        self._keep({number: each for number, each in details.items() if number in stamps}, {}, changes)
        self._drop(number for number in numbers if number not in stamps)
        listed.unreadable = [number for number in listed.unreadable if number is None or number in numbers]
        return await self._listing(run, users, listed, rows, details)

    async def recently_there(self, run: Run, numbers: Collection[str]) -> set[str]:
        """Those that are in the queue, or left it so lately that accounting may not have their last record yet."""
        fetched = await _details(run, numbers)
        if not fetched.is_complete:
            return set(numbers)
        self._drop(number for number in numbers if number not in fetched.details)
        return {number for number in numbers if number in fetched.details or number in self._left_at}

    async def marked(self, run: Run, marker: str, owner: str) -> str | None:
        fetched = await _details(run, {row.number for row in (await _list(run, owner)).rows})
        return next((number for number, each in fetched.details.items() if each.marker == marker), None)

    def _compare(self, rows: Sequence[Row]) -> tuple[dict[str, int], dict[str, Details], set[str]]:
        """Each job's stamp, the details that are kept, and the jobs whose details must be fetched."""
        stamps = _stamps(rows)
        kept = {number: each for number in stamps if (each := self._kept.get(number))}
        wanted = {number for number, stamp in stamps.items() if number not in kept or kept[number].stamp != stamp}
        long_ago = time.monotonic() - _DETAILS_KEPT_SECONDS
        old = [number for number, each in kept.items() if each.fetched_at < long_ago]
        wanted.update(old[: max(_IDS_A_COMMAND - len(wanted), 0)])
        return stamps, {number: each.details for number, each in kept.items()}, wanted

    def _keep(self, details: dict[str, Details], stamps: dict[str, int], changes: int) -> None:
        now = time.monotonic()
        for number, each in details.items():
            before = self._kept.get(number)
            stamp = stamps.get(number, before.stamp if before else None)
            overtaken = changes != self._changes and before is not None and before.stamp is None
            self._kept[number] = _Kept(each, None if overtaken else stamp, now)

    def _drop(self, numbers: Iterable[str]) -> None:
        now = time.monotonic()
        self._left_at = {number: at for number, at in self._left_at.items() if now - at < RECENT_SECONDS}
        for number in numbers:
            if self._kept.pop(number, None):
                self._left_at[number] = now

    async def _listing(
        self, run: Run, users: str, listed: ListReader, rows: list[Row], details: dict[str, Details]
    ) -> Listing:
        """Each further command runs only if some row needs it."""
        now = time.time()
        places: dict[RowKey, dict[str, None]] = listed.places
        if any(row.is_parallel and row.record.get("granted_pe") != "1" for row in rows):
            places |= (await _read(run, "-u", users, "-s", "rs", "-g", "t")).places
        held: dict[str, set[str | None]] = defaultdict(set)
        if any(row.has_predecessors and "h" in row.state for row in rows):
            # In any other order, 8.1.9 reads `hs` as `h` and `s`.
            for row in (await _read(run, "-u", users, "-s", "huhsho")).rows:
                held[row.number].add(row.tasks)
        messages = Messages()
        if self.collects_messages and any(state_of(row.state) is JobState.QUEUED for row in rows):
            messages = await asyncio.to_thread(read_messages, await run("qstat", "-xml", "-j"))
            self.collects_messages = not messages.is_switched_off
        view = QueueView(self._options, now, details, places, held, messages)
        return await asyncio.to_thread(view.listing, rows, listed.unreadable)


def _stamps(rows: Iterable[Row]) -> dict[str, int]:
    stamps: dict[str, int] = defaultdict(int)
    for row in rows:
        stamps[row.number] += row.stamp
    return dict(stamps)


def _lacks_task(row: Row, details: Details | None) -> bool:
    return "E" in row.state and details is not None and not any(task.error for task in (details.tasks or {}).values())


async def _read(run: Run, *options: str) -> ListReader:
    reader = ListReader()
    return reader.finish(await run("qstat", "-xml", *options, stream=reader.feed))


async def _list(run: Run, users: str) -> ListReader:
    # `-u` and `-s` override the account's .sge_qstat. Without `-urg`, `-ext` drops the times (8.1.9).
    return await _read(run, "-u", users, "-s", "prs", "-r", "-ext", "-urg", "-pri")


async def _details(run: Run, numbers: Collection[str]) -> DetailsReader:
    whole = DetailsReader()
    for batch in [["*"]] if len(numbers) > _MOST_IDS else batches(sorted(numbers, key=int), _IDS_A_COMMAND):
        reader = DetailsReader(numbers)
        reader.finish(await run("qstat", "-xml", "-j", ",".join(batch), stream=reader.feed))
        whole.details |= reader.details
        whole.is_complete &= reader.is_complete
    return whole
