"""Runs operations for a viewer, and gives their responses as JSON."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from contextlib import aclosing
from copy import copy
from functools import partial
from inspect import isawaitable
from typing import Any

import graphql
import orjson
from graphql import ExecutionResult, GraphQLError, create_source_event_stream

from adapters.cluster.fleet import Batch, Fleet, Threads
from adapters.model.problem import ProblemError
from adapters.model.viewer import Viewer
from schema.build import build_schema
from schema.context import Context
from schema.errors import RequestError, field_errors
from schema.execution.documents import LONG_CHARACTERS, Documents, Operation
from schema.execution.executor import Executor
from schema.execution.json_text import JOINED_BYTES, Pieces, Text, size_of
from schema.execution.named_clusters import named_clusters
from schema.execution.nested_filters import check_given
from schema.execution.pace import LONG_REQUESTS_AT_ONCE, Pace
from schema.execution.resolvers import unwrap_resolvers
from schema.execution.responses import event_responses, mutation_response, query_response, refused
from schema.execution.selections import Plans, Selections
from schema.limits import QueryLimits
from schema.webhooks.queries import WebhookQueries

__all__ = ["Operation", "Pieces", "RequestError", "Service", "Text"]

Variables = dict[str, Any] | None
Portions = list[list[Text]]

KEPT_VARIABLES = 2000
KEPT_VARIABLE_CHARACTERS = 1000
THREAD_FROM_VARIABLE_CHARACTERS = 5000
KEPT_RESULT_BYTES = 4 << 20
"""Longer results are not kept for other subscribers, since a poll holds up to 20 batches until all have read them."""


class Service:
    def __init__(
        self,
        fleet: Fleet,
        limits: QueryLimits,
        on_fallback: Callable[[str], None] = lambda _cause: None,
        *,
        is_subgraph: bool = False,
    ) -> None:
        """`on_fallback` is called with the cause whenever a plan fails and the executor takes over."""
        self.schema = build_schema(fleet.custom_settings, is_subgraph=is_subgraph)
        unwrap_resolvers(self.schema)
        graphql.assert_valid_schema(self.schema)
        self._fleet = fleet
        self._limits = limits
        self._threads = Threads("graphql")
        self._plans = Plans(on_fallback)
        self._long_requests = asyncio.Semaphore(LONG_REQUESTS_AT_ONCE)
        self._checked: dict[tuple[Operation, str], Selections] = {}
        self._seen: set[int] = set()
        # The cache of checked variables refers to documents, and would keep an evicted one in memory.
        self._documents = Documents(self.schema, limits, self._threads, on_evict=self._checked.clear)
        self.webhook_queries = WebhookQueries(self.schema, fleet, limits, self.prepare, self._render_alone)

    def set_limits(self, limits: QueryLimits) -> None:
        self._limits = limits
        self.webhook_queries.set_limits(limits)
        # The cached documents were checked against the old limits.
        self._documents = Documents(self.schema, limits, self._threads, on_evict=self._checked.clear)
        self._checked.clear()

    async def prepare(self, query: str, operation_name: str | None, viewer: Viewer) -> Operation:
        return await self._documents.prepare(query, operation_name, viewer)

    async def _selections(self, operation: Operation, variables: Variables, text: str, viewer: Viewer) -> Selections:
        if len(text) >= THREAD_FROM_VARIABLE_CHARACTERS or operation.has_many_variables:
            return await self._threads.run(viewer, partial(self._check, operation, variables, len(text)))
        if len(text) > KEPT_VARIABLE_CHARACTERS or operation.kind != "query" or not operation.is_small:
            return self._check(operation, variables, len(text))
        # Clients that poll repeat their variables, which take as long to check as ten jobs take to write.
        if checked := self._checked.get((operation, text)):
            return checked
        checked, digest = self._check(operation, variables, len(text)), hash((operation, text))
        # Variables are cached only when they come a second time, since many never do.
        if digest in self._seen:
            if len(self._checked) >= KEPT_VARIABLES:
                self._checked.clear()
            self._checked[operation, text] = checked
        elif len(self._seen) >= KEPT_VARIABLES:
            self._seen.clear()
        self._seen.add(digest)
        return checked

    def _check(self, operation: Operation, variables: Variables, characters: int) -> Selections:
        if variables and operation.filter_variables:
            check_given(map(variables.get, operation.filter_variables))
        stock = graphql.Executor.build(
            self.schema,
            operation.document,
            raw_variable_values=variables,
            operation_name=operation.name,
            hide_suggestions=characters > LONG_CHARACTERS,
        )
        if isinstance(stock, list):
            raise RequestError.invalid(stock, self.schema)
        return Selections(operation, stock, self._plans)

    def _context(self, viewer: Viewer, request_id: str) -> Context:
        return Context(self._fleet, viewer, self._limits, request_id, webhook_queries=self.webhook_queries)

    async def _render_alone(self, operation: Operation, event: object, context: Context) -> Text:
        selections, pace = self._check(operation, None, 0), Pace(self._long_requests)
        (result,) = await pace.follow(event_responses(Executor(selections, context, pace), selections, [event]))
        return result

    async def execute(self, operation: Operation, variables: Variables, viewer: Viewer, request_id: str) -> Text:
        selections = await self._selections(operation, variables, repr(variables), viewer)
        await self._fleet.look_up(viewer, partial(named_clusters, selections))
        try:
            fields = selections.roots()
        except GraphQLError as error:
            return _failure([error], request_id)
        respond = query_response if operation.kind == "query" else mutation_response
        pace = Pace(self._long_requests)
        return await pace.follow(respond(Executor(selections, self._context(viewer, request_id), pace), fields))

    async def subscribe(
        self, operation: Operation, variables: Variables, viewer: Viewer, request_id: str
    ) -> AsyncGenerator[list[Text], None]:
        audience = operation, (text := repr(variables)), viewer
        selections = await self._selections(operation, variables, text, viewer)
        await self._fleet.look_up(viewer, partial(named_clusters, selections))
        stock, pace = copy(selections.executor), Pace(self._long_requests)
        stock.context_value = self._context(viewer, request_id)

        async def render(events: Sequence[object]) -> Portions:
            executor = Executor(selections, self._context(viewer, request_id), pace)
            return _portions(await pace.follow(event_responses(executor, selections, events)))

        try:
            (root,) = selections.roots()
            stock.context_value.budget.spend(selections.arguments(root.definition, root.nodes[0])[1])
        except ProblemError as error:
            yield [refused(error.problem)]
            return
        except GraphQLError as error:
            yield [_failure([error], request_id)]
            return
        stream: Any = create_source_event_stream(stock)
        stream = await stream if isawaitable(stream) else stream
        if isinstance(stream, ExecutionResult):
            yield [_failure(stream.errors or [], request_id)]
            return
        try:
            async with aclosing(stream) as batches:
                async for batch in batches:
                    if (portions := await _rendered(batch, audience, render)) is not None:
                        for at, results in enumerate(portions):
                            if at:
                                await asyncio.sleep(0)
                            yield results
                        del portions
                        continue
                    # The batch as a whole is past the limits, so each event is rendered with a budget of its own.
                    for event in batch.events:
                        try:
                            (results,) = await render([event])
                        except ProblemError as error:
                            results = [refused(error.problem)]
                        yield results
        except Exception as error:
            yield [_failure([GraphQLError(str(error), original_error=error)], request_id)]


async def _rendered(batch: Batch, audience: Hashable, render: Callable[[Sequence[object]], Any]) -> Portions | None:
    """A batch's results, made once for all who ask the same. None if they do not fit in one budget."""
    while isinstance(found := batch.rendered.get(audience), asyncio.Event):
        await found.wait()
    portions: Portions | None = found
    if audience in batch.rendered:
        return portions
    # No task of its own: if this subscriber leaves, the work stops, and the next who wants it takes over.
    batch.rendered[audience] = done = asyncio.Event()
    try:
        portions = await render(batch.events)
    except ProblemError:
        portions = None
    finally:
        del batch.rendered[audience]
        done.set()
    if sum(size_of(result) for results in portions or () for result in results) <= KEPT_RESULT_BYTES:
        batch.rendered[audience] = portions
    return portions


def _portions(results: list[Text]) -> Portions:
    """Splits results into lists of about JOINED_BYTES, since a transport copies all that it is given at once."""
    if Pieces not in map(type, results) and sum(map(len, results)) <= JOINED_BYTES:
        return [results]
    portions: Portions = []
    size = JOINED_BYTES
    for result in results:
        if size >= JOINED_BYTES:
            portions.append([])
            size = 0
        portions[-1].append(result)
        size += size_of(result)
    return portions


def _failure(errors: list[GraphQLError], request_id: str) -> bytes:
    return orjson.dumps({"data": None, "errors": field_errors(errors, request_id)})
