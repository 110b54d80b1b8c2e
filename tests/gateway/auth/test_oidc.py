import asyncio
import hmac
import time

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from adapters.model.viewer import Scope
from gateway.auth import provider as key_source
from gateway.auth.authenticator import Authenticator
from tests.gateway.auth.signing_in import refusal_of, verifier
from tests.gateway.provider import key
from tests.gateway.scripted import EVENTS, VIEWER, closing_of, error_of, hear, scripted_gateway, start
from tests.serving import Client, wait_for


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "EdDSA"])
async def test_a_signed_token_is_its_user_until_it_expires(provider, algorithm):
    signer, expiry = key("signer", algorithm), int(time.time()) + 99
    provider.published += ["junk", {"kty": "oct", "k": "c2VjcmV0"}, {"kty": "RSA", "n": 5}, signer.published]
    viewer = await verifier(provider)(provider.token(signer, exp=expiry, aud=["account", "hpcql"]))
    assert (viewer.identity, viewer.user, viewer.expires_at) == ("user:alice", "alice", expiry)
    assert viewer.scopes == {Scope.READ, Scope.WRITE}
    assert not viewer.is_login_user


async def test_a_claim_may_hold_any_name_that_a_directory_gives(provider):
    verify = verifier(provider)
    for name in ("ada@ad.example.org", "AD\\ada", "AD+ada", "Ada.Lovelace", "20231234", "node01$", "zoë"):
        assert (await verify(provider.token(preferred_username=name))).user == name


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("hpcql_secret", "does not come after `Bearer`"),
        ("Token hpcql_secret", "does not come after `Bearer`"),
        ("Bearer:hpcql_secret", "does not come after `Bearer`"),
        ("Bearer ", "There is no token"),
        ("", "There is no token"),
    ],
)
async def test_a_token_without_bearer_is_told_so_and_not_repeated(header, words):
    status, message = await refusal_of(Authenticator(None, None).viewer(header))
    assert (status, words in message, "secret" in message) == (401, True, False)


async def test_a_token_that_fails_any_check_is_refused_with_the_cause(provider):
    rsa_key = key("signer", "RS256")
    provider.published.append(rsa_key.published)
    public_pem = rsa_key.private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    token, now, verify = provider.token, int(time.time()), verifier(provider)
    head, _, signature = token().split(".")
    cases = [
        (token(exp=now - 1), "expired"),
        (token(exp=now - 9999), "expired"),
        (token(exp=None), "no exp claim"),
        (token(exp=str(now + 99)), "well-formed"),
        (token(exp=float("inf")), "well-formed"),
        (token(nbf=now + 999), "not valid yet"),
        (token(aud="hpcql-test"), "another audience"),
        (token(aud=None), "no aud claim"),
        (token(iss=provider.issuer + "/"), "another issuer"),
        (token(iss=provider.issuer[:-1]), "another issuer"),
        (token(iss=None), "no iss claim"),
        (token(header={"alg": "none"}, sign=lambda data: b""), "algorithm"),
        (token(rsa_key, {"alg": "HS256"}, lambda data: hmac.digest(public_pem, data, "sha256")), "algorithm"),
        (token(header={"typ": "logout+jwt"}), "type"),
        (token(header={"crit": ["unheard-of"], "unheard-of": 1}), "well-formed"),
        (token(cnf={"jkt": "thumbprint"}), "bound"),
        (token(key("forger"), {"kid": "first"}), "None of the provider's keys"),
        (token(key("forger"), {"kid": None, "jwk": key("forger").published}), "None of the provider's keys"),
        (f"{head}.{token(preferred_username='root').split('.')[1]}.{signature}", "None of the provider's keys"),
        (token(preferred_username=None), "user_claim"),
        (token(preferred_username="../bob"), "user_claim"),
        (token(preferred_username="alice\n"), "user_claim"),
        (token(preferred_username=["alice"]), "user_claim"),
        ("a.b.c", "well-formed"),
    ]
    for each, cause in cases:
        status, message = await refusal_of(verify(each))
        assert status == 401
        assert cause in message


async def test_what_the_specifications_allow_is_accepted(provider):
    verify = verifier(provider)
    for token in (
        provider.token(header={"kid": None, "typ": None}),
        provider.token(header={"typ": "application/AT+JWT"}),
        provider.token(nbf=int(time.time()) + 30, iat=int(time.time()) + 30, exp=time.time() + 99.5),
    ):
        assert (await verify(token)).user == "alice"


@pytest.mark.parametrize(
    ("bits", "marks"), [(1024, {}), (2048, {"use": "enc"}), (2048, {"key_ops": ["encrypt"]}), (2048, {"alg": "PS256"})]
)
async def test_a_weak_key_or_one_meant_for_something_else_signs_nobody_in(provider, bits, marks):
    signer = key("signer", "RS256", bits)
    provider.published = [signer.published | marks]
    assert (await refusal_of(verifier(provider)(provider.token(signer))))[0] == 401


async def test_groups_add_scopes(provider):
    verify = verifier(provider, scopes=[], groups_claim="realm.roles", groups={"users": ["read"], "ops": ["READ_ALL"]})
    both = await verify(provider.token(realm={"roles": ["users", "ops", "other", {}]}))
    assert both.scopes == {Scope.READ, Scope.READ_ALL}
    assert (await verify(provider.token(**{"realm.roles": "users"}))).scopes == {Scope.READ}
    assert (await refusal_of(verify(provider.token(realm={"roles": "devops"}))))[0] == 403
    service = await verify(provider.token(realm={"roles": ["ops"]}, preferred_username=None))
    assert (service.identity, service.user) == ("oidc:17", None)


async def test_an_account_can_be_cut_from_a_verified_address(provider):
    verify = verifier(provider, user_claim="email", user_pattern=r"(\w+)@example\.org")
    assert (await verify(provider.token(email="bob@example.org", email_verified=True))).user == "bob"
    for claims in ({"email": "bob@example.org"}, {"email": "bob@example.org.example.com", "email_verified": True}):
        assert (await refusal_of(verify(provider.token(**claims))))[0] == 401


async def test_a_new_key_is_found_and_a_withdrawn_one_stops_working(provider, monkeypatch):
    monkeypatch.setattr(key_source, "RETRY_SECONDS", 0)
    verify, old = verifier(provider), provider.token()
    await verify(old)
    provider.published = [key("second").published]
    assert (await verify(provider.token(key("second")))).user == "alice"
    assert (await refusal_of(verify(old)))[0] == 401


async def test_many_forged_tokens_cost_the_provider_one_read(provider, monkeypatch):
    monkeypatch.setattr(key_source, "RETRY_SECONDS", 600)
    verify = verifier(provider)
    for _ in range(2):
        await asyncio.gather(*(refusal_of(verify(provider.token(header={"kid": str(n)}))) for n in range(20)))
    assert provider.key_reads == 1


async def test_with_the_provider_down_cached_keys_work_and_others_cannot_be_judged(provider, monkeypatch):
    monkeypatch.setattr(key_source, "RETRY_SECONDS", 0)
    verify = verifier(provider)
    await verify(provider.token())
    provider.is_down = True
    provider.published.append(key("second").published)
    assert (await refusal_of(verify(provider.token(key("second")))))[0] == 503
    assert (await verify(provider.token(preferred_username="bob"))).user == "bob"
    provider.is_down = False
    assert (await verify(provider.token(key("second")))).user == "alice"


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [({"issuer": "https://other.example.org"}, "calls itself"), ({"jwks_uri": "file:///keys"}, "not https")],
)
async def test_metadata_that_cannot_be_trusted_yields_no_keys(provider, caplog, metadata, cause):
    provider.metadata |= metadata
    assert (await refusal_of(verifier(provider)(provider.token())))[0] == 503
    assert provider.key_reads == 0
    assert cause in caplog.text


def test_keys_are_read_again_without_being_asked_for(provider):
    with scripted_gateway(oidc=provider.settings(keys_refresh_seconds=0.05)) as gateway:
        client = Client(gateway.url, {"jwt": provider.token(preferred_username="dana")})
        assert client.ask(VIEWER)["viewer"]["user"] == "dana"
        assert gateway.ask(VIEWER)["viewer"]["user"] == "alice"
        provider.published = [key("second").published]
        assert error_of(wait_for(lambda: "errors" in (reply := client.post(VIEWER)) and reply))[0] == "UNAUTHENTICATED"


def test_a_subscription_ends_when_its_token_does(provider):
    with scripted_gateway(oidc=provider.settings()) as gateway:
        Client(gateway.url, {"jwt": provider.token()}).ask(VIEWER)
        token = provider.token(exp=time.time() + 2)
        client = Client(gateway.url, {"jwt": token})
        with client.subscribe(EVENTS) as results, gateway.signed_in(token) as websocket:
            start(websocket, "1", EVENTS)
            assert hear(websocket)["payload"] == next(results) == {"data": {"n": 0}}
            assert closing_of(websocket) == (4403, "The token has expired. Get a new one.")
            assert [error_of(result)[0] for result in results] == ["UNAUTHENTICATED"]
        wait_for(lambda: gateway.script.open_subscriptions == 0)
        assert "expired" in error_of(wait_for(lambda: "errors" in (reply := client.post(VIEWER)) and reply))[1]
