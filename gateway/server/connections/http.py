"""An HTTP connection."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gateway.server.connections.bounded import MAX_UNAUTHENTICATED_BYTES, BoundedConnection

MAX_PIPELINED_REQUESTS = 100


class _JoinedWrites:
    """One reply's transport. It sends the head with the body, where uvicorn makes a system call for each."""

    __slots__ = ("_head", "_is_first", "_loop", "_transport")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._is_first = True
        self._head = b""

    def write(self, data: bytes) -> None:
        if self._is_first:
            self._is_first, self._head = False, data
            self._loop.call_soon(self._flush)
        elif not self._transport.is_closing():
            self._transport.writelines((self._head, data))
            self._head = b""

    def _flush(self) -> None:
        if self._head:
            self.write(b"")

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._flush()
        self._transport.close()


class HttpConnection(BoundedConnection, HttpToolsProtocol):
    """Limits the size of headers, the number of pipelined requests, and the time that a request takes to arrive."""

    _header_bytes = 0
    url = b""
    _is_arriving = True
    _deadline: asyncio.TimerHandle | None = None
    _answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        # uvicorn tells only `cycle` of a hang-up. With pipelining, that is the newest request and not the running one.
        self.cycle = self._answering or self.cycle
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_UNAUTHENTICATED_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {MAX_UNAUTHENTICATED_BYTES} bytes.")
        elif len(self.pipeline) > MAX_PIPELINED_REQUESTS:
            self.pipeline.clear()
            self.transport.close()
        # Any byte cancels uvicorn's idle timer, so ours takes over. A request that came in one piece needs none.
        elif self._is_arriving or (self.cycle is not None and self.cycle.response_complete):
            self._start_deadline()

    def send_400_response(self, msg: str) -> None:
        # httptools cannot parse an address this long, and uvicorn would say only that the request is invalid.
        if len(self.url) >= MAX_UNAUTHENTICATED_BYTES:
            msg = f"The request's address is over {MAX_UNAUTHENTICATED_BYTES - 1} bytes. Send a long query by POST."
        super().send_400_response(msg)

    def on_message_begin(self) -> None:
        self._is_arriving = True
        self._cancel_deadline()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        if cycle.scope["method"] == "POST" or b"query=" in cycle.scope["query_string"]:
            cycle.transport = _JoinedWrites(self.transport, self.loop)  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_arriving = False
        self._cancel_deadline()
        super().on_message_complete()

    def handle_websocket_upgrade(self) -> None:
        # The transport is about to belong to another protocol: no timer of this one may close it.
        self.cycle = None  # type: ignore[assignment]
        super().handle_websocket_upgrade()

    def shutdown(self) -> None:
        self._shorten_write_timeout()
        super().shutdown()

    def _start_deadline(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.call_later(self.limits.request_timeout_seconds, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
