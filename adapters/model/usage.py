"""What a job held and what it used, worked out from its row alone. docs/usage.md has each formula.

Each function takes a row of any kind, and gives None where the scheduler did not record what it needs. An array's
parent counts all its tasks. A range of tasks has no start, and so no usage. Lists and the archive call these for
millions of rows, so a job that ran once takes the short way.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from adapters.model.job import WAITING, Job, JobOutcome, JobRun, JobState, Usage
from adapters.model.units import HOUR_SECONDS

Number = TypeVar("Number", int, float)


def usage_of(job: Job) -> Usage | None:
    """None until the job has started."""
    if job.task_summary:
        return job.task_summary.usage
    if first_start(job) is None:
        return None
    return Usage(
        cpu_hours(job),
        gpu_hours(job),
        node_hours(job),
        idle_cpu_hours(job),
        cpu_efficiency(job),
        memory_efficiency(job),
        time_efficiency(job),
        gpu_utilization(job),
        complete(job),
    )


def first_start(job: Job) -> float | None:
    """When the first of its known runs began."""
    if _is_one_run(job):
        return job.started_at
    return min((run.started_at for run in _runs(job) if run.started_at is not None), default=job.started_at)


def wait_seconds(job: Job) -> int | None:
    """From the submission to the first start. A job that has yet to start has waited until it was last seen."""
    if job.task_summary:
        return job.task_summary.wait_seconds
    if job.restart_count or not _is_one_run(job):
        rows = job.tasks or (job,)
        if any(map(_lacks_first_start, rows)):
            return None
        submits = (job.submitted_at, *(run.submitted_at for row in rows for run in row.earlier_runs))
        since, until = min(filter(None, submits), default=None), first_start(job)
    else:
        since, until = job.submitted_at, job.started_at
    if until is None and job.state in WAITING:
        until = job.observed_at + job.clock_offset if job.observed_at else None
    return None if since is None or until is None else max(int(until - since), 0)


def cpu_hours(job: Job) -> float | None:
    return _hours_held(job, job.cpus, "cpus", "cpu_hours")


def gpu_hours(job: Job) -> float | None:
    return _hours_held(job, job.gpus, "gpus", "gpu_hours")


def node_hours(job: Job) -> float | None:
    return _hours_held(job, job.node_count, "node_count", "node_hours")


def measured_cpu_seconds(job: Job) -> tuple[int, int] | None:
    """CPU time used and CPU time held, over the runs of which both are known. A group's efficiency sums these."""
    if _is_one_run(job):
        return _used_and_held(job) if job.started_at is not None else None
    pairs = [pair for pair in map(_used_and_held, _runs(job)) if pair]
    return (sum(used for used, _ in pairs), sum(held for _, held in pairs)) if pairs else None


def idle_cpu_hours(job: Job) -> float | None:
    """A task that used more CPUs than it held does not make up for another that left its own idle."""
    if job.task_summary:
        return _summed_up(job, "idle_cpu_hours")
    if job.tasks:
        return known_sum(map(idle_cpu_hours, job.tasks))
    measured = measured_cpu_seconds(job)
    return None if measured is None else max(measured[1] - measured[0], 0) / HOUR_SECONDS


def cpu_efficiency(job: Job) -> float | None:
    if _is_one_run(job):
        pair = _used_and_held(job) if job.started_at is not None else None
        return pair[0] / pair[1] if pair and pair[1] else None
    if job.task_summary:
        return _summed_up(job, "cpu_efficiency")
    return _ratio(filter(None, map(_used_and_held, _last_runs(job))))


def memory_efficiency(job: Job) -> float | None:
    if _is_one_run(job):
        return _share(job, job.peak_memory_bytes, job.memory_bytes)
    if job.task_summary:
        return _summed_up(job, "memory_efficiency")
    return _ratio((row.peak_memory_bytes, row.memory_bytes) for row in _started(job))


def time_efficiency(job: Job) -> float | None:
    if _is_one_run(job):
        return _share(job, job.elapsed_seconds, job.time_limit_seconds)
    if job.task_summary:
        return _summed_up(job, "time_efficiency")
    # A job that waits again keeps its time limit.
    return _ratio((run.elapsed_seconds, row.time_limit_seconds) for row in _leaves(job) for run in _last_runs(row))


def gpu_utilization(job: Job) -> float | None:
    """An array's tasks count by the GPU time that each held."""
    if not job.is_parent:
        return job.gpu_utilization if job.started_at is not None else None
    if job.task_summary:
        return _summed_up(job, "gpu_utilization")
    held = ((row.gpu_utilization, (row.gpus or 0) * (row.elapsed_seconds or 0)) for row in _started(job))
    return _ratio((share * seconds, seconds) for share, seconds in held if share is not None)


def _summed_up(parent: Job, measure: str) -> float | None:
    """The measure of a parent that has a summary in place of its tasks."""
    usage = usage_of(parent)
    return None if usage is None else getattr(usage, measure)


def complete(job: Job) -> bool:
    """False if a run or a task is missing from the hours, or may be."""
    if job.task_summary:
        return job.task_summary.usage is None or job.task_summary.usage.complete
    if not job.is_parent:
        # A job that left the queue with no record of its end has the times of the last look.
        if job.started_at is not None and (job.missing_since or job.state is JobState.UNKNOWN):
            return False
        runs = job.earlier_runs
        if runs and _lacks_length(job):
            return False
        return (job.restart_count or 0) <= len(runs) and all(run.finished_at for run in runs)
    if job.array_indices is None:
        # The queue may have dropped tasks that ended. An array counts as finished only once accounting was read.
        has_every_task = job.state is JobState.FINISHED
    else:
        has_every_task = sum(len(row.array_indices or (0,)) for row in _leaves(job)) >= len(job.array_indices)
    return has_every_task and all(complete(row) and not _ran_unrecorded(row) for row in _leaves(job))


def _lacks_first_start(row: Job) -> bool:
    """A run is missing, or the first has a record with no times at all."""
    runs = row.earlier_runs
    return (row.restart_count or 0) > len(runs) or bool(runs and not (runs[0].started_at or runs[0].submitted_at))


def _ran_unrecorded(row: Job) -> bool:
    """The store keeps tasks as ranges with no times or nodes, so such a range may have run, even if cancelled."""
    if row.started_at is not None:
        return _lacks_length(row)
    return row.outcome not in (None, JobOutcome.CANCELLED) or (row.state not in WAITING and row.node_names != ())


def _lacks_length(row: Job) -> bool:
    return row.started_at is not None and row.elapsed_seconds is None


def _is_one_run(job: Job) -> bool:
    return not job.earlier_runs and job.array_id != job.native_id


def _leaves(job: Job) -> tuple[Job, ...]:
    """A parent's own fields mix the time of the whole array with the size of a few tasks, so they never count."""
    return (job.tasks or ()) if job.is_parent else (job,)


def _started(job: Job) -> Iterator[Job]:
    return (row for row in _leaves(job) if row.started_at is not None)


def _runs(job: Job) -> Iterator[JobRun | Job]:
    """Every run that started. A row stands for its own last run, which saves making a `JobRun` of it."""
    for row in _leaves(job):
        if row.earlier_runs:
            yield from (run for run in row.earlier_runs if run.started_at is not None)
        if row.started_at is not None:
            yield row


def _last_runs(job: Job) -> Iterator[JobRun | Job]:
    for row in _leaves(job):
        if row.started_at is not None:
            yield row
        elif row.earlier_runs:
            yield from list(_runs(row))[-1:]


def _hours_held(job: Job, count: int | None, name: str, measure: str) -> float | None:
    if _is_one_run(job):
        seconds = job.elapsed_seconds
        return None if count is None or seconds is None or job.started_at is None else count * seconds / HOUR_SECONDS
    if job.task_summary:
        return _summed_up(job, measure)
    held = ((getattr(run, name), run.elapsed_seconds) for run in _runs(job))
    total = known_sum(each * seconds for each, seconds in held if each is not None and seconds is not None)
    return None if total is None else total / HOUR_SECONDS


def _used_and_held(run: JobRun | Job) -> tuple[int, int] | None:
    if run.cpu_seconds is None or run.cpus is None or run.elapsed_seconds is None:
        return None
    return run.cpu_seconds, run.cpus * run.elapsed_seconds


def _share(job: Job, part: int | None, whole: int | None) -> float | None:
    return part / whole if part is not None and whole and job.started_at is not None else None


def _ratio(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The sum of the parts over the sum of the wholes, among the pairs that have both."""
    known = [(part, whole) for part, whole in pairs if part is not None and whole]
    return sum(part for part, _ in known) / sum(whole for _, whole in known) if known else None


def known_sum(values: Iterable[Number | None]) -> Number | None:
    """None if no value is known."""
    given = [value for value in values if value is not None]
    return sum(given) if given else None
