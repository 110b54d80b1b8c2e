"""The gateway's two clocks, and the times of a read by both."""

import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

REPLICA_SKEW_SECONDS = 60
"""How far the wall clocks of two replicas are taken to differ at most."""


class Clock:
    """Ages and order go by the monotonic time. The wall time can step, so it is only for what is shown or stored."""

    def monotonic(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        return time.time()


@dataclass(frozen=True, slots=True)
class ReadTime:
    """When a read began and ended by the monotonic clock, and the wall time of its end."""

    began: float
    ended: float
    observed_at: float


@dataclass(frozen=True, slots=True)
class Timed(Generic[T]):
    value: T
    time: ReadTime


async def timed(read: Awaitable[T], clock: Clock) -> Timed[T]:
    began = clock.monotonic()
    value = await read
    return Timed(value, ReadTime(began, clock.monotonic(), clock.wall()))
