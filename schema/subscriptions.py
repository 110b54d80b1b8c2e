"""The root of subscriptions. Each resolver yields batches, and the service makes a result of each event in them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Annotated

import strawberry

from adapters.cluster.fleet import ArrayMode, Batch, EventKind
from adapters.model.job import JobState, OutputStream
from adapters.model.viewer import Scope
from schema.cluster import Source
from schema.context import Info, selected_names
from schema.declare import about, plain, streamed
from schema.job import Job, OutputChunk, Stream, check_output_bounds
from schema.lists.filters import filter_of
from schema.queries import Arrays, Wanted
from schema.results import check_ids
from schema.scalars import BigInt


@strawberry.type(description="News of a job or of a cluster.")
class JobEvent:
    kind: EventKind = plain("What it tells.")
    job_id: strawberry.ID | None = plain("The job that it is about.")
    job: Job | None = plain("The job as it now stands.")
    previous_state: JobState | None = plain("The job's state before this change. Null for a job that is new.")
    source: Source | None = plain("With kind SOURCE: the cluster, and its problem unless it is back.")
    cursor: str = plain(
        "For `jobEvents(after:)`, on any replica and after any restart. An end may then come twice, but never not at "
        "all; where a cluster cannot promise that, a SOURCE event says so. Selecting it also has the stream tell of "
        "jobs that come and go between two polls."
    )


@strawberry.type(description="Live updates, over `graphql-transport-ws` or server-sent events.")
class Subscription:
    @streamed(
        "First the present state of each matching job (CURRENT; with `ids`, finished ones too), then "
        "SYNCED, then each change of state, reason, outcome, an array's counts, or what `updateJobs` changes. A job "
        "that comes to meet a condition, such as one on `elapsedSeconds`, is CHANGED too. Changes between two polls "
        "are merged. A cluster that is down sends SOURCE, and its jobs follow when it is back. A reader "
        "too slow to keep up gets an error, never a silent gap.",
        returns=JobEvent,
    )
    async def job_events(
        self,
        info: Info,
        ids: Annotated[
            list[strawberry.ID] | None,
            about("Only these jobs, joined with `filter` by AND. The stream ends when each is FINISHED or MISSING."),
        ] = None,
        filter: Wanted = None,
        arrays: Arrays = ArrayMode.COLLAPSED,
        after: Annotated[
            str | None,
            about("An earlier event's `cursor`. Each matching job that has finished since comes first, as CHANGED."),
        ] = None,
        current: Annotated[bool, about("Whether to send the CURRENT events.")] = True,
    ) -> AsyncGenerator[Batch, None]:
        context = info.context
        context.viewer.require(Scope.READ)
        wanted = filter_of(filter, context)
        check_ids(ids or [])
        events = context.fleet.job_events(
            context.viewer,
            ids,
            wanted,
            arrays,
            partial(context.budget.foresee, reply_bytes=0),
            after=after,
            current=current,
            resumable="cursor" in selected_names(info),
            longest_seconds=context.limits.max_history_seconds,
        )
        async with aclosing(events) as batches:
            async for batch in batches:
                if batch.events:
                    yield batch

    @streamed(
        "Follows a job's output file from `offset`, waits for it to appear, and ends after the job does.",
        returns=OutputChunk,
    )
    async def job_output(
        self,
        info: Info,
        id: Annotated[strawberry.ID, about("A job or a task.")],
        stream: Stream = OutputStream.STDOUT,
        offset: Annotated[BigInt, about("Where to begin, in bytes.")] = BigInt(0),  # noqa: B008
    ) -> AsyncGenerator[Batch, None]:
        context = info.context
        context.viewer.require(Scope.READ)
        check_output_bounds(offset, 0)
        async with aclosing(context.fleet.job_output(context.viewer, id, stream, offset)) as chunks:
            async for chunk in chunks:
                yield Batch([chunk])
