"""A queue of 100,000 jobs: time, memory, and what its refreshing does to other requests."""

import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import client, replay
from benchmarks.client import ANY_AGE, CLUSTER, LISTING, PAGE, data_of
from benchmarks.report import Figure, Spread, check, in_turns, milliseconds

SMALL, LARGE = 10_000, 100_000
ROUNDS = 5
REFRESHES_A_ROUND = 2
PROBE_SECONDS = 0.01

_NEXT_PAGE = re.compile(rb'"endCursor":"([^"]+)","hasNextPage":true')
_REFRESH = "{ jobs(first: 1, maxAgeSeconds: 0) { totalCount } }"
_SMALL_QUERIES = {
    "one job": (client.ONE_JOB, {"id": f"{CLUSTER}:7", "age": ANY_AGE}),
    "a filtered page of 50": (
        PAGE.replace("first: 50", f"first: 50, maxAgeSeconds: {ANY_AGE}"),
        {"filter": {"mine": True}},
    ),
}


def _every_page(post):
    replies = [post(LISTING, age=0)]
    while cursor := _NEXT_PAGE.search(replies[-1][-500:]):
        replies.append(post(LISTING, age=ANY_AGE, after=cursor[1].decode()))
    return replies


def _waits(gateway, query, variables, is_over):
    """Each is counted from when its request was due, so that one stall counts for every request that it delays."""
    waits = []
    with client.connected(gateway) as post:
        due = time.perf_counter()
        while not is_over():
            time.sleep(max(0, due - time.perf_counter()))
            reply = post(query, **variables)
            waits.append(time.perf_counter() - due)
            check(data_of(reply), "a small query has an answer")
            due += PROBE_SECONDS
    return waits


def _while_refreshing(gateway, post, name):
    def refresh():
        for _ in range(REFRESHES_A_ROUND):
            check(data_of(post(_REFRESH))["totalCount"] == LARGE, "a refresh finds every job")

    query, variables = _SMALL_QUERIES[name]
    post(query, **variables)
    with ThreadPoolExecutor() as threads:
        refreshing = threads.submit(refresh)
        waits = _waits(gateway, query, variables, refreshing.done)
        refreshing.result()
    return waits


def _slow(waits):
    return statistics.quantiles(waits, n=100, method="inclusive")[-1]


def _of_waits(name, rounds):
    """The target is for all waits together, so that a stall in only one round still counts."""
    waits, by_round = [wait for each in rounds for wait in each], Spread(list(map(_slow, rounds)))
    return Figure(
        f"While 100,000 jobs refresh: {name}",
        f"99% within {milliseconds(_slow(waits))}, and by round {by_round.shown(milliseconds)}; "
        f"half within {milliseconds(statistics.median(waits))}",
        "99% within 100 ms",
        _slow(waits) <= 0.1,
    )


def measure(testbed, _numbers):
    with ExitStack() as stack:
        gateways, posts = {}, {}
        for count in (SMALL, LARGE):
            commands = {"squeue": stack.enter_context(replay.squeue_of(testbed, count))}
            gateways[count] = stack.enter_context(client.started(testbed, min_refresh_seconds=0, commands=commands))
            posts[count] = stack.enter_context(client.connected(gateways[count]))
        seconds, answers = in_turns({count: partial(_every_page, post) for count, post in posts.items()}, ROUNDS)
        for count, replies in answers.items():
            ids = sorted(int(job["id"].partition(":")[2]) for reply in replies for job in data_of(reply)["nodes"])
            check(ids == list(range(1, count + 1)), f"the pages hold each of the {count} jobs once")
        waits = {name: [] for name in _SMALL_QUERIES}
        for _ in range(ROUNDS):
            for name, rounds in waits.items():
                rounds.append(_while_refreshing(gateways[LARGE], posts[LARGE], name))
        status = Path(f"/proc/{gateways[LARGE].process.pid}/status").read_text()

    for name, rounds in waits.items():
        yield _of_waits(name, rounds)
    megabytes = int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / 1e6
    ratio = seconds[LARGE] / seconds[SMALL]
    yield Figure(
        "All 100,000 jobs, fresh",
        f"{milliseconds(seconds[LARGE].median)}: {ratio:.1f} times the {milliseconds(seconds[SMALL].median)} "
        f"of 10,000; {megabytes:.0f} MB at the peak",
        "at most 12 times, under 600 MB",
        ratio.median <= 12 and megabytes < 600,
    )
