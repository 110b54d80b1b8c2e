"""Ends a stream of events when the restricted clusters that its viewer sees are not those that it began with."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from adapters.cluster.admission import Admission, look_up
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.subscriptions.job_events import Batch
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Viewer

CHECK_SECONDS = 5

_CHANGED = Problem(
    ProblemCode.FORBIDDEN,
    "The clusters that this viewer may use have changed. Subscribe again, with the last cursor if you have one.",
    retry_after_seconds=1,
)


class Guard:
    def __init__(self, restricted: Mapping[str, Admission], viewer: Viewer) -> None:
        """`restricted` has, by id, those that the subscription asks for, whether or not the viewer sees them."""
        self._restricted, self._viewer = restricted, viewer
        self._followed = self._seen()

    def _seen(self) -> list[bool]:
        return [each.standing(self._viewer).sees_name for each in self._restricted.values()]

    async def _until_changed(self) -> None:
        while self._seen() == self._followed:
            await asyncio.sleep(CHECK_SECONDS)
            await look_up(self._restricted.values(), self._viewer)

    async def over(self, batches: AsyncGenerator[Batch, None]) -> AsyncGenerator[Batch, None]:
        tasks = BackgroundTasks(keeps_context=True)
        async with aclosing(batches):
            try:
                changed = tasks.start(self._until_changed())
                while True:
                    step = tasks.start(_next(batches))
                    await asyncio.wait([step, changed], return_when=asyncio.FIRST_COMPLETED)
                    if changed.done() or self._seen() != self._followed:
                        raise ProblemError(_CHANGED)
                    if (batch := step.result()) is None:
                        return
                    # A cluster that is down ends no stream, but none of its jobs passes on an answer that is too old.
                    for name in self._restricted.keys() & {event.job.cluster for event in batch.events if event.job}:
                        await self._restricted[name].require(self._viewer)
                    yield batch
            finally:
                await tasks.cancel()


async def _next(batches: AsyncGenerator[Batch, None]) -> Batch | None:
    return await anext(batches, None)
