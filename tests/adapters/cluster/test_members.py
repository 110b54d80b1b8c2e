"""Clusters that are added, removed and changed under a running fleet."""

import asyncio
import gc
import weakref
from contextlib import aclosing
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from adapters.cluster.reads import poller
from adapters.cluster.settings import ClusterSettings
from adapters.model.problem import ProblemError
from tests.adapters.cluster.subscriptions.test_resuming import listening
from tests.adapters.cluster.webhooks.hooked import until
from tests.stage import DOWN, ME, OWNER, Scene, job, staged

pytestmark = pytest.mark.usefixtures("recent_jobs")

RECONNECTS = {"inventory_cache_seconds": 7}


@pytest.fixture(autouse=True)
def quick_polls():
    with patch.object(poller, "SHORTEST_POLL_SECONDS", 0.02):
        yield


def reload(stage, **changes):
    """Each cluster's changed keys, or None to remove it. A new one starts from the settings of `a`."""
    given = {name: each.settings.model_dump(exclude_unset=True) for name, each in stage.fleet.clusters.items()}
    for name, keys in changes.items():
        stage.scenes.setdefault(name, Scene())
        given[name] = None if keys is None else {**given.get(name, given["a"]), **keys}
    settings = {name: ClusterSettings.model_validate(each) for name, each in given.items() if each}
    stage.fleet.reload(stage.fleet.plan_reload(settings))


async def next_scene(stage):
    """One that only a successor of `a` sees, since the poller of `a` hangs from now on."""
    stage.scene.gate.clear()
    asked = stage.scene.calls.total()
    await until(lambda: stage.scene.calls.total() > asked)
    stage.scenes["a"] = Scene()
    return stage.scenes["a"]


def events(stage, arguments="arrays: COLLAPSED"):
    fields = "kind jobId previousState job { state outcome } source { cluster { id } problem { code } }"
    return aclosing(stage.subscribe(f"subscription {{ jobEvents({arguments}) {{ {fields} }} }}"))


async def take(stream, count=1):
    def brief(result):
        if "errors" in result:
            return f"error {result['errors'][0]['extensions']['code']}"
        event = result["data"]["jobEvents"]
        found, source = event["job"] or {}, event["source"] or {}
        about = event["jobId"] or source.get("cluster", {}).get("id")
        last = found.get("outcome") or found.get("state") or (source.get("problem") or {}).get("code")
        return " ".join(filter(None, (event["kind"], about, event["previousState"], last)))

    async with asyncio.timeout(60):
        return [brief(await anext(stream)) for _ in range(count)]


async def test_a_label_a_title_or_access_changes_in_place_and_the_cache_stays(tmp_path):
    async with staged(tmp_path, cache_seconds=1000) as stage:
        stage.scene.queue = [job(1)]
        query = "{ jobs { nodes { cluster { title } attributes { name label } } } }"
        await stage.ask(query)
        before = dict(stage.fleet.clusters)
        reload(stage, a={"title": "Alpha", "labels": {"State": "Etat"}, "access": {"users": [ME]}})
        (node,) = (await stage.ask(query))["nodes"]
        assert node == {"cluster": {"title": "Alpha"}, "attributes": [{"name": "State", "label": "Etat"}]}
        assert stage.fleet.clusters == before
        assert stage.scene.calls["list"] == 1


async def test_a_subscriber_to_all_is_told_of_an_added_and_a_removed_cluster_and_keeps_the_others(stage):
    async with events(stage) as stream:
        assert await take(stream) == ["SYNCED"]
        stage.scenes["c"] = Scene()
        stage.scenes["c"].queue = [job(5)]
        reload(stage, c={})
        assert await take(stream, 2) == ["SOURCE c", "CURRENT c:5 QUEUED"]
        reload(stage, b=None)
        assert await take(stream) == ["SOURCE b NOT_FOUND"]
        stage.scenes["b"].queue = stage.scene.queue = [job(1)]
        assert await take(stream) == ["CHANGED a:1 QUEUED"]
        reload(stage, b={})
        assert await take(stream, 2) == ["SOURCE b", "CURRENT b:1 QUEUED"]
        assert [each["id"] for each in await stage.ask("{ clusters { id } }")] == ["a", "c", "b"]


@pytest.mark.parametrize("change", [None, {"access": {"users": ["somebody"]}}], ids=["removed", "kept to others"])
@pytest.mark.parametrize("arguments", ['ids: ["b:1"]', 'filter: {clusters: ["a", "b"]}'])
async def test_a_subscription_that_named_a_lost_cluster_ends_with_an_error(stage, arguments, change):
    stage.scenes["b"].queue = [job(1)]
    async with events(stage, arguments) as stream, events(stage, 'filter: {clusters: ["a"]}') as other:
        assert await take(stream, 2) == ["CURRENT b:1 QUEUED", "SYNCED"]
        assert await take(other) == ["SYNCED"]
        reload(stage, b=change, c={})
        assert await take(stream) == ["error NOT_FOUND"]
        stage.scene.queue = [job(2)]
        assert await take(other) == ["CHANGED a:2 QUEUED"]


async def test_what_waits_unread_is_not_sent_once_its_cluster_is_kept_to_others(stage):
    stage.scenes["b"].queue = [job(number) for number in range(1, 1200)]
    async with events(stage) as stream:
        await take(stream, 500)
        reload(stage, b={"access": {"users": ["somebody"]}})
        assert sorted(await take(stream, 2)) == ["SOURCE b NOT_FOUND", "SYNCED"]


@pytest.mark.parametrize(
    ("change", "unrecorded"),
    [(RECONNECTS, "CHANGED a:3 QUEUED COMPLETING"), ({"slurm": {"cluster": "other"}}, "MISSING a:3")],
    ids=["the same scheduler", "perhaps another"],
)
@pytest.mark.parametrize("arguments", ["arrays: COLLAPSED", 'ids: ["a:1", "a:2", "a:3", "a:4"]'])
async def test_a_subscriber_of_a_replaced_cluster_is_told_what_changed_meanwhile(stage, arguments, change, unrecorded):
    stage.scene.queue = [job(1), job(2, "RUNNING"), job(3), job(4)]
    async with events(stage, arguments) as stream:
        await take(stream, 5)
        old, scene = stage.fleet.clusters["a"], await next_scene(stage)
        scene.queue, scene.accounting = [job(1, "RUNNING"), job(4)], [job(2, "FAILED")]
        reload(stage, a=change)
        assert stage.fleet.clusters["a"] is not old
        told = ["CHANGED a:1 QUEUED RUNNING", "CHANGED a:2 RUNNING FAILED", unrecorded]
        assert sorted(await take(stream, 3)) == told
        scene.queue = [job(1, "RUNNING"), job(4, "HELD")]
        assert await take(stream) == ["CHANGED a:4 QUEUED HELD"]
        assert old.sessions.statistics().subscribers == 0


@pytest.mark.parametrize("arguments", ["arrays: COLLAPSED", 'ids: ["a:1"]'])
async def test_a_job_that_left_during_reconnects_is_followed_until_accounting_has_its_end(stage, arguments):
    stage.scene.queue = [job(1, "RUNNING")]
    async with events(stage, arguments) as stream:
        await take(stream, 2)
        scene = await next_scene(stage)
        for seconds in (7, 8):
            reload(stage, a={"inventory_cache_seconds": seconds})
        assert await take(stream) == ["CHANGED a:1 RUNNING COMPLETING"]
        scene.accounting = [job(1, "FAILED")]
        assert await take(stream) == ["CHANGED a:1 COMPLETING FAILED"]


async def test_what_a_replaced_cluster_had_read_answers_no_question(tmp_path):
    async with staged(tmp_path, cache_seconds=1000) as stage:
        stage.scene.queue = [job(1), job(2)]
        assert await stage.listed() == {"1": "QUEUED", "2": "QUEUED"}
        stage.scene.queue = [job(1, "RUNNING"), job(2, "HELD")]
        reload(stage, a=RECONNECTS)
        assert (await stage.job(1))["state"] == "RUNNING"
        assert await stage.listed() == {"1": "RUNNING", "2": "HELD"}


async def test_a_subscription_keeps_no_replaced_clusters_jobs_in_memory(stage):
    def are_freed():
        gc.collect()
        return not any(each() for each in caches)

    caches = []
    async with events(stage) as stream:
        await take(stream)
        for number in range(1, 4):
            old = stage.fleet.clusters["a"]
            caches.append(weakref.ref((await old.sessions.of(OWNER)).cache))
            stage.scene = await next_scene(stage)
            stage.scene.queue = [job(each + 1) for each in range(number)]
            reload(stage, a={"inventory_cache_seconds": number})
            # So that it is soon closed.
            old.settings = SimpleNamespace(deadline_seconds=0.01)
            assert await take(stream) == [f"CHANGED a:{number} QUEUED"]
        await until(are_freed)


async def test_changes_that_a_slow_subscriber_has_not_read_are_told_before_the_successors(stage):
    stage.scene.queue = [job(1)]
    async with events(stage) as stream:
        await take(stream, 2)
        stage.scene.queue = [job(1, "HELD")]
        listings = stage.scene.calls["list"]
        await until(lambda: stage.scene.calls["list"] > listings + 1)
        (await next_scene(stage)).queue = [job(1, "RUNNING")]
        reload(stage, a=RECONNECTS)
        assert await take(stream, 2) == ["CHANGED a:1 QUEUED HELD", "CHANGED a:1 HELD RUNNING"]


async def test_a_task_that_ended_while_its_cluster_was_replaced_is_told(stage):
    stage.scene.queue = [job("7_1", "RUNNING"), job("7_2", "RUNNING")]
    async with events(stage, "arrays: EXPANDED") as stream:
        await take(stream, 3)
        scene = await next_scene(stage)
        scene.queue, scene.accounting = [job("7_2", "RUNNING")], [job("7_1", "SUCCEEDED")]
        reload(stage, a=RECONNECTS)
        assert await take(stream) == ["CHANGED a:7_1 RUNNING SUCCEEDED"]


async def test_a_replacement_that_is_down_is_an_outage_and_its_repair_leaves_no_gap(stage):
    stage.scene.queue = [job(1)]
    async with events(stage) as stream:
        await take(stream, 2)
        scene = await next_scene(stage)
        scene.queue = DOWN
        reload(stage, a=RECONNECTS)
        assert await take(stream) == ["SOURCE a SCHEDULER_UNAVAILABLE"]
        scene.queue, scene.accounting = [], [job(1, "SUCCEEDED")]
        reload(stage, a={"inventory_cache_seconds": 8})
        assert await take(stream, 2) == ["SOURCE a", "CHANGED a:1 QUEUED SUCCEEDED"]


async def test_sweeps_follow_added_replaced_and_removed_clusters(stage):
    def came_and_went(number):
        now = float(int(stage.clock.true_time()))
        return [job(number, "SUCCEEDED", submitted_at=now, started_at=now, finished_at=now)]

    async with asyncio.timeout(60), listening(stage) as listener:
        await listener.until("SYNCED")
        reload(stage, a=RECONNECTS, b=None, c={})
        assert "SOURCE NOT_FOUND" in await listener.until("SOURCE")
        stage.scenes["b"].accounting = came_and_went(2)
        stage.scenes["c"].accounting = came_and_went(3)
        assert await listener.until("CHANGED c:3 SUCCEEDED") == ["CHANGED c:3 SUCCEEDED"]
        stage.scene.accounting = came_and_went(1)
        assert await listener.until("CHANGED a:1 SUCCEEDED") == ["CHANGED a:1 SUCCEEDED"]


async def hanging_submit(stage):
    """A submission whose command has begun, and ends once there is a file `go`."""
    (stage.home / "sbatch.sh").write_text('until [ -e "$HOME/go" ]; do sleep 0.02; done\n')
    submitting = asyncio.create_task(stage.submit(idempotencyKey="k"))
    await until(lambda: stage.submit_count)
    return submitting


async def test_a_submit_under_way_on_a_replaced_cluster_ends_and_its_key_makes_one_job(tmp_path):
    async with staged(tmp_path, cache_seconds=1000) as stage:
        first = await hanging_submit(stage)
        reload(stage, a=RECONNECTS)
        assert await stage.listed() == {}
        second = asyncio.create_task(stage.submit(idempotencyKey="k"))
        (stage.home / "go").touch()
        answers = [(each["status"], each["replayed"], each["job"]["id"]) for each in (await first, await second)]
        assert answers == [("ACCEPTED", False, "a:101"), ("ACCEPTED", True, "a:101")]
        assert stage.submit_count == 1


async def test_the_new_clusters_cache_hears_of_a_job_that_the_old_one_submitted(tmp_path):
    async with staged(tmp_path, cache_seconds=1000) as stage:
        submitting = await hanging_submit(stage)
        reload(stage, a=RECONNECTS)
        assert await stage.listed() == {}
        (stage.home / "go").touch()
        await submitting
        assert await stage.listed() == {"101": "SUBMITTED"}


async def test_a_removed_cluster_is_closed_only_after_its_submit_has_been_answered(stage):
    old = stage.fleet.clusters["a"]
    submitting = await hanging_submit(stage)
    with patch.object(type(old.settings), "deadline_seconds", 0), patch.object(old, "close", wraps=old.close) as close:
        reload(stage, a=None)
        await asyncio.sleep(0.1)
    assert not close.called
    assert (await stage.submit())["problem"]["code"] == "BAD_INPUT"
    with patch.object(old, "close", wraps=old.close) as close:
        (stage.home / "go").touch()
        answer = await submitting
        assert (answer["status"], answer["job"]["id"]) == ("ACCEPTED", "a:101")
        await until(lambda: close.called)
    with pytest.raises(ProblemError, match="no longer"):
        await stage.fleet.status("a")


async def test_a_read_and_an_action_under_way_on_a_removed_cluster_are_answered(stage):
    def hold(action, targets):
        stage.scene.queue = [job(1, "HELD")]
        return {}

    stage.scene.queue, stage.scene.on_action = [job(1)], hold
    stage.scene.gate.clear()
    reading = asyncio.create_task(stage.ask("{ jobs { nodes { id cluster { id } allowedActions } } }"))
    acting = asyncio.create_task(stage.act("hold", 1))
    await until(lambda: stage.scene.calls["list"] and stage.scene.calls["find"])
    reload(stage, a=None)
    stage.scene.gate.set()
    assert [each["cluster"]["id"] for each in (await reading)["nodes"]] == ["a"]
    assert await acting == ["ok"]


async def test_output_and_downloads_go_on_when_their_cluster_is_replaced_and_end_when_it_is_removed(stage):
    path, files = stage.home / "out", stage.fleet.files
    path.write_text("one\n")
    stage.scene.queue = [job(1, "RUNNING", stdout_pattern=str(path), work_dir=str(stage.home))]
    (found,) = await stage.fleet.find(OWNER, ["a:1"], None, "id")
    download = await files.download(OWNER, files.grant(OWNER, found, await files.find(OWNER, found, "out")))
    async with aclosing(stage.subscribe('subscription { jobOutput(id: "a:1") { text } }')) as stream:
        assert (await anext(stream))["data"]["jobOutput"]["text"] == "one\n"
        old = stage.fleet.clusters["a"]
        reload(stage, a=RECONNECTS)
        await old.close()
        with path.open("a") as file:
            file.write("two\n")
        assert (await anext(stream))["data"]["jobOutput"]["text"] == "two\n"
        assert [bytes(piece) async for piece in download.pieces(0, 4)] == [b"one\n"]
        reload(stage, a=None)
        assert (await anext(stream))["errors"][0]["extensions"]["code"] == "NOT_FOUND"
        with pytest.raises(ProblemError, match="no longer"):
            await anext(download.pieces(0, 4))
