"""A cache of totals over live lists, since many viewers ask for the same ones between two listings."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Sized
from typing import TypeVar, cast
from weakref import WeakValueDictionary

from adapters.cluster.concurrency.allowance import counted_work

Rows = TypeVar("Rows", bound=Sized)

MAX_CACHED_ROWS = 50_000
KEY_ROWS = 20
"""What an answer counts as, beside its own rows."""


class TotalsCache:
    """The least recently used go first. A key must name the selections by `serial`, so no answer is ever stale."""

    def __init__(self) -> None:
        self._answers: OrderedDict[Hashable, Sized] = OrderedDict()
        self._rows = 0
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: Hashable, values: int, work: Callable[[], Awaitable[Rows]]) -> Rows:
        """Those who ask together share the work. It counts as `values`, unless the answer is there already."""
        if key not in self._answers:
            lock = self._locks.setdefault(key, asyncio.Lock())
            async with counted_work(values), lock:
                if key not in self._answers:
                    self._keep(key, answer := await work())
                    return answer
        self._answers.move_to_end(key)
        return cast(Rows, self._answers[key])

    def _keep(self, key: Hashable, answer: Sized) -> None:
        if KEY_ROWS + len(answer) <= MAX_CACHED_ROWS:
            self._answers[key] = answer
            self._rows += KEY_ROWS + len(answer)
        while self._rows > MAX_CACHED_ROWS:
            self._rows -= KEY_ROWS + len(self._answers.popitem(last=False)[1])
