"""The table `[auth]`."""

import re
from itertools import combinations
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from adapters.model.settings import AnyCase, SettingsPath, Table
from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.model.viewer import Scope
from gateway.common.addresses import is_secure_url
from gateway.common.tokens import fault_of, needs_user

FIRST_PROVIDER = "auth.oidc"

Scopes = list[Annotated[Scope, AnyCase]]
Text = Annotated[str, Field(min_length=1)]
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class TokenSettings(Table):
    sha256: Annotated[str, AnyCase]
    """The token's SHA-256, in hexadecimal. `hpcql token new` prints a token and its block."""
    user: str | None = None
    """The token's Unix user. A token that only reads others' jobs, or has `admin` or `act_for`, needs none."""
    scopes: Annotated[Scopes, Field(min_length=1)] = [Scope.READ]
    """What the token may do."""
    accounts: list[Text] = []
    """With `read_accounts`, the accounts whose jobs it sees: `ACCOUNT` on every cluster, or `CLUSTER:ACCOUNT`."""
    name: Text | None = None
    """Gives the token its own name in logs, and its own limits and idempotency keys. By default it has its user's."""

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


class IntrospectionSettings(Table):
    url: str
    """The provider's introspection endpoint. It must be https, except on loopback."""
    client_id: Text
    """The gateway's own client at the provider."""
    client_secret_file: SettingsPath | None = None
    """A file that holds that client's secret."""
    client_secret_variable: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    """In place of the file, an environment variable that holds it. Commands and jobs do not inherit it."""
    encode_credentials: bool = True
    """Percent-encodes the id and the secret for HTTP Basic, as OAuth 2.0 asks."""
    token_pattern: re.Pattern[str] | None = None
    """A regular expression that a whole token must match to be sent. Its first group, if it has one, is sent."""
    cache_seconds: Annotated[float, Field(ge=0.1, le=3600)] = 60
    """How long an answer is kept, and so how long a revoked token still works."""
    max_bad_tokens_per_second: Annotated[float, Field(ge=1, le=1000)] = 10
    """How many invalid tokens a second the provider may be asked about. Five seconds' worth may go at once."""

    @field_validator("url")
    @classmethod
    def _is_secure(cls, url: str) -> str:
        if not is_secure_url(url) or "@" in urlsplit(url).netloc:
            raise ValueError('give an https URL with no password, such as "https://login.example.org/introspect"')
        return url

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.client_secret_file is None) == (self.client_secret_variable is None):
            raise ValueError("say where the client's secret is: give client_secret_file or client_secret_variable")
        return self


class OidcSettings(Table):
    issuer: str
    """The provider's URL, exactly as in its tokens' `iss`. It must be https, except on loopback."""
    audience: Text
    """What a token's `aud` must hold."""
    user_claim: Text = "preferred_username"
    """The claim that names the Unix user. Choose one that users cannot edit. A dot names a nested claim."""
    user_pattern: re.Pattern[str] | None = None
    """A regular expression that the whole claim must match. Its first group, if it has one, is the user."""
    user_map: SettingsPath | None = None
    """A file of that claim's values and their Unix users. Anyone else is refused, unless `user_pattern` matches."""
    fold_case: bool = False
    """Turns A to Z into a to z in the claim, and in the map's identities, before they are used."""
    shares_user_names: bool = False
    """States that a user name from this issuer is the same person as that name from any other."""
    scopes: Scopes = [Scope.READ, Scope.WRITE]
    """What everyone who signs in may do."""
    token_scopes: Annotated[dict[str, Scopes], Field(min_length=1)] | None = None
    """For each word of a token's `scope` or `scp`, the most that it allows. By default those claims are ignored."""
    groups_claim: Text = "groups"
    """The claim that lists the groups. A dot names a nested claim, as in `realm_access.roles`."""
    groups: dict[str, Scopes] = {}
    """For each group, the further scopes that its members get."""
    accounts: dict[str, Annotated[list[Text], Field(min_length=1)]] = {}
    """For each group, the accounts whose jobs its members see. They get `read_accounts` for these."""
    algorithms: list[Algorithm] = ["RS256", "PS256", "ES256", "EdDSA"]
    """The signatures that are accepted. With `introspection`, an empty list takes opaque tokens only."""
    keys_refresh_seconds: Annotated[float, Field(gt=0, le=86400)] = 300
    """How often the provider's keys are read, and so how long a withdrawn key still works."""
    clock_skew_seconds: Annotated[float, Field(ge=0, le=600)] = 60
    """How far ahead the provider's clock may be. Expiry has no such grace."""
    ca_file: SettingsPath | None = None
    """The certificate authorities to trust for the provider. By default, the system's."""
    introspection: IntrospectionSettings | None = None
    """Opaque tokens, which the provider is asked about (RFC 7662)."""

    @field_validator("issuer")
    @classmethod
    def _is_an_issuer(cls, issuer: str) -> str:
        parts = urlsplit(issuer)
        if not is_secure_url(issuer) or parts.query or parts.fragment or parts.username:
            raise ValueError('give an https URL with no query or password, such as "https://login.example.org"')
        if "/.well-known/" in parts.path:
            raise ValueError("leave out /.well-known/openid-configuration: the gateway adds it")
        return issuer

    @field_validator("token_scopes", mode="before")
    @classmethod
    def _has_quoted_dots(cls, table: object) -> object:
        if isinstance(table, dict) and any(isinstance(each, dict) for each in table.values()):
            raise ValueError('put a scope that has a dot in quotes, as in "compute.read" = ["read"]')
        return table

    @field_validator("token_scopes")
    @classmethod
    def _has_single_words(cls, table: dict[str, Scopes] | None) -> dict[str, Scopes] | None:
        for word, scopes in (table or {}).items():
            if len(word.split()) != 1:
                raise ValueError("a token's scope is one word: give each a line of its own")
            if not scopes:
                raise ValueError("an empty list allows nothing: remove its line")
        return table

    @model_validator(mode="after")
    def _takes_some_token(self) -> Self:
        if not self.algorithms and not self.introspection:
            raise ValueError("algorithms is empty, so no token could pass: name one, or add introspection")
        return self


def _names_users_alone(provider: OidcSettings) -> bool:
    """Whether it makes Unix users of its own names, with no word from the site that other providers' are the same."""
    return not provider.shares_user_names and (provider.user_map is None or provider.user_pattern is not None)


class AuthSettings(Table):
    tokens: list[TokenSettings] = []
    """Static bearer tokens, one block each."""
    oidc: OidcSettings | None = None
    """Bearer tokens from an OpenID Connect provider."""
    issuers: dict[str, OidcSettings] = {}
    """More providers, each under a name of your choice."""

    @property
    def providers(self) -> dict[str, OidcSettings]:
        """Every provider, by the name of its table."""
        named = {f"auth.issuers.{name}": each for name, each in self.issuers.items()}
        return {FIRST_PROVIDER: self.oidc, **named} if self.oidc else named

    @model_validator(mode="after")
    def _keeps_providers_apart(self) -> Self:
        for (table, one), (other_table, other) in combinations(self.providers.items(), 2):
            both = f"[{table}] and [{other_table}]"
            if one.issuer == other.issuer:
                raise ValueError(f"{both} have the same issuer: keep one")
            if _names_users_alone(one) and _names_users_alone(other):
                raise ValueError(
                    f"{both} could give one user name to two people: give one of them a user_map and no "
                    "user_pattern, or set shares_user_names = true on it if a name is the same person at both"
                )
            asked = one.introspection, other.introspection
            if asked[0] and asked[1] and not (asked[0].token_pattern and asked[1].token_pattern):
                raise ValueError(
                    f"{both} both take opaque tokens, which do not say whose they are: give each a token_pattern, "
                    "so that neither provider is sent the other's tokens"
                )
        return self

    @model_validator(mode="after")
    def _lets_someone_in(self) -> Self:
        if not self.tokens and not self.providers:
            raise ValueError("nobody could sign in: add [[auth.tokens]] or [auth.oidc], or remove [auth]")
        if len({token.sha256 for token in self.tokens}) < len(self.tokens):
            raise ValueError("two tokens have the same sha256: make each with `hpcql token new`")
        return self
