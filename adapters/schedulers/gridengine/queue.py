"""Which qstat commands a read of the queue takes."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from adapters.model.job import JobState, Listing
from adapters.schedulers.common.units import batches
from adapters.schedulers.gridengine.cache import DetailsCache, SeenJobs, WildcardMatches
from adapters.schedulers.gridengine.jobs import QueueView, RowKey
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.parse_details import Details, DetailsReader, Messages, read_messages
from adapters.schedulers.gridengine.parse_queue import ListReader, Row, repeated
from adapters.schedulers.gridengine.states import has_started, state_of
from adapters.schedulers.protocol import Run

log = logging.getLogger(__name__)

# qmaster compares every job with every id that it is asked for, so past a few batches it is cheaper to ask for all.
IDS_A_COMMAND = 500
_MOST_IDS = 2 * IDS_A_COMMAND
_MOST_OWNERS = 100

_PRINT_DEFAULTS = 'cat "$SGE_ROOT/${SGE_CELL:-default}/common/sge_qstat" "$HOME/.sge_qstat" 2>/dev/null'
_SELECTING = frozenset({"-q", "-l", "-U", "-pe", "-qs"})


class QueueReader:
    def __init__(self, options: GridEngineOptions, now: Callable[[], float]) -> None:
        self.now = now
        self._options = options
        self.cache = DetailsCache()
        self._wildcards = WildcardMatches()
        self.seen = SeenJobs()
        self.overriding_options: tuple[str, ...] = ()
        """What every qstat gets, to undo the site's default options: see `find_overriding_options`."""
        self.collects_messages = True
        """False once the scheduler has said that `schedd_job_info` is off."""

    async def all_jobs(self, run: Run) -> Listing:
        began = time.monotonic()
        listed = await self._list(run, "*")
        rows = listed.rows
        plan = await asyncio.to_thread(self.cache.compare, rows, IDS_A_COMMAND)
        fetched = DetailsReader(plan.wanted)
        try:
            if (await _fetch(run, plan.wanted, fetched)).is_complete:
                # The job has just left, or the site hides its details: asking again would not help.
                fetched.details |= dict.fromkeys(plan.wanted - fetched.details.keys() - plan.details.keys(), Details())
        finally:
            # Where a huge queue's details outlast the deadline, the next listing goes on from here.
            await self.cache.keep(plan, dict(fetched.details), began)
        if not fetched.is_complete:
            log.warning("qstat -j gave no readable details for some jobs: their folders and paths are null")
        return await self._listing(run, "*", listed, rows, plan.details | fetched.details)

    async def some_jobs(self, run: Run, numbers: Collection[str]) -> Listing:
        """The list cannot select by id, but it can by owner, which the details tell."""
        fetched = await _details(run, numbers)
        owners = {each.owner or "*" for each in fetched.details.values()} if fetched.is_complete else {"*"}
        if not owners:
            return Listing()
        users = "*" if "*" in owners or len(owners) > _MOST_OWNERS else ",".join(sorted(owners))
        listed = await self._list(run, users)
        rows = [row for row in listed.rows if row.number in numbers]
        # A job may have failed to start since its details were read.
        await _fetch(run, {row.number for row in rows if _lacks_error(row, fetched.details.get(row.number))}, fetched)
        self.cache.note_seen(fetched.details)
        listed.unreadable = [number for number in listed.unreadable if number is None or number in numbers]
        return await self._listing(run, users, listed, rows, fetched.details)

    async def recently_there(self, run: Run, numbers: Collection[str]) -> set[str]:
        """Those that are in the queue, or left it so lately that accounting may not have their last record yet."""
        fetched = await _details(run, numbers)
        if not fetched.is_complete:
            return set(numbers)
        return {number for number in numbers if number in fetched.details or self.cache.was_seen_recently(number)}

    async def jobs_of(self, run: Run, owner: str, *, with_zombies: bool) -> Listing:
        """Zombies are the finished jobs that qmaster still keeps. They have an owner and a submit time, no details."""
        listed = await self._list(run, owner)
        fetched = await _details(run, {row.number for row in listed.rows})
        listings = [await self._bare_listing(listed, fetched.details)]
        if with_zombies:
            # After the queue, so that a job which ends in between is in one of the two.
            listings.append(await self._bare_listing(await self._read(run, "-u", owner, "-s", "z"), {}))
        return Listing.join(listings)

    async def _bare_listing(self, listed: ListReader, details: dict[str, Details]) -> Listing:
        view = QueueView(self._options, self.now(), details, listed.places)
        return await asyncio.to_thread(view.listing, listed.rows, listed.unreadable)

    async def marked(self, run: Run, marker: str, owner: str) -> str | None:
        fetched = await _details(run, {row.number for row in (await self._list(run, owner)).rows})
        return next((number for number, each in fetched.details.items() if each.marker == marker), None)

    async def _listing(
        self, run: Run, users: str, listed: ListReader, rows: list[Row], details: dict[str, Details]
    ) -> Listing:
        """Each further command runs only if some row needs it."""
        now = self.now()
        places: dict[RowKey, dict[str, None]] = listed.places
        if any(row.is_parallel for row in rows):
            places |= (await self._read(run, "-u", users, "-s", "rs", "-g", "t")).places
        held: dict[str, set[str | None]] = defaultdict(set)
        if any(row.has_predecessors and "h" in row.state for row in rows):
            # In any other order, 8.1.9 reads `hs` as `h` and `s`.
            for row in (await self._read(run, "-u", users, "-s", "huhsho")).rows:
                held[row.number].add(row.tasks)
        messages = Messages()
        if self.collects_messages and JobState.QUEUED in map(state_of, {row.state for row in rows}):
            messages = await asyncio.to_thread(read_messages, await run("qstat", "-xml", "-j"))
            self.collects_messages = not messages.is_switched_off
        wildcards = await self._wildcards.of(run, await asyncio.to_thread(_requested_queues, rows))
        view = QueueView(self._options, now, details, places, held, messages, wildcards)
        listing = await asyncio.to_thread(view.listing, rows, listed.unreadable)
        await asyncio.to_thread(self.seen.note, listing.jobs)
        return listing

    async def _read(self, run: Run, *options: str) -> ListReader:
        reader = ListReader()
        return reader.finish(await run("qstat", "-xml", *options, *self.overriding_options, stream=reader.feed))

    async def _list(self, run: Run, users: str) -> ListReader:
        # `-u` and `-s` override the user's .sge_qstat. Without `-urg`, `-ext` drops the times (8.1.9).
        return await self._read(run, "-u", users, "-s", "prs", "-r", "-ext", "-urg", "-pri")


def _requested_queues(rows: Iterable[Row]) -> set[str]:
    waiting = (row for row in rows if "hard_req_queue" in row.record.keys and not has_started(row.state))
    return {request for row in waiting for request in repeated(row.record, "hard_req_queue")}


def _lacks_error(row: Row, details: Details | None) -> bool:
    return "E" in row.state and details is not None and not any(task.error for task in (details.tasks or {}).values())


async def _details(run: Run, numbers: Collection[str]) -> DetailsReader:
    return await _fetch(run, numbers, DetailsReader(numbers))


async def _fetch(run: Run, numbers: Collection[str], reader: DetailsReader) -> DetailsReader:
    for batch in [["*"]] if len(numbers) > _MOST_IDS else batches(sorted(numbers, key=int), IDS_A_COMMAND):
        reader.finish(await run("qstat", "-xml", "-j", ",".join(batch), stream=reader.feed))
    return reader


async def find_overriding_options(run: Run) -> tuple[str, ...]:
    """What qstat needs in order to see every queue, where the site's or the user's default options leave some out.

    `-q '*'` is given only against a default `-q`, since any `-q` hides the waiting jobs that no queue could run,
    and those that ask for a queue by a wildcard (8.1.9). Nothing undoes the other options.
    """
    lines = (await run("/bin/sh", "-c", _PRINT_DEFAULTS)).text.splitlines()
    selecting = _SELECTING.intersection(word for line in lines for word in line.partition("#")[0].split())
    if selecting:
        log.warning(
            "qstat's default options have %s, so some jobs may not be listed. Take that out of ~/.sge_qstat and the "
            "cell's common/sge_qstat.",
            " and ".join(sorted(selecting)),
        )
    return ("-q", "*") if "-q" in selecting else ()
