"""Decides which details of a job a viewer gets, and as which Unix user they are read."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from msgspec import structs

from adapters.cluster.access import AccessPolicy
from adapters.cluster.commands.runner import Runners
from adapters.cluster.concurrency.allowance import counted_work
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.details.failure import Tally, explain, explain_array
from adapters.cluster.details.line import NOT_IN_LINE, Place
from adapters.cluster.details.live_usage import LiveUsage, Measurement
from adapters.cluster.details.reads import OwnReads, SharedReads
from adapters.cluster.jobs.arrays import first_index, task_of
from adapters.cluster.jobs.identity import is_same_job
from adapters.cluster.sessions import Sessions, UserSession
from adapters.model.details import FailureClues, PriorityFactor, ReachedLimit, Step
from adapters.model.job import Job, JobState, ReasonCode
from adapters.model.problem import Problem, ProblemError
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.protocol import Capability

T = TypeVar("T")
P = ParamSpec("P")

_FORGETTING_SECONDS = 600
"""A scheduler may keep a finished job this much longer than it promises."""


def _bounded(
    method: Callable[Concatenate["DetailsReader", P], Awaitable[T]],
) -> Callable[Concatenate["DetailsReader", P], Coroutine[Any, Any, T]]:
    """Runs a method under the cluster's deadline. A failure names the cluster."""

    @wraps(method)
    async def run(self: "DetailsReader", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            async with Deadline(self._runners.settings.deadline_seconds, "Asking about the job"):
                return await method(self, *arguments, **keywords)
        except ProblemError as error:
            raise ProblemError(error.problem.on(self._runners.cluster)) from error

    return run


class DetailsReader:
    """Each method takes a job as `viewer` was served it. What the viewer may not see is None."""

    def __init__(self, access: AccessPolicy, sessions: Sessions, runners: Runners) -> None:
        self._access, self._sessions, self._runners = access, sessions, runners
        self._shared: dict[UserSession, SharedReads] = {}
        self._own: dict[tuple[UserSession, str, str], OwnReads] = {}
        """Also by asker, so that a node or a folder that hangs holds up only the viewer who asked about it."""

    def tidy(self) -> None:
        self._shared.clear()
        self._own.clear()

    def sees_private(self, viewer: Viewer, job: Job) -> bool:
        visibility = self._access.visibility(viewer)
        return visibility.is_admin or visibility.owns(job)

    def sees_failure(self, viewer: Viewer, job: Job) -> bool:
        visibility = self._access.visibility(viewer)
        return visibility.is_admin or visibility.owns(job) or (visibility.reads_output and visibility.sees(job))

    # ------------------------------------------------------------ why it waits

    @_bounded
    async def jobs_ahead(self, viewer: Viewer, job: Job) -> int | None:
        """None where the count would lack some jobs, or tell the viewer what the site itself keeps from them."""
        session, visibility = await self._session(viewer), self._access.visibility(viewer)
        site = await session.ready()
        could_count_by_hand = site.shows_jobs_to_all or session.fetcher.user == visibility.user
        if site.hides_other_jobs or not (visibility.sees_others or could_count_by_hand):
            return None
        place = await self._place(session, job)
        return place.jobs_ahead if place else None

    @_bounded
    async def priority_factors(self, viewer: Viewer, job: Job) -> tuple[PriorityFactor, ...] | None:
        session = await self._session(viewer)
        place = await self._place(session, job) if await session.fetcher.offers(Capability.PRIORITIES) else None
        return place.factors if place else None

    async def _place(self, session: UserSession, job: Job) -> Place | None:
        row = await _first_waiting(job)
        if not session.scheduler.ranks_jobs or (row.reason and row.reason.code in NOT_IN_LINE):
            return None
        return (await self._shared_reads(session).places.get(row)).value

    @_bounded
    async def reached_limit(self, viewer: Viewer, job: Job) -> ReachedLimit | None:
        # A limit is read from the reason's text, which is hidden where it may quote another user's data.
        if job.reason is None or job.reason.code is not ReasonCode.LIMIT or job.reason.native_text is None:
            return None
        row = structs.replace(await _first_waiting(job), reason=job.reason, array_max_running=job.array_max_running)
        limit = (await self._shared_reads(await self._session(viewer)).limits.get(row)).value
        if limit and limit.counts_others_jobs and not self._access.visibility(viewer).sees_others:
            return structs.replace(limit, used=None)
        return limit

    # ------------------------------------------------------------ what it does

    @_bounded
    async def steps(self, viewer: Viewer, job: Job) -> list[Step] | None:
        """Without their command lines: see `command_lines`."""
        session = await self._session(viewer)
        if job.is_parent or not await session.fetcher.offers(Capability.STEPS):
            return None
        if job.started_at is None and job.node_names == ():
            return []
        steps, is_own = (await self._shared_reads(session).steps.get(job)).value, self.sees_private(viewer, job)
        return steps and [
            structs.replace(step, command_line=None, name=step.name if is_own or not step.name_is_private else None)
            for step in steps
        ]

    @_bounded
    async def command_lines(self, viewer: Viewer, job: Job) -> dict[str, str | None]:
        """By the step's id."""
        if not self.sees_private(viewer, job):
            return {}
        steps = (await (await self._own_reads(viewer, job)).steps.get(job)).value
        return {step.native_id: step.command_line for step in steps or ()}

    @_bounded
    async def live_usage(self, viewer: Viewer, job: Job) -> LiveUsage | None:
        """For an array's parent, over its running tasks."""
        session = await self._session(viewer)
        if not self.sees_private(viewer, job) or not await session.fetcher.offers(Capability.LIVE_USAGE):
            return None
        async with counted_work(len(job.tasks or ())):
            running = [row for row in job.tasks or (job,) if row.state is JobState.RUNNING]
        if session.scheduler.lists_live_usage:
            return LiveUsage.of([Measurement.listed(row) for row in running])
        reads = await (await self._own_reads(viewer, job)).usage.get_all(running)
        return LiveUsage.of(
            [Measurement(row, read.value, read.time.observed_at) for row, read in zip(running, reads, strict=True)]
        )

    @_bounded
    async def script(self, viewer: Viewer, job: Job) -> str | None:
        session = await self._session(viewer)
        if not self.sees_private(viewer, job) or not await session.fetcher.offers(Capability.SCRIPT):
            return None
        reads, site = await self._own_reads(viewer, job), await session.ready()
        if job.state in (JobState.FINISHED, JobState.UNKNOWN):
            if (present := await self._under_its_number(viewer, session, job)) is None:
                return None
            job = present
        ended_ago = session.cluster_clock.now() - job.finished_at if job.finished_at else 0
        may_be_in_queue = not site.keeps_ended_seconds or ended_ago < site.keeps_ended_seconds + _FORGETTING_SECONDS
        if site.stores_scripts:
            try:
                if (script := (await reads.stored_scripts.get(job)).value) is not None:
                    return script
            except ProblemError as error:
                # While accounting is down, the queue still has the script of an unfinished job.
                if job.state is JobState.FINISHED or not error.problem.retryable:
                    raise
        return (await reads.scripts.get(job)).value if may_be_in_queue else None

    async def _under_its_number(self, viewer: Viewer, session: UserSession, job: Job) -> Job | None:
        """The job as the scheduler has it now. None if it has forgotten the job, or given its number to another."""
        (found,) = await self._sessions.find(viewer, [job.native_id])
        if isinstance(found, Problem):
            raise ProblemError(found)
        if found is None or found.owner != job.owner or (found.record is None and job.state is JobState.FINISHED):
            return None
        return found if is_same_job([job], [found], session.scheduler.quirks) else None

    # ------------------------------------------------------------ why it failed

    @_bounded
    async def failure(self, viewer: Viewer, job: Job) -> str | None:
        """For a job that did not succeed."""
        if not self.sees_failure(viewer, job):
            return None
        clues = (await self._shared_reads(await self._session(viewer)).clues.get(job)).value or FailureClues()
        fault = None
        if clues.may_lack_folder and self._access.can_read_as_owner(viewer, job):
            fault = (await (await self._own_reads(viewer, job)).folder_faults.get(job)).value
        return explain(job, clues, fault)

    async def array_failure(self, viewer: Viewer, first_failed: Job, tally: Tally) -> str | None:
        reason = await self.failure(viewer, first_failed)
        return reason and explain_array(tally, first_failed.native_id, reason)

    # ------------------------------------------------------------ who reads

    async def _session(self, viewer: Viewer) -> UserSession:
        viewer.require(Scope.READ)
        session = self._sessions.known(viewer) or await self._sessions.of(viewer)
        await session.ready()
        return session

    def _shared_reads(self, session: UserSession) -> SharedReads:
        if session not in self._shared:
            self._shared[session] = SharedReads(session)
        return self._shared[session]

    async def _own_reads(self, viewer: Viewer, job: Job) -> OwnReads:
        user, asker = self._access.owner_to_read_as(viewer, job), self._access.asker(viewer)
        await self._access.require_ordinary_unless_admin(viewer)
        session = await self._session(viewer)
        if (key := (session, user, asker)) not in self._own:
            self._own[key] = OwnReads(session, replace(self._runners.for_reading(user), asker=asker), user, asker)
        return self._own[key]


async def _first_waiting(job: Job) -> Job:
    """The job itself, or the task that an array's parent takes its state and reason from."""
    async with counted_work(len(job.tasks or ())):
        row = next((task for task in job.tasks or () if task.state is JobState.QUEUED), job)
    return task_of(row, first_index(row)) if row.is_range else row
