"""Costly legal requests beside a second client: how long it waits, and the memory that they add. Needs no testbed."""

import http.client
import io
import multiprocessing
import os
import re
import sys
import time
import zlib
from contextlib import closing, redirect_stderr
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter
from pathlib import Path
from urllib.parse import urlsplit

import orjson
from websockets.sync.client import connect

from benchmarks import client
from benchmarks.costly_cases import CANCEL, Case, named
from benchmarks.report import Figure, Spread, check, milliseconds
from benchmarks.watched_gateway import FINISHED_ARRAY, HELD_ARRAY, JOBS, LONG_TEXT_JOB
from schema.build import build_schema
from tests.schema.costly import generated
from tests.serving import serving
from tests.stage import ME

MOST_SECONDS = 0.25
MOST_MEGABYTES = 300
PROBE_SECONDS = 0.01
REPEATS = 5
REPEATED_CASES = 2
"""So many of the worst by each time are run again, for its spread."""
KEPT_BYTES = 100_000
"""Of the end of a reply, where its errors are."""

_TIMES = {"wait": "a second client's longest wait", "longest_pass": "the most CPU time in one pass of the event loop"}
_CLUSTER = {"scheduler": "slurm", "cache_seconds": 3600, "min_refresh_seconds": 3600}
_SETTINGS = {
    "server": {"compression": "always"},
    "clusters": {"a": _CLUSTER, "b": _CLUSTER},
    "custom_fields": {"words": {"from": {"slurm": "Comment"}, "pattern": r"^((?:\w+ ?)+)$"}},
}
_VIEWERS = {
    "second": {"user": "carol", "scopes": ["read"]},
    "reader": {"user": ME, "scopes": ["read"]},
    "writer": {"user": ME, "scopes": ["read", "write"]},
}
_WARM_UP = f"""{{ jobs {{ totalCount }} jobHistory(arrays: EXPANDED) {{ totalCount }}
    a: job(id: "{HELD_ARRAY}") {{ id }} b: job(id: "{FINISHED_ARRAY}") {{ array {{ counts {{ count }} }} }} }}"""


@dataclass(frozen=True)
class Cost:
    title: str
    wait: float
    longest_pass: float
    megabytes: float


def _probe(gateway, longest):
    """The second client, in a process of its own so that reading a long reply does not delay it."""
    with client.connected(gateway) as post:
        while True:
            began = time.perf_counter()
            client.data_of(post("{ viewer { user } }"))
            with longest.get_lock():
                longest.value = max(longest.value, time.perf_counter() - began)
            time.sleep(PROBE_SECONDS)


def _over_http(gateway, case):
    headers = {**gateway.headers(case.viewer), "content-type": "application/json"}
    headers |= {"gzip": {"accept-encoding": "gzip"}, "sse": {"accept": "text/event-stream"}}.get(case.way, {})
    with closing(http.client.HTTPConnection(urlsplit(gateway.url).netloc, timeout=300)) as connection:
        connection.request("POST", "/graphql", client.request_body(case.query, **case.variables), headers)
        response, end = connection.getresponse(), b""
        check(response.status == 200, f"{case.title} gets the status 200, not {response.status}")
        unpack = zlib.decompressobj(31).decompress if response.getheader("content-encoding") else bytes
        while b'"SYNCED"' not in end and (piece := response.read1(1 << 20)):
            end = (end + unpack(piece))[-KEPT_BYTES:]
        return end


def _over_websocket(gateway, case):
    with connect(gateway.websocket_url, subprotocols=["graphql-transport-ws"], proxy=None, max_size=None) as socket:
        socket.send(orjson.dumps({"type": "connection_init", "payload": gateway.headers(case.viewer)}))
        socket.recv()
        payload = {"query": case.query, "variables": case.variables}
        socket.send(orjson.dumps({"type": "subscribe", "id": "1", "payload": payload}))
        end = b""
        while not re.search(rb'"SYNCED"|"type":"(complete|error)"', end):
            end = (end + socket.recv(decode=False))[-KEPT_BYTES:]
        return end


def _megabytes(gateway, name):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.search(rf"{name}:\s+(\d+) kB", status)[1]) * 1024 / 1e6


def _cost(gateway, case, longest):
    gateway.metric("longest_pass_seconds")
    # The second client may have waited for that. This sets the peak of memory back to the present size.
    time.sleep(10 * PROBE_SECONDS)
    Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")
    before, began, longest.value = _megabytes(gateway, "VmRSS"), time.perf_counter(), 0
    end = (_over_websocket if case.way == "websocket" else _over_http)(gateway, case).decode(errors="replace")
    seconds = time.perf_counter() - began
    time.sleep(10 * PROBE_SECONDS)
    wait, megabytes = longest.value, _megabytes(gateway, "VmHWM") - before
    cost = Cost(case.title, wait, gateway.metric("longest_pass_seconds"), megabytes)
    error = next(iter(re.findall(r'"extensions":{"code":"\w+","message":"(.{1,200}?)"[,}]', end)), "")
    print(
        f"  {case.title}: {seconds:.1f} s, wait {milliseconds(wait)}, pass {milliseconds(cost.longest_pass)}, "
        f"{megabytes:.0f} MB. {error[:90]}",
        file=sys.stderr,
    )
    has_errors = '"extensions":' in end
    check('"INTERNAL"' not in end, f"{case.title} meets no internal error ({gateway.log_text()[-2000:]})")
    is_expected = case.expects is None or (has_errors and case.expects in end if case.expects else not has_errors)
    check(is_expected, f"{case.title} gets {repr(case.expects) if case.expects else 'no error'} ({end[-300:]})")
    check(case is not CANCEL or '"ok":false' not in end, "the jobs are cancelled")
    return cost


def _cases():
    schema, ids = build_schema(), [HELD_ARRAY, f"{HELD_ARRAY}_5", FINISHED_ARRAY, LONG_TEXT_JOB]
    seed, only = os.environ.get("HPCQL_SEED", "0"), os.environ.get("HPCQL_CASES", "")
    written = [Case(title, query, variables) for title, query, variables, _ in generated(schema, ids, JOBS, seed=seed)]
    return [case for case in (*named(schema), *written, CANCEL) if re.search(only, case.title)]


def _costs(cases):
    """On a new gateway, since one that has seen a request has its document and its filters cached."""
    command, processes = (sys.executable, "-m", "benchmarks.watched_gateway"), multiprocessing.get_context("fork")
    log, longest = sys.stderr, processes.Value("d")
    # `serving` prints the end of the gateway's log.
    with redirect_stderr(io.StringIO()), serving(_SETTINGS, _VIEWERS, command=command) as gateway, redirect_stderr(log):
        gateway.ask(_WARM_UP, viewer="reader")
        second = processes.Process(target=_probe, args=(gateway, longest), daemon=True)
        second.start()
        try:
            costs = [_cost(gateway, case, longest) for case in cases]
            check(second.is_alive(), "the second client gets every answer")
        finally:
            second.kill()
    return costs


def measure(_testbed, _numbers):
    cases = _cases()
    costs = _costs(cases)
    worst = {each.title for name in _TIMES for each in nlargest(REPEATED_CASES, costs, key=attrgetter(name))}
    repeated = [case for case in cases if case.title in worst]
    repeats = [_costs(repeated) for _ in range(REPEATS)] if len(repeated) < len(cases) else []
    for name, work in _TIMES.items():
        seconds, title = max((getattr(cost, name), cost.title) for cost in costs)
        measured = f"{milliseconds(seconds)}, for {title}"
        if repeats:
            again = Spread([max(getattr(cost, name) for cost in each) for each in repeats])
            measured += f"; {again.shown(milliseconds)} when the worst are run again"
            seconds = max(seconds, again.median)
        target = f"at most {milliseconds(MOST_SECONDS)}"
        yield Figure(f"{len(costs)} costly requests: {work}", measured, target, seconds <= MOST_SECONDS)
    megabytes, title = max((cost.megabytes, cost.title) for cost in costs)
    yield Figure(
        f"{len(costs)} costly requests: the most memory that one adds",
        f"{megabytes:.0f} MB, for {title}",
        f"at most {MOST_MEGABYTES} MB",
        megabytes <= MOST_MEGABYTES,
    )
