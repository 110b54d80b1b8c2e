"""The limits that our own server adds to uvicorn."""

import json
from contextlib import suppress

import pytest

from tests.gateway.scripted import EVENTS, closing_of, hear, say, scripted_gateway, start
from tests.serving import wait_for

TYPENAME = b'{"query": "{ __typename }"}'


@pytest.fixture(scope="module")
def plain():
    with scripted_gateway() as gateway:
        yield gateway


@pytest.fixture(scope="module")
def impatient():
    with scripted_gateway(limits={"request_timeout_seconds": 0.5, "write_timeout_seconds": 0.2}) as gateway:
        yield gateway


def rest_of(connection):
    """All that comes until the gateway closes the connection."""
    received = b""
    with suppress(ConnectionResetError):
        while piece := connection.recv(65536):
            received += piece
    return received


def test_headers_that_never_end_are_cut_off(plain):
    with plain.raw() as connection:
        connection.sendall(b"POST /graphql HTTP/1.1\r\nx: " + b"x" * 66_000)
        assert b"headers are over 65536 bytes" in rest_of(connection)


def test_a_query_too_long_for_an_address_is_told_to_use_post(plain):
    with plain.raw() as connection:
        connection.sendall(b"GET /graphql?query=" + b"x" * 66_000 + b" HTTP/1.1\r\n\r\n")
        assert b"by POST" in rest_of(connection)


@pytest.mark.parametrize(("sent", "answered"), [(50, 50), (200, 0)])
def test_only_so_many_requests_may_wait_on_one_connection(plain, caplog, sent, answered):
    request = b"GET /healthz HTTP/1.1\r\n"
    with plain.raw() as connection:
        connection.sendall((request + b"\r\n") * (sent - 1) + request + b"connection: close\r\n\r\n")
        assert rest_of(connection).count(b"alive") == answered
    assert plain.http.get("/healthz").status_code == 200
    assert "Traceback" not in caplog.text


def test_a_client_that_dawdles_is_cut_off_and_one_that_signed_in_is_not(impatient):
    with (
        impatient.signed_in() as member,
        impatient.subscribe(EVENTS),
        impatient.connect() as stranger,
        impatient.raw() as silent,
        impatient.raw() as half_headers,
        impatient.raw() as half_body,
    ):
        half_headers.sendall(impatient.head("content-length: 27") + TYPENAME + b"POST /gra")
        half_body.sendall(impatient.head("content-length: 100") + b"{")
        assert closing_of(stranger)[0] == 4408
        assert rest_of(silent) == rest_of(half_body) == b""
        assert rest_of(half_headers).count(b"HTTP/1.1 200") == 1
        say(member, "ping")
        assert hear(member) == {"type": "pong"}
        assert impatient.script.open_subscriptions == 1


def test_a_subscriber_that_stops_reading_is_cut_off(impatient):
    wait_for(lambda: impatient.script.open_subscriptions == 0)
    before = impatient.metric("hpcql_requests_total", operation="subscription")
    plan = {"batches": 100_000, "padding": 100_000}
    with impatient.raw() as stream, impatient.signed_in(max_queue=1) as websocket:
        body = json.dumps({"query": EVENTS, "variables": plan}).encode()
        stream.sendall(impatient.head("accept: text/event-stream", f"content-length: {len(body)}") + body)
        start(websocket, "1", EVENTS, **plan)
        wait_for(lambda: impatient.metric("hpcql_requests_total", operation="subscription") == before + 2)
        assert impatient.script.open_subscriptions == 0


def test_a_socket_may_send_a_long_message_only_once_it_has_signed_in(plain):
    padded = {"payload": {"padding": "x" * 70_000}}
    with plain.connect() as stranger, plain.signed_in() as member:
        say(stranger, "connection_init", **padded)
        assert closing_of(stranger)[0] == 1009
        say(member, "ping", **padded)
        assert hear(member) == {"type": "pong"}
