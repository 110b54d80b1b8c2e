import itertools
from dataclasses import replace

import msgspec
import pytest

from adapters.model.viewer import Scope, SignIn, Viewer
from tests.gateway.auth.signing_in import map_file, refusal_of, verifier

WLCG = {"compute.read": ["read"], "compute.create": ["read", "write"]}


def names(viewer):
    return {scope.value for scope in viewer.scopes}


async def test_a_tokens_scope_is_ignored_until_there_is_a_table(provider):
    token = provider.token(scope="compute.read")
    assert names(await verifier(provider)(token)) == {"read", "write"}
    assert names(await verifier(provider, token_scopes=WLCG)(token)) == {"read"}


@pytest.mark.parametrize(
    "claims",
    [
        {"scope": "openid  compute.create compute.read"},
        {"scp": "compute.create"},
        {"scope": ["compute.create", {}]},
        {"scope": " ".join([*(f"storage.read:/{n}" for n in range(99)), "compute.create"])},
    ],
)
async def test_the_scope_is_read_as_providers_write_it(provider, claims):
    viewer = await verifier(provider, token_scopes=WLCG)(provider.token(**claims))
    assert names(viewer) == {"read", "write"}
    assert len(viewer.sign_in.token_scopes) <= 3


@pytest.mark.parametrize("scope", [None, "", "openid", "compute.read:/x", "COMPUTE.READ", 5])
async def test_a_token_with_no_scope_of_the_table_is_told_which_to_ask_for(provider, scope):
    status, message = await refusal_of(verifier(provider, token_scopes=WLCG)(provider.token(scope=scope)))
    assert (status, "compute.read, compute.create" in message) == (403, True)


async def test_the_table_only_narrows(provider):
    sets = [each for size in (1, 2) for each in itertools.combinations([scope.value for scope in Scope], size)]
    table = {"+".join(each): list(each) for each in sets}
    verify = verifier(provider, scopes=[], groups=table, token_scopes=table)
    signed_in = await verify(provider.token(groups=["read"], scope="read"))
    for group, word in itertools.product(table, repeat=2):
        granted, allowed = (Viewer("", None, frozenset(map(Scope, table[each]))) for each in (group, word))
        sign_in = replace(signed_in.sign_in, groups=(group,), token_scopes=(word,))
        viewer = verify.viewer_now(replace(signed_in, sign_in=sign_in)) or Viewer("", None, frozenset())
        for scope in Scope:
            is_within_read_all = scope is Scope.READ_ACCOUNTS and scope in granted.scopes and "read_all" in table[word]
            assert viewer.can(scope) == (granted.can(scope) and (allowed.can(scope) or is_within_read_all))


async def test_a_groups_accounts_are_under_the_table_too(provider):
    table = {"own": ["read"], "all": ["read_all"]}
    verify = verifier(provider, accounts={"pis": ["physics"]}, token_scopes=table)
    own, wide = [await verify(provider.token(groups=["pis"], scope=word)) for word in table]
    assert (names(own), own.accounts) == ({"read"}, set())
    assert (names(wide), wide.accounts) == ({"read", "read_accounts"}, {"physics"})


async def test_case_is_folded_before_the_pattern_and_only_for_ascii(provider):
    verify = verifier(provider, fold_case=True, user_pattern=r"(?!root@)([a-z]+)@example\.org")
    assert (await verify(provider.token(preferred_username="Kate@EXAMPLE.org"))).identity == "user:kate"
    for name in ("\u212aate@example.org", "ROOT@example.org"):
        assert (await refusal_of(verify(provider.token(preferred_username=name))))[0] == 401


async def test_a_map_names_the_user_and_keeps_out_all_others(provider, tmp_path):
    file = map_file(tmp_path, '"/CN=Ada Lovelace" Ada.L\n')
    verify = verifier(provider, user_claim="sub", user_map=file, fold_case=True, scopes=["read_all"])
    assert (await verify(provider.token(sub="/cn=ADA Lovelace"))).user == "Ada.L"
    status, message = await refusal_of(verify(provider.token(sub="bob")))
    assert (status, "'bob' has no Unix user" in message) == (403, True)
    by_name = verifier(provider, user_map=file, scopes=["read_all"])
    assert (await refusal_of(by_name(provider.token(preferred_username=None))))[0] == 401


async def test_a_map_holds_the_exceptions_to_a_pattern(provider, tmp_path):
    file = map_file(tmp_path, "ada@example.org lovelace\nguest@elsewhere.org guest1\n")
    verify = verifier(provider, user_map=file, user_pattern=r"(\w+)@example\.org")
    claimed = ("ada@example.org", "bob@example.org", "guest@elsewhere.org")
    users = [(await verify(provider.token(preferred_username=each))).user for each in claimed]
    assert users == ["lovelace", "bob", "guest1"]
    assert (await refusal_of(verify(provider.token(preferred_username="bob@elsewhere.org"))))[0] == 403


async def test_a_stored_sign_in_follows_the_map_the_folding_and_the_table(provider, tmp_path):
    def under(text="Ada@example.org ada", **more):
        return verifier(provider, user_map=map_file(tmp_path, text), **more)

    viewer = await under()(provider.token(preferred_username="Ada@example.org", scope="compute.read"))
    stored = msgspec.json.decode(msgspec.json.encode(viewer), type=Viewer)
    assert under().viewer_now(stored) == viewer
    assert under("ada@example.org ada", fold_case=True).viewer_now(stored) == viewer
    assert names(under(token_scopes=WLCG).viewer_now(stored)) == {"read"}
    assert under(token_scopes={"other": ["read"]}).viewer_now(stored) is None
    for text in ("ada@example.org ada", "Ada@example.org bob", ""):
        assert under(text).viewer_now(stored) is None


def stored_earlier(identity, user, sign_in_id):
    return Viewer(identity, user, frozenset({Scope.READ_ALL}), sign_in=SignIn("oidc", sign_in_id))


def test_a_sign_in_that_was_stored_without_its_claims_still_holds(provider, tmp_path):
    # Stores hold these ids, so the way that they are made must not change.
    plain_id, cut_id = "9e6b9894a2f034e73757a280fab8cd45", "42564038d0643de0ad3eb20c0c5371f3"

    def under(**more):
        return verifier(provider, issuer="https://login.example.org", scopes=["read_all"], **more)

    plain, service = stored_earlier("user:Ada", "Ada", plain_id), stored_earlier("oidc:17", None, plain_id)
    cut, pattern = stored_earlier("user:Ada", "Ada", cut_id), r"(\w+)@example\.org"
    assert [under().viewer_now(each) for each in (plain, service, cut)] == [plain, service, None]
    assert under(user_pattern=pattern).viewer_now(cut) == cut
    assert under(user_map=map_file(tmp_path, "Ada Ada")).viewer_now(plain) == plain
    assert under(fold_case=True).viewer_now(plain) is None
    assert under(user_pattern=pattern, fold_case=True).viewer_now(cut) is None
    assert under(user_pattern=pattern, user_map=map_file(tmp_path, "Ada@example.org bob")).viewer_now(cut) is None
