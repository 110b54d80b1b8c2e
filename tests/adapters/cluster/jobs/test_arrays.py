from itertools import permutations

import pytest

from adapters.cluster.jobs.arrays import parent_of, task_count, task_counts, without_tasks
from adapters.model import usage
from tests.stage import DOWN, job, staged

ARRAY = "state outcome cpus array { taskCount counts { state outcome count } }"


def counts(found):
    return {each["outcome"] or each["state"]: each["count"] for each in found["array"]["counts"]}


async def test_an_array_is_the_same_whatever_the_order_of_its_rows(stage):
    rows = [
        job(7, "QUEUED", array_id="7"),
        job("7_1", "RUNNING", cpus=2),
        job("7_2", "RUNNING", cpus=2),
        job("7_{}", indices=range(2, 11), cpus=2),
    ]
    for order in permutations(rows):
        stage.scene.queue = list(order)
        found = await stage.job(7, ARRAY)
        assert (found["state"], found["cpus"], found["array"]["taskCount"]) == ("RUNNING", 4, 10)
        assert counts(found) == {"QUEUED": 8, "RUNNING": 2}


async def test_a_task_that_goes_back_to_waiting_is_neither_doubled_nor_lost(stage):
    stage.scene.queue = [job("7_1", "RUNNING"), job("7_{}", indices=range(2, 4))]
    await stage.listed()
    stage.scene.queue = [job("7_{}", indices=range(1, 4))]
    assert await stage.listed("arrays: EXPANDED") == {"7_1": "QUEUED", "7_2": "QUEUED", "7_3": "QUEUED"}


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [(["SUCCEEDED"] * 3, "SUCCEEDED"), (["SUCCEEDED", "TIMED_OUT", "FAILED"], "TIMED_OUT")],
)
async def test_a_parent_has_the_outcome_of_its_first_task_that_did_not_succeed(stage, outcomes, expected):
    stage.scene.accounting = [job(f"7_{index}", outcome) for index, outcome in enumerate(outcomes)][::-1]
    assert await stage.job(7) == {"state": "FINISHED", "outcome": expected}


async def test_the_last_tasks_in_the_queue_do_not_decide_the_outcome(stage):
    stage.scene.queue, stage.scene.accounting = [job("7_2", "SUCCEEDED")], DOWN
    assert await stage.job(7) == {"state": "COMPLETING", "outcome": None}
    stage.scene.accounting = [job("7_1", "FAILED")]
    assert await stage.job(7) == {"state": "FINISHED", "outcome": "FAILED"}


async def test_finished_tasks_come_from_accounting_in_one_read_for_the_whole_list(stage, no_pauses):
    stage.scene.queue = [job(f"{number}_2", "RUNNING") for number in range(1, 41)]
    stage.scene.accounting = [job(f"{number}_1", "SUCCEEDED") for number in range(1, 41)]
    page = await stage.ask(f"{{ jobs {{ nodes {{ {ARRAY} }} }} }}")
    assert [counts(row) for row in page["nodes"]] == [{"RUNNING": 1, "SUCCEEDED": 1}] * 40
    assert stage.scene.calls == {"list": 1, "find": 1, "accounting": 1}
    assert await stage.job("1_1", "outcome parent { id }") == {"outcome": "SUCCEEDED", "parent": {"id": "a:1"}}


async def test_history_has_an_array_only_once_all_its_tasks_have_finished(stage):
    stage.scene.queue, stage.scene.accounting = [job("7_2", "RUNNING")], [job("7_1", "SUCCEEDED")]
    assert await stage.listed(root="jobHistory") == {}
    assert await stage.listed("arrays: EXPANDED", "jobHistory") == {"7_1": "SUCCEEDED"}
    stage.scene.queue, stage.scene.accounting = [], [job("7_1", "SUCCEEDED"), job("7_2", "FAILED")]
    assert await stage.listed(root="jobHistory") == {"7": "FAILED"}


async def test_a_billion_waiting_tasks_are_counted_paged_and_found(stage):
    stage.scene.queue = [job("7_{}", indices=range(1, 10**9 + 1), cpus=2), job("7_5", "RUNNING", cpus=2)]
    query = """query($after: String) { jobs(arrays: EXPANDED, first: 4, after: $after, orderBy: {field: ID}) {
        totalCount groups(by: STATE) { key count cpus } pageInfo { endCursor } nodes { arrayIndex } } }"""
    page = await stage.ask(query, after=(await stage.ask(query))["pageInfo"]["endCursor"])
    assert [row["arrayIndex"] for row in page["nodes"]] == [5, 6, 7, 8]
    assert page["totalCount"] == 10**9
    assert page["groups"][0] == {"key": "QUEUED", "count": 10**9 - 1, "cpus": 2 * 10**9 - 2}
    assert await stage.job("7_999999999", "id state") == {"id": "a:7_999999999", "state": "QUEUED"}
    assert await stage.job("7_1000000001") is None


async def test_a_task_is_found_by_its_other_number(stage):
    stage.scene.queue = [job("7_1", "RUNNING", alias="8"), job("7_2", "RUNNING")]
    assert await stage.job(8, "id") == {"id": "a:7_1"}


async def test_tasks_cancelled_out_of_a_range_are_remembered_across_a_restart(tmp_path):
    async with staged(tmp_path) as stage:
        stage.scene.queue = [job("7_{}", "HELD", indices=range(1, 6))]

        def cancel(action, targets):
            stage.scene.queue = [job("7_{}", "HELD", indices=range(3, 6))]
            return {}

        stage.scene.on_action = cancel
        assert await stage.act("cancel", "7_1", "7_2") == ["ok", "ok"]
    async with staged(tmp_path, scenes=stage.scenes) as stage:
        assert counts(await stage.job(7, ARRAY)) == {"HELD": 3, "CANCELLED": 2}
        assert await stage.job("7_2") == {"state": "FINISHED", "outcome": "CANCELLED"}


def test_a_parent_without_its_tasks_still_has_their_counts_and_usage():
    used = {"cpus": 2, "gpus": 1, "node_count": 1, "elapsed_seconds": 100, "time_limit_seconds": 400}
    used |= {"cpu_seconds": 50, "memory_bytes": 8, "peak_memory_bytes": 2, "gpu_utilization": 0.5}
    tasks = [job("7_1", "FAILED", **used), job("7_2", "FAILED", **used), job("7_{}", "CANCELLED", indices=range(3, 9))]
    parent = parent_of(None, tasks, None, 0, all_known=True)
    measures = [getattr(usage, name) for name in (*usage.Usage.__struct_fields__, "usage_of", "wait_seconds")]
    for read in (task_count, task_counts, *measures):
        assert read(without_tasks(parent)) == read(parent) is not None
