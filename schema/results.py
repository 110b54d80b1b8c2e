"""One answer for each id."""

import strawberry

from adapters.model.problem import over_limit
from schema.declare import plain
from schema.job import Job
from schema.limits import MAX_IDS
from schema.problem import Problem


@strawberry.type(
    description="The answer for one id. Asking for what already holds (cancel a finished job, hold a held one) is ok. "
    "What had no effect never is."
)
class JobResult:
    job_id: strawberry.ID = plain(
        "As the client gave it. Not named `id`, which client caches would take for this object's own."
    )
    ok: bool = plain("True if there is no problem.")
    job: Job | None = plain("The job as it now stands.")
    problem: Problem | None = plain("Why it is not ok.")


@strawberry.type(description="What an action did.")
class JobActionPayload:
    results: list[JobResult] = plain("One for each id, in their order.", lambda results, _: results)


def check_ids(ids: list[strawberry.ID]) -> None:
    if len(ids) > MAX_IDS:
        raise over_limit(f"`ids` has at most {MAX_IDS:,} entries. Split the list.", "ids")
