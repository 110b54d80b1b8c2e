"""One suite over both stores."""

import asyncio
import math
import time
from contextlib import asynccontextmanager

from msgspec import structs

from adapters.cluster.jobs.records import Cancel, StoredJob, Submission, SubmitDetails, SubmitStatus
from adapters.cluster.store import open_store
from tests.stage import DOWN, job, staged

NOW = time.time()


@asynccontextmanager
async def opened(url, clock=None):
    store = open_store(url, clock)
    try:
        yield store
    finally:
        await store.close()


def submission(marker="m", at=NOW, key="k"):
    origin = SubmitDetails(marker=marker, owner="alice", at=at)
    return Submission(viewer="v", key=key, fingerprint="f", cluster="a", origin=origin, status=SubmitStatus.UNCONFIRMED)


def stored(number, state="QUEUED", observed_at=1, cancels=(), **fields):
    row = structs.replace(job(number, state, **fields), record=None)
    return StoredJob(number=str(number), since=1, rows=(row,), observed_at=observed_at, cancels=cancels)


async def test_of_many_claims_on_a_key_one_wins_and_is_kept(url):
    async with opened(url) as one, opened(url) as other:
        claims = [submission(str(at)) for at in range(20)]
        won = await asyncio.gather(
            *((one, other)[at % 2].swap_submission(None, each) for at, each in enumerate(claims))
        )
    assert won.count(True) == 1
    async with opened(url) as store:
        winner = claims[won.index(True)]
        assert await store.unconfirmed_submissions() == [winner] == [await store.submission("v", "k")]
        assert await store.submission("someone else", "k") is None
        accepted = structs.replace(winner, status=SubmitStatus.ACCEPTED)
        assert not await store.swap_submission(submission("stale"), accepted)
        assert await store.swap_submission(winner, accepted)
        assert await store.unconfirmed_submissions() == []


async def test_a_key_is_free_again_after_seven_days(url):
    async with opened(url) as store:
        assert await store.swap_submission(None, submission(at=NOW - 7 * 86400 - 1))
        assert await store.submission("v", "k") is None
        assert await store.swap_submission(None, submission("new"))


async def test_writers_that_race_lose_nothing_of_each_other(url):
    async with opened(url) as store:
        cancels = [Cancel(at) for at in range(1, 11)]
        writes = [stored(1, "FAILED", observed_at=2), *(stored(1, cancels=(each,)) for each in cancels)]
        await asyncio.gather(*(store.save_jobs("a", [each]) for each in writes))
        assert await store.jobs("a", ["1", "2"]) == [stored(1, "FAILED", observed_at=2, cancels=tuple(cancels))]
        assert await store.jobs("b", ["1"]) == []


async def test_only_jobs_that_ended_long_ago_are_pruned(url):
    async with opened(url) as store:
        waiting, recent = stored(1, observed_at=NOW, submitted_at=1.0), stored(2, "FAILED", finished_at=NOW)
        await store.save_jobs("a", [waiting, recent, stored(3, "FAILED", finished_at=NOW - 31 * 86400)])
        await store.prune()
        assert await store.unfinished_jobs("a") == [waiting]
        assert await store.finished_jobs("a", 0, NOW + 1) == [recent]


async def test_a_window_with_no_end_has_no_unfinished_job(url):
    async with opened(url) as store:
        await store.save_jobs("a", [stored(1, observed_at=NOW), ended := stored(2, "FAILED", finished_at=NOW)])
        assert await store.finished_jobs("a", 0, math.inf) == [ended]


async def test_a_job_that_no_read_has_found_missing_outlives_the_month(url):
    async with opened(url) as store:
        await store.save_jobs("a", [waiting := stored(1, observed_at=NOW - 31 * 86400)])
        await store.prune()
        assert await store.unfinished_jobs("a") == [waiting]


async def test_a_bucket_holds_its_burst_and_says_how_long_to_wait(url):
    async with opened(url) as store:
        waits = [await store.take_token("viewer", 0.001, 3) for _ in range(4)]
        assert waits[:3] == [0, 0, 0]
        assert 900 < waits[3] <= 1000
        assert await store.take_token("another", 0.001, 3) == 0


async def test_a_submission_and_its_tags_outlive_the_gateway(url, tmp_path):
    async with staged(tmp_path, state=url) as stage:
        first = await stage.submit(idempotencyKey="k", tags=["t"], array={"start": 1, "end": 3})
    async with staged(tmp_path, state=url, scenes=stage.scenes) as stage:
        assert await stage.submit(idempotencyKey="k", tags=["t"], array={"start": 1, "end": 3}) == {
            **first,
            "replayed": True,
        }
        assert len(await stage.listed('arrays: EXPANDED, filter: {tags: ["t"]}')) == 3
    assert stage.submit_count == 1


async def test_a_job_that_never_finishes_is_pruned_a_month_after_the_queue_last_showed_it(url, tmp_path):
    async with staged(tmp_path, state=url) as stage:
        for _ in range(2):
            await stage.submit()
        held = job(101, "HELD", submitted_at=NOW)
        stage.scene.queue, stage.scene.accounting = [held, job(102, "RUNNING", submitted_at=NOW)], DOWN
        await stage.listed()
        stage.scene.queue = [held]
        assert await stage.listed() == {"101": "HELD", "102": "COMPLETING"}
        for expected in (["101", "102"], ["101"]):
            stage.clock.advance(16 * 86400)
            await stage.listed()
            async with opened(url, stage.clock) as store:
                await store.prune()
                assert sorted(each.number for each in await store.jobs("a", ["101", "102"])) == expected
