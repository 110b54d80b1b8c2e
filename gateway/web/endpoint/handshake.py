"""Admits a WebSocket: checks its origin and its subprotocol, and signs it in."""

import asyncio
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from gateway.auth.portal import with_named_users
from gateway.common.refusals import Refusal, forbidden, malformed
from gateway.web.backend import Backend
from gateway.web.endpoint.exchange import Exchange, client_host, error_body
from gateway.web.endpoint.websocket import Close, Closing, Session, Socket

PROTOCOL = "graphql-transport-ws"


async def answer_websocket(backend: Backend, scope: Scope, receive: Receive, send: Send) -> None:
    handshake, client = WebSocket(scope, receive, send), client_host(scope)
    exchange = Exchange(backend, "websocket", client, handshake.headers.get("x-request-id", ""))
    await handshake.receive()
    if refusal := _refusal_of(handshake, backend.settings.server.cors_origins):
        body = error_body(exchange.fail(refusal))
        exchange.finish()
        if "websocket.http.response" in (scope.get("extensions") or ()):
            await handshake.send_denial_response(Response(body, refusal.status.value, media_type="application/json"))
        else:
            await handshake.close()
        return
    await handshake.accept(PROTOCOL)
    socket = Socket(scope, receive, send, backend.settings.limits)
    try:
        payload = await _init_payload(backend, socket)
        scope = {**scope, "headers": with_named_users(scope["headers"], _given(payload, "user", "hpcql-user"))}
        if authorization := next((each for each in _given(payload, "authorization") if isinstance(each, str)), ""):
            # A browser can set no header on a WebSocket. This lets a host find its own tokens in the usual place.
            others = [header for header in scope["headers"] if header[0] != b"authorization"]
            scope = {**scope, "headers": [*others, (b"authorization", authorization.encode())]}
        authorization = authorization or handshake.headers.get("authorization", "")
        exchange.viewer = viewer = await backend.sign_in(scope, authorization)
        await backend.rate.admit(viewer)
        with backend.sockets.hold(viewer):
            await Session(backend, socket, viewer, client).run(authorization)
    except Closing as closing:
        await socket.close(closing.code, closing.reason)
    except Refusal as error:
        exchange.fail(error)
        exchange.finish()
        code = Close.FORBIDDEN if error.problem.retry_after_seconds is None else Close.TRY_AGAIN_LATER
        await socket.close(code, error.problem.message)
    except Exception as error:
        await socket.close(Close.INTERNAL_ERROR, str(exchange.fail(error)))
        exchange.finish()


def _refusal_of(handshake: WebSocket, origins: list[str]) -> Refusal | None:
    # Browsers apply no CORS to WebSockets. The scheme is not compared, since proxies and client libraries misstate
    # it; the host's cookies have a stricter check of their own.
    origin, host = handshake.headers.get("origin", "").lower(), handshake.headers.get("host", "/").lower()
    if origin and not (origin.partition("://")[2] == host or origin in origins or "*" in origins):
        return forbidden("Pages of this origin may not open a WebSocket. Add it to cors_origins under [server].")
    if PROTOCOL not in handshake.scope.get("subprotocols", ()):
        return malformed(f"Ask for the subprotocol {PROTOCOL}. The older graphql-ws is not served.")
    return None


async def _init_payload(backend: Backend, socket: Socket) -> dict[str, Any]:
    """Waits for `connection_init`. Raises Closing."""
    limits, waiting = backend.settings.limits, backend.signing_in
    if len(waiting) >= limits.max_unauthenticated_sockets:
        # The oldest is closed and not the newest, or idle sockets could shut everyone out.
        oldest = next(iter(waiting))
        del waiting[oldest]
        if not oldest.expired():
            oldest.reschedule(0)
    deadline = asyncio.timeout(limits.request_timeout_seconds)
    try:
        async with deadline:
            waiting[deadline] = None
            message = await socket.read()
    except TimeoutError:
        raise Closing(Close.INITIALISATION_TIMEOUT, "Connection initialisation timeout") from None
    finally:
        waiting.pop(deadline, None)
    if message["type"] == "subscribe":
        raise Closing(Close.UNAUTHORIZED, "Unauthorized")
    if message["type"] != "connection_init" or not isinstance(message.get("payload"), dict | None):
        raise Closing(Close.BAD_REQUEST, "Start with connection_init, with an object as its payload.")
    return message.get("payload") or {}


def _given(payload: dict[str, Any], *keys: str) -> list[object]:
    """Clients spell a key in either case, and some put it under `headers`."""
    tables = (table for table in (payload, payload.get("headers")) if isinstance(table, dict))
    return [value for table in tables for key, value in table.items() if key.lower() in keys]
