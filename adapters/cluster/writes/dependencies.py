"""Resolves dependencies before a submit, since schedulers differ on one whose job is unknown or finished."""

import asyncio
from collections.abc import Mapping, Sequence

from msgspec import structs

from adapters.cluster.cluster import Cluster
from adapters.cluster.jobs.records import Submission, SubmitDetails
from adapters.cluster.sessions import UserSession
from adapters.cluster.writes import placeholder
from adapters.model.job import WAITING, Job, JobOutcome, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError, unsupported
from adapters.model.spec import Dependency, DependencyCondition, JobSpec
from adapters.model.viewer import Viewer

FIELD = "input.dependencies"
POLL_SECONDS = 1

Parent = Submission | Problem
"""For a key that a job depends on: its accepted submission, or else why the job cannot be sent."""


class NeverMetError(ProblemError):
    """A job is known to have ended in another way than a dependency asks."""


class EndNotKnownError(ProblemError):
    """A job has left the queue, and accounting does not have its end yet."""


def by_id(spec: JobSpec, parents: Mapping[str, Parent]) -> tuple[JobSpec, dict[str, SubmitDetails]]:
    """The spec with its keys replaced by their jobs' ids, and the submission that made each of those jobs."""
    dependencies, origins = list(spec.dependencies), {}
    for dependency in spec.key_dependencies:
        if isinstance(parent := parents[dependency.key], Problem):
            raise ProblemError(parent)
        job_id = f"{parent.cluster}:{parent.native_id}"
        dependencies.append(Dependency(job_id, dependency.when))
        origins[job_id] = parent.origin
    return structs.replace(spec, dependencies=tuple(dependencies), key_dependencies=()), origins


async def unmet(
    cluster: Cluster,
    viewer: Viewer,
    dependencies: Sequence[Dependency],
    origins: Mapping[str, SubmitDetails],
    *,
    is_recheck: bool,
) -> tuple[Dependency, ...]:
    """The dependencies that are not met yet, by native id. Raises for one that never can be.

    A recheck holds a turn at the gate, so it does not wait for accounting, and shares a read that has just been made.
    """
    if not dependencies:
        return ()
    native_ids = []
    for dependency in dependencies:
        cluster_id, colon, native_id = dependency.job.partition(":")
        if colon and cluster_id != cluster.id:
            raise unsupported("A job can depend only on jobs of its own cluster. Submit it once they end.", FIELD)
        native_ids.append(native_id if colon else cluster_id)
    session = await cluster.sessions.of(viewer)
    site = await session.ready()
    shows_new_jobs = site.keeps_ended_seconds > 0 and not site.hides_other_jobs
    give_up_at = cluster.clock.monotonic() + cluster.settings.timeout_seconds
    while True:
        found = await cluster.sessions.find(viewer, native_ids, max_age=0, fresh=not is_recheck, field=FIELD)
        pairs = [
            (dependency, _job(cluster, session, dependency, each, origins.get(dependency.job)))
            for dependency, each in zip(dependencies, found, strict=True)
        ]
        waiting = [(dependency, job) for dependency, job in pairs if not _is_met(dependency, job)]
        gone = next((job for dependency, job in waiting if _has_left(dependency, job, shows_new_jobs)), None)
        if gone is None:
            return tuple(dict.fromkeys(Dependency(job.native_id, dependency.when) for dependency, job in waiting))
        if is_recheck or cluster.clock.monotonic() > give_up_at:
            message = f"{gone.id} has left the queue, and how it ended is not known yet. Submit again shortly."
            raise EndNotKnownError(Problem(ProblemCode.WRONG_STATE, message, FIELD, retry_after_seconds=5))
        await asyncio.sleep(POLL_SECONDS)


def _job(
    cluster: Cluster,
    session: UserSession,
    dependency: Dependency,
    found: Job | Problem | None,
    origin: SubmitDetails | None,
) -> Job:
    if isinstance(found, Problem):
        raise ProblemError(found)
    native_id = dependency.job.partition(":")[2]
    if origin and placeholder.is_id_reused(cluster, session, native_id, origin):
        return placeholder.earlier_job(cluster, session, native_id, origin)
    if found is None:
        message = f"There is no job {dependency.job} to depend on. Check its id."
        raise ProblemError(Problem(ProblemCode.NOT_FOUND, message, FIELD))
    return found


def _has_left(dependency: Dependency, job: Job, shows_new_jobs: bool) -> bool:
    """A scheduler may take a dependency on a job that it has forgotten as met, however that job ended."""
    came_and_went = shows_new_jobs and job.state is JobState.SUBMITTED
    return bool(job.missing_since) or (came_and_went and dependency.when is not DependencyCondition.FINISHED)


def _is_met(dependency: Dependency, job: Job) -> bool:
    """Raises if it can never be met, or if the job's end does not tell."""
    when = dependency.when
    has_started = all(row.started_at and row.state not in WAITING for row in job.tasks or [job])
    if when is DependencyCondition.STARTED and has_started:
        return True
    if job.state is not JobState.FINISHED:
        return when is DependencyCondition.FINISHED and job.missing_since is not None
    if when is DependencyCondition.FINISHED:
        return True
    if job.outcome is None or job.outcome is JobOutcome.UNKNOWN:
        message = (
            f"{job.id} has finished as UNKNOWN, so nothing tells whether it has {when.name}. "
            "Check its output, and remove the dependency."
        )
        raise ProblemError(Problem(ProblemCode.WRONG_STATE, message, FIELD))
    if (job.outcome is JobOutcome.SUCCEEDED) == (when is DependencyCondition.FAILED):
        message = f"{job.id} has finished as {job.outcome.name}, so it can never be {when.name}. Remove the dependency."
        raise NeverMetError(Problem(ProblemCode.WRONG_STATE, message, FIELD))
    return True
