from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest

from adapters.model.job import JobOutcome
from adapters.schedulers.registry import SCHEDULERS
from gateway.demo.batch import past
from gateway.demo.batch.past import DAYS, NUMBERS_A_DAY, Past
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import DAY, Site
from gateway.demo.dialects import load_dialects

NOW = datetime(2026, 6, 17, 15, tzinfo=UTC).timestamp()
QUIRKS = Quirks(first_number=50_000, tasks_take_numbers=True)


def new_past():
    return Past(Site("bench", "alice", Path("/nowhere"), 12), QUIRKS, until=NOW)


def facts(job):
    runs = [(task.serial, task.started_at, task.finished_at, task.outcome, task.cpu_seconds) for task in job.tasks]
    return job.number, job.request, job.submitted_at, runs


@pytest.fixture(scope="module")
def year():
    return list(new_past().jobs(0, NOW))


def test_a_window_or_a_number_gives_the_same_jobs_whatever_was_asked_before(year):
    random, other = Random(1), new_past()
    for job in random.sample(year, 20):
        assert facts(other.find(job.number)) == facts(job)
    for _ in range(20):
        since = NOW - random.uniform(0, 370) * DAY
        until = since + random.uniform(0, 5) * DAY
        expected = [facts(job) for job in year if job.finished_at >= since and job.submitted_at <= until]
        assert list(map(facts, other.jobs(since, until))) == expected


def test_only_the_days_that_are_asked_for_are_made(bench, monkeypatch):
    made, day = [], past._Day
    monkeypatch.setattr(past, "_Day", lambda *arguments: made.append(arguments) or day(*arguments))
    batch = bench(20).batch
    assert batch.recall(batch.next_number) is None
    assert batch.remembered(since=max(job.submitted_at for job in batch.jobs.values())) == list(batch.jobs.values())
    assert made == []
    assert batch.recall(batch.quirks.first_number - 10 * NUMBERS_A_DAY).finished_at
    assert len(made) == 1


def test_numbers_rise_with_time_and_stay_below_those_of_the_present(year):
    assert all(a.number < b.number and a.submitted_at <= b.submitted_at for a, b in pairwise(year))
    serials = [task.serial for job in year for task in job.tasks]
    assert len(set(serials)) == len(serials)
    assert max(serials) < QUIRKS.first_number
    assert all(dialect.quirks.first_number > DAYS * NUMBERS_A_DAY for dialect in load_dialects(SCHEDULERS).values())


def test_times_are_in_order_and_nothing_uses_more_than_it_asked_for(year):
    assert year[0].submitted_at < NOW - 364 * DAY
    for task in (task for job in year for task in job.tasks):
        runs = (*task.earlier_runs, task)
        times = [task.job.submitted_at, *(each for run in runs for each in (run.started_at, run.finished_at)), NOW]
        assert times == sorted(times)
        assert (task.elapsed(NOW) == task.request.time_limit) == (task.outcome is JobOutcome.TIMED_OUT)
        assert task.cpu_seconds <= task.elapsed(NOW) * task.request.cpus
        assert task.peak_memory <= task.request.memory_per_node


def test_the_year_has_something_to_report_on(year):
    tasks = [task for job in year for task in job.tasks]
    weekdays = Counter(datetime.fromtimestamp(job.submitted_at, UTC).weekday() for job in year)
    assert weekdays[1] > 3 * weekdays[6]
    gpus = Counter(job.request.account for job in year if job.request.gpus)
    assert gpus["biology"] > 5 * gpus["climate"] > 0
    assert {task.outcome.name for task in tasks} == {"SUCCEEDED", "FAILED", "CANCELLED", "TIMED_OUT"}
    assert sum(task.cpu_seconds < task.elapsed(NOW) * task.request.cpus / 50 for task in tasks) > 50
    assert sum(job.is_array for job in year) > 50
    assert sum(bool(task.earlier_runs) for task in tasks) > 50
    assert sum(job.request.owner == "alice" for job in year) > 200
