"""Sign-in by the host: the application that has mounted the gateway."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import KW_ONLY, dataclass
from http import HTTPStatus

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.model.viewer import Scope, SignIn, Viewer
from gateway.common.refusals import forbidden, unauthenticated


@dataclass(frozen=True)
class User:
    """Someone whom the host has signed in. `name` is their Unix user on the clusters; `expires_at` is Unix time."""

    name: str
    _: KW_ONLY
    scopes: Collection[str] = ("read",)
    expires_at: float | None = None
    accounts: Collection[str] = ()
    """With the scope `read_accounts`, the accounts whose jobs they see."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not is_user_name(self.name):
            raise ValueError(f"A User's name is that of a Unix user: {USER_NAME_RULE}.")
        if not set(self.scopes) <= {scope.value for scope in Scope}:
            raise ValueError(f"A User's scopes are a list of any of {[scope.value for scope in Scope]}.")
        if isinstance(self.accounts, str) or not all(isinstance(each, str) for each in self.accounts):
            raise ValueError("A User's accounts are a list of names, such as ['physics'].")


Authenticate = Callable[[HTTPConnection], Awaitable[User | None] | User | None]


def is_trusted_origin(connection: HTTPConnection, listed: Collection[str]) -> bool:
    """Whether a request is from the gateway's own pages, from a listed origin, or from a client that is no browser."""
    origin, host = (connection.headers.get(name, "").lower() for name in ("origin", "host"))
    # Behind a proxy that ends TLS, a request from an https page can arrive as http. The reverse is another origin.
    schemes = ("https",) if connection.scope.get("scheme") in ("https", "wss") else ("https", "http")
    return not origin or origin in listed or any(origin == f"{scheme}://{host}" for scheme in schemes)


async def host_viewer(authenticate: Authenticate, connection: HTTPConnection, seconds: float) -> Viewer | None:
    """Asks the host who is signed in. Raises a Refusal if it turns the client away; other errors are the host's."""
    try:
        async with asyncio.timeout(seconds):
            is_async = inspect.iscoroutinefunction(authenticate)
            answer = authenticate(connection) if is_async else await run_in_threadpool(authenticate, connection)
            user = await answer if inspect.isawaitable(answer) else answer
    except HTTPException as error:
        if error.status_code not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise
        raise (forbidden if error.status_code == HTTPStatus.FORBIDDEN else unauthenticated)(str(error.detail)) from None
    if user is None:
        return None
    if not isinstance(user, User):
        raise TypeError(f"authenticate must return a gateway.User or None, not {type(user).__name__}.")
    if not user.scopes:
        raise forbidden("This user may not use the gateway. Ask the administrator for access.")
    if user.expires_at is not None and not time.time() < user.expires_at:
        raise unauthenticated("The sign-in has expired. Sign in again.")
    scopes, accounts = frozenset(map(Scope, user.scopes)), frozenset(user.accounts)
    return Viewer(
        f"user:{user.name}", user.name, scopes, expires_at=user.expires_at, sign_in=SignIn("host"), accounts=accounts
    )
