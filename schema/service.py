"""Runs operations for a viewer, and gives their responses as JSON."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from inspect import isawaitable
from typing import Any

import orjson
from graphql import ExecutionResult, GraphQLError, create_source_event_stream
from graphql.execution.collect_fields import collect_fields

from adapters.cluster.events import Batch
from adapters.cluster.fleet import Fleet
from adapters.model.viewer import Viewer
from schema.build import build_schema
from schema.context import Context
from schema.errors import RequestError, error_entry, field_errors
from schema.execution.documents import Documents, Operation
from schema.execution.planned import PlannedExecutor
from schema.execution.resolvers import unwrap_resolvers
from schema.limits import QueryLimits

__all__ = ["Operation", "RequestError", "Service"]

Variables = dict[str, Any] | None

KEPT_VARIABLE_CHARACTERS = 1000
_SAME_EACH_TIME = (
    *("schema", "fragment_definitions", "fragments", "root_value", "operation", "variable_values"),
    *("field_resolver", "type_resolver", "subscribe_field_resolver"),
)
"""The executor's arguments that follow from the operation and its variables alone."""


class Service:
    def __init__(self, fleet: Fleet, limits: QueryLimits) -> None:
        self.schema = build_schema({name: field.settings for name, field in fleet.custom_fields.items()})
        unwrap_resolvers(self.schema)
        self._fleet = fleet
        self._limits = limits
        self._documents = Documents(self.schema, limits)

    def prepare(self, query: str, operation_name: str | None) -> Operation:
        return self._documents.prepare(query, operation_name)

    def _executor(self, operation: Operation, variables: Variables, viewer: Viewer, request_id: str) -> PlannedExecutor:
        context = Context(self._fleet, viewer, self._limits, request_id)
        if operation.kind != "query" or len(text := repr(variables)) > KEPT_VARIABLE_CHARACTERS:
            return self._new_executor(operation, variables, context)
        # Clients that poll repeat their variables, which take as long to check as ten jobs take to write.
        if checked := self._documents.checked.get((operation, text)):
            return PlannedExecutor(**checked, context_value=context, prepared=operation)
        executor = self._new_executor(operation, variables, context)
        if self._documents.is_repeated(operation, text):
            self._documents.keep_checked(operation, text, {name: getattr(executor, name) for name in _SAME_EACH_TIME})
        return executor

    def _new_executor(self, operation: Operation, variables: Variables, context: Context) -> PlannedExecutor:
        executor = PlannedExecutor.build(
            self.schema, operation.document, None, context, variables, operation.name, prepared=operation
        )
        if isinstance(executor, list):
            raise RequestError.invalid(executor, self.schema)
        assert isinstance(executor, PlannedExecutor)
        return executor

    async def execute(self, operation: Operation, variables: Variables, viewer: Viewer, request_id: str) -> bytes:
        return await _response(self._executor(operation, variables, viewer, request_id))

    async def subscribe(
        self, operation: Operation, variables: Variables, viewer: Viewer, request_id: str
    ) -> AsyncGenerator[list[bytes], None]:
        executor = self._executor(operation, variables, viewer, request_id)
        stream: Any = create_source_event_stream(executor)
        stream = await stream if isawaitable(stream) else stream
        if isinstance(stream, ExecutionResult):
            yield [_encoded(stream, executor.context_value)]
            return
        audience = operation, repr(variables), viewer
        try:
            async with aclosing(stream) as batches:
                async for batch in batches:
                    if audience not in batch.rendered:
                        batch.rendered[audience] = _planned(executor, batch) or asyncio.create_task(
                            _stock(executor, batch)
                        )
                    results = batch.rendered[audience]
                    yield results if isinstance(results, list) else await asyncio.shield(results)
        except Exception as error:
            failure = ExecutionResult(None, [GraphQLError(str(error), original_error=error)])
            yield [_encoded(failure, executor.context_value)]


def _planned(executor: PlannedExecutor, batch: Batch) -> list[bytes] | None:
    """The results of a batch of events, if one plan gives them all."""
    root = executor.schema.subscription_type
    assert root is not None
    collected = collect_fields(executor.schema, executor.fragments, executor.variable_values, root, executor.operation)
    ((key, fields),) = collected.grouped_field_set.items()
    plan, context = executor.plan(root.fields[fields[0].node.name.value].type, fields), _fresh(executor.context_value)
    try:
        # orjson's own bytes each hold on to kilobytes, which is too much to keep for every event and viewer.
        return plan and [b'{"data":%b}' % orjson.dumps({key: plan(event, context, executor)}) for event in batch.events]
    except Exception:
        return None


async def _stock(executor: PlannedExecutor, batch: Batch) -> list[bytes]:
    def for_event(event: object) -> Any:
        each = executor.build_per_event_executor(event)
        each.context_value = _fresh(executor.context_value)
        return each

    return await asyncio.gather(*(_response(for_event(event)) for event in batch.events))


def _fresh(context: Context) -> Context:
    """Limits apply to each event, and not to the whole life of a subscription."""
    return replace(context, problems=[], commands=set())


async def _response(executor: PlannedExecutor) -> bytes:
    result: Any = executor.execute_operation()
    return _encoded(result if isinstance(result, ExecutionResult) else await result, executor.context_value)


def _encoded(result: ExecutionResult, context: Context) -> bytes:
    response: dict[str, Any] = {"data": result.data}
    if result.errors or context.problems:
        reported = [{**error_entry(problem), "path": path} for problem, path in context.problems]
        response["errors"] = [*field_errors(result.errors or [], context.request_id), *reported]
    return orjson.dumps(response)
