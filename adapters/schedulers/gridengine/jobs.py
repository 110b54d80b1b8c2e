"""Joins a row of the list with its job's details and the scheduler's messages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from sys import intern
from typing import Any

from msgspec import structs

from adapters.model.indices import Indices
from adapters.model.job import INDEX_SLOT, Job, JobState, Listing, ReasonCode
from adapters.model.native import SEPARATOR, Record
from adapters.schedulers.common.layouts import Keys, picking, taking
from adapters.schedulers.common.reasons import reason
from adapters.schedulers.common.units import parse_indices, shared
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.parse_details import Details, Messages, Task
from adapters.schedulers.gridengine.parse_queue import Row, repeated
from adapters.schedulers.gridengine.states import error_reason, has_started, state_of
from adapters.schedulers.gridengine.values import (
    cluster_queue,
    is_infinite,
    parse_amount,
    parse_count,
    parse_memory,
    parse_time,
    queues_of,
    whole_seconds,
)

RowKey = tuple[str, str | None]

_NO_DETAILS = Details()
_Pick = Callable[[Sequence[Any]], Sequence[Any]]
_SCOPES = ("hard_request", "def_hard_request", "master_hard_request", "slave_hard_request")


class _Places:
    """Where the values are in rows that have these keys, and how such a row is joined with its details and task."""

    def __init__(self, row: Keys, details: Keys, task: Keys, memory: str, gpu: str | None) -> None:
        self.own = picking(row, ("full_job_name", "JB_name", "JB_project", "JB_submission_time"))
        self.progress = picking(row, ("JAT_start_time", "cpu_usage"))
        self.size = picking(row, ("granted_pe", "slots", "requested_pe.name", "hard_request.h_rt"))
        self.memory, self.gpus = _requests(row, memory), _requests(row, gpu) if gpu else None
        self.has_queues = "hard_req_queue" in row
        # Where the list and the details have the same tag, the list's value is the newer.
        listed = set(row)
        self._only_in_details = taking([at for at, key in enumerate(details) if key not in listed])
        self._keys = (*row, *self._only_in_details(details), *task)

    def joined(self, row: Record, details: Record | None, task: Record | None) -> Record:
        if details is None:
            return row
        parts = [row.packed_values, *self._only_in_details(details.packed_values.split(SEPARATOR))]
        if task:
            parts.append(task.packed_values)
        return Record(row.scheduler, self._keys, SEPARATOR.join(parts))


_places = lru_cache(maxsize=4096)(_Places)


def _requests(row: Keys, name: str) -> _Pick | None:
    """None if such a row does not ask for the resource."""
    keys = [f"{scope}.{name}" for scope in _SCOPES]
    return picking(row, keys) if any(key in row for key in keys) else None


@dataclass(frozen=True)
class QueueView:
    """All that qstat said, at `now`."""

    options: GridEngineOptions
    now: float
    details: Mapping[str, Details]
    places: Mapping[RowKey, Iterable[str]]
    held_by_someone: Mapping[str, set[str | None]] = field(default_factory=dict)
    """Each job's rows that have a user, operator or system hold, by their `tasks`."""
    messages: Messages = field(default_factory=Messages)
    wildcards: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The queues that each wildcard in a `-q` stands for."""

    def listing(self, rows: Iterable[Row], unreadable: Iterable[str | None] = ()) -> Listing:
        listing = Listing([], list(unreadable))
        arrays: set[str] = set()
        for row in rows:
            job = self._job(row)
            if job is None:
                listing.unreadable.append(row.number)
                continue
            listing.jobs.append(job)
            if job.array_id is not None and job.array_id not in arrays:
                arrays.add(job.array_id)
                details = self.details.get(row.number, _NO_DETAILS)
                if details.array_indices is not None:
                    record = self._places(row, details, None).joined(row.record, details.record, None)
                    listing.jobs.append(_parent(job, details.array_indices, record))
        return listing

    def _places(self, row: Row, details: Details, task: Record | None) -> _Places:
        return _places(
            row.record.keys,
            details.record.keys if details.record else (),
            task.keys if task else (),
            self.options.memory_resource or "h_vmem",
            self.options.gpu_resource,
        )

    def _job(self, row: Row) -> Job | None:
        details = self.details.get(row.number, _NO_DETAILS)
        job = Job(
            number=row.number,
            native_id=row.number,
            state=state_of(row.state),
            marker=details.marker,
            owner=shared(row.owner),
            native_state=intern(row.state),
            # qstat says only whether a job has been queued again, not how often.
            restart_count=int("R" in row.state),
            node_names=(),
            submit_host=details.submit_host,
            work_dir=details.work_dir,
            stdout_pattern=details.stdout_pattern,
            stderr_pattern=details.stderr_pattern,
            depends_on=_predecessors(row) if row.has_predecessors else (),
        )
        if row.tasks is not None and not _place_in_array(job, row.tasks, details):
            return None
        task = _task(job, details.tasks) if details.tasks else None
        of_task = task.record if task and not job.is_range else None
        places, values = self._places(row, details, of_task), [*row.record.packed_values.split(SEPARATOR), None]
        full_name, short_name, project, submitted = places.own(values)
        job.name = full_name or short_name or None
        job.name_is_private = job.name is not None and _is_named_after_command(job.name, details)
        job.account = (project or None) if self.options.account_is_project else details.account
        job.submitted_at = parse_time(submitted) or details.submitted_at
        job.record = places.joined(row.record, details.record, of_task)
        if has_started(row.state):
            self._add_progress(job, row, task, *places.progress(values))
        else:
            if places.has_queues:
                job.queue, queues = self._queues(repeated(row.record, "hard_req_queue"))
                job.queue_choices = None if queues == (job.queue,) else queues
            self._add_reason(job, row, details)
        if job.state is JobState.BLOCKED:
            job.reason = error_reason(task.error if task else None)
        self._add_resources(job, places, values, details)
        return job

    def _queues(self, requests: list[str]) -> tuple[str, tuple[str, ...]]:
        return intern(",".join(dict.fromkeys(map(cluster_queue, requests)))), queues_of(requests, self.wildcards)

    def _add_progress(self, job: Job, row: Row, task: Task | None, started: str | None, used: str | None) -> None:
        places = list(self.places.get((row.number, row.tasks), ()))
        job.queue = intern(cluster_queue(places[0])) if places else None
        job.node_names = tuple(dict.fromkeys(intern(each.partition("@")[2]) for each in places if "@" in each)) or None
        job.node_count = len(job.node_names) if job.node_names else None
        job.started_at = parse_time(started) or (task.started_at if task else None)
        job.elapsed_seconds = None if job.started_at is None else max(int(self.now - job.started_at), 0)
        job.cpu_seconds = whole_seconds(used)
        job.peak_memory_bytes = task.peak_memory_bytes if task else None

    def _add_reason(self, job: Job, row: Row, details: Details) -> None:
        if job.state is JobState.HELD:
            if row.has_predecessors and row.tasks not in self.held_by_someone.get(row.number, ()):
                job.state, job.reason = JobState.QUEUED, reason(ReasonCode.DEPENDENCY)
            else:
                job.reason = reason(ReasonCode.HELD)
        elif job.state is JobState.QUEUED:
            if details.start_after is not None and details.start_after > self.now:
                job.reason = reason(ReasonCode.START_TIME)
            else:
                job.reason = self.messages.why(row.number, job.queues or ())

    def _add_resources(self, job: Job, places: _Places, values: Sequence[str | None], details: Details) -> None:
        granted, slots, environment, limit = places.size(values)
        job.cpus = parse_count(granted) or parse_count(slots)
        if not job.node_names and (job.cpus == 1 or (environment and environment == self.options.single_node_pe)):
            job.node_count = 1
        if limit:
            job.time_limit_seconds = whole_seconds(limit)
            job.time_unlimited = False if job.time_limit_seconds is not None else is_infinite(limit) or None
        if places.memory:
            name = self.options.memory_resource or "h_vmem"
            job.memory_bytes = _total(job, details, name, places.memory(values), parse_memory) or None
        if places.gpus:
            job.gpus = _total(job, details, self.options.gpu_resource, places.gpus(values), parse_amount)


def _total(
    job: Job,
    details: Details,
    name: str | None,
    requests: Sequence[str | None],
    parse: Callable[[str | None], float | None],
) -> int | None:
    # Open Cluster Scheduler takes one request for a parallel job's master task, and one for each of the rest.
    asked, default, of_master, of_others = requests
    each = asked or default
    first, rest = parse(each if of_master is None else of_master), parse(each if of_others is None else of_others)
    times = job.node_count if name in details.per_host_resources else job.cpus
    times = 1 if name in details.per_job_resources else times
    if times is None or (first is None and rest is None):
        return None
    return round((first or 0) + (rest or 0) * (times - 1))


def _parent(task: Job, indices: Indices, record: Record) -> Job:
    return structs.replace(task, native_id=task.number, array_index=None, array_indices=indices, record=record)


def _place_in_array(job: Job, tasks: str, details: Details) -> bool:
    indices = parse_indices(tasks)
    if not indices:
        return False
    job.array_id, job.array_max_running = job.number, details.array_max_running
    if len(indices) == 1:
        job.native_id, job.array_index = f"{job.number}.{indices.first}", indices.first
    else:
        job.native_id, job.array_indices = f"{job.number}.{INDEX_SLOT}", indices
    return True


def _task(job: Job, tasks: Mapping[int, Task]) -> Task | None:
    return tasks.get(job.array_indices.first if job.array_indices else job.array_index or 1)


def _is_named_after_command(name: str, details: Details) -> bool:
    """Without `-N`, `qsub -b y` and qrsh name a job after its program. Without its details, any job may be such."""
    if details.record is None:
        return True
    return details.is_binary and (details.command is None or name in details.command)


def _predecessors(row: Row) -> tuple[str, ...]:
    numbers = repeated(row.record, "predecessor_jobs") + repeated(row.record, "ad_predecessor_jobs")
    return tuple(dict.fromkeys(numbers)) if "h" in row.state and not has_started(row.state) else ()
