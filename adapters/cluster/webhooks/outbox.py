"""One webhook's pending deliveries and health, as its follower and its sender share them."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice

from msgspec import structs

from adapters.cluster.store.webhooks import Delivery, StoredWebhook, WebhookStore
from adapters.cluster.webhooks.turns import WebhookTurns
from adapters.model.job import Job

MAX_WHOLE_JOBS = 1000
IDLE_SECONDS = 30.0
"""The longest wait between two looks at the store, where the replica that sent before may still have written."""


class Outbox:
    def __init__(self, store: WebhookStore, stored: StoredWebhook, max_pending: int, turns: WebhookTurns) -> None:
        self.cursor, self.health, self.pending = stored.cursor, stored.health, stored.pending
        self.whole_jobs: dict[str, Job] = {}
        """By delivery, the job with all that is not stored. It spares a first try a command."""
        self._store, self._id, self._max_pending = store, stored.webhook.id, max_pending
        self._queued, self._settled = asyncio.Event(), asyncio.Event()
        self._writing, self._turns = asyncio.Lock(), turns

    async def queue(self, news: Sequence[tuple[Delivery, Job]], cursor: str) -> None:
        """Waits while the outbox is full. The cursor is stored with the last of the deliveries."""
        while True:
            while news and self.pending >= self._max_pending:
                self._settled.clear()
                await self._settled.wait()
            room = max(self._max_pending - self.pending, 0)
            some, news = news[:room], news[room:]
            self.whole_jobs.update((delivery.id, job) for delivery, job in some)
            for oldest in list(islice(self.whole_jobs, max(len(self.whole_jobs) - MAX_WHOLE_JOBS, 0))):
                del self.whole_jobs[oldest]
            reached = self.cursor if news else cursor
            async with self._writing, self._turns.store:
                self.pending = await self._store.queue(self._id, [delivery for delivery, _ in some], reached)
            self.cursor = reached
            self._queued.set()
            if not news:
                return

    async def earliest(self, count: int) -> list[Delivery]:
        self._queued.clear()
        async with self._writing, self._turns.store:
            found = await self._store.earliest(self._id, count)
            if len(found) < min(count, self.pending):
                self.pending = len(found)
                self._settled.set()
        return found

    async def wait(self, seconds: float) -> None:
        """Returns early if something has been queued since `earliest` was last called."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, IDLE_SECONDS)):
                await self._queued.wait()

    async def settle(self, done: Collection[str] = (), postponed: Sequence[Delivery] = (), **health: object) -> None:
        """`health` has the fields of `Health` that change. They hold in memory even if the store fails."""
        self.health = structs.replace(self.health, **health)
        async with self._writing, self._turns.store:
            self.pending = await self._store.settle(self._id, self.health, done, postponed)
        self._settled.set()
