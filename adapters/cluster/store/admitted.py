"""Remembers whom a restricted cluster has admitted, for when it cannot be asked after a restart."""

import asyncio
import math
from contextlib import suppress

from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.store.protocol import Store
from adapters.model.problem import ProblemError

REFRESH_SECONDS = 60
RETRY_SECONDS = 2


class AdmittedUsers:
    """It lets nobody in. It only says who may be told that the cluster exists, and has failed."""

    def __init__(self, cluster_id: str, store: Store, tasks: BackgroundTasks, clock: Clock) -> None:
        self._cluster_id, self._store, self._tasks, self._clock = cluster_id, store, tasks, clock
        self._users: set[str] = set()
        self._due_at = -math.inf
        self._first_read: asyncio.Task[None] | None = None

    def __contains__(self, user: str) -> bool:
        return user in self._users

    def refresh(self) -> asyncio.Task[None]:
        """Starts to read the store if that is due, since replicas write there too. Returns the first such read."""
        if self._first_read is None or self._clock.monotonic() >= self._due_at:
            self._due_at = self._clock.monotonic() + REFRESH_SECONDS
            read = self._tasks.start(self._read())
            self._first_read = self._first_read or read
        return self._first_read

    async def _read(self) -> None:
        try:
            self._users = await self._store.admitted_users(self._cluster_id)
        except ProblemError:
            self._due_at = self._clock.monotonic() + RETRY_SECONDS

    def note(self, user: str, *, is_admitted: bool) -> None:
        if (user in self._users) != is_admitted:
            (self._users.add if is_admitted else self._users.discard)(user)
            self._tasks.start(self._write(user, is_admitted))

    async def _write(self, user: str, is_admitted: bool) -> None:
        # After the next read, `note` finds that the store differs, and writes again.
        with suppress(ProblemError):
            await self._store.set_admitted(self._cluster_id, user, is_admitted=is_admitted)
