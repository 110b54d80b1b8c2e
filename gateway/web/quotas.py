"""Limits on each viewer's requests, subscriptions and WebSockets."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from adapters.cluster.store import Store
from adapters.model.viewer import Viewer
from gateway.common.refusals import past_limit
from gateway.settings.models import Limits

BURST_SECONDS = 2
RETRY_SECONDS = 5


class RequestRate:
    """Limits each viewer's requests a second. The count is in the store, so that replicas share it."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self._per_second = limits.requests_per_second
        self._burst = limits.request_burst or math.ceil(BURST_SECONDS * self._per_second)
        # A bucket holds the time at which it is full again, which would mean another count under other limits.
        self._bucket = f"requests:{self._per_second:g}:{self._burst}:"

    async def admit(self, viewer: Viewer) -> None:
        if wait := await self._store.take_token(self._bucket + viewer.identity, self._per_second, self._burst):
            what = f"This viewer has passed {self._per_second:g} requests a second"
            raise past_limit(HTTPStatus.TOO_MANY_REQUESTS, what, "requests_per_second", "Slow down", math.ceil(wait))


class Slots:
    """Limits how many of one thing, such as WebSockets, each viewer has open. `key` names the limit's setting."""

    def __init__(self, things: str, key: str, limits: Limits) -> None:
        self._things, self._key = things, key
        self.set_limits(limits)
        self._held: Counter[str] = Counter()

    def set_limits(self, limits: Limits) -> None:
        """What is open already stays so."""
        self._limit: int = getattr(limits, self._key)

    def total(self) -> int:
        return self._held.total()

    @contextmanager
    def hold(self, viewer: Viewer) -> Iterator[None]:
        identity = viewer.identity
        if self._held[identity] >= self._limit:
            what = f"This viewer already has {self._limit} {self._things} open"
            raise past_limit(HTTPStatus.TOO_MANY_REQUESTS, what, self._key, "Close one", RETRY_SECONDS)
        self._held[identity] += 1
        try:
            yield
        finally:
            self._held[identity] -= 1
            if not self._held[identity]:
                del self._held[identity]
