"""Finds the viewer behind an `Authorization` value."""

from dataclasses import replace

from adapters.model.viewer import SignIn, Viewer
from gateway.auth.oidc import OidcVerifier
from gateway.auth.startup import LOGIN_VIEWER, StartupToken
from gateway.common.refusals import unauthenticated
from gateway.common.tokens import digest
from gateway.settings.auth import AuthSettings, TokenSettings


def _viewer(token: TokenSettings) -> Viewer:
    identity = f"user:{token.user}" if token.user and not token.name else f"token:{token.name or token.sha256[:12]}"
    return Viewer(identity, token.user, frozenset(token.scopes), accounts=frozenset(token.accounts))


class Authenticator:
    def __init__(self, settings: AuthSettings | None, startup_token: StartupToken | None) -> None:
        viewers = {token.sha256: _viewer(token) for token in settings.tokens} if settings else {}
        if startup_token:
            viewers[digest(startup_token.secret)] = LOGIN_VIEWER
        # Looked up by digest, so the time that a look-up takes says nothing of any token.
        self._viewers = {key: replace(each, sign_in=SignIn("token", digest(key)[:32])) for key, each in viewers.items()}
        self._by_sign_in = {each.sign_in: each for each in self._viewers.values()}
        self._oidc = OidcVerifier(settings.oidc) if settings and settings.oidc else None

    async def keep_keys_fresh(self) -> None:
        if self._oidc:
            await self._oidc.provider.keep_fresh()

    def viewer_now(self, earlier: Viewer) -> Viewer | None:
        """What an earlier sign-in with a token stands for under the present settings. None if it is withdrawn."""
        if earlier.sign_in and earlier.sign_in.kind == "oidc":
            return self._oidc.viewer_now(earlier, earlier.sign_in) if self._oidc else None
        now = self._by_sign_in.get(earlier.sign_in)
        return now if now and (now.identity, now.user) == (earlier.identity, earlier.user) else None

    async def viewer(self, authorization: str) -> Viewer:
        """The viewer that the header's token stands for. Raises a Refusal."""
        scheme, _, token = authorization.strip().partition(" ")
        token = token.strip()
        if scheme.lower() in ("", "bearer") and not token:
            raise unauthenticated("There is no token. Send one as `Authorization: Bearer TOKEN`.")
        if scheme.lower() != "bearer":
            # The first word is not quoted, since it may be the token.
            raise unauthenticated(
                "The token does not come after `Bearer` and a space. Send it as `Authorization: Bearer TOKEN`."
            )
        if viewer := self._viewers.get(fingerprint := digest(token)):
            return viewer
        if self._oidc and token.count(".") == 2:
            return await self._oidc.viewer(token, fingerprint)
        raise unauthenticated(
            "The token is not known. Use the one in the link printed at this start-up, or one from the administrator."
        )
