"""All that is known of one job number: a plain job, the parts of a heterogeneous one, or an array."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import Struct, structs

from adapters.cluster.concurrency.clock import ReadTime
from adapters.cluster.jobs.arrays import first_index, indices_of, task_named
from adapters.cluster.jobs.records import StoredJob
from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT, Job, JobRef, JobState
from adapters.schedulers.protocol import Scheduler

KEPT_REQUEUED_TASKS = 100


class JobRows(Struct, gc=False):
    number: str
    rows: tuple[Job, ...]
    """What a list shows: the job, its parts, or the array's parent. Empty where there is no such job."""
    time: ReadTime
    """When the rows were read. `began` is 0 for a placeholder, which stands for a job that was just submitted."""
    has_accounting: bool = False
    """Accounting has nothing to add: the rows include an array's finished tasks and a finished job's usage."""
    stored: StoredJob | None = None
    """Only for a job that the gateway submitted or cancelled."""
    _ranges: tuple[Job, ...] | None = None
    _by_id: dict[str, Job] | None = None

    @property
    def as_of(self) -> float:
        """Of two reads of one number, the one with the later value counts."""
        return self.time.began or self.time.ended

    @property
    def is_array(self) -> bool:
        return bool(self.rows) and self.rows[0].tasks is not None

    @property
    def leaves(self) -> tuple[Job, ...]:
        """Its plain, task and range rows."""
        return (self.rows[0].tasks or self.rows) if self.rows else ()

    @property
    def is_finished(self) -> bool:
        return all(row.state is JobState.FINISHED for row in self.rows)

    def pick(self, ref: JobRef, scheduler: Scheduler) -> Job | None:
        """The job, part or task that `ref` names."""
        if ref.index is None:
            return next((row for row in self.rows if scheduler.names(ref, row)), None)
        if not self.is_array:
            return next((row for row in self.rows if row.native_id == ref.text), None)
        task = self._task_by_id(ref.text) if scheduler.quirks.task_ids_hold_positions else self._task(ref.index)
        task = task or self._task_of_a_range(ref.index)
        return task if task and scheduler.names(ref, task) else None

    def _task(self, index: int) -> Job | None:
        tasks = self.rows[0].tasks or ()
        at = bisect_left(tasks, index, key=first_index)
        return tasks[at] if at < len(tasks) and tasks[at].array_index == index else None

    def _task_by_id(self, native_id: str) -> Job | None:
        if self._by_id is None:
            self._by_id = {row.native_id: row for row in self.leaves}
        return self._by_id.get(native_id)

    def _task_of_a_range(self, number: int) -> Job | None:
        if self._ranges is None:
            self._ranges = tuple(row for row in self.leaves if row.is_range)
        return next(filter(None, (task_named(row, number) for row in self._ranges)), None)

    def numbering(self, scheduler: Scheduler) -> Indices | None:
        """What a range of its tasks has as `array_numbering`, as far as that is known."""
        if not (scheduler.quirks.task_ids_hold_positions and self.is_array):
            return None
        return self.rows[0].array_indices or indices_of(self.leaves)


def by_number(rows: Iterable[Job]) -> dict[str, tuple[Job, ...]]:
    """Most numbers have one row. Its tuple is the one that `JobRows` will hold, so they need no list."""
    grouped: dict[str, tuple[Job, ...]] = {}
    further: dict[str, list[Job]] = defaultdict(list)
    for row in rows:
        if (number := row.number) in grouped:
            further[number].append(row)
        else:
            grouped[number] = (row,)
    for number, others in further.items():
        grouped[number] += tuple(others)
    return grouped


def compacted(
    leaves: Iterable[Job], task_id_template: Callable[[str], str], numbering: Indices | None = None
) -> tuple[Job, ...]:
    """The rows as they are stored: without native records, and with tasks of one state, end and account as one range.

    A range has no runs, so the first few tasks that were requeued keep rows of their own. So does a task
    whose id does not follow from `numbering`.
    """
    room = KEPT_REQUEUED_TASKS
    kept: list[Job] = []
    alike: dict[object, list[Job]] = {}
    for row in leaves:
        if row.array_id is None or row.is_parent:
            kept.append(structs.replace(row, record=None, tasks=None))
        elif numbering and not _follows(row, task_id_template(row.array_id), numbering):
            kept.append(structs.replace(row, record=None))
        elif row.earlier_runs and room:
            kept.append(structs.replace(row, record=None))
            room -= 1
        else:
            alike.setdefault((row.state, row.outcome, row.exit_code, row.exit_signal, row.account), []).append(row)
    for rows in alike.values():
        row = rows[0]
        if len(rows) > 1 and row.array_id:
            row = Job(
                **{name: getattr(row, name) for name in _SAME_IN_EVERY_TASK},
                native_id=task_id_template(row.array_id),
                array_indices=indices_of(rows),
                array_numbering=numbering,
                # No nodes says that none of them ran, and so that the array's hours lack nothing.
                node_names=() if all(each.node_names == () and not each.earlier_runs for each in rows) else None,
                missing_since=max(each.finished_at or each.missing_since or 0 for each in rows) or None,
            )
        kept.append(structs.replace(row, record=None))
    return tuple(kept)


def _follows(row: Job, template: str, numbering: Indices) -> bool:
    if (index := row.array_index) is None:
        return row.array_numbering == numbering
    return index in numbering and row.native_id == template.replace(INDEX_SLOT, str(numbering.positions.of(index)))


_SAME_IN_EVERY_TASK = (
    *("number", "array_id", "array_max_running", "cluster", "observed_at", "state", "outcome", "exit_code"),
    *("exit_signal", "name", "name_is_private", "owner", "account", "queue", "submitted_at", "work_dir"),
    *("stdout_pattern", "stderr_pattern", "time_limit_seconds", "cpus", "gpus", "node_count", "memory_bytes"),
    *("queue_choices", "marker", "accepted_at", "clock_offset"),
)
