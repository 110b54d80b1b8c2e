"""Static tokens. `hpcql token new` imports this, so it imports little."""

import hashlib
import secrets
from collections.abc import Collection

from adapters.model.viewer import Scope

PREFIX = "hpcql_"


def new_token() -> str:
    # The prefix lets secret scanners find a token, and keeps it from starting with a dash.
    return f"{PREFIX}{secrets.token_urlsafe(32)}"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def needs_user(scopes: Collection[Scope]) -> bool:
    """Whether these scopes mean nothing unless the viewer is a Unix user."""
    if Scope.ADMIN in scopes or Scope.ACT_FOR in scopes:
        return False
    return Scope.WRITE in scopes or not _sees_others(scopes)


def fault_of(scopes: Collection[Scope], accounts: Collection[str]) -> str | None:
    """Why a token with these scopes and accounts would not do what its maker meant, if it would not."""
    if Scope.READ_ACCOUNTS in scopes and not accounts:
        return "the scope read_accounts is about some accounts' jobs: name the accounts"
    if accounts and Scope.READ_ACCOUNTS not in scopes:
        return "accounts count only with the scope read_accounts: add it"
    if Scope.READ_OUTPUT in scopes and not (_sees_others(scopes) or Scope.ADMIN in scopes):
        return "the scope read_output is about other users' jobs: add read_all or read_accounts"
    if set(scopes) == {Scope.ACT_FOR}:
        return "the scope act_for gives each user the token's other scopes: add some, such as read and write"
    return None


def _sees_others(scopes: Collection[Scope]) -> bool:
    return Scope.READ_ALL in scopes or Scope.READ_ACCOUNTS in scopes
