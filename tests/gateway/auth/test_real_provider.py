from pathlib import Path

HERE = Path(__file__).parent


def test_people_sign_in_through_npms_oidc_provider(isolated, npm):
    npm(HERE / "real_provider")
    isolated(HERE / "isolated_real_provider.py")
