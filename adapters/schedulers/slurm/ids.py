"""Job ids: `12`, a task `12_7`, waiting tasks `12_[8-99:2%4]`, and a heterogeneous job's part `12+1`."""

import re

from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT, Job, JobRef
from adapters.schedulers.common.units import parse_indices

LARGEST_NUMBER = 2**32 - 1

_CLIENT_ID = re.compile(r"(\d{1,18})(?:([_+])(\d{1,10}))?", re.ASCII)
_ROW_ID = re.compile(r"(\d{1,10})(?:_(\d{1,10})|_\[([\d,:-]*)(?:%(\d{1,10}))?\]|\+\d{1,10})", re.ASCII)
_LEADING_NUMBER = re.compile(r"\s*(\d{1,10})[_+|.\0]", re.ASCII)


def parse_id(text: str) -> JobRef | None:
    match = _CLIENT_ID.fullmatch(text)
    if match is None:
        return None
    number = str(int(match[1]))
    if match[2] is None:
        return JobRef(number, number)
    return JobRef(f"{number}{match[2]}{int(match[3])}", number, int(match[3]) if match[2] == "_" else None)


def names(ref: JobRef, job: Job) -> bool:
    if "+" in ref.text:
        return ref.text == job.native_id
    return "+" not in job.native_id or job.native_id.endswith("+0") or ref.number == job.alias


def task_template(array_id: str) -> str:
    return f"{array_id}_{INDEX_SLOT}"


def raw_id(job: Job) -> str:
    """The number that Slurm's daemons know a started task, or a part of a heterogeneous job, by."""
    return job.alias or job.number


def place(job: Job, raw_id: str) -> None:
    """Fills in the array or heterogeneous job that a row belongs to, from a `native_id` that is not its raw id."""
    match = _ROW_ID.fullmatch(job.native_id)
    if match is None:
        raise ValueError("not a job id")
    job.number, index, spans, throttle = match.groups()
    if spans is not None:
        job.native_id = task_template(job.number)
        job.array_id = job.number
        job.array_indices = parse_indices(spans.strip(",")) if spans else Indices()
        if job.array_indices is None:
            raise ValueError("not ascending ranges of tasks")
        job.array_max_running = int(throttle) if throttle else None
        return
    if index is not None:
        job.array_id, job.array_index = job.number, int(index)
    # The last task and the first part reuse the job's own number.
    if raw_id != job.number:
        job.alias = raw_id


def task_ids(text: str) -> list[str]:
    """Writes out `12_3,5-6` or `12_[3,5-6]`. Empty for anything else."""
    number, _, spans = text.partition("_")
    return [f"{number}_{index}" for index in parse_indices(spans.strip("[]").partition("%")[0]) or ()]


def legible_number(row: str) -> str | None:
    match = _LEADING_NUMBER.match(row)
    return match[1] if match else None


def without_cancelled_ranges(jobs: list[Job]) -> list[Job]:
    """After `scancel --user`, what was an array's waiting range can pass for a plain job with its number (22.05)."""
    arrays = {job.array_id for job in jobs}
    return [job for job in jobs if job.native_id not in arrays]


def separate_tasks(jobs: list[Job]) -> list[Job]:
    """Takes out of each range the tasks that have rows of their own, and drops a range that is left empty."""
    own: dict[str, list[int]] = {job.number: [] for job in jobs if job.array_indices is not None}
    if not own:
        return jobs
    for job in jobs:
        if job.array_index is not None and job.number in own:
            own[job.number].append(job.array_index)
    for job in jobs:
        if job.array_indices is not None:
            job.array_indices -= Indices.of(own[job.number])
    return [job for job in jobs if job.array_indices is None or job.array_indices]
