"""Submissions and actions across clusters. Nothing here raises: every failure is part of an answer, and is audited."""

import asyncio
import uuid
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from msgspec import structs

from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.concurrency.threads import Threads
from adapters.cluster.internal_errors import as_problem
from adapters.cluster.jobs.records import SubmitStatus
from adapters.cluster.routing import Clusters
from adapters.cluster.writes import actions, audit, graphs, validation
from adapters.cluster.writes.actions import IdResult
from adapters.cluster.writes.dependencies import Parent
from adapters.cluster.writes.limit_check import LimitCheck
from adapters.cluster.writes.resubmission import Resubmission
from adapters.cluster.writes.submissions import Request, Submissions, SubmitResult, Submittable
from adapters.cluster.writes.submit_plan import Preview, preview
from adapters.model.job import JobState
from adapters.model.problem import Problem, ProblemError
from adapters.model.spec import Action, JobChanges, JobSpec
from adapters.model.viewer import Scope, Viewer

T = TypeVar("T")

# Checks do not share the slower planning's threads, since `submission` finds a key only once its input is checked.
_THREADS = Threads("checking")
_PAST_WAITING = (JobState.RUNNING, JobState.SUSPENDED, JobState.COMPLETING, JobState.FINISHED)


@dataclass(frozen=True, slots=True)
class SubmitInput:
    """A submission as the client gave it, not yet checked."""

    cluster: str
    spec: JobSpec
    key: str | None
    tags: tuple[str, ...]
    fault: Problem | None = None
    """What is wrong with it in a way that `spec` cannot hold."""


@dataclass(frozen=True, slots=True)
class Mutator:
    """One request's mutations. A `refusal` is a limit that the request has passed, and answers every entry."""

    _clusters: Clusters
    _submissions: Submissions
    _tasks: BackgroundTasks
    viewer: Viewer
    request_id: str
    max_script_bytes: int

    async def to_its_end(self, mutation: Coroutine[object, None, T]) -> T:
        """Runs a mutation so that it goes on if its client leaves, and shutdown waits for it."""
        return await asyncio.shield(self._tasks.start(mutation))

    def _checked(self, given: SubmitInput, key: str) -> Request:
        self.viewer.require(Scope.WRITE)
        cluster = self._clusters.named(given.cluster, "input.cluster")
        cluster.access.acting_user(self.viewer)
        validation.check_key(key, "input.idempotencyKey")
        if given.fault:
            raise ProblemError(given.fault)
        validation.check_tags(given.tags)
        spec = validation.checked(given.spec, self.max_script_bytes)
        return Request(cluster, spec, key, tuple(dict.fromkeys(given.tags)))

    async def preview(self, given: SubmitInput) -> Preview:
        try:
            request = await _THREADS.run(self.viewer, lambda: self._checked(given, "preview"))
            parents = await self._earlier_parents([given], [_key(given.key)])
        except ProblemError as error:
            return Preview(problem=error.problem)
        answer = await preview(request.cluster, self.viewer, request.spec, parents)
        check = LimitCheck(request.cluster, self.viewer, request.spec, self.request_id, is_preview=True)
        if answer.problem:
            return replace(answer, problem=await check.explained(answer.problem))
        return replace(answer, limit_check=check)

    async def submit(self, inputs: Sequence[SubmitInput], refusal: Problem | None) -> list[SubmitResult]:
        async def submit_all() -> list[SubmitResult]:
            answers = await self._submit_all(inputs, refusal)
            audit.submitted(self.viewer, [given.cluster for given in inputs], answers)
            return answers

        return await self.to_its_end(submit_all())

    async def _submit_all(self, inputs: Sequence[SubmitInput], refusal: Problem | None) -> list[SubmitResult]:
        keys = [_key(given.key) for given in inputs]
        try:
            if refusal:
                raise ProblemError(refusal)
            earlier = await self._earlier_parents(inputs, keys)
        except Exception as error:
            problem = as_problem(error, self.request_id)
            return [SubmitResult(SubmitStatus.NOT_SUBMITTED, key, problem=problem) for key in keys]

        async def submit_one(given: SubmitInput, key: str) -> SubmitResult:
            try:
                request = await _THREADS.run(self.viewer, lambda: self._checked(given, key))
            except Exception as error:
                return SubmitResult(SubmitStatus.NOT_SUBMITTED, key, problem=as_problem(error, self.request_id))
            wanted = [each.key for each in request.spec.key_dependencies]
            if ahead := {by_key[each] for each in wanted if each in by_key}:
                await asyncio.wait(ahead)
            parents = {each: earlier.get(each) or _as_parent(by_key[each].result()) for each in wanted}
            return await self._submit(replace(request, parents=parents))

        # Each job's task waits for those of its parents, so the order of the inputs does not matter.
        tasks = [asyncio.create_task(submit_one(given, key)) for given, key in zip(inputs, keys, strict=True)]
        by_key = dict(zip(keys, tasks, strict=True))
        return await asyncio.gather(*tasks)

    async def _earlier_parents(self, inputs: Sequence[SubmitInput], keys: Sequence[str]) -> dict[str, Parent]:
        """Checks the graph that the inputs form, if any, and finds the earlier submissions that it depends on."""
        if not any(given.spec.key_dependencies for given in inputs):
            return {}
        self.viewer.require(Scope.WRITE)
        nodes = [
            graphs.Node(key, given.cluster, tuple(each.key for each in given.spec.key_dependencies))
            for given, key in zip(inputs, keys, strict=True)
        ]
        earlier = await _THREADS.run(self.viewer, lambda: graphs.earlier_keys(nodes))
        return await graphs.earlier_parents(nodes, earlier, lambda key: self._submissions.in_use(self.viewer, key))

    async def _submit(self, order: Submittable) -> SubmitResult:
        try:
            result = await self._submissions.submit(self.viewer, order)
            if order.spec is None:
                return result
            check = LimitCheck(order.cluster, self.viewer, order.spec, self.request_id)
            if result.problem:
                return replace(result, problem=await check.explained(result.problem))
            # Today's limits say nothing of a replayed job that has started or ended since.
            is_past = result.replayed and (result.job is None or result.job.state in _PAST_WAITING)
            return result if is_past else replace(result, limit_check=check)
        except Exception as error:
            return SubmitResult(SubmitStatus.UNCONFIRMED, order.key, problem=as_problem(error, self.request_id))

    async def resubmit(
        self, job_id: str, key: str | None, changes: JobChanges, only_failed_tasks: bool, refusal: Problem | None
    ) -> SubmitResult:
        async def resubmit(key: str) -> SubmitResult:
            try:
                if refusal:
                    raise ProblemError(refusal)
                self.viewer.require(Scope.WRITE)
                validation.check_line(job_id, "id")
                validation.check_key(key, "idempotencyKey")
                if changes != JobChanges():
                    validation.check_changes(changes)
                cluster, native_id = self._clusters.split(job_id, "id")
            except ProblemError as error:
                answer = SubmitResult(SubmitStatus.NOT_SUBMITTED, key, problem=error.problem)
            else:
                arguments = (native_id.strip(), key, changes, only_failed_tasks, self.max_script_bytes)
                order = Resubmission(cluster, self.viewer, *arguments)
                answer = await self._submit(order)
                answer = replace(answer, problem=answer.problem and order.with_own_field(answer.problem))
            audit.submitted(self.viewer, [job_id.partition(":")[0]], [answer], repeats=job_id)
            return answer

        return await self.to_its_end(resubmit(_key(key)))

    async def act(self, action: Action, ids: Sequence[str], refusal: Problem | None) -> list[IdResult]:
        return await self.to_its_end(self._act(action, ids, refusal))

    async def _act(self, action: Action, ids: Sequence[str], refusal: Problem | None) -> list[IdResult]:
        results = [IdResult(job_id) for job_id in ids]
        try:
            self.viewer.require(Scope.WRITE)
            if action.changes is not None:
                validation.check_changes(action.changes)
            if action.signal is not None:
                action = structs.replace(action, signal=validation.signal_name(action.signal))
        except ProblemError as error:
            refusal, action = error.problem, Action(action.kind)
        by_cluster: dict[Cluster, list[IdResult]] = {}
        for result in results:
            cluster = refusal or self._clusters.of_job(result.job_id, "ids")
            if isinstance(cluster, Problem):
                result.problem = cluster
            else:
                by_cluster.setdefault(cluster, []).append(result)
        await asyncio.gather(*(self._act_on(cluster, action, some) for cluster, some in by_cluster.items()))
        audit.acted(self.viewer, action, results)
        return results

    async def _act_on(self, cluster: Cluster, action: Action, results: list[IdResult]) -> None:
        try:
            await actions.act(cluster, self.viewer, action, results)
        except Exception as error:
            problem = as_problem(error, self.request_id)
            for result in results:
                result.job, result.problem = None, result.problem or problem
        for result in results:
            result.problem = result.problem and result.problem.on(cluster.id)


def _key(given: str | None) -> str:
    return str(uuid.uuid4()) if given is None else given


def _as_parent(answer: SubmitResult) -> Parent:
    return answer.accepted or graphs.not_accepted(answer.idempotency_key, answer.status, answer.problem)
