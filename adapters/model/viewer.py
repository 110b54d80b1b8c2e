"""Who is asking, and what they may do."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from adapters.model.problem import forbidden


class Scope(Enum):
    """The values are the spellings in the settings file."""

    READ = "read"
    READ_ALL = "read_all"
    WRITE = "write"
    ADMIN = "admin"
    READ_ACCOUNTS = "read_accounts"
    READ_OUTPUT = "read_output"
    ACT_FOR = "act_for"


@dataclass(frozen=True, slots=True)
class SignIn:
    """How a viewer signed in, so that work which outlives the request can ask whether that still holds."""

    kind: Literal["token", "oidc", "host"]
    id: str = ""
    """A digest that tells one token, or one provider, from another. Nobody can sign in with it."""
    groups: tuple[str, ...] = ()
    """The provider's groups that gave the viewer scopes or accounts."""
    name: str | None = None
    """What the provider's `user_claim` held, before it was made a Unix user. An older stored sign-in lacks it."""
    token_scopes: tuple[str, ...] = ()
    """The token's own scopes, in the provider's words."""
    is_opaque: bool = False
    """Whether the provider was asked about the token, which was no JWT."""


@dataclass(frozen=True, slots=True)
class Viewer:
    identity: str
    """A stable name, not secret, for audit lines and rate limits. Idempotency keys belong to it."""
    user: str | None
    scopes: frozenset[Scope]
    is_login_user: bool = False
    """True for the start-up token, which stands for each cluster's login user."""
    expires_at: float | None = None
    sign_in: SignIn | None = field(default=None, compare=False)
    """Not compared, so that one user's subscriptions share their results whichever token each came with."""
    accounts: frozenset[str] = frozenset()
    """With READ_ACCOUNTS, the viewer sees the jobs charged to these. Each is `ACCOUNT` or `CLUSTER:ACCOUNT`."""
    portal: "Viewer | None" = None
    """Whoever signed in with ACT_FOR and named this user. It is compared, since a result may hold download links."""

    def can(self, scope: Scope) -> bool:
        if scope in self.scopes:
            return True
        if Scope.ADMIN in self.scopes:
            # ADMIN may neither submit as another user nor read their files, and naming them would allow both.
            return scope is not Scope.ACT_FOR
        return scope is Scope.READ and (Scope.READ_ALL in self.scopes or Scope.READ_ACCOUNTS in self.scopes)

    def require(self, scope: Scope) -> None:
        if not self.can(scope):
            raise forbidden(f"This needs the scope `{scope.value}`. Use a token that has it.")
