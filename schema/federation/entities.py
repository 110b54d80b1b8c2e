"""Finds what a router's representations stand for."""

from collections.abc import Sequence

import strawberry

from adapters.model.problem import Problem, bad_input, over_limit
from adapters.model.viewer import Scope
from schema.context import Info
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
        for at, answer in zip(wanted, await find_jobs(context, [*wanted.values()], None, FIELD), strict=True):
            found[at] = answer
    if wanted := ids["Cluster"]:
        context.budget.spend_rows(len(wanted))
        clusters = {each.id: each for each in await context.fleet.detected(context.viewer, {*wanted.values()})}
        doubt = context.fleet.doubt(context.viewer)
        for at, cluster_id in wanted.items():
            found[at] = clusters.get(cluster_id, doubt)
    # The executor would report only the first hundred errors, and a null with none means "not found".
    path = info.path.as_list()
    problems = [(each, [*path, at]) for at, each in enumerate(found) if isinstance(each, Problem)]
    context.budget.spend(ERROR_VALUES * len(problems))
    context.problems += problems
    return [None if isinstance(each, Problem) else each for each in found]
