"""Runs on each replica: ends the webhooks that are over, and sends for all others while it holds the lease."""

import asyncio
import logging
import math
import secrets
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.routing import Clusters
from adapters.cluster.store.webhooks import Webhook, WebhookStore
from adapters.cluster.webhooks.follower import Follower
from adapters.cluster.webhooks.outbox import Outbox
from adapters.cluster.webhooks.queries import Queries
from adapters.cluster.webhooks.receiver import Receiver
from adapters.cluster.webhooks.sender import TRYING_SECONDS, Sender
from adapters.cluster.webhooks.settings import WebhookSettings
from adapters.cluster.webhooks.turns import WebhookTurns
from adapters.cluster.writes import audit
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Scope, Viewer

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
LEASE_SECONDS = 10.0
"""How long a sender that was killed holds up the others."""

ViewerNow = Callable[[Viewer], Viewer | None]
"""What an earlier sign-in stands for under the present settings, or None if it is withdrawn."""

_WITHDRAWN = Problem(
    ProblemCode.UNAUTHENTICATED,
    "The token that made this webhook is withdrawn, so nothing is sent, and the webhook is removed after three days. "
    "If that is a mistake, put the token back in the settings of every replica.",
)


@dataclass(frozen=True, slots=True)
class WebhookStatistics:
    """Of the webhooks that this replica sends for."""

    results: dict[str, int]
    count: int
    failing: int
    pending: int


def _maker(webhook: Webhook, viewer_now: ViewerNow) -> Viewer | None:
    return now if (now := viewer_now(webhook.maker)) and now.can(Scope.READ) else None


class Dispatcher:
    def __init__(self, settings: WebhookSettings, store: WebhookStore, clusters: Clusters, clock: Clock) -> None:
        """Raises ValueError if `ca_file` cannot be read."""
        self.results: Counter[str] = Counter(delivered=0, failed=0, dropped=0)
        self.outboxes: dict[str, Outbox] = {}
        """Of the webhooks that this replica sends for."""
        self._settings, self._store, self._clusters, self._clock = settings, store, clusters, clock
        self._name = secrets.token_hex(8)
        self._leased_at = -math.inf
        self._known: dict[str, Webhook] = {}
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._makers: dict[str, Viewer | None] = {}
        """Whom each webhook's maker stood for in the last round. None for one who is withdrawn."""
        self._tasks = BackgroundTasks()
        self._turns = WebhookTurns()
        self._changed = asyncio.Event()
        try:
            # Reading the system's certificates takes a while, and most gateways have no webhooks.
            self._tls = ssl.create_default_context(cafile=settings.ca_file) if settings.allowed_urls else None
        except OSError as error:
            cause = f"webhooks.ca_file: {settings.ca_file} cannot be used: {error.strerror}"
            raise ValueError(f"{cause}. Name a PEM file.") from None

    def wake(self) -> None:
        self._changed.set()

    def stop(self, webhook_id: str) -> None:
        if task := self._serving.pop(webhook_id, None):
            task.cancel()

    def recheck(self, viewer_now: ViewerNow) -> None:
        """Stops at once those whose maker's rights have changed. The next round starts them as they now stand."""
        for name in list(self._serving):
            if name in self._known and _maker(self._known[name], viewer_now) != self._makers.get(name):
                self.stop(name)
        self.wake()

    def statistics(self) -> WebhookStatistics:
        outboxes = list(self.outboxes.values())
        failing, pending = sum(bool(each.health.failures) for each in outboxes), sum(each.pending for each in outboxes)
        return WebhookStatistics(dict(self.results), len(outboxes), failing, pending)

    async def run(self, queries: Queries, viewer_now: ViewerNow) -> None:
        """With webhooks off it touches none."""
        if self._tls is None:
            return
        logged = None
        try:
            while True:
                self._changed.clear()
                try:
                    await self._round(queries, viewer_now)
                    logged = None
                except Exception as error:
                    # Without the store, the lease may pass to another replica unseen.
                    self._leased_at = -math.inf
                    await self._tasks.cancel()
                    if logged != str(error):
                        logged, is_expected = str(error), isinstance(error, ProblemError)
                        log.warning("No webhook is sent for now: %s", error, exc_info=not is_expected)
                with suppress(TimeoutError):
                    async with asyncio.timeout(ROUND_SECONDS):
                        await self._changed.wait()
        finally:
            await self._tasks.cancel()
            # Also if it seems not to be held, since the stop may have come while it was being taken.
            with suppress(ProblemError):
                await self._store.hold_lease(self._name, 0)

    async def _round(self, queries: Queries, viewer_now: ViewerNow) -> None:
        ids = set(await self._store.ids())
        self._known = {name: each for name, each in self._known.items() if name in ids}
        if new := list(ids - self._known.keys()):
            self._known |= {each.webhook.id: each.webhook for each in await self._store.get(new)}
        current = []
        for webhook in self._known.values():
            if webhook.expires_at <= self._clock.wall():
                self.stop(webhook.id)
                await self._end(webhook, "EXPIRED")
            else:
                current.append(webhook)
        wanted = current if current and await self._holds_lease() else []
        # After the last wait, during which the settings may have been reloaded.
        self._makers = {webhook.id: _maker(webhook, viewer_now) for webhook in wanted}
        for name in self._serving.keys() - self._makers.keys():
            self.stop(name)
        for name, viewer in self._makers.items():
            if name not in self._serving or self._serving[name].done():
                self._serving[name] = self._tasks.start(self._serve(name, viewer, queries))

    async def _end(self, webhook: Webhook, cause: str) -> None:
        if await self._store.remove(webhook.id):
            audit.webhook(webhook.maker, "end_webhook", cause, webhook.id)

    async def _withdraw(self, webhook: Webhook, outbox: Outbox) -> None:
        """It is not removed at once, since this replica may have been started with a wrong or an older file."""
        log.warning("Webhook %s: %s", webhook.id, _WITHDRAWN.message)
        if (since := outbox.health.withdrawn_at) is None:
            await outbox.settle(
                withdrawn_at=(since := self._clock.wall()), obstacle=_WITHDRAWN, failure=None, failures=0
            )
        while self._clock.wall() < since + TRYING_SECONDS:  # noqa: ASYNC110 (the wall clock may step)
            await asyncio.sleep(ROUND_SECONDS)
        await self._end(webhook, "WITHDRAWN")

    async def _holds_lease(self) -> bool:
        if (now := self._clock.monotonic()) - self._leased_at > LEASE_SECONDS / 4:
            self._leased_at = now if await self._store.hold_lease(self._name, LEASE_SECONDS) else -math.inf
        return self._leased_at > -math.inf

    async def _serve(self, webhook_id: str, viewer: Viewer | None, queries: Queries) -> None:
        if not (found := await self._store.get([webhook_id])):
            return
        webhook, outbox = found[0].webhook, Outbox(self._store, found[0], self._settings.max_pending, self._turns)
        if viewer is None:
            await self._withdraw(webhook, outbox)
            return
        if outbox.health.withdrawn_at is not None:
            await outbox.settle(withdrawn_at=None, obstacle=None)
        assert self._tls is not None
        # A download link in a body ends with its viewer, and the sign-in itself may have expired long ago.
        viewer = replace(viewer, expires_at=webhook.expires_at)
        clusters, turns, retry_seconds = self._clusters, self._turns, self._settings.retry_seconds
        self.outboxes[webhook_id] = outbox
        try:
            async with aclosing(Receiver(webhook, self._settings, self._tls)) as receiver, asyncio.TaskGroup() as both:
                sender = Sender(
                    webhook,
                    viewer,
                    outbox,
                    receiver,
                    queries,
                    clusters,
                    turns,
                    retry_seconds,
                    self.results,
                    self._clock,
                )
                both.create_task(sender.run())
                both.create_task(Follower(webhook, viewer, outbox, queries, self._clock).run())
        finally:
            if self.outboxes.get(webhook_id) is outbox:
                del self.outboxes[webhook_id]
