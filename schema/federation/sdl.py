"""The schema as a composer reads it: with Federation's directives, which introspection cannot show."""

import re

from graphql import GraphQLSchema, print_schema

ENTITIES = ("Job", "Cluster")
# Subscriptions came with version 2.4.
LINK = 'extend schema @link(url: "https://specs.apollo.dev/federation/v2.4", import: ["@key", "@shareable"])'

# A site's own descriptions are those of fields, so their lines are indented and never match.
_TYPE_HEAD = re.compile(r"^type (\w+)( implements .+)?(?= \{$)", re.MULTILINE)


def subgraph_sdl(schema: GraphQLSchema) -> str:
    roots = {root.name for root in (schema.query_type, schema.mutation_type, schema.subscription_type) if root}

    def with_directives(head: re.Match[str]) -> str:
        # A router asks just one of the subgraphs that share a field. With two gateways, `jobs` would lack the other's.
        if head[1] in roots:
            return head[0]
        key = ' @key(fields: "id")' if head[1] in ENTITIES else ""
        return f"{head[0]}{key} @shareable"

    return f"{LINK}\n\n{_TYPE_HEAD.sub(with_directives, print_schema(schema))}"
