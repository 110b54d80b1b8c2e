"""Implements `WebhookStore` on the SQLite file."""

import sqlite3
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Protocol, TypeVar

from msgspec.json import Decoder, encode

from adapters.cluster.concurrency.clock import REPLICA_SKEW_SECONDS, Clock
from adapters.cluster.store.webhooks import SETTLED_SECONDS, Delivery, Health, StoredWebhook, Webhook

T = TypeVar("T")

_webhooks, _healths, _deliveries = Decoder(Webhook), Decoder(Health), Decoder(Delivery)


class Run(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]: ...


class SqliteWebhooks:
    def __init__(self, db: sqlite3.Connection, read: Run, write: Run, clock: Clock) -> None:
        """`read` and `write` do work in the file's own thread, `write` in a transaction."""
        self._db, self._read, self._write, self._clock = db, read, write, clock

    def _pending(self, webhook_id: str) -> int:
        return int(self._db.execute("SELECT count(*) FROM deliveries WHERE webhook = ?", (webhook_id,)).fetchone()[0])

    async def add(self, webhook: Webhook, cursor: str, most: int) -> bool:
        def add() -> bool:
            owner = webhook.maker.identity
            others = self._db.execute("SELECT count(*) FROM webhooks WHERE owner = ? AND id != ?", (owner, webhook.id))
            if others.fetchone()[0] >= most:
                return False
            values = webhook.id, owner, cursor, encode(Health()), encode(webhook)
            self._db.execute("INSERT OR IGNORE INTO webhooks VALUES (?, ?, ?, ?, ?)", values)
            return True

        return await self._write(add)

    async def remove(self, webhook_id: str) -> bool:
        def remove() -> bool:
            self._db.execute("DELETE FROM deliveries WHERE webhook = ?", (webhook_id,))
            self._db.execute("DELETE FROM settled WHERE webhook = ?", (webhook_id,))
            return bool(self._db.execute("DELETE FROM webhooks WHERE id = ?", (webhook_id,)).rowcount)

        return await self._write(remove)

    async def ids(self, owner: str | None = None) -> list[str]:
        where, values = ("", ()) if owner is None else ("WHERE owner = ?", (owner,))
        return await self._read(
            lambda: [each for (each,) in self._db.execute(f"SELECT id FROM webhooks {where}", values)]
        )

    async def get(self, ids: Sequence[str]) -> list[StoredWebhook]:
        def read() -> list[StoredWebhook]:
            query = "SELECT id, body, cursor, health FROM webhooks WHERE id IN (SELECT value FROM json_each(?))"
            return [
                StoredWebhook(_webhooks.decode(body), cursor, _healths.decode(health), self._pending(webhook_id))
                for webhook_id, body, cursor, health in self._db.execute(query, (encode(ids).decode(),))
            ]

        return await self._read(read)

    async def queue(self, webhook_id: str, deliveries: Sequence[Delivery], cursor: str) -> int:
        def queue() -> int:
            if self._db.execute("UPDATE webhooks SET cursor = ? WHERE id = ?", (cursor, webhook_id)).rowcount:
                self._db.executemany(
                    "INSERT OR IGNORE INTO deliveries SELECT :webhook, :id, :due_at, :body "
                    "WHERE NOT EXISTS (SELECT 1 FROM settled WHERE webhook = :webhook AND id = :id)",
                    [{"webhook": webhook_id, "id": e.id, "due_at": e.due_at, "body": encode(e)} for e in deliveries],
                )
            return self._pending(webhook_id)

        return await self._write(queue)

    async def earliest(self, webhook_id: str, count: int) -> list[Delivery]:
        query = "SELECT body FROM deliveries WHERE webhook = ? ORDER BY due_at LIMIT ?"
        return await self._read(
            lambda: [_deliveries.decode(body) for (body,) in self._db.execute(query, (webhook_id, count))]
        )

    async def settle(
        self, webhook_id: str, health: Health, done: Collection[str] = (), postponed: Sequence[Delivery] = ()
    ) -> int:
        def settle() -> int:
            db, now, ids = self._db, self._clock.wall(), [(webhook_id, each) for each in done]
            if db.execute("UPDATE webhooks SET health = ? WHERE id = ?", (encode(health), webhook_id)).rowcount:
                db.executemany("DELETE FROM deliveries WHERE webhook = ? AND id = ?", ids)
                db.executemany("INSERT OR REPLACE INTO settled VALUES (?, ?, ?)", [(*each, now) for each in ids])
                db.execute("DELETE FROM settled WHERE webhook = ? AND at < ?", (webhook_id, now - SETTLED_SECONDS))
                db.executemany(
                    "UPDATE deliveries SET due_at = ?, body = ? WHERE webhook = ? AND id = ?",
                    [(each.due_at, encode(each), webhook_id, each.id) for each in postponed],
                )
            return self._pending(webhook_id)

        return await self._write(settle)

    async def hold_lease(self, holder: str, seconds: float) -> bool:
        """A file has a lease too, since the workers of a host that mounts the gateway all open it."""

        def hold() -> bool:
            now = self._clock.wall()
            # A lease that ends further ahead than any can was taken before the clock stepped back.
            held = self._db.execute(
                "INSERT INTO leases VALUES ('webhooks', :holder, :until) ON CONFLICT (name) DO UPDATE "
                "SET holder = :holder, expires_at = :until "
                "WHERE holder = :holder OR (:until > :now AND NOT expires_at BETWEEN :now AND :until + :skew)",
                {"holder": holder, "now": now, "until": now + seconds, "skew": REPLICA_SKEW_SECONDS},
            )
            return bool(held.rowcount)

        return await self._write(hold)
