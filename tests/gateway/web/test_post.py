import json
import logging

import pytest
from graphql import get_introspection_query

from tests.gateway.scripted import BREAKS, EVENTS, VIEWER, error_of, scripted_gateway

MODERN = "application/graphql-response+json"
TYPENAME = {"query": "{ __typename }"}


def post(gateway, body=TYPENAME, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return gateway.http.post(
        "/graphql", content=content, headers={**gateway.headers(), "content-type": "application/json", **named}
    )


def test_each_token_is_its_own_viewer(scripted):
    assert scripted.ask(VIEWER, viewer="carol") == {"viewer": {"user": "carol", "scopes": ["READ"]}}
    assert scripted.ask(VIEWER, viewer="bob")["viewer"]["user"] == "bob"


@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer wrong", "Basic token-of-alice", "token-of-alice", b"Bearer \xff"]
)
def test_without_a_valid_token_even_the_schema_is_closed(scripted, authorization):
    response = post(scripted, {"query": "{ __schema { types { name } } }"}, authorization=authorization)
    assert response.status_code == 401
    assert response.headers["www-authenticate"].startswith("Bearer ")
    assert error_of(response.json())[0] == "UNAUTHENTICATED"


def test_the_scheme_may_be_in_any_case(scripted):
    assert post(scripted, authorization="bearer  token-of-alice").json() == {"data": {"__typename": "Query"}}


@pytest.mark.parametrize(
    ("accept", "media_type", "status_of_a_bad_query"),
    [
        ("*/*", "application/json", 200),
        (MODERN, MODERN, 400),
        (f"{MODERN}, application/json;q=0.9", MODERN, 400),
        (f"{MODERN};q=0.5, Application/JSON", "application/json", 200),
        ("application/json, text/event-stream", "application/json", 200),
    ],
)
def test_the_media_type_decides_the_status_of_a_bad_query(scripted, accept, media_type, status_of_a_bad_query):
    response = post(scripted, {"query": "{ nothing }"}, accept=accept)
    assert response.status_code == status_of_a_bad_query
    assert response.headers["content-type"] == f"{media_type}; charset=utf-8"
    assert "nothing" in error_of(response.json())[1]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"{ __typename }", {}, 400, "not JSON"),
        (b'{"query": "\xff"}', {}, 400, "UTF-8"),
        ([TYPENAME], {}, 400, "one at a time"),
        ({**TYPENAME, "variables": "{}"}, {}, 400, "variables must be"),
        (TYPENAME, {"content_type": "text/plain"}, 415, "Content-Type: application/json"),
        (TYPENAME, {"content_type": "application/json; charset=utf-16"}, 415, "UTF-8"),
        (TYPENAME, {"content_encoding": "gzip"}, 415, "compressed"),
        (TYPENAME, {"accept": "text/html"}, 406, "application/json"),
        ({"query": EVENTS}, {}, 406, "text/event-stream"),
    ],
)
def test_a_malformed_request_is_told_the_cause(scripted, body, headers, status, cause):
    response = post(scripted, body, **headers)
    code, message = error_of(response.json())
    assert (response.status_code, code) == (status, "BAD_INPUT")
    assert cause in message


def test_a_body_saved_with_a_byte_order_mark_is_read(scripted):
    assert post(scripted, json.dumps(TYPENAME).encode("utf-8-sig")).json() == {"data": {"__typename": "Query"}}


def test_the_root_leads_a_browser_to_the_explorer(scripted):
    response = scripted.http.get("/", headers={"accept": "text/html"}, follow_redirects=True)
    assert str(response.url) == scripted.url
    assert response.headers["content-type"].startswith("text/html")
    assert "content-security-policy" in response.headers


def test_a_crash_gives_a_request_id_and_keeps_its_cause_for_the_log(scripted, caplog):
    response = post(scripted, {"query": BREAKS}, x_request_id="from-proxy-1")
    code, message = error_of(response.json())
    assert (response.status_code, code) == (500, "INTERNAL")
    assert "from-proxy-1" in message
    assert "inner cause" not in response.text
    assert "inner cause" in caplog.text


def test_an_odd_request_id_is_replaced(scripted):
    first, second = (post(scripted, x_request_id='a "b"').headers["x-request-id"] for _ in range(2))
    assert first != second
    assert '"' not in first


def test_a_refusal_is_logged_without_the_token_or_the_query(scripted, caplog):
    with caplog.at_level(logging.DEBUG, "gateway"):
        post(scripted, authorization="Bearer hunter2")
        post(scripted, {"query": '{ nothing(password: "hunter2") }'})
    fields = [record.fields for record in caplog.records if record.name == "gateway.requests"]
    assert [(each["viewer"], each["result"]) for each in fields] == [
        (None, "unauthenticated"),
        ("user:alice", "bad_input"),
    ]
    assert "hunter2" not in f"{fields}{caplog.text}"


def test_only_a_big_reply_to_a_remote_client_is_compressed(scripted):
    big, remote = {"query": get_introspection_query()}, {"x_forwarded_for": "192.0.2.7"}
    plain, packed = post(scripted, big), post(scripted, big, **remote)
    assert "content-encoding" not in plain.headers
    assert packed.headers["content-encoding"] == "gzip"
    assert packed.json()["data"] == plain.json()["data"]
    assert "content-encoding" not in post(scripted, **remote).headers
    assert "content-encoding" not in post(scripted, big, accept_encoding="gzip;q=0, br", **remote).headers


def preflight(gateway, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    return gateway.http.options("/graphql", headers={"origin": origin, **asked})


def test_cors_is_closed_by_default(scripted):
    assert "access-control-allow-origin" not in preflight(scripted, "https://portal.example.org").headers
    assert "access-control-allow-origin" not in post(scripted, origin="https://portal.example.org").headers


def test_cors_opens_to_the_listed_origins_alone():
    portal = "https://portal.example.org"
    with scripted_gateway(server={"cors_origins": ["HTTPS://Portal.example.org:443/"]}) as gateway:
        assert preflight(gateway, portal).headers["access-control-allow-origin"] == portal
        assert "access-control-allow-origin" not in preflight(gateway, f"{portal}.example.com").headers
        assert post(gateway, origin=portal, authorization="").headers["access-control-allow-origin"] == portal
        with gateway.signed_in(origin=portal):
            assert gateway.metric("hpcql_websockets") == 1
