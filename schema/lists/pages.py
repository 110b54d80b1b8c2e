"""A page of jobs, and what can be asked about its whole list."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Any

import strawberry

from adapters.cluster.fleet import GroupField, Measure, Page
from adapters.model import job as model
from schema.cluster import Source
from schema.context import Context, Info
from schema.declare import about, plain, resolved
from schema.job import Job
from schema.lists.totals import JobKey, JobTotals, totals_of
from schema.scalars import BigInt


@dataclass(frozen=True, slots=True)
class _Count:
    """A count that is made only when it is awaited, so a plan may drop it unused."""

    page: Page
    context: Context

    def __await__(self) -> Generator[Any, None, int]:
        return self.context.shared(("count", id(self.page.matches)), self.page.matches.count).__await__()


def _total_count(page: Page, context: Context) -> int | _Count:
    return _Count(page, context) if page.total_count is None else page.total_count


@dataclass(frozen=True, slots=True)
class _Edge:
    page: Page
    node: model.Job


@strawberry.type(description="A job, and its place in a list.")
class JobEdge:
    cursor: str = plain("Pass it as `after` for the jobs that follow.", lambda edge, _: edge.page.cursor(edge.node))
    node: Job = plain("The job.")


@strawberry.type(description="Where a page stands in its list.")
class PageInfo:
    has_next_page: bool = plain("Whether jobs follow this page.")
    has_previous_page: bool = plain("Whether jobs come before this page.")
    start_cursor: str | None = plain(
        "The first job's cursor.", lambda page, _: page.cursor(page.nodes[0]) if page.nodes else None
    )
    end_cursor: str | None = plain(
        "The last job's cursor.", lambda page, _: page.cursor(page.nodes[-1]) if page.nodes else None
    )


@strawberry.type(description="Totals over the jobs that share a value.")
class JobGroup:
    key: str | None = plain("The value; null for the jobs that have none.")
    count: int = plain("How many rows.")
    cpus: BigInt = plain("The sum of their `cpus`.")
    gpus: BigInt = plain("The sum of their `gpus`.")


@strawberry.type(
    description="A page of jobs. A cursor holds the sort key (and history's window), so paging a moving queue repeats "
    "and skips no job whose key stayed the same. `offset` is for numbered pages, and promises no such thing."
)
class JobConnection:
    nodes: list[Job] = plain("The jobs on this page.", lambda page, context: context.page_rows(page.nodes))
    edges: list[JobEdge] = plain(
        "The same, with their cursors.",
        lambda page, context: [_Edge(page, job) for job in context.page_rows(page.nodes)],
    )
    page_info: PageInfo = plain("How to get the next page.", lambda page, _: page)
    total_count: int = plain("How many rows match, on all pages.", _total_count)
    complete: bool = plain(
        "False if any source has a problem, or a `progress` below 1.",
        lambda page, _: all(source.is_complete for source in page.sources),
    )
    sources: list[Source] = plain("What each cluster gave.")

    @resolved(
        "Totals over every matching job, not only this page; largest first. By QUEUE, a job counts under each of its "
        "`queues`.",
        returns=list[JobGroup],
    )
    @staticmethod
    def groups(page: strawberry.Parent[Page], info: Info, by: Annotated[GroupField, about("What to group by.")]) -> Any:
        return info.context.once(("groups", id(page), by), lambda: page.groups(by), are_rows=True)

    @resolved(
        "Sums over every matching job, not only this page, with a row for each combination of keys. The filter is "
        "applied to each task of an array, whatever `arrays` is, and every run counts. Rows come in the order of "
        "their keys, nulls last.",
        returns=list[JobTotals],
    )
    @staticmethod
    async def totals(
        page: strawberry.Parent[Page],
        info: Info,
        by: Annotated[list[JobKey], about("Up to four keys. With none, there is one row.")] = [],  # noqa: B006
        time_zone: Annotated[str, about("The IANA name of the zone that periods are in.")] = "UTC",
        largest: Annotated[Measure | None, about("Only the `first` largest rows by this, largest first.")] = None,
        first: Annotated[int, about("At most 50,000. Without `largest`, more rows than this are an error.")] = 1000,
    ) -> Any:
        return await totals_of(page, by, time_zone, largest, first, info)
