"""Verifies a provider's JWTs, after RFC 7519, RFC 8725 and RFC 9068."""

import time
from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus
from typing import Any

import jwt

from adapters.model.problem import ProblemCode
from adapters.model.users import is_user_name
from adapters.model.viewer import Scope, SignIn, Viewer
from gateway.auth.provider import RETRY_SECONDS, Provider
from gateway.common.refusals import Refusal, forbidden, unauthenticated
from gateway.common.tokens import digest, needs_user
from gateway.settings.auth import OidcSettings

MAX_CACHED_TOKENS = 20_000
EXPIRED = "The token has expired. Get a new one."

# A provider signs other things with the same keys, such as logout tokens (RFC 8725, section 3.11).
_TYPES = {"jwt", "at+jwt", "jose"}
_MESSAGES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: EXPIRED,
    jwt.ImmatureSignatureError: "The token is not valid yet. Check the clocks of the provider and the gateway.",
    jwt.InvalidAudienceError: "The token is for another audience. Ask the provider for one for this gateway.",
    jwt.InvalidIssuerError: "The token is from another issuer. Get one from this gateway's provider.",
}
_MALFORMED = "The token is not a well-formed JWT. Send the provider's access token, whole."


class OidcVerifier:
    def __init__(self, settings: OidcSettings) -> None:
        self.provider = Provider(settings)
        self._settings = settings
        # Checking a signature costs more than answering a small query.
        self._verified: dict[str, Viewer] = {}
        self._verified_with = self.provider.keys
        # With any of these changed, the same claims may stand for someone else.
        pattern = settings.user_pattern and settings.user_pattern.pattern
        self._id = digest(repr((settings.issuer, settings.audience, settings.user_claim, pattern)))[:32]

    def viewer_now(self, earlier: Viewer, sign_in: SignIn) -> Viewer | None:
        """With the scopes that the settings now give to the groups that the viewer had. The provider is not asked."""
        scopes = self._scopes(sign_in.groups)
        if sign_in.id != self._id or not scopes or (earlier.user is None and needs_user(scopes)):
            return None
        return replace(earlier, scopes=scopes, accounts=self._accounts(sign_in.groups))

    def _scopes(self, groups: Collection[str]) -> frozenset[Scope]:
        scopes = frozenset(self._settings.scopes).union(*(self._settings.groups.get(each, ()) for each in groups))
        return scopes | {Scope.READ_ACCOUNTS} if self._accounts(groups) else scopes

    def _accounts(self, groups: Collection[str]) -> frozenset[str]:
        return frozenset(account for each in groups for account in self._settings.accounts.get(each, ()))

    async def viewer(self, token: str, fingerprint: str) -> Viewer:
        viewer = self._verified.get(fingerprint) if self._verified_with is self.provider.keys else None
        if viewer is None:
            viewer = self._viewer_of(await self._claims(token))
            if self._verified_with is not self.provider.keys or len(self._verified) >= MAX_CACHED_TOKENS:
                self._verified, self._verified_with = {}, self.provider.keys
            self._verified[fingerprint] = viewer
        if not time.time() < (viewer.expires_at or 0):
            raise unauthenticated(EXPIRED)
        return viewer

    async def _claims(self, token: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise unauthenticated(_MALFORMED) from None
        if header.get("alg") not in self._settings.algorithms:
            accepted = ", ".join(self._settings.algorithms)
            raise unauthenticated(f"The token's algorithm is not accepted. Have it signed with one of {accepted}.")
        if str(header.get("typ", "jwt")).lower().removeprefix("application/") not in _TYPES:
            raise unauthenticated("The token's type is not that of an access token. Send the access token.")
        claims = self._decode(token, header)
        if claims is None:
            await self.provider.look_for_new_keys()
            claims = self._decode(token, header)
        if claims is not None:
            return claims
        if self.provider.is_reachable:
            raise unauthenticated("None of the provider's keys signed the token. Get a new one.")
        raise Refusal(
            HTTPStatus.SERVICE_UNAVAILABLE,
            ProblemCode.UNAUTHENTICATED,
            "The token could not be checked, because the sign-in provider's keys could not be read. Try again.",
            RETRY_SECONDS,
        )

    def _decode(self, token: str, header: dict[str, Any]) -> dict[str, Any] | None:
        """The token's verified claims, or None if no known key signed it."""
        for key in self.provider.keys:
            if key.algorithm != header["alg"] or header.get("kid", key.id) != key.id:
                continue
            try:
                return jwt.decode(
                    token,
                    key.public_key,
                    algorithms=[key.algorithm],
                    audience=self._settings.audience,
                    issuer=self._settings.issuer,
                    leeway=self._settings.clock_skew_seconds,
                    options={"require": ["exp", "iss", "aud"]},
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.MissingRequiredClaimError as error:
                raise unauthenticated(f"The token has no {error.claim} claim. Have the provider add it.") from None
            except (jwt.PyJWTError, TypeError, OverflowError) as error:
                raise unauthenticated(_MESSAGES.get(type(error), _MALFORMED)) from None
        return None

    def _viewer_of(self, claims: dict[str, Any]) -> Viewer:
        if not isinstance(claims["exp"], int | float):
            raise unauthenticated(_MALFORMED)
        # RFC 9449, section 7.2: taking it as a bearer token would undo the binding.
        if "cnf" in claims:
            raise unauthenticated(
                "The token is bound to a client's key, which is not checked here. Get a bearer token."
            )
        claimed = _claim(claims, self._settings.groups_claim)
        known = self._settings.groups | self._settings.accounts
        groups = tuple(filter((claimed if isinstance(claimed, list) else [claimed]).__contains__, known))
        scopes = self._scopes(groups)
        if not scopes:
            raise forbidden("None of the token's groups may use this gateway. Ask the administrator for access.")
        user = self._user(claims)
        if user is None and (needs_user(scopes) or not claims.get("sub")):
            raise unauthenticated(
                f"The token's {self._settings.user_claim} claim is missing, unverified or not a user's name. "
                "Have the provider add it, or change user_claim or user_pattern under [auth.oidc]."
            )
        identity = f"user:{user}" if user else f"oidc:{claims['sub']}"
        sign_in, accounts = SignIn("oidc", self._id, groups), self._accounts(groups)
        return Viewer(identity, user, scopes, expires_at=claims["exp"], sign_in=sign_in, accounts=accounts)

    def _user(self, claims: dict[str, Any]) -> str | None:
        name = _claim(claims, self._settings.user_claim)
        if self._settings.user_claim == "email" and claims.get("email_verified") not in (True, "true"):
            return None
        if isinstance(name, str) and (pattern := self._settings.user_pattern):
            match = pattern.fullmatch(name)
            name = match and match[1 if pattern.groups else 0]
        return name if isinstance(name, str) and is_user_name(name) else None


def _claim(claims: dict[str, Any], name: str) -> object:
    # A name with dots may also be one claim, such as https://example.org/groups.
    if name in claims:
        return claims[name]
    value: object = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
