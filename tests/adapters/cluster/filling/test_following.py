"""`follow_history`, and the history of a scheduler that has only its queue."""

from contextlib import asynccontextmanager

import pytest

from adapters.cluster.filling.following import HistoryFollower
from adapters.schedulers.protocol import Capability, Site
from tests.adapters.cluster.filling.past import DAY, codes, ended, history, partial, with_past
from tests.adapters.cluster.reads.test_outages import scheduler_of
from tests.adapters.transport.scenes import until
from tests.stage import DOWN, FakeClock, Scene

NO_ACCOUNTING = Site("1", frozenset({Capability.SUBMIT}))


@asynccontextmanager
async def followed(home, url=None, site=None, *, has_own_accounting=True, **more):
    """`stage.look` is one round of following."""
    scene = Scene()
    scene.site = site or scene.site
    async with with_past(home, url, scene=scene, **{"follow_history": True, **more}) as stage:
        scheduler_of(stage).has_own_accounting = has_own_accounting
        session = await stage.fleet.clusters["a"].sessions.of_user()
        stage.look = HistoryFollower(session.fetcher, session.filler).look
        yield stage


def ends_now(stage, number):
    return ended(number, 1 / DAY - (stage.clock.wall() - FakeClock().wall()) / DAY)


@pytest.mark.parametrize("follows", [True, False])
async def test_it_gives_a_cluster_without_accounting_a_history(tmp_path, follows):
    async with followed(tmp_path, site=NO_ACCOUNTING, follow_history=follows) as stage:
        cluster = await stage.ask('{ cluster(id: "a") { capabilities } }')
        assert ("HISTORY" in cluster["capabilities"]) is follows
        assert await codes(stage, 1) == ([] if follows else ["UNSUPPORTED"])
        assert not stage.asked


async def test_the_gateway_follows_from_its_start_with_no_question(tmp_path):
    async with followed(tmp_path, site=NO_ACCOUNTING) as stage:
        stage.scene.queue = [ends_now(stage, 1)]
        await stage.fleet.start()
        await until(lambda: stage.archive.rows_changed)
        assert [row.native_id for _, row in await stage.archive.jobs("a", "", ["1"])] == ["1"]


async def test_such_a_history_says_what_it_is_and_when_no_gateway_watched(tmp_path, archive_url):
    clock, settings = FakeClock(), {"site": NO_ACCOUNTING, "timeout_seconds": 3000}
    for number in (1, 2):
        clock.advance(7200)
        async with followed(tmp_path, archive_url, clock=clock, **settings) as stage:
            for _ in range(4):
                clock.advance(600)
                stage.scene.queue = [ends_now(stage, number)] if stage.scene.calls["list"] == 1 else []
                await stage.look()
            answers = [await partial(stage, seconds / DAY) for seconds in (1500, 11000)]
    watched, with_gap = answers
    assert (watched["complete"], watched["progress"], watched["problem"]) == (True, 1, None)
    assert "only the jobs that the gateway saw end" in watched["note"] and "No gateway" not in watched["note"]
    assert (with_gap["totalCount"], with_gap["complete"], with_gap["note"].count("from 20")) == (2, False, 1)
    assert with_gap["progress"] == pytest.approx(1 - 7800 / 11000, abs=0.05)


async def test_time_in_which_the_queue_was_down_is_a_gap(tmp_path):
    async with followed(tmp_path, site=NO_ACCOUNTING, timeout_seconds=3000) as stage:
        for queue in ([], DOWN, DOWN, []):
            stage.clock.advance(600)
            stage.scene.queue = queue
            await stage.look()
        assert (await partial(stage, 1700 / DAY))["progress"] < 0.1


async def test_it_keeps_what_accounting_forgets_and_catches_up_after_a_restart(tmp_path, archive_url):
    clock = FakeClock()
    async with followed(tmp_path, archive_url, clock=clock) as stage:
        for number in (1, 2):
            stage.scene.accounting = [ends_now(stage, number)]
            await stage.look()
            clock.advance(3600)
    unseen = ends_now(stage, 3)
    clock.advance(5 * DAY)
    async with followed(tmp_path, archive_url, clock=clock) as stage:
        stage.scene.accounting = [unseen]
        await stage.look()
        stage.scene.accounting = []
        assert await history(stage, 6) == ["1", "2", "3"]


@pytest.mark.parametrize(("follows", "complete"), [(True, False), (False, True)])
async def test_time_that_the_queue_has_forgotten_is_not_called_covered(tmp_path, follows, complete):
    site = Site("1", frozenset(Capability), keeps_ended_seconds=3600)
    async with followed(tmp_path, site=site, has_own_accounting=False, follow_history=follows) as stage:
        stage.scene.accounting = [ended(1, 0.01)]
        answer = await partial(stage, 9)
        assert (answer["totalCount"], answer["complete"], answer["problem"]) == (1, complete, None)
        assert "that the queue still keeps" in answer["note"] and "No gateway was watching from" in answer["note"]
        (covered,) = await stage.archive.coverage("a", "")
        assert covered.until - covered.since <= 3600
        await partial(stage, 9)
        assert [each.days < 0.05 for each in stage.asked] == [True, True]


async def test_following_a_queue_that_forgets_leaves_no_gap(tmp_path):
    site = Site("1", frozenset(Capability), keeps_ended_seconds=3600)
    async with followed(tmp_path, site=site, has_own_accounting=False) as stage:
        for number in range(1, 6):
            stage.clock.advance(3000)
            stage.scene.accounting = [ends_now(stage, number)]
            assert await stage.look() == 60
        answer = await partial(stage, 14000 / DAY)
        assert (answer["totalCount"], answer["complete"], "No gateway" in answer["note"]) == (5, True, False)


async def test_a_window_around_one_that_is_covered_is_filled_from_the_queue(tmp_path):
    site = Site("1", frozenset(Capability), keeps_ended_seconds=14 * DAY)
    async with followed(tmp_path, site=site, has_own_accounting=False) as stage:
        stage.scene.accounting = [ended(number, number + 0.5) for number in (1, 3, 5)]
        assert await history(stage, 4, 3) == ["3"]
        assert await history(stage, 9) == ["1", "3", "5"]
