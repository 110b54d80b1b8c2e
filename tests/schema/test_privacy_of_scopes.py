"""What READ_ACCOUNTS and READ_OUTPUT add, on a scripted scheduler."""

import json
from contextlib import aclosing
from dataclasses import replace

import pytest

from adapters.cluster.jobs.arrays import size
from adapters.cluster.jobs.job_rows import compacted
from adapters.cluster.reads import poller
from adapters.model.viewer import Scope, Viewer
from tests.stage import COLLEAGUE, DOWN, job, staged

PI = Viewer("pi", "pat", frozenset({Scope.READ_ACCOUNTS}), accounts=frozenset({"physics", "b:biology"}))
SUPPORT = Viewer("support", None, frozenset({Scope.READ_ALL, Scope.READ_OUTPUT}))


def rows(state, first):
    return [
        job(first, state, account="physics", cpus=1, name="hush", name_is_private=True),
        job(first + 1, state, account="biology", cpus=10),
        job(first + 2, state, account="geology", cpus=100, owner="pat", name="hush", name_is_private=True),
        job(first + 3, state, cpus=1000),
    ]


@pytest.fixture
async def stage(tmp_path, monkeypatch):
    monkeypatch.setattr(poller, "SHORTEST_POLL_SECONDS", 0.02)
    async with staged(tmp_path) as running:
        for scene in running.scenes.values():
            scene.queue, scene.accounting = rows("RUNNING", 1), rows("FAILED", 11)
        yield running


@pytest.mark.parametrize(("root", "tens"), [("jobs", ""), ("jobHistory", "1")])
async def test_a_pi_lists_their_own_jobs_and_their_accounts_whoever_asked_before(stage, root, tens):
    async def ids(viewer, wanted=""):
        page = await stage.ask(f"{{ {root}(filter: {{{wanted}}}) {{ totalCount nodes {{ id }} }} }}", viewer)
        assert page["totalCount"] == len(page["nodes"])
        return " ".join(sorted(each["id"].replace(f":{tens}", "") for each in page["nodes"]))

    assert await ids(PI) == "a1 a3 b1 b2 b3"
    assert len((await ids(COLLEAGUE)).split()) == 8
    assert await ids(PI) == "a1 a3 b1 b2 b3"
    assert await ids(replace(PI, accounts=frozenset({"biology"}))) == "a2 a3 b2 b3"
    assert await ids(replace(PI, user=None)) == "a1 b1 b2"
    assert await ids(replace(PI, scopes=frozenset({Scope.READ}))) == "a3 b3"
    assert await ids(PI, "mine: true") == "a3 b3"
    assert await ids(PI, 'accounts: ["biology", "geology"]') == "a3 b2 b3"
    assert await ids(PI, 'not: {accounts: ["physics"]}') == "a3 b2 b3"
    assert await ids(PI, 'search: "hush"') == "a3 b3"
    page = await stage.ask(
        f"{{ {root} {{ groups(by: ACCOUNT) {{ key cpus }} totals(by: {{field: ACCOUNT}}) {{ keys }} }} }}", PI
    )
    assert {each["key"]: each["cpus"] for each in page["groups"]} == {"physics": 2, "biology": 10, "geology": 200}
    assert sorted(each["keys"] for each in page["totals"]) == [["biology"], ["geology"], ["physics"]]


async def test_to_a_pi_another_accounts_id_is_like_an_unused_one_even_while_accounting_is_down(stage):
    assert [bool(await stage.job(each, "id", PI)) for each in (1, 2, 11, 12, 99)] == [True, False, True, False, False]
    stage.scene.accounting = DOWN
    hidden, unused = [await stage.post(f'{{ job(id: "a:{each}") {{ id }} }}', PI) for each in (2, 9)]
    assert (hidden, "errors" in hidden) == (unused, True)


@pytest.mark.parametrize(("root", "state"), [("jobs", "RUNNING"), ("jobHistory", "FAILED")])
async def test_a_task_that_was_moved_to_another_account_is_hidden_with_the_parent_that_counts_it(stage, root, state):
    accounts = {"5_1": "physics", "5_2": "geology", "6_1": "physics", "6_2": "physics"}
    tasks = [job(name, state, account=account, cpus=1) for name, account in accounts.items()]
    stage.scene.queue, stage.scene.accounting = (tasks, []) if root == "jobs" else ([], tasks)

    async def ids(viewer, arrays):
        arguments = f'filter: {{clusters: ["a"]}}, arrays: {arrays}'
        page = await stage.ask(f"{{ {root}({arguments}) {{ totalCount nodes {{ nativeId }} }} }}", viewer)
        assert page["totalCount"] == len(page["nodes"])
        return sorted(each["nativeId"] for each in page["nodes"])

    assert await ids(PI, "COLLAPSED") == ["6"]
    assert await ids(PI, "EXPANDED") == ["5_1", "6_1", "6_2"]
    assert await ids(replace(PI, accounts=frozenset(accounts.values())), "COLLAPSED") == ["5", "6"]
    assert [await stage.job(each, "parent { id }", PI) for each in ("5", "5_1", "5_2")] == [
        None,
        {"parent": None},
        None,
    ]


async def test_a_parent_is_removed_when_one_of_its_tasks_leaves_the_account(stage):
    stage.scene.queue = [job(f"5_{index}", "RUNNING", account="physics") for index in (1, 2)]
    query = 'subscription { jobEvents(filter: {clusters: ["a"]}) { kind jobId } }'
    async with aclosing(stage.subscribe(query, PI)) as results:
        assert [(await anext(results))["data"]["jobEvents"]["kind"] for _ in range(2)] == ["CURRENT", "SYNCED"]
        stage.scene.queue = [stage.scene.queue[0], job("5_2", "RUNNING", account="geology")]
        assert (await anext(results))["data"]["jobEvents"] == {"kind": "REMOVED", "jobId": "a:5"}


def test_stored_tasks_of_two_accounts_do_not_become_one_range():
    tasks = [job(f"5_{index}", "FAILED", account=account) for index, account in enumerate("ppg")]
    assert [(row.account, size(row)) for row in compacted(tasks, lambda _: "5_{}")] == [("p", 2), ("g", 1)]


async def test_a_job_that_leaves_the_account_is_removed_without_a_word_of_where_it_went(stage):
    query = 'subscription { jobEvents(filter: {clusters: ["a"]}) { kind jobId job { account } } }'
    async with aclosing(stage.subscribe(query, PI)) as results:
        current = [(await anext(results))["data"]["jobEvents"] for _ in range(3)]
        assert {each["jobId"] for each in current} == {"a:1", "a:3", None}
        _, _, *rest = stage.scene.queue
        stage.scene.queue = [job(1, "RUNNING", account="geology"), job(2, "RUNNING", account="physics"), *rest]
        events = sorted([(await anext(results))["data"]["jobEvents"] for _ in range(2)], key=json.dumps)
    assert events == [
        {"kind": "CHANGED", "jobId": "a:2", "job": {"account": "physics"}},
        {"kind": "REMOVED", "jobId": "a:1", "job": {"account": "physics"}},
    ]


async def test_output_is_read_for_whoever_has_read_output_and_sees_the_job(stage, tmp_path):
    (tmp_path / "hush.out").write_text("said")
    named = {"name": "hush", "name_is_private": True, "stdout_pattern": str(tmp_path / "%x.out"), "exit_code": 3}
    stage.scene.accounting = [job(11, "FAILED", account="physics", **named), job(12, "FAILED", **named)]
    fields, reading_pi = "output { text } failure name stdoutPath", replace(PI, scopes=PI.scopes | {Scope.READ_OUTPUT})
    read = {"output": {"text": "said"}, "failure": "Its script exited with code 3.", "name": None, "stdoutPath": None}
    assert await stage.job(11, fields, SUPPORT) == await stage.job(11, fields, reading_pi) == read
    assert await stage.job(12, fields, reading_pi) is None
    for viewer in (PI, COLLEAGUE):
        response = await stage.post('{ job(id: "a:11") { output { text } failure } }', viewer)
        assert response["data"]["job"] == {"output": None, "failure": None}
        assert "read_output" in response["errors"][0]["message"]
    async with aclosing(stage.subscribe('subscription { jobOutput(id: "a:11") { text } }', SUPPORT)) as chunks:
        assert (await anext(chunks))["data"]["jobOutput"] == {"text": "said"}


async def test_read_output_reads_no_file_that_the_jobs_owner_does_not_own_and_allows_no_action(stage, tmp_path):
    (tmp_path / "mine").write_text("secret")
    stage.scene.queue = [
        job(1, "RUNNING", owner="daemon", stdout_pattern=str(tmp_path / "mine"), work_dir=str(tmp_path))
    ]
    writer = replace(SUPPORT, user="sam", scopes=SUPPORT.scopes | {Scope.WRITE})
    response = await stage.post('{ job(id: "a:1") { output { text } files { path } allowedActions } }', writer)
    assert response["data"]["job"] == {"output": None, "files": None, "allowedActions": []}
    assert [each["extensions"]["code"] for each in response["errors"]] == ["FORBIDDEN"] * 2
    assert await stage.act("cancel", 1, viewer=writer) == ["FORBIDDEN"]
