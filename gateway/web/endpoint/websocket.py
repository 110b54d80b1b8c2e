"""The graphql-transport-ws protocol, once a socket is open."""

import asyncio
from contextlib import suppress
from enum import IntEnum
from typing import Any

import orjson
from starlette.types import Message, Receive, Scope, Send

from adapters.model.viewer import Viewer
from gateway.auth.oidc import EXPIRED
from gateway.common.refusals import Refusal
from gateway.settings.models import Limits
from gateway.web.backend import Backend
from gateway.web.endpoint.exchange import Exchange, error_entries, seconds_to_expiry
from gateway.web.endpoint.payload import Parameters, read_json, read_parameters
from gateway.web.extensions import SEND_TEXTS, SIGNED_IN, WEBSOCKET_EXTENSION
from schema.execution.json_text import Pieces, Text

MAX_REASON_BYTES = 123  # RFC 6455, section 5.5
MAX_ID_CHARACTERS = 256
MAX_UNSENT_REFUSALS = 100


class Close(IntEnum):
    NORMAL = 1000
    TOO_BIG = 1009
    INTERNAL_ERROR = 1011
    RESTARTING = 1012
    TRY_AGAIN_LATER = 1013
    BAD_REQUEST = 4400
    UNAUTHORIZED = 4401
    FORBIDDEN = 4403
    INITIALISATION_TIMEOUT = 4408
    DUPLICATE_ID = 4409
    INITIALISED_TWICE = 4429


class Closing(Exception):
    def __init__(self, code: Close, reason: str = "") -> None:
        self.code, self.reason = code, reason


class Socket:
    """Reads and writes the protocol's messages. What is written after the client has gone is dropped."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self._receive, self._send, self._limits = receive, send, limits
        self._has_extension = WEBSOCKET_EXTENSION in (scope.get("extensions") or ())

    async def read(self) -> dict[str, Any]:
        """The next message that is not a ping or a pong. Raises Closing."""
        while True:
            event = await self._receive()
            if event["type"] == "websocket.disconnect":
                raise Closing(Close.NORMAL)
            text = event.get("bytes") or (event.get("text") or "").encode()
            if len(text) > self._limits.max_body_bytes:
                raise Closing(Close.TOO_BIG, "The message is too long. See max_body_bytes.")
            try:
                message = read_json(text, self._limits)
            except Refusal as refusal:
                raise Closing(Close.BAD_REQUEST, refusal.problem.message) from None
            if not isinstance(message, dict) or not isinstance(message.get("type"), str):
                raise Closing(Close.BAD_REQUEST, "A message must be a JSON object with a type.")
            if message["type"] == "ping":
                await self.write([b'{"type":"pong"}'])
            elif message["type"] != "pong":
                return message

    async def acknowledge(self) -> None:
        if self._has_extension:
            await self._try_send({"type": SIGNED_IN})
        await self.write([b'{"type":"connection_ack"}'])

    async def write(self, messages: list[Text]) -> None:
        if self._has_extension:
            await self._try_send({"type": SEND_TEXTS, "texts": messages})
            return
        for message in messages:
            text = message if isinstance(message, bytes) else b"".join(message)
            await self._try_send({"type": "websocket.send", "text": text.decode()})

    async def close(self, code: Close, reason: str) -> None:
        reason = reason.encode()[:MAX_REASON_BYTES].decode(errors="ignore")
        await self._try_send({"type": "websocket.close", "code": code.value, "reason": reason})

    async def _try_send(self, message: Message) -> None:
        # uvicorn 0.58 raises RuntimeError once it has closed the socket itself, as after an unanswered ping.
        with suppress(OSError, RuntimeError):
            await self._send(message)


def _wrapped(start: bytes, result: Text) -> Text:
    return start + result + b"}" if isinstance(result, bytes) else Pieces([start, *result, b"}"])


class Session:
    """A socket that has signed in, and the operations running on it."""

    def __init__(self, backend: Backend, socket: Socket, viewer: Viewer, client: str) -> None:
        self._backend, self._socket, self._viewer, self._client = backend, socket, viewer, client
        self._wanted: dict[str, asyncio.Task[None]] = {}
        """The operations whose results the client is waiting for, by id."""
        self._running: set[asyncio.Task[None]] = set()
        self._mutations: set[asyncio.Task[Any] | None] = set()
        """These are never cancelled: a client's leaving must not cut a submission in half."""
        self._highest_limit = 0
        """Of `max_subscriptions` while the socket has been open, since a reload that lowers it closes nothing."""

    async def run(self, authorization: str) -> None:
        """Serves the socket. It ends by raising Closing or a Refusal, once all of its operations have ended."""
        await self._socket.acknowledge()
        listening = asyncio.create_task(self._listen())
        withdrawal = asyncio.create_task(self._backend.withdrawal(self._viewer, authorization))
        ends = listening, withdrawal, asyncio.create_task(self._backend.stopping.wait())
        try:
            done, _ = await asyncio.wait(
                ends, timeout=seconds_to_expiry(self._viewer), return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            tasks = {*ends, *self._running}
            for task in tasks - self._mutations:
                task.cancel()
            await asyncio.wait(tasks)
        if withdrawal in done:
            raise withdrawal.result()
        if listening in done:
            raise Closing(*listening.result())
        raise Closing(Close.RESTARTING, "The gateway is stopping.") if done else Closing(Close.FORBIDDEN, EXPIRED)

    async def _listen(self) -> tuple[Close, str]:
        try:
            while True:
                self._handle(await self._socket.read())
                # Reading a message that has already arrived does not yield, so a burst would hold up other clients.
                await asyncio.sleep(0)
        except Closing as closing:
            return closing.code, closing.reason
        except Refusal as refusal:
            return Close.BAD_REQUEST, refusal.problem.message

    def _handle(self, message: dict[str, Any]) -> None:
        kind, operation_id = message["type"], message.get("id")
        if kind == "connection_init":
            raise Closing(Close.INITIALISED_TWICE, "Too many initialisation requests")
        if kind not in ("subscribe", "complete"):
            raise Closing(Close.BAD_REQUEST, "A message's type must be subscribe, complete, ping or pong.")
        if not isinstance(operation_id, str) or not 0 < len(operation_id) <= MAX_ID_CHARACTERS:
            raise Closing(Close.BAD_REQUEST, f"A message's id must be text of 1 to {MAX_ID_CHARACTERS} characters.")
        if kind == "complete":
            if (task := self._wanted.pop(operation_id, None)) and task not in self._mutations:
                task.cancel()
            return
        if operation_id in self._wanted:
            raise Closing(Close.DUPLICATE_ID, f"Subscriber for {operation_id} already exists")
        self._highest_limit = max(self._highest_limit, self._backend.settings.limits.max_subscriptions)
        # A refused operation's task also waits while the client does not read, so these must not pile up.
        if len(self._running) > self._highest_limit + MAX_UNSENT_REFUSALS:
            raise Closing(Close.TRY_AGAIN_LATER, "Too many operations are waiting. See max_subscriptions.")
        task = asyncio.create_task(self._operate(operation_id, read_parameters(message.get("payload"))))
        self._wanted[operation_id] = task
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _operate(self, operation_id: str, parameters: Parameters) -> None:
        task = asyncio.current_task()
        start = b'{"id":%b,"type":' % orjson.dumps(operation_id)
        next_start = start + b'"next","payload":'

        async def write(results: list[Text]) -> None:
            if self._wanted.get(operation_id) is task:
                await self._socket.write([_wrapped(next_start, result) for result in results])

        exchange = Exchange(self._backend, "websocket", self._client)
        exchange.viewer = self._viewer
        try:
            await self._backend.rate.admit(self._viewer)
            operation = await exchange.prepare(parameters, self._viewer)
            if operation.kind == "mutation":
                self._mutations.add(task)
            with self._backend.subscriptions.hold(self._viewer):
                await exchange.relay(operation, parameters, self._viewer, write)
            ending = start + b'"complete"}'
        except asyncio.CancelledError:
            exchange.abandon()
            raise
        except Exception as error:
            ending = start + b'"error","payload":%b}' % orjson.dumps(error_entries(exchange.fail(error)))
        finally:
            exchange.finish()
        if self._wanted.get(operation_id) is task:
            del self._wanted[operation_id]
            await self._socket.write([ending])
        self._mutations.discard(task)
