"""Background tasks that end with the gateway."""

import asyncio
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from adapters.model.problem import ProblemError

log = logging.getLogger(__name__)

T = TypeVar("T")


class BackgroundTasks:
    """Work that outlives the request which began it, and ends with the gateway."""

    def __init__(self, *, keeps_context: bool = False) -> None:
        """`keeps_context` is for one request's own work, whose log lines should carry that request's id."""
        self._keeps_context = keeps_context
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T], *, keeps_context: bool = False) -> asyncio.Task[T]:
        task = asyncio.create_task(work, context=None if keeps_context or self._keeps_context else Context())
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, ProblemError):
            log.error("Background work failed", exc_info=error)

    async def finish_present(self) -> None:
        """Waits for the work that is running now, and not for what starts later."""
        if self._running:
            await asyncio.wait(self._running)

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        # A request that is itself being stopped may still start a read.
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)
