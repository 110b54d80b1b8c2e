"""Verifies a provider's JWTs, after RFC 7519, RFC 8725 and RFC 9068."""

from typing import Any

import jwt

from adapters.model.viewer import Viewer
from gateway.auth.claims import ClaimRules
from gateway.auth.provider import Provider, could_not_check
from gateway.common.refusals import unauthenticated
from gateway.settings.auth import OidcSettings

MAX_CACHED_TOKENS = 20_000
EXPIRED = "The token has expired. Get a new one."
NOT_YET = "The token is not valid yet. Check the clocks of the provider and the gateway."
OTHER_AUDIENCE = "The token is for another audience. Ask the provider for one for this gateway."
OTHER_ISSUER = "The token is from another issuer. Get one from this gateway's provider."
OTHER_TYPE = "The token's type is not that of an access token. Send the access token."
MALFORMED = "The token is not a well-formed JWT. Send the provider's access token, whole."

# A provider signs other things with the same keys, such as logout tokens (RFC 8725, section 3.11).
_TYPES = {"jwt", "at+jwt", "jose"}
_MESSAGES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: EXPIRED,
    jwt.ImmatureSignatureError: NOT_YET,
    jwt.InvalidAudienceError: OTHER_AUDIENCE,
}


def issuer_of(token: str) -> str | None:
    """The issuer that a JWT names, unverified, or None if the token is no JWT. Raises a Refusal for a broken one."""
    try:
        claims = jwt.decode(token, options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError):
        # `eyJ` is how base64 starts a JSON object. A JWT that is cut short or in quotes must not pass for opaque.
        if ".eyJ" in token or (token.startswith("eyJ") and "." in token):
            raise unauthenticated(MALFORMED) from None
        return None
    if not isinstance(issuer := claims.get("iss"), str):
        raise unauthenticated("The token has no iss claim. Have the provider add it.")
    return issuer


class JwtVerifier:
    def __init__(self, settings: OidcSettings, provider: Provider, rules: ClaimRules) -> None:
        self._settings, self._provider, self._rules = settings, provider, rules
        # Checking a signature costs more than answering a small query.
        self._verified: dict[str, Viewer] = {}
        self._verified_with = provider.keys

    def cached(self, fingerprint: str) -> Viewer | None:
        return self._verified.get(fingerprint) if self._verified_with is self._provider.keys else None

    async def viewer(self, token: str, fingerprint: str) -> Viewer:
        claims = await self._claims(token)
        if not isinstance(claims["exp"], int | float):
            raise unauthenticated(MALFORMED)
        viewer = self._rules.viewer(claims, is_opaque=False)
        if self._verified_with is not self._provider.keys or len(self._verified) >= MAX_CACHED_TOKENS:
            self._verified, self._verified_with = {}, self._provider.keys
        self._verified[fingerprint] = viewer
        return viewer

    async def _claims(self, token: str) -> dict[str, Any]:
        if not self._settings.algorithms:
            raise unauthenticated("This issuer's JWTs are not accepted. Send its opaque access token.")
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise unauthenticated(MALFORMED) from None
        if header.get("alg") not in self._settings.algorithms:
            accepted = ", ".join(self._settings.algorithms)
            raise unauthenticated(f"The token's algorithm is not accepted. Have it signed with one of {accepted}.")
        if str(header.get("typ", "jwt")).lower().removeprefix("application/") not in _TYPES:
            raise unauthenticated(OTHER_TYPE)
        claims = self._decode(token, header)
        if claims is None:
            await self._provider.look_for_new_keys()
            claims = self._decode(token, header)
        if claims is not None:
            return claims
        if self._provider.is_reachable:
            raise unauthenticated("None of the provider's keys signed the token. Get a new one.")
        raise could_not_check("the sign-in provider's keys could not be read")

    def _decode(self, token: str, header: dict[str, Any]) -> dict[str, Any] | None:
        """The token's verified claims, or None if no known key signed it."""
        for key in self._provider.keys:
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
                raise unauthenticated(_MESSAGES.get(type(error), MALFORMED)) from None
        return None
