"""uvicorn's connections, with the bounds that it lacks, and a way to write many WebSocket messages at once."""

import asyncio
import struct
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from gateway.settings.tables import Limits

SEND_TEXTS = "websocket.hpcql.send_texts"
"""An ASGI message whose `texts`, a list of UTF-8 bytes, go out as one frame each and in one system call."""
TRUST = "websocket.hpcql.trust"
"""An ASGI message: the client has signed in, so MAX_STRANGER_BYTES no longer applies."""

MAX_STRANGER_BYTES = 64 << 10
"""What a client may send before its token is seen: a request's headers, or a socket's first messages."""
LAST_WRITE_SECONDS = 1

_FINAL_TEXT = 0x81
_SHORT, _MEDIUM, _LONG = (struct.Struct(layout).pack for layout in ("!BB", "!BBH", "!BBQ"))


def text_frames(texts: list[bytes]) -> bytes:
    """RFC 6455, section 5.2. A server masks nothing, and no extension is agreed, so a frame is a length and a text."""
    pieces = []
    for text in texts:
        size = len(text)
        if size < 126:
            pieces.append(_SHORT(_FINAL_TEXT, size))
        else:
            pieces.append(_MEDIUM(_FINAL_TEXT, 126, size) if size < 65536 else _LONG(_FINAL_TEXT, 127, size))
        pieces.append(text)
    return b"".join(pieces)


class _Watched(asyncio.Protocol):
    """Cuts off a client that has stopped reading. Closing would not: that waits for the buffer to drain."""

    limits: ClassVar[Limits]
    transport: asyncio.Transport
    _is_stopping = False
    _write_watch: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_writes()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_watching()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        super().connection_lost(exc)

    def _hurry(self) -> None:
        self._is_stopping = True
        self._watch_writes()

    def _watch_writes(self, unsent_before: int | None = None) -> None:
        self._stop_watching()
        unsent = self.transport.get_write_buffer_size()
        if unsent and unsent == unsent_before:
            self.transport.abort()
        elif unsent or self._is_stopping:
            patience = LAST_WRITE_SECONDS if self._is_stopping else self.limits.write_timeout_seconds
            self._write_watch = asyncio.get_running_loop().call_later(patience, self._watch_writes, unsent)

    def _stop_watching(self) -> None:
        if self._write_watch:
            self._write_watch.cancel()
            self._write_watch = None


class HttpConnection(_Watched, HttpToolsProtocol):
    """httptools takes headers of any size, and uvicorn waits for the rest of a request for ever."""

    _header_bytes = 0
    _is_arriving = True
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_STRANGER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {MAX_STRANGER_BYTES} bytes.")
        # A request that comes in one piece, as most do, costs no timer. Any byte cancels uvicorn's idle timer.
        elif self._is_arriving or (self.cycle is not None and self.cycle.response_complete):
            self._start_deadline()

    def on_message_begin(self) -> None:
        self._is_arriving = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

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
        self._hurry()
        super().shutdown()

    def _start_deadline(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.call_later(self.limits.request_timeout_seconds, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None


class SocketConnection(_Watched, WebSocketsSansIOProtocol):
    _is_trusted = False
    _stranger_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.close_timeout = LAST_WRITE_SECONDS

    def data_received(self, data: bytes) -> None:
        if self.handshake_initiated and not self._is_trusted:
            self._stranger_bytes += len(data)
            if self._stranger_bytes > MAX_STRANGER_BYTES:
                self.conn.fail(CloseCode.MESSAGE_TOO_BIG, f"Over {MAX_STRANGER_BYTES} bytes came before signing in.")
                self.transport.write(b"".join(self.conn.data_to_send()))
                self.close_sent = True
                self.transport.close()
                return
        super().data_received(data)

    def shutdown(self) -> None:
        self._hurry()
        # A session closes its own socket, once its mutations have been answered.
        if not self._is_trusted:
            super().shutdown()

    async def send(self, message: Any) -> None:
        kind = message["type"]
        if kind == TRUST:
            self._is_trusted = True
            return
        if kind in (SEND_TEXTS, "websocket.close"):
            await self.writable.wait()
            if self.close_sent or self.transport.is_closing():
                raise ClientDisconnected
        if kind == SEND_TEXTS:
            self.transport.write(text_frames(message["texts"]))
        else:
            await super().send(message)


def within(limits: Limits, connection: type[_Watched]) -> type[asyncio.Protocol]:
    """uvicorn takes a class, and passes it nothing of ours."""
    return type(connection.__name__, (connection,), {"limits": limits})
