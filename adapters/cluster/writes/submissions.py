"""Submits jobs so that one idempotency key never makes two.

The store ties a key to a marker before anything is sent, and the receipt on the cluster lets a marker submit only once.
So any number of tries, from any replica, may run at once. A key gets a new marker only on proof that its last one made
no job. The table in `key_states.py` decides each step.
"""

import asyncio
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import msgspec
from msgspec import structs

from adapters.cluster.admission import Standing, look_up
from adapters.cluster.cluster import Cluster
from adapters.cluster.commands import receipts
from adapters.cluster.commands.receipts import Report
from adapters.cluster.commands.runner import Runner
from adapters.cluster.commands.submit_gate import user_of
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.files import inputs
from adapters.cluster.jobs.records import Submission, SubmitDetails, SubmitStatus
from adapters.cluster.store import Store
from adapters.cluster.writes import audit, placeholder, submit_plan, validation
from adapters.cluster.writes.confirmation import OPEN, SENDING_SECONDS, Confirmation
from adapters.cluster.writes.dependencies import EndNotKnownError, Parent
from adapters.cluster.writes.key_states import ReceiptState, State, Step
from adapters.cluster.writes.limit_check import LimitCheck
from adapters.cluster.writes.lost_jobs import LostJobFinder
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.spec import JobSpec
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.protocol import Scheduler
from adapters.transport.protocol import TransportError

RECOVERED_FOR_SECONDS = 3600

_ASK_AGAIN = (
    " There may be a job: send the same key again, or ask `submission`."
    " If this lasts while the cluster is up, look for the job in its queue and history before you use a new key."
)
_STOPPING = Problem(ProblemCode.STATE_UNAVAILABLE, "The gateway is stopping. Send the same key again.")
_LATE = Problem(ProblemCode.TIMEOUT, "The cluster did not answer in time. Try again, or raise timeout_seconds.")
_CONFLICT = Problem(
    ProblemCode.CONFLICT,
    "This idempotency key was used for a different job. Use a new key for a new job.",
    "input.idempotencyKey",
)


class Submittable(Protocol):
    """What a client asks for under a key: a `Request`, or a resubmission, which becomes one only if it must be sent."""

    @property
    def cluster(self) -> Cluster: ...

    @property
    def key(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def spec(self) -> JobSpec | None: ...

    async def to_send(self, first_try: SubmitDetails | None) -> "Request":
        """`first_try` is what was stored for an earlier try under the same marker."""


@dataclass(frozen=True, slots=True)
class Request:
    """A submission whose input has been checked."""

    cluster: Cluster
    spec: JobSpec
    key: str
    tags: tuple[str, ...]
    parents: Mapping[str, Parent] = field(default_factory=dict)
    """For each key in `spec.key_dependencies`. They count only if the job must be sent, and not for a replay."""

    async def to_send(self, first_try: SubmitDetails | None) -> "Request":
        return self

    @property
    def fingerprint(self) -> str:
        parts = [self.key, self.cluster.id, validation.fingerprinted(self.spec), self.tags]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


@dataclass(frozen=True, slots=True)
class SubmitResult:
    status: SubmitStatus
    idempotency_key: str
    replayed: bool = False
    job: Job | None = None
    problem: Problem | None = None
    messages: tuple[str, ...] = ()
    user: str | None = None
    """The Unix user who submits the job."""
    limit_check: LimitCheck | None = None
    """Gives the warnings, if they are wanted. Only an accepted job whose input is at hand has one."""
    accepted: Submission | None = None
    """With ACCEPTED, the key's record."""


@dataclass(slots=True)
class _Progress:
    """What a submission's task shares with the request that waits for it."""

    may_have_job: bool = True
    is_given_up: bool = False


class Submissions:
    def __init__(self, clusters: Mapping[str, Cluster], store: Store, clock: Clock) -> None:
        self._clusters = clusters
        self._store = store
        self._clock = clock
        self._finder = LostJobFinder(store)
        self._tasks = BackgroundTasks(keeps_context=True)
        self._under_way: dict[tuple[str, str], asyncio.Task[SubmitResult]] = {}
        """This gateway's last submission for each viewer and key."""
        self._submitters: dict[tuple[str, str], tuple[Scheduler, Runner]] = {}
        """By cluster and user: those who have submitted since the receipts were last pruned."""
        self._is_stopping = False

    async def finish(self) -> None:
        """Waits for the submissions that have been sent, and refuses the rest."""
        self._is_stopping = True
        await self._tasks.finish()

    async def finish_present(self) -> None:
        """Waits for the submissions that are under way now."""
        await self._tasks.finish_present()

    async def submit(self, viewer: Viewer, request: Submittable) -> SubmitResult:
        """A submission that has been sent runs to its end, even if the client goes away or its deadline passes."""
        name, cluster, progress = (viewer.identity, request.key), request.cluster, _Progress()
        work = self._submit(viewer, request, progress, self._under_way.get(name))
        task = self._under_way[name] = self._tasks.start(work)
        task.add_done_callback(lambda done: self._under_way.get(name) is done and self._under_way.pop(name))
        await cluster.gate.wait(user_of(viewer), task, cluster.settings.deadline_seconds)
        if task.done():
            return task.result()
        progress.is_given_up = True
        return _failure(request, _LATE, may_have_job=progress.may_have_job)

    async def look_up(self, viewer: Viewer, key: str) -> SubmitResult | None:
        """What became of a key, or None if the viewer has not used it."""
        state = await self._standing(viewer, key, may_void=viewer.can(Scope.WRITE))
        return await self._answer(viewer, state, replayed=True) if state else None

    async def in_use(self, viewer: Viewer, key: str) -> Submission | None:
        """The record of a key that has made a job, or may have."""
        state = await self._standing(viewer, key, may_void=False)
        return state.record if state and state.record.status is not SubmitStatus.NOT_SUBMITTED else None

    async def _standing(self, viewer: Viewer, key: str, *, may_void: bool) -> State | None:
        seconds = max((cluster.settings.deadline_seconds for cluster in self._clusters.values()), default=1)
        async with Deadline(seconds, "Finding out how the submission stands"):
            if task := self._under_way.get((viewer.identity, key)):
                await asyncio.wait([task])
            record = await self._store.submission(viewer.identity, key)
            return await self._confirm(record, may_void=may_void) if record else None

    async def recover(self) -> None:
        """Confirms recent keys that are in doubt, so that their jobs get their tags even if no client asks.

        A job that was sent held to be cancelled would wait for ever, so its key is confirmed whatever its age.
        """
        by_user: dict[tuple[str, str], list[Submission]] = {}
        for record in await self._store.unconfirmed_submissions():
            if record.is_never_met or self._clock.wall() - record.origin.at < RECOVERED_FOR_SECONDS:
                by_user.setdefault((record.cluster, record.origin.owner), []).append(record)

        async def confirm_each(records: list[Submission]) -> None:
            for record in records:
                if (record.viewer, record.key) not in self._under_way:
                    await self._confirm(record, may_void=False)

        # Users go side by side, since one's home folder may be stuck.
        await asyncio.gather(*map(confirm_each, by_user.values()))

    async def prune_receipts(self) -> None:
        submitters, self._submitters = self._submitters, {}
        for scheduler, run in submitters.values():
            with suppress(ProblemError):
                await receipts.prune(run)
                await scheduler.tidy(run)

    async def _confirm(self, record: Submission, *, may_void: bool, spec: JobSpec | None = None) -> State:
        cluster = self._clusters.get(record.cluster)
        if cluster is None:
            return State(record, ReceiptState.UNKNOWN)
        state = await Confirmation(cluster, self._store, self._finder, may_void, spec).settle(State(record))
        if state.is_newly_accepted:
            audit.found(state.record)
        return state

    async def _submit(
        self, viewer: Viewer, request: Submittable, progress: _Progress, ahead: asyncio.Task[SubmitResult] | None
    ) -> SubmitResult:
        """`ahead` is this gateway's previous submission with the same key."""
        if ahead:
            await asyncio.wait([ahead])
        step = Step.SUBMIT
        try:
            while not progress.is_given_up:
                record, step = await self._store.submission(viewer.identity, request.key), Step.SUBMIT
                if record:
                    is_same = record.fingerprint == request.fingerprint
                    state = await self._confirm(record, may_void=not is_same, spec=request.spec if is_same else None)
                    record, step = state.record, state.step
                    if step is not Step.SUBMIT and not is_same:
                        job = (await self._answer(viewer, state, replayed=True)).job
                        return SubmitResult(SubmitStatus.NOT_SUBMITTED, request.key, job=job, problem=_CONFLICT)
                    if step is Step.ANSWER:
                        return await self._answer(viewer, state, replayed=True)
                progress.may_have_job = step is Step.RESEND
                if sent := await self._send(viewer, request, record, step, progress):
                    step, state = Step.ANSWER, await sent
                    result = await self._answer(viewer, state, replayed=False, sent_to=request.cluster)
                    # The audit line of a request that has given up has no id.
                    if progress.is_given_up and state.is_newly_accepted:
                        audit.found(state.record)
                    return result
            return _failure(request, _LATE, may_have_job=progress.may_have_job)
        except ProblemError as error:
            return _failure(request, error.problem, may_have_job=step is not Step.SUBMIT)

    async def _send(
        self, viewer: Viewer, order: Submittable, earlier: Submission | None, step: Step, progress: _Progress
    ) -> asyncio.Task[State] | None:
        """Stores a try, sends it, and starts to confirm it.

        None if the request must begin again: another has changed the key's record, or a parent's end must be awaited.
        """
        cluster, user = order.cluster, user_of(viewer)
        retried = earlier if step is Step.RESEND else None
        marker = retried.origin.marker if retried else submit_plan.new_marker()
        request = await order.to_send(retried.origin if retried else None)
        plan = partial(submit_plan.plan, cluster, viewer, request.spec, marker, request.parents, request.tags)
        planned = await plan()
        async with cluster.gate.turn(user):
            if planned.is_stale(self._clock.monotonic()) and not (self._is_stopping or progress.is_given_up):
                try:
                    planned = await plan(is_recheck=True)
                except EndNotKnownError:
                    return None
            if self._is_stopping or progress.is_given_up:
                raise ProblemError(_STOPPING if self._is_stopping else _LATE)
            progress.may_have_job, now = True, self._clock.wall()
            record = Submission(
                viewer=viewer.identity,
                user=viewer.user,
                portal=viewer.portal.identity if viewer.portal else None,
                key=request.key,
                fingerprint=order.fingerprint,
                cluster=cluster.id,
                origin=retried.origin if retried else _details(marker, request.tags, planned, now),
                status=SubmitStatus.UNCONFIRMED,
                has_environment=bool(request.spec.environment),
                tries=retried.tries + 1 if retried else 1,
                sending_until=now + SENDING_SECONDS,
                is_never_met=planned.is_never_met or bool(retried and retried.is_never_met),
            )
            if not await self._store.swap_submission(earlier, record):
                return None
            self._submitters[cluster.id, planned.user] = planned.scheduler, planned.run
            confirmation = Confirmation(cluster, self._store, self._finder, may_void=True, spec=planned.spec)
            state = await _run_submit_command(confirmation, State(record), planned)
            if state.receipt is not ReceiptState.UNREAD:
                cluster.gate.note(state.reply.problem, user)
            confirming = self._tasks.start(confirmation.settle(state))
            # A search keeps the turn, or a thousand of them would queue until the scheduler had forgotten their jobs.
            if state.reply.refusal:
                await asyncio.wait([confirming])
        return confirming

    async def _answer(
        self, viewer: Viewer, state: State, *, replayed: bool, sent_to: Cluster | None = None
    ) -> SubmitResult:
        """`sent_to` is the cluster that has just taken the job, which a reload may since have removed."""
        record, job = state.record, None
        cluster = sent_to or self._clusters.get(record.cluster)
        await look_up([cluster.admission] if cluster else [], viewer)
        if record.native_id and cluster and cluster.admission.standing(viewer) is Standing.ADMITTED:
            job = await placeholder.submitted_job(cluster, viewer, record.native_id, record.origin, ask=replayed)
        problem = record.problem
        if record.status is SubmitStatus.UNCONFIRMED:
            problem = _in_doubt(state.reply.problem or problem or OPEN)
        problem = problem and problem.on(record.cluster)
        is_replay = replayed and record.status is SubmitStatus.ACCEPTED
        result = SubmitResult(record.status, record.key, is_replay, job, problem, record.messages, record.origin.owner)
        return replace(result, accepted=record) if record.status is SubmitStatus.ACCEPTED else result


async def _run_submit_command(confirmation: Confirmation, state: State, planned: submit_plan.Planned) -> State:
    try:
        await inputs.write(planned.run, planned.spec, state.record.origin.marker)
    except ProblemError as error:
        return state.because(ReceiptState.NOT_SENT, error.problem)
    try:
        marker = state.record.origin.marker
        receipt = await receipts.submit(planned.run, marker, planned.plan, planned.work_dir, planned.kept)
    except ProblemError as error:
        has_not_run = isinstance(error, TransportError) and not error.may_have_run
        return state.because(ReceiptState.NOT_SENT if has_not_run else ReceiptState.LOST, error.problem)
    state = await confirmation.interpret(state, receipt, planned.scheduler, planned.plan.argv[0])
    if receipt.report is Report.UNWRITABLE:
        return state.because(ReceiptState.NOT_SENT, state.reply.problem)
    # An open receipt is another try's, which may end in a moment.
    return State(state.record) if receipt.report is Report.OPEN else state


def _in_doubt(problem: Problem) -> Problem:
    return structs.replace(problem, message=problem.message + _ASK_AGAIN)


def _failure(request: Submittable, problem: Problem, *, may_have_job: bool) -> SubmitResult:
    problem = problem.on(request.cluster.id)
    if may_have_job:
        return SubmitResult(SubmitStatus.UNCONFIRMED, request.key, problem=_in_doubt(problem))
    return SubmitResult(SubmitStatus.NOT_SUBMITTED, request.key, problem=problem)


def _details(marker: str, tags: tuple[str, ...], planned: submit_plan.Planned, at: float) -> SubmitDetails:
    spec = planned.spec
    return SubmitDetails(
        marker=marker,
        owner=planned.user,
        at=at,
        tags=tags,
        name=spec.name,
        queue=spec.queue,
        account=spec.account,
        work_dir=planned.plan.default_work_dir if spec.work_dir_is_default else spec.work_dir,
        stdout_pattern=planned.plan.stdout_pattern,
        stderr_pattern=planned.plan.stderr_pattern,
        indices=spec.array.index_set if spec.array else None,
        max_running=spec.array.max_running if spec.array else None,
    )
