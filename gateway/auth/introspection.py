"""Asks a provider about its opaque tokens (RFC 7662), and keeps the answers for a while."""

import asyncio
import logging
import os
import re
import time
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import quote

from adapters.model.viewer import Viewer
from gateway.auth.claims import ClaimRules
from gateway.auth.oidc import EXPIRED, MAX_CACHED_TOKENS, NOT_YET, OTHER_AUDIENCE, OTHER_ISSUER, OTHER_TYPE
from gateway.auth.provider import RETRY_SECONDS, Provider, Unanswered, could_not_check, fetch
from gateway.common.errors import StartupError
from gateway.common.logs import LineLimit
from gateway.common.refusals import Refusal, unauthenticated
from gateway.settings.auth import IntrospectionSettings, OidcSettings

log = logging.getLogger(__name__)

T = TypeVar("T")

BURST_SECONDS = 5
SUSPECT_SECONDS = 60
MAX_RECHECKS_AT_ONCE = 32
MAX_SECRET_BYTES = 4096

# CILogon's server, OA4MP, gives the name from RFC 8693.
_ACCESS_TOKEN_TYPES = {"bearer", "access_token", "urn:ietf:params:oauth:token-type:access_token"}
_taken_variables: dict[str, str] = {}
"""Secrets that have been removed from the environment, for a reload to find."""


@dataclass(frozen=True, slots=True)
class Answer:
    outcome: Viewer | Refusal
    until: float
    """When the provider must be asked again, on the monotonic clock."""

    @property
    def seconds_left(self) -> float:
        return self.until - time.monotonic()

    def viewer(self) -> Viewer:
        if isinstance(self.outcome, Viewer):
            return self.outcome
        # A copy, since an exception's traceback grows each time that it is raised.
        problem = self.outcome.problem
        raise Refusal(self.outcome.status, problem.code, problem.message, problem.retry_after_seconds)


class Allowance:
    """Bounds the questions about new tokens, which anyone can make up. One that proves good costs nothing."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._left = self._most = per_second * BURST_SECONDS
        self._counted_at = time.monotonic()
        self._suspected_until: OrderedDict[str, float] = OrderedDict()

    def take(self, client: str) -> bool:
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        # Half is kept from addresses that have sent a bad token, so that their flood does not shut out the others.
        reserve = self._most / 2 if now < self._suspected_until.get(client, now) else 0
        if self._left - 1 < reserve:
            return False
        self._left -= 1
        return True

    def settle(self, client: str, *, was_good: bool) -> None:
        if was_good:
            self._left += 1
        else:
            _keep(self._suspected_until, client, time.monotonic() + SUSPECT_SECONDS)


class Introspector:
    def __init__(self, table: str, settings: OidcSettings, provider: Provider, rules: ClaimRules) -> None:
        assert settings.introspection
        self._table, self._issuer, self._settings = f"{table}.introspection", settings, settings.introspection
        self._provider, self._rules = provider, rules
        client_id, secret = self._settings.client_id, _client_secret(self._table, self._settings)
        # RFC 6749, section 2.3.1, has both encoded before they are joined. Globus's own SDK sends them as they are.
        encoded = quote(client_id, safe=""), quote(secret, safe="")
        self._credentials = encoded if self._settings.encode_credentials else (client_id, secret)
        # Apart, so that bad tokens never push out good ones.
        self._good: OrderedDict[str, Answer] = OrderedDict()
        self._refused: OrderedDict[str, Answer] = OrderedDict()
        self._asking: dict[str, asyncio.Task[Answer]] = {}
        self._allowance = Allowance(self._settings.max_bad_tokens_per_second)
        self._rechecks = asyncio.Semaphore(MAX_RECHECKS_AT_ONCE)
        self._failure_lines = LineLimit(f"Failures of [{self._table}]")

    def take_over(self, earlier: "Introspector") -> None:
        """Keeps the good answers from before a reload, as the present settings read them."""
        latest = time.monotonic() + self._settings.cache_seconds
        # A reload runs in a thread, while requests change the earlier cache. This copies it in one step.
        for fingerprint, answer in dict(earlier._good).items():
            if viewer := self._rules.viewer_now(answer.viewer()):
                self._good[fingerprint] = replace(answer, outcome=viewer, until=min(answer.until, latest))

    def own_part(self, token: str) -> str | None:
        """What to send to the provider, or None if the token is not one of its own."""
        if not (pattern := self._settings.token_pattern):
            return token
        match = pattern.fullmatch(token)
        return match[1 if pattern.groups else 0] if match else None

    async def answer(self, token: str, fingerprint: str, client: str | None) -> Answer:
        """`client` is the sender's address, or None for a token that has been let in before."""
        for cache in (self._refused, self._good):
            if (answer := cache.get(fingerprint)) and answer.seconds_left > 0:
                return answer
        if fingerprint not in self._asking:
            client = None if fingerprint in self._good else client
            if client is not None and not self._allowance.take(client):
                raise could_not_check("too many new tokens are being sent to this gateway", retry_after_seconds=1)
            self._asking[fingerprint] = task = asyncio.create_task(self._learn(token, fingerprint, client))
            task.add_done_callback(lambda _: self._asking.pop(fingerprint))
        return await asyncio.shield(self._asking[fingerprint])

    async def ask(self, token: str, *, is_recheck: bool = False) -> dict[str, Any]:
        """The provider's own answer. Raises Unanswered."""
        form = {"token": token, "token_type_hint": "access_token"}
        async with self._provider.client(self._settings.url) as client, self._rechecks if is_recheck else nullcontext():
            client.auth = self._credentials
            claims = await fetch(client, self._settings.url, form)
        if not isinstance(claims.get("active"), bool):
            raise Unanswered(f"{self._settings.url} did not say whether the token is active")
        return claims

    async def _learn(self, token: str, fingerprint: str, client: str | None) -> Answer:
        # Counted from the question, since the token may be revoked while the answer is on its way.
        until = time.monotonic() + self._settings.cache_seconds
        try:
            answer = Answer(self._viewer(await self.ask(token, is_recheck=client is None)), until)
            _keep(self._good, fingerprint, answer)
        except Refusal as refusal:
            answer = Answer(refusal.with_traceback(None), until)
            self._good.pop(fingerprint, None)
        except Unanswered as error:
            if self._failure_lines.admit():
                log.warning("A token could not be checked: %s. Check [%s].", error, self._table)
            pause = min(RETRY_SECONDS, self._settings.cache_seconds)
            answer = Answer(could_not_check("the sign-in provider could not be asked"), time.monotonic() + pause)
        if is_refused := isinstance(answer.outcome, Refusal):
            _keep(self._refused, fingerprint, answer)
        if client is not None:
            self._allowance.settle(client, was_good=not is_refused)
        return answer

    def _viewer(self, claims: dict[str, Any]) -> Viewer:
        if not claims["active"]:
            raise unauthenticated("The provider says that the token is unknown, expired or revoked. Get a new one.")
        if (claims.get("iss") or self._issuer.issuer) != self._issuer.issuer:
            raise unauthenticated(OTHER_ISSUER)
        # A provider also answers for its refresh tokens.
        token_type = str(claims.get("token_type") or "").lower()
        if token_type and token_type not in _ACCESS_TOKEN_TYPES:
            raise unauthenticated(OTHER_TYPE)
        # Some providers' tokens have no audience but the client that they were given to. oidc-provider 9.16 tells a
        # refresh token from such a one only by giving it no type.
        audience = claims.get("aud") or (claims.get("client_id") if token_type else None)
        if self._issuer.audience not in (audience if isinstance(audience, list) else [audience]):
            raise unauthenticated(OTHER_AUDIENCE)
        expiry, start, now = claims.get("exp"), claims.get("nbf"), time.time()
        if not isinstance(expiry, int | float | None) or not isinstance(start, int | float | None):
            raise Unanswered("its exp or nbf is not a number")
        if expiry is not None and expiry <= now:
            raise unauthenticated(EXPIRED)
        if start is not None and start > now + self._issuer.clock_skew_seconds:
            raise unauthenticated(NOT_YET)
        return self._rules.viewer(claims, is_opaque=True)


def _keep(cache: OrderedDict[str, T], key: str, value: T) -> None:
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > MAX_CACHED_TOKENS:
        cache.popitem(last=False)


def _client_secret(table: str, settings: IntrospectionSettings) -> str:
    """No error quotes the key's value, in case the secret itself was put there."""
    if file := settings.client_secret_file:
        key = f"{table}.client_secret_file"
        try:
            with file.open(encoding="utf-8-sig", errors="replace") as stream:
                secret = stream.read(MAX_SECRET_BYTES + 1)
        except OSError as error:
            raise StartupError(f"{key}: {error.strerror}. Name a file that the gateway can read.") from None
    else:
        key, name = f"{table}.client_secret_variable", settings.client_secret_variable or ""
        # Removed from the environment, which a local scheduler would copy into every job.
        if name in os.environ:
            _taken_variables[name] = os.environ.pop(name)
        if name not in _taken_variables:
            raise StartupError(f"{key}: the gateway was started without that variable. Set it to the secret.")
        secret = _taken_variables[name]
    if len(secret) > MAX_SECRET_BYTES or not re.fullmatch("[ -~]+", secret.strip()):
        raise StartupError(f"{key}: it must hold the secret alone, as one line of ASCII text.")
    return secret.strip()
