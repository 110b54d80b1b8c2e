"""Works on an array's task and range rows, and builds its parent from them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec import structs

from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT, STARTED, WAITING, Job, JobOutcome, JobState, TaskSummary
from adapters.model.usage import known_sum, usage_of, wait_seconds

MOST_ACTIVE_FIRST = (
    JobState.RUNNING,
    JobState.COMPLETING,
    JobState.SUSPENDED,
    JobState.UNKNOWN,
    JobState.BLOCKED,
    JobState.QUEUED,
    JobState.HELD,
    JobState.SUBMITTED,
    JobState.FINISHED,
)
_TOTALS = ("cpus", "gpus", "node_count", "memory_bytes")


class _Tasks(tuple[Job, ...]):
    """A parent's `tasks`, which every copy of the parent shares."""

    @cached_property
    def measures(self) -> dict[Hashable, Any]:
        return {}


def once_for_an_array(measure: Callable[[Job], Any]) -> Callable[[Job], Any]:
    """The same measure, which goes over a parent's tasks only the first time. It must read nothing private."""

    def read(row: Job) -> Any:
        if not isinstance(tasks := row.tasks, _Tasks):
            return measure(row)
        if (key := (measure, row.state, row.observed_at)) not in tasks.measures:
            tasks.measures[key] = measure(row)
        return tasks.measures[key]

    return read


@once_for_an_array
def task_accounts(row: Job) -> frozenset[str]:
    """The accounts that a parent's tasks are known to be charged to. A task can be moved to one of its own."""
    return frozenset(task.account for task in row.tasks or () if task.account is not None)


def size(row: Job) -> int:
    """How many jobs a plain, task or range row stands for."""
    return len(row.array_indices) if row.is_range and row.array_indices else 1


def first_index(row: Job) -> int:
    return row.array_indices.first if row.array_indices else row.array_index or 0


def indices_of(rows: Iterable[Job]) -> Indices:
    single: list[int] = []
    ranges: list[range] = []
    for row in rows:
        if row.array_indices is not None:
            ranges += row.array_indices.ranges()
        elif row.array_index is not None:
            single.append(row.array_index)
    if not ranges:
        return Indices.of(single)
    # One range for each single task, so that none of them overlaps a long range and has it walked.
    spans = Indices.from_ranges(ranges)
    return Indices.from_ranges([*spans.ranges(), *(range(index, index + 1) for index in single if index not in spans)])


def number_in_id(tasks: Job, index: int) -> int:
    """What fills INDEX_SLOT for this task of a range row."""
    return index if tasks.array_numbering is None else tasks.array_numbering.positions.of(index)


def task_of(tasks: Job, index: int) -> Job:
    """One task out of a range row."""
    native_id = tasks.native_id.replace(INDEX_SLOT, str(number_in_id(tasks, index)))
    return structs.replace(
        tasks, native_id=native_id, array_index=index, array_indices=None, array_numbering=None, alias=None
    )


def task_named(tasks: Job, number: int) -> Job | None:
    """The task of a range row whose id holds this number, if it has one."""
    if tasks.array_numbering is not None:
        if number >= len(positions := tasks.array_numbering.positions):
            return None
        number = positions[number]
    return task_of(tasks, number) if number in (tasks.array_indices or ()) else None


def parts_of(tasks: Job, most: int) -> Iterator[Job]:
    """A range row as consecutive ranges, each of at most so many tasks."""
    indices = iter(tasks.array_indices or ())
    while part := Indices.of(islice(indices, most)):
        yield structs.replace(tasks, array_indices=part)


def distinct(rows: list[Job]) -> list[Job]:
    """Each job once. The last row of an id wins, and a task's own row wins over a range that still counts it."""
    if len(rows) < 2:
        return rows
    kept = list({row.native_id: row for row in rows if not row.is_range}.values())
    ranges: list[Job] = []
    for row in uncovered((row for row in rows if row.is_range), kept):
        ranges += uncovered([row], ranges)
    return kept + ranges


def uncovered(candidates: Iterable[Job], rows: Sequence[Job]) -> list[Job]:
    """What is left of the candidates once the jobs that `rows` stand for are taken out."""
    candidates = [row for row in candidates if not row.is_parent]
    if not candidates or not rows:
        return candidates
    native_ids = {row.native_id for row in rows if not row.is_range}
    ranges = [row.array_indices for row in rows if row.is_range and row.array_indices]
    singles = None
    left: list[Job] = []
    for row in candidates:
        if row.array_indices is not None:
            singles = indices_of(each for each in rows if each.array_index is not None) if singles is None else singles
            rest = row.array_indices - singles
            for taken in ranges:
                rest -= taken
            if rest:
                left.append(structs.replace(row, array_indices=rest))
        elif row.native_id not in native_ids and not (
            row.array_index is not None and any(row.array_index in taken for taken in ranges)
        ):
            left.append(row)
    return left


def counts(rows: Iterable[Job]) -> dict[tuple[JobState, JobOutcome | None], int]:
    tally: Counter[tuple[JobState, JobOutcome | None]] = Counter()
    for row in rows:
        tally[row.state, row.outcome] += size(row)
    return dict(tally)


def task_counts(parent: Job) -> dict[tuple[JobState, JobOutcome | None], int]:
    if parent.task_summary:
        return {(state, outcome): count for state, outcome, count in parent.task_summary.counts}
    return counts(parent.tasks or ())


def task_count(parent: Job) -> int:
    return max(len(parent.array_indices or ()), sum(task_counts(parent).values()))


def restarts(job: Job) -> int:
    """How often it is known to have been requeued. Unlike a parent's `restart_count`, it counts every task."""
    if job.task_summary:
        return job.task_summary.restarts
    return sum(row.restart_count or len(row.earlier_runs) for row in job.tasks or (job,))


def without_tasks(parent: Job) -> Job:
    """The parent as the archive holds it, with a summary in place of its tasks."""
    tally = tuple((*kind, count) for kind, count in task_counts(parent).items())
    summary = TaskSummary(tally, usage_of(parent), wait_seconds(parent), restarts(parent))
    return structs.replace(parent, tasks=(), task_summary=summary)


def has_every_task(parent: Job) -> bool:
    return parent.array_indices is not None and sum(map(size, parent.tasks or ())) >= len(parent.array_indices)


def parent_of(own: Job | None, rows: Sequence[Job], made_with: Indices | None, now: float, *, all_known: bool) -> Job:
    """Builds an array's parent. `own` is the scheduler's row for the array, if any, and `now` the cluster's time.

    `made_with` is the indices that it was submitted with. Without `all_known`, tasks may have come and gone unseen.
    """
    tasks = _Tasks(sorted(rows, key=first_index))
    made_with = made_with or (own.array_indices if own else None)
    if not tasks:
        assert own is not None
        return structs.replace(own, tasks=())
    # The lead is the row whose state and outcome the parent takes.
    lead = min(tasks, key=lambda task: MOST_ACTIVE_FIRST.index(task.state))
    lacks_some = made_with is not None and sum(map(size, tasks)) < len(made_with)
    if lead.state is JobState.FINISHED:
        lead = next((task for task in tasks if task.outcome is not JobOutcome.SUCCEEDED), lead)
        if lacks_some and own and (own.state is not JobState.FINISHED or lead.outcome is JobOutcome.SUCCEEDED):
            lead = own
        elif not all_known and (lacks_some or made_with is None):
            lead = structs.replace(lead, state=JobState.COMPLETING, outcome=None, exit_code=None, exit_signal=None)
        elif lacks_some and lead.outcome is JobOutcome.SUCCEEDED:
            lead = structs.replace(lead, outcome=JobOutcome.UNKNOWN, exit_code=None)
        elif lead.outcome is JobOutcome.UNKNOWN and own and own.outcome not in (None, JobOutcome.SUCCEEDED):
            # Where the tasks' records do not say how they ended, the array's own may.
            lead = own

    base = own or lead
    running = [task for task in tasks if task.state in STARTED]
    started_at = min((row.started_at for row in (base, *tasks) if row.started_at), default=None)
    ended = lead.state is JobState.FINISHED
    finished_at = max((row.finished_at for row in (base, *tasks) if row.finished_at), default=None) if ended else None
    until = finished_at if ended else now
    has_left = all(task.missing_since or task.state is JobState.FINISHED for task in tasks)
    queues = tuple(dict.fromkeys(name for task in tasks for name in task.queues or ()))
    return structs.replace(
        base,
        native_id=base.array_id,
        alias=None,
        array_index=None,
        array_indices=made_with,
        array_numbering=None,
        array_max_running=next((row.array_max_running for row in (base, *tasks) if row.array_max_running), None),
        tasks=tasks,
        queue_choices=queues if len(queues) > 1 else base.queue_choices,
        state=lead.state,
        native_state=base.native_state,
        reason=lead.reason if lead.state in WAITING else None,
        outcome=lead.outcome,
        exit_code=lead.exit_code if ended else None,
        exit_signal=lead.exit_signal if ended else None,
        submitted_at=min((row.submitted_at for row in (base, *tasks) if row.submitted_at), default=None),
        started_at=started_at,
        finished_at=finished_at,
        expected_start_at=None if started_at else lead.expected_start_at,
        elapsed_seconds=max(int(until - started_at), 0) if started_at and until else lead.elapsed_seconds,
        cpu_seconds=known_sum(task.cpu_seconds for task in tasks),
        gpu_utilization=None,
        earlier_runs=(),
        peak_memory_bytes=max((task.peak_memory_bytes for task in tasks if task.peak_memory_bytes), default=None),
        node_names=tuple(dict.fromkeys(name for task in running or tasks for name in task.node_names or ())),
        depends_on=lead.depends_on,
        missing_since=lead.missing_since if has_left else None,
        observed_at=max(task.observed_at for task in tasks),
        **{total: known_sum(getattr(task, total) for task in running or [lead]) for total in _TOTALS},
    )
