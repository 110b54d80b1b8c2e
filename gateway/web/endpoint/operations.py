"""`POST` and `GET /graphql`, following the GraphQL-over-HTTP specification. This hot path uses ASGI directly."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import Self, cast

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Receive, Scope, Send

from gateway.common.refusals import Refusal, malformed, past_limit
from gateway.web.backend import Backend
from gateway.web.endpoint import by_get, compression
from gateway.web.endpoint.events import EventStream, hang_up
from gateway.web.endpoint.exchange import Exchange, client_host, error_body
from gateway.web.endpoint.negotiation import GRAPHQL_RESPONSE, JSON, accepted, check_content
from gateway.web.endpoint.payload import read_json, read_parameters
from schema.errors import RequestError
from schema.execution.json_text import Text, size_of


async def answer_operation(backend: Backend, scope: Scope, receive: Receive, send: Send) -> None:
    is_get = scope["method"] == "GET"
    headers: dict[bytes, bytes] = dict(scope["headers"])
    client = client_host(scope)
    exchange = Exchange(backend, "http", client, headers.get(b"x-request-id", b"").decode("latin-1"))
    accept = accepted(headers.get(b"accept", b""))
    media_type = accept.single or JSON
    status = 200
    reply_headers = [(b"x-request-id", exchange.id.encode()), (b"cache-control", b"no-store")]
    body: Text
    try:
        if is_get:
            reply_headers.append((b"x-content-type-options", b"nosniff"))
            by_get.check_sender(HTTPConnection(scope), has_host_sign_in=backend.has_host_sign_in)
        # Before the body is read, so that a client with no token cannot make the gateway hold or parse one.
        authorization = headers.get(b"authorization", b"").decode("latin-1")
        exchange.viewer = viewer = await backend.sign_in(scope, authorization)
        await backend.rate.admit(viewer)
        if not is_get:
            check_content(headers.get(b"content-type", b""), headers.get(b"content-encoding", b""))
        if not accept.single and not accept.stream:
            message = "Accept names no form that the gateway sends. Use application/json or text/event-stream."
            raise malformed(message, HTTPStatus.NOT_ACCEPTABLE)
        limits = backend.settings.limits
        # A GET's body means nothing, but a hang-up is told only after it.
        request = await _read_body(receive, int(headers.get(b"content-length", 0)), limits.max_body_bytes)
        if is_get:
            parameters = by_get.read_address(scope["query_string"], limits)
        else:
            parameters = read_parameters(read_json(request, limits))
        del request
        with CancelOnHangUp(receive) as watch:
            operation = await exchange.prepare(parameters, viewer) if accept.single else None
            if operation is None and is_get:
                # A mutation gets its 405 before the stream begins. Other faults are the stream's to report.
                with suppress(RequestError):
                    await exchange.prepare(parameters, viewer)
            # A mutation runs to its end, and a stream watches for the hang-up itself.
            if operation is None or operation.kind != "query":
                watch.stop()
            if operation is None or operation.kind == "subscription":
                if not accept.stream:
                    message = "A subscription needs a stream. Send `Accept: text/event-stream`, or use a WebSocket."
                    raise malformed(message, HTTPStatus.NOT_ACCEPTABLE)
                exchange.transport = "sse"
                with backend.subscriptions.hold(viewer):
                    stream = EventStream(exchange, receive, send)
                    await stream.run(parameters, viewer, authorization, reply_headers, backend)
                return
            body = await backend.service.execute(operation, parameters.variables, viewer, exchange.id)
    except ClientDisconnect:
        exchange.abandon()
        # Nobody reads this, but servers and middleware log an error for a request that gets no reply.
        status, body = HTTPStatus.REQUEST_TIMEOUT.value, b""
    except Exception as error:
        failure = exchange.fail(error)
        body = error_body(failure)
        if isinstance(failure, Refusal):
            status = failure.status.value
            reply_headers += refusal_headers(failure, had_token=b"authorization" in headers)
        elif media_type == GRAPHQL_RESPONSE:
            status = 400
        del failure
    finally:
        exchange.finish()
    if size_of(body) >= compression.MIN_BYTES:
        reply_headers.append((b"vary", b"accept-encoding"))
        if compression.is_worthwhile(backend.settings.server.compression, client, headers.get(b"accept-encoding", b"")):
            body = await compression.compress(body)
            reply_headers.append((b"content-encoding", b"gzip"))
    reply_headers += ((b"content-type", media_type + b"; charset=utf-8"), (b"content-length", b"%d" % size_of(body)))
    await send({"type": "http.response.start", "status": status, "headers": reply_headers})
    if isinstance(body, bytes):
        await send({"type": "http.response.body", "body": body})
        return
    for piece in body:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
        await asyncio.sleep(0)
    await send({"type": "http.response.body", "body": b""})


class CancelOnHangUp:
    """Cancels its `with` block when the client hangs up, and then raises ClientDisconnect."""

    def __init__(self, receive: Receive) -> None:
        self._receive, self._has_hung_up = receive, False

    def __enter__(self) -> Self:
        # A cached read ends without waiting for anything, and so never pays for the watching task.
        self._watch: asyncio.Handle | asyncio.Task[None] = asyncio.get_running_loop().call_soon(self._start)
        self._request = cast(asyncio.Task[None], asyncio.current_task())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.stop()
        if self._has_hung_up and not self._request.uncancel() and kind is asyncio.CancelledError:
            raise ClientDisconnect

    def stop(self) -> None:
        self._watch.cancel()

    def _start(self) -> None:
        self._watch = asyncio.create_task(self._cancel_request())

    async def _cancel_request(self) -> None:
        await hang_up(self._receive)
        self._has_hung_up = self._request.cancel()


def refusal_headers(refusal: Refusal, *, had_token: bool) -> list[tuple[bytes, bytes]]:
    if refusal.status is HTTPStatus.UNAUTHORIZED:
        # RFC 6750, section 3.1: a request with no token gets no error code.
        return [(b"www-authenticate", b'Bearer realm="hpcql"' + (b', error="invalid_token"' if had_token else b""))]
    if refusal.status is HTTPStatus.METHOD_NOT_ALLOWED:
        return [(b"allow", b"POST")]
    wait = refusal.problem.retry_after_seconds
    return [] if wait is None else [(b"retry-after", b"%d" % wait)]


async def _read_body(receive: Receive, declared_bytes: int, max_bytes: int) -> bytes:
    body = bytearray()
    while max(declared_bytes, len(body)) <= max_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise malformed("The connection ended before the request did.")
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= max_bytes:
            return bytes(body)
    what = f"The request is over {max_bytes} bytes"
    raise past_limit(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, what, "max_body_bytes", "Send less at once")
