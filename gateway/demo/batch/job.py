"""A job in the simulated queue. Times are seconds since the epoch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from adapters.model.job import WAITING, JobOutcome, JobState, ReasonCode
from adapters.model.spec import DependencyCondition


@dataclass(frozen=True, slots=True)
class Dependency:
    number: int
    when: DependencyCondition
    index: int | None = None
    """One task of an array, not all of it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What was asked for. The dialect fills in its scheduler's defaults."""

    name: str
    owner: str
    queue: str
    work_dir: str
    account: str | None = None
    comment: str | None = None
    script: bytes = b""
    environment: Mapping[str, str] = field(default_factory=dict)
    stdout: str | None = None
    """As it was given, placeholders and all. Only the dialect reads it."""
    stderr: str | None = None
    time_limit: int | None = None
    node_count: int = 1
    cpus_per_node: int = 1
    gpus_per_node: int = 0
    memory_per_node: int | None = None
    """In bytes."""
    hold: bool = False
    rerunnable: bool = True
    start_after: float | None = None
    indices: Sequence[int] | None = None
    """Ascending. Set for an array."""
    max_running: int | None = None
    dependencies: tuple[Dependency, ...] = ()
    cancel_if_never_met: bool = False
    own: Mapping[str, Any] = field(default_factory=dict)
    """The dialect's own data. Empty on a made-up job."""

    @property
    def cpus(self) -> int:
        return self.node_count * self.cpus_per_node

    @property
    def gpus(self) -> int:
        return self.node_count * self.gpus_per_node


@dataclass(slots=True, eq=False, repr=False)
class Task:
    """What waits, runs and ends: a plain job has one, and an array has one for each index."""

    job: "Job"
    request: Request
    index: int | None
    serial: int
    """The job's number, or with `Quirks.tasks_take_numbers` a number of its own."""
    state: JobState = JobState.QUEUED
    reason: ReasonCode | None = None
    """Set exactly while it waits."""
    held: bool = False
    """A running task may have a hold too, which counts if it is requeued."""
    pretext: tuple[JobState, ReasonCode] | None = None
    """A state and a reason that keep it waiting, whatever its request allows: a made-up one, or an error."""
    error: str | None = None
    """Why it could not be started."""
    started_at: float | None = None
    finished_at: float | None = None
    nodes: tuple[str, ...] = ()
    outcome: JobOutcome | None = None
    exit_code: int | None = None
    """One that ran and ended has an exit code or a signal, never both."""
    signal: int | None = None
    restarts: int = 0
    earlier_runs: tuple["Task", ...] = ()
    """The task as it was at the end of each run that was requeued, oldest first."""
    shown_as_ended_until: float = 0
    """For a scheduler that lists a requeued task as ended for a moment."""
    cpu_seconds: float = 0
    peak_memory: int = 0
    texts: dict[Hashable, str] | None = None
    """What `cached` has rendered. Whoever changes the task sets it to None."""

    @property
    def number(self) -> int:
        return self.job.number

    @property
    def is_waiting(self) -> bool:
        return self.state in WAITING

    @property
    def is_finished(self) -> bool:
        return self.state is JobState.FINISHED

    @property
    def is_active(self) -> bool:
        """It occupies nodes."""
        return self.started_at is not None and self.finished_at is None

    def elapsed(self, now: float) -> int:
        return 0 if self.started_at is None else max(int(self.finished_at or now) - int(self.started_at), 0)

    def cached(self, key: Hashable, render: Callable[["Task"], str]) -> str:
        """`render(self)`, kept until the task changes. An active task is rendered anew, since its clock runs."""
        if self.is_active:
            return render(self)
        if self.texts is None:
            self.texts = {}
        if key not in self.texts:
            self.texts[key] = render(self)
        return self.texts[key]


@dataclass(slots=True, eq=False, repr=False)
class Job:
    number: int
    request: Request
    submitted_at: float
    made_up: bool = False
    """It goes through the motions, and runs nothing."""
    tasks: list[Task] = field(default_factory=list)
    """In order of index."""
    waits_for: tuple[Dependency, ...] = ()
    """The dependencies that are not met yet."""
    active: int = 0
    unfinished: int = 0
    finished_at: float | None = None
    """When its last task finished."""

    @property
    def is_array(self) -> bool:
        return self.request.indices is not None

    def task(self, index: int | None) -> Task | None:
        indices = self.request.indices
        if indices is None or index is None:
            return self.tasks[0] if indices is None and index is None else None
        return self.tasks[indices.index(index)] if index in indices else None
