"""Made-up jobs, which go through the motions and run nothing.

Each fills a seat, whose role is the state that it spends most of its life in. A new job takes the seat of one that has
finished, so the count and the mix stay as they began.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from adapters.model.job import JobOutcome, JobState, ReasonCode
from adapters.model.spec import DependencyCondition
from gateway.demo.batch.inventions import invent_exit, invent_request
from gateway.demo.batch.job import Dependency, Job, Request, Task
from gateway.demo.batch.past import Past
from gateway.demo.batch.processes import Launch
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import DAY, GIB, HOUR

MAX_HISTORY = 1000
# Seats past these only wait, as in any deep queue. The user's own are fewer still, since each has an output file.
_VARIED_SEATS = 1500
_SHARED_SEATS = 100


@dataclass(frozen=True, slots=True)
class _Role:
    state: JobState
    reason: ReasonCode | None = None
    is_array: bool = False


def _roles(quirks: Quirks) -> list[_Role]:
    real = (ReasonCode.DEPENDENCY, ReasonCode.START_TIME, ReasonCode.QUEUE_UNAVAILABLE)
    return [
        *[_Role(JobState.RUNNING)] * 6,
        _Role(JobState.RUNNING, is_array=True),
        _Role(JobState.HELD, ReasonCode.HELD),
        _Role(JobState.SUSPENDED),
        _Role(JobState.COMPLETING),
        *[_Role(JobState.UNKNOWN)] * quirks.loses_touch,
        *[_Role(JobState.BLOCKED, reason) for reason in quirks.blocked_reasons],
        *[_Role(JobState.QUEUED, reason) for reason in (*real, *quirks.queued_reasons)],
    ]


class Population:
    def __init__(self, batch: BatchQueue, launch: Callable[[Task], Launch], size: int) -> None:
        self._batch = batch
        self._launch = launch
        self._size = size
        self._random = Random(batch.site.name)
        self._roles = _roles(batch.quirks)
        self._nodes = list(batch.site.nodes.values())
        # Seconds between a job's changes. It grows with the queue, so that the work a second does not.
        self._pace = max(60, size / 4)
        # Jobs deep in the queue share their requests, which saves most of the time to make them.
        self._stock = [invent_request(self._random, batch.site, is_mine=False) for _ in range(size // 20)]
        self._turns: list[tuple[float, int, Job]] = []
        self._history: deque[Job] = deque()
        self._dependents: dict[int, list[Job]] = {}
        self._newest_running: Job | None = None
        self._newest_failed: Job | None = None

    def fill(self) -> None:
        now, recent = time.time(), min(self._size, MAX_HISTORY)
        if self._size:
            self._batch.past = Past(self._batch.site, self._batch.quirks, until=now - DAY)
        for seat in range(recent):
            self._add_to_history(seat, now - 23 * HOUR * (1 - seat / recent) ** 2 - 60)
        for seat in range(self._size):
            self._seat(seat, now - 60 - 1200 * (1 - seat / self._size), now)

    def step(self) -> None:
        now = time.time()
        while self._turns and self._turns[0][0] <= now:
            _, seat, job = heapq.heappop(self._turns)
            for task in sorted(job.tasks, key=lambda task: task.is_waiting):
                self._advance(task, self._role(seat), now)
            self._batch.review(job)
            if job.unfinished:
                self._plan(seat, job, now)
            else:
                self._retire(job)
                self._seat(seat, now, now)

    def _role(self, seat: int) -> _Role:
        if seat < _VARIED_SEATS:
            return self._roles[seat % len(self._roles)]
        reasons = self._batch.quirks.queued_reasons
        return _Role(JobState.QUEUED, reasons[seat % len(reasons)])

    def _request(self, seat: int) -> Request:
        if seat >= _VARIED_SEATS:
            return self._random.choice(self._stock)
        # Each round of roles moves on by one, so that the user gets a job in most of them.
        is_mine = seat < _SHARED_SEATS and sum(divmod(seat, len(self._roles))) % 4 == 0
        return invent_request(self._random, self._batch.site, is_mine=is_mine)

    def _add_to_history(self, seat: int, ended_at: float) -> None:
        request = self._request(seat)
        ran = (request.time_limit or HOUR) * min(self._random.uniform(0.02, 1.1), 1)
        job = self._batch.submit(request, made_up_at=ended_at - ran - self._random.uniform(5, 900))
        if self._start(task := job.tasks[0], ended_at - ran):
            self._end(task, ended_at, JobOutcome.FAILED if seat == 0 else None)
        self._batch.cancel(task)
        self._retire(job)

    def _seat(self, seat: int, submitted_at: float, now: float) -> None:
        role = self._role(seat)
        plain = self._request(seat)
        request = self._fitted_to_role(plain, role, now)
        job = self._batch.submit(request, made_up_at=submitted_at)
        for dependency in job.waits_for:
            self._dependents.setdefault(dependency.number, []).append(job)
        if role.reason is None and submitted_at < now:
            for task in job.tasks:
                self._advance(task, role, self._random.uniform(submitted_at, now))
        elif role.reason and request is plain:
            job.tasks[0].pretext = (role.state, role.reason)
        self._batch.review(job)
        if role.state is JobState.RUNNING:
            self._newest_running = job
        self._plan(seat, job, now)

    def _fitted_to_role(self, request: Request, role: _Role, now: float) -> Request:
        """The request, changed so that it really has the role's reason to wait, where it can."""
        if role.is_array:
            indices = range(1, self._random.choice((8, 12, 20)) + 1)
            return replace(request, indices=indices, max_running=4, node_count=1, cpus_per_node=1)
        match role.reason:
            case ReasonCode.HELD:
                return replace(request, hold=True)
            case ReasonCode.START_TIME:
                return replace(request, start_after=int(now + 3 * self._pace))
            case ReasonCode.QUEUE_UNAVAILABLE:
                return replace(request, queue="paused", time_limit=HOUR)
            case ReasonCode.DEPENDENCY if role.state is JobState.BLOCKED and self._newest_failed:
                awaited = Dependency(self._newest_failed.number, DependencyCondition.SUCCEEDED)
                return replace(request, dependencies=(awaited,))
            case ReasonCode.DEPENDENCY if self._newest_running:
                awaited = Dependency(self._newest_running.number, DependencyCondition.FINISHED)
                return replace(request, dependencies=(awaited,))
        return request

    def _plan(self, seat: int, job: Job, now: float) -> None:
        role, first = self._role(seat), job.tasks[0]
        is_in_role = role.is_array or first.state is role.state
        due = now + (self._pace * self._random.uniform(0.1, 3) if is_in_role else self._random.uniform(3, 15))
        for task in job.tasks:
            if task.is_active and task.started_at and task.request.time_limit:
                due = min(due, max(task.started_at + task.request.time_limit, now + 1))
        heapq.heappush(self._turns, (due, seat, job))

    def _advance(self, task: Task, role: _Role, now: float) -> None:
        batch = self._batch
        if task.is_active:
            if task.state is JobState.SUSPENDED:
                task.state = JobState.RUNNING
            else:
                self._end(task, now)
        elif task.is_finished or (task.held and task.request.owner == batch.site.user):
            return
        elif task.state is JobState.BLOCKED or task.reason is ReasonCode.QUEUE_UNAVAILABLE:
            batch.cancel(task)
        else:
            batch.release(task)
            if not batch.obstacle(task) and self._start(task, now) and role.reason is None:
                task.state = role.state

    def _start(self, task: Task, at: float) -> bool:
        request = task.request
        candidates = self._random.sample(self._nodes, min(len(self._nodes), 16))
        nodes = sorted((node for node in candidates if node.has_room(request)), key=lambda node: (node.gpus, node.name))
        if len(nodes) < request.node_count:
            return False
        self._batch.start(task, nodes[: request.node_count], at)
        task.peak_memory = int((request.memory_per_node or GIB) * self._random.uniform(0.2, 0.9))
        steps = "".join(f"step {step:2}: residual {self._random.random() / 2**step:.3e}\n" for step in range(1, 21))
        self._write(task, f"{request.name} is made up, and so is this output.\n{steps}")
        return True

    def _end(self, task: Task, at: float, outcome: JobOutcome | None = None) -> None:
        quirks, ran = self._batch.quirks, at - (task.started_at or at)
        if outcome is None and task.request.time_limit and ran >= task.request.time_limit - 1:
            outcome = JobOutcome.TIMED_OUT
        elif outcome is None:
            outcome = JobOutcome.SUCCEEDED if self._random.random() < 0.7 else self._random.choice(quirks.failures)
        exit_code, signal = invent_exit(self._random, quirks, outcome)
        task.cpu_seconds = ran * task.request.cpus * self._random.uniform(0.5, 1)
        self._write(task, "converged\n" if exit_code == 0 else "stopped before it converged\n")
        self._batch.finish(task, outcome, at, exit_code=exit_code, signal=signal)
        if outcome is JobOutcome.FAILED:
            self._newest_failed = task.job

    def _retire(self, job: Job) -> None:
        for dependent in self._dependents.pop(job.number, ()):
            self._batch.review(dependent)
        self._history.append(job)
        if len(self._history) > MAX_HISTORY:
            oldest = self._history.popleft()
            del self._batch.jobs[oldest.number]
            self._dependents.pop(oldest.number, None)
            for path in filter(None, map(self._output, oldest.tasks)):
                path.unlink(missing_ok=True)

    def _output(self, task: Task) -> Path | None:
        has_output = task.started_at is not None and task.request.owner == self._batch.site.user
        return Path(self._launch(task).stdout) if has_output else None

    def _write(self, task: Task, text: str) -> None:
        if path := self._output(task):
            # A real job may have removed the folder.
            with suppress(OSError), path.open("a") as file:
                file.write(text)
