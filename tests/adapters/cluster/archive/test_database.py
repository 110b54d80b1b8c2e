import asyncio
import threading

import pytest

from adapters.cluster.archive import archive as archive_module
from adapters.cluster.archive import duckdb_engine
from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.archive.database import READS_AT_ONCE
from tests.adapters.cluster.archive.samples import NOW, SetClock, all_jobs, ask, entries, finished, revision_of

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


class Endless:
    """Work that runs until it is interrupted."""

    def __init__(self):
        self.began, self.ended = threading.Event(), threading.Event()

    def __call__(self, transaction):
        self.began.set()
        try:
            transaction.rows(ENDLESS)
        finally:
            self.ended.set()


async def happens(event):
    assert await asyncio.to_thread(event.wait, 60)


async def test_a_cancelled_question_is_interrupted_and_the_next_is_answered(archive):
    work = Endless()
    asking = asyncio.create_task(archive.read(work, "alice"))
    await happens(work.began)
    asking.cancel()
    await happens(work.ended)
    assert await ask(archive, "SELECT 7") == [(7,)]
    assert archive.is_up


async def test_one_askers_long_questions_hold_up_neither_another_nor_a_fill(archive):
    works = [Endless() for _ in range(READS_AT_ONCE + 2)]
    asking = [asyncio.create_task(archive.read(work, "alice")) for work in works]
    try:
        for work in works[: READS_AT_ONCE - 1]:
            await happens(work.began)
        await archive.write("owens", "", put=entries(finished(1)), covered=[Stretch(None, 1, 2)])
        assert (await all_jobs(archive), await archive.coverage("owens", "")) == ([finished(1)], [Stretch(None, 1, 2)])
        assert sum(work.began.is_set() for work in works) == READS_AT_ONCE - 1
    finally:
        for task in asking:
            task.cancel()
        await asyncio.wait(asking)


async def test_a_question_sees_one_moment_whatever_is_written_meanwhile(archive):
    counted, written = threading.Event(), threading.Event()

    def count_twice(transaction):
        before = transaction.rows("SELECT count(*) FROM jobs")
        counted.set()
        written.wait(60)
        return before + transaction.rows("SELECT count(*) FROM jobs")

    asking = asyncio.create_task(archive.read(count_twice, "alice"))
    await happens(counted)
    await archive.write("owens", "", put=entries(finished(1)))
    written.set()
    assert await asking == [(0,), (0,)]


async def test_a_fault_in_our_own_sql_is_not_called_an_outage(archive):
    await ask(archive, "SELECT 1")
    with pytest.raises(Exception, match="no_such_column") as raised:
        await ask(archive, "SELECT no_such_column FROM jobs")
    assert not hasattr(raised.value, "problem")
    assert archive.is_up


async def test_old_jobs_are_pruned_with_their_coverage(open_archive, archive_url, monkeypatch):
    monkeypatch.setattr(archive_module, "PRUNED_A_STEP", 2)
    archive, limit = open_archive(archive_url, SetClock(), keep_days=10), NOW - 10 * 86400
    jobs = [finished(number, finished_at=limit + number - 5) for number in range(7)]
    covered = [Stretch(None, 0, NOW), Stretch("bob", 0, limit - 1)]
    await archive.write("owens", "", put=entries(*jobs), covered=covered)
    revision = await revision_of(archive, "owens")
    await archive.prune()
    assert await all_jobs(archive) == jobs[5:]
    assert await revision_of(archive, "owens") != revision
    status = await archive.status()
    assert status.holdings == [archive_module.Holding("owens", "", 2, limit, limit + 1, [Stretch(None, limit, NOW)])]
    assert status.size_bytes > 0


async def test_an_archive_prunes_by_itself(open_archive, tmp_path, monkeypatch):
    monkeypatch.setattr(archive_module, "FIRST_PRUNE_SECONDS", 0)
    archive = open_archive(f"duckdb:///{tmp_path}/archive.duckdb", SetClock())
    await archive.write("owens", "", put=entries(finished(1, finished_at=1000), finished(2)))
    upkeep = asyncio.create_task(archive.keep_up())
    while await all_jobs(archive) != [finished(2)]:
        assert not upkeep.done()
    upkeep.cancel()


async def test_duckdb_is_opened_again_after_many_rows_but_not_under_a_question(open_archive, tmp_path, monkeypatch):
    opened, open_file = [], duckdb_engine._open
    monkeypatch.setattr(duckdb_engine, "REOPEN_AFTER_ROWS", 20)
    monkeypatch.setattr(duckdb_engine, "_open", lambda file: opened.append(file) or open_file(file))
    archive, began, may_end = open_archive(f"duckdb:///{tmp_path}/archive.duckdb"), threading.Event(), threading.Event()
    asking = asyncio.create_task(archive.read(lambda _: (began.set(), may_end.wait(60)), "alice"))
    await happens(began)
    await archive.write("owens", "", put=entries(*map(finished, range(20))))
    assert (len(await all_jobs(archive)), len(opened)) == (20, 1)
    may_end.set()
    await asking
    for _ in range(2):
        assert (len(await all_jobs(archive)), len(opened)) == (20, 2)
