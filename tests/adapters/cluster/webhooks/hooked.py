"""A gateway's backend over the stage's scripted scheduler, and a receiver of webhooks on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

from adapters.cluster.fleet import Archive, Fleet
from adapters.cluster.store import open_store
from gateway.common.tokens import digest
from gateway.settings import parse_settings
from gateway.web.backend import Backend
from tests.stage import ME, FakeClock, Scene, Stage, job

TOKENS = {
    "owner": {"user": ME, "scopes": ["read_all", "write"]},
    "carol": {"user": "carol", "scopes": ["read"]},
    "admin": {"name": "admin", "scopes": ["admin"]},
}
WEBHOOK = "id url expiresAt pendingCount lastDeliveredAt lastProblem { code message }"
OK = b"HTTP/1.1 204 No Content\r\n\r\n"


def reply(status, *headers, body=b""):
    head = "".join(f"{each}\r\n" for each in (f"HTTP/1.1 {status} X", f"content-length: {len(body)}", *headers))
    return f"{head}\r\n".encode() + body


async def until(condition):
    """Returns the first true value of `condition()`, which may be async."""
    async with asyncio.timeout(60):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)


@dataclass
class Post:
    target: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def job_id(self):
        return self.json["data"]["jobId"]


class Receiver:
    def __init__(self):
        self.posts = []
        self.answer = lambda post: OK
        """Gives the bytes of the reply. The connection then stays open, so a part of a reply is one that hangs."""
        self.taken = []
        """The posts that were answered with OK."""
        self.url = None
        self.connections = 0
        """Those that are open."""

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                post = Post(first.split()[1], headers, await reader.readexactly(int(headers["content-length"])))
                self.posts.append(post)
                writer.write(answer := self.answer(post))
                self.taken += [post] if answer is OK else []
        self.connections -= 1
        writer.close()

    async def takes(self, job_id):
        """The first post about this job that it answers with OK."""
        return await until(lambda: next((post for post in self.taken if post.job_id == job_id), None))


@asynccontextmanager
async def receiving(tls=None):
    receiver = Receiver()
    server = await asyncio.start_server(receiver.serve, "127.0.0.1", 0, ssl=tls)
    receiver.url = f"http{'s' if tls else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}/hooks/"
    try:
        yield receiver
    finally:
        server.close()


class Hooked(Stage):
    async def viewer(self, token):
        return await self.backend.sign_in({"headers": []}, f"Bearer {token}") if isinstance(token, str) else token

    async def try_create(self, url, by="owner", **given):
        query = f"""mutation($input: WebhookInput!) {{ createWebhook(input: $input) {{
            webhook {{ {WEBHOOK} }} secret problem {{ code field message }} }} }}"""
        return await self.ask(query, await self.viewer(by), input={"url": url, **given})

    async def create(self, url, by="owner", **given):
        made = await self.try_create(url, by, **given)
        assert made["problem"] is None
        return {**made["webhook"], "secret": made["secret"]}

    async def delete(self, webhook_id, by="owner"):
        query = "mutation($id: ID!) { deleteWebhook(id: $id) { webhook { id } secret problem { code } } }"
        return await self.ask(query, await self.viewer(by), id=webhook_id)

    async def webhooks(self, by="admin"):
        return await self.ask(f"{{ webhooks {{ {WEBHOOK} }} }}", await self.viewer(by))

    async def first_where(self, condition):
        """Waits until the first webhook meets the condition, and returns it."""

        async def met():
            first = (await self.webhooks())[0]
            return first if condition(first) else None

        return await until(met)

    async def is_paused(self):
        """Whether the one webhook's token counts as withdrawn."""
        store = self.fleet._store.webhooks
        return (await store.get(await store.ids()))[0].health.withdrawn_at is not None

    async def has_none(self):
        return not await self.fleet._store.webhooks.ids()

    @property
    def is_sending(self):
        return bool(self.fleet.webhooks.dispatcher.outboxes)


class Site:
    """What outlives a gateway: the cluster `a`, the state, the clock and the settings."""

    def __init__(self, home, receiver):
        self.home, self.scene, self.clock = home, Scene(), FakeClock()
        self.state = f"sqlite:///{home}/state.db"
        self.allowed = [receiver.url]

    def end(self, *numbers, outcome="SUCCEEDED", **fields):
        """Jobs that came and went just now."""
        now = float(int(self.clock.true_time()))
        times = {"submitted_at": now, "started_at": now, "finished_at": now}
        self.scene.accounting = [*self.scene.accounting, *(job(n, outcome, **times | fields) for n in numbers)]

    @asynccontextmanager
    async def gateway(self, tokens=TOKENS, *, oidc=None, authenticate=None, more=None, **webhooks):
        blocks = [{"sha256": digest(token), **block} for token, block in tokens.items()]
        settings = {
            "server": {"state": self.state},
            "archive": {"url": "duckdb:///:memory:"},
            "auth": {"tokens": blocks, "oidc": oidc},
            "clusters": {"a": {"scheduler": "slurm", "cache_seconds": 0, "min_refresh_seconds": 0}},
            "webhooks": {"allowed_urls": self.allowed, "retry_seconds": 0.01, **webhooks},
            **(more or {}),
        }
        timed = {each.__name__: partial(each, clock=self.clock) for each in (Archive, Fleet, open_store)}
        with patch.multiple("gateway.web.backend", **timed):
            backend = Backend(parse_settings(settings), None, authenticate)
        async with backend.running():
            hooked = Hooked(backend.fleet, backend.service, {"a": self.scene}, self.home, [])
            hooked.backend = backend
            yield hooked
