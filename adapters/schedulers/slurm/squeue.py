"""Asks squeue for every job, or for some."""

import asyncio
import re
from collections.abc import Collection

from adapters.model.job import WAITING, Listing
from adapters.schedulers.slurm import ids
from adapters.schedulers.slurm.client import UNAVAILABLE, Client, check
from adapters.schedulers.slurm.listing import QueueReader
from adapters.schedulers.slurm.rows import RowReader, new_mark
from adapters.schedulers.slurm.states import STATES
from adapters.schedulers.units import batches

# squeue compares every job with every id that it is given, so for more ids than this the whole queue is cheaper.
_MOST_IDS = 200
# It reads an id as a C int, which a federation's numbers can pass.
_LARGEST_ID = 2**31 - 1
_EVERY_JOB = ("--noheader", "--all", "--states=all", "--noconvert", "--sort=i")
_NO_SUCH_JOB = "Invalid job id specified"


async def list_jobs(slurm: Client) -> Listing:
    return await _whole(slurm, await _read(slurm, ()))


async def find_jobs(slurm: Client, numbers: Collection[str]) -> Listing:
    possible = [number for number in numbers if 0 < int(number) <= ids.LARGEST_NUMBER]
    if not possible:
        return Listing()
    reader = await _read(slurm, _selection(possible))
    jobs = reader.listing.jobs
    if len(possible) > 1 and not _keeps_tasks_apart(slurm) and any(job.array_indices for job in jobs):
        # A waiting task that was named by its raw id may have been folded into its array's range.
        await _add_tasks(
            slurm, reader.listing, set(possible) - {each for job in jobs for each in (job.number, job.alias)}
        )
    return await _whole(slurm, reader)


def _keeps_tasks_apart(slurm: Client) -> bool:
    """squeue folds waiting tasks into their array's range, even held ones. `--array-unique` went in 23.02."""
    return slurm.release is not None and slurm.release < (23, 2)


def _selection(numbers: Collection[str]) -> tuple[str, ...]:
    if len(numbers) > _MOST_IDS or any(int(number) > _LARGEST_ID for number in numbers):
        return ()
    return (f"--jobs={','.join(numbers)}",)


async def _read(slurm: Client, selection: tuple[str, ...]) -> QueueReader:
    reader = QueueReader(new_mark(), new_mark())
    apart = ("--array-unique",) if _keeps_tasks_apart(slurm) else ()
    await _ask(slurm, reader, *apart, *selection, f"--Format={reader.format}")
    return reader


async def _ask(slurm: Client, reader: RowReader, *arguments: str) -> None:
    reply = await slurm("squeue", *_EVERY_JOB, *arguments, stream=reader.feed)
    reader.finish()
    if _NO_SUCH_JOB not in reply.error_text or UNAVAILABLE.search(reply.error_text):
        check("squeue", reply, answered=bool(reader.listing.jobs))


async def _whole(slurm: Client, reader: QueueReader) -> Listing:
    if reader.merged:
        await _unfold(slurm, reader.listing, reader.merged)
    return reader.listing


class _RawIdReader(RowReader):
    """Collects the waiting tasks of these arrays that have a record of their own."""

    def __init__(self, mark: str, arrays: Collection[str]) -> None:
        super().__init__(mark, mark + "\n")
        self.arrays = arrays
        self.raw_ids: set[str] = set()

    def take(self, row: str) -> None:
        match = re.fullmatch(r"(\d+)\|(\d+)\|(\w+)", row, re.ASCII)
        if match and match[1] in self.arrays and match[2] != match[1] and STATES.get(match[3]) in WAITING:
            self.raw_ids.add(match[2])


async def _unfold(slurm: Client, listing: Listing, arrays: Collection[str]) -> None:
    reader = _RawIdReader(new_mark(), arrays)
    await _ask(slurm, reader, "--array", *_selection(arrays), f"--Format=ArrayJobID:|,JobID:|,State:{reader.mark}")
    await _add_tasks(slurm, listing, reader.raw_ids)


async def _add_tasks(slurm: Client, listing: Listing, raw_ids: Collection[str]) -> None:
    """Asked for without their range, tasks have nothing to be folded into."""
    for batch in batches(sorted(each for each in raw_ids if int(each) <= _LARGEST_ID)):
        found = (await _read(slurm, (f"--jobs={','.join(batch)}",))).listing
        fresh = {job.native_id for job in found.jobs}
        listing.jobs = [job for job in listing.jobs if job.native_id not in fresh] + found.jobs
        listing.unreadable += found.unreadable
    listing.jobs = await asyncio.to_thread(ids.separate_tasks, listing.jobs)
