import asyncio
import random
import time

import pytest

from adapters.cluster.settings import ClusterSettings
from adapters.model.job import ReasonCode
from adapters.schedulers.common.reasons import reason
from schema.errors import RequestError
from tests.stage import BEGAN, DOWN, job, staged

PAGE = """query($order: JobOrder, $after: String, $offset: Int, $first: Int!) {
  jobs(orderBy: $order, after: $after, offset: $offset, first: $first, arrays: EXPANDED) {
    nodes { id } pageInfo { endCursor hasNextPage hasPreviousPage } } }"""


def fill(stage):
    pick = random.Random(1).choice
    for scene in stage.scenes.values():
        scene.queue = [
            job(number, pick(["QUEUED", "RUNNING"]), name=pick([None, "a", "B", "c"]), cpus=pick([None, 0, 2, 10]))
            for number in (9, 10, 100, 2, 33, 4, 51)
        ]
        scene.queue += [job("20_{}", indices=range(1, 12, 2), name="a", cpus=2), job("20_4", name="a", cpus=2)]


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
@pytest.mark.parametrize("field", ["ID", "NAME", "CPUS"])
async def test_pages_by_cursor_and_by_offset_give_the_whole_list_in_order(stage, field, direction):
    fill(stage)
    rows = (await stage.ask("{ jobs(arrays: EXPANDED) { nodes { id name cpus } } }"))["nodes"]
    value = {
        "ID": lambda row: 0,
        "NAME": lambda row: row["name"] and row["name"].lower(),
        "CPUS": lambda row: row["cpus"],
    }
    back = direction == "DESC"
    rows.sort(key=lambda row: (row["id"][0], *map(int, row["id"][2:].split("_"))), reverse=back)
    unset = [row for row in rows if value[field](row) is None]
    expected = sorted((row for row in rows if row not in unset), key=value[field], reverse=back) + unset

    order, seen, page = {"field": field, "direction": direction}, [], None
    while page is None or page["pageInfo"]["hasNextPage"]:
        page = await stage.ask(PAGE, order=order, first=3, after=page and page["pageInfo"]["endCursor"])
        assert page["pageInfo"]["hasPreviousPage"] == bool(seen)
        assert page == await stage.ask(PAGE, order=order, first=3, offset=len(seen))
        seen += [row["id"] for row in page["nodes"]]
    assert seen == [row["id"] for row in expected]
    assert len(seen) == 28


async def test_a_cursor_outlives_its_job(stage):
    stage.scene.queue = [job(number) for number in range(1, 7)]
    first = await stage.ask(PAGE, first=2)
    stage.scene.queue = [job(number) for number in (1, 2, 3, 4, 7, 8)]
    stage.scene.accounting = [job(5, "CANCELLED"), job(6, "CANCELLED")]
    second = await stage.ask(PAGE, first=2, after=first["pageInfo"]["endCursor"])
    assert [row["id"] for row in first["nodes"] + second["nodes"]] == ["a:6", "a:5", "a:4", "a:3"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("states: [RUNNING, HELD]", {"1"}),
        ("states: []", set()),
        ("states: null, mine: false", {"1", "2"}),
        ("mine: true", {"1"}),
        ("reasons: [PRIORITY]", {"2"}),
        ('owners: ["carol"], mine: true', set()),
        ('accounts: ["physics"]', {"1"}),
        ('queues: ["debug"]', {"2"}),
        ('names: ["Alpha"]', {"1"}),
        ('nodeNames: ["n2", "n9"]', {"1"}),
        ('search: "LPH"', {"1"}),
        ('search: "A:2"', {"2"}),
        ('clusters: ["b"]', set()),
        ("clusters: []", set()),
        ('submittedBefore: "2001-09-09T03:46:41+02:00"', {"2"}),
        ('submittedAfter: "2001-09-09T01:46:41Z"', {"1"}),
    ],
)
async def test_filters(stage, condition, expected):
    stage.scene.queue = [
        job(1, "RUNNING", name="Alpha", account="physics", node_names=("n1", "n2")),
        job(2, owner="carol", queue="debug", reason=reason(ReasonCode.PRIORITY), submitted_at=1e9),
    ]
    assert set(await stage.listed(f"filter: {{{condition}}}")) == expected


async def test_search_finds_tasks_inside_a_range(stage):
    stage.scene.queue = [job("7_{}", indices=range(1, 200))]
    assert list(await stage.listed('arrays: EXPANDED, filter: {search: "7_19"}')) == [
        *(f"7_{index}" for index in range(199, 189, -1)),
        "7_19",
    ]


async def test_groups_cover_every_match_and_not_only_the_page(stage):
    stage.scene.queue = [job(1, queue="x", cpus=2), job(2, gpus=1)]
    stage.scenes["b"].queue = [job(1, queue="x", cpus=3)]
    page = await stage.ask("{ jobs(first: 0) { groups(by: QUEUE) { key count cpus gpus } } }")
    assert page["groups"] == [
        {"key": "x", "count": 2, "cpus": 5, "gpus": 0},
        {"key": None, "count": 1, "cpus": 0, "gpus": 1},
    ]


@pytest.mark.parametrize(
    ("query", "code", "field"),
    [
        ("jobs(first: 10001)", "LIMIT_EXCEEDED", "first"),
        ("jobs(first: -1)", "BAD_INPUT", "first"),
        ('jobs(after: "nonsense")', "BAD_INPUT", "after"),
        ("jobs(maxAgeSeconds: -1)", "BAD_INPUT", "maxAgeSeconds"),
        ('jobs(filter: {clusters: ["typo"]})', "BAD_INPUT", "filter.clusters"),
        ('jobHistory(since: "2001-01-01T00:00:00Z")', "LIMIT_EXCEEDED", "since"),
        ('jobHistory(since: "2001-01-02T00:00:00Z", until: "2001-01-01T00:00:00Z")', "BAD_INPUT", "since"),
    ],
)
async def test_bad_arguments_are_named_and_nothing_is_asked(stage, query, code, field):
    extensions = (await stage.post(f"{{ {query} {{ totalCount }} }}"))["errors"][0]["extensions"]
    assert (extensions["code"], extensions["field"], stage.scene.calls) == (code, field, {})


async def test_one_failed_cluster_is_an_error_beside_the_others_jobs(stage):
    stage.scene.queue, stage.scenes["b"].queue = DOWN, [job(1)]
    query = "query($p: Boolean!) { jobs(partial: $p) { totalCount complete sources { problem { code } } } }"
    strict, partial = await stage.post(query, p=False), await stage.post(query, p=True)
    sources = [{"problem": {"code": "SCHEDULER_UNAVAILABLE"}}, {"problem": None}]
    assert partial == {"data": {"jobs": {"totalCount": 1, "complete": False, "sources": sources}}}
    assert strict["data"] == partial["data"]
    assert [(error["path"], error["extensions"]["cluster"]) for error in strict["errors"]] == [(["jobs"], "a")]
    stage.scenes["b"].queue = DOWN
    assert (await stage.post(query, p=False))["data"] == {"jobs": None}
    assert (await stage.ask(query, p=True))["totalCount"] == 0


async def test_a_large_max_age_gets_the_last_good_answer(stage):
    stage.scene.queue = [job(1)]
    await stage.listed()
    stage.scene.queue = DOWN
    assert "errors" in await stage.post("{ jobs { totalCount } }")
    assert await stage.listed("maxAgeSeconds: 3600") == {"1": "QUEUED"}


async def test_many_clients_cost_the_scheduler_what_one_does(tmp_path, no_pauses):
    async with staged(tmp_path, cache_seconds=60, min_refresh_seconds=60) as stage:
        stage.scene.queue = [job(number) for number in range(200)]
        stage.scene.accounting = [job(500, "FAILED")]
        await asyncio.gather(*(stage.job(number) for number in range(200)))
        assert stage.scene.calls["find"] + stage.scene.calls["list"] <= 2
        await asyncio.gather(*(stage.listed(f"first: {number}, maxAgeSeconds: 0") for number in range(200)))
        await asyncio.gather(*(stage.listed(root="jobHistory") for _ in range(50)))
        assert stage.scene.calls["list"] == 1
        assert stage.scene.calls["history"] <= 2


async def test_look_ups_keep_their_order_and_tell_their_failures_apart(stage):
    stage.scene.queue, stage.scenes["b"].queue = [job(1)], DOWN
    ids = ["a:2", "a:1", "b:1", "a:1; reboot", "1", "c:1", "a:01"]
    query = "query($ids: [ID!]!) { lookupJobs(ids: $ids) { jobId job { id } problem { code } } }"
    results = await stage.ask(query, ids=ids)
    assert [each["jobId"] for each in results] == ids
    assert [(each["job"] or each["problem"]).popitem()[1] for each in results] == [
        *("NOT_FOUND", "a:1", "SCHEDULER_UNAVAILABLE", "BAD_INPUT", "BAD_INPUT", "BAD_INPUT", "a:1")
    ]


async def test_a_history_cursor_keeps_its_window(stage):
    stage.scene.accounting = [job(number, "FAILED", submitted_at=BEGAN - number) for number in (1, 2)]
    query = "query($a: String) { jobHistory(first: 1, after: $a) { totalCount pageInfo { endCursor } nodes { id } } }"
    cursor = (await stage.ask(query))["pageInfo"]["endCursor"]
    await asyncio.sleep(0.01)
    stage.scene.accounting.append(job(3, "FAILED", submitted_at=BEGAN - 1.5, finished_at=time.time()))
    second = await stage.ask(query, a=cursor)
    assert (second["totalCount"], second["nodes"]) == (2, [{"id": "a:2"}])


async def test_a_cluster_that_hangs_is_a_time_out(tmp_path):
    async with staged(tmp_path, timeout_seconds=0.01) as stage:
        stage.scene.gate.clear()
        response = await stage.post("{ jobs { totalCount } }")
        assert [error["extensions"]["code"] for error in response["errors"]] == ["TIMEOUT"]


async def test_a_job_that_is_changed_again_during_a_list_is_not_older_than_its_first_change(tmp_path):
    async with staged(tmp_path, cache_seconds=60) as stage:
        await stage.listed()
        cluster = stage.fleet.clusters["a"]
        stage.scene.queue = [job(1)]
        await cluster.sessions.invalidate(["1"])
        stage.scene.gate.clear()
        listing = asyncio.create_task(stage.listed())
        while not stage.scene.calls["find"]:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        await cluster.sessions.invalidate(["1"])
        stage.scene.gate.set()
        assert await listing == {"1": "QUEUED"}


async def test_a_look_up_that_hangs_is_a_time_out(stage, monkeypatch):
    await stage.job(1)
    monkeypatch.setattr(ClusterSettings, "deadline_seconds", 0.05)
    stage.scene.gate.clear()
    (error,) = (await stage.post('{ job(id: "a:1") { id } }'))["errors"]
    assert error["extensions"]["code"] == "TIMEOUT"


async def test_a_schedulers_own_word_for_a_state_is_answered_with_the_states_that_there_are(stage):
    for query, variables in [
        ("{ jobs(filter: {states: [PENDING]}) { totalCount } }", {}),
        ("query($filter: JobFilter) { jobs(filter: $filter) { totalCount } }", {"filter": {"states": ["PENDING"]}}),
    ]:
        with pytest.raises(
            RequestError, match=r"'PENDING' does not exist in 'JobState' enum\. Use one of SUBMITTED, Q"
        ):
            await stage.post(query, **variables)
