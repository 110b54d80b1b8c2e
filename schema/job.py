"""The uniform view of a job."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import strawberry

from adapters.cluster.fleet import BY_ID, Filter, Page, PageRequest, over_tasks, task_count, task_counts
from adapters.model import job as model
from adapters.model.job import JobOutcome, JobState, OutputStream, ReasonCode
from adapters.model.problem import bad_input, over_limit
from adapters.model.spec import JobAction
from adapters.model.usage import usage_of, wait_seconds
from adapters.model.viewer import Scope
from adapters.schedulers.registry import SCHEDULERS
from schema import details
from schema.attributes import Attribute, Names, attributes
from schema.cluster import Cluster
from schema.context import Context, Info
from schema.declare import Read, about, plain, resolved
from schema.files import finding
from schema.limits import DEFAULT_OUTPUT_LIMIT, MAX_OUTPUT_LIMIT
from schema.lists.filters import JobFilter, JobOrder, filter_of, order_of
from schema.native import NativeJob
from schema.node import Node
from schema.scalars import BigInt, DateTime
from schema.usage import JobRun, JobUsage, over_runs

if TYPE_CHECKING:
    from schema.files.job_file import JobFile
    from schema.lists.pages import JobConnection

T = TypeVar("T")
_Connection = Annotated["JobConnection", strawberry.lazy("schema.lists.pages")]
_File = Annotated["JobFile", strawberry.lazy("schema.files.job_file")]
Root = strawberry.Parent[model.Job]
First = Annotated[int, about("The page's size: at most 10,000.")]
After = Annotated[str | None, about("The `endCursor` of the page before.")]
OutputLimit = Annotated[int, about(f"How many bytes: at most {MAX_OUTPUT_LIMIT:,}.")]
Stream = Annotated[OutputStream, about("Which file.")]

_FAILURES = tuple(each for each in JobOutcome if each is not JobOutcome.SUCCEEDED)


def _path(stream: OutputStream) -> Read:
    return lambda job, context: context.fleet.output_path(context.viewer, job, stream)


def check_output_bounds(offset: int | None, limit: int) -> None:
    if offset is not None and offset < 0:
        raise bad_input("offset", "`offset` cannot be negative. Leave it out for the end of the file.")
    if limit < 0:
        raise bad_input("limit", "`limit` cannot be negative.")
    if limit > MAX_OUTPUT_LIMIT:
        raise over_limit(f"`limit` is at most {MAX_OUTPUT_LIMIT:,} bytes. Read on from `nextOffset`.", "limit")


def _of_array(what: Hashable, parent: model.Job) -> Hashable:
    """The key of work on all of an array's tasks. A request does it once, however many of its rows lead there."""
    return what, parent.cluster, parent.native_id, id(parent.task_summary or parent.tasks)


async def _with_all_tasks(parent: model.Job, context: Context) -> model.Job:
    find = partial(context.fleet.with_all_tasks, context.viewer, parent)
    return await context.shared(_of_array("all tasks", parent), find)


def _among(members: Iterable[T], given: list[T], filtered: tuple[T, ...] | None) -> tuple[T, ...]:
    return tuple(each for each in members if each in given and (filtered is None or each in filtered))


async def _task_page(job: model.Job, context: Context, wanted: Filter, request: PageRequest) -> Page:
    if job.task_summary:
        return await context.fleet.archived_tasks(context.viewer, job, wanted, request, context.request_id)
    parent = await _with_all_tasks(job, context)
    select = partial(context.fleet.matching_tasks, context.viewer, parent, wanted, request.order)
    selection = await context.shared(_of_array((wanted, request.order), job), select)
    return await context.fleet.task_page(context.viewer, parent, selection, request)


async def _array_failure(parent: model.Job, context: Context) -> str | None:
    failed = await _task_page(parent, context, Filter(outcomes=_FAILURES), PageRequest.checked(BY_ID, 1, None))
    reader = context.fleet.details(parent)
    if not failed.nodes:
        return await reader.failure(context.viewer, parent)
    tally = await over_tasks(await _with_all_tasks(parent, context), task_counts)
    return await reader.array_failure(context.viewer, failed.nodes[0], tally)


def _allowed_actions(job: model.Job, context: Context) -> list[JobAction]:
    if not job.tasks:
        return context.fleet.allowed_actions(context.viewer, job)
    if (key := _of_array("actions", job)) not in context.outcomes:
        context.outcomes[key] = context.fleet.allowed_actions(context.viewer, job), job
    actions: list[JobAction] = context.outcomes[key][0]
    return actions


@strawberry.type(description="Why a job is not running.")
class Reason:
    code: ReasonCode = plain("The same on every scheduler.")
    native_text: str | None = plain(
        "The scheduler's own words, such as `QOSMaxJobsPerUserLimit`. Of another user's job, only a fixed word and "
        "never free text."
    )
    explanation: str = plain("One plain sentence for the job's owner.")


@strawberry.type(description="Part of an output file.")
class OutputChunk:
    text: str = plain("Bytes that are not UTF-8 are replaced; a character is never cut in two.")
    offset: BigInt = plain("Where in the file `text` begins, in bytes.")
    next_offset: BigInt = plain("The `offset` at which to read on.")
    file_size: BigInt = plain("The file's size in bytes when it was read.")


@strawberry.type(description="How many of an array's tasks stand alike.")
class TaskCount:
    state: JobState = plain("Their state.")
    outcome: JobOutcome | None = plain("Their outcome, if they have finished.")
    count: int = plain("How many they are.")


@strawberry.type(
    description="An array's tasks. Its parent has the state of its most active task (RUNNING, COMPLETING, SUSPENDED, "
    "UNKNOWN, BLOCKED, QUEUED, HELD, SUBMITTED, FINISHED, in that order). It has SUCCEEDED only if every task has; "
    "otherwise its outcome is that of the first task that did not."
)
class JobArray:
    max_running: int | None = plain("How many tasks may run at once.", lambda job, _: job.array_max_running)

    @resolved("How many tasks it has.", returns=int | None)
    @staticmethod
    def task_count(job: Root, info: Info) -> Any:
        async def count() -> int | None:
            parent = job if job.array_indices else await _with_all_tasks(job, info.context)
            return await over_tasks(parent, task_count) or None

        return info.context.once(_of_array("task count", job), count)

    @resolved(
        "Finished tasks are counted too, as far as the queue or accounting knows them.", returns=list[TaskCount] | None
    )
    @staticmethod
    def counts(job: Root, info: Info) -> Any:
        async def count() -> list[TaskCount]:
            found = await over_tasks(await _with_all_tasks(job, info.context), task_counts)
            ordered = sorted(found, key=lambda key: (list(JobState).index(key[0]), [None, *JobOutcome].index(key[1])))
            return [TaskCount(state=state, outcome=outcome, count=found[state, outcome]) for state, outcome in ordered]

        return info.context.once(_of_array("counts", job), count)

    @resolved("Its tasks, by default in order of index.", returns=_Connection | None)
    @staticmethod
    def tasks(
        job: Root,
        info: Info,
        states: Annotated[list[JobState] | None, about("Only tasks in one of these states.")] = None,
        outcomes: Annotated[list[JobOutcome] | None, about("Only tasks with one of these outcomes.")] = None,
        first: First = 100,
        after: After = None,
        filter: Annotated[JobFilter | None, about("Only tasks that match this too.")] = None,
        order_by: Annotated[JobOrder | None, about("By default, in order of index.")] = None,
    ) -> Any:
        context = info.context
        wanted, order = filter_of(filter, context), order_of(order_by, context) if order_by else BY_ID
        if states is not None:
            wanted = replace(wanted, states=_among(JobState, states, wanted.states))
        if outcomes is not None:
            wanted = replace(wanted, outcomes=_among(JobOutcome, outcomes, wanted.outcomes))

        async def page() -> Page:
            return await _task_page(job, context, wanted, PageRequest.checked(order, first, after))

        return context.once(_of_array((wanted, order, first, after), job), page)


@strawberry.type(description="A job, an array or a task, with the same meaning on every scheduler.")
class Job(Node):
    id: strawberry.ID = plain(
        "`CLUSTER:NATIVE_ID`, such as `owens:1234_7`: a stable format that clients may build. Shorter spellings that "
        "the scheduler takes are accepted. Where a scheduler has used a number again, the id names the newest job."
    )
    native_id: str = plain(
        "A job, an array's parent, a task. Slurm: `12`, `12`, `12_7` (a heterogeneous part: `12+1`). Grid Engine: "
        "`12`, `12`, `12.7`. PBS and Torque: `12.server`, `12[].server`, `12[7].server`. LSF: `12`, `12`, `12[7]`. "
        "HTCondor: `12.0`, `12`, `12.7`, where 7 is the task's position from 0, and not its index."
    )
    cluster: Cluster = plain("Where it was submitted.", lambda job, context: context.fleet.info[job.cluster])
    name: str | None = plain("Its name. Hidden from other users where the scheduler made it from the command.")
    owner: str | None = plain("The Unix account that it runs as.")
    account: str | None = plain("The account or project that it is charged to.")
    queue: str | None = plain("Its queue or partition, in the scheduler's words. To compare names, use `queues`.")
    queues: list[str] | None = plain(
        "Each queue that it may start in, or the one that it started in. `JobFilter.queues` matches any of them."
    )
    tags: list[str] = plain("As given to `submitJob`. Kept by the gateway.")

    state: JobState = plain("Where it is in its life.")
    native_state: str | None = plain("The scheduler's own word: PENDING, Eqw, T, PSUSP.")
    reason: Reason | None = plain("Why the job is not running. Null once it runs.")
    outcome: JobOutcome | None = plain("Set exactly when the state is FINISHED.")
    exit_code: int | None = plain("What its script exited with.")
    exit_signal: int | None = plain("The number of the signal that ended it.")
    restart_count: int | None = plain("How many times it has been put back in the queue.")

    submitted_at: DateTime | None = plain("When the scheduler took it.")
    started_at: DateTime | None = plain("When it really started. An estimate goes to `expectedStartAt`.")
    finished_at: DateTime | None = plain("When it really ended, never a projection.")
    expected_start_at: DateTime | None = plain("The scheduler's estimate of its start.")
    time_limit_seconds: int | None = plain("How long it may run.")
    time_unlimited: bool | None = plain("True if it may run for any time.")
    elapsed_seconds: int | None = plain("How long it has run, as of `observedAt`.")
    cpu_seconds: BigInt | None = plain("The CPU time that it has used, in its last run.")
    runs: list[JobRun] | None = plain(
        "Each time that it ran, oldest first: a requeued or preempted job has several. Null for an array's parent."
    )

    cpus: int | None = plain(
        "For the whole job: allocated once it has started, requested until then. For an array's parent, the sum over "
        "its running tasks, or one task's request if none runs."
    )
    gpus: int | None = plain("For the whole job, as `cpus` is.")
    node_count: int | None = plain("For the whole job, as `cpus` is.")
    memory_bytes: BigInt | None = plain("For the whole job, as `cpus` is.")
    peak_memory_bytes: BigInt | None = plain("The most memory that it was seen to use.")
    node_names: list[str] | None = plain("Host names, each once, with ranges written out. Empty until it starts.")

    submit_host: str | None = plain("The host that it was submitted from.")
    work_dir: str | None = plain("The folder that it starts in.")
    stdout_path: str | None = plain(
        "Absolute, with the scheduler's placeholders filled in. Null while one cannot be, and for an old job whose "
        "path accounting does not keep and the gateway never saw.",
        _path(OutputStream.STDOUT),
    )
    stderr_path: str | None = plain("As `stdoutPath`, for standard error.", _path(OutputStream.STDERR))

    depends_on: list[strawberry.ID] | None = plain(
        "Ids of the jobs that it still waits for.",
        lambda job, _: job.depends_on and [f"{job.cluster}:{each}" for each in job.depends_on],
    )
    array: JobArray | None = plain("Set on the parent of an array.", lambda job, _: None if job.tasks is None else job)
    array_index: int | None = plain("Set on a task of an array.")

    waiting: details.Waiting | None = plain("Where it stands in line. Null unless it is QUEUED.", details.waiting)

    record: NativeJob | None = plain(
        "The scheduler's own record, typed. Null only where the gateway alone knows the job.", name="native"
    )
    allowed_actions: list[JobAction] = plain(
        "What the viewer could do to it now: for drawing buttons.", _allowed_actions
    )
    observed_at: DateTime = plain("When the scheduler said this.")

    @staticmethod
    def is_type_of(value: object, _info: object) -> bool:
        return isinstance(value, model.Job)

    @resolved(
        "Part of the output file: its last `limit` bytes, or `limit` bytes from `offset`. Null until the file exists.",
        returns=OutputChunk | None,
    )
    @staticmethod
    async def output(
        job: Root,
        info: Info,
        stream: Stream = OutputStream.STDOUT,
        offset: Annotated[BigInt | None, about("Where to begin, in bytes. Left out, the file's end is read.")] = None,
        limit: OutputLimit = DEFAULT_OUTPUT_LIMIT,
    ) -> Any:
        context = info.context
        context.viewer.require(Scope.READ)
        check_output_bounds(offset, limit)
        context.budget.spend_output(limit)
        return await context.fleet.output(context.viewer, job, stream, offset, limit)

    @resolved(
        "For its owner, with WRITE: what one folder under `workDir` holds, in order of name. Null if there is no such "
        "folder. A page of fewer than `first` is the last.",
        returns=list[_File] | None,
    )
    @staticmethod
    def files(
        job: Root,
        info: Info,
        path: Annotated[str, about("The folder, from `workDir`.")] = ".",
        first: First = 1000,
        after: Annotated[str | None, about("The last `path` of the page before.")] = None,
    ) -> Any:
        return finding.in_folder(job, info.context, path, first, after)

    @resolved("For its owner, with WRITE: one file or folder. Null if it does not exist.", returns=_File | None)
    @staticmethod
    def file(job: Root, info: Info, path: Annotated[str, about("From `workDir`.")]) -> Any:
        return finding.at_path(job, info.context, path)

    @resolved(
        "The steps of its last run, running and ended, where the scheduler has steps. Null for an array's parent.",
        returns=list[details.JobStep] | None,
    )
    @staticmethod
    def steps(job: Root, info: Info) -> Any:
        return details.steps(job, info.context)

    @resolved(
        "For its owner and ADMIN: what it has used so far. Null unless it runs. For an array's parent, over its "
        "running tasks.",
        returns=details.LiveUsage | None,
    )
    @staticmethod
    def live_usage(job: Root, info: Info) -> Any:
        return details.live_usage(job, info.context)

    @resolved(
        "For its owner and ADMIN: the script as it was submitted, never the gateway's wrapper.", returns=str | None
    )
    @staticmethod
    def script(job: Root, info: Info) -> Any:
        return info.context.fleet.details(job).script(info.context.viewer, job)

    @resolved(
        "For its owner, READ_OUTPUT and ADMIN, if it did not succeed: one or two plain sentences on why, from evidence "
        "only. Null where there is none. For people to read: the wording may change.",
        returns=str | None,
    )
    @staticmethod
    def failure(job: Root, info: Info) -> Any:
        context = info.context
        if job.outcome not in _FAILURES or not context.fleet.details(job).sees_failure(context.viewer, job):
            return None
        if job.tasks is None:
            return context.fleet.details(job).failure(context.viewer, job)
        return context.once(_of_array("failure", job), partial(_array_failure, job, context))

    @resolved(
        "From its submission to its first start; for a waiting job, so far. Null if its first run is not known.",
        returns=int | None,
    )
    @staticmethod
    def wait_seconds(job: Root, info: Info) -> Any:
        return over_runs(wait_seconds, job, info.context)

    @resolved(
        "What it held and used. Null until it has started. It costs no command. For an array's parent, over its tasks.",
        returns=JobUsage | None,
    )
    @staticmethod
    def usage(job: Root, info: Info) -> Any:
        return over_runs(usage_of, job, info.context)

    @resolved("For a task, its array's parent.", returns="Job | None")
    @staticmethod
    def parent(job: Root, info: Info) -> Any:
        if job.array_index is None:
            return None
        context, number = info.context, (job.cluster, job.array_id)

        async def find() -> model.Job | None:
            array = await context.shared(("array", number), partial(context.fleet.newest_array, context.viewer, job))
            return array if array and context.fleet.is_part_of(job, array) else None

        # Finished tasks with one number may be of different arrays.
        return context.once(("parent", number, job.owner, job.marker, job.finished_at and job.submitted_at), find)

    @resolved(
        "All that the scheduler said, whether or not `native` has a field for it: one view fits every "
        "scheduler. What the scheduler left unset is left out."
    )
    @staticmethod
    def attributes(job: Root, info: Info, names: Names = None) -> list[Attribute] | None:
        if (record := job.record) is None:
            return None
        entries = SCHEDULERS[record.scheduler].native.open(record).entries()
        return attributes(entries, names, info.context.fleet.info[job.cluster].labels, record.scheduler)
