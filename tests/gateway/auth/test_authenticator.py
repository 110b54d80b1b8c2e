import asyncio

import pytest

from gateway.auth import provider as key_source
from gateway.common.errors import StartupError
from gateway.settings import parse_settings
from tests.gateway.auth.signing_in import Door, map_file, refusal_of, verifier
from tests.gateway.provider import key


def two(provider, other_provider, **both):
    second = other_provider.settings(shares_user_names=True, **both)
    return Door(oidc=provider.settings(**both), issuers={"second": second})


async def test_a_token_is_judged_by_its_own_issuers_keys_and_rules(provider, other_provider, tmp_path):
    other_provider.published = [key("second").published]
    second = other_provider.settings(user_map=map_file(tmp_path, "alice guest1"), scopes=["read"])
    door = Door(oidc=provider.settings(groups={"ops": ["admin"]}), issuers={"second": second})
    viewer = await door(other_provider.token(key("second"), groups=["ops"]))
    assert (viewer.user, [scope.value for scope in viewer.scopes]) == ("guest1", ["read"])
    assert provider.key_reads == 0
    assert (await door(provider.token())).user == "alice"
    assert door.viewer_now(viewer) == viewer
    assert verifier(provider).viewer_now(viewer) is None
    assert "None of the provider's keys" in (await refusal_of(door(provider.token(key("second")))))[1]
    assert "another issuer" in (await refusal_of(door(provider.token(iss="https://elsewhere.example.org"))))[1]


async def test_one_subject_at_two_issuers_is_two_viewers(provider, other_provider):
    door = two(provider, other_provider, scopes=["read_all"])
    first, second = [await door(each.token(preferred_username=None)) for each in (provider, other_provider)]
    assert (first.identity, second.identity) == ("oidc:17", f"issuer:{other_provider.issuer}#17")


async def test_an_issuer_that_hangs_holds_up_no_other(provider, other_provider, monkeypatch):
    monkeypatch.setattr(key_source, "FETCH_SECONDS", 600)
    provider.may_answer.clear()
    door = two(provider, other_provider)
    upkeep = asyncio.create_task(door.authenticator.keep_keys_fresh())
    waiting = asyncio.create_task(door(provider.token()))
    assert (await door(other_provider.token(preferred_username="bob"))).user == "bob"
    assert not waiting.done()
    provider.may_answer.set()
    assert (await waiting).user == "alice"
    upkeep.cancel()
    await asyncio.wait([upkeep])


async def test_an_issuer_whose_keys_are_at_no_address_is_only_down(provider):
    provider.metadata["jwks_uri"] = "http://127.0.0.1:99999/keys"
    assert (await refusal_of(verifier(provider)(provider.token())))[0] == 503


async def test_keys_outlive_a_reload_while_the_provider_is_down_but_viewers_do_not(provider):
    before, token = verifier(provider), provider.token(preferred_username="Ada")
    assert (await before(token)).user == "Ada"
    provider.is_down = True
    assert (await verifier(provider, before, fold_case=True)(token)).user == "ada"
    assert (await refusal_of(verifier(provider, before, algorithms=["RS256"])(token)))[0] == 401
    assert (await refusal_of(verifier(provider)(token)))[0] == 503


A, B = ({"issuer": f"https://{name}.example.org", "audience": "hpcql"} for name in "ab")
ASKED = {"url": "https://a.example.org/introspect", "client_id": "gateway", "client_secret_file": "secret"}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (A, B, "[auth.oidc] and [auth.issuers.b] could give one user name to two people"),
        (A, B | {"user_map": "map", "user_pattern": "(.*)@b"}, "one user name to two people"),
        (A, A | {"user_map": "map"}, "the same issuer"),
        (A | {"introspection": ASKED}, B | {"user_map": "map", "introspection": ASKED}, "give each a token_pattern"),
        (None, B | {"algorithms": []}, "auth.issuers.b: algorithms is empty"),
        (None, B | {"token_scopes": {}}, "auth.issuers.b.token_scopes: this is empty"),
        (None, B | {"token_scopes": {"a b": ["read"]}}, "one word"),
        (None, B | {"token_scopes": {"compute": {"read": ["read"]}}}, 'in quotes, as in "compute.read"'),
        (None, B | {"introspection": ASKED | {"url": "http://a.example.org"}}, "introspection.url: give an https"),
        (None, B | {"introspection": ASKED | {"client_secret_variable": "V"}}, "client_secret_file or"),
        (None, B | {"introspection": ASKED | {"client_secret": "s3cret"}}, "Did you mean client_secret_file?"),
    ],
)
def test_settings_that_would_mix_up_providers_or_do_nothing_are_refused(first, second, words):
    with pytest.raises(StartupError) as error:
        parse_settings({"auth": {"oidc": first, "issuers": {"b": second}}})
    assert words in str(error.value)
    assert "s3cret" not in str(error.value)
