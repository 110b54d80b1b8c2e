"""Memory, DuckDB and PostgreSQL give the same answers to the same questions."""

import os
import time
from collections import Counter
from dataclasses import replace
from random import Random
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import astuple

from adapters.cluster.archive.queries.questions import Asker, Questions
from adapters.cluster.archive.queries.scope import Subject, View
from adapters.cluster.jobs.arrays import task_of, without_tasks
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.cursors import Cursor
from adapters.cluster.lists.fields import UNIFORM
from adapters.cluster.lists.filters import Filter, ended_at
from adapters.cluster.lists.matches import Selected
from adapters.cluster.lists.ordering import Order, OrderField
from adapters.cluster.lists.paging import PageRequest
from adapters.cluster.lists.periods import Period, Periods
from adapters.cluster.lists.snapshot import ArrayMode, Selection
from adapters.cluster.lists.totals import GroupField, TotalsKey, TotalsRequest, arranged
from tests.adapters.cluster.archive.queries import made_up
from tests.stage import job

SEEDS = range(int(os.environ.get("HPCQL_SEEDS", "1")))
QUESTIONS = 90


class InMemory:
    """What a live list's code makes of the rows that the viewer may see."""

    def __init__(self, stored, subject, wanted):
        self._stored, self._subject, self.wanted = stored, subject, wanted

    def rows(self, mode):
        found, (since, until) = [], self._subject.window
        for cluster, view in self._subject.views.items():
            rows = [job for _, job in self._stored[cluster, view.reader] if since <= ended_at(job) <= until]
            if mode is ArrayMode.EXPANDED:
                rows = [job for job in rows if not job.is_parent]
            else:
                rows = [job for job in rows if job.is_parent or job.array_id is None]
            seen = [job for job in map(view.visibility.redact, rows) if job]
            own = [job for job in seen if view.visibility.owns(job) or not self._subject.mine]
            found += self.wanted.for_user(view.visibility.user).keep(own)
        return found

    def listed(self, mode, order):
        jobs = []
        for row in self.rows(mode):
            jobs += [task_of(row, index) for index in row.array_indices] if row.is_range else [row]
        jobs.sort(key=lambda job: job.submitted_at or 0, reverse=order.ids_descend)  # For jobs with one id.
        jobs.sort(key=lambda job: order.key_at(order.position(job)), reverse=order.descending)
        return [without_tasks(job) if job.tasks else job for job in jobs]

    def matches(self, mode):
        rows = self.rows(mode)
        selection = Selection([row for row in rows if not row.is_range], [row for row in rows if row.is_range])
        return Selected([selection], {name: view.visibility for name, view in self._subject.views.items()}, None)


async def check_pages(random, ask, memory, mode):
    order, first = made_up.order(random), random.choice([3, 10, 40])
    expected = memory.listed(mode, order)
    first = max(first, len(expected) // 6)
    after, seen = None, 0
    while True:
        page = await ask(PageRequest.checked(order, first, after))
        assert page.nodes == expected[seen : seen + first], (order, mode, memory.wanted)
        assert (page.has_previous_page, page.has_next_page) == (seen > 0, seen + first < len(expected))
        assert [page.positions[id(job)] for job in page.nodes] == list(map(order.position, expected[seen:][:first]))
        assert page.total_count in (None, len(expected))
        if not page.has_next_page:
            break
        after, seen = page.cursor(page.nodes[-1]), seen + first
    offset = random.randint(0, len(expected) + 2)
    page = await ask(PageRequest.checked(order, first, None, offset))
    assert page.nodes == expected[offset : offset + first]
    assert (page.has_previous_page, page.has_next_page) == (bool(offset and expected), offset + first < len(expected))
    return page


async def check_totals(random, found, expected):
    request = made_up.totals_request(random)
    rows, expected_rows = [arranged(request, await each.sums(request)) for each in (found, expected)]
    assert [row.keys for row in rows] == [row.keys for row in expected_rows]
    assert [astuple(row)[1:] for row in rows] == [pytest.approx(astuple(row)[1:]) for row in expected_rows]
    keys, field = {row.keys for row in rows}, UNIFORM[random.choice(["waitSeconds", "elapsedSeconds"])]
    asked = request.keys, keys, field, random.choice([0, 0.25, 0.5, 0.9, 1])
    assert await found.percentiles(*asked) == pytest.approx(await expected.percentiles(*asked))


@pytest.mark.parametrize("seed", SEEDS)
async def test_sql_answers_as_memory_does(archive, seed):
    """Set HPCQL_SEEDS for a longer run."""
    random, questions = Random(seed), Questions(archive, made_up.CUSTOM, time.time)
    stored = {}
    for cluster in made_up.CLUSTERS:
        for reader in made_up.READERS:
            stored[cluster, reader] = made_up.entries(random, cluster, 16)
            await archive.write(cluster, reader, put=stored[cluster, reader])
    with_matches = 0
    for _ in range(QUESTIONS):
        subject, wanted, mode = made_up.subject(random), made_up.filter_(random), random.choice(list(ArrayMode))
        memory = InMemory(stored, subject, wanted)

        def ask(request, question=(subject, wanted, mode)):
            return questions.page(Asker("tester", None, 100), *question, request, [])

        found, expected = (await check_pages(random, ask, memory, mode)).matches, memory.matches(mode)
        assert await found.count() == await expected.count()
        by = random.choice(list(GroupField))
        assert sorted(await found.groups(by), key=repr) == sorted(await expected.groups(by), key=repr)
        await check_totals(random, found, memory.matches(ArrayMode.EXPANDED))
        with_matches += await expected.count() > 0
    assert with_matches > QUESTIONS / 2


@pytest.mark.parametrize("descending", [False, True])
async def test_a_cursor_at_any_task_of_a_range_gives_the_rest_of_the_list(archive, descending):
    """Three arrays have had one number, so a task may tie with another's in all but the time of its submission."""
    rows = [
        job(native_id, "CANCELLED", cluster="a", submitted_at=at, cpus=1, started_at=None, **indices)
        for at, native_id, indices in [
            (10.0, "7_{}", {"indices": range(2, 11, 2)}),
            (10.0, "7_{}", {"indices": range(9, 12, 2)}),
            (20.0, "7_4", {}),
            (30.0, "7_{}", {"indices": range(3, 6)}),
            (40.0, "7", {}),
            (10.0, "8_{}", {"indices": range(5)}),
        ]
    ]
    stored = {("a", ""): [(row.submitted_at, row) for row in rows]}
    await archive.write("a", "", put=stored["a", ""])
    subject = Subject({"a": View("", Visibility(None, True, True, False))}, (0.0, 4e9))
    order, questions = Order(OrderField.CPUS, descending), Questions(archive, {}, time.time)
    expected = InMemory(stored, subject, Filter()).listed(ArrayMode.EXPANDED, order)
    assert len(expected) == 17

    async def after(cursor):
        request = PageRequest.checked(order, 3, cursor.encode())
        return await questions.page(Asker("tester", None, 100), subject, Filter(), ArrayMode.EXPANDED, request, [])

    for seen, last in enumerate(expected, 1):
        cursor = Cursor(order, order.position(last), subject.window, last.submitted_at)
        page = await after(cursor)
        assert (page.nodes, page.has_previous_page, page.has_next_page) == (expected[seen:][:3], True, seen < 14)
        if last.native_id == "7_4":
            # A cursor of release 0.1.1 has no time of submission, and is past every job with its id.
            past = max(at for at, each in enumerate(expected, 1) if each.native_id == "7_4")
            assert (await after(replace(cursor, submitted_at=-1))).nodes == expected[past:][:3]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris"])
async def test_days_of_equal_length_and_a_longer_last_one_each_get_their_own_jobs(archive, zone):
    """The last job ends in the 25th hour of a day in Paris."""
    ends = [made_up.CLOCKS_CHANGE + hours * 3600 for hours in (-50, -27, -25.5, -3, 0, 21.5)]
    rows = [job(at, "FAILED", cluster="a", submitted_at=end, finished_at=end) for at, end in enumerate(ends, 1)]
    rows.append(job(9, "FAILED", cluster="a", submitted_at=None, finished_at=ends[0]))
    await archive.write("a", "", put=[(0.0, row) for row in rows])
    subject = Subject({"a": View("", Visibility(None, True, True, False))}, (0.0, 4e9))
    asked = subject, Filter(), ArrayMode.EXPANDED, PageRequest.checked(Order(), 0, None), []
    page = await Questions(archive, {}, time.time).page(Asker("tester", None, 100), *asked)
    days = Periods(Period.DAY, ZoneInfo(zone))
    for field in (UNIFORM["finishedAt"], UNIFORM["submittedAt"]):
        request = TotalsRequest((TotalsKey(field, days),))
        found = {row.keys: row.job_count for row in await page.matches.sums(request)}
        assert found == Counter((moment and days.start(moment),) for moment in map(field.read, rows))
        assert set(await page.matches.percentiles(request.keys, set(found), UNIFORM["finishedAt"], 0.5)) == set(found)
