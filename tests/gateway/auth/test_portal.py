"""A portal's token, through a real gateway."""

import json
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from gateway.common.errors import StartupError
from gateway.settings import parse_settings
from tests.gateway.scripted import PROTOCOL, VIEWER, closing_of, hear, say, start
from tests.serving import serving, wait_for

VIEWERS = {
    "portal": {"name": "portal", "scopes": ["act_for", "read", "write"]},
    "admin": {"name": "admin", "scopes": ["admin"]},
    "ada": {"user": "ada", "scopes": ["read"]},
}
ORIGIN = "https://portal.example.org"


@pytest.fixture(scope="module")
def gateway():
    settings = {
        "server": {"cors_origins": [ORIGIN], "log_format": "json"},
        "limits": {"max_sockets": 1},
        "clusters": {"a": {"scheduler": "slurm", "bin_dir": "/nonexistent"}},
    }
    with serving(settings, VIEWERS) as running:
        yield running


def post(gateway, *users, query=VIEWER, viewer="portal"):
    headers = [*gateway.headers(viewer).items(), *((b"Hpcql-User", each) for each in users)]
    return gateway.http.post(gateway.url, json={"query": query}, headers=headers)


@contextmanager
def socket_of(gateway, viewer="portal", headers=None, **payload):
    with connect(gateway.websocket_url, subprotocols=[PROTOCOL], proxy=None, additional_headers=headers) as websocket:
        say(websocket, "connection_init", payload={**gateway.headers(viewer), **payload})
        yield websocket


def test_the_request_is_the_named_users_with_the_tokens_other_scopes(gateway):
    assert post(gateway, "zoë".encode()).json()["data"]["viewer"] == {"user": "zoë", "scopes": ["READ", "WRITE"]}
    assert post(gateway).json()["data"]["viewer"] == {"user": None, "scopes": ["READ", "WRITE", "ACT_FOR"]}


def test_with_no_user_named_it_cannot_submit(gateway):
    query = 'mutation { submitJob(input: {cluster: "a", script: "true"}) { status problem { code } } }'
    answer = post(gateway, query=query).json()["data"]["submitJob"]
    assert answer == {"status": "NOT_SUBMITTED", "problem": {"code": "FORBIDDEN"}}


@pytest.mark.parametrize("viewer", ["ada", "admin"])
def test_the_header_without_the_scope_is_refused(gateway, viewer):
    response = post(gateway, b"ada", viewer=viewer)
    assert (response.status_code, "act_for" in response.text) == (403, True)
    with socket_of(gateway, viewer, user="ada") as websocket:
        assert closing_of(websocket)[0] == 4403


@pytest.mark.parametrize(
    ("users", "status"),
    [
        *(([name], 403) for name in (b"root", b"ROOT", b"slurm", b"nobody")),
        *(([name], 400) for name in (b"", b"-x", b"#0", b"a b", b"ada,ben", b"\xff", b"x" * 257)),
        ([b"ada", b"ben"], 400),
    ],
)
def test_only_one_ordinary_user_can_be_named(gateway, users, status):
    assert post(gateway, *users).status_code == status


def test_a_socket_names_its_user_in_any_of_three_places_and_each_user_has_their_own_limits(gateway):
    with (
        socket_of(gateway, user="ben") as ben,
        socket_of(gateway, headers={"Hpcql-User": "cy"}) as cy,
        socket_of(gateway, **{"Hpcql-User": "di"}) as di,
    ):
        for user, websocket in (("ben", ben), ("cy", cy), ("di", di)):
            assert hear(websocket) == {"type": "connection_ack"}
            start(websocket, "1", VIEWER)
            assert hear(websocket)["payload"]["data"]["viewer"]["user"] == user
        with socket_of(gateway, user="ben") as second:
            assert "max_sockets" in closing_of(second)[1]


@pytest.mark.parametrize(
    "naming", [{"user": None}, {"user": 7}, {"user": "\ud800"}, {"user": "eve", "headers": {"Hpcql-User": "fay"}}]
)
def test_a_socket_that_names_no_one_user_is_closed(gateway, naming):
    with socket_of(gateway, **naming) as websocket:
        assert closing_of(websocket)[0] in (4400, 4403)


def test_the_audit_and_the_access_log_name_both(gateway):
    post(gateway, b"gus", query='mutation { cancelJobs(ids: ["z:1"]) { results { ok } } }')

    def lines():
        found = [
            json.loads(line) for line in gateway.log_text().splitlines() if '"user:gus"' in line and line[-1] == "}"
        ]
        return len(found) == 2 and found

    audit, access = wait_for(lines)
    assert (audit["action"], audit["user"], audit["portal"]) == ("cancel", "gus", "token:portal")
    assert (access["operation"], access["portal"]) == ("mutation", "token:portal")


def test_a_browser_may_send_the_header(gateway):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization, hpcql-user"}
    response = gateway.http.options(gateway.url, headers={"origin": ORIGIN, **asking})
    assert (response.status_code, "hpcql-user" in response.headers["access-control-allow-headers"]) == (200, True)


@pytest.mark.parametrize(
    ("block", "remedy"),
    [
        ({"scopes": ["act_for"]}, "other scopes"),
        ({"scopes": ["read_accounts"]}, "name the accounts"),
        ({"scopes": ["read"], "accounts": ["physics"]}, "add it"),
        ({"scopes": ["read", "read_output"]}, "add read_all"),
    ],
)
def test_a_token_that_would_not_do_what_was_meant_is_refused(block, remedy):
    with pytest.raises(StartupError, match=remedy):
        parse_settings({"auth": {"tokens": [{"sha256": "0" * 64, "user": "ada", **block}]}})
