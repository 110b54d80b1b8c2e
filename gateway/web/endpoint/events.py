"""Server-sent events, as in the "distinct connections" mode of the graphql-sse protocol."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from starlette.types import Receive, Send

from adapters.model.viewer import Viewer
from gateway.auth.oidc import EXPIRED
from gateway.common.refusals import Refusal, unauthenticated
from gateway.web.backend import Backend
from gateway.web.endpoint.exchange import Exchange, error_body, seconds_to_expiry
from gateway.web.endpoint.payload import Parameters
from schema.execution.json_text import JOINED_BYTES, Text, joined

# Proxies close a connection that has been silent for a minute or so, and only a write finds a client that vanished.
HEARTBEAT_SECONDS = 12

_HEARTBEAT = b":\n\n"
_NEXT = b"event: next\ndata: "
_END = b"\n\n"
_COMPLETE = b"event: complete\ndata:\n\n"
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


class EventStream:
    def __init__(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        self._exchange, self._receive, self._send = exchange, receive, send
        self._writing = asyncio.Lock()

    async def run(
        self,
        parameters: Parameters,
        viewer: Viewer,
        authorization: str,
        headers: list[tuple[bytes, bytes]],
        backend: Backend,
    ) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": headers + _HEADERS})
        try:
            operation = await self._exchange.prepare(parameters, viewer)
            work = asyncio.create_task(self._exchange.relay(operation, parameters, viewer, self._write))
            if operation.kind == "subscription":
                ends = backend.stopping.wait(), backend.withdrawal(viewer, authorization)
                is_complete = await self._supervise(work, seconds_to_expiry(viewer), *ends)
            elif operation.kind == "query":
                if not (is_complete := await self._supervise(work, None)):
                    self._exchange.abandon()
            else:
                await work
                is_complete = True
            # Without `complete`, a client knows that there was more, and connects again.
            ending = _COMPLETE if is_complete else b""
        except Exception as error:
            ending = _NEXT + error_body(self._exchange.fail(error)) + _END
            # A sign-in provider that cannot be asked has revoked nothing, so the client should come back.
            if not (isinstance(error, Refusal) and error.status is HTTPStatus.SERVICE_UNAVAILABLE):
                ending += _COMPLETE
        await self._send_body(ending, more=False)

    async def _supervise(
        self, work: asyncio.Task[None], seconds: float | None, *ends: Coroutine[Any, Any, Any]
    ) -> bool:
        """Whether the work reached its own end. A hang-up, the token's expiry or any of `ends` cancels it.

        One of `ends` may give a Refusal, which is then raised.
        """
        others = self._send_heartbeats(), hang_up(self._receive), *ends
        tasks: list[asyncio.Task[Any]] = [work, *map(asyncio.create_task, others)]
        try:
            done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not done:
            raise unauthenticated(EXPIRED)
        for task in done:
            if isinstance(outcome := task.result(), Refusal):
                raise outcome
        return work in done

    async def _write(self, results: list[Text]) -> None:
        text = joined([part for result in results for part in (_NEXT, result, _END)])
        # A heartbeat must not fall between the pieces of a result.
        async with self._writing:
            for piece in [text] if isinstance(text, bytes) else text:
                await self._send_body(piece)
                if len(piece) >= JOINED_BYTES:
                    await asyncio.sleep(0)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            async with self._writing:
                await self._send_body(_HEARTBEAT)

    async def _send_body(self, body: bytes, *, more: bool = True) -> None:
        # From ASGI 2.4 a server raises this once the client has gone, which `hang_up` notices too.
        with suppress(OSError):
            await self._send({"type": "http.response.body", "body": body, "more_body": more})


async def hang_up(receive: Receive) -> None:
    """Waits until the client has gone. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":  # noqa: ASYNC110
        # A host's middleware may replay the body at every call, without ever yielding to the event loop.
        await asyncio.sleep(1)
