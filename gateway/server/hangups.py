"""SIGHUP for a gateway that has a settings file: it reloads, unless the signal came from a terminal that closed."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from types import FrameType

TERMINAL_POLL_SECONDS = 0.5
SAME_MOMENT_SECONDS = 2
"""A terminal sends its SIGHUP within this time of closing. A later one is an administrator's, after `disown`."""


class Hangups:
    """Takes SIGHUP from when it is made. One that comes during start-up is acted on once the gateway serves."""

    def __init__(self) -> None:
        is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        self._terminal = None if is_under_nohup else next(filter(os.isatty, range(3)), None)
        self._came_at = -math.inf
        self._is_pending = False
        self._wake: Callable[[], object] = lambda: None
        signal.signal(signal.SIGHUP, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._came_at, self._is_pending = time.monotonic(), True
        self._wake()

    async def serve(self, reload: Callable[[], Awaitable[None]]) -> None:
        """Runs until it is cancelled. All the signals that come during one reload cause one more."""
        loop, came = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(came.set)
        watch = asyncio.create_task(self._stop_with_terminal())
        try:
            while True:
                came.clear()
                if self._is_pending:
                    self._is_pending = False
                    await reload()
                else:
                    await came.wait()
        finally:
            self._wake = lambda: None
            watch.cancel()

    async def _stop_with_terminal(self) -> None:
        if self._terminal is None:
            return
        open_at = -math.inf
        while os.isatty(self._terminal):
            open_at = time.monotonic()
            await asyncio.sleep(TERMINAL_POLL_SECONDS)
        await asyncio.sleep(SAME_MOMENT_SECONDS)
        if self._came_at > open_at - SAME_MOMENT_SECONDS:
            signal.raise_signal(signal.SIGTERM)

    def close(self) -> None:
        """Python puts the default handlers back as it exits, and a late SIGHUP would then look like a crash."""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
