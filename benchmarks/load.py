"""Many clients on one token, with the default settings."""

import math
import os
import subprocess
import tempfile
import time
from itertools import cycle, product
from pathlib import Path

from benchmarks import client, jobs, rivals, stock
from benchmarks.client import CLUSTER, ONE_JOB, PAGE, data_of, request_body
from benchmarks.report import Figure, check, interleaved, milliseconds

CLIENTS = 200
SECONDS = 15
CACHE_SECONDS = 5
STOCK_ROUNDS = 100

_ORDERS = {"SUBMITTED_AT": "submittedAt", "NAME": "name", "CPUS": "cpus"}


def _page_requests():
    """As many differing filters as there are clients, each with a search, and each matching over 50 jobs."""
    conditions = ({"owners": ["alice"]}, {"owners": ["bob"]}, {"accounts": ["physics"]}, {"queues": ["debug"]})
    orders = cycle(product(_ORDERS, ("ASC", "DESC")))
    return [
        {"filter": {**condition, "states": ["QUEUED"], "search": project}, "order": {"field": by, "direction": way}}
        for (project, condition), (by, way) in zip(product(jobs.PROJECTS, conditions), orders, strict=False)
    ]


def _expected_page(listed, filter, order):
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


def _under_load(gateway, bodies):
    """The rate, the errors, the commands beyond one a cache period, and the rest in words."""
    commands, began = client.squeue_count(gateway), time.monotonic()
    script = Path(__file__).with_name("requests.lua")
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"\n".join(bodies))
        file.flush()
        report = subprocess.run(
            ["wrk", "-t1", f"-c{CLIENTS}", f"-d{SECONDS}s", "--timeout=10s", "-s", script, gateway.url, file.name],
            env={**os.environ, "TOKEN": gateway.token()},
            stdout=subprocess.PIPE,
            check=True,
            timeout=SECONDS + 30,
        )
    count, microseconds, errors, slow = map(float, report.stdout.splitlines()[-1].split())
    commands, periods = client.squeue_count(gateway) - commands, (time.monotonic() - began) / CACHE_SECONDS
    words = (
        f"99% within {milliseconds(slow / 1e6)}, {errors:.0f} errors, "
        f"{commands} runs of `squeue` in {periods:.0f} cache periods"
    )
    return count / microseconds * 1e6, errors, commands - math.ceil(periods), words


def measure(testbed, numbers):
    listed = rivals.jobs_of_squeue(rivals.new_ssh(testbed, rivals.squeue()))
    in_memory, requests = stock.holding(listed), _page_requests()

    def stock_seconds():
        return interleaved({"stock": lambda: in_memory(50)}, STOCK_ROUNDS)[0]["stock"]

    with client.started(testbed) as gateway, client.connected(gateway) as post:
        for variables in requests:
            page = data_of(post(PAGE, **variables))
            check(page == _expected_page(listed, **variables), f"the page for {variables} agrees with squeue")
            check(len(page["nodes"]) == 50, "each page is full")
        before = stock_seconds()
        rate, errors, extra, words = _under_load(gateway, [request_body(PAGE, **variables) for variables in requests])
        stock_rate = 1 / min(before, stock_seconds())
        yield Figure(
            f"Pages of 50, filtered and sorted, {CLIENTS} clients",
            f"{rate:,.0f} a second: {rate / stock_rate:.1f} times stock's {stock_rate:.0f}; {words}",
            "10 times, no errors, one listing a period",
            not errors and extra <= 0 and rate >= 10 * stock_rate,
        )

        post(PAGE)
        rate, errors, _, words = _under_load(gateway, [request_body(ONE_JOB, id=f"{CLUSTER}:{n}") for n in numbers])
        yield Figure(
            f"Cached reads of one job, one token, {CLIENTS} clients",
            f"{rate:,.0f} a second; {words}",
            "2,000 a second",
            not errors and rate >= 2000,
        )
