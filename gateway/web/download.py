"""`GET /download`: the file that a link's ticket stands for, whole or as one range (RFC 9110, section 14)."""

import re
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from starlette.datastructures import Headers, QueryParams
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from adapters.cluster.fleet import Download
from adapters.model.problem import ProblemCode, ProblemError
from gateway.common.refusals import Refusal, forbidden, malformed, past_limit
from gateway.web.backend import Backend
from gateway.web.endpoint.exchange import Exchange, client_host, error_body
from gateway.web.endpoint.operations import CancelOnHangUp, refusal_headers
from gateway.web.quotas import RETRY_SECONDS
from schema.files.job_file import TICKET_PARAMETER

WRITE_BYTES = 256 << 10

_RANGE = re.compile(r"bytes=(?:([0-9]{1,30})-([0-9]{0,30})|-([0-9]{1,30}))", re.IGNORECASE)
_STATUSES = {
    ProblemCode.FORBIDDEN: HTTPStatus.FORBIDDEN,
    ProblemCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    ProblemCode.CONFLICT: HTTPStatus.CONFLICT,
    # The path has become something that is not read, such as a folder or a loop of links.
    ProblemCode.UNSUPPORTED: HTTPStatus.CONFLICT,
    ProblemCode.BAD_INPUT: HTTPStatus.CONFLICT,
    ProblemCode.TIMEOUT: HTTPStatus.GATEWAY_TIMEOUT,
}
_ALWAYS = {
    "cache-control": "no-store, no-transform",
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'none'; sandbox",
    "referrer-policy": "no-referrer",
}
_OF_A_FILE = {
    "content-type": "application/octet-stream",
    "accept-ranges": "bytes",
    # Keeps a host's compression from dropping the length, by which a client tells that a download was cut short.
    "content-encoding": "identity",
    # Or nginx would copy the file to its own disk.
    "x-accel-buffering": "no",
}


async def answer_download(backend: Backend, scope: Scope, receive: Receive, send: Send) -> None:
    exchange = Exchange(backend, "http", client_host(scope), Headers(scope=scope).get("x-request-id", ""))
    exchange.kind = "download"
    reply = _Reply(scope, send, {**_ALWAYS, "x-request-id": exchange.id})
    try:
        await receive()  # The request's empty body. All that can follow it is a hang-up.
        with CancelOnHangUp(receive):
            await _answer(backend, exchange, reply, QueryParams(scope["query_string"]).get(TICKET_PARAMETER, ""))
    except ClientDisconnect:
        if reply.unsent_bytes != 0:
            exchange.abandon()
        # Nobody reads this, but servers and middleware log an error for a request that gets no reply.
        if reply.unsent_bytes is None:
            await Response(status_code=HTTPStatus.REQUEST_TIMEOUT)(scope, receive, send)
    except Exception as error:
        refusal = exchange.fail(_with_status(error))
        # A reply that has begun is left unfinished. The server then closes the connection, short of the length.
        if reply.unsent_bytes is None:
            assert isinstance(refusal, Refusal)
            body = error_body(refusal)
            response = Response(body, refusal.status, reply.headers, "application/json")
            response.raw_headers += refusal_headers(refusal, had_token=False)
            await response(scope, receive, send)
    finally:
        exchange.finish()


async def _answer(backend: Backend, exchange: Exchange, reply: "_Reply", ticket: str) -> None:
    grant = await backend.fleet.redeem(ticket)
    exchange.viewer = viewer = backend.viewer_now(grant.viewer) if grant else None
    if grant is None or viewer is None:
        raise forbidden("This link has expired, is cut short, or its token was withdrawn. Ask for `downloadUrl` again.")
    await backend.rate.admit(viewer)
    if backend.downloads.total() >= (most := backend.settings.limits.max_total_downloads):
        what = f"The gateway is already sending {most} downloads"
        raise past_limit(HTTPStatus.SERVICE_UNAVAILABLE, what, "max_total_downloads", "Try again soon", RETRY_SECONDS)
    with backend.downloads.hold(viewer):
        await reply.send_file(await backend.fleet.download(viewer, grant), partial(backend.refusal_now, viewer))


class _Reply:
    def __init__(self, scope: Scope, send: Send, headers: dict[str, str]) -> None:
        self._scope, self._asgi_send = scope, send
        self.headers = headers
        self.unsent_bytes: int | None = None
        """None until the head is sent."""

    async def send_file(self, file: Download, refusal_now: Callable[[], Refusal | None]) -> None:
        """The head waits for the first piece, so that an early failure has a status."""
        request, tag, is_head = Headers(scope=self._scope), f'"{file.tag}"', self._scope["method"] == "HEAD"
        headers = {**self.headers, **_OF_A_FILE, "etag": tag, "content-disposition": attachment(file.name)}
        is_same = request.get("if-range", tag) == tag
        part = wanted_range(request.get("range", ""), file.size) if is_same and not is_head else None
        if part is not None and not part:
            self.headers["content-range"] = f"bytes */{file.size}"
            message = f"The range begins past the file's {file.size:,} bytes. Ask for less, or leave Range out."
            raise malformed(message, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
        if part:
            headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{file.size}"
        status, span = (HTTPStatus.PARTIAL_CONTENT, part) if part else (HTTPStatus.OK, range(file.size))
        headers["content-length"] = str(len(span))
        span = range(0) if is_head else span
        async with aclosing(file.pieces(span.start, span.stop)) as pieces:
            piece = await anext(pieces, None)
            self.unsent_bytes = len(span)
            await self._send({"type": "http.response.start", "status": status.value, "headers": Headers(headers).raw})
            while piece is not None:
                for at in range(0, len(piece), WRITE_BYTES):
                    if refusal := refusal_now():
                        raise refusal
                    body = bytes(piece[at : at + WRITE_BYTES])
                    self.unsent_bytes -= len(body)
                    await self._send({"type": "http.response.body", "body": body, "more_body": self.unsent_bytes > 0})
                piece = await anext(pieces, None)
        if not span:
            await self._send({"type": "http.response.body", "body": b""})

    async def _send(self, message: Message) -> None:
        try:
            await self._asgi_send(message)
        except OSError:  # From ASGI 2.4, a server raises this once the client has gone.
            raise ClientDisconnect from None


def wanted_range(header: str, size: int) -> range | None:
    """The bytes that a `Range` names, which are none if it is past the end. None if it is not one range of bytes."""
    found = _RANGE.fullmatch(header.strip())
    if found is None:
        return None
    first, last, tail = found.groups()
    if tail:
        return range(max(0, size - int(tail)), size) if size or not int(tail) else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


def attachment(name: str) -> str:
    """A `Content-Disposition` with the name in plain ASCII, and in UTF-8 for the clients that read it (RFC 6266)."""
    name = "".join(each if each.isprintable() and each != "\\" else "_" for each in name)
    plain = re.sub(r"[^A-Za-z0-9 ._+-]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"


def _with_status(error: Exception) -> Exception:
    """A problem of the cluster or the store as a Refusal. Any other error stays as it is."""
    if isinstance(error, Refusal) or not isinstance(error, ProblemError):
        return error
    problem = error.problem
    otherwise = HTTPStatus.SERVICE_UNAVAILABLE if problem.retryable else HTTPStatus.BAD_GATEWAY
    return Refusal(_STATUSES.get(problem.code, otherwise), problem.code, problem.message, problem.retry_after_seconds)
