import pytest

from gateway.auth.authenticator import Authenticator
from gateway.common.refusals import Refusal
from gateway.settings import parse_settings


class Door:
    """An authenticator for the table `[auth]`. Call it with a token."""

    def __init__(self, earlier=None, **auth):
        self.authenticator = Authenticator(parse_settings({"auth": auth}).auth, None, earlier and earlier.authenticator)
        self.viewer_now = self.authenticator.viewer_now

    def __call__(self, token, client=""):
        return self.authenticator.viewer(f"Bearer {token}", client)


def verifier(provider, earlier=None, **settings):
    return Door(earlier, oidc=provider.settings(**settings))


async def refusal_of(attempt):
    with pytest.raises(Refusal) as refusal:
        await attempt
    return refusal.value.status, str(refusal.value)


def map_file(folder, text):
    (file := folder / "users.map").write_bytes(text if isinstance(text, bytes) else text.encode())
    return file
