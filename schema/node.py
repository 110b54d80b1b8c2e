"""What can be fetched by id alone."""

import strawberry

from schema.declare import plain


@strawberry.interface(description="An object that `node` finds by its id.")
class Node:
    id: strawberry.ID = plain("Unique among all nodes.")
