"""Sends one webhook's deliveries, and decides when each is tried again."""

import asyncio
import logging
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from msgspec import structs

from adapters.cluster.admission import Standing
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.internal_errors import internal
from adapters.cluster.routing import Clusters
from adapters.cluster.store.webhooks import Delivery, Webhook
from adapters.cluster.webhooks.outbox import Outbox
from adapters.cluster.webhooks.queries import Queries
from adapters.cluster.webhooks.receiver import Receiver
from adapters.cluster.webhooks.turns import WebhookTurns
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.units import DAY_SECONDS
from adapters.model.viewer import Viewer

log = logging.getLogger(__name__)

AT_ONCE = 8
TRYING_SECONDS = 3 * DAY_SECONDS
LONGEST_DELIVERY_PAUSE = 3600
LONGEST_RECEIVER_PAUSE = 60
"""Short, since the receiver may be refusing just one delivery, and the others wait this long too."""
STORE_PAUSE_SECONDS = 1.0


def pause_after(failures: int, first: float, longest: float) -> float:
    return min(first * 2.0 ** min(failures - 1, 30), longest)


@dataclass(slots=True)
class Sender:
    webhook: Webhook
    viewer: Viewer
    outbox: Outbox
    receiver: Receiver
    queries: Queries
    clusters: Clusters
    turns: WebhookTurns
    retry_seconds: float
    results: Counter[str]
    clock: Clock

    async def run(self) -> None:
        while True:
            try:
                await self._step()
            except ProblemError:
                await asyncio.sleep(STORE_PAUSE_SECONDS)

    async def _step(self) -> None:
        some, health, now = await self.outbox.earliest(AT_ONCE), self.outbox.health, self.clock.wall()
        # A delivery that ran out of time while the gateway was off still gets a try, unless the receiver is failing.
        if health.failures and (late := [each for each in some if now - each.queued_at > TRYING_SECONDS]):
            await self._give_up(late)
        elif (wait := max(some[0].due_at if some else math.inf, health.paused_until) - now) > 0:
            # httpx closes an idle connection only when it is asked for another.
            await self.receiver.aclose()
            await self.outbox.wait(wait)
        else:
            await self._send([each for each in some if each.due_at <= now][: 1 if health.failures else AT_ONCE])

    async def _give_up(self, late: list[Delivery]) -> None:
        message = "Some deliveries were dropped, since the receiver took none of them in three days. Ask `jobHistory`."
        loss = Problem(ProblemCode.DELIVERY_FAILED, message)
        if self.outbox.health.loss != loss:
            log.warning("Webhook %s: %s", self.webhook.id, message)
        await self.outbox.settle([each.id for each in late], loss=loss)
        self.results["dropped"] += len(late)

    def _redact(self, job: Job) -> Job | None:
        """The job as the webhook's maker may see it now, which may be less than when it was queued."""
        if (cluster := self.clusters.get(job.cluster)) is None:
            return job
        is_refused = cluster.admission.standing(self.viewer) is Standing.REFUSED
        return None if is_refused else cluster.access.visibility(self.viewer).redact(job)

    async def _send(self, due: list[Delivery]) -> None:
        await self.clusters.look_up(self.viewer, lambda: {each.job.cluster for each in due})
        seen = {each.id: self._redact(each.job) for each in due}
        tried = [structs.replace(each, job=job) for each in due if (job := seen[each.id])]
        problems = await asyncio.gather(*map(self._try, tried))
        failed = {each.id: problem for each, problem in zip(tried, problems, strict=True) if problem}
        self.results.update(delivered=len(tried) - len(failed), failed=len(failed), dropped=len(due) - len(tried))
        now, health = self.clock.wall(), {}
        if tried:
            health = self._health_after(list(failed.values()), has_delivered=len(failed) < len(tried), now=now)
        postponed = [
            structs.replace(
                each,
                tries=each.tries + 1,
                due_at=now + pause_after(each.tries + 1, self.retry_seconds, LONGEST_DELIVERY_PAUSE),
            )
            for each in due
            if each.id in failed
        ]
        # While the store can be read and not written, as on a full disk, going on would send these again and again.
        while True:
            with suppress(ProblemError):
                return await self.outbox.settle([each.id for each in due if each.id not in failed], postponed, **health)
            await asyncio.sleep(STORE_PAUSE_SECONDS)

    def _health_after(self, problems: list[Problem], *, has_delivered: bool, now: float) -> dict[str, object]:
        before = self.outbox.health
        failures = 0 if has_delivered else before.failures + 1
        own = pause_after(failures, self.retry_seconds, LONGEST_RECEIVER_PAUSE) if failures else 0
        asked = min(max((each.retry_after_seconds or 0 for each in problems), default=0), LONGEST_DELIVERY_PAUSE)
        pause = max(own, asked)
        if failures == 1:
            log.warning("Webhook %s is failing, and is tried again: %s", self.webhook.id, problems[0].message)
        elif before.failures and not failures:
            log.info("Webhook %s is delivering again.", self.webhook.id)
        return {
            "last_delivered_at": now if has_delivered else before.last_delivered_at,
            "failures": failures,
            "paused_until": now + pause if pause else 0,
            "failure": structs.replace(problems[0], retry_after_seconds=math.ceil(pause)) if problems else None,
        }

    async def _try(self, delivery: Delivery) -> Problem | None:
        if (cluster := delivery.job.cluster) not in self.clusters:
            message = f"The gateway now has no cluster `{cluster}`, so its jobs are not sent. Ask the administrator."
            return Problem(ProblemCode.DELIVERY_FAILED, message)
        if self.clusters[cluster].admission.standing(self.viewer) is not Standing.ADMITTED:
            message = "A cluster could not say whether the webhook's maker may still use it, so its jobs wait."
            return Problem(ProblemCode.CLUSTER_UNREACHABLE, message)
        await self.turns.before_a_try()
        if whole := self.outbox.whole_jobs.pop(delivery.id, None):
            delivery = structs.replace(delivery, job=whole)
        try:
            body = await self.queries.body(self.webhook, self.viewer, delivery, is_whole=whole is not None)
            return await self.receiver.post(delivery.id, body, self.clock.wall())
        except Exception as error:
            return internal(error, delivery.id)
