"""Keeps hundreds of webhooks that hear of the same end from holding up clients' requests."""

import asyncio

STORE_AT_ONCE = 4
TRIES_A_PASS = 4


class WebhookTurns:
    """All webhooks share it. None has a turn while it waits for its receiver or a cluster."""

    def __init__(self) -> None:
        self.store = asyncio.Semaphore(STORE_AT_ONCE)
        """SQLite has one thread, and Redis a few connections, for which requests and the lease wait too."""
        self._trying = asyncio.Semaphore(TRIES_A_PASS)

    async def before_a_try(self) -> None:
        """Lets only a few tries begin in each pass of the event loop, which keeps the passes short."""
        async with self._trying:
            await asyncio.sleep(0)
