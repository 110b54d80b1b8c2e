"""1,000 WebSockets, while 100 of the 10,000 jobs change between each two polls."""

import asyncio
import resource
import time
from datetime import datetime
from itertools import cycle
from urllib.parse import urlsplit

import orjson
import uvloop
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from benchmarks import client, jobs
from benchmarks.client import CLUSTER
from benchmarks.report import Figure, check, milliseconds

SUBSCRIBERS = 1000
CHANGES = 100
POLLS = 2
PATIENCE_SECONDS = 60

_QUERY = """subscription($filter: JobFilter, $ids: [ID!]) { jobEvents(filter: $filter, ids: $ids) {
    kind previousState job { id name owner state observedAt } } }"""
_MANY = {f"user{at}": {"user": f"user{at}", "scopes": ["read", "read_all"]} for at in range(SUBSCRIBERS)}


class _Subscriber(asyncio.Protocol):
    """Only keeps and counts what arrives, and reads it once the clock has stopped."""

    def __init__(self, url, ids):
        self.ids = ids
        """Of the jobs that it must be told of."""
        self._protocol = ClientProtocol(parse_uri(url), subprotocols=["graphql-transport-ws"])
        self._unread = bytearray()
        self._awaited = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._unread += data
        if self._awaited and self._unread.count(self._awaited[0]) >= self._awaited[1]:
            self._awaited[2].set_result(time.time())
            self._awaited = None

    def arrival(self, text, times=1):
        """When the text will have come so many times."""
        self._awaited = text, times, asyncio.get_running_loop().create_future()
        return self._awaited[2]

    def read(self):
        self._protocol.receive_data(self._unread)
        self._unread = bytearray()
        frames = (each for each in self._protocol.events_received() if isinstance(each, Frame))
        messages = [orjson.loads(frame.data) for frame in frames if frame.opcode is Opcode.TEXT]
        self._flush()
        return messages

    def _flush(self):
        self.transport.writelines(self._protocol.data_to_send())

    async def _exchange(self, answer):
        self._flush()
        await self.arrival(answer)
        self.read()

    async def subscribe(self, headers, variables):
        self._protocol.send_request(self._protocol.connect())
        await self._exchange(b"\r\n\r\n")
        self._protocol.send_text(orjson.dumps({"type": "connection_init", "payload": headers}))
        await self._exchange(b"connection_ack")
        payload = {"query": _QUERY, "variables": variables}
        self._protocol.send_text(orjson.dumps({"type": "subscribe", "id": "1", "payload": payload}))
        await self._exchange(b"SYNCED")


async def _subscribed(gateway, viewer, variables, ids):
    url = urlsplit(gateway.url)
    subscriber = _Subscriber(gateway.websocket_url, ids)
    await asyncio.get_running_loop().create_connection(lambda: subscriber, url.hostname, url.port)
    await subscriber.subscribe(gateway.headers(viewer), variables)
    return subscriber


async def _delay(subscribers, change, state):
    """From the moment that the poll's output had arrived until the last subscriber had the last event."""
    arrivals = [each.arrival(b'"observedAt"', len(each.ids)) for each in subscribers]
    await asyncio.to_thread(change)
    delivered_at = max(await asyncio.gather(*arrivals))
    polled_at = set()
    for subscriber in subscribers:
        told = [message["payload"]["data"]["jobEvents"]["job"] for message in subscriber.read()]
        expected = [(each, state) for each in subscriber.ids]
        check(sorted((job["id"], job["state"]) for job in told) == expected, "each subscriber gets each event once")
        polled_at.update(job["observedAt"] for job in told)
    return delivered_at - datetime.fromisoformat(polled_at.pop()).timestamp() if len(polled_at) == 1 else None


async def _delays(testbed, gateway, subscriptions, numbers):
    """Those of the polls that saw all the changes at once. Each two polls hold the jobs and release them."""
    listed = ",".join(map(str, numbers))
    async with asyncio.timeout(PATIENCE_SECONDS):
        subscribers = await asyncio.gather(*(_subscribed(gateway, *each) for each in subscriptions))
        delays = []
        try:
            while len(delays) < POLLS:
                for verb, state in (("hold", "HELD"), ("release", "QUEUED")):
                    delay = await _delay(subscribers, lambda v=verb: testbed.run("scontrol", v, listed), state)
                    delays += [] if delay is None else [delay]
        finally:
            for subscriber in subscribers:
                subscriber.transport.close()
    return delays


def measure(testbed, _numbers):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    numbers = jobs.numbers(testbed, "alice")[:CHANGES]
    ids, held = sorted(f"{CLUSTER}:{number}" for number in numbers), {"filter": {"states": ["HELD"]}}
    cases = {
        "one viewer, each told all": [("alice", held, ids)] * SUBSCRIBERS,
        "1,000 viewers, each told all": [(viewer, held, ids) for viewer in _MANY],
        "1,000 viewers, each following one id": [
            (viewer, {"ids": [each]}, [each]) for viewer, each in zip(_MANY, cycle(ids))
        ],
    }
    with client.started(testbed, client.ALICE | _MANY) as gateway:
        for name, subscriptions in cases.items():
            delay = max(uvloop.run(_delays(testbed, gateway, subscriptions, numbers)))
            count = sum(len(told) for _, _, told in subscriptions)
            yield Figure(
                f"1,000 subscribers, 100 changes a poll: {name}",
                f"all {count:,} events within {milliseconds(delay)} of the poll",
                "within a second",
                delay <= 1,
            )
