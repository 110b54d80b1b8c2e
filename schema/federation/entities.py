"""Finds what a router's representations stand for."""

from collections.abc import Sequence

import strawberry

from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode, bad_input, over_limit
from adapters.model.viewer import Scope
from schema.context import Context, Info
from schema.execution.executor import ERROR_VALUES
from schema.federation.sdl import ENTITIES
from schema.limits import MAX_IDS
from schema.queries import find_jobs

FIELD = "representations"

_MALFORMED = bad_input(
    FIELD, 'A representation is an object with `__typename`, "Job" or "Cluster", and with `id` as text.'
).problem


async def find_entities(info: Info, representations: Sequence[object]) -> list[object]:
    """One answer for each. One that is malformed, or could not be asked about, is None and has an error of its own."""
    context = info.context
    context.viewer.require(Scope.READ)
    if len(representations) > MAX_IDS:
        raise over_limit(f"`{FIELD}` has at most {MAX_IDS:,} entries. Ask for fewer rows at once.", FIELD)
    found: list[object] = [_MALFORMED] * len(representations)
    ids: dict[str, dict[int, strawberry.ID]] = {name: {} for name in ENTITIES}
    for at, each in enumerate(representations):
        match each:
            case {"__typename": str(name), "id": str(its_id)} if name in ids:
                ids[name][at] = strawberry.ID(its_id)
    if wanted := ids["Job"]:
        for at, answer in zip(wanted, await _jobs(context, [*wanted.values()]), strict=True):
            found[at] = answer
    if wanted := ids["Cluster"]:
        context.budget.spend_rows(len(wanted))
        clusters = {each.id: each for each in await context.fleet.detected(context.viewer, {*wanted.values()})}
        for at, cluster_id in wanted.items():
            found[at] = clusters.get(cluster_id)
    # The executor would report only the first hundred errors, and a null with none means "not found".
    path = info.path.as_list()
    problems = [(each, [*path, at]) for at, each in enumerate(found) if isinstance(each, Problem)]
    context.budget.spend(ERROR_VALUES * len(problems))
    context.problems += problems
    return [None if isinstance(each, Problem) else each for each in found]


async def _jobs(context: Context, ids: list[strawberry.ID]) -> list[Job | Problem | None]:
    found: list[Job | Problem | None] = await find_jobs(context, ids, None, FIELD)
    # Another subgraph may well hold the id of a job whose cluster is hidden or gone. That is not bad input.
    refused = {
        at: ids[at].strip().partition(":")[0]
        for at, each in enumerate(found)
        if isinstance(each, Problem) and each.code is ProblemCode.BAD_INPUT and ":" in ids[at]
    }
    seen = {each.id for each in await context.fleet.detected(context.viewer, {*refused.values()})}
    for at, cluster_id in refused.items():
        if cluster_id not in seen:
            found[at] = None
    # As one page, they cost one call of a site's function.
    page = [each for each in found if isinstance(each, Job)]
    context.pages[id(page)] = page
    return found
