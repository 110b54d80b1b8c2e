"""What all requests share: the clusters, the schema, sign-in, quotas and metrics."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.requests import HTTPConnection
from starlette.types import Scope

from adapters.cluster.fleet import Archive, BackgroundTasks, ClusterPlan, Fleet
from adapters.cluster.store import open_store
from adapters.model.problem import ProblemError
from adapters.model.viewer import Viewer
from gateway.auth.authenticator import RIGHTS_CHANGED, Authenticator
from gateway.auth.host import Authenticate, host_viewer, is_trusted_origin
from gateway.auth.portal import named_viewer, still_acting
from gateway.auth.startup import StartupToken
from gateway.common.errors import StartupError
from gateway.common.logs import LineLimit
from gateway.common.refusals import Refusal, forbidden, unauthenticated
from gateway.settings.models import Settings
from gateway.web.metrics import Metrics
from gateway.web.quotas import RequestRate, Slots
from schema.service import Service

log = logging.getLogger(__name__)


class Backend:
    def __init__(self, settings: Settings, token: StartupToken | None, authenticate: Authenticate | None) -> None:
        self.settings, limits = settings, settings.limits
        self.metrics = metrics = Metrics()
        self._authenticator, self._authenticate = Authenticator(settings.auth, token), authenticate
        self._token, self._upkeep = token, BackgroundTasks()
        try:
            store = open_store(settings.server.state_url)
            archive = Archive(settings.archive_settings)
            self.fleet = Fleet(
                settings.clusters,
                settings.custom_fields,
                store,
                archive=archive,
                observer=metrics.count_command,
                webhooks=settings.webhooks,
            )
            self.service = Service(self.fleet, limits, metrics.count_fallback, is_subgraph=settings.server.federation)
        except (ProblemError, ValueError) as error:
            raise StartupError(str(error)) from None
        self.rate = RequestRate(store, limits)
        self.subscriptions = Slots("subscriptions", "max_subscriptions", limits)
        self.sockets = Slots("WebSockets", "max_sockets", limits)
        self.downloads = Slots("downloads", "max_downloads", limits)
        self.signing_in: dict[asyncio.Timeout, None] = {}
        """The deadlines of the WebSockets that have not signed in yet, oldest first."""
        self.unauthenticated_lines = LineLimit("Requests with no valid token")
        self.stopping = asyncio.Event()
        """Set when the gateway stops taking requests. It ends the streams."""
        metrics.watch(self.fleet, archive)
        metrics.subscriptions.set_function(self.subscriptions.total)
        metrics.downloads.set_function(self.downloads.total)
        metrics.sockets.set_function(self.sockets.total)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            if warning := self.settings.archive_warning:
                log.warning("%s", warning)
            await self.fleet.start()
            self._keeping_keys = self._upkeep.start(self._authenticator.keep_keys_fresh())
            self._upkeep.start(self.fleet.send_webhooks(self.service.webhook_queries, self.viewer_now))
            yield
        finally:
            self.stopping.set()
            await self._upkeep.cancel()
            await self.fleet.close()

    @property
    def has_host_sign_in(self) -> bool:
        return self._authenticate is not None

    @property
    def sign_in_warning(self) -> str | None:
        """For after a reload, which never makes a start-up token."""
        if not (self.settings.auth or self._token or self._authenticate):
            return "Nobody can sign in. Add [auth] and reload, or restart the gateway for a start-up token."
        return None

    def next_authenticator(self, settings: Settings) -> Authenticator:
        """It reads files, and raises StartupError."""
        return Authenticator(settings.auth, None if settings.auth else self._token, earlier=self._authenticator)

    def adopt(self, settings: Settings, authenticator: Authenticator, clusters: ClusterPlan) -> None:
        """Puts reloaded settings in place. It never waits, so that no request sees some without the others."""
        if settings.limits != self.settings.limits:
            for each in (self.service, self.rate, self.subscriptions, self.sockets, self.downloads):
                each.set_limits(settings.limits)
        self.settings, self._authenticator = settings, authenticator
        if settings.auth and self._token:
            # For good: it was printed, perhaps to a journal, so removing [auth] again must not bring it back.
            self._token = None
            log.warning("The start-up token is withdrawn, since the settings now have [auth].")
        self._keeping_keys.cancel()
        self._keeping_keys = self._upkeep.start(authenticator.keep_keys_fresh())
        self.fleet.reload(clusters)
        self.fleet.recheck_webhooks(self.viewer_now)

    def refusal_now(self, viewer: Viewer) -> Refusal | None:
        """Set if a reload has withdrawn the viewer's sign-in, or changed what it stands for."""
        if (now := self.viewer_now(viewer)) is None:
            return unauthenticated("The token has been withdrawn. Get a new one.")
        return None if now == viewer else unauthenticated(RIGHTS_CHANGED)

    async def withdrawal(self, viewer: Viewer, authorization: str) -> Refusal:
        """Waits until the viewer's streams must end: after a reload, or once an opaque token's provider disowns it."""
        signed_in, seconds = viewer.portal or viewer, None
        while (refusal := self.refusal_now(viewer)) is None:
            if signed_in.sign_in and signed_in.sign_in.is_opaque:
                try:
                    seconds = await self._authenticator.recheck(signed_in, authorization)
                except Refusal as error:
                    return error
                # A reload may have come while the provider was asked.
                if refusal := self.refusal_now(viewer):
                    break
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.fleet.next_reload()
        return refusal

    def viewer_now(self, earlier: Viewer) -> Viewer | None:
        """What an earlier sign-in stands for under the present settings, or None. Its expiry is not looked at."""
        if earlier.portal:
            return still_acting(self.viewer_now(earlier.portal), earlier)
        if earlier.sign_in and earlier.sign_in.kind == "host":
            # The host can be asked only about a request.
            return earlier if self._authenticate else None
        return self._authenticator.viewer_now(earlier)

    async def sign_in(self, scope: Scope, authorization: str) -> Viewer:
        """Whoever signed in, or the user whom they act for. Raises a Refusal."""
        return named_viewer(await self._signed_in(scope, authorization), scope["headers"])

    async def _signed_in(self, scope: Scope, authorization: str) -> Viewer:
        """The viewer that the host names, or else the one that the bearer token stands for. Raises a Refusal."""
        if self._authenticate is not None:
            connection, settings = HTTPConnection(scope), self.settings
            # A browser attaches the host's cookies to requests from any site's page, so `*` is not enough here.
            if is_trusted_origin(connection, settings.server.cors_origins):
                if viewer := await host_viewer(self._authenticate, connection, settings.limits.request_timeout_seconds):
                    return viewer
                refusal = unauthenticated("You are not signed in. Sign in to this site, and try again.")
            else:
                refusal = forbidden("This page may not use the site's sign-in. Add its origin to cors_origins.")
            if not settings.auth or authorization.strip().lower() in ("", "bearer"):
                raise refusal
        client = scope.get("client")
        return await self._authenticator.viewer(authorization, client[0] if client else "")
