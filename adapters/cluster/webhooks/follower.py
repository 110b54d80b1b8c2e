"""Turns one webhook's job events into deliveries."""

import asyncio
import hashlib
import logging
from contextlib import aclosing, suppress

from msgspec import structs

from adapters.cluster.admission import gone
from adapters.cluster.archive.rows import without_surrogates
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.internal_errors import as_problem
from adapters.cluster.jobs.arrays import restarts, without_tasks
from adapters.cluster.jobs.visibility import public
from adapters.cluster.lists.paging import Source
from adapters.cluster.store.webhooks import Delivery, Webhook
from adapters.cluster.subscriptions.event_cursor import ROUNDING_SECONDS
from adapters.cluster.subscriptions.job_events import Batch, Event, EventKind
from adapters.cluster.webhooks.outbox import Outbox
from adapters.cluster.webhooks.queries import Queries
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Viewer

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
CURSOR_SECONDS = 30
"""With nothing to deliver, the cursor is stored no more often than this."""
RECENT_SECONDS = 300
"""A job that is found in a state when following begins is told if it was submitted or started this recently."""
ROW_COST = 20

_INTERRUPTIONS = {JobState.HELD, JobState.SUSPENDED, JobState.BLOCKED, JobState.UNKNOWN}
_LOSSES = {ProblemCode.UNSUPPORTED, ProblemCode.LIMIT_EXCEEDED, ProblemCode.UNREADABLE_OUTPUT}


def delivery_id(webhook_id: str, job: Job, previous_state: JobState | None) -> str:
    """The same whenever one run of a job is seen to reach one state, whether by the queue or by the archive.

    It leaves out the time of the end, on which those two may differ.
    """
    # Only a hold or the like brings one run to the same state twice, and no such change is ever seen again.
    may_recur = previous_state and job.state is not JobState.FINISHED and {job.state, previous_state} & _INTERRUPTIONS
    run = int(job.submitted_at or 0), restarts(job)
    facts = webhook_id, job.id, *run, job.state.name, job.observed_at if may_recur else None
    return f"msg_{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}"


def _storable(job: Job) -> Job:
    """What other users may not see can quote the script: an LSF job with no name of its own is named by all of it."""
    return without_surrogates(structs.replace(public(without_tasks(job) if job.tasks else job), record=None))


class Follower:
    def __init__(self, webhook: Webhook, viewer: Viewer, outbox: Outbox, queries: Queries, clock: Clock) -> None:
        self._webhook, self._viewer, self._outbox, self._queries, self._clock = webhook, viewer, outbox, queries, clock
        self._outages: dict[str, Problem] = {}
        self._stored_at = clock.monotonic()

    async def run(self) -> None:
        """After any failure it goes on from the stored cursor, so no end is lost."""
        pause = FIRST_PAUSE_SECONDS
        while True:
            began = self._clock.monotonic()
            try:
                await self._follow()
            except Exception as error:
                problem = as_problem(error, self._webhook.id)
                if problem != self._outbox.health.obstacle:
                    log.warning("Webhook %s cannot follow its jobs for now: %s", self._webhook.id, problem.message)
                    with suppress(ProblemError):
                        await self._outbox.settle(obstacle=problem)
            pause = FIRST_PAUSE_SECONDS if self._clock.monotonic() - began > LONGEST_PAUSE_SECONDS else pause
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _follow(self) -> None:
        self._outages = {}
        since = max(self._webhook.created_at, self._clock.wall() - RECENT_SECONDS) - ROUNDING_SECONDS
        async with aclosing(self._queries.events(self._webhook, self._viewer, self._outbox.cursor)) as batches:
            async for batch in batches:
                for source in [event.source for event in batch.events if event.source]:
                    await self._note(source)
                if (obstacle := next(iter(self._outages.values()), None)) != self._outbox.health.obstacle:
                    await self._outbox.settle(obstacle=obstacle)
                await self._queue(batch, since)

    async def _note(self, source: Source) -> None:
        # A cluster that a reload has removed is no obstacle to a webhook for all clusters.
        if source.problem is None or source.problem == gone(source.cluster):
            self._outages.pop(source.cluster, None)
        elif source.problem.code in _LOSSES:
            await self._outbox.settle(loss=source.problem)
        else:
            self._outages[source.cluster] = source.problem

    def _is_news(self, event: Event, job: Job, since: float) -> bool:
        if job.state not in self._webhook.states:
            return False
        if event.kind is EventKind.CURRENT:
            return (job.started_at or job.submitted_at or 0) >= since
        is_entered = job.state is JobState.FINISHED or job.state is not event.previous_state
        return event.kind is EventKind.CHANGED and is_entered

    async def _queue(self, batch: Batch, since: float) -> None:
        found = [
            (each.job, each.previous_state)
            for each in batch.events
            if each.job and self._is_news(each, each.job, since)
        ]
        if not found and self._clock.monotonic() - self._stored_at < CURSOR_SECONDS:
            return
        now = self._clock.wall()

        def delivery(job: Job, was: JobState | None) -> Delivery:
            named = delivery_id(self._webhook.id, job, was)
            return Delivery(id=named, job=_storable(job), previous_state=was, queued_at=now, due_at=now)

        cost = sum(ROW_COST + len(job.tasks or ()) for job, _ in found)
        news = await maybe_in_thread(cost, lambda: [(delivery(job, was), job) for job, was in found])
        await self._outbox.queue(news, batch.cursor or self._outbox.cursor)
        self._stored_at = self._clock.monotonic()
