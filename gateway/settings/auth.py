"""The table `[auth]`."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from adapters.model.settings import AnyCase, SettingsPath, Table
from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.model.viewer import Scope
from gateway.common.addresses import is_secure_url
from gateway.common.tokens import fault_of, needs_user

Scopes = list[Annotated[Scope, AnyCase]]
Text = Annotated[str, Field(min_length=1)]
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class TokenSettings(Table):
    sha256: Annotated[str, AnyCase]
    """The token's SHA-256, in hexadecimal. `hpcql token new` prints a token and its block."""
    user: str | None = None
    """The token's Unix user. One that only reads others' jobs, or has `admin` or `act_for`, needs none."""
    scopes: Annotated[Scopes, Field(min_length=1)] = [Scope.READ]
    """What the token may do."""
    accounts: list[Text] = []
    """With `read_accounts`, the accounts whose jobs it sees: `ACCOUNT` on every cluster, or `CLUSTER:ACCOUNT`."""
    name: Text | None = None
    """Makes the token a viewer of its own in logs, limits and idempotency keys. By default it counts as its user."""

    @field_validator("sha256")
    @classmethod
    def _is_a_digest(cls, digest: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("give the token's SHA-256 (64 hexadecimal digits), not the token: run `hpcql token new`")
        return digest

    @field_validator("user")
    @classmethod
    def _is_a_user_name(cls, user: str | None) -> str | None:
        if user is not None and not is_user_name(user):
            raise ValueError(f'give the name of a Unix user, such as "alice": {USER_NAME_RULE}')
        return user

    @model_validator(mode="after")
    def _suits_its_scopes(self) -> Self:
        if fault := fault_of(self.scopes, self.accounts):
            raise ValueError(fault)
        if self.user is None and needs_user(self.scopes):
            raise ValueError('these scopes are about one user\'s jobs: name it, as in user = "alice"')
        return self


class OidcSettings(Table):
    issuer: str
    """The provider's URL, exactly as in its tokens' `iss`. It must be https, except on loopback."""
    audience: Text
    """What a token's `aud` must hold."""
    user_claim: Text = "preferred_username"
    """The claim that names the Unix user. Choose one that users cannot edit. Dots lead into objects."""
    user_pattern: re.Pattern[str] | None = None
    """A regular expression that the whole claim must match. Its first group, if it has one, is the user."""
    scopes: Scopes = [Scope.READ, Scope.WRITE]
    """What everyone who signs in may do."""
    groups_claim: Text = "groups"
    """The claim that lists the groups. Dots lead into objects, as in `realm_access.roles`."""
    groups: dict[str, Scopes] = {}
    """More scopes, by group."""
    accounts: dict[str, Annotated[list[Text], Field(min_length=1)]] = {}
    """By group, the accounts whose jobs its members see. They get `read_accounts` for these."""
    algorithms: Annotated[list[Algorithm], Field(min_length=1)] = ["RS256", "PS256", "ES256", "EdDSA"]
    """The signatures that are accepted."""
    keys_refresh_seconds: Annotated[float, Field(gt=0, le=86400)] = 300
    """How often the provider's keys are read, and so how long a withdrawn key still works."""
    clock_skew_seconds: Annotated[float, Field(ge=0, le=600)] = 60
    """How far ahead the provider's clock may be. Expiry has no such grace."""
    ca_file: SettingsPath | None = None
    """The certificate authorities to trust for the provider. By default, the system's."""

    @field_validator("issuer")
    @classmethod
    def _is_an_issuer(cls, issuer: str) -> str:
        parts = urlsplit(issuer)
        if not is_secure_url(issuer) or parts.query or parts.fragment or parts.username:
            raise ValueError('give an https URL with no query or password, such as "https://login.example.org"')
        if "/.well-known/" in parts.path:
            raise ValueError("leave out /.well-known/openid-configuration: the gateway adds it")
        return issuer


class AuthSettings(Table):
    tokens: list[TokenSettings] = []
    """Static bearer tokens, one block each."""
    oidc: OidcSettings | None = None
    """Bearer tokens from an OpenID Connect provider."""

    @model_validator(mode="after")
    def _lets_someone_in(self) -> Self:
        if not self.tokens and not self.oidc:
            raise ValueError("nobody could sign in: add [[auth.tokens]] or [auth.oidc], or remove [auth]")
        if len({token.sha256 for token in self.tokens}) < len(self.tokens):
            raise ValueError("two tokens have the same sha256: make each with `hpcql token new`")
        return self
