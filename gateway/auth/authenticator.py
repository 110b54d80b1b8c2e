"""Finds the viewer behind an `Authorization` value."""

import asyncio
import re
import time
from dataclasses import replace

from adapters.model.viewer import SignIn, Viewer
from gateway.auth.claims import ClaimRules
from gateway.auth.introspection import Answer, Introspector
from gateway.auth.oidc import EXPIRED, MALFORMED, OTHER_ISSUER, JwtVerifier, issuer_of
from gateway.auth.provider import Provider
from gateway.auth.startup import LOGIN_VIEWER, StartupToken
from gateway.common.refusals import unauthenticated
from gateway.common.tokens import PREFIX, digest
from gateway.settings.auth import AuthSettings, OidcSettings, TokenSettings

MAX_OPAQUE_CHARACTERS = 4096
RIGHTS_CHANGED = "What the token may do has changed. Connect again."

_OPAQUE = re.compile(f"[!-~]{{1,{MAX_OPAQUE_CHARACTERS}}}")


def _viewer(token: TokenSettings) -> Viewer:
    identity = f"user:{token.user}" if token.user and not token.name else f"token:{token.name or token.sha256[:12]}"
    return Viewer(identity, token.user, frozenset(token.scopes), accounts=frozenset(token.accounts))


class Issuer:
    """The parts that serve one provider's table. They share nothing with another's."""

    def __init__(self, table: str, settings: OidcSettings, earlier: "Issuer | None" = None) -> None:
        self.settings = settings
        self.provider: Provider = Provider(table, settings, earlier.provider if earlier else None)
        self.rules = ClaimRules(table, settings)
        self.jwts = JwtVerifier(settings, self.provider, self.rules)
        self.introspector: Introspector | None = None
        if settings.introspection:
            self.introspector = Introspector(table, settings, self.provider, self.rules)
            if earlier and earlier.introspector:
                self.introspector.take_over(earlier.introspector)


class Authenticator:
    def __init__(
        self, settings: AuthSettings | None, startup_token: StartupToken | None, earlier: "Authenticator | None" = None
    ) -> None:
        """Reads the user maps and the clients' secrets, and raises StartupError. `earlier` is the one it replaces."""
        viewers = {token.sha256: _viewer(token) for token in settings.tokens} if settings else {}
        if startup_token:
            viewers[digest(startup_token.secret)] = LOGIN_VIEWER
        # Looked up by digest, so the time that a look-up takes says nothing of any token.
        self._viewers = {key: replace(each, sign_in=SignIn("token", digest(key)[:32])) for key, each in viewers.items()}
        self._by_sign_in = {each.sign_in: each for each in self._viewers.values()}
        self._ever_static: frozenset[str] = frozenset(viewers).union(earlier._ever_static if earlier else ())
        self._issuers: dict[str, Issuer] = {
            each.issuer: Issuer(table, each, earlier._issuers.get(each.issuer) if earlier else None)
            for table, each in (settings.providers if settings else {}).items()
        }
        self._rules = {each.rules.id: each.rules for each in self._issuers.values()}
        self._introspectors = [each.introspector for each in self._issuers.values() if each.introspector]

    async def keep_keys_fresh(self) -> None:
        async with asyncio.TaskGroup() as group:
            for issuer in self._issuers.values():
                if issuer.settings.algorithms:
                    group.create_task(issuer.provider.keep_fresh())

    def viewer_now(self, earlier: Viewer) -> Viewer | None:
        """What an earlier sign-in with a token stands for under the present settings. None if it is withdrawn."""
        if earlier.sign_in and earlier.sign_in.kind == "oidc":
            rules = self._rules.get(earlier.sign_in.id)
            return rules.viewer_now(earlier) if rules else None
        now = self._by_sign_in.get(earlier.sign_in)
        return now if now and (now.identity, now.user) == (earlier.identity, earlier.user) else None

    async def viewer(self, authorization: str, client: str = "") -> Viewer:
        """The viewer that the header's token stands for. `client` is the sender's address. Raises a Refusal."""
        token = _token_in(authorization)
        if viewer := self._viewers.get(fingerprint := digest(token)):
            return viewer
        viewer = await self._jwt_viewer(token, fingerprint) or (await self._answer(token, fingerprint, client)).viewer()
        if viewer.expires_at is not None and not time.time() < viewer.expires_at:
            raise unauthenticated(EXPIRED)
        return viewer

    async def recheck(self, earlier: Viewer, authorization: str) -> float:
        """For how many more seconds an opaque token is known to stand for `earlier`. Raises a Refusal if none."""
        token = _token_in(authorization)
        answer = await self._answer(token, digest(token), client=None)
        if replace(answer.viewer(), expires_at=earlier.expires_at) != self.viewer_now(earlier):
            raise unauthenticated(RIGHTS_CHANGED)
        return answer.seconds_left

    async def _jwt_viewer(self, token: str, fingerprint: str) -> Viewer | None:
        """None if the token is no JWT."""
        for each in self._issuers.values():
            if viewer := each.jwts.cached(fingerprint):
                return viewer
        if not self._issuers or (name := issuer_of(token)) is None:
            return None
        if name not in self._issuers:
            raise unauthenticated(OTHER_ISSUER)
        return await self._issuers[name].jwts.viewer(token, fingerprint)

    async def _answer(self, token: str, fingerprint: str, client: str | None) -> Answer:
        """Asks the one provider whose token this can be. A provider that was sent another's could use it."""
        # A static token that is mistyped, withdrawn or another gateway's is no provider's business either.
        if PREFIX not in token and fingerprint not in self._ever_static and _OPAQUE.fullmatch(token):
            owners = [(each, part) for each in self._introspectors if (part := each.own_part(token))]
            if len(owners) > 1:
                raise unauthenticated("The token could be either of two providers'. Narrow a token_pattern.")
            for introspector, part in owners:
                return await introspector.answer(part, fingerprint, client)
        if self._issuers and token.count(".") == 2:
            raise unauthenticated(MALFORMED)
        if self._issuers:
            raise unauthenticated("The token is not known. Send the provider's access token, whole, or a static one.")
        raise unauthenticated(
            "The token is not known. Use the one in the link printed at this start-up, or one from the administrator."
        )


def _token_in(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    token = token.strip()
    if scheme.lower() in ("", "bearer") and not token:
        raise unauthenticated("There is no token. Send one as `Authorization: Bearer TOKEN`.")
    if scheme.lower() != "bearer":
        # The first word is not quoted, since it may be the token.
        raise unauthenticated(
            "The token does not come after `Bearer` and a space. Send it as `Authorization: Bearer TOKEN`."
        )
    return token
