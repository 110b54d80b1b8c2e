import asyncio
import logging
import os
import time
from types import SimpleNamespace

import pytest

from gateway.auth import authenticator, introspection
from gateway.auth import provider as key_source
from gateway.common.errors import StartupError
from gateway.common.tokens import digest, new_token
from tests.gateway.auth.signing_in import Door, map_file, refusal_of, verifier
from tests.gateway.provider import CLIENT_SECRET


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Stands still until a test adds to `seconds`."""
    began = time.time()
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds, time=lambda: began + clock.seconds)
    for module in (introspection, authenticator):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(key_source, "FETCH_SECONDS", 90)
    return clock


@pytest.fixture
def asking(provider, tmp_path):
    def asking(earlier=None, oidc=None, **more):
        return verifier(provider, earlier, introspection=provider.introspection(tmp_path, **more), **(oidc or {}))

    return asking


async def test_one_question_serves_all_requests_until_the_answer_is_old(provider, asking, clock):
    door, token = asking(), provider.opaque()
    assert {each.user for each in await asyncio.gather(*(door(token) for _ in range(100)))} == {"alice"}
    del provider.answers[token]
    clock.seconds = 59
    assert (await door(token)).user == "alice"
    assert provider.asked == [token]
    clock.seconds = 60
    for _ in range(3):
        status, message = await refusal_of(door(token))
        assert (status, "revoked" in message) == (401, True)
    assert provider.asked == [token] * 2


async def test_an_answer_is_not_used_past_the_tokens_expiry(provider, asking, clock):
    door, token = asking(), provider.opaque(exp=clock.time() + 10)
    await door(token)
    clock.seconds = 10
    assert "expired" in (await refusal_of(door(token)))[1]


async def test_a_caller_who_leaves_does_not_cancel_the_others_question(provider, asking):
    door, token = asking(), provider.opaque()
    leaving, staying = (asyncio.create_task(door(token)) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert (await staying).user == "alice"


async def test_an_active_token_must_still_be_an_access_token_for_this_gateway(provider, asking, clock):
    door = asking()
    for claims, cause in [
        ({"aud": "other"}, "another audience"),
        ({"aud": "hpcql-test", "client_id": "hpcql"}, "another audience"),
        ({"aud": None, "client_id": "other"}, "another audience"),
        ({"aud": None, "client_id": "hpcql", "token_type": None}, "another audience"),
        ({"iss": "https://elsewhere.example.org"}, "another issuer"),
        ({"token_type": "Refresh"}, "type"),
        ({"exp": clock.time()}, "expired"),
        ({"nbf": clock.time() + 999}, "not valid yet"),
        ({"cnf": {"jkt": "thumbprint"}}, "bound"),
    ]:
        status, message = await refusal_of(door(provider.opaque(**claims)))
        assert (status, cause in message) == (401, True), claims
    for claims in [
        {"aud": ["other", "hpcql"], "iss": None, "exp": None, "token_type": None},
        {"aud": [], "client_id": "hpcql", "token_type": "urn:ietf:params:oauth:token-type:access_token"},
    ]:
        assert (await door(provider.opaque(**claims))).user == "alice"


async def test_a_provider_that_cannot_be_asked_is_not_taken_to_say_no(provider, asking, clock, caplog):
    caplog.set_level(logging.DEBUG)
    door, token = asking(), provider.opaque()
    await door(token)
    provider.is_down, clock.seconds = True, 60
    assert [(await refusal_of(door(token)))[0] for _ in range(3)] == [503] * 3
    assert len(provider.asked) == 2
    provider.is_down, clock.seconds = False, 65
    assert (await door(token)).user == "alice"
    for odd in ({"active": "true"}, {"active": None}, {"exp": "soon"}):
        assert (await refusal_of(door(provider.opaque(**odd))))[0] == 503
    assert "answered 503. Check [auth.oidc.introspection]" in caplog.text
    assert token not in caplog.text
    assert "s3cret" not in caplog.text


async def test_a_provider_that_hangs_is_given_up(provider, asking, monkeypatch):
    monkeypatch.setattr(key_source, "FETCH_SECONDS", 0.05)
    provider.may_answer.clear()
    assert (await refusal_of(asking()(provider.opaque())))[0] == 503


async def test_made_up_tokens_neither_flood_the_provider_nor_shut_others_out(provider, asking, clock):
    door, known = asking(max_bad_tokens_per_second=2), provider.opaque()
    await door(known, "flooder")
    statuses = [(await refusal_of(door(f"junk{n}", "flooder")))[0] for n in range(200)]
    assert statuses == [401] * 5 + [503] * 195
    for _ in range(12):
        assert (await door(provider.opaque(), "other")).user == "alice"
    clock.seconds, provider.asked = 60, []
    await asyncio.gather(*(refusal_of(door(f"more{n}", f"address{n}")) for n in range(200)))
    assert len(provider.asked) == 10
    assert (await door(known, "flooder")).user == "alice"


async def test_the_caches_are_bounded_and_bad_tokens_push_out_no_good_one(provider, asking, monkeypatch):
    monkeypatch.setattr(introspection, "MAX_CACHED_TOKENS", 2)
    door, good = asking(), provider.opaque()
    await door(good)
    for each in ("a", "b", "c", "c", "a"):
        await refusal_of(door(each))
    await door(good)
    assert provider.asked == [good, "a", "b", "c", "a"]


async def test_no_static_token_and_no_jwt_is_sent_to_a_provider(provider, other_provider, tmp_path):
    oidc = provider.settings(introspection=provider.introspection(tmp_path))
    before = Door(oidc=oidc, tokens=[{"sha256": digest("made-by-hand"), "user": "bob"}])
    assert (await before("made-by-hand")).user == "bob"
    door, foreign = Door(Door(before, oidc=oidc), oidc=oidc), other_provider.token()
    assert (await door(provider.token())).user == "alice"
    broken = (foreign[:100], f'"{foreign}"', f"{foreign}.", f'"{new_token()}"', "a b", "é", "x" * 5000)
    for token in ("made-by-hand", new_token(), foreign, *broken):
        assert (await refusal_of(door(token)))[0] == 401
    assert provider.asked == []
    provider.answers["v1.dotted.token"] = provider.answers[provider.opaque()]
    assert (await door("v1.dotted.token")).user == "alice"


async def test_each_provider_is_sent_only_the_tokens_of_its_pattern(provider, other_provider, tmp_path):
    def table(each, pattern):
        return each.settings(shares_user_names=True, introspection=each.introspection(tmp_path, token_pattern=pattern))

    door = Door(issuers={"a": table(provider, "[0-9a-f]{64}|b~both"), "b": table(other_provider, "b~(.+)")})
    first, second = provider.opaque(), other_provider.opaque(preferred_username="bob")
    assert [(await door(each)).user for each in (first, f"b~{second}")] == ["alice", "bob"]
    assert "either of two" in (await refusal_of(door("b~both")))[1]
    assert "not known" in (await refusal_of(door("neither")))[1]
    assert (provider.asked, other_provider.asked) == ([first], [second])


async def test_answers_outlive_a_reload_under_the_new_rules(provider, asking, tmp_path):
    before = asking(oidc={"user_map": map_file(tmp_path, "alice alice\nbob bob")})
    alice, bob, carol = (provider.opaque(preferred_username=name) for name in ("alice", "bob", "carol"))
    viewer, _, _ = await before(alice), await before(bob), await refusal_of(before(carol))
    after = asking(before, {"user_map": map_file(tmp_path, "alice alice\ncarol carol"), "scopes": ["read"]})
    assert (await refusal_of(after(bob)))[0] == 403
    assert (await after(carol)).user == "carol"
    provider.is_down = True
    assert [scope.value for scope in (await after(alice)).scopes] == ["read"]
    assert before.viewer_now(viewer) == viewer
    assert verifier(provider).viewer_now(viewer) is None


async def test_with_no_algorithms_no_jwt_is_taken_and_no_key_is_read(provider, asking):
    door, earlier = asking(oidc={"algorithms": []}), await asking()(provider.token())
    provider.key_reads = 0
    await door.authenticator.keep_keys_fresh()
    assert "JWTs are not accepted" in (await refusal_of(door(provider.token())))[1]
    assert (door.viewer_now(earlier), provider.key_reads) == (None, 0)


async def test_the_secret_leaves_the_environment_and_is_still_there_for_a_reload(provider, asking, monkeypatch):
    monkeypatch.setattr(introspection, "_taken_variables", {})
    monkeypatch.setenv("PROVIDER_SECRET", CLIENT_SECRET)
    variable = {"client_secret_file": None, "client_secret_variable": "PROVIDER_SECRET"}
    await asking(**variable)(provider.opaque())
    assert "PROVIDER_SECRET" not in os.environ
    await asking(**variable, encode_credentials=False)(provider.opaque())
    assert provider.credentials == ["gateway:s3cret%2B%2F%3D%3A%25", f"gateway:{CLIENT_SECRET}"]


def test_a_secret_that_cannot_be_read_stops_the_start_and_is_not_quoted(asking, tmp_path):
    (tmp_path / "two").write_text("id\ns3cret\n")
    (tmp_path / "empty").write_text("\n")
    for more, words in [
        ({"client_secret_file": "s3cret"}, "client_secret_file: No such file"),
        ({"client_secret_file": tmp_path / "two"}, "one line"),
        ({"client_secret_file": tmp_path / "empty"}, "one line"),
        ({"client_secret_file": None, "client_secret_variable": "s3cret"}, "without that variable"),
        ({"client_secret_file": None, "client_secret_variable": "s3cret+"}, "client_secret_variable: "),
    ]:
        with pytest.raises(StartupError, match=words) as error:
            asking(**more)
        assert "s3cret" not in str(error.value)
