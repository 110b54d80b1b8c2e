"""The limits that HTTP and WebSocket connections share."""

import asyncio
from typing import ClassVar

from gateway.settings.models import Limits

MAX_UNAUTHENTICATED_BYTES = 64 << 10
"""What a client may send before its token is seen: a request's headers, or a socket's first messages."""
STOPPING_WRITE_SECONDS = 1


class BoundedConnection(asyncio.Protocol):
    """Aborts the connection of a client that has stopped reading. Closing it would wait for the buffer to drain."""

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

    def _shorten_write_timeout(self) -> None:
        self._is_stopping = True
        self._watch_writes()

    def _watch_writes(self, unsent_before: int | None = None) -> None:
        self._stop_watching()
        unsent = self.transport.get_write_buffer_size()
        if unsent and unsent == unsent_before:
            self.transport.abort()
        elif unsent or self._is_stopping:
            seconds = STOPPING_WRITE_SECONDS if self._is_stopping else self.limits.write_timeout_seconds
            self._write_watch = asyncio.get_running_loop().call_later(seconds, self._watch_writes, unsent)

    def _stop_watching(self) -> None:
        if self._write_watch:
            self._write_watch.cancel()
            self._write_watch = None


def with_limits(limits: Limits, connection: type[BoundedConnection]) -> type[BoundedConnection]:
    """A subclass that carries the limits, since uvicorn makes the connections and passes them nothing of ours."""
    return type(connection.__name__, (connection,), {"limits": limits})
