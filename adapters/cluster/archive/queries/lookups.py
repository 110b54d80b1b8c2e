"""Finds jobs by id, for those that accounting has purged."""

from collections.abc import Sequence

from adapters.cluster.archive.columns import Kind
from adapters.cluster.archive.engine import SqlType
from adapters.cluster.archive.queries.parameters import any_of
from adapters.cluster.archive.queries.reading import Reading
from adapters.cluster.archive.queries.scope import SqlScope
from adapters.cluster.jobs.arrays import task_named
from adapters.model.job import Job, JobRef
from adapters.schedulers.protocol import Scheduler

_LARGEST = 2**63 - 1


def find(reading: Reading, scope: SqlScope, refs: Sequence[JobRef], scheduler: Scheduler) -> list[Job | None]:
    """For each id, the newest of the visible jobs that it names. They are not yet redacted."""
    parameters = scope.parameters
    refs_in_bounds = [ref for ref in refs if max(int(ref.number), ref.index or 0) <= _LARGEST]
    has_number = parameters.among("number", SqlType.INTEGER, {int(ref.number) for ref in refs_in_bounds})
    by_position = scheduler.quirks.task_ids_hold_positions

    def task_key(number: str, index: int | None, native_id: str) -> str | None:
        return None if index is None else native_id if by_position else f"{number} {index}"

    tasks = {key for ref in refs_in_bounds if (key := task_key(ref.number, ref.index, ref.text))}
    key_sql = "native_id" if by_position else "(CAST(number AS TEXT) || ' ' || CAST(array_index AS TEXT))"
    is_task = parameters.among(key_sql, SqlType.TEXT, tasks)
    kinds = any_of(f"kind IN ({Kind.JOB}, {Kind.RANGE}, {Kind.PARENT})", is_task)
    found = reading.rows(f"SELECT row_id FROM jobs WHERE {scope.rows} AND {has_number} AND {kinds}")
    by_task: dict[tuple[str, str | None], list[Job]] = {}
    for row in reading.jobs([row_id for (row_id,) in found]).values():
        by_task.setdefault((row.number, task_key(row.number, row.array_index, row.native_id)), []).append(row)

    def newest(ref: JobRef) -> Job | None:
        reading.raise_if_stopped()
        whole = by_task.get((ref.number, None), [])
        if ref.index is None:
            rows = [row for row in whole if not row.is_range]
        else:
            rows = [*by_task.get((ref.number, task_key(ref.number, ref.index, ref.text)), [])]
            rows += [task for row in whole if row.is_range and (task := task_named(row, ref.index))]
            rows += [row for row in whole if row.array_id is None and row.native_id == ref.text]
        named = (row for row in rows if scheduler.names(ref, row))
        return max(named, key=lambda row: row.submitted_at or 0, default=None)

    return list(map(newest, refs))
