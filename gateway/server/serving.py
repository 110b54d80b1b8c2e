"""Runs the application on uvicorn until a signal comes, and then stops in order."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from types import FrameType

import uvicorn
import uvloop
from starlette.types import Receive, Scope, Send

from gateway.auth.startup import VARIABLE, StartupToken
from gateway.common.addresses import is_loopback
from gateway.common.errors import StartupError
from gateway.common.logs import set_log_level
from gateway.server.connections.bounded import with_limits
from gateway.server.connections.http import HttpConnection
from gateway.server.connections.websocket import SocketConnection
from gateway.server.hangups import Hangups
from gateway.server.listener import BACKLOG, duplicates, endpoint_url
from gateway.server.tuning import trim_heap_periodically, tune
from gateway.settings import Settings
from gateway.web.app import Application
from gateway.web.endpoint.operations import answer_operation
from gateway.web.extensions import WEBSOCKET_EXTENSION
from gateway.web.reloading import Load

log = logging.getLogger(__name__)

# Longer than the minute for which load balancers keep an idle connection, or they would reuse one as it closes.
KEEP_ALIVE_SECONDS = 75


def run_gateway(
    settings: Settings,
    listener: socket.socket,
    token: StartupToken | None,
    load: Load | None = None,
    hangups: Hangups | None = None,
) -> None:
    """With `hangups`, each SIGHUP reloads what `load` reads."""
    app = Application(settings, token, load=load)
    server = Server(app, lambda: _announce(settings, listener, token), on_built=tune, hangups=hangups)
    uvloop.run(server.serve(duplicates(listener)))


def _announce(settings: Settings, listener: socket.socket, token: StartupToken | None) -> None:
    url = endpoint_url(listener)
    host = listener.getsockname()[0]
    log.info("Listening.", extra={"fields": {"url": url, "host": host, "clusters": list(settings.clusters)}})
    if not is_loopback(host):
        log.warning("Tokens reach %s unencrypted. Put a proxy that speaks HTTPS in front of it.", host)
    # A new token goes to stdout and never to the log. One that somebody chose is not shown at all.
    if token and token.is_new:
        advice = f"Open this link. It carries your token:\n\n  {url}#token={token.secret}"
    else:
        advice = f"Sign in with {f'the token in {VARIABLE}' if token else 'your token'} at\n\n  {url}"
    print(f"hpcql is serving {', '.join(settings.clusters)}. {advice}\n", flush=True)


class Server(uvicorn.Server):
    """Runs the application's lifespan itself, since uvicorn would turn a StartupError into a traceback."""

    def __init__(
        self,
        app: Application,
        on_ready: Callable[[], None],
        on_built: Callable[[], None],
        hangups: Hangups | None = None,
    ) -> None:
        settings, self._hangups = app.settings, hangups
        self._connections = http, ws = [
            with_limits(settings.limits, each) for each in (HttpConnection, SocketConnection)
        ]
        config = uvicorn.Config(
            self._dispatch,
            http=http,
            ws=ws,
            ws_max_size=settings.limits.max_body_bytes,
            # Each socket would hold a compressor, and each event would be compressed once for each subscriber.
            ws_per_message_deflate=False,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.server.drain_seconds,
            timeout_graceful_shutdown=settings.server.shutdown_seconds,
        )
        super().__init__(config)
        self._app, self._on_ready, self._on_built = app, on_ready, on_built
        self._running, self._has_cors = AsyncExitStack(), bool(settings.server.cors_origins)
        app.is_draining = lambda: self.should_exit

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            scope["extensions"][WEBSOCKET_EXTENSION] = {}
        elif scope["path"] == "/graphql" and scope["method"] == "POST" and not self._has_cors:
            # The handler that Starlette's routing would reach. Its layers would add a tenth to a cached read.
            await answer_operation(self._app.backend, scope, receive, send)
            return
        await self._app(scope, receive, send)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._running.enter_async_context(self._app.router.lifespan_context(self._app))
        self._on_built()
        self._running.callback(asyncio.create_task(trim_heap_periodically()).cancel)
        await super().startup(sockets)
        self._on_ready()
        if self._hangups:
            self._running.callback(asyncio.create_task(self._hangups.serve(self._reload)).cancel)

    async def _reload(self) -> None:
        if self.should_exit:
            return
        try:
            await self._app.reload()
        except StartupError:
            return  # It has been logged.
        settings = self._app.settings
        set_log_level(settings.server.log_level)
        self.config.ws_max_size = settings.limits.max_body_bytes
        for each in self._connections:
            each.limits = settings.limits

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("Stopping, once the requests in flight have been answered.")
        asyncio.get_running_loop().call_later(self.config.timeout_lame_duck, self._app.backend.stopping.set)
        await super().shutdown(sockets)
        closing = asyncio.create_task(self._running.aclose())
        while not closing.done() and not self.force_exit:
            await asyncio.wait([closing], timeout=0.1)
        log.info("Stopped.")

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler would raise the signal again afterwards, but an orderly stop is a success.
        self.force_exit |= self.should_exit and sig == signal.SIGINT
        self.should_exit = True
