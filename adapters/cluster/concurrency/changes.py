"""Tells long-lived work that the settings have been reloaded."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Changes:
    def __init__(self) -> None:
        self.count = 0
        self._callbacks: dict[object, Callable[[], object]] = {}

    def announce(self) -> None:
        self.count += 1
        for callback in list(self._callbacks.values()):
            callback()

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Has the callback called at each change, while the block runs."""
        self._callbacks[key := object()] = callback
        try:
            yield
        finally:
            del self._callbacks[key]

    async def next(self) -> None:
        changed = asyncio.Event()
        with self.calling(changed.set):
            await changed.wait()
