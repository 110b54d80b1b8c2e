"""An OpenID Connect provider's signing keys: discovered, cached, and kept while it is down."""

import asyncio
import logging
import math
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx
import jwt
import orjson

from adapters.model.problem import ProblemCode
from gateway.common.addresses import is_loopback, is_secure_url
from gateway.common.errors import StartupError
from gateway.common.refusals import Refusal
from gateway.settings.auth import OidcSettings

log = logging.getLogger(__name__)

FETCH_SECONDS = 5
RETRY_SECONDS = 5
MAX_DOCUMENT_BYTES = 1 << 20
MIN_RSA_BITS = 2048  # RFC 7518, section 3.3

_KINDS_OF_KEY = {
    "ES256": {("EC", "P-256")},
    "ES384": {("EC", "P-384")},
    "ES512": {("EC", "P-521")},
    "EdDSA": {("OKP", "Ed25519"), ("OKP", "Ed448")},
}
_RSA = {("RSA", None)}


class Unanswered(Exception):
    """The provider gave no answer that can be used. The message says why."""


@dataclass(frozen=True)
class SigningKey:
    id: object
    algorithm: str
    public_key: Any


class Provider:
    def __init__(self, table: str, settings: OidcSettings, earlier: "Provider | None" = None) -> None:
        """`earlier` is the same issuer under the settings before a reload. Its keys serve until they are read."""
        self.keys: list[SigningKey] = []
        """Replaced by a new list when the provider's keys change, so that a cache can compare it by identity."""
        self.is_reachable = False
        self._table, self._settings = table, settings
        self._published: list[Any] | None = None
        self._reading: asyncio.Task[None] | None = None
        self._asked_at = -math.inf
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise StartupError(
                f"{table}.ca_file: {settings.ca_file} cannot be used: {error.strerror}. Name a PEM file."
            ) from None
        if earlier and (published := earlier._published) is not None:
            self._published, self.keys, self.is_reachable = published, self._usable(published), earlier.is_reachable

    @asynccontextmanager
    async def client(self, url: str) -> AsyncIterator[httpx.AsyncClient]:
        """A client for a few requests to `url`'s host. Any failure, or taking too long, raises Unanswered."""
        try:
            may_use_proxy = not is_loopback(httpx.URL(url).host)
            async with (
                asyncio.timeout(FETCH_SECONDS),
                httpx.AsyncClient(verify=self._tls, trust_env=may_use_proxy, timeout=None) as client,
            ):
                yield client
        except TimeoutError:
            raise Unanswered(f"no answer in {FETCH_SECONDS} s") from None
        except Exception as error:
            # httpx lets some failures through as they are, such as that of a port over 65535.
            raise Unanswered(str(error).rstrip(".") or type(error).__name__) from None

    async def keep_fresh(self) -> None:
        period = self._settings.keys_refresh_seconds
        while True:
            await self._refresh()
            await asyncio.sleep(period if self.is_reachable else min(period, RETRY_SECONDS))

    async def look_for_new_keys(self) -> None:
        """Anyone can send a token that no key signed, so this reaches the provider only now and then."""
        if self._reading and not self._reading.done():
            await asyncio.shield(self._reading)
        elif time.monotonic() - self._asked_at >= RETRY_SECONDS:
            self._asked_at = time.monotonic()
            await self._refresh()

    async def _refresh(self) -> None:
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        await asyncio.shield(self._reading)

    async def _read(self) -> None:
        try:
            await self.read_keys()
        except Unanswered as error:
            self.is_reachable = False
            log.warning(
                "The keys of %s could not be read: %s. %d cached keys stay in use. Check issuer under [%s].",
                self._settings.issuer,
                error,
                len(self.keys),
                self._table,
            )

    async def read_keys(self) -> None:
        """Raises Unanswered."""
        published = await self._fetch_keys()
        self.is_reachable = True
        if published != self._published:
            self._published, self.keys = published, self._usable(published)
            if self.keys:
                log.info("Read the signing keys of %s.", self._settings.issuer)
            else:
                log.warning("%s has no usable key. Check algorithms under [%s].", self._settings.issuer, self._table)

    def _usable(self, published: list[Any]) -> list[SigningKey]:
        return [key for each in published for name in self._settings.algorithms if (key := _key(each, name))]

    async def _fetch_keys(self) -> list[Any]:
        issuer = self._settings.issuer
        async with self.client(issuer) as client:
            # OpenID Connect Discovery 1.0, sections 4.1 and 4.3.
            metadata = await fetch(client, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
            if metadata.get("issuer") != issuer:
                raise Unanswered(f"it calls itself {metadata.get('issuer')!r:.200}, and the two must be identical")
            location = metadata.get("jwks_uri")
            if not isinstance(location, str) or not is_secure_url(location):
                raise Unanswered("its jwks_uri is missing, or is not https")
            published = (await fetch(client, location)).get("keys")
        if not isinstance(published, list):
            raise Unanswered("its key set has no list of keys")
        return published


def could_not_check(cause: str, retry_after_seconds: int = RETRY_SECONDS) -> Refusal:
    """The refusal of a token that may well be good."""
    message = f"The token could not be checked, because {cause}. Try again."
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, ProblemCode.UNAUTHENTICATED, message, retry_after_seconds)


async def fetch(client: httpx.AsyncClient, url: str, form: dict[str, str] | None = None) -> dict[str, Any]:
    """The JSON object at `url`, or its answer to `form`. No error quotes the answer, which may repeat a token."""
    body, headers = bytearray(), {"accept": "application/json, */*;q=0.1", "accept-encoding": "identity"}
    async with client.stream("POST" if form else "GET", url, data=form, headers=headers) as response:
        if response.status_code != httpx.codes.OK:
            raise Unanswered(f"{url} answered {response.status_code}")
        async for piece in response.aiter_raw():
            body += piece
            if len(body) > MAX_DOCUMENT_BYTES:
                raise Unanswered(f"{url} answered with over {MAX_DOCUMENT_BYTES} bytes")
    try:
        document = orjson.loads(body)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise Unanswered(f"{url} did not answer with a JSON object")
    return document


def _key(published: Any, algorithm: str) -> SigningKey | None:
    """None for a key that is not meant for this algorithm's signatures, or is not understood (RFC 7517, section 5)."""
    try:
        if (
            (published.get("kty"), published.get("crv")) not in _KINDS_OF_KEY.get(algorithm, _RSA)
            or published.get("alg", algorithm) != algorithm
            or published.get("use", "sig") != "sig"
            or "verify" not in published.get("key_ops", ["verify"])
            or "d" in published
        ):
            return None
        public_key = jwt.PyJWK(published, algorithm).key
    except (jwt.PyJWTError, AttributeError, KeyError, TypeError, ValueError):
        return None
    if published["kty"] == "RSA" and public_key.key_size < MIN_RSA_BITS:
        return None
    return SigningKey(published.get("kid"), algorithm, public_key)
