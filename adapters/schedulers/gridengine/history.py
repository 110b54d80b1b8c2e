"""Asks qacct, which reads its whole file for each call and takes one job number at most."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec import structs

from adapters.model.job import Job, JobState, Listing
from adapters.schedulers.common.units import EARLIEST_DATE, date_argument
from adapters.schedulers.gridengine.cache import RECENT_SECONDS
from adapters.schedulers.gridengine.parallel import ParallelReader
from adapters.schedulers.gridengine.parse_history import NO_FILE, AccountingReader, RecordReader
from adapters.schedulers.gridengine.queue import QueueReader
from adapters.schedulers.gridengine.resources import Resources
from adapters.schedulers.protocol import Run

_MOST_NUMBERS_ASKED_SINGLY = 3
# A job that is queued again gets a new submit time, about when its try ended. The hosts' clocks may differ.
_REQUEUE_GAP_SECONDS = 600

# Prints every record once and keeps the wanted ones on the cluster. The numbers come on stdin, and the pipe carries
# qacct's exit status to awk, since POSIX sh has no pipefail.
_SELECT = r"""
{ cat; echo; "$@" </dev/null; printf '\nhpcql_exit %s\n' $?; } | awk '
  !reading { if (NF) wanted[$1]; else reading = 1; next }
  $1 == "hpcql_exit" { status = $2; next }
  /^====================/ { held = ""; keep = known = 0 }
  !known && $1 == "jobnumber" { known = 1; keep = $2 in wanted; if (keep) printf "%s", held }
  !known { held = held $0 "\n" }
  keep
  END { exit status == "" ? 1 : status }'
"""


@dataclass(frozen=True)
class History:
    resources: Resources
    queue: QueueReader
    help_text: str = ""
    """What `qacct -help` printed. Both `-m` (master tasks only) and `-E` (by end time) came with Son of Grid Engine."""

    @property
    def _master_only(self) -> tuple[str, ...]:
        return ("-m",) if "[-m]" in self.help_text else ()

    async def of_numbers(self, run: Run, numbers: Collection[str]) -> Listing:
        reader = AccountingReader(self.resources, wanted=numbers, seen=self.queue.seen)
        await _read_numbers(run, reader, numbers, self._master_only)
        return await _with_parallel_tasks(run, await self._finished(run, reader))

    async def of_window(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        """No upper bound goes to qacct: a record after `until` may show that one before it was not the job's last."""
        if owners is not None and not owners:
            return Listing()
        by_end = ("-E",) if "[-E]" in self.help_text else ()
        earliest = since if by_end else since - self.resources.options.longest_job_days * 86400
        argv = [*self._master_only, *by_end, "-b", date_argument(min(max(earliest, EARLIEST_DATE), self.queue.now()))]
        if owners and len(owners) == 1 and owners[0] and not owners[0].startswith("-") and "\0" not in owners[0]:
            argv += ["-o", owners[0]]
        reader = AccountingReader(self.resources, window=(since, until), seen=self.queue.seen)
        reader.finish(reply := await run("qacct", *argv, "-j", stream=reader.feed))
        listing = await self._finished(run, reader)
        # There is no file before the first job ends, and none while its file system is not mounted.
        listing.is_provisional = NO_FILE in reply.error_text
        await self._add_runs_before(run, listing, earliest)
        return await _with_parallel_tasks(run, listing)

    async def _add_runs_before(self, run: Run, listing: Listing, earliest: float) -> None:
        """Reads again, whole, the jobs that may have had a try before the records that were read."""
        latest = earliest + _REQUEUE_GAP_SECONDS
        jobs = [*listing.jobs, *listing.earlier_jobs]

        def by_age() -> tuple[set[str], set[str]]:
            older = {job.number for job in jobs if (job.submitted_at or 0) < latest}
            return older, {job.number for job in jobs} - older

        older, newer = await asyncio.to_thread(by_age)
        numbers = older | await self._with_timeless_tries(run, newer)
        reader = AccountingReader(self.resources, wanted=numbers, seen=self.queue.seen)
        await _read_numbers(run, reader, numbers, self._master_only)

        def add() -> None:
            rows = (*(each.job for each in reader.tries if each.job), *reader.earlier_jobs)
            whole = {_last_try(row): row for row in rows}
            for job in jobs:
                if row := whole.get(_last_try(job)):
                    job.earlier_runs, job.restart_count = row.earlier_runs, row.restart_count
                    job.submitted_at = row.submitted_at

        await asyncio.to_thread(add)

    async def _with_timeless_tries(self, run: Run, numbers: Collection[str]) -> set[str]:
        """The try that `qmod -rj` ends has no start or end. qacct takes both for the epoch, so no window holds it."""
        if not numbers:
            return set()
        reader = AccountingReader(self.resources, wanted=numbers)
        await _read_in_one_pass(run, reader, numbers, (*self._master_only, "-e", date_argument(EARLIEST_DATE)))
        return reader.numbers

    async def _finished(self, run: Run, reader: AccountingReader) -> Listing:
        """A try that Grid Engine may follow with another is the end only once the job has been gone for a while."""
        tries = await asyncio.to_thread(lambda: reader.tries)
        doubtful = {each.job.number for each in tries if each.job and not each.is_certainly_last}
        unsettled = await self.queue.recently_there(run, doubtful)
        lately = self.queue.now() - RECENT_SECONDS
        jobs = []
        for each in tries:
            if each.job is None or (not each.is_certainly_last and each.job.number in unsettled):
                continue
            if each.is_certainly_last or each.recorded_at < lately:
                jobs.append(each.job)
            else:
                unfinished = {"outcome": None, "exit_code": None, "exit_signal": None, "finished_at": None}
                jobs.append(structs.replace(each.job, state=JobState.COMPLETING, **unfinished))
        return Listing(jobs, reader.unreadable, reader.earlier_jobs)


def _last_try(job: Job) -> tuple[str, str | None, float | None]:
    return job.native_id, job.owner, job.started_at


async def _with_parallel_tasks(run: Run, listing: Listing) -> Listing:
    reader = await asyncio.to_thread(ParallelReader, [*listing.jobs, *listing.earlier_jobs])
    if reader.numbers:
        await _read_numbers(run, reader, reader.numbers, ("-b", date_argument(reader.first_start - 60)))
        await asyncio.to_thread(reader.add_to_jobs)
    return listing


async def _read_numbers(run: Run, reader: RecordReader, numbers: Collection[str], options: Sequence[str]) -> None:
    if len(numbers) <= _MOST_NUMBERS_ASKED_SINGLY:
        for number in sorted(numbers):
            reader.finish(await run("qacct", *options, "-j", number, stream=reader.feed))
    else:
        await _read_in_one_pass(run, reader, numbers, options)


async def _read_in_one_pass(run: Run, reader: RecordReader, numbers: Collection[str], options: Sequence[str]) -> None:
    argv = ("/bin/sh", "-c", _SELECT, "sh", run.path("qacct"), *options, "-j")
    stdin = "".join(f"{number}\n" for number in numbers).encode()
    reader.finish(await run(*argv, stdin=stdin, stream=reader.feed))
