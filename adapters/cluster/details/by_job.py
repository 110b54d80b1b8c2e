"""Caches one kind of answer about jobs, and asks for many jobs in one read."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from adapters.cluster.concurrency.batchers import CommandBatcher
from adapters.cluster.concurrency.clock import Timed, timed
from adapters.cluster.concurrency.lanes import Lane
from adapters.cluster.concurrency.pauses import wait_while_growing
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemError

T = TypeVar("T")


Read = Callable[[Sequence[Job]], Awaitable[Mapping[str, T | Problem]]]
"""Answers by native id. A job that is left out has no such thing."""


@dataclass(frozen=True, slots=True)
class _Asked:
    identity: Hashable
    """Differs for two jobs with one number, and for one job once it has moved on."""
    job: Job = field(compare=False)

    @classmethod
    def of(cls, job: Job) -> "_Asked":
        return cls((job.native_id, job.owner, job.submitted_at, job.started_at, job.state, job.reason, job.queue), job)


class _PatientBatcher(CommandBatcher[_Asked, T]):
    """A list's rows ask one after another, between the executor's pauses, so a batch stays open while it grows."""

    async def _run(self, batch: dict[_Asked, None]) -> T:
        await wait_while_growing(batch, self._most)
        return await super()._run(batch)


class ByJob(Generic[T]):
    def __init__(
        self, read: Read[T], fetcher: JobFetcher, max_age: float, most: int, lane: Lane | None = None, asker: str = ""
    ) -> None:
        """`most` is how many jobs go into one read, which is what a request's budget counts.

        All details that one `asker` wants share their turns in `lane`. Otherwise an admin's list would take a turn for
        each of its jobs' owners before a look-up got one.
        """
        self._read = read
        self._fetcher = fetcher
        self._max_age = max_age
        self._most = most
        self._known: dict[_Asked, Timed[T | Problem | None]] = {}
        self._batcher = _PatientBatcher(self._load, fetcher.tasks, most, lane, (ByJob, asker))

    async def get(self, job: Job) -> Timed[T | None]:
        (answer,) = await self.get_all([job])
        return answer

    async def get_all(self, jobs: Sequence[Job]) -> list[Timed[T | None]]:
        answers: list[Timed[T | None]] = []
        for start in range(0, len(jobs), self._most):
            known = {asked: self._fresh(asked) for asked in map(_Asked.of, jobs[start : start + self._most])}
            missing = [asked for asked, answer in known.items() if answer is None]
            read = await self._batcher.ask(missing) if missing else {}
            for answer in (each or read[asked] for asked, each in known.items()):
                if isinstance(answer.value, Problem):
                    raise ProblemError(answer.value)
                answers.append(Timed(answer.value, answer.time))
        return answers

    def _fresh(self, asked: _Asked) -> Timed[T | Problem | None] | None:
        known = self._known.get(asked)
        return known if known and self._fetcher.clock.monotonic() - known.time.ended < self._max_age else None

    async def _load(self, batch: list[_Asked]) -> dict[_Asked, Timed[T | Problem | None]]:
        # The read that ran while this one waited may have had some of these jobs.
        answers = {asked: known for asked in batch if (known := self._fresh(asked))}
        while missing := {asked.job.native_id: asked for asked in batch if asked not in answers}:
            # Two jobs with one id take a read each.
            jobs = [asked.job for asked in missing.values()]
            read = await timed(self._fetcher.logged(self._read(jobs)), self._fetcher.clock)
            self._known = {asked: known for asked, known in self._known.items() if self._fresh(asked)}
            for native_id, asked in missing.items():
                answers[asked] = self._known[asked] = Timed(read.value.get(native_id), read.time)
        return answers
