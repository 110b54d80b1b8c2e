"""A year of made-up jobs that ended before the demo began.

Nothing is made until it is asked for. Each day has its own seed and its own block of job numbers, so a window or a
number leads straight to the days that hold it, and the answer does not depend on what was asked before.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

from adapters.model.job import JobOutcome, JobState
from gateway.demo.batch.inventions import invent_exit, invent_request
from gateway.demo.batch.job import Job, Request, Task
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import DAY, GIB, HOUR, Site

DAYS = 366
NUMBERS_A_DAY = 100

# From a submission to the end of its last run: a long wait, and two runs of 72 hours, fit in this.
_LONGEST_LIFE = 9 * DAY
_JOBS_BY_WEEKDAY = (19, 22, 22, 20, 16, 5, 4)
_MEAN_WAITS = {"debug": 20, "batch": 15 * 60, "gpu": 2 * HOUR, "long": 5 * HOUR}
_LONGEST_WAIT = 36 * HOUR
# Each project has a busy season, with its peak on this day of the year, and its own share of jobs that take GPUs.
_PEAK_DAYS = {"physics": 60, "chemistry": 150, "biology": 240, "climate": 330}
_GPU_SHARES = {"physics": 0.1, "chemistry": 0.2, "biology": 0.4, "climate": 0.03}
# They ask for many CPUs, and their programs use one.
_WASTEFUL_USERS = ("bio03", "clim02")


class Past:
    def __init__(self, site: Site, quirks: Quirks, until: float) -> None:
        self._site = site
        self._quirks = quirks
        self._until = until
        self._first_day = int(until // DAY) - DAYS + 1
        self._first_number = quirks.first_number - DAYS * NUMBERS_A_DAY
        self._days: dict[int, dict[int, Job]] = {}

    def jobs(self, since: float, until: float) -> Iterator[Job]:
        """In order of number, those that were submitted by `until` and ended at `since` or later."""
        first = max(int((since - _LONGEST_LIFE) // DAY) - self._first_day, 0)
        last = int(min(until, self._until) // DAY) - self._first_day
        for offset in range(first, last + 1) if since <= self._until else ():
            for job in self._day(offset).values():
                if job.submitted_at <= until and (job.finished_at or 0) >= since:
                    yield job

    def find(self, number: int) -> Job | None:
        offset = (number - self._first_number) // NUMBERS_A_DAY
        return self._day(offset).get(number) if 0 <= offset < DAYS else None

    def _day(self, offset: int) -> dict[int, Job]:
        if offset not in self._days:
            day = _Day(self._site, self._quirks, self._first_day + offset)
            jobs = day.jobs(self._first_number + offset * NUMBERS_A_DAY)
            self._days[offset] = {job.number: job for job in jobs if (job.finished_at or 0) <= self._until}
        return self._days[offset]


class _Day:
    """The jobs that were submitted on one day, counted from the epoch."""

    def __init__(self, site: Site, quirks: Quirks, day: int) -> None:
        self._site = site
        self._quirks = quirks
        self._midnight = day * DAY
        self._date = datetime.fromtimestamp(self._midnight, UTC)
        self._random = Random(f"{site.name} {day}")

    def jobs(self, first_number: int) -> Iterator[Job]:
        random, number = self._random, first_number
        count = round(_JOBS_BY_WEEKDAY[self._date.weekday()] * random.uniform(0.7, 1.3))
        for seconds in sorted(int(random.triangular(5, 23, 13) * HOUR) for _ in range(count)):
            request = self._request()
            numbers_taken = len(request.indices) if request.indices and self._quirks.tasks_take_numbers else 1
            if number + numbers_taken > first_number + NUMBERS_A_DAY:
                return
            yield self._job(number, request, self._midnight + seconds)
            number += numbers_taken

    def _request(self) -> Request:
        random, day_of_year = self._random, self._date.timetuple().tm_yday
        weights = [1.6 + math.cos(math.tau * (day_of_year - peak) / 365) for peak in _PEAK_DAYS.values()]
        (account,) = random.choices(list(_PEAK_DAYS), weights)
        without_gpus = random.choice(("batch", "batch", "batch", "batch", "debug", "long"))
        queue = "gpu" if random.random() < _GPU_SHARES[account] else without_gpus
        request = invent_request(random, self._site, is_mine=random.random() < 0.08, account=account, queue_name=queue)
        if random.random() < 0.04:
            return replace(request, indices=range(1, random.choice((4, 8, 12)) + 1), node_count=1)
        if request.owner in _WASTEFUL_USERS and queue != "gpu" and random.random() < 0.3:
            return replace(request, cpus_per_node=64, memory_per_node=128 * GIB)
        return request

    def _job(self, number: int, request: Request, submitted_at: float) -> Job:
        job = Job(number, request, submitted_at, made_up=True)
        started_at = submitted_at + 1 + min(self._random.expovariate(1 / _MEAN_WAITS[request.queue]), _LONGEST_WAIT)
        share_of_limit = self._random.betavariate(1.2, 3)
        indices = request.indices or ()
        for position, index in enumerate(indices or [None]):
            takes_number = self._quirks.tasks_take_numbers and position < len(indices) - 1
            task = Task(job, request, index, number + 1 + position if takes_number else number)
            self._run_to_end(task, int(started_at) + 20 * position, share_of_limit)
            job.tasks.append(task)
        job.finished_at = max(task.finished_at or 0 for task in job.tasks)
        return job

    def _run_to_end(self, task: Task, at: float, share_of_limit: float) -> None:
        random, limit = self._random, task.request.time_limit or HOUR
        outcome = random.choices(
            (JobOutcome.SUCCEEDED, JobOutcome.FAILED, JobOutcome.TIMED_OUT, random.choice(self._quirks.failures)),
            (82, 7, 4, 7),
        )[0]
        seconds = min(limit * share_of_limit * random.uniform(0.85, 1.15), limit - 5)
        if random.random() < 0.02:
            earlier = replace(task)
            self._run(earlier, at, seconds * random.uniform(0.2, 0.9), JobOutcome.NODE_FAILED)
            task.earlier_runs, task.restarts, at = (earlier,), 1, (earlier.finished_at or at) + random.randint(130, 900)
        if outcome is not JobOutcome.SUCCEEDED:
            seconds = limit if outcome is JobOutcome.TIMED_OUT else seconds * random.random() ** 2
        self._run(task, at, seconds, outcome)

    def _run(self, task: Task, at: float, seconds: float, outcome: JobOutcome) -> None:
        random, request = self._random, task.request
        nodes = [node for node in self._site.nodes.values() if bool(node.gpus) == bool(request.gpus)]
        task.nodes = tuple(sorted(node.name for node in random.sample(nodes, request.node_count)))
        task.state, task.outcome = JobState.FINISHED, outcome
        task.started_at, task.finished_at = at, at + max(int(seconds), 1)
        task.exit_code, task.signal = invent_exit(random, self._quirks, outcome)
        busy_cpus = 1 if request.owner in _WASTEFUL_USERS else request.cpus
        task.cpu_seconds = round(task.elapsed(at) * busy_cpus * random.betavariate(9, 1.5), 3)
        share_of_memory = 1 if outcome is JobOutcome.OUT_OF_MEMORY else random.uniform(0.05, 0.9)
        task.peak_memory = int((request.memory_per_node or GIB) * share_of_memory)
