"""Sockets and event streams that were opened with an opaque token."""

import pytest

from gateway.auth import provider as key_source
from tests.gateway.scripted import EVENTS, VIEWER, closing_of, error_of, hear, scripted_gateway, start
from tests.serving import Client, wait_for


@pytest.fixture
def gateway(provider, tmp_path, monkeypatch):
    monkeypatch.setattr(key_source, "FETCH_SECONDS", 90)
    groups = {"ops": ["read_all"], "portals": ["act_for"]}
    oidc = provider.settings(groups=groups, introspection=provider.introspection(tmp_path, cache_seconds=0.1))
    with scripted_gateway(oidc=oidc) as gateway:
        yield gateway


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        ({"active": False}, 4403, "revoked"),
        ({"groups": []}, 4403, "has changed"),
        ({"preferred_username": "bob"}, 4403, "has changed"),
        ({"active": None}, 1013, "could not be asked"),
    ],
)
def test_they_last_while_the_provider_gives_the_same_answer(provider, gateway, answer, code, words):
    token = provider.opaque(groups=["ops"])
    with Client(gateway.url, {"opaque": token}).subscribe(EVENTS) as results, gateway.signed_in(token) as websocket:
        asked = len(provider.asked)
        wait_for(lambda: len(provider.asked) > asked + 1)
        start(websocket, "1", EVENTS)
        assert hear(websocket)["payload"] == next(results) == {"data": {"n": 0}}
        provider.answers[token] = provider.answers[token] | answer
        closing = closing_of(websocket)
        assert (closing[0], words in closing[1]) == (code, True)
        assert [words in error_of(result)[1] for result in results] == [True]
        # Without `complete` a client connects again, as it does after 1013.
        assert results.is_complete == (code == 4403)
    wait_for(lambda: gateway.script.open_subscriptions == 0)


def test_a_portals_revoked_token_ends_the_socket_of_a_user_whom_it_named(provider, gateway):
    token = provider.opaque(groups=["portals"])
    with gateway.signed_in(token, additional_headers={"hpcql-user": "dana"}) as websocket:
        asked = len(provider.asked)
        wait_for(lambda: len(provider.asked) > asked + 1)
        start(websocket, "1", VIEWER)
        assert hear(websocket)["payload"]["data"]["viewer"]["user"] == "dana"
        assert hear(websocket)["type"] == "complete"
        del provider.answers[token]
        assert closing_of(websocket)[0] == 4403
