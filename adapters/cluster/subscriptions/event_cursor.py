"""An event's cursor: for each cluster, a time before which the subscriber has been told of every end."""

import base64
import math
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from adapters.cluster.commands.cluster_clock import ClusterClock
from adapters.cluster.concurrency.clock import REPLICA_SKEW_SECONDS
from adapters.model.problem import bad_input

MAX_CHARACTERS = 100_000
ROUNDING_SECONDS = 2
"""Schedulers give an end in whole seconds, and a cluster's clock is read no better."""

_Seconds = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """One moment by two clocks."""

    wall: _Seconds
    cluster: _Seconds | None = None
    """None if the cluster's clock had not been read."""

    @classmethod
    def at(cls, cluster_time: float, clock: ClusterClock) -> "Mark":
        seconds = max(math.floor(cluster_time), 0)
        return cls(max(round(seconds - clock.offset()), 0), seconds)

    def cluster_time(self, clock: ClusterClock) -> float:
        """If the clocks have moved apart since, nothing tells which was set. The earlier time only repeats ends."""
        by_wall = self.wall + clock.offset()
        if self.cluster is None:
            return min(by_wall, clock.now()) - REPLICA_SKEW_SECONDS
        return min(self.cluster if by_wall > self.cluster - ROUNDING_SECONDS else by_wall, clock.now())


class _Written(msgspec.Struct, frozen=True, array_like=True):
    """The released format. Another gets the next version."""

    version: Literal[1]
    made_at: _Seconds
    marks: dict[str, Mark]


@dataclass(slots=True)
class EventCursor:
    made_at: int
    """By the wall clock. It stands for each cluster that has no mark, such as one that was added since."""
    marks: dict[str, Mark]

    def mark(self, cluster: str) -> Mark:
        return self.marks.get(cluster) or Mark(self.made_at)

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(_Written(1, self.made_at, self.marks))).decode()

    @classmethod
    def decode(cls, text: str) -> "EventCursor":
        try:
            if len(text) > MAX_CHARACTERS:
                raise ValueError
            written = msgspec.json.decode(base64.b64decode(text, b"-_", validate=True), type=_Written)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise bad_input("after", "`after` is not an event's cursor. Pass a `JobEvent.cursor` unchanged.") from None
        return cls(written.made_at, written.marks)
