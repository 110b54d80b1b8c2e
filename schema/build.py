"""Puts the schema together, with a site's own fields."""

from collections.abc import Mapping

import strawberry
from graphql import GraphQLSchema, print_schema
from strawberry.schema.config import StrawberryConfig
from strawberry.types.base import StrawberryObjectDefinition
from strawberry.types.field import StrawberryField

from adapters.cluster.fleet import CustomFieldSettings
from schema.custom import custom_additions
from schema.declare import as_served
from schema.federation.sdl import subgraph_sdl
from schema.federation.subgraph import subgraph_query
from schema.mutations import Mutation
from schema.queries import Query
from schema.scalars import SCALARS
from schema.subscriptions import Subscription


class _SiteSchema(strawberry.Schema):
    def __init__(self, custom_fields: Mapping[str, CustomFieldSettings], query: type) -> None:
        self._additions = custom_additions(custom_fields)
        super().__init__(query, Mutation, Subscription, config=StrawberryConfig(scalar_map=SCALARS))

    def get_fields(self, type_definition: StrawberryObjectDefinition) -> list[StrawberryField]:
        fields = [as_served(field) for field in type_definition.fields if field.python_name != "custom"]
        addition = self._additions.get(type_definition.name)
        return [*fields, addition] if addition else fields


def build_schema(
    custom_fields: Mapping[str, CustomFieldSettings] | None = None, *, is_subgraph: bool = False
) -> GraphQLSchema:
    """Raises ValueError, with the cause, for a custom field that cannot be served."""
    query = subgraph_query(print_sdl(custom_fields, is_subgraph=True)) if is_subgraph else Query
    return _SiteSchema(custom_fields or {}, query)._schema


def print_sdl(custom_fields: Mapping[str, CustomFieldSettings] | None = None, *, is_subgraph: bool = False) -> str:
    schema = build_schema(custom_fields)
    return (subgraph_sdl(schema) if is_subgraph else print_schema(schema)) + "\n"
