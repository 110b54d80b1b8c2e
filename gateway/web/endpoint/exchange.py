"""One operation on any transport, from its arrival to its metrics and its line in the log."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import Any

import orjson
from starlette.types import Scope

from adapters.model.problem import ProblemError
from adapters.model.viewer import Viewer
from gateway.common.logs import begin_request
from gateway.common.refusals import Refusal, internal, malformed
from gateway.web.backend import Backend
from gateway.web.endpoint.payload import Parameters
from schema.errors import error_entry
from schema.service import Operation, RequestError, Text

log = logging.getLogger("gateway.requests")

SLOW_SECONDS = 2
NAME_LOGGED_CHARACTERS = 100

Write = Callable[[list[Text]], Awaitable[None]]
"""Sends a batch of JSON results."""


def client_host(scope: Scope) -> str:
    client = scope.get("client")
    return client[0] if client else ""


def seconds_to_expiry(viewer: Viewer) -> float | None:
    return None if viewer.expires_at is None else max(0, viewer.expires_at - time.time())


def error_entries(failure: RequestError | ProblemError) -> list[dict[str, Any]]:
    """The response's `errors`."""
    return failure.errors if isinstance(failure, RequestError) else [error_entry(failure.problem)]


def error_body(failure: RequestError | ProblemError) -> bytes:
    """A response that has only `errors`."""
    return orjson.dumps({"errors": error_entries(failure)})


class Exchange:
    __slots__ = (
        "_backend",
        "_began",
        "_client",
        "_failure",
        "_is_abandoned",
        "id",
        "kind",
        "operation",
        "transport",
        "viewer",
    )

    def __init__(self, backend: Backend, transport: str, client: str, offered_id: str = "") -> None:
        self.id = begin_request(offered_id)
        self.transport = transport
        self.kind = "unknown"
        """The operation's, or `download`."""
        self.viewer: Viewer | None = None
        self.operation: Operation | None = None
        self._backend = backend
        self._client = client
        self._began = time.monotonic()
        self._failure: RequestError | Refusal | None = None
        self._is_abandoned = False

    async def prepare(self, parameters: Parameters, viewer: Viewer) -> Operation:
        self.operation = await self._backend.service.prepare(parameters.query, parameters.operation_name, viewer)
        self.kind = self.operation.kind
        if self.kind == "mutation" and not parameters.may_mutate:
            raise malformed("A mutation is never taken by GET. Send it by POST.", HTTPStatus.METHOD_NOT_ALLOWED)
        return self.operation

    async def relay(self, operation: Operation, parameters: Parameters, viewer: Viewer, write: Write) -> None:
        """Writes every result of an operation of any kind."""
        service = self._backend.service
        if operation.kind != "subscription":
            await write([await service.execute(operation, parameters.variables, viewer, self.id)])
            return
        async with aclosing(service.subscribe(operation, parameters.variables, viewer, self.id)) as batches:
            async for batch in batches:
                await write(batch)

    def fail(self, error: Exception) -> RequestError | Refusal:
        """Records the error, and returns what the client may be told of it."""
        if isinstance(error, RequestError | Refusal):
            self._failure = error
        else:
            log.error("A request failed unexpectedly.", exc_info=error, extra={"fields": {"request_id": self.id}})
            self._failure = internal(self.id)
        return self._failure

    def abandon(self) -> None:
        """Records that the client left before its answer."""
        self._is_abandoned = True

    def finish(self) -> None:
        seconds = time.monotonic() - self._began
        kind = self.kind
        # The traceback leads back to this exchange, and would keep the request's body until a collection.
        failure, self._failure = self._failure, None
        if failure is None:
            # A subscription usually ends because its client leaves.
            result = "abandoned" if self._is_abandoned and kind != "subscription" else "ok"
            is_notable = kind in ("mutation", "download") or (kind == "query" and seconds > SLOW_SECONDS)
        elif isinstance(failure, Refusal):
            result = failure.problem.code.value.lower()
            # A client in a tight loop must not fill the disk with log lines.
            is_notable = failure.status is not HTTPStatus.TOO_MANY_REQUESTS
        else:
            result, is_notable = failure.code.value.lower(), True
        if self.viewer is None and is_notable:
            is_notable = self._backend.unauthenticated_lines.admit()
        self._backend.metrics.count_request(self.transport, kind, result, seconds)
        level = logging.INFO if is_notable else logging.DEBUG
        if log.isEnabledFor(level):
            name = self.operation.name if self.operation else None
            fields = {
                "request_id": self.id,
                "viewer": self.viewer.identity if self.viewer else None,
                "portal": self.viewer.portal.identity if self.viewer and self.viewer.portal else None,
                "client": self._client,
                "transport": self.transport,
                "operation": kind,
                "name": name[:NAME_LOGGED_CHARACTERS] if name else None,
                "result": result,
                # Not a RequestError's text, which quotes the query and its variables.
                "reason": failure.problem.message if isinstance(failure, Refusal) else None,
                "seconds": round(seconds, 4),
            }
            outcome = "refused" if failure else "answered" if result == "ok" else result
            log.log(level, f"Request {outcome}.", extra={"fields": fields})
