"""A portal acts for its users: it signs in with its own token, and names a user in each request."""

from collections.abc import Iterable
from dataclasses import replace

from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.registry import SERVICE_USERS
from adapters.transport.user_check import is_system_name
from gateway.common.refusals import forbidden, malformed

HEADER = b"hpcql-user"


def named_viewer(viewer: Viewer, headers: Iterable[tuple[bytes, bytes]]) -> Viewer:
    """The user whom the request names, or `viewer` if it names none. Raises a Refusal."""
    named = {value for name, value in headers if name == HEADER}
    if not named:
        return viewer
    if not viewer.can(Scope.ACT_FOR):
        raise forbidden("Naming a user needs the scope `act_for`. Use a token that has it, or leave out Hpcql-User.")
    if len(named) > 1:
        raise malformed("The request names more than one user. Send Hpcql-User once.")
    # Bytes that are not UTF-8 become surrogates, which no name has.
    user = named.pop().decode(errors="surrogateescape")
    if not is_user_name(user):
        raise malformed(f"Hpcql-User is not the name of a Unix user. Give one of {USER_NAME_RULE}.")
    if is_system_name(user, SERVICE_USERS):
        raise forbidden(f"{user} is a system account, which no portal may act for. Name an ordinary user.")
    return _acting_for(viewer, user)


def with_named_users(headers: Iterable[tuple[bytes, bytes]], users: Iterable[object]) -> list[tuple[bytes, bytes]]:
    """A WebSocket's headers, with each user that `connection_init` names. One that is no text is a name of nobody."""
    names = (each.encode(errors="surrogatepass") if isinstance(each, str) else b"" for each in users)
    return [*headers, *((HEADER, name) for name in names)]


def still_acting(portal: Viewer | None, earlier: Viewer) -> Viewer | None:
    """What a user whom a portal named stands for now. `portal` is what the portal's own sign-in stands for now."""
    return _acting_for(portal, earlier.user) if portal and portal.can(Scope.ACT_FOR) else None


def _acting_for(portal: Viewer, user: str | None) -> Viewer:
    return replace(portal, identity=f"user:{user}", user=user, scopes=portal.scopes - {Scope.ACT_FOR}, portal=portal)
