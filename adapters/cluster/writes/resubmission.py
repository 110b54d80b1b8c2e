"""Makes a new submission out of what an earlier one left on the cluster."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec import structs
from pydantic.alias_generators import to_camel

from adapters.cluster.cluster import Cluster
from adapters.cluster.commands import receipts
from adapters.cluster.concurrency.threads import Threads
from adapters.cluster.jobs.arrays import indices_of
from adapters.cluster.jobs.records import SubmitDetails
from adapters.cluster.writes import kept_jobs, validation
from adapters.cluster.writes.kept_jobs import KeptJob
from adapters.cluster.writes.submissions import Request
from adapters.model.indices import Indices
from adapters.model.job import WAITING, Job, JobOutcome, JobState
from adapters.model.problem import (
    Problem,
    ProblemCode,
    ProblemError,
    bad_input,
    forbidden,
    not_found,
    over_limit,
    unsupported,
)
from adapters.model.spec import ArraySpec, JobChanges, JobSpec
from adapters.model.viewer import Viewer
from adapters.schedulers.protocol import Capability

_THREADS = Threads("resubmitting")
_MARKER = re.compile(r"[0-9a-f]{32}")
_ONLY_FAILED = "onlyFailedTasks"
_SUBMIT_ANEW = "Send the script with submitJob."
_ONE_BY_ONE = "Resubmit each failed task by its own id."


@dataclass(slots=True)
class Resubmission:
    """A `resubmitJob` whose arguments have been checked. Its key is tied to those, not to the job that they make."""

    cluster: Cluster
    viewer: Viewer
    native_id: str
    key: str
    changes: JobChanges
    only_failed_tasks: bool
    max_script_bytes: int
    spec: JobSpec | None = None
    """Set once it is about to be sent. A replay reads nothing of the earlier job."""

    @property
    def fingerprint(self) -> str:
        parts = ["resubmit", self.key, self.cluster.id, self.native_id, self.changes, self.only_failed_tasks]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()

    async def to_send(self, first_try: SubmitDetails | None) -> Request:
        if not self.cluster.settings.keep_submissions:
            raise unsupported(f"This cluster keeps no submissions (keep_submissions). {_SUBMIT_ANEW}", "id")
        job = await self._own_job()
        session = await self.cluster.sessions.of(self.viewer)
        site = await session.ready()
        text = await self._kept_text(job)

        def build() -> Request:
            kept = kept_jobs.decode(text, job.id)
            if kept.viewer != self.viewer.identity:
                raise forbidden(f"{job.id} was submitted by another viewer, who alone can resubmit it. {_SUBMIT_ANEW}")
            # Either try may be the one that gets through, so both ask for the tasks that were stored with the key.
            indices = first_try.indices if first_try else self._chosen_tasks(job)
            spec = self._repeated(job, kept, indices)
            if indices and any(re.fullmatch(session.scheduler.array_option, each) for each in spec.native_arguments):
                message = f"{job.id} has its indices in `nativeArguments`, so only all of it can be repeated."
                raise unsupported(f"{message} {_SUBMIT_ANEW}", "id")
            listed = (spec.array and spec.array.listed) or ()
            if len(listed) > validation.MAX_LIST_ENTRIES:
                message = f"Over {validation.MAX_LIST_ENTRIES:,} tasks have failed. Leave `{_ONLY_FAILED}` out."
                raise over_limit(message, _ONLY_FAILED)
            if listed and Capability.ARRAY_INDICES not in site.capabilities:
                message = f"The failed tasks are not evenly spaced, and this cluster takes only a range. {_ONE_BY_ONE}"
                raise unsupported(message, _ONLY_FAILED)
            validation.check_tags(kept.tags)
            return Request(self.cluster, validation.checked(spec, self.max_script_bytes), self.key, kept.tags)

        request = await _THREADS.run(self.viewer, build)
        self.spec = request.spec
        return request

    def with_own_field(self, problem: Problem) -> Problem:
        """The problem, naming an argument of `resubmitJob` in place of a field of the job's input."""
        if not (problem.field or "").startswith("input."):
            return problem
        own = {f"input.{to_camel(name)}": f"changes.{to_camel(name)}" for name in msgspec.to_builtins(self.changes)}
        own["input.idempotencyKey"] = "idempotencyKey"
        return structs.replace(problem, field=own.get(problem.field or "", "id"))

    async def _own_job(self) -> Job:
        (job,) = await self.cluster.sessions.find(self.viewer, [self.native_id], fresh=True)
        if self.only_failed_tasks and isinstance(job, Job) and _has_gaps(job):
            # The first read does not wait for slow accounting, which alone has the tasks that ended early.
            (job,) = await self.cluster.sessions.find(self.viewer, [self.native_id], max_age=0, with_tasks=True)
        if job is None or isinstance(job, Problem):
            raise ProblemError(job or not_found(f"{self.cluster.id}:{self.native_id}"))
        # An admin is no exception: the copy would run another user's script as the admin's own user.
        if job.owner != self.cluster.access.acting_user(self.viewer):
            raise forbidden(f"{job.id} is someone else's job, and only its owner can resubmit it.")
        return job

    async def _kept_text(self, job: Job) -> bytes:
        known = (await self.cluster.sessions.of(self.viewer)).cache.get(job.number)
        # A site's filter may take the marker off a job, and the store may have lost the job.
        marker = known.stored.origin.marker if known and known.stored and known.stored.origin else job.marker
        if not marker or not _MARKER.fullmatch(marker):
            message = f"{job.id} is not known as the gateway's, so its options are unknown. {_SUBMIT_ANEW}"
            raise unsupported(message, "id")
        text = await receipts.read_kept(self.cluster.runners.for_reading(job.owner), marker)
        if text is None:
            raise unsupported(
                f"The submission of {job.id} is not kept: it is over {receipts.JOBS_KEPT_DAYS} days old, was removed, "
                f"or came through a gateway that kept none. {_SUBMIT_ANEW}",
                "id",
            )
        return text

    def _chosen_tasks(self, job: Job) -> Indices | None:
        """None for the whole job."""
        if self.only_failed_tasks:
            return _failed_tasks(job)
        return None if job.array_index is None else Indices.of([job.array_index])

    def _repeated(self, job: Job, kept: KeptJob, indices: Indices | None) -> JobSpec:
        spec = kept.spec
        if job.state in WAITING and (spec.dependencies or spec.key_dependencies) and job.depends_on:
            message = f"{job.id} still waits for other jobs, and its copy would not. Cancel it first, or let it run."
            raise _wrong_state(message, "id")
        array = spec.array
        if indices:
            array = ArraySpec.of(indices, array.max_running if array else job.array_max_running)
        is_to_come = spec.start_after is not None and spec.start_after > self.cluster.clock.wall()
        return structs.replace(
            spec,
            array=array,
            dependencies=(),
            key_dependencies=(),
            hold=False if spec.hold is False else None,
            start_after=spec.start_after if is_to_come else None,
            **msgspec.to_builtins(self.changes),
        )


def _tasks(job: Job) -> Sequence[Job]:
    return (job.tasks or ()) if job.is_parent else (job,)


def _has_gaps(job: Job) -> bool:
    """Whether it is an array or a task, and the end of some task is not known."""
    if job.array_id is None:
        return False
    known = indices_of(task for task in _tasks(job) if task.outcome not in (None, JobOutcome.UNKNOWN))
    every = job.array_indices or indices_of(_tasks(job))
    return not every or bool(every - known)


def _failed_tasks(job: Job) -> Indices:
    if job.array_id is None:
        raise bad_input(_ONLY_FAILED, f"{job.id} is not an array. Leave `{_ONLY_FAILED}` out.")
    if job.state is not JobState.FINISHED:
        message = f"{job.id} has not finished, so more of its tasks may fail. Wait, or resubmit one task by its id."
        raise _wrong_state(message)
    if _has_gaps(job):
        raise _wrong_state(f"The scheduler does not tell how every task of {job.id} ended. {_ONE_BY_ONE}")
    failed = indices_of(task for task in _tasks(job) if task.outcome is not JobOutcome.SUCCEEDED)
    if not failed:
        raise _wrong_state(f"No task of {job.id} has failed. Leave `{_ONLY_FAILED}` out to repeat them all.")
    return failed


def _wrong_state(message: str, field: str = _ONLY_FAILED) -> ProblemError:
    return ProblemError(Problem(ProblemCode.WRONG_STATE, message, field))
