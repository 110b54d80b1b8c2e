import asyncio
import base64
import random
from contextlib import aclosing, asynccontextmanager
from unittest.mock import patch

import pytest

from adapters.cluster import fleet
from adapters.cluster.fleet import ArrayMode, Filter
from adapters.cluster.reads import poller
from adapters.cluster.subscriptions import resuming, sweeps
from adapters.cluster.subscriptions.event_cursor import EventCursor, Mark
from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.protocol import Capability, Site
from tests.stage import COLLEAGUE, DOWN, OWNER, STRANGER, FakeClock, Scene, job, staged

FIELDS = "kind jobId cursor job { state outcome name } source { problem { code } }"
HOUR = 3600


@pytest.fixture(autouse=True)
def quick_polls():
    with patch.object(poller, "SHORTEST_POLL_SECONDS", 0.02):
        yield


@pytest.fixture
async def on_each_engine(tmp_path, open_archive, archive_url):
    with patch.object(fleet, "Archive", lambda clock: open_archive(archive_url, clock)):
        async with staged(tmp_path, submit_grace_seconds=0) as stage:
            yield stage


class Listener:
    def __init__(self, stream):
        self.stream = stream
        self.events = []

    @property
    def cursor(self):
        return self.events[-1]["cursor"]

    async def until(self, last):
        """What it hears, in brief, up to and with that."""
        heard = []
        while last not in heard:
            result = await anext(self.stream)
            assert "errors" not in result, result
            self.events.append(event := result["data"]["jobEvents"])
            found, problem = event["job"] or {}, (event["source"] or {}).get("problem") or {}
            words = event["kind"], event["jobId"], found.get("outcome") or found.get("state"), problem.get("code")
            heard.append(" ".join(filter(None, words)))
        return heard


@asynccontextmanager
async def listening(stage, after=None, arguments="", viewer=OWNER):
    query = f"subscription($after: String) {{ jobEvents(after: $after {arguments}) {{ {FIELDS} }} }}"
    async with aclosing(stage.subscribe(query, viewer, after=after)) as stream:
        yield Listener(stream)


async def first_cursor(stage, arguments="", viewer=OWNER):
    async with listening(stage, None, arguments, viewer) as listener:
        await listener.until("SYNCED")
        return listener.cursor


async def caught_up(stage, after, arguments="", viewer=OWNER):
    async with listening(stage, after, arguments, viewer) as listener:
        return (await listener.until("SYNCED"))[:-1]


def ended(stage, native_id, outcome="SUCCEEDED", ago=0, cluster="a", **more):
    at = int(stage.clock.true_time() + stage.scenes[cluster].clock_ahead - ago)
    return job(native_id, outcome, **{"submitted_at": at - 2, "started_at": at - 1, "finished_at": at, **more})


async def advanced(stage, after, viewer=OWNER, cluster="a"):
    """The mark of a subscriber that has been through some sweeps."""
    stream = stage.fleet.job_events(viewer, None, Filter(), ArrayMode.COLLAPSED, lambda _: None, after=after)
    with patch.object(resuming, "PROGRESS_SECONDS", 0):
        async with aclosing(stream):
            began = stage.scenes[cluster].calls["history"]
            async for batch in stream:
                if stage.scenes[cluster].calls["history"] > began + 3 and not batch.events:
                    break
    return batch.cursor


async def test_the_ends_since_the_cursor_come_first_on_a_gateway_that_never_saw_them(tmp_path):
    async with staged(tmp_path) as stage:
        stage.scene.queue, stage.scene.accounting = [job(1), job(2)], [ended(stage, 9, ago=600)]
        cursor = await first_cursor(stage)
    stage.clock.advance(HOUR)
    stage.scene.queue = [job(2, "RUNNING")]
    stage.scene.accounting += [ended(stage, 1, "FAILED", 900), ended(stage, 3, "CANCELLED", 1800, started_at=None)]
    stage.scenes["b"].accounting = [ended(stage, 4)]
    async with staged(tmp_path, scenes=stage.scenes, clock=stage.clock) as stage:
        *ends, current = await caught_up(stage, cursor)
        assert sorted(ends) == ["CHANGED a:1 FAILED", "CHANGED a:3 CANCELLED", "CHANGED b:4 SUCCEEDED"]
        assert current == "CURRENT a:2 RUNNING"
        assert await caught_up(stage, cursor, "current: false, filter: {outcomes: [FAILED]}") == ["CHANGED a:1 FAILED"]


async def test_a_job_that_comes_and_goes_between_two_polls_is_told_and_each_end_only_once(stage):
    stage.scene.queue = [job(1, "RUNNING")]
    async with listening(stage) as listener:
        await listener.until("SYNCED")
        for number in (2, 3):
            stage.scene.accounting.append(ended(stage, number))
            assert await listener.until(f"CHANGED a:{number} SUCCEEDED") == [f"CHANGED a:{number} SUCCEEDED"]


async def test_a_subscription_that_selects_no_cursor_reads_no_history(stage):
    async with aclosing(stage.subscribe("subscription { jobEvents(current: false) { kind } }")) as stream:
        stage.scene.queue = [job(1)]
        assert (await anext(stream))["data"]["jobEvents"] == {"kind": "SYNCED"}
    assert (stage.scene.calls["history"], stage.fleet.archive.is_up) == (0, None)


async def test_the_cursor_advances_while_nothing_matches_but_not_past_accounting_that_lags(stage):
    cursor = await first_cursor(stage)
    stage.clock.advance(5 * HOUR)
    stage.scene.accounting = [ended(stage, 1, ago=4 * HOUR), ended(stage, 2, ago=3 * HOUR)]
    cursor = await advanced(stage, cursor)
    stage.scene.accounting.append(ended(stage, 3, ago=2 * HOUR))
    assert await caught_up(stage, cursor) == ["CHANGED a:2 SUCCEEDED", "CHANGED a:3 SUCCEEDED"]


@pytest.mark.parametrize("is_ending_at_first", [True, False])
async def test_the_cursor_waits_for_a_job_that_stays_in_the_queue_after_its_end(stage, is_ending_at_first):
    if not is_ending_at_first:
        cursor = await first_cursor(stage)
    stage.clock.advance(3 * HOUR)
    end = ended(stage, 1, ago=2 * HOUR)
    stage.scene.queue = [job(1, "COMPLETING", submitted_at=end.submitted_at, started_at=end.started_at)]
    stage.scene.accounting = [end, ended(stage, 2, ago=600)]
    cursor = await advanced(stage, await first_cursor(stage) if is_ending_at_first else cursor)
    stage.scene.queue = []
    assert "CHANGED a:1 SUCCEEDED" in await caught_up(stage, cursor)


async def test_each_events_cursor_is_safe_to_resume_from_and_gets_further(on_each_engine):
    stage = on_each_engine
    cursor = await first_cursor(stage)
    stage.clock.advance(5 * HOUR)
    for name, scene in stage.scenes.items():
        scene.accounting = [ended(stage, at, ago=HOUR + at // 2 * 600, cluster=name) for at in range(1, 8)]
    with patch.object(sweeps, "BATCH_EVENTS", 3):
        async with listening(stage, cursor) as whole:
            everything = (await whole.until("SYNCED"))[:-1]
        assert len(everything) == len(set(everything)) == 14
        for at, event in enumerate(whole.events):
            rest = await caught_up(stage, event["cursor"])
            assert set(rest) >= set(everything[at + 1 :])
    assert len(rest) == 2


@pytest.mark.parametrize("arrays", ["COLLAPSED", "EXPANDED"])
async def test_arrays_are_caught_up_whole_or_task_by_task(stage, arrays):
    cursor = await first_cursor(stage)
    stage.clock.advance(HOUR)
    first, cancelled = ended(stage, "8_1"), ended(stage, "7_{}", "CANCELLED", indices=range(2, 4), started_at=None)
    stage.scene.accounting = [ended(stage, "7_1", submitted_at=cancelled.submitted_at), cancelled, first]
    stage.scene.queue = [job("8_2", "RUNNING", submitted_at=first.submitted_at)]
    expected = {
        "COLLAPSED": ["7 CANCELLED"],
        "EXPANDED": ["7_1 SUCCEEDED", "7_2 CANCELLED", "7_3 CANCELLED", "8_1 SUCCEEDED"],
    }
    heard = await caught_up(stage, cursor, f"current: false, arrays: {arrays}")
    assert sorted(heard) == [f"CHANGED a:{each}" for each in expected[arrays]]
    if arrays == "EXPANDED":
        heard = await caught_up(stage, cursor, 'current: false, arrays: EXPANDED, filter: {search: "7_3"}')
        assert heard == ["CHANGED a:7_3 CANCELLED"]


async def test_an_array_whose_waiting_tasks_vanish_long_after_the_others_ended_is_caught_up(on_each_engine):
    stage = on_each_engine
    first = ended(stage, "7_1", ago=HOUR)
    stage.scene.accounting = [first]
    stage.scene.queue = [job("7_{}", "HELD", indices=range(2, 4), submitted_at=first.submitted_at)]
    cursor = await first_cursor(stage)
    stage.scene.queue = []
    assert await caught_up(stage, cursor) == ["CHANGED a:7 UNKNOWN"]
    assert await caught_up(stage, cursor, 'filter: {names: ["other"]}') == []


async def test_a_cluster_that_is_down_keeps_its_place_in_the_cursor_and_catches_up_when_it_is_back(stage):
    cursor = await first_cursor(stage)
    stage.clock.advance(5 * HOUR)
    stage.scene.accounting, stage.scenes["b"].accounting = DOWN, [ended(stage, 2, ago=HOUR)]
    async with listening(stage, cursor) as listener:
        assert sorted(await listener.until("SYNCED")) == [
            *("CHANGED b:2 SUCCEEDED", "SOURCE SCHEDULER_UNAVAILABLE", "SYNCED")
        ]
        cursor, stage.scene.accounting = listener.cursor, [ended(stage, 1, ago=4 * HOUR)]
        assert await listener.until("SOURCE") == ["CHANGED a:1 SUCCEEDED", "SOURCE"]
    assert "CHANGED a:1 SUCCEEDED" in await caught_up(stage, cursor)


@pytest.mark.parametrize("ahead", [-HOUR, HOUR])
@pytest.mark.parametrize("change", ["none", "wall forward", "wall back", "cluster back"])
async def test_no_end_is_missed_whichever_clock_is_wrong_or_set(tmp_path, ahead, change):
    scenes, clock = {"a": Scene()}, FakeClock()
    scenes["a"].clock_ahead = ahead
    async with staged(tmp_path, scenes=scenes, clock=clock) as stage:
        cursors = await first_cursor(stage), stage.fleet.cursor_now(OWNER)
        old = ended(stage, 1, ago=1800)
    clock.step_wall({"wall forward": 900, "wall back": -900}.get(change, 0))
    scenes["a"].clock_ahead -= 900 * (change == "cluster back")
    scenes["a"].accounting = [old, ended(stage, 2)]
    clock.advance(HOUR)
    async with staged(tmp_path, scenes=scenes, clock=clock) as stage:
        for cursor in cursors:
            assert await caught_up(stage, cursor) == ["CHANGED a:2 SUCCEEDED"]


async def test_a_cluster_that_was_added_begins_at_the_cursor(tmp_path):
    async with staged(tmp_path, scenes={"a": Scene()}) as stage:
        cursor = await first_cursor(stage)
    stage.clock.advance(HOUR)
    stage.scenes["b"] = Scene()
    stage.scenes["b"].clock_ahead = -5 * HOUR
    stage.scenes["b"].accounting = [ended(stage, 1, ago=2 * HOUR, cluster="b"), ended(stage, 2, ago=900, cluster="b")]
    async with staged(tmp_path, scenes=stage.scenes, clock=stage.clock) as stage:
        assert await caught_up(stage, cursor) == ["CHANGED b:2 SUCCEEDED"]


@pytest.mark.parametrize("follows", [False, True])
async def test_a_cluster_with_no_accounting_says_that_ends_may_be_missing(tmp_path, follows):
    async with staged(tmp_path, scenes={"a": Scene()}, follow_history=follows) as stage:
        stage.scene.site = Site("1", frozenset({Capability.SUBMIT}))
        cursor = stage.fleet.cursor_now(OWNER)
        stage.clock.advance(HOUR)
        stage.scene.queue = [job(1)]
        assert await caught_up(stage, cursor) == ["SOURCE UNSUPPORTED", "CURRENT a:1 QUEUED"]


async def test_a_cursor_older_than_the_longest_window_is_said_to_be_and_the_rest_follows(tmp_path):
    async with staged(tmp_path, scenes={"a": Scene()}, limits={"max_history_days": 1}) as stage:
        cursor = await first_cursor(stage)
        stage.clock.advance(72 * HOUR)
        stage.scene.accounting = [ended(stage, 1, ago=48 * HOUR), ended(stage, 2, ago=HOUR)]
        assert await caught_up(stage, cursor) == ["SOURCE LIMIT_EXCEEDED", "CHANGED a:2 SUCCEEDED"]


async def test_neither_the_ends_nor_the_cursor_tell_of_what_the_viewer_may_not_see(stage):
    cursor = await first_cursor(stage)
    stage.clock.advance(5 * HOUR)
    stage.scene.accounting = [ended(stage, 1, ago=HOUR, name="secret", name_is_private=True)]
    async with listening(stage, cursor, viewer=COLLEAGUE) as listener:
        assert await listener.until("SYNCED") == ["CHANGED a:1 SUCCEEDED", "SYNCED"]
        assert listener.events[0]["job"]["name"] is None
    assert await caught_up(stage, cursor, viewer=STRANGER) == []
    before, after = (EventCursor.decode(each).mark("a") for each in (cursor, await advanced(stage, cursor, STRANGER)))
    assert after.cluster == before.cluster


async def test_subscribers_share_the_reads_of_accounting(tmp_path):
    async with staged(tmp_path, scenes={"a": Scene()}, cache_seconds=600) as stage:
        # Sweeps are on the minute, and a second one would read again.
        stage.clock.advance(61 - stage.clock.monotonic() % 60)
        cursor = await first_cursor(stage)
        stage.clock.advance(HOUR)
        stage.scene.accounting = [ended(stage, 1)]
        heard = await asyncio.gather(*(caught_up(stage, cursor) for _ in range(50)))
        assert heard == [["CHANGED a:1 SUCCEEDED"]] * 50
        assert stage.scene.calls["history"] <= 3


async def test_named_jobs_that_have_finished_are_told_even_if_only_the_archive_has_them(tmp_path):
    async with staged(tmp_path) as stage:
        cursor, at = await first_cursor(stage), int(stage.clock.wall()) - 10
        tasks = [ended(stage, f"7_{index}", submitted_at=at) for index in (1, 2)]
        stage.scene.accounting = [ended(stage, 1), ended(stage, 2, "FAILED"), *tasks]
        await stage.listed(root="jobHistory")
        del stage.scene.accounting[1:]
        stage.clock.advance(HOUR)
        stage.scene.queue = [job(3)]
        heard = await caught_up(
            stage, cursor, 'current: false, arrays: EXPANDED, ids: ["a:1", "a:2", "a:3", "a:4", "a:7"]'
        )
    assert sorted(heard) == [
        *("CHANGED a:1 SUCCEEDED", "CHANGED a:2 FAILED", "CHANGED a:7_1 SUCCEEDED", "CHANGED a:7_2 SUCCEEDED"),
        "MISSING a:4",
    ]


async def test_a_named_job_that_ends_before_its_cluster_is_back_is_told_without_current_events(stage):
    stage.scene.queue = DOWN
    async with listening(stage, None, 'current: false, ids: ["a:1"]') as listener:
        assert await listener.until("SYNCED") == ["SOURCE SCHEDULER_UNAVAILABLE", "SYNCED"]
        stage.scene.queue = [ended(stage, 1)]
        assert await listener.until("CHANGED a:1 SUCCEEDED") == ["SOURCE", "CHANGED a:1 SUCCEEDED"]


@pytest.mark.parametrize("text", [b"", b"[2,0,{}]", b"[1,-1,{}]", b'[1,0,{"a":[1e99]}]', b"[" * 5000, b"\xff"])
async def test_a_bad_cursor_is_bad_input(stage, text):
    for after in (base64.urlsafe_b64encode(text).decode(), "é!"):
        async with listening(stage, after) as listener:
            (result,) = [each async for each in listener.stream]
        assert [result["errors"][0]["extensions"][each] for each in ("code", "field")] == ["BAD_INPUT", "after"]


def test_a_cursor_of_version_1_is_read_and_a_damaged_one_is_read_or_refused():
    text = b'[1,1700000000,{"a":[1700000001,1700000002],"b":[1700000003,null]}]'
    cursor = EventCursor(1700000000, {"a": Mark(1700000001, 1700000002), "b": Mark(1700000003)})
    assert EventCursor.decode(base64.urlsafe_b64encode(text).decode()) == cursor == EventCursor.decode(cursor.encode())
    chance, codes = random.Random(1), set()
    for _ in range(500):
        damaged = bytearray(text)
        damaged[chance.randrange(len(text))] = chance.randrange(256)
        try:
            EventCursor.decode(base64.urlsafe_b64encode(damaged).decode())
        except ProblemError as error:
            codes.add(error.problem.code)
    assert codes == {ProblemCode.BAD_INPUT}


async def test_an_end_that_is_dated_before_the_cursor_is_told_by_the_gateway_that_saw_the_job_wait(on_each_engine):
    stage = on_each_engine
    cursor = await first_cursor(stage)
    stage.clock.advance(5 * HOUR)
    last_try = ended(stage, 1, "FAILED", ago=3 * HOUR)
    stage.scene.queue = [job(1, "BLOCKED", submitted_at=last_try.submitted_at)]
    stage.scene.accounting = [ended(stage, 2, ago=4 * HOUR), ended(stage, 3, ago=HOUR)]
    cursor = await advanced(stage, cursor)
    stage.scene.queue, stage.scene.accounting = [], [*stage.scene.accounting, last_try]
    await stage.job(1)
    assert await caught_up(stage, cursor) == ["CHANGED a:1 FAILED", "CHANGED a:3 SUCCEEDED"]
    assert await caught_up(stage, cursor, "filter: {outcomes: [TIMED_OUT]}") == []
    assert await caught_up(stage, cursor, viewer=STRANGER) == []
    stage.clock.advance(HOUR)
    stage.scene.accounting.append(ended(stage, 4))
    assert await caught_up(stage, await advanced(stage, cursor)) == ["CHANGED a:4 SUCCEEDED"]


async def test_an_end_that_is_dated_before_the_cursor_is_told_by_any_gateway_if_one_submitted_the_job(tmp_path):
    async with staged(tmp_path, scenes={"a": Scene()}) as stage:
        cursor, number = await first_cursor(stage), (await stage.submit())["job"]["id"].removeprefix("a:")
        last_try = ended(stage, number, "FAILED", ago=-10, marker=stage.scene.last_marker)
        stage.scene.queue = [job(number, "BLOCKED", submitted_at=last_try.submitted_at, marker=last_try.marker)]
        stage.clock.advance(72 * HOUR)
        cursor = await advanced(stage, cursor)
        stage.scene.queue, stage.scene.accounting = [], [last_try]
        await stage.job(number)
    async with staged(tmp_path, scenes=stage.scenes, clock=stage.clock) as stage:
        assert await caught_up(stage, cursor) == [f"CHANGED a:{number} FAILED"]
