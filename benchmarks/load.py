"""Many clients on one token, with the default settings, in turns with stock strawberry."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path

from benchmarks import client, jobs, rivals, stock
from benchmarks.client import CLUSTER, ONE_JOB, PAGE, data_of, request_body
from benchmarks.report import Figure, Spread, check, milliseconds

CLIENTS = 200
TURN_SECONDS = 6
"""A second more than the default cache period, so that each of the gateway's turns pays for a whole refresh."""
ROUNDS = 5
ONE_JOB_ROUNDS = 3

_FRESH_COUNT = "{ jobs(maxAgeSeconds: 0) { totalCount } }"
_ORDERS = {"SUBMITTED_AT": "submittedAt", "NAME": "name", "CPUS": "cpus"}


def page_requests():
    """As many differing filters as there are clients, each with a search, and each matching over 50 jobs."""
    conditions = ({"owners": ["alice"]}, {"owners": ["bob"]}, {"accounts": ["physics"]}, {"queues": ["debug"]})
    orders = cycle(product(_ORDERS, ("ASC", "DESC")))
    return [
        {"filter": {**condition, "states": ["QUEUED"], "search": project}, "order": {"field": by, "direction": way}}
        for (project, condition), (by, way) in zip(product(jobs.PROJECTS, conditions), orders, strict=False)
    ]


def expected_page(listed, filter, order):
    matching = [
        job
        for job in listed
        if filter["search"] in job["name"]
        and all(job[key] in filter.get(f"{key}s", [job[key]]) for key in ("owner", "account", "queue"))
    ]
    matching.sort(
        key=lambda job: (job[_ORDERS[order["field"]]], int(job["id"].partition(":")[2])),
        reverse=order["direction"] == "DESC",
    )
    return {"totalCount": len(matching), "nodes": matching[:50]}


@dataclass(frozen=True)
class _Turn:
    rate: float
    errors: int
    slow_seconds: float
    """Within which 99% were answered."""


def _under_load(server, bodies):
    script = Path(__file__).with_name("requests.lua")
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"\n".join(bodies))
        file.flush()
        # A snapshot that expired during another's turn is read again here, as it would have been under steady load.
        server.ask(PAGE)
        report = subprocess.run(
            ["wrk", "-t1", f"-c{CLIENTS}", f"-d{TURN_SECONDS}s", "--timeout=10s", "-s", script, server.url, file.name],
            env={**os.environ, "TOKEN": server.token()},
            stdout=subprocess.PIPE,
            check=True,
            timeout=TURN_SECONDS + 30,
        )
    # This waits behind the requests that wrk has left, which would otherwise take processor time from the next turn.
    server.ask("{ __typename }")
    count, microseconds, errors, slow = map(int, report.stdout.splitlines()[-1].split())
    return _Turn(count / microseconds * 1e6, errors, slow / 1e6)


def _rates(turns):
    return Spread([turn.rate for turn in turns])


def _described(turns):
    slow = Spread([turn.slow_seconds for turn in turns])
    return f"{_rates(turns):,.0f} a second; 99% within {slow.shown(milliseconds)}, {_errors(turns)} errors"


def _errors(turns):
    return sum(turn.errors for turn in turns)


def _check_pages(server, name, listed):
    with client.connected(server) as post:
        for variables in page_requests():
            page = data_of(post(PAGE, **variables))
            check(page == expected_page(listed, **variables), f"{name}'s page for {variables} agrees with squeue")
            check(len(page["nodes"]) == 50, "each page is full")


def _pages(gateway, listed):
    bodies = [request_body(PAGE, **variables) for variables in page_requests()]
    with stock.served(listed) as plain, stock.served(listed, has_caches=True) as caching:
        servers = {"hpcql": gateway, "stock": plain, "stock with caches": caching}
        for name, server in servers.items():
            _check_pages(server, name, listed)
        turns, listings = {name: [] for name in servers}, []
        for _ in range(ROUNDS):
            # A turn that began with an older snapshot could hold two refreshes.
            gateway.ask(_FRESH_COUNT)
            before = client.squeue_count(gateway)
            for name, server in servers.items():
                turns[name].append(_under_load(server, bodies))
            listings.append(client.squeue_count(gateway) - before)
    ours, *others = turns.values()
    check(not any(map(_errors, others)), "stock answers every request")
    theirs, cached = map(_rates, others)
    gain = _rates(ours) / theirs
    return Figure(
        f"Pages of 50, filtered and sorted, {CLIENTS} clients",
        f"{gain:.1f} times stock's {theirs.median:.0f} a second, and {_rates(ours) / cached:.1f} times its "
        f"{cached.median:.0f} with caches. {_described(ours)}, {sum(listings)} runs of `squeue` in {ROUNDS} turns",
        "10 times stock, no errors, one listing a turn",
        gain.median >= 10 and not _errors(ours) and set(listings) == {1},
    )


def _cached_reads(gateway, numbers):
    bodies = [request_body(ONE_JOB, id=f"{CLUSTER}:{number}") for number in numbers]
    turns = [_under_load(gateway, bodies) for _ in range(ONE_JOB_ROUNDS)]
    return Figure(
        f"Cached reads of one job, one token, {CLIENTS} clients",
        _described(turns),
        "2,000 a second, no errors",
        _rates(turns).median >= 2000 and not _errors(turns),
    )


def measure(testbed, numbers):
    listed = rivals.jobs_of_squeue(rivals.new_ssh(testbed, rivals.squeue()))
    with client.started(testbed) as gateway:
        yield _pages(gateway, listed)
        yield _cached_reads(gateway, numbers)
