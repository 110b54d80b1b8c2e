"""The subgraph, as Apollo's and Hive's own programs see it."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from adapters.cluster.settings import CustomFieldSettings
from schema.build import print_sdl
from tests import isolation, node
from tests.gateway.federation.notes import MANUAL, NODE

# In one process, so that no other waits for the installation. That has 750 packages, and is part of the first test.
pytestmark = [pytest.mark.xdist_group("federation"), pytest.mark.timeout(node.INSTALL_SECONDS + isolation.SECONDS)]

SHARING = """
extend schema @link(url: "https://specs.apollo.dev/federation/v2.0", import: ["@key", "@shareable", "@external", "@requires"])
type Job @key(fields: "id") { id: ID! owner: String @external email: String @requires(fields: "owner") }
type Cluster @key(fields: "id") { id: ID! news: String }
type PageInfo @shareable { hasNextPage: Boolean! hasPreviousPage: Boolean! startCursor: String endCursor: String }
type Favourites { clusters: [Cluster]! pageInfo: PageInfo! }
type Query { favourites: Favourites }
"""  # noqa: E501


def with_roots_renamed(sdl):
    def renamed(root):
        return re.sub(r"^  (\w+)(?=\(|: )", r"  other_\1", root[0], flags=re.M)

    return re.sub(r"^type (Query|Mutation|Subscription) .*?^\}", renamed, sdl, flags=re.M | re.S)


def test_both_composers_accept_the_subgraph_and_refuse_what_a_router_would_answer_wrongly(npm):
    custom = {"grant": CustomFieldSettings.model_validate({"from": {"slurm": "Comment"}})}
    subgraph, notes = print_sdl(is_subgraph=True), MANUAL["notes.graphql"]
    sets = {
        "the manual's pair": ([subgraph, notes], []),
        "custom fields, and shared types": ([print_sdl(custom, is_subgraph=True), notes, SHARING], []),
        "a second gateway with its roots renamed": ([subgraph, with_roots_renamed(subgraph)], []),
        "a second gateway as it is": ([subgraph, subgraph], ["INVALID_FIELD_SHARING"]),
        "the schema without its directives": ([print_sdl(), notes], ["SATISFIABILITY_ERROR"]),
    }
    given = {name: {f"s{at}": sdl for at, sdl in enumerate(sdls)} for name, (sdls, _) in sets.items()}
    printed = subprocess.check_output(["node", "compose-both.js"], input=json.dumps(given).encode(), cwd=npm(NODE))
    assert json.loads(printed) == {name: {"apollo": codes, "hive": codes} for name, (_, codes) in sets.items()}


def test_operations_pass_through_a_real_hive_gateway(isolated, npm):
    npm(NODE)
    isolated(Path(__file__).with_name("isolated_hive.py"))
