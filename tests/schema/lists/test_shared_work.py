"""Work that grows with a list is done once, in steps, and off the event loop. Sharing it shows nobody a secret."""

import asyncio
import threading
from contextlib import aclosing, contextmanager
from unittest.mock import patch

import pytest

from adapters.cluster.lists import answers, steps
from adapters.cluster.lists.filters import Filter
from adapters.model import usage
from adapters.model.viewer import Scope, Viewer
from tests.stage import ADMIN, job, staged

VIEWERS = [Viewer(f"u{n}", f"u{n}", frozenset({Scope.READ_ALL})) for n in range(5)]
EVENTS = """subscription($ids: [ID!], $filter: JobFilter) {
    jobEvents(ids: $ids, filter: $filter, arrays: EXPANDED) { kind jobId } }"""


@contextmanager
def watching(owner, name):
    """Gives each call's arguments, and whether it ran on the event loop."""
    calls, real, loop_thread = [], getattr(owner, name), threading.get_ident()

    def watched(*arguments):
        calls.append((arguments, threading.get_ident() == loop_thread))
        return real(*arguments)

    with patch.object(owner, name, watched):
        yield calls


def queue(seconds=3600):
    ran = {"cpus": 1, "elapsed_seconds": seconds, "cpu_seconds": 1}
    return [job(n + 1, "RUNNING", owner=f"u{n % 5}", record={"Command": f"c{n % 5}"}, **ran) for n in range(1000)]


async def test_viewers_share_totals_until_the_next_listing(tmp_path):
    query = "{ jobs { totals(by: {field: STATE}) { cpuHours elapsedSeconds } } }"
    async with staged(tmp_path, cache_seconds=600) as stage:
        for hours in (1, 2):
            stage.scene.queue = queue(3600 * hours)
            stage.clock.advance(601)
            with watching(usage, "_hours_held") as calls:
                pages = await asyncio.gather(*(stage.ask(query, viewer) for viewer in VIEWERS))
            assert pages == [{"totals": [{"cpuHours": 1000 * hours, "elapsedSeconds": 3600 * hours}]}] * 5
            assert sum(arguments[-1] == "cpu_hours" for arguments, _ in calls) == 1000


async def test_totals_by_a_private_field_are_each_viewers_own(tmp_path):
    query = "{ jobs { totals(by: {native: command}) { keys elapsedSeconds } } }"
    async with staged(tmp_path, cache_seconds=600) as stage:
        stage.scene.queue = queue()
        for viewer, keys in (
            (ADMIN, ["c0", "c1", "c2", "c3", "c4"]),
            (VIEWERS[1], ["c1", None]),
            (VIEWERS[2], ["c2", None]),
        ):
            rows = (await stage.ask(query, viewer))["totals"]
            assert rows == [{"keys": [key], "elapsedSeconds": 3600} for key in keys]


async def test_cached_totals_are_bounded_and_the_least_recently_used_go_first():
    cache, worked_out = answers.TotalsCache(), []

    async def get(key, rows):
        async def work():
            worked_out.append(key)
            return range(rows)

        assert len(await cache.get(key, 0, work)) == rows

    for key in "abacab":
        await get(key, answers.MAX_CACHED_ROWS // 2 - answers.KEY_ROWS)
    for _ in range(2):
        await get("large", answers.MAX_CACHED_ROWS)
    assert worked_out == [*"abcb", "large", "large"]


async def test_viewers_share_a_condition_on_what_they_see_of_other_peoples_jobs(tmp_path):
    query = "{ jobs(filter: {native: {command: {isNull: true}}}, first: 1000) { nodes { owner } } }"
    async with staged(tmp_path, cache_seconds=600) as stage:
        stage.scene.queue = queue()
        with watching(Filter, "keep") as calls:
            pages = await asyncio.gather(*(stage.ask(query, viewer) for viewer in VIEWERS))
    for viewer, page in zip(VIEWERS, pages, strict=True):
        assert len(page["nodes"]) == 800
        assert {"owner": viewer.user} not in page["nodes"]
    assert sum(len(rows) for (wanted, rows, *_), _ in calls if wanted.conditions) == 1000 + 5 * 200


async def test_an_arrays_usage_is_worked_out_once_and_off_the_loop_however_many_conditions_read_it(tmp_path):
    query = """query($filter: JobFilter) { jobs(filter: $filter, orderBy: {field: CPU_EFFICIENCY}) {
        edges { cursor node { id } } } }"""
    async with staged(tmp_path, cache_seconds=600) as stage:
        stage.scene.queue = [job(f"1_{n}", "RUNNING", cpus=1, elapsed_seconds=2, cpu_seconds=1) for n in range(2000)]
        with watching(usage, "_used_and_held") as calls:
            page = await stage.ask(query, filter={"and": [{"cpuEfficiency": {"in": [0.5]}}] * 10})
    assert [edge["node"] for edge in page["edges"]] == [{"id": "a:1"}]
    assert [is_on_loop for _, is_on_loop in calls] == [False] * 2000


@pytest.mark.parametrize("ids", [None, ["a:1"]])
async def test_a_long_range_is_searched_a_part_at_a_time_and_off_the_loop(stage, ids):
    stage.scene.queue = [job("1_{}", indices=range(30_000))]
    wanted, found = {"or": [{"search": f"_{n}"} for n in (3333, 17777, 29999)]}, []
    with watching(Filter, "keep") as calls:
        async with aclosing(stage.subscribe(EVENTS, ids=ids, filter=wanted)) as results:
            while (event := (await anext(results))["data"]["jobEvents"])["kind"] != "SYNCED":
                found.append(event["jobId"])
    assert found == ["a:1_3333", "a:1_17777", "a:1_29999"]
    searched = [(len(rows[0].array_indices), is_on_loop) for (each, rows, *_), is_on_loop in calls if each.any_of]
    assert max(searched) == (steps.tasks_a_step(3), False)
    assert not any(is_on_loop for _, is_on_loop in searched)


@pytest.mark.parametrize("ids", [None, ["a:1"]])
async def test_a_subscription_counts_the_tasks_that_it_would_search(tmp_path, ids):
    async with staged(tmp_path, limits={"max_values": 50_000}) as stage:
        stage.scene.queue = [job("1_{}", indices=range(100_000))]
        async with aclosing(stage.subscribe(EVENTS, ids=ids, filter={"not": {"search": "7"}})) as results:
            assert "limits.max_values" in (await anext(results))["errors"][0]["message"]
