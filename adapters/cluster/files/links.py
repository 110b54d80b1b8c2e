"""The tickets that download links carry. Nothing is stored for one.

Each is signed with a key that never leaves the memory of the process that issued it. The store has only the public
half, so reading the store is not enough to make a ticket. It is then encrypted with the store's secret, which keeps the
viewer and the path out of proxies' logs.
"""

import base64

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct

from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.store import Store
from adapters.model.viewer import Viewer

LINK_SECONDS = 300
CACHE_SECONDS = 10
"""Short, so that replicas soon agree again if the store is emptied."""


class Grant(Struct, frozen=True, array_like=True):
    """What a ticket allows: that one file is read for one viewer, until `expires_at`."""

    viewer: Viewer
    cluster: str
    user: str
    work_dir: bytes
    path: bytes
    expires_at: float


class _Signed(Struct, frozen=True, array_like=True):
    grant: bytes
    public_key: bytes
    signature: bytes


class Issuer:
    def __init__(self, cipher: Fernet, key: Ed25519PrivateKey) -> None:
        self._cipher, self._key = cipher, key
        self.public_key = key.public_key().public_bytes_raw()

    def issue(self, grant: Grant) -> str:
        encoded = msgspec.msgpack.encode(grant)
        signed = _Signed(encoded, self.public_key, self._key.sign(encoded))
        return self._cipher.encrypt(msgspec.msgpack.encode(signed)).decode().rstrip("=")


class Tickets:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._key = Ed25519PrivateKey.generate()
        self._cipher: Fernet | None = None
        self._read_at = 0.0
        self._stored_keys: set[bytes] = set()
        """The public keys that the store has been seen to have, since the secret was last read."""

    async def issuer(self) -> Issuer:
        """Stores this process's public key, so that every replica takes its tickets."""
        issuer = Issuer(await self._current_cipher(), self._key)
        if issuer.public_key not in self._stored_keys:
            await self._store.secret(_name(issuer.public_key), issuer.public_key)
            self._stored_keys.add(issuer.public_key)
        return issuer

    async def read(self, ticket: str) -> Grant | None:
        """None unless a gateway with this store issued it."""
        cipher = await self._current_cipher()
        try:
            signed = msgspec.msgpack.decode(cipher.decrypt(ticket + "=" * (-len(ticket) % 4)), type=_Signed)
            Ed25519PublicKey.from_public_bytes(signed.public_key).verify(signed.signature, signed.grant)
            grant = msgspec.msgpack.decode(signed.grant, type=Grant)
        except (InvalidToken, InvalidSignature, msgspec.DecodeError, ValueError):
            return None
        if signed.public_key not in self._stored_keys:
            if not await self._store.has_secret(_name(signed.public_key)):
                return None
            self._stored_keys.add(signed.public_key)
        return grant

    async def _current_cipher(self) -> Fernet:
        now = self._clock.monotonic()
        if self._cipher is None or now - self._read_at > CACHE_SECONDS:
            self._cipher = Fernet(base64.urlsafe_b64encode(await self._store.secret("links")))
            self._read_at, self._stored_keys = now, set()
        return self._cipher


def _name(public_key: bytes) -> str:
    return f"link-issuer:{public_key.hex()}"
