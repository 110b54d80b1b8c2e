import pytest

from gateway.check.report import Report
from gateway.check.sign_in import check_sign_in
from gateway.settings import parse_settings
from tests.gateway.auth.signing_in import map_file
from tests.gateway.provider import running_provider


@pytest.fixture
def provider():
    with running_provider() as provider:
        yield provider


async def findings(settings):
    await check_sign_in(report := Report(), parse_settings({"auth": {"issuers": {"campus": settings}}}).auth)
    return {each.step: f"{each.verdict.value}: {each.text}" for each in report.section}


async def test_a_sound_provider_passes_each_step(provider, tmp_path):
    file = map_file(tmp_path, "ada@a.org ada\nada@b.org ada\n")
    found = await findings(provider.settings(user_map=file, introspection=provider.introspection(tmp_path)))
    assert found["user map"].startswith("ok: 1 user, by 2 values of the claim preferred_username")
    assert found["keys"].startswith(f"ok: {provider.issuer} has keys for ES256")
    assert (found["opaque"][:3], len(provider.asked)) == ("ok:", 1)


async def test_each_mistake_is_named(provider, tmp_path):
    for more, step, verdict, words in [
        ({"issuer": f"{provider.issuer}/"}, "keys", "FAIL", f"calls itself {provider.issuer!r}"),
        ({"issuer": f"{provider.issuer}2"}, "keys", "FAIL", "answered 404"),
        ({"algorithms": ["RS256"]}, "keys", "FAIL", "no key for RS256"),
        ({"user_map": map_file(tmp_path, "# nobody yet")}, "user map", "warn", "nobody can sign in"),
        ({"user_map": __file__}, "files", "FAIL", "test_sign_in.py, line 3: "),
    ]:
        found = (await findings(provider.settings(**more)))[step]
        assert (found[:4], words in found) == (verdict, True), found
