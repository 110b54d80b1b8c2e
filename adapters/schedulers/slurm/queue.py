"""Asks squeue for every job, or for some, and finds what it hides when it folds an array's waiting tasks together.

A task that was changed, held or requeued has a record of its own. From 23.02, squeue always prints a waiting one as
part of the array's range, with the range's values, and then leaves out the range's `%N`. Nothing else shows it.
"""

import asyncio
import heapq
import math
import re
import time
from collections.abc import Collection, Mapping, Sequence

from adapters.model.indices import IndexPositions, Indices
from adapters.model.job import STARTED, Job, JobState, Listing
from adapters.model.problem import ProblemError
from adapters.schedulers.common.units import batches
from adapters.schedulers.slurm import ids, resources
from adapters.schedulers.slurm.client import Client
from adapters.schedulers.slurm.errors import UNAVAILABLE, check
from adapters.schedulers.slurm.jobs import QueueReader, WaitingJobs
from adapters.schedulers.slurm.parse_rows import RowReader, new_mark
from adapters.schedulers.slurm.states import STATES

# Up to this many tasks, a short row for each is cheaper than naming several ids, for which squeue loads every job.
_FEW_TASKS = 1000
_THROTTLE_SECONDS = 60
_KEPT_SECONDS = 600
_THROTTLES_AT_ONCE = 10
_THROTTLE = re.compile(r"JobId=\d+ ArrayJobId=\d+ ArrayTaskId=\d+ ArrayTaskThrottle=(\d{1,10}) ", re.ASCII)

# squeue compares every job with every id that it is given, so for more ids than this the whole queue is cheaper.
_MOST_IDS = 200
# With three ids for each, these fit one argument.
_MOST_ARRAYS = 1000
# It reads an id as a C int, which a federation's numbers can pass.
_LARGEST_ID = 2**31 - 1
_EVERY_JOB = ("--noheader", "--all", "--states=all", "--noconvert", "--sort=i")
_NO_SUCH_JOB = "Invalid job id specified"


def doubtful_ranges(jobs: Sequence[Job]) -> dict[str, Indices]:
    """The waiting ranges that tasks may have been folded into, by array."""
    return {
        job.number: job.array_indices
        for job in jobs
        if job.array_indices and job.outcome is None and job.array_max_running is None and len(job.array_indices) > 1
    }


def ids_to_ask(ranges: Mapping[str, Indices]) -> list[str]:
    """Ids for `squeue --array` that give each task with a record of its own, and next to none of the others.

    squeue cuts a range down to the tasks that are named, if one of them comes before the array's number. Should all
    of those have records of their own, the range is written out whole: slower, and still right.
    """
    samples: list[str] = []
    if sum(map(len, ranges.values())) > _FEW_TASKS:
        for number, indices in ranges.items():
            tasks = IndexPositions(indices)
            positions = {len(tasks) - 1, len(tasks) * 5 // 7} if len(tasks) > 2 else set()
            samples += (f"{number}_{tasks[at]}" for at in sorted(positions))
    return [*samples, *ranges]


class FoldedTasksReader(RowReader):
    """Collects, for each array, the raw ids of the waiting tasks that lie in its range and have their own record."""

    def __init__(self, mark: str, ranges: Mapping[str, Indices]) -> None:
        super().__init__(mark, mark + "\n")
        self.format = f"ArrayJobID:|,JobID:|,State:|,ArrayTaskID:{mark}"
        self.raw_ids: dict[str, list[str]] = {}
        self._ranges = ranges
        self._last_in_range: dict[str, int] = {}

    def take(self, row: str) -> None:
        number, raw_id, state, index = row.split("|")
        # On a busy cluster, tasks start between the two reads. That alone is no reason for a third.
        if number not in self._ranges or STATES.get(state) in (*STARTED, JobState.FINISHED):
            return
        if raw_id == number:
            self._last_in_range[number] = int(index)
        elif int(index) in self._ranges[number]:
            self.raw_ids.setdefault(number, []).append(str(int(raw_id)))

    def ids_of_arrays(self) -> list[str]:
        """As `ids_to_ask`, for the arrays with folded tasks. Each range is cut down to a task that is still in it."""
        samples = (f"{number}_{index}" for number, index in self._last_in_range.items() if number in self.raw_ids)
        return [*samples, *self.raw_ids]


class Throttles:
    """How many tasks of a folded array may run at once. Only scontrol tells, with one call for each array."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, int | None]] = {}

    async def read(self, slurm: Client, raw_ids: Mapping[str, Sequence[str]]) -> dict[str, int | None]:
        """Asks about a few arrays, the longest unasked first. A listing does not fail for want of a throttle."""
        now = time.monotonic()
        self._known = {number: each for number, each in self._known.items() if now - each[0] < _KEPT_SECONDS}
        ages = {number: now - self._known[number][0] if number in self._known else math.inf for number in raw_ids}
        for number in heapq.nlargest(_THROTTLES_AT_ONCE, ages, key=ages.__getitem__):
            if ages[number] < _THROTTLE_SECONDS:
                break
            try:
                reply = await slurm("scontrol", "--all", "--oneliner", "show", "job", raw_ids[number][0])
            except ProblemError:
                break
            if reply.exit_code:
                break
            match = _THROTTLE.match(reply.text)
            self._known[number] = now, int(match[1]) or None if match else None
        return {number: self._known[number][1] if number in self._known else None for number in raw_ids}


async def list_jobs(slurm: Client, throttles: Throttles | None = None, last: WaitingJobs | None = None) -> Listing:
    return await _unfolded(slurm, await _read(slurm, (), last=last), throttles)


async def find_jobs(slurm: Client, numbers: Collection[str], throttles: Throttles | None = None) -> Listing:
    possible = [number for number in numbers if 0 < int(number) <= ids.LARGEST_NUMBER]
    if not possible:
        return Listing()
    is_selective = len(possible) <= _MOST_IDS and all(int(number) <= _LARGEST_ID for number in possible)
    return await _unfolded(slurm, await _read(slurm, possible if is_selective else ()), throttles)


def _keeps_tasks_apart(slurm: Client) -> bool:
    """`--array-unique` went in 23.02."""
    return slurm.release is not None and slurm.release < (23, 2)


async def _read(slurm: Client, job_ids: Collection[str], *arguments: str, last: WaitingJobs | None = None) -> Listing:
    """With no ids, every job."""
    gpu_columns = () if slurm.totals_have_gpus else resources.gpu_columns(slurm.release or ())
    has_sluid = slurm.is_at_least((25, 11))
    reader = QueueReader(new_mark(), new_mark(), gpu_columns=gpu_columns, has_sluid=has_sluid, last=last)
    apart = ("--array-unique",) if _keeps_tasks_apart(slurm) else ()
    await _ask(slurm, reader, job_ids, *apart, *arguments, f"--Format={reader.format}")
    return reader.listing


async def _ask(slurm: Client, reader: RowReader, job_ids: Collection[str], *arguments: str) -> None:
    selection = (f"--jobs={','.join(job_ids)}",) if job_ids else ()
    reply = await slurm("squeue", *_EVERY_JOB, *selection, *arguments, stream=reader.feed)
    reader.finish()
    if _NO_SUCH_JOB not in reply.error_text or UNAVAILABLE.search(reply.error_text):
        check("squeue", reply, answered=bool(reader.listing.jobs))


async def _unfolded(slurm: Client, listing: Listing, throttles: Throttles | None) -> Listing:
    ranges = {} if _keeps_tasks_apart(slurm) else doubtful_ranges(listing.jobs)
    raw_ids: dict[str, list[str]] = {}
    for numbers in batches((number for number in ranges if int(number) <= _LARGEST_ID), _MOST_ARRAYS):
        some = {number: ranges[number] for number in numbers}
        reader = FoldedTasksReader(new_mark(), some)
        await _ask(slurm, reader, ids_to_ask(some), "--array", f"--Format={reader.format}")
        raw_ids |= reader.raw_ids
        found = await _read_folded(slurm, reader)
        fresh = {job.native_id for job in found.jobs}
        listing.jobs = [job for job in listing.jobs if job.native_id not in fresh] + found.jobs
        listing.unreadable += found.unreadable
    if not raw_ids:
        return listing

    listing.jobs = await asyncio.to_thread(ids.separate_tasks, listing.jobs)
    most_running = await throttles.read(slurm, raw_ids) if throttles else {}
    for job in listing.jobs:
        if job.number in most_running:
            job.array_max_running = most_running[job.number]
    return listing


async def _read_folded(slurm: Client, folded: FoldedTasksReader) -> Listing:
    raw_ids = [each for tasks in folded.raw_ids.values() for each in tasks if int(each) <= _LARGEST_ID]
    if len(raw_ids) <= _MOST_IDS:
        # Asked for without their range, tasks have nothing to be folded into.
        return await _read(slurm, raw_ids) if raw_ids else Listing()
    # Naming thousands of tasks would cost squeue their number squared, so their arrays are named.
    found = await _read(slurm, folded.ids_of_arrays(), "--array")
    found.jobs = [job for job in found.jobs if job.alias]
    return found
