"""What differs between two reads of a job, row by row."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec import structs

from adapters.cluster.jobs.arrays import counts, task_accounts, task_of
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.model.indices import Indices
from adapters.model.job import Job, JobState

Change = tuple[Job | None, Job]
"""A row as it was and as it is. Both may be ranges, of the same tasks."""

_WATCHED = attrgetter(
    "state", "outcome", "owner", "name", "queue", "queue_choices", "account", "time_limit_seconds", "tags"
)


def watched_fields(job: Job) -> tuple[object, ...]:
    """The fields whose change is an event for subscribers. Times and usage are left out, as they always change."""
    reason = job.reason and (job.reason.code, job.reason.explanation)
    # squeue counts 0 restarts where sacct gives none.
    return _WATCHED(job), reason, job.restart_count or 0, job.tasks and (counts(job.tasks), task_accounts(job))


def has_changed(old: JobRows, new: JobRows) -> bool:
    if old is new:
        return False
    before, after = old.leaves, new.leaves
    return len(before) != len(after) or any(map(_differ, before, after))


def _differ(was: Job, now: Job) -> bool:
    return (
        was.native_id != now.native_id
        or was.array_indices != now.array_indices
        or watched_fields(was) != watched_fields(now)
    )


def changes(old: JobRows | None, new: JobRows, mode: ArrayMode) -> Iterator[Change]:
    """The rows of `new`, each paired with its row in `old`."""
    if mode is ArrayMode.COLLAPSED or not new.is_array:
        earlier = {row.native_id: row for row in old.rows} if old else {}
        for row in new.rows:
            # A heterogeneous job is `12` until the scheduler shows its parts.
            yield earlier.get(row.native_id) or earlier.get(row.number), row
        return
    for was, now in _task_changes(old, new):
        # A finished task that `old` lacks ended before `old` was read. Only its accounting record is new.
        if was or now.state is not JobState.FINISHED or not (old and old.is_array):
            yield was, now


def _task_changes(old: JobRows | None, new: JobRows) -> Iterator[Change]:
    leaves = [row for row in old.leaves if not row.is_parent] if old else []
    tasks = {row.array_index: row for row in leaves if row.array_index is not None}
    ranges = [row for row in leaves if row.is_range]
    for row in new.leaves:
        if row.array_index is not None:
            within = (each for each in ranges if each.array_indices and row.array_index in each.array_indices)
            was = tasks.get(row.array_index) or next((task_of(each, row.array_index) for each in within), None)
            yield was, row
        elif row.is_range:
            yield from _range_changes(row, tasks, ranges)


def _range_changes(row: Job, tasks: dict[int, Job], ranges: list[Job]) -> Iterator[Change]:
    rest = row.array_indices
    assert rest is not None
    requeued = [index for index in tasks if index in rest]
    yield from ((tasks[index], task_of(row, index)) for index in requeued)
    rest -= Indices.of(requeued)
    for was in ranges:
        if was.array_indices and (both := rest & was.array_indices):
            yield structs.replace(was, array_indices=both), structs.replace(row, array_indices=both)
            rest -= both
    if rest:
        yield None, structs.replace(row, array_indices=rest)
