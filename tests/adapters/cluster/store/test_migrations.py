"""From format version 1, as a release really wrote it, to the newest."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest.mock import patch

import pytest
from redis import Redis

from adapters.cluster.store import open_store
from adapters.cluster.store.moving import move
from adapters.cluster.store.sqlite import SqliteStore
from adapters.model.problem import ProblemError
from tests.adapters.cluster.store.test_formats import load
from tests.adapters.cluster.store.test_stores import opened
from tests.adapters.cluster.store.webhook_samples import PORTALS_USER, assert_filled, delivery, fill
from tests.serving import ROOT
from tests.stage import ADMIN, job, staged

NEWEST = 3
KILLED_WHILE_MIGRATING = """
import os, sqlite3, sys
from adapters.cluster.store import open_store

def connect(*arguments, real=sqlite3.connect, **options):
    db = real(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")  # So that the half-made tables reach the disk.
    db.set_trace_callback(lambda statement: statement == "COMMIT" and os._exit(9))
    return db

sqlite3.connect = connect
open_store(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def shortly_after_the_samples():
    with patch("time.time", lambda: 1_800_000_010.0):
        yield


def version(url, new=None):
    """Returns the store's version, after setting it if there is a new one."""
    if url.startswith("redis"):
        with Redis.from_url(url) as client:
            if new:
                client.set("hpcql:format", new)
            return int(client.get("hpcql:format"))
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        if new:
            db.execute(f"PRAGMA user_version = {new}")
        return db.execute("PRAGMA user_version").fetchone()[0]


async def assert_whole(url, home):
    async with staged(home, state=url) as stage:
        stage.scene.queue = [job(101, owner="root", submitted_at=1_800_000_000.0)]
        for key, tag, found in (("waits", "t", ("a:101", "QUEUED")), ("cancelled", "u", ("a:102", "FINISHED"))):
            again = await stage.submit(ADMIN, idempotencyKey=key, tags=[tag], workDir="/tmp")
            assert (again["replayed"], *again["job"].values()) == (True, *found, [tag])
        assert await stage.job(102, "outcome", ADMIN) == {"outcome": "CANCELLED"}
        assert stage.submit_count == 0


async def test_version_1_becomes_the_newest_and_keeps_its_keys_tags_and_cancels(url, tmp_path):
    load(url, "released-1")
    assert version(url) == 1
    async with opened(url) as store:
        await fill(store)
        await assert_filled(store)
    assert version(url) == NEWEST
    await assert_whole(url, tmp_path)


async def test_a_store_of_format_version_2_opens_whole(url):
    load(url, "version-2")
    async with opened(url) as store:
        await store.webhooks.queue("wh_1", [delivery("done")], "second")
        await assert_filled(store)


async def test_a_store_of_format_version_3_opens_whole(url):
    load(url, "version-2")
    load(url, "version-3")
    async with opened(url) as store:
        (stored,) = await store.webhooks.get(["wh_3"])
        assert stored.webhook.maker == PORTALS_USER
        assert [await store.admitted_users(each) for each in "ab"] == [{"alice"}, set()]
        await store.set_admitted("a", "bob", is_admitted=True)
        await store.set_admitted("a", "alice", is_admitted=False)
        assert await store.admitted_users("a") == {"bob"}


async def test_admitted_users_move_to_redis(redis):
    async with opened("sqlite:///:memory:") as source, opened(redis.url) as target:
        await source.set_admitted("a", "alice", is_admitted=True)
        await move(source, target)
        assert await target.admitted_users("a") == {"alice"}


async def test_a_crash_in_the_middle_leaves_version_1_whole(tmp_path):
    load(url := f"sqlite:///{tmp_path}/state.db", "released-1")
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
        before = list(db.iterdump())
    command = [sys.executable, "-c", KILLED_WHILE_MIGRATING, url]
    assert await asyncio.to_thread(subprocess.call, command, cwd=ROOT) == 9
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        assert (list(db.iterdump()), version(url)) == (before, 1)
    await assert_whole(url, tmp_path)


@pytest.mark.parametrize("sample", ["released-1", None])
async def test_gateways_that_start_at_once_all_open_it(url, tmp_path, sample):
    if sample:
        load(url, sample)
    stores = await asyncio.gather(*(asyncio.to_thread(open_store, url) for _ in range(4)))
    secrets = await asyncio.gather(*(store.secret("links") for store in stores))
    await asyncio.gather(*(store.close() for store in stores))
    assert (len(set(secrets)), version(url)) == (1, NEWEST)
    if sample:
        await assert_whole(url, tmp_path)


async def test_a_later_version_is_refused_and_left_as_it_is(url):
    load(url, "version-2")
    version(url, NEWEST + 1)
    with pytest.raises(ProblemError, match=f"format version {NEWEST + 1}, from a newer hpcql"):
        async with opened(url) as store:
            await store.webhooks.ids()
    assert version(url) == NEWEST + 1


async def test_after_a_downgrade_and_another_upgrade_the_webhooks_are_still_there(url):
    load(url, "version-2")
    version(url, 1)
    async with opened(url) as store:
        await assert_filled(store)
    assert version(url) == NEWEST


@pytest.mark.parametrize("sample", ["released-1", "version-2"])
async def test_either_version_moves_to_redis_and_the_file_stays_as_it_is(redis, tmp_path, sample):
    load(f"sqlite:///{(file := tmp_path / 'state.db')}", sample)
    before = file.read_bytes()
    async with opened(redis.url) as target:
        for _ in range(2):
            moved = await move(source := SqliteStore(str(file), as_copy=True), target)
            await source.close()
        assert (moved.webhooks, moved.clashes, file.read_bytes() == before) == (sample == "version-2", 0, True)
        await (assert_filled(target) if moved.webhooks else assert_whole(redis.url, tmp_path))
