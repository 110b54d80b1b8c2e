"""What is fetched, and when."""

import asyncio
import math
from itertools import pairwise

import pytest

from adapters.cluster.filling import filler, stretches, width
from adapters.model.job import Listing
from adapters.model.problem import Problem, ProblemCode, ProblemError, over_limit
from tests.adapters.cluster.filling.past import DAY, codes, ended, filler_of, history, partial, user, with_past
from tests.adapters.cluster.reads.test_outages import scheduler_of
from tests.adapters.transport.scenes import until
from tests.stage import ADMIN, DOWN, job

TIMED_OUT = ProblemError(Problem(ProblemCode.TIMEOUT, "sacct did not finish."))


def daily(count, **fields):
    """Job 1 has just ended, and each next one ended a day earlier."""
    return [ended(number + 1, number + 0.0001, **fields) for number in range(count)]


def ids(count):
    return [str(number + 1) for number in range(count)]


async def test_only_what_the_archive_lacks_is_fetched_newest_first(stage):
    stage.scene.accounting = daily(30)
    assert await history(stage, 9.5, 4.5) == ids(10)[5:]
    first = stage.asked[:]
    assert await history(stage, 29.5) == ids(30)
    later = stage.asked[len(first) :]
    assert all(each.since >= first[0].until or each.until <= first[-1].since for each in later)
    assert all(newer.since >= older.until for newer, older in pairwise(later))
    stage.asked.clear()
    assert await history(stage, 20.5, 1.5) == ids(21)[2:]
    assert stage.asked == []
    assert await history(stage, 29.5) == ids(30)
    assert [each.days < 0.01 for each in stage.asked] == [True]


async def test_what_is_covered_outlasts_the_gateway_and_accountings_memory(tmp_path, archive_url):
    async with with_past(tmp_path, archive_url) as stage:
        stage.scene.accounting = daily(5)
        await history(stage, 4.5)
    async with with_past(tmp_path, archive_url) as stage:
        assert await history(stage, 4.5) == ids(5)
        assert [each.days < 0.01 for each in stage.asked] == [True]


async def test_stretches_hold_about_as_many_jobs_whatever_the_window(stage, monkeypatch):
    monkeypatch.setattr(width, "WANTED_ROWS", 50)
    stage.scene.accounting = [ended(number + 1, number / 100 + 0.001) for number in range(1000)]
    assert len(await history(stage, 10)) == 1000
    assert all(0.3 < each.days < 0.65 for each in stage.asked[1:-1])


def test_a_quiet_stretch_among_busy_ones_widens_the_next_only_a_little():
    chosen = width.Width(30, scans_all=False, for_everyone=True)
    for rows in (20_000, 20_000, 20_000, 20_000, 1000):
        chosen.note_read(chosen.seconds, rows, 1)
    assert DAY < chosen.seconds < 1.3 * DAY


async def test_stretches_grow_where_jobs_are_few(stage):
    await history(stage, 30)
    assert [round(each.days) for each in stage.asked] == [1, 4, 16, 9]


async def test_stretches_are_wide_where_each_read_scans_all_of_accounting(stage):
    scheduler_of(stage).history_scans_all = True
    await history(stage, 30)
    assert [round(each.days) for each in stage.asked] == [7, 23]


@pytest.mark.parametrize("error", [over_limit("Too wide."), TIMED_OUT])
async def test_a_stretch_that_is_refused_or_times_out_is_halved(stage, caplog, error):
    async def refuse(asked):
        if asked.days > 0.3:
            raise error

    stage.before_read, stage.scene.accounting = refuse, daily(3)
    assert await history(stage, 2.5) == ids(3)
    assert [round(each.days, 2) for each in stage.asked[:3]] == [1, 0.5, 0.25]
    assert sum(each.days > 0.3 for each in stage.asked) < len(stage.asked) / 2
    assert not any(each.exc_info for each in caplog.records)


@pytest.mark.parametrize("error", [over_limit("Too wide."), TIMED_OUT])
async def test_halving_ends_where_it_does_not_help(stage, error):
    async def refuse(_asked):
        raise error

    stage.before_read = refuse
    assert await codes(stage, 2) == [error.problem.code.value]
    assert len(stage.asked) < 13
    assert await stage.archive.coverage("a", "") == []


async def test_a_short_window_that_is_refused_is_not_tried_for_ever(stage):
    async def refuse(_asked):
        assert len(stage.asked) < 5
        raise over_limit("Too wide.")

    stage.before_read = refuse
    assert await codes(stage, 2 + 60 / DAY, 2) == ["LIMIT_EXCEEDED"]


async def test_a_reply_that_would_fill_the_memory_is_stopped_and_its_stretch_halved(stage, monkeypatch):
    async def printing(scheduler, run, since, until, owners):
        await run("head", "-c", str(round((until - since) / DAY * 1000)), "/dev/zero")
        return await read(scheduler, run, since, until, owners)

    monkeypatch.setattr(stretches, "MAX_STRETCH_BYTES", 600)
    read, scheduler_of(stage).history = scheduler_of(stage).history, printing
    stage.scene.accounting = daily(1)
    assert await history(stage, 1) == ["1"]
    assert max(each.days for each in stage.asked) <= 0.6


async def test_one_persons_question_does_not_fetch_the_sites_jobs(stage):
    stage.scene.accounting = [ended(1, 2, owner="ann"), ended(2, 2, owner="ben"), ended(3, 0.001, owner="ann")]
    assert await history(stage, 9, viewer=user("ann")) == ["1", "3"]
    assert {tuple(each.owners) for each in stage.asked} == {("ann",)}
    assert await history(stage, 9) == ["1", "2", "3"]
    stage.asked.clear()
    assert await history(stage, 9, 1, viewer=user("ben")) == ["2"]
    assert stage.asked == []


async def test_eighty_people_who_ask_at_once_cause_one_read(tmp_path, monkeypatch):
    async with with_past(tmp_path, cache_seconds=600, timeout_seconds=600) as stage:
        names = [f"u{number:02}" for number in range(80)]
        stage.scene.accounting = [ended(at + 1, 0.01, owner=name) for at, name in enumerate(names)]

        async def all_have_joined(owners):
            await until(lambda: len(owners) == 80, 600)

        monkeypatch.setattr(stretches, "wait_while_growing", all_have_joined)
        for reads in (1, 2):
            found = await asyncio.gather(*(history(stage, 1, viewer=user(name)) for name in names))
            assert found == [[each] for each in ids(80)]
            assert [each.owners for each in stage.asked] == [names] * reads
            stage.clock.advance(601)


async def test_a_covered_window_costs_eighty_viewers_one_read_of_the_edge_in_each_cache_period(tmp_path):
    async with with_past(tmp_path, cache_seconds=600, timeout_seconds=600) as stage:
        stage.scene.accounting = daily(20, owner="u0")
        await history(stage, 19.5)
        stage.asked.clear()
        stage.clock.advance(601)
        await asyncio.gather(*(history(stage, 1 + at / 5, viewer=user(f"u{at}")) for at in range(80)))
        await history(stage, 19.5)
        assert [(each.owners, each.days < 0.02) for each in stage.asked] == [(None, True)]


async def test_a_mutation_has_the_edge_read_again_at_once(tmp_path):
    async with with_past(tmp_path, cache_seconds=600) as stage:
        stage.scene.queue = [running := job(1, "RUNNING")]
        assert await history(stage, 1) == []

        def cancel(_action, _targets):
            stage.scene.queue = []
            stage.scene.accounting = [ended(1, 0.00002, "CANCELLED", submitted_at=running.submitted_at), ended(2, 1e-4)]
            return {}

        stage.scene.on_action = cancel
        await stage.act("cancel", 1)
        assert await history(stage, 1, fields="outcome") == ["CANCELLED", "SUCCEEDED"]


async def test_a_job_that_accounting_hears_of_a_little_late_is_not_missed(stage):
    stage.scene.accounting = [ended(1, 0.00001)]
    await history(stage, 1)
    stage.scene.accounting.append(ended(2, 200 / DAY))
    assert await history(stage, 1) == ["1", "2"]


async def test_nothing_is_sealed_past_the_last_end_that_a_lagging_accounting_has(stage):
    stage.scene.accounting = DOWN
    assert await codes(stage, 1) == ["SCHEDULER_UNAVAILABLE"]
    stage.scene.accounting = [ended(1, 0.5)]
    assert await history(stage, 1) == ["1"]
    stage.scene.accounting.append(ended(2, 0.4))
    assert await history(stage, 1) == ["1", "2"]


@pytest.mark.parametrize(("queue", "expected"), [([], ["1"]), ([ended(3, 0.001)], ["1", "2", "3"])])
async def test_accounting_that_is_silent_for_days_is_idle_unless_the_queue_shows_otherwise(stage, queue, expected):
    stage.scene.queue, stage.scene.accounting = queue, [ended(1, 5)]
    await history(stage, 9)
    stage.scene.accounting.append(ended(2, 3))
    assert await history(stage, 9) == expected


async def test_unreadable_records_are_reported_for_as_long_as_their_stretch_is_not_read_again(tmp_path, archive_url):
    async with with_past(tmp_path, archive_url) as stage:
        stage.scene.accounting, stage.scene.unreadable = daily(9), ["77"]
        assert await codes(stage, 5.5, 4.5) == ["UNREADABLE_OUTPUT"]
    async with with_past(tmp_path, archive_url) as stage:
        stage.scene.accounting = daily(9)
        assert (await codes(stage, 8.5), await codes(stage, 4)) == (["UNREADABLE_OUTPUT"], [])
        async for _ in stage.fleet.fill_archive(ADMIN, "a", stage.clock.wall() - 6 * DAY, again=True):
            pass
        assert await history(stage, 8.5) == ids(9)


async def test_accounting_that_may_only_seem_empty_seals_nothing(stage):
    async def missing_file(*_):
        return Listing(is_provisional=True)

    read, scheduler_of(stage).history = scheduler_of(stage).history, missing_file
    assert await history(stage, 9.5) == []
    scheduler_of(stage).history, stage.scene.accounting = read, daily(10)
    assert await history(stage, 9.5) == ids(10)


async def test_a_stretch_is_not_sealed_while_the_store_is_down(stage, monkeypatch):
    async def down(*_):
        raise ProblemError(Problem(ProblemCode.STATE_UNAVAILABLE, "The store is down."))

    stage.scene.accounting = daily(5)
    monkeypatch.setattr(stage.fleet._store, "jobs", down)
    answer = await partial(stage, 4.5)
    assert (answer["totalCount"], answer["problem"]["code"]) == (5, "STATE_UNAVAILABLE")
    assert await stage.archive.coverage("a", "") == []


async def test_past_the_deadline_the_answer_says_how_far_it_got_and_asking_again_gets_further(tmp_path):
    async with with_past(tmp_path, timeout_seconds=0.01) as stage:
        stage.scene.accounting, free = daily(20), asyncio.Event()

        async def stick(asked):
            if asked.until < stage.clock.wall() - 4 * DAY:
                await free.wait()

        async def asked_until(is_wanted):
            async with asyncio.timeout(60):
                while not is_wanted(answer := await partial(stage, 19.5)):
                    assert answer["problem"] == {"code": "TIMEOUT", "retryable": True}
            return answer

        stage.before_read = stick
        answer = await asked_until(lambda answer: answer["totalCount"] >= 4 and answer["progress"] > 0.2)
        assert (answer["complete"], answer["problem"]["code"]) == (False, "TIMEOUT")
        assert answer["progress"] < 1 and answer["totalCount"] < 20
        free.set()
        answer = await asked_until(lambda answer: answer["complete"])
        assert (answer["totalCount"], answer["progress"]) == (20, 1)
        old = [each for each in stage.asked if each.until < stage.clock.wall() - DAY]
        assert len(set(old)) == len(old)


@pytest.mark.parametrize(("seconds", "reads"), [(0, 1), (600, 4)])
async def test_a_fill_goes_on_for_a_while_after_its_client_has_left(stage, monkeypatch, seconds, reads):
    monkeypatch.setattr(filler, "UNASKED_SECONDS", seconds)
    free, filling = asyncio.Event(), await filler_of(stage)
    stage.before_read = lambda _: free.wait()
    asking = asyncio.create_task(history(stage, 30))
    await until(lambda: stage.asked)
    asking.cancel()
    await asyncio.wait([asking])
    await until(lambda: seconds or not filling._unasked)
    free.set()
    await until(lambda: not filling._unasked and not filling._queued)
    assert len(stage.asked) == reads


async def test_filling_ahead_reports_its_progress_and_status_shows_what_is_covered(stage):
    # None is near a stretch's bound, where accounting would give it twice.
    stage.scene.accounting, free = [*daily(1), *(ended(at + 1, at + 0.4) for at in range(1, 20))], asyncio.Event()
    stage.before_read = lambda asked: free.wait() if len(stage.asked) > 1 else asyncio.sleep(0)
    since, reports = stage.clock.wall() - 19.5 * DAY, []
    async for report in stage.fleet.fill_archive(ADMIN, "a", since, math.inf):
        reports.append(report)
        if report.oldest:
            free.set()
    assert any(0 < each.progress < 1 for each in reports)
    assert (reports[-1].progress, reports[-1].jobs, reports[-1].oldest) == (1, 20, since)
    (covered,) = await stage.archive.coverage("a", "")
    assert covered.since <= since and covered.until > stage.clock.wall() - 3600
    with pytest.raises(ProblemError, match="read_all"):
        await anext(stage.fleet.fill_archive(user("ann"), "a", since))
