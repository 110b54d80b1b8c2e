"""Starts and ends the jobs that really run."""

import time
from collections.abc import Callable, Mapping
from itertools import islice

from adapters.model.job import JobOutcome, JobState, ReasonCode
from gateway.demo.batch.job import Request, Task
from gateway.demo.batch.processes import Launch
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import Node

MAX_PROCESSES = 16


class Dispatcher:
    def __init__(self, batch: BatchQueue, launch: Callable[[Task], Launch], login: Mapping[str, str]) -> None:
        self._batch = batch
        self._launch = launch
        self._login = login

    def step(self) -> None:
        batch, now = self._batch, time.time()
        for task, outcome, code in batch.processes.reap():
            batch.finish(task, outcome, now, exit_code=code if code >= 0 else None, signal=-code if code < 0 else None)
        for task in batch.processes:
            limit = task.request.time_limit
            if limit and task.state is JobState.RUNNING and now >= (task.started_at or now) + limit:
                batch.stop(task, JobOutcome.TIMED_OUT, batch.quirks.limit_signal)
        too_large: set[tuple[int | None, ...]] = set()
        for job in list(batch.live.values()):
            batch.review(job)
            request = job.request
            size = request.node_count, request.cpus_per_node, request.gpus_per_node, request.memory_per_node
            for task in job.tasks:
                if len(batch.processes) >= MAX_PROCESSES or size in too_large:
                    break
                if task.is_waiting and not batch.obstacle(task):
                    if nodes := self._make_room(request):
                        self._run(task, nodes)
                    else:
                        too_large.add(size)

    def _make_room(self, request: Request) -> list[Node]:
        """Free nodes, or else nodes freed of made-up jobs: those never keep a real one waiting."""
        nodes, count = self._batch.site.nodes.values(), request.node_count
        chosen = list(islice((node for node in nodes if node.has_room(request)), count))
        if len(chosen) < count:
            chosen += [node for node in nodes if not node.has_room(request) and _could_have_room(node, request)]
        if len(chosen) < count:
            return []
        for node in chosen[:count]:
            for task in [task for task in node.tasks if task.job.made_up]:
                if not node.has_room(request):
                    self._batch.requeue(task)
        return chosen[:count]

    def _run(self, task: Task, nodes: list[Node]) -> None:
        batch = self._batch
        batch.start(task, nodes, time.time())
        try:
            batch.processes.spawn(task, self._launch(task), self._login)
        except (OSError, ValueError) as error:
            task.error = str(error)
            if batch.quirks.failed_start_blocks:
                task.pretext = (JobState.BLOCKED, ReasonCode.ERROR)
                batch.requeue(task)
                task.restarts -= 1
            else:
                batch.finish(task, JobOutcome.FAILED, time.time(), exit_code=1)


def _could_have_room(node: Node, request: Request) -> bool:
    emptied = Node(node.name, node.cpus, node.memory, node.gpus)
    for task in node.tasks:
        if not task.job.made_up:
            emptied.add(task)
    return node.in_service and emptied.has_room(request)
