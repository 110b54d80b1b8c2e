"""Reads a webhook's `filter` and `fields`: checks them when it is made, and runs them for its deliveries."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import orjson
from graphql import (
    FieldNode,
    GraphQLError,
    GraphQLInputObjectType,
    GraphQLList,
    GraphQLSchema,
    SelectionNode,
    coerce_input_value,
    get_nullable_type,
)
from msgspec import structs

from adapters.cluster.fleet import ArrayMode, Batch, Delivery, Fleet, Webhook
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemError, bad_input, over_limit
from adapters.model.viewer import Viewer
from schema.context import Context
from schema.declare import read_of
from schema.errors import RequestError, error_entry
from schema.execution.documents import Operation
from schema.execution.json_text import Text
from schema.execution.resolvers import declaration_of
from schema.limits import QueryLimits
from schema.lists.filters import JobFilter, filter_of, given_fields, read_filter
from schema.scalars import write_time

MAX_FIELDS_CHARACTERS = 2000
MAX_FILTER_BYTES = 32_000
MAX_JOB_BYTES = 1 << 20

Prepare = Callable[[str, None, Viewer], Awaitable[Operation]]
Render = Callable[[Operation, object, Context], Awaitable[Text]]
"""Gives one event's response to a subscription. Raises ProblemError past the budget."""


class WebhookQueries:
    def __init__(
        self, schema: GraphQLSchema, fleet: Fleet, limits: QueryLimits, prepare: Prepare, render: Render
    ) -> None:
        self._fleet, self._prepare, self._render = fleet, prepare, render
        self.set_limits(limits)
        self._filter_type: Any = schema.get_type("JobFilter")
        job_type: Any = schema.get_type("Job")
        declared = {name: declaration_of(field) for name, field in job_type.fields.items()}
        self._stored_fields = {name for name, each in declared.items() if each and isinstance(read_of(each), str)}
        """The fields of `Job` that a stored delivery can answer alone."""

    def set_limits(self, limits: QueryLimits) -> None:
        self._limits = limits
        self._body_limits = limits.model_copy(update={"max_reply_bytes": min(limits.max_reply_bytes, MAX_JOB_BYTES)})

    def filter_text(self, given: JobFilter | None, states: list[JobState], context: Context) -> str:
        """Checks the filter, and returns it as it is stored."""
        try:
            wanted = filter_of(given, context)
        except ProblemError as error:
            raise ProblemError(structs.replace(error.problem, field=f"input.{error.problem.field}")) from None
        if wanted.states is not None and set(wanted.states).isdisjoint(states):
            message = "`input.filter.states` has none of `input.states`, so nothing would be sent. Leave it out."
            raise bad_input("input.filter.states", message)
        fields = given_fields(given) if given else {}
        if len(orjson.dumps(fields)) > MAX_FILTER_BYTES:
            message = (
                f"A webhook's filter has at most {MAX_FILTER_BYTES:,} bytes as JSON. Give the jobs a tag, and use that."
            )
            raise over_limit(message, "input.filter")
        try:
            return orjson.dumps(_as_sent(fields, self._filter_type)).decode()
        except (GraphQLError, ProblemError):
            message = "`input.filter` has an infinite number, or a time outside the years 1 to 9999. Leave it out."
            raise bad_input("input.filter", message) from None

    async def selection(self, fields: str, viewer: Viewer) -> tuple[Operation, tuple[SelectionNode, ...]]:
        """A subscription whose events have these fields of `Job`, and the fields. Raises ProblemError."""
        if len(fields) > MAX_FIELDS_CHARACTERS:
            raise over_limit(f"`input.fields` has at most {MAX_FIELDS_CHARACTERS:,} characters.", "input.fields")
        advice = "Give fields of Job, with no braces around them, such as `id outcome`."
        try:
            operation = await self._prepare(f"subscription {{ jobEvents {{ job {{ {fields}\n}} }} }}", None, viewer)
        except RequestError as error:
            raise ProblemError(Problem(error.code, f"`input.fields`: {error} {advice}", "input.fields")) from None
        # Text that closes a brace which it did not open has added a definition, or a field beside one of ours.
        nodes: Any = operation.document.definitions
        for _ in ("subscription", "jobEvents", "job"):
            if len(nodes) != 1:
                raise bad_input("input.fields", f"`input.fields` closes a brace that it did not open. {advice}")
            nodes = nodes[0].selection_set.selections
        return operation, nodes

    async def events(self, webhook: Webhook, viewer: Viewer, cursor: str) -> AsyncGenerator[Batch, None]:
        await self._fleet.look_up(viewer)
        context = Context(self._fleet, viewer, self._limits, webhook.id)
        given = coerce_input_value(orjson.loads(webhook.filter), self._filter_type)
        if not isinstance(given, dict):
            raise bad_input("filter", "The webhook's filter names a field that is gone. Make the webhook again.")
        wanted = read_filter(given, context)
        states = tuple(each for each in webhook.states if wanted.states is None or each in wanted.states)
        has_ends = JobState.FINISHED in states
        events = self._fleet.job_events(
            viewer,
            None,
            replace(wanted, states=states),
            ArrayMode[webhook.arrays],
            partial(context.budget.foresee, reply_bytes=0),
            after=cursor if has_ends else None,
            current=states != (JobState.FINISHED,),
            resumable=has_ends,
            longest_seconds=self._limits.max_history_seconds,
        )
        async with aclosing(events) as batches:
            async for batch in batches:
                yield batch

    async def body(self, webhook: Webhook, viewer: Viewer, delivery: Delivery, *, is_whole: bool) -> bytes:
        """What cannot be worked out is null, with an entry in `errors`: it never keeps an end from being told."""
        job, shown, errors = delivery.job, None, []
        try:
            operation, nodes = await self.selection(webhook.fields, viewer)
            if not is_whole and not all(self._is_stored(node, job) for node in nodes):
                job, problem = await self._made_whole(job, viewer)
                errors += [error_entry(problem)] if problem else []
            context = Context(self._fleet, viewer, self._body_limits, delivery.id)
            text = await self._render(operation, SimpleNamespace(job=job), context)
            response = orjson.loads(text if isinstance(text, bytes) else b"".join(text))
            shown = response["data"]["jobEvents"]["job"]
            for each in response.get("errors", ()):
                each.pop("locations", None)
                errors.append({**each, "path": each.get("path", ())[1:]})
        except ProblemError as error:
            errors.append(error_entry(error.problem))
        data = {
            "webhookId": webhook.id,
            "jobId": job.id,
            "state": job.state.name,
            "previousState": delivery.previous_state and delivery.previous_state.name,
            "job": shown,
        }
        body = {"type": f"job.{job.state.name.lower()}", "timestamp": write_time(delivery.queued_at), "data": data}
        return orjson.dumps({**body, "errors": errors} if errors else body)

    def _is_stored(self, node: SelectionNode, job: Job) -> bool:
        name = node.name.value if isinstance(node, FieldNode) else None
        is_left_out = (name == "name" and job.name_is_private) or (
            name == "reason" and job.reason is not None and job.reason.native_text is None
        )
        return name in self._stored_fields and not is_left_out

    async def _made_whole(self, job: Job, viewer: Viewer) -> tuple[Job, Problem | None]:
        """The job with all that a delivery does not store, if it can still be found."""
        (found,) = await self._fleet.find(viewer, [job.id], None, "id")
        if isinstance(found, Problem):
            return job, found
        if found is None or (found.owner, found.submitted_at) != (job.owner, job.submitted_at):
            return job, None
        if found.reason and job.reason and found.reason.code is job.reason.code:
            job = structs.replace(job, reason=found.reason)
        job = structs.replace(job, name=job.name or found.name, record=found.record)
        return structs.replace(job, tasks=found.tasks, task_summary=found.task_summary), None


def _as_sent(value: Any, kind: Any) -> Any:
    """Undoes the coercion of an input, whose enums and times have become Python's."""
    kind = get_nullable_type(kind)
    if isinstance(kind, GraphQLInputObjectType):
        return {name: _as_sent(each, kind.fields[name].type) for name, each in value.items() if each is not None}
    if isinstance(kind, GraphQLList):
        return [_as_sent(each, kind.of_type) for each in value]
    return kind.coerce_output_value(value)
