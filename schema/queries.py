"""The root of queries."""

import math
from dataclasses import replace
from typing import Annotated, Any

import strawberry

from adapters.cluster.fleet import ArrayMode, Filter, IdResult, Page, PageRequest, Preview, Window, counted_work
from adapters.model import job as model
from adapters.model.problem import Problem, ProblemError, bad_input, not_found, over_limit
from adapters.model.units import DAY_SECONDS
from adapters.model.viewer import Scope
from schema.cluster import Cluster
from schema.context import Context, Info, selected_names
from schema.declare import about, plain, resolved
from schema.job import After, First, Job
from schema.lists.filters import JobFilter, JobOrder, filter_of, order_of
from schema.lists.pages import JobConnection
from schema.node import Node
from schema.results import JobResult, check_ids
from schema.scalars import DateTime
from schema.submitting import JobPreview, SubmitJobInput, SubmitJobPayload, input_of
from schema.webhooks.types import Webhook

ID_VALUES = 10
KEY_VALUES = 500
"""What the budget counts for looking up a job's id, and an idempotency key."""

MaxAge = Annotated[
    int | None,
    about(
        "How old an answer the client accepts: by default the cluster's `cache_seconds`, and never below its "
        "`min_refresh_seconds`. A large value gets the last good answer while a cluster is down."
    ),
]
Wanted = Annotated[JobFilter | None, about("Which jobs.")]
OrderBy = Annotated[JobOrder | None, about("By default, the newest first.")]
Arrays = Annotated[ArrayMode, about("Whether an array is one row, or a row a task.")]
Since = Annotated[
    DateTime | None,
    about(
        "By default, 24 hours before `until`, or further back where the filter asks for older jobs: to its "
        "`submittedAfter`, or else to 24 hours before its `submittedBefore`."
    ),
]
Offset = Annotated[int | None, about("How many rows to skip, for numbered pages: at most 1,000,000.")]
Partial = Annotated[
    bool, about("The client reads `complete` and `sources` itself: a cluster's failure causes no error and no null.")
]


def _check_age(max_age: int | None) -> None:
    if max_age is not None and max_age < 0:
        raise bad_input("maxAgeSeconds", "`maxAgeSeconds` cannot be negative. 0 asks for the freshest answer.")


async def find_jobs(context: Context, ids: list[strawberry.ID], max_age: int | None, field: str) -> list[Any]:
    context.viewer.require(Scope.READ)
    _check_age(max_age)
    context.counted(ids)
    if len(ids) > 1:
        # Waits for a turn, and frees it before the look-up: holding it would keep aliases from sharing commands.
        async with counted_work(ID_VALUES * len(ids)):
            pass
    return await context.fleet.find(context.viewer, ids, max_age, field)


async def _find_one(context: Context, job_id: strawberry.ID, max_age: int | None) -> model.Job | None:
    found: model.Job | Problem | None = (await find_jobs(context, [job_id], max_age, "id"))[0]
    if isinstance(found, Problem):
        raise ProblemError(found)
    return found


async def _cluster(context: Context, cluster_id: str) -> Any:
    return next(iter(await context.fleet.detected(context.viewer, [cluster_id])), None)


def _reported(page: Page, info: Info, partial: bool) -> Page | None:
    """Adds an error for each cluster that failed, and gives None if all did, unless the client said `partial`."""
    if partial:
        return page
    info.context.problems += [(source.problem, info.path.as_list()) for source in page.sources if source.problem]
    return None if page.sources and all(source.observed_at is None for source in page.sources) else page


def _window(since: float | None, until: float | None, wanted: Filter, request: PageRequest, context: Context) -> Window:
    now = context.fleet.clock.wall()
    if request.after and request.after.window:
        since, until = request.after.window
    until = math.inf if until is None else until
    start, field = (since, "since") if since is not None else _start_for(wanted, min(until, now))
    # `since` may be a time from a cluster whose clock is ahead of ours.
    if not start <= (now + 3600 if until == math.inf else until):
        raise bad_input("since", "`since` is later than `until`, which by default is now. Give an earlier `since`.")
    # The minute's slack lets a client whose clock or request is a little behind ask for the whole limit.
    if not min(until, now) - start <= context.limits.max_history_seconds + 60:
        cause = "" if field == "since" else f", and with no `since` it reaches back to `{field}`"
        message = f"The window is at most {context.limits.max_history_days:g} days (limits.max_history_days){cause}."
        raise over_limit(f"{message} Ask in parts, with `since` and `until`.", field)
    return start, until


def _start_for(wanted: Filter, end: float) -> tuple[float, str]:
    """The start of a window that has no `since`, and the argument that decided it."""
    starts = [(end - DAY_SECONDS, "since")]
    # No job finishes before it is submitted, so this window holds every match.
    if wanted.submitted_after is not None:
        starts.append((wanted.submitted_after, "filter.submittedAfter"))
    elif wanted.submitted_before is not None:
        starts.append((wanted.submitted_before - DAY_SECONDS, "filter.submittedBefore"))
    return min(starts)


@strawberry.type(description="Who the token stands for.")
class Viewer:
    user: str | None = plain(
        "The Unix account that the viewer stands for. For the start-up token, the first cluster's login account.",
        lambda viewer, context: context.fleet.user_of(viewer),
    )
    scopes: list[Scope] = plain("What the token allows.", lambda viewer, _: [s for s in Scope if s in viewer.scopes])


@strawberry.type(description="Reads. None of them changes anything on a cluster.")
class Query:
    viewer: Viewer = plain("Who is asking.", lambda _, context: context.viewer)

    @resolved("All clusters that the viewer may use, in the order of the settings.", returns=list[Cluster])
    async def clusters(self, info: Info) -> Any:
        context = info.context
        context.viewer.require(Scope.READ)
        return await context.fleet.detected(context.viewer)

    @resolved("A job or a cluster, by its id.", returns=Node | None)
    async def node(self, info: Info, id: Annotated[strawberry.ID, about("A job's or a cluster's id.")]) -> Any:
        info.context.viewer.require(Scope.READ)
        if ":" in id:
            return await _find_one(info.context, id, None)
        return await _cluster(info.context, id)

    @resolved("One cluster. Null if the viewer may use none with this id.", returns=Cluster | None)
    async def cluster(self, info: Info, id: Annotated[strawberry.ID, about("The cluster's id.")]) -> Any:
        info.context.viewer.require(Scope.READ)
        return await _cluster(info.context, id)

    @resolved(
        "One job, wherever it is in its life: the live queue, then accounting, then what the gateway itself "
        "remembers. Null with no error means that the scheduler answered and knows no such job (or the viewer may not "
        "see it). If the scheduler could not be asked, this is an error, never a null alone and never FINISHED.",
        returns=Job | None,
    )
    async def job(
        self, info: Info, id: Annotated[strawberry.ID, about("`CLUSTER:NATIVE_ID`.")], max_age_seconds: MaxAge = None
    ) -> model.Job | None:
        return await _find_one(info.context, id, max_age_seconds)

    @resolved(
        "As `job`, for up to 10,000 ids, in their order, in a handful of commands. An unknown id has the "
        "problem NOT_FOUND.",
        returns=list[JobResult] | None,
    )
    async def lookup_jobs(
        self, info: Info, ids: Annotated[list[strawberry.ID], about("The jobs' ids.")], max_age_seconds: MaxAge = None
    ) -> list[IdResult]:
        check_ids(ids)
        found = await find_jobs(info.context, ids, max_age_seconds, "ids")
        return [
            IdResult(job_id, each) if isinstance(each, model.Job) else IdResult(job_id, None, each or not_found(job_id))
            for job_id, each in zip(ids, found, strict=True)
        ]

    @resolved(
        "Jobs that have not finished, across clusters: FINISHED ones are in `jobHistory`. Each cluster that fails "
        "adds an entry to the response's `errors`, and the others' jobs still come; null when all have failed.",
        returns=JobConnection | None,
    )
    async def jobs(
        self,
        info: Info,
        filter: Wanted = None,
        order_by: OrderBy = None,
        arrays: Arrays = ArrayMode.COLLAPSED,
        first: First = 100,
        after: After = None,
        offset: Offset = None,
        partial: Partial = False,
        max_age_seconds: MaxAge = None,
    ) -> Page | None:
        context = info.context
        context.viewer.require(Scope.READ)
        _check_age(max_age_seconds)
        request = PageRequest.checked(order_of(order_by, context), first, after, offset)
        wanted = filter_of(filter, context)
        page = await context.fleet.jobs(context.viewer, wanted, arrays, request, max_age_seconds)
        return _reported(page, info, partial)

    @resolved(
        "Jobs that finished between `since` and `until`, from the gateway's archive. What that lacks of the window is "
        "fetched first: if this takes too long, the error is a TIMEOUT and asking again gets further, while `partial` "
        "gives what is there. Otherwise it fails as `jobs` does.",
        returns=JobConnection | None,
    )
    async def job_history(
        self,
        info: Info,
        since: Since = None,
        until: Annotated[DateTime | None, about("By default, now.")] = None,
        filter: Wanted = None,
        order_by: OrderBy = None,
        arrays: Arrays = ArrayMode.COLLAPSED,
        first: First = 100,
        after: After = None,
        offset: Offset = None,
        partial: Partial = False,
    ) -> Page | None:
        context = info.context
        context.viewer.require(Scope.READ)
        request = PageRequest.checked(order_of(order_by, context), first, after, offset)
        wanted = filter_of(filter, context)
        window = _window(since, until, wanted, request, context)
        if selected_names(info).isdisjoint({"nodes", "edges", "pageInfo"}):
            request = replace(request, is_shown=False)
        page = await context.fleet.history(
            context.viewer, wanted, arrays, request, window, context.request_id, partial=partial
        )
        return _reported(page, info, partial)

    @resolved(
        "How the viewer's submission with this key stands. Submits nothing. Null if there was none.",
        returns=SubmitJobPayload | None,
    )
    async def submission(
        self, info: Info, idempotency_key: Annotated[str, about("The key that was given to `submitJob`.")]
    ) -> Any:
        context = info.context
        context.viewer.require(Scope.WRITE if context.viewer.can(Scope.WRITE) else Scope.READ)
        return await context.fleet.submission(context.viewer, idempotency_key)

    @resolved(
        "What `submitJob` would run, and the scheduler's own verdict where it has a test mode. Submits nothing.",
        returns=JobPreview | None,
    )
    async def preview_job(
        self, info: Info, input: Annotated[SubmitJobInput, about("The job, as for `submitJob`.")]
    ) -> Preview:
        given = input_of(input)
        # Each key is a read of the state store, and aliases repeat them.
        info.context.budget.spend(KEY_VALUES * len(given.spec.key_dependencies))
        return await info.context.mutator.preview(given)

    @resolved("The viewer's own webhooks, oldest first. With ADMIN, everyone's.", returns=list[Webhook] | None)
    async def webhooks(self, info: Info) -> Any:
        return info.context.counted(await info.context.fleet.webhooks_of(info.context.viewer))
