"""Turns what a provider says of a token into a viewer: a Unix user, scopes and accounts."""

from dataclasses import replace
from typing import Any

from adapters.model.users import is_user_name
from adapters.model.viewer import Scope, SignIn, Viewer
from gateway.auth.user_map import folded, read_user_map
from gateway.common.refusals import Refusal, forbidden, unauthenticated
from gateway.common.tokens import digest, needs_user
from gateway.settings.auth import FIRST_PROVIDER, OidcSettings

# A sign-in is carried in each download link, so it has to be short.
MAX_KEPT_SCOPE_CHARACTERS = 400


class ClaimRules:
    def __init__(self, table: str, settings: OidcSettings) -> None:
        self._table, self._settings = table, settings
        self.user_map = read_user_map(settings.user_map, fold_case=settings.fold_case) if settings.user_map else None
        pattern = settings.user_pattern and settings.user_pattern.pattern
        self.id = digest(repr((settings.issuer, settings.audience, settings.user_claim, pattern)))[:32]
        """With any of these changed, the same claims may stand for someone else. Stored webhooks hold it."""

    def viewer(self, claims: dict[str, Any], *, is_opaque: bool) -> Viewer:
        """The viewer of a token whose issuer and audience have been checked. Raises a Refusal."""
        settings = self._settings
        # RFC 9449, section 7.2: taking it as a bearer token would undo the binding.
        if "cnf" in claims:
            raise unauthenticated(
                "The token is bound to a client's key, which is not checked here. Get a bearer token."
            )
        claimed = _claim(claims, settings.groups_claim)
        known = settings.groups | settings.accounts
        groups = tuple(filter((claimed if isinstance(claimed, list) else [claimed]).__contains__, known))
        sign_in = SignIn("oidc", self.id, groups, self._name(claims), self._token_scopes(claims), is_opaque)
        scopes, accounts = self._rights(sign_in)
        user, subject = self._user(sign_in.name), claims.get("sub")
        if user is None and self.user_map is not None and sign_in.name:
            raise forbidden(
                f"{sign_in.name!r:.200} has no Unix user here. Ask the administrator to add it to user_map."
            )
        if user is None and (self._needs_user(scopes) or not subject):
            raise unauthenticated(
                f"The token's {settings.user_claim} claim is missing, unverified or not a user's name. "
                f"Have the provider add it, or change user_claim or user_pattern under [{self._table}]."
            )
        if user:
            identity = f"user:{user}"
        else:
            # A subject is unique only within its issuer, whose URL has no `#`.
            identity = f"oidc:{subject}" if self._table == FIRST_PROVIDER else f"issuer:{settings.issuer}#{subject}"
        return Viewer(identity, user, scopes, expires_at=claims.get("exp"), sign_in=sign_in, accounts=accounts)

    def viewer_now(self, earlier: Viewer) -> Viewer | None:
        """What the present settings make of the claims that an earlier sign-in had. The provider is not asked."""
        settings, sign_in = self._settings, earlier.sign_in
        if sign_in is None or sign_in.id != self.id:
            return None
        if not (settings.introspection if sign_in.is_opaque else settings.algorithms):
            return None
        try:
            scopes, accounts = self._rights(sign_in)
        except Refusal:
            return None
        if sign_in.name is not None or not settings.user_pattern:
            user = self._user(sign_in.name or earlier.user)
        else:
            # It was stored without its claim, of which the pattern has left too little to look up in a map.
            user = None if self.user_map is not None else earlier.user and self._in_case(earlier.user)
        if user != earlier.user or (user is None and self._needs_user(scopes)):
            return None
        return replace(earlier, scopes=scopes, accounts=accounts)

    def _needs_user(self, scopes: frozenset[Scope]) -> bool:
        # Anyone can get a token from some providers, so a map also says who is let in.
        return self.user_map is not None or needs_user(scopes)

    def _rights(self, sign_in: SignIn) -> tuple[frozenset[Scope], frozenset[str]]:
        """The scopes and the accounts. Raises a Refusal if there is no scope."""
        settings = self._settings
        accounts = frozenset(account for each in sign_in.groups for account in settings.accounts.get(each, ()))
        scopes = frozenset(settings.scopes).union(*(settings.groups.get(each, ()) for each in sign_in.groups))
        if accounts:
            scopes |= {Scope.READ_ACCOUNTS}
        if not scopes:
            raise forbidden("None of the token's groups may use this gateway. Ask the administrator for access.")
        if (table := settings.token_scopes) is None:
            return scopes, accounts
        scopes = _narrowed(scopes, frozenset(scope for word in sign_in.token_scopes for scope in table.get(word, ())))
        if not scopes:
            raise forbidden(
                f"The token's scope allows nothing that you may do here. Ask for another of: {', '.join(table)}."
            )
        return scopes, accounts if Scope.READ_ACCOUNTS in scopes else frozenset()

    def _token_scopes(self, claims: dict[str, Any]) -> tuple[str, ...]:
        # Entra ID calls it `scp`. It is a list at some providers, such as CILogon's introspection.
        claimed = claims.get("scope", claims.get("scp"))
        listed = claimed.split(" ") if isinstance(claimed, str) else claimed if isinstance(claimed, list) else []
        words = tuple(dict.fromkeys(word for word in listed if isinstance(word, str) and word))
        if sum(map(len, words)) <= MAX_KEPT_SCOPE_CHARACTERS:
            # Those that the table lacks are kept too, for a table that is added or changed later.
            return words
        return tuple(word for word in words if word in (self._settings.token_scopes or ()))

    def _name(self, claims: dict[str, Any]) -> str | None:
        if self._settings.user_claim == "email" and claims.get("email_verified") not in (True, "true"):
            return None
        name = _claim(claims, self._settings.user_claim)
        return name if isinstance(name, str) else None

    def _user(self, name: str | None) -> str | None:
        if name is None:
            return None
        name, pattern = self._in_case(name), self._settings.user_pattern
        if self.user_map is not None and (name in self.user_map or not pattern):
            return self.user_map.get(name)
        if pattern:
            match = pattern.fullmatch(name)
            name = match[1 if pattern.groups else 0] if match else None
        return name if name and is_user_name(name) else None

    def _in_case(self, name: str) -> str:
        return folded(name) if self._settings.fold_case else name


def _narrowed(granted: frozenset[Scope], allowed: frozenset[Scope]) -> frozenset[Scope]:
    """What both sets permit. One scope can include another: `admin` narrowed to `read` is `read`."""
    # Whoever may see every job may see those of some accounts.
    if Scope.READ_ALL in allowed and Scope.READ_ACCOUNTS in granted:
        allowed |= {Scope.READ_ACCOUNTS}
    both = Viewer("", None, granted), Viewer("", None, allowed)
    shared = {scope for scope in Scope if all(each.can(scope) for each in both)}
    # Scopes that are only included in others are left out, unless nothing else would stand for them.
    named = Viewer("", None, frozenset(shared & granted))
    return named.scopes | {scope for scope in shared if not named.can(scope)}


def _claim(claims: dict[str, Any], name: str) -> object:
    # A name with dots may also be one claim, such as https://example.org/groups.
    if name in claims:
        return claims[name]
    value: object = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
