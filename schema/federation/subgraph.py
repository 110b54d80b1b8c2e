"""The two queries that a router asks of a subgraph."""

from typing import Annotated, Any

import strawberry
from strawberry.types import get_object_definition

from schema.cluster import Cluster
from schema.context import Info
from schema.declare import about, plain, resolved
from schema.federation.entities import find_entities
from schema.job import Job
from schema.queries import Query
from schema.scalars import Representation

Entity = Annotated[Job | Cluster, strawberry.union("_Entity", description="What `_entities` finds.")]


@strawberry.type(name="_Service", description="This subgraph.")
class SubgraphService:
    sdl: str = plain("Its schema, with Federation's directives.", lambda sdl, _: sdl)


def subgraph_query(sdl: str) -> type:
    @strawberry.type(name="Query", description=get_object_definition(Query, strict=True).description)
    class SubgraphQuery(Query):
        service: SubgraphService = plain("For a composer.", lambda *_: sdl, name="_service")

        @resolved(
            "For a router: up to 10,000 jobs and clusters, in the order given, each as `job` or `cluster` "
            "would answer.",
            returns=list[Entity | None],
            name="_entities",
        )
        async def entities(
            self, info: Info, representations: Annotated[list[Representation], about("Their types and ids.")]
        ) -> Any:
            return await find_entities(info, representations)

    return SubgraphQuery
