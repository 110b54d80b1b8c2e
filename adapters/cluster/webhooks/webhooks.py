"""Makes, lists and deletes webhooks, for the viewers who may."""

import base64
import math
import re
import secrets
from dataclasses import dataclass

from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.cluster.routing import Clusters
from adapters.cluster.store.webhooks import Health, StoredWebhook, Webhook, WebhookStore
from adapters.cluster.webhooks.addresses import Address
from adapters.cluster.webhooks.dispatcher import Dispatcher
from adapters.cluster.webhooks.settings import WebhookSettings
from adapters.cluster.writes import audit
from adapters.model.job import JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input, over_limit, unsupported
from adapters.model.units import DAY_SECONDS
from adapters.model.viewer import Scope, Viewer

DEFAULT_DAYS = 30
SECRET_BYTES = 32

_ID = re.compile(r"wh_[0-9a-f]{24}")


@dataclass(frozen=True, slots=True)
class WebhookRequest:
    """The schema has checked `filter` and `fields`."""

    url: str
    filter: str
    states: tuple[JobState, ...]
    arrays: ArrayMode
    fields: str
    expires_at: float | None


class Webhooks:
    def __init__(self, settings: WebhookSettings, store: WebhookStore, clusters: Clusters, clock: Clock) -> None:
        self.dispatcher = Dispatcher(settings, store, clusters, clock)
        self._settings, self._store, self._clock = settings, store, clock

    def require_allowed(self, viewer: Viewer, url: str) -> Address:
        viewer.require(Scope.READ)
        if not self._settings.allowed_urls:
            raise unsupported("Webhooks are off. The administrator can set allowed_urls under [webhooks].")
        try:
            address = Address.parse(url)
        except ValueError as error:
            raise bad_input("input.url", f"`input.url` cannot be used: {error}.") from None
        if not self._settings.allows(address):
            message = "`input.url` is under none of webhooks.allowed_urls. Ask the administrator where webhooks may go."
            raise ProblemError(Problem(ProblemCode.FORBIDDEN, message, "input.url"))
        return address

    async def create(self, viewer: Viewer, request: WebhookRequest, cursor: str) -> StoredWebhook:
        address, now = self.require_allowed(viewer, request.url), self._clock.wall()
        webhook = Webhook(
            id=f"wh_{secrets.token_hex(12)}",
            maker=viewer,
            url=request.url,
            secret=f"whsec_{base64.b64encode(secrets.token_bytes(SECRET_BYTES)).decode()}",
            filter=request.filter,
            states=request.states,
            arrays=request.arrays.name,
            fields=request.fields,
            created_at=now,
            expires_at=self._expiry(viewer, request.expires_at, now),
        )
        if not await self._store.add(webhook, cursor, most := self._settings.max_webhooks):
            raise over_limit(f"A viewer has at most {most:,} webhooks (webhooks.max_webhooks). Delete one.")
        audit.webhook(viewer, "create_webhook", "OK", webhook.id, address.without_query)
        self.dispatcher.wake()
        return StoredWebhook(webhook, cursor, Health(), 0)

    def _expiry(self, viewer: Viewer, asked: float | None, now: float) -> float:
        days, key = self._settings.max_days, "max_days"
        is_unchecked = viewer.sign_in is None or viewer.sign_in.kind != "token"
        if is_unchecked and self._settings.max_unchecked_days < days:
            days, key = self._settings.max_unchecked_days, "max_unchecked_days"
        latest = (
            now + days * DAY_SECONDS
            if days
            else min(viewer.expires_at or 0, now + self._settings.max_days * DAY_SECONDS)
        )
        limit = f"at most {days:g} days" if days else "only until the sign-in expires"
        if latest <= now:
            raise unsupported(f"A webhook lasts {limit} (webhooks.{key}), and this one has no expiry. Use a token.")
        if asked is None:
            return math.floor(min(now + DEFAULT_DAYS * DAY_SECONDS, latest))
        if asked <= now:
            raise bad_input("input.expiresAt", "`input.expiresAt` has passed. Give a later time, or leave it out.")
        # The minute's slack lets a client whose clock is a little ahead ask for the whole limit.
        if asked > latest + 60:
            message = f"This viewer's webhooks last {limit} (webhooks.{key}). Give an earlier `input.expiresAt`."
            raise over_limit(message, "input.expiresAt")
        return min(asked, latest)

    async def delete(self, viewer: Viewer, webhook_id: str) -> StoredWebhook:
        """Returns it as it was."""
        viewer.require(Scope.READ)
        found = await self._store.get([webhook_id]) if _ID.fullmatch(webhook_id) else []
        if not found or not (viewer.can(Scope.ADMIN) or found[0].webhook.maker.identity == viewer.identity):
            message = "This viewer has no webhook with that id. `webhooks` lists those that it has."
            raise ProblemError(Problem(ProblemCode.NOT_FOUND, message, "id"))
        await self._store.remove(webhook_id)
        self.dispatcher.stop(webhook_id)
        audit.webhook(viewer, "delete_webhook", "OK", webhook_id)
        return found[0]

    async def of(self, viewer: Viewer) -> list[StoredWebhook]:
        """The viewer's own, or everyone's for an admin, oldest first."""
        viewer.require(Scope.READ)
        found = await self._store.get(await self._store.ids(None if viewer.can(Scope.ADMIN) else viewer.identity))
        now = self._clock.wall()
        return sorted((each for each in found if each.webhook.expires_at > now), key=lambda e: e.webhook.created_at)
