"""Short pauses that let other requests go on."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Sized
from typing import TypeVar

T = TypeVar("T")

ITEMS_A_STEP = 500
QUIET_SECONDS = 0.02
MOST_WAITS = 25


async def with_pauses(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with other requests served after every few hundred. For loops over shared state."""
    for count, item in enumerate(items, 1):
        yield item
        if not count % ITEMS_A_STEP:
            await asyncio.sleep(0)


async def wait_while_growing(batch: Sized, most: float = math.inf) -> None:
    """Waits for as long as others keep adding to the batch, so that those who ask at about one time share a read."""
    for _ in range(MOST_WAITS):
        if (size := len(batch)) >= most:
            return
        await asyncio.sleep(QUIET_SECONDS)
        if len(batch) == size:
            return
