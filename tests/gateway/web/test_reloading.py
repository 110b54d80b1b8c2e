"""Reloads through `Application.reload`, as a host would, with real clients."""

import asyncio
import logging
import threading
from contextlib import asynccontextmanager, contextmanager
from unittest.mock import patch

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from gateway import StartupError, create_app
from gateway.common.tokens import digest
from gateway.web import reloading
from gateway.web.endpoint.websocket import MAX_UNSENT_REFUSALS
from tests.gateway.hosting import on_stock_uvicorn
from tests.gateway.provider import running_provider
from tests.gateway.scripted import EVENTS, VIEWER, Script, ScriptedGateway, closing_of, error_of, hear, start
from tests.serving import as_toml, wait_for

TOKENS = {
    "alice": {"user": "alice", "scopes": ["read_all"]},
    "bob": {"user": "bob", "scopes": ["read_all", "write"]},
}
SECRET = "hunter2-hunter2"


def settings(tokens=TOKENS, oidc=None, **more):
    return {
        "server": {"state": "sqlite:///:memory:"},
        "auth": {"tokens": [{"sha256": digest(name), **each} for name, each in tokens.items()], "oidc": oidc},
        "clusters": {"a": {"scheduler": "slurm", "bin_dir": "/nowhere"}},
        **more,
    }


@contextmanager
def hosted(source):
    app, loops = create_app(source), []

    @asynccontextmanager
    async def lifespan(_host):
        loops.append(asyncio.get_running_loop())
        async with app.router.lifespan_context(app):
            yield

    with on_stock_uvicorn(Starlette(routes=[Mount("/hpc", app)], lifespan=lifespan)) as address:
        app.backend.service = script = Script(real := app.backend.service)
        script.set_limits = real.set_limits
        gateway = ScriptedGateway(
            f"{address}/hpc/graphql", {name: name for name in (*TOKENS, "new")}, None, script, None
        )
        gateway.begin_reload = lambda *given: asyncio.run_coroutine_threadsafe(app.reload(*given), loops[0])
        gateway.reload = lambda *given: gateway.begin_reload(*given).result(60)
        with gateway.http:
            yield gateway


def metric(gateway, name):
    (line,) = [each for each in gateway.http.get("/metrics").text.splitlines() if each.startswith(f"{name} ")]
    return float(line.split()[1])


def is_still_served(websocket):
    start(websocket, "asked", VIEWER)
    return [hear(websocket)["type"], hear(websocket)["type"]] == ["next", "complete"]


@pytest.mark.parametrize(
    ("bob", "reason"),
    [
        (None, "withdrawn"),
        ({"user": "carol", "scopes": ["read_all", "write"]}, "withdrawn"),
        ({"user": "bob", "scopes": ["read"]}, "has changed"),
    ],
)
def test_the_streams_of_a_withdrawn_or_narrowed_token_end_and_others_go_on(bob, reason):
    with (
        hosted(settings()) as gateway,
        gateway.signed_in("alice") as kept,
        gateway.signed_in("bob") as closed,
        gateway.subscribe(EVENTS, {"batches": 0}, "alice"),
        gateway.subscribe(EVENTS, {"batches": 0}, "bob") as ended,
    ):
        start(kept, "events", EVENTS, batches=0)
        wait_for(lambda: gateway.script.open_subscriptions == 3)
        assert (
            gateway.reload(settings({"alice": TOKENS["alice"], "new": {"user": "n"}, **({"bob": bob} if bob else {})}))
            == []
        )

        code, said = closing_of(closed)
        assert (code, reason in said) == (4403, True)
        assert [error_of(each) for each in ended] == [("UNAUTHENTICATED", said)]
        assert is_still_served(kept)
        assert gateway.script.open_subscriptions == 2
        assert gateway.ask(VIEWER, viewer="new")["viewer"]["user"] == "n"
        assert ("errors" in gateway.post(VIEWER, viewer="bob")) == (bob is None)


def test_a_changed_user_map_closes_only_the_sockets_that_it_concerns_while_the_provider_is_down(tmp_path):
    (users := tmp_path / "users").write_text("alice a1\nbob b1\n")
    with running_provider() as provider, hosted(settings(oidc=provider.settings(user_map=str(users)))) as gateway:
        alice, bob = provider.token(), provider.token(preferred_username="bob")
        with gateway.signed_in(alice) as kept, gateway.signed_in(bob) as closed:
            provider.is_down = True
            users.write_text("alice a1\nbob b2\n")
            gateway.reload()
            assert closing_of(closed)[0] == 4403
            assert is_still_served(kept)
        with gateway.signed_in(bob) as again:
            start(again, "who", VIEWER)
            assert hear(again)["payload"]["data"]["viewer"]["user"] == "b2"


def test_a_user_who_loses_a_cluster_may_no_longer_read_the_metrics_that_name_it():
    tokens, server = {**TOKENS, "new": {"scopes": ["read_all"]}}, {"state": "sqlite:///:memory:", "metrics": "token"}
    with hosted(settings(tokens, server=server)) as gateway:

        def statuses():
            return [gateway.http.get("/metrics", headers=gateway.headers(name)).status_code for name in tokens]

        assert statuses() == [200, 200, 200]
        kept = {"a": {**settings()["clusters"]["a"], "access": {"users": ["alice"]}}}
        gateway.reload(settings(tokens, server=server, clusters=kept))
        assert statuses() == [200, 403, 200]


def test_new_limits_hold_for_a_query_that_was_cached_and_close_nothing():
    aliased = "{ a: __typename b: __typename }"
    with hosted(settings()) as gateway, gateway.signed_in() as kept:
        gateway.ask(aliased)
        gateway.reload(settings(limits={"max_aliases": 1, "max_sockets": 1, "max_body_bytes": 1024}))
        assert "max_aliases" in error_of(gateway.post(aliased))[1]
        assert "max_body_bytes" in error_of(gateway.post(VIEWER + " " * 1024))[1]
        with pytest.raises(Exception, match="max_sockets"), gateway.signed_in():
            pass
        assert is_still_served(kept)
        gateway.reload(settings(limits={"requests_per_second": 0.001, "request_burst": 1}))
        assert "requests_per_second" in error_of([gateway.post(VIEWER) for _ in range(2)][-1])[1]
        gateway.reload(settings())
        assert gateway.ask(VIEWER)["viewer"]["user"] == "alice"


def test_a_socket_that_is_far_over_a_lowered_limit_is_refused_more_and_stays_open():
    with hosted(settings()) as gateway, gateway.signed_in() as kept:
        for number in range(many := MAX_UNSENT_REFUSALS + 2):
            start(kept, str(number), EVENTS, batches=0)
        wait_for(lambda: gateway.script.open_subscriptions == many)
        gateway.reload(settings(limits={"max_subscriptions": 1}))
        start(kept, "more", EVENTS, batches=0)
        assert "max_subscriptions" in hear(kept)["payload"][0]["message"]
        assert gateway.script.open_subscriptions == many


def test_the_metrics_no_longer_name_a_removed_cluster():
    with hosted(settings()) as gateway:
        wait_for(lambda: 'hpcql_commands_total{cluster="a"' in gateway.http.get("/metrics").text)
        gateway.reload(settings(clusters={"b": settings()["clusters"]["a"]}))
        assert 'cluster="a"' not in gateway.http.get("/metrics").text


def test_a_bad_file_changes_nothing_and_is_logged_with_no_secret(tmp_path, caplog):
    (file := tmp_path / "hpcql.toml").write_text(as_toml(settings()))
    (tmp_path / "key").write_text(SECRET)
    without_bob = {"alice": TOKENS["alice"]}

    def with_ssh(**files):
        return as_toml(settings(without_bob, clusters={"b": {"ssh": {"host": "127.0.0.1", "port": 1, **files}}}))

    issuer = {"issuer": "https://login.example.org", "audience": "hpcql"}
    cases = [
        (f'[server]\nstate = "redis://:{SECRET}@here', "not valid TOML"),
        (as_toml(settings(without_bob, server={"state": f"reddis://:{SECRET}@here"})), "server.state"),
        (as_toml(settings(without_bob, clusters={})), "no cluster"),
        (as_toml(settings(auth=None)), "Nobody could sign in"),
        (with_ssh(key_file="key"), "clusters.b: .*ssh.key_file.* is not an Ed25519"),
        (with_ssh(known_hosts="none"), "ssh.known_hosts.* cannot be read"),
        (as_toml(settings(without_bob, oidc={**issuer, "ca_file": "key"})), "ca_file"),
        (as_toml(settings(without_bob, oidc={**issuer, "user_map": "none"})), "user_map"),
        (None, "No such file"),
    ]
    with hosted(file) as gateway, gateway.signed_in("bob") as kept:
        for text, cause in cases:
            file.unlink() if text is None else file.write_text(text)
            with pytest.raises(StartupError, match=cause) as raised:
                gateway.reload()
            assert f"nothing has changed: {raised.value}" in caplog.text
        assert SECRET not in caplog.text
        assert is_still_served(kept)
        assert gateway.ask("{ clusters { id } }", viewer="bob") == {"clusters": [{"id": "a"}]}
        assert metric(gateway, "hpcql_last_reload_successful") == 0

        file.write_text(as_toml(settings(server={"state": f"redis://:{SECRET}@here"})))
        with caplog.at_level(logging.INFO, "gateway"):
            assert gateway.reload() == ["server.state"]
        assert "restarted: server.state." in caplog.text
        assert SECRET not in caplog.text
        assert metric(gateway, "hpcql_last_reload_successful") == metric(gateway, "hpcql_keys_needing_restart") == 1


def test_a_file_that_is_slow_to_read_holds_up_no_request_and_is_given_up(tmp_path):
    (file := tmp_path / "hpcql.toml").write_text(as_toml(settings()))
    reading, may_end = threading.Event(), threading.Event()

    def stuck(_file):
        reading.set()
        may_end.wait(90)
        return as_toml(settings({"alice": TOKENS["alice"]}))

    with hosted(file) as gateway, patch("gateway.settings.loading._read", stuck):
        try:
            with patch.object(reloading, "READ_SECONDS", 0.01), pytest.raises(StartupError, match="took over"):
                gateway.reload()
            reload = gateway.begin_reload()
            assert reading.wait(60)
            assert gateway.ask(VIEWER, viewer="bob")["viewer"]["user"] == "bob"
        finally:
            may_end.set()
        assert reload.result(60) == []
        assert error_of(gateway.post(VIEWER, viewer="bob"))[0] == "UNAUTHENTICATED"
