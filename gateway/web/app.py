"""The Starlette application: its routes and its lifespan."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import Receive, Scope, Send

from adapters.model import viewer
from gateway.auth.host import Authenticate, User
from gateway.auth.startup import StartupToken
from gateway.common.errors import StartupError
from gateway.common.refusals import Refusal, forbidden, malformed
from gateway.explorer.pages import Explorer
from gateway.settings import Settings, load_settings, parse_settings
from gateway.web.backend import Backend
from gateway.web.download import answer_download
from gateway.web.endpoint.by_get import asks_for_operation
from gateway.web.endpoint.exchange import error_body
from gateway.web.endpoint.handshake import answer_websocket
from gateway.web.endpoint.operations import answer_operation, refusal_headers
from gateway.web.reloading import Load, Reloader
from schema.files.job_file import DOWNLOAD_PATH

__all__ = ["Application", "StartupError", "User", "create_app"]

PREFLIGHT_SECONDS = 3600
DOWNLOAD_HEADERS = ("accept-ranges", "content-disposition", "content-range", "etag")

Source = str | PathLike[str] | Mapping[str, Any]


def create_app(path_or_settings: Source, authenticate: Authenticate | None = None) -> "Application":
    """The gateway as an ASGI application, from a settings file or a mapping of the same shape. Raises StartupError.

    `authenticate` takes a Starlette `HTTPConnection`, and returns a `User`, or None to try the tokens of `[auth]`.
    A host that mounts the application must run its lifespan, `app.router.lifespan_context`.
    """
    load = _loader(path_or_settings, authenticate)
    return Application(load(), authenticate=authenticate, load=load)


def _loader(given: Source, authenticate: Authenticate | None) -> Load:
    """Relative paths keep their meaning if the host changes its working directory."""
    if isinstance(given, str | PathLike):
        read = partial(load_settings, Path(given).absolute())
    else:
        read = partial(parse_settings, given, folder=Path.cwd())

    def load() -> Settings:
        settings = read()
        if not settings.clusters:
            raise StartupError("The settings have no cluster. Add a table such as [clusters.local].")
        if not settings.auth and authenticate is None:
            raise StartupError("Nobody could sign in. Add [auth] to the settings, or pass authenticate to create_app.")
        return settings

    return load


class Application(Starlette):
    """Opens nothing until its lifespan begins. So it can be made before a fork, and started again on another loop."""

    def __init__(
        self,
        settings: Settings,
        token: StartupToken | None = None,
        authenticate: Authenticate | None = None,
        load: Load | None = None,
    ) -> None:
        """`load` reads the settings again."""
        self._load = load or (lambda: settings)
        self.settings, self._token, self._authenticate = settings, token, authenticate
        self.is_draining: Callable[[], bool] = lambda: False
        self.explorer = Explorer(has_host_sign_in=authenticate is not None)
        self._backend: Backend | None = None
        endpoint = _Endpoint(self)
        routes = [
            *(kind(path, endpoint) for path in ("/graphql", "/graphql/") for kind in (Route, WebSocketRoute)),
            # A link is relative to the endpoint, which a client may have spelled with a last slash.
            *(Route(f"{up}/{DOWNLOAD_PATH}", _Downloads(self), methods=["GET"]) for up in ("", "/graphql")),
            Route("/", _home),
            Route("/healthz", _health),
            Route("/readyz", self._readiness),
            *([] if settings.server.metrics == "off" else [Route("/metrics", self._metrics)]),
        ]
        super().__init__(routes=[*routes, *self.explorer.routes], lifespan=self._lifespan)
        if origins := settings.server.cors_origins:
            self.add_middleware(
                CORSMiddleware,
                allow_origins=origins,
                allow_credentials=authenticate is not None and "*" not in origins,
                allow_methods=["GET", "HEAD", "POST"],
                allow_headers=["*"],
                expose_headers=["retry-after", "www-authenticate", "x-request-id", *DOWNLOAD_HEADERS],
                max_age=PREFLIGHT_SECONDS,
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A Mount needs `path` to start with `root_path`. FastAPI(root_path=...) and TestClient leave it out.
        root = scope.get("app_root_path", scope.get("root_path"))
        if root and "path" in scope and not f"{scope['path']}/".startswith(f"{scope['root_path']}/"):
            scope = {**scope, "path": root + scope["path"]}
        await super().__call__(scope, receive, send)

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            raise RuntimeError(
                "hpcql's lifespan is not running. Starlette does not run that of a mounted application: give the host "
                "`lifespan=hpcql.router.lifespan_context`. In a test, use `with TestClient(app) as client:`."
            )
        return self._backend

    async def reload(self, path_or_settings: Source | None = None) -> list[str]:
        """Reads the settings again, or takes these in their place. Returns the changed keys that need a restart.

        Call it on the lifespan's event loop. For bad settings it raises StartupError, and changes nothing.
        """
        backend = self.backend
        load = self._load if path_or_settings is None else _loader(path_or_settings, self._authenticate)
        kept = await self._reloader.reload(load)
        self.settings, self._load = backend.settings, load
        return kept

    @asynccontextmanager
    async def _lifespan(self, _app: object) -> AsyncIterator[None]:
        if self._backend is not None:
            raise RuntimeError("hpcql's lifespan is already running. Enter it once, or call create_app again.")
        self._backend = Backend(self.settings, self._token, self._authenticate)
        self._reloader = Reloader(self._backend)
        try:
            async with self._backend.running():
                yield
        finally:
            self._backend = None

    async def _readiness(self, request: Request) -> Response:
        if self.backend.stopping.is_set() or self.is_draining():
            return JSONResponse({"status": "stopping"}, HTTPStatus.SERVICE_UNAVAILABLE)
        return JSONResponse({"status": "ready"})

    async def _metrics(self, request: Request) -> Response:
        if self.settings.server.metrics == "token":
            try:
                reader = await self.backend.sign_in(request.scope, request.headers.get("authorization", ""))
                if not reader.can(viewer.Scope.READ_ALL):
                    raise forbidden("The metrics count everyone's jobs. Use a token with the scope read_all.")
                if reader.user and not await self.backend.fleet.sees_every_cluster(reader):
                    raise forbidden("The metrics name every cluster. Use a token with read_all and no user.")
            except Refusal as refusal:
                return _refuse(request, refusal)
        return Response(self.backend.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Endpoint:
    """`/graphql`. It is an object because Starlette hands the raw ASGI call to no function."""

    def __init__(self, app: Application) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await answer_websocket(self._app.backend, scope, receive, send)
        elif scope["method"] == "POST" or (scope["method"] == "GET" and asks_for_operation(Request(scope))):
            await answer_operation(self._app.backend, scope, receive, send)
        else:
            await self._browse(Request(scope))(scope, receive, send)

    def _browse(self, request: Request) -> Response:
        # A HEAD with a query would do all its work, and throw the answer away.
        if request.method not in ("GET", "HEAD") or asks_for_operation(request):
            message = 'Send {"query": "..."} by POST as application/json, or a query by GET as `?query=...`.'
            response = _refuse(request, malformed(message, HTTPStatus.METHOD_NOT_ALLOWED))
            response.headers["allow"] = "GET, POST" if request.method == "HEAD" else "GET, HEAD, POST"
            return response
        return RedirectResponse("../graphql") if request.scope["path"].endswith("/") else self._app.explorer.page()


class _Downloads:
    """`/download`. It is an object for the same reason."""

    def __init__(self, app: Application) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await answer_download(self._app.backend, scope, receive, send)


async def _home(request: Request) -> Response:
    # Relative, so that it works under any prefix. The browser keeps `#token=`.
    return RedirectResponse("graphql")


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "alive"})


def _refuse(request: Request, refusal: Refusal) -> Response:
    response = Response(error_body(refusal), refusal.status, media_type="application/json")
    response.raw_headers += refusal_headers(refusal, had_token="authorization" in request.headers)
    return response
