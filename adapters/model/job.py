"""The uniform view of a job. Times are seconds since the epoch, and what the scheduler did not give is None."""

from enum import Enum

from msgspec import Struct

from adapters.model.indices import Indices
from adapters.model.native import Record

INDEX_SLOT = "{}"
"""Stands for a task's index in the `native_id` of a range."""


class JobState(Enum):
    SUBMITTED = "SUBMITTED"
    QUEUED = "QUEUED"
    HELD = "HELD"
    BLOCKED = "BLOCKED"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETING = "COMPLETING"
    FINISHED = "FINISHED"
    UNKNOWN = "UNKNOWN"


class JobOutcome(Enum):
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMED_OUT = "TIMED_OUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NODE_FAILED = "NODE_FAILED"
    PREEMPTED = "PREEMPTED"
    UNKNOWN = "UNKNOWN"


class ReasonCode(Enum):
    RESOURCES = "RESOURCES"
    PRIORITY = "PRIORITY"
    DEPENDENCY = "DEPENDENCY"
    START_TIME = "START_TIME"
    HELD = "HELD"
    LIMIT = "LIMIT"
    QUEUE_UNAVAILABLE = "QUEUE_UNAVAILABLE"
    NODES_UNAVAILABLE = "NODES_UNAVAILABLE"
    RESERVATION = "RESERVATION"
    LICENSES = "LICENSES"
    ERROR = "ERROR"
    OTHER = "OTHER"


class OutputStream(Enum):
    STDOUT = "STDOUT"
    STDERR = "STDERR"


WAITING = (JobState.SUBMITTED, JobState.QUEUED, JobState.HELD, JobState.BLOCKED)
STARTED = (JobState.RUNNING, JobState.SUSPENDED)


class Reason(Struct, frozen=True, gc=False, cache_hash=True):
    code: ReasonCode
    explanation: str
    """Always our own words: everyone who sees the job reads it."""
    native_text: str | None = None
    """Other viewers get it only if `NativeSpec.is_fixed_reason`."""


class JobRun(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One time that a job ran, and what it held meanwhile. Each field means what `Job`'s of that name does."""

    submitted_at: float | None = None
    """The job's submit time as it stood during this run. Some schedulers reset it at a requeue."""
    started_at: float | None = None
    """None for a try that failed before the job could start."""
    finished_at: float | None = None
    elapsed_seconds: int | None = None
    native_state: str | None = None
    node_names: tuple[str, ...] | None = None
    cpus: int | None = None
    gpus: int | None = None
    node_count: int | None = None
    cpu_seconds: int | None = None


class Usage(Struct, frozen=True, gc=False):
    """Hours are summed over all runs. Ratios are of the last run."""

    cpu_hours: float | None
    gpu_hours: float | None
    node_hours: float | None
    idle_cpu_hours: float | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    time_efficiency: float | None
    gpu_utilization: float | None
    complete: bool = True


class TaskSummary(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a finished array's tasks add up to."""

    counts: tuple[tuple[JobState, JobOutcome | None, int], ...]
    usage: Usage | None
    wait_seconds: int | None
    restarts: int = 0


class Job(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One row of a scheduler's answer. The cluster layer builds arrays from rows of these kinds:

    | Row              | `native_id` | `array_id` | `array_index` | `array_indices` |
    | a plain job      | `12`        |            |               |                 |
    | a task           | `12_7`      | `12`       | 7             |                 |
    | a range of tasks | `12_{}`     | `12`       |               | 8 to 100        |
    | an array's own   | `12`        | `12`       |               | see below       |

    An array's own row is optional. Its `array_indices`, if given, are all the tasks that the array was made with.
    """

    number: str
    """The job number alone. All rows of an array, or of a heterogeneous job, share it."""
    native_id: str
    state: JobState
    alias: str | None = None
    """Another number that the scheduler takes for this row, such as a Slurm task's raw id."""

    marker: str | None = None
    """The marker that the gateway submitted it with. Empty if it has none; None if this source cannot tell."""

    name: str | None = None
    name_is_private: bool = False
    """The scheduler made the name from the command or script."""
    owner: str | None = None
    account: str | None = None
    queue: str | None = None
    queue_choices: tuple[str, ...] | None = None
    """Set where `queue` is not one name: it may start in any of these, or it is an array with tasks in each."""

    native_state: str | None = None
    reason: Reason | None = None
    outcome: JobOutcome | None = None
    exit_code: int | None = None
    exit_signal: int | None = None
    restart_count: int | None = None
    """Where a requeue resets `submitted_at`, this must then not be 0: the row would be taken for another job's."""

    submitted_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    expected_start_at: float | None = None
    time_limit_seconds: int | None = None
    time_unlimited: bool | None = None
    elapsed_seconds: int | None = None
    cpu_seconds: int | None = None
    gpu_utilization: float | None = None
    """From 0 to 1: the mean over its GPUs."""
    earlier_runs: tuple[JobRun, ...] = ()
    """Those that are known, oldest first. The row's own fields are of the present or last run, which is not here."""

    cpus: int | None = None
    gpus: int | None = None
    node_count: int | None = None
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None
    node_names: tuple[str, ...] | None = None

    submit_host: str | None = None
    work_dir: str | None = None
    stdout_pattern: str | None = None
    """The output path with the scheduler's placeholders still in it; see `Scheduler.expand_path`."""
    stderr_pattern: str | None = None
    depends_on: tuple[str, ...] | None = None
    """Native ids of the jobs that it still waits for."""

    array_id: str | None = None
    array_index: int | None = None
    array_indices: Indices | None = None
    array_numbering: Indices | None = None
    """On a range, with `Quirks.task_ids_hold_positions`: all the array's indices. None if they count from 0."""
    array_max_running: int | None = None

    record: Record | None = None

    # The cluster layer fills these in, and an adapter never does.
    cluster: str = ""
    observed_at: float = 0
    """The only time here that is by the gateway's clock, and not the cluster's."""
    clock_offset: float = 0
    """On a waiting job: how far the cluster's clock was ahead of the gateway's at `observed_at`."""
    tags: tuple[str, ...] = ()
    missing_since: float | None = None
    """When the queue first lacked it, by the cluster's clock."""
    accepted_at: float | None = None
    """Only on a job that the scheduler has not shown yet: it was submitted between `submitted_at` and this."""
    tasks: "tuple[Job, ...] | None" = None
    """On an array's parent: its task and range rows, which never overlap."""
    task_summary: TaskSummary | None = None
    """On a parent from the archive, whose `tasks` are left empty: a page of arrays could have millions."""

    @property
    def id(self) -> str:
        return f"{self.cluster}:{self.native_id}"

    @property
    def queues(self) -> tuple[str, ...] | None:
        return self.queue_choices or (None if self.queue is None else (self.queue,))

    @property
    def last_run(self) -> JobRun:
        """The run that the row's own fields describe."""
        return JobRun(
            submitted_at=self.submitted_at,
            started_at=self.started_at,
            finished_at=self.finished_at,
            elapsed_seconds=self.elapsed_seconds,
            native_state=self.native_state,
            node_names=self.node_names,
            cpus=self.cpus,
            gpus=self.gpus,
            node_count=self.node_count,
            cpu_seconds=self.cpu_seconds,
        )

    @property
    def runs(self) -> tuple[JobRun, ...] | None:
        """Each known run, oldest first. None for an array's parent, and for a job that may have run unrecorded."""
        if self.is_parent:
            return None
        runs = tuple(run for run in (*self.earlier_runs, self.last_run) if run.started_at is not None)
        has_never_run = self.state in WAITING or self.node_names == ()
        return runs if runs or (has_never_run and (self.restart_count or 0) <= len(self.earlier_runs)) else None

    def output_pattern(self, stream: OutputStream) -> str | None:
        return self.stdout_pattern if stream is OutputStream.STDOUT else self.stderr_pattern

    @property
    def is_parent(self) -> bool:
        return self.array_id == self.native_id

    @property
    def is_range(self) -> bool:
        return self.array_indices is not None and self.array_id != self.native_id


class JobRef(Struct, frozen=True, gc=False):
    """A native id, as a client spelt it, that has passed the scheduler's grammar."""

    text: str
    """Safe to hand to the scheduler's commands."""
    number: str
    """Without leading zeros."""
    index: int | None = None
    """Where a plain job's id looks like a task's, the ref also names the plain job whose `native_id` is `text`."""


class Quirks(Struct, frozen=True, kw_only=True):
    """Oddities of a scheduler that only the cluster layer can make up for, since it compares one read with another."""

    time_resolution_seconds: int = 1
    """The unit of the coarsest times that it prints."""
    lists_cancelled_array_as_plain_job: bool = False
    records_parts_as_one_job_at_first: bool = False
    """For a while, accounting has one row in the place of a heterogeneous job's parts."""
    records_first_host_only: bool = False
    """Accounting names only one of a parallel job's hosts."""
    task_ids_hold_positions: bool = False
    """A task's id, and so `JobRef.index`, holds its position in the array, from 0, and not its index."""
    requeued_job_runs_on: bool = False
    """A requeue asks the job to end, and the job is shown as running for as long as that takes."""


class Listing(Struct):
    """A scheduler's answer, in any order."""

    jobs: list[Job] = []
    """Where a number was used twice, or a job ran twice, only the newest."""
    unreadable: list[str | None] = []
    """One entry for each record that could not be read: its job number, if that much was legible."""
    earlier_jobs: list[Job] = []
    """For history: the finished jobs that `jobs` leaves out because their number was used again."""
    is_provisional: bool = False
    """For history: accounting may only seem empty, as when its file is missing. The window will be read again."""

    @classmethod
    def join(cls, parts: "list[Listing]") -> "Listing":
        jobs, unreadable = [job for part in parts for job in part.jobs], [n for part in parts for n in part.unreadable]
        is_provisional = any(part.is_provisional for part in parts)
        return cls(jobs, unreadable, [job for part in parts for job in part.earlier_jobs], is_provisional)
