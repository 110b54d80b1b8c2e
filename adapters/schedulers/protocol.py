"""The contract between a scheduler's adapter and the cluster layer. docs/schedulers/adding.md is the guide to it.

An adapter knows commands and their output, and nothing of SSH, caching or permissions. The cluster layer assumes:

- An adapter raises ProblemError when it could not ask, and never answers such a failure with an empty listing. Any
  other exception is reported as INTERNAL. A record that it cannot read goes into `Listing.unreadable`.
- `Job.number` is a decimal integer without leading zeros, and names one job at a time. It may be used again later.
- An array's rows share its number, and have integer indices. The cluster layer builds the parent from them.
- A native id has no colon and at most 300 characters, and `parse_id` takes each one that the adapter gives out.
- `Job.owner` is the name that `id -un` prints on the cluster. Every permission rests on it.
- Times are seconds since the epoch by the cluster's clock, whatever the gateway's time zone.
- The rows of a listing are the cluster layer's to keep and to write on.
- Async methods run concurrently, may be cancelled at any await, and parse large output off the event loop. The others
  do no I/O, may run in a thread, and must work before the first `probe`.

A member that is added to `Scheduler` needs a default, since outside plug-ins subclass it.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from adapters.model.command import Reply, Stream
from adapters.model.details import Consumption, FailureClues, Priority, ReachedLimit, Step
from adapters.model.inventory import Account, Allocation, ComputeNode, License, Queue, Reservation
from adapters.model.job import STARTED, WAITING, Job, JobRef, JobState, Listing, OutputStream, Quirks
from adapters.model.limits import JobRequest, Limits, SubmitTarget
from adapters.model.native import NativeSpec
from adapters.model.problem import Problem, ProblemError
from adapters.model.settings import Table
from adapters.model.spec import Action, JobAction, JobSpec, Target
from adapters.schedulers.capability import Capability as Capability
from adapters.schedulers.mask import RecordingRules


class Run(Protocol):
    """Runs a command on the cluster, with the site's paths and the adapter's variables, under the cluster's deadline.

    It raises ProblemError when no reply came, and when the command is not installed (COMMAND_FAILED, exit code 127).
    """

    async def __call__(
        self, *argv: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, stream: Stream | None = None
    ) -> Reply: ...

    def path(self, command: str) -> str:
        """How to name a scheduler's command inside a script that is given to `/bin/sh`."""


@dataclass(frozen=True, slots=True)
class Site:
    """What asking the scheduler about itself showed."""

    version: str | None
    capabilities: frozenset[Capability]
    hides_other_jobs: bool = False
    """The user who asked is not shown other people's jobs."""
    keeps_ended_seconds: float = 0
    """A job is among `recent_jobs` from its submission until this long after its end. 0 promises nothing."""
    records_cancels: bool = False
    """A job that is cancelled while it runs is recorded as cancelled, whatever its script then exits with."""
    stores_scripts: bool = False
    """Accounting keeps scripts, and `stored_scripts` reads them."""
    shows_jobs_to_all: bool = False
    """Every user is shown other people's jobs, and not only the one who asked, who may be an operator."""
    name: str | None = None
    """What the cluster calls itself, on any of its hosts. The archive tells one cluster from another by it."""


@dataclass(frozen=True, slots=True)
class SubmitPlan:
    """The submit command. The cluster layer runs it at most once, in `work_dir`, with `script` on its stdin.

    It gets `env` and not the adapter's `environment`, since a job may inherit whatever its submit command had.
    """

    argv: tuple[str, ...]
    script: bytes
    env: Mapping[str, str] = field(default_factory=dict)
    stdout_pattern: str | None = None
    """Where the output will go, if that is certain. It is stored for when the scheduler has forgotten the job."""
    stderr_pattern: str | None = None
    launcher: tuple[str, ...] = ()
    """A command that gets `script` on its stdin and `argv` as further arguments, and runs that. It is for a scheduler
    that needs the script in a file, and is not part of a preview."""
    default_work_dir: str | None = None
    """Where the job will start if `work_dir_is_default`, or None if that cannot be told. It is stored too."""


@dataclass(frozen=True, slots=True)
class SubmitReply:
    """What the submit command's reply means. It has either an id or a problem."""

    native_id: str | None = None
    """For an array, its parent's."""
    problem: Problem | None = None
    may_exist: bool = False
    """With a problem: the scheduler may have taken the job all the same. False only if it clearly refused."""
    refusal: Problem | None = None
    """With `may_exist`: the problem to report once a search has ruled a job out. None if one may still appear."""
    printed_ids: tuple[str, ...] = ()
    """With `may_exist`: what looks like a job's id in the output of a command that failed."""
    messages: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer of a scheduler's test mode."""

    problem: Problem | None = None
    expected_start_at: float | None = None


class Scheduler(ABC):
    """One instance serves one user's session on one cluster, and may cache what it learns. It is probed first."""

    kind: ClassVar[str]
    """Its name in the settings, in its records and in its entry point: lower-case letters and digits."""
    title: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    """Other names that the settings take for `kind`, also in lower-case letters and digits."""
    enum_value: ClassVar[str | None] = None
    """Its value in the GraphQL enum `Scheduler`. By default, `kind` in capitals."""
    rank: ClassVar[int] = 100
    """Its place in detection and in the schema. Lower comes first, and ties go by `kind`."""
    service_users: ClassVar[tuple[str, ...]] = ()
    """The Unix users of its daemons, which the gateway never acts as."""
    native: ClassVar[NativeSpec]
    options_table: ClassVar[type[Table]] = Table
    """The model of `[clusters.NAME.KIND]`. Every key has a default."""
    commands: ClassVar[tuple[str, ...]]
    """Every command of the scheduler that it may run."""
    environment: ClassVar[Mapping[str, str]] = {}
    """Variables that are set for every command but the submit command."""
    unset: ClassVar[tuple[str, ...]] = ()
    """Variables that would change what the commands do; see `Command.unset`."""
    submit_unset: ClassVar[tuple[str, ...]] = ()
    """Those of `unset` that would spoil the submit command's reply. It runs without them, and so does the job."""
    has_repeatable_reads: ClassVar[bool] = False
    """The commands of its reading methods may run twice. Each then saves a round trip, and may be compressed."""
    array_option: ClassVar[str] = "(?!)"
    """A regular expression for an argument of the submit command that sets an array's indices, if any."""
    unindented_directive: ClassVar[str | None] = None
    """The prefix of its directives, if the submit command ignores one that is indented."""
    limit_refusal: ClassVar[str] = "(?!)"
    """A regular expression for its words on refusing a job for a limit. The cluster layer then adds which limit."""
    time_limit_step_seconds: ClassVar[int] = 1
    """A time limit is rounded up to a multiple of this."""
    ignores_account_case: ClassVar[bool] = False
    whole_array_actions: ClassVar[tuple[JobAction, ...]] = ()
    """What it can do to an array, but not to one of its tasks. `act` refuses these for a task."""
    alternatives: ClassVar[Mapping[JobAction, str]] = {}
    """For an action whose capability it lacks: a sentence on what to do instead, which ends the refusal."""
    has_own_accounting: ClassVar[bool] = True
    """False where `history` shows only the finished jobs that the queue still keeps."""
    history_scans_all: ClassVar[bool] = False
    """True where each call of `history` reads a whole file, whatever its window. Windows are then made wide."""
    ranks_jobs: ClassVar[bool] = False
    """Its commands show the order in which it considers waiting jobs, and `priorities` gives it."""
    lists_live_usage: ClassVar[bool] = True
    """With the capability LIVE_USAGE: a running job's row has its usage, so `live_usage` is never called."""
    quirks: ClassVar[Quirks] = Quirks()
    id_examples: ClassVar[str]
    """For the message about an id that is not one, such as `12 or 12_7`."""
    history_remedy: ClassVar[str] = "switch it on"
    """For `hpcql check`, where the capability HISTORY is missing. It completes the sentence "The site can …"."""
    recording: ClassVar[RecordingRules] = RecordingRules()
    """What `hpcql check --record` may keep of its replies."""

    def __init__(self, options: Table) -> None:
        self.options = options
        self.now: Callable[[], float] = lambda: time.time()
        """The time to compare with a job's times. The cluster layer sets it to the cluster's own clock."""

    # ------------------------------------------------------------ reading

    @abstractmethod
    async def detect(self, run: Run) -> bool:
        """Whether this scheduler's own commands, not a look-alike, are installed. Works with its server down."""

    @abstractmethod
    async def probe(self, run: Run, user: str) -> Site:
        """Asks the server what it is and can do. Called again now and then; raises while the server is down."""

    async def read_clock(self, run: Run) -> tuple[float, float] | None:
        """The least and the most that the cluster's time was while this ran, or None if it does not say."""
        try:
            reply = await run("date", "+%s.%N")
        except ProblemError as error:
            if error.problem.exit_code in (126, 127):
                return None
            raise
        # Only some versions of date know %N.
        match = re.match(r"\d{9,10}\b(\.\d+)?", reply.text, re.ASCII)
        return (float(match[0]), float(match[0]) + (0 if match[1] else 1)) if match else None

    @abstractmethod
    def parse_id(self, text: str) -> JobRef | None:
        """None unless the text is one job's, array's or task's id. It is a client's text, and its only check."""

    def names(self, ref: JobRef, job: Job) -> bool:
        """Whether `ref` names this row, which has its number and index. For ids with a server suffix or a part."""
        return True

    def task_id_template(self, array_id: str) -> str:
        """The native id of this array's tasks, with INDEX_SLOT for the index. Needed only if it has arrays."""
        raise NotImplementedError

    @abstractmethod
    async def list_jobs(self, run: Run) -> Listing:
        """Everyone's jobs in the queue, with any finished ones that come at no extra cost."""

    @abstractmethod
    async def find_jobs(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        """Every row in the queue for these numbers (all tasks, whatever the index), in a handful of commands.

        Up to 10,000 refs. Rows of other jobs may come too. A job left out is one that the scheduler said it lacks.
        """

    async def find_finished(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        """As `find_jobs`, from accounting. Called only with the capability HISTORY."""
        raise NotImplementedError

    async def history(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        """At least the jobs and tasks of these owners that finished in the window. Called only with HISTORY.

        Each comes with its `earlier_runs`, though they ended before the window. A run that another has followed is no
        finished job. Raises LIMIT_EXCEEDED for a window that the scheduler refuses as too wide.
        """
        raise NotImplementedError

    @abstractmethod
    def expand_path(self, pattern: str, job: Job) -> str | None:
        """The absolute path that a job's output pattern stands for, or None while a placeholder has no value."""

    def default_output_name(self, job: Job, stream: OutputStream) -> str | None:
        """The file's name where the output path turns out to be a folder, if the scheduler allows that."""
        return None

    # ------------------------------------------------------------ details of jobs
    # But for `priorities`, each gets up to 1,000 jobs or tasks, and answers by native id in a handful of commands. A
    # finished one may come from history: what the scheduler has under its number may then be another job's.

    async def priorities(self, run: Run, waiting: Sequence[Job]) -> Sequence[Sequence[Priority]]:
        """For each QUEUED row of a listing, its rank in each of its queues. Called only with `ranks_jobs`."""
        raise NotImplementedError

    async def reached_limits(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, ReachedLimit]:
        """For jobs whose reason is LIMIT."""
        return {}

    async def steps(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, list[Step]]:
        """The steps of each job's last run, oldest first. Called only with the capability STEPS."""
        return {}

    async def live_usage(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, Consumption | Problem]:
        """Runs as the owner of these running jobs, where that can be. Called only with the capability LIVE_USAGE."""
        return {}

    async def script(self, run: Run, job: Job) -> str | Problem | None:
        """From the queue, as the job's owner, and through `unwrap`. Called only with the capability SCRIPT."""
        return None

    async def stored_scripts(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, str]:
        """As `script`, from accounting. Called only with `Site.stores_scripts`."""
        return {}

    async def failure_clues(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, FailureClues]:
        """For finished jobs that did not succeed. Without clues, a failure is told from the job's row alone."""
        return {}

    # ------------------------------------------------------------ submitting

    @abstractmethod
    def submit_options(self) -> frozenset[str]:
        """The fields of SubmitJobInput that it honours, in camelCase, beyond cluster, script, key and tags."""

    @abstractmethod
    def plan_submit(self, spec: JobSpec, marker: str) -> SubmitPlan:
        """Raises BAD_INPUT or UNSUPPORTED, with `field`. It may be called several times for one job, or for none.

        `marker` is 32 hex digits to put on the job, for `find_marked` and `Job.marker`. JobSpec says what is checked.
        The values of `spec.environment` stay out of `argv`, which other users of the cluster can read.
        """

    @abstractmethod
    def read_submit_reply(self, reply: Reply) -> SubmitReply:
        """The reply may come from a receipt, after a restart or on another replica."""

    @abstractmethod
    async def find_marked(self, run: Run, marker: str, owner: str, since: float) -> str | None:
        """The native id of the job submitted with this marker, in the queue or accounting, if one can be found."""

    async def recent_jobs(self, run: Run, owner: str, since: float) -> Listing:
        """At least this owner's jobs that were submitted since then, with the finished ones that the queue keeps."""
        return await self.list_jobs(run)

    async def test_submit(self, run: Run, plan: SubmitPlan) -> Verdict:
        """The scheduler's own verdict, where it has a mode that submits nothing."""
        return Verdict()

    async def tidy(self, run: Run) -> None:  # noqa: B027
        """Removes what its launcher left on the cluster. Called now and then, as each user who has submitted since."""

    def job_request(self, spec: JobSpec) -> JobRequest:
        """What the job asks for, directives included, to compare with `submit_targets`. `plan_submit` has taken it."""
        return JobRequest.of(spec)

    # ------------------------------------------------------------ acting

    def allows(self, action: JobAction, job: Job) -> bool:
        """Whether the action can take effect on a plain job or a task in this state, if its owner asks."""
        match action:
            case JobAction.CANCEL:
                return job.state is not JobState.FINISHED
            case JobAction.HOLD:
                return job.state in (JobState.SUBMITTED, JobState.QUEUED)
            case JobAction.RELEASE:
                return job.state is JobState.HELD
            case JobAction.REQUEUE:
                return job.state in STARTED and self.why_not_requeued(job) is None
            case JobAction.SIGNAL:
                return job.state is JobState.RUNNING
            case JobAction.UPDATE:
                return job.state in WAITING

    def why_not_allowed(self, action: JobAction, job: Job) -> str | None:
        """Where `allows` says no and the job's state does not explain that: a sentence for its owner."""
        return self.why_not_requeued(job) if action is JobAction.REQUEUE and job.state in STARTED else None

    def why_not_requeued(self, job: Job) -> str | None:
        """Why this job cannot be requeued although it has started, as a sentence for its owner. None if it can."""
        return None

    @abstractmethod
    async def act(self, run: Run, action: Action, targets: Sequence[Target]) -> Mapping[str, Problem]:
        """Acts on up to 10,000 jobs in a handful of commands, and returns the refusals by `target.job.native_id`.

        The cluster layer has checked `allows` (for an array, on some task), and reads the jobs again afterwards to
        see the effect. Raises where the whole action failed or is invalid (`field` is then like `changes.name`).
        """

    # ------------------------------------------------------------ inventory

    @abstractmethod
    async def queues(self, run: Run) -> list[Queue]: ...

    @abstractmethod
    async def compute_nodes(self, run: Run) -> list[ComputeNode]:
        """Each node once, however many queues it is in."""

    async def accounts(self, run: Run, user: str) -> list[Account]:
        """What `user` may charge. Called only with the capability ACCOUNTS."""
        return []

    async def default_account(self, run: Run, user: str) -> str | None:
        """Empty if the user has none, and None if that is unknown. Called only with ACCOUNTS."""
        return None

    async def allocations(self, run: Run, user: str) -> Mapping[str, list[Allocation]]:
        """The budgets of each of the user's accounts for which they are known. Called only with ACCOUNTS."""
        return {}

    async def fair_shares(self, run: Run, user: str) -> Mapping[str, float]:
        """The user's standing in each account, from 0 to 1. Called only with FAIR_SHARE."""
        return {}

    async def queues_of_nodes(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, tuple[str, ...]]:
        """Each node's queues, where `compute_nodes` leaves them out because they take more commands to find."""
        return {}

    async def queue_limits(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, Limits]:
        """By the queue's name. `queues` and `nodes` are its own recent answers. Called only with LIMITS."""
        return {}

    async def submit_targets(
        self, run: Run, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> list[SubmitTarget]:
        """All that `user`, who may not be the one who runs the commands, may submit to. Called only with LIMITS."""
        raise NotImplementedError

    async def reservations(self, run: Run) -> list[Reservation]:
        """Called only with RESERVATIONS."""
        raise NotImplementedError

    async def licenses(self, run: Run) -> list[License] | None:
        """None where the scheduler has no notion of a licence."""
        return None
