"""Reads from an operation's arguments which clusters it needs, so that it waits for no other."""

from collections.abc import Iterator
from typing import Any

from graphql import GraphQLError

from schema.execution.selections import Selections

MAX_VALUES = 200_000
"""Of all arguments together. No budget counts this work, and each of many aliases can be given one huge variable."""

# `submission` finds its cluster in the key's record, and waits for it then.
_NEED_NONE = frozenset(
    {"viewer", "submission", "webhooks", "deleteWebhook", "_service", "__typename", "__schema", "__type"}
)


def named_clusters(selections: Selections) -> set[str] | None:
    """The ids as they were given, or None if the operation may be about every cluster or is too big to tell."""
    names: set[str] = set()
    values = 0
    try:
        for root in selections.roots():
            if root.nodes[0].name.value not in _NEED_NONE:
                arguments, weight = selections.arguments(root.definition, root.nodes[0])
                values += weight
                if values > MAX_VALUES or (named := _named_by(arguments)) is None:
                    return None
                names |= named
    except GraphQLError:
        return None  # The executor reports it.
    return names


def _named_by(arguments: dict[str, Any]) -> set[str] | None:
    given = arguments.get("input") or {}
    wanted = arguments.get("filter") or given.get("filter") or {}
    if "id" in arguments:
        ids = [arguments["id"]]
    elif "cluster" in given:
        ids = [given["cluster"]]
    elif "inputs" in arguments:
        ids = [each["cluster"] for each in arguments["inputs"]]
    elif "representations" in arguments:
        ids = [str(each.get("id")) for each in arguments["representations"] if isinstance(each, dict)]
    elif arguments.get("ids") is not None:
        ids = arguments["ids"]
    elif wanted.get("clusters") is not None:
        ids = []
    else:
        return None
    return {each.strip().partition(":")[0] for each in ids}.union(_in_filter(wanted))


def _in_filter(wanted: dict[str, Any]) -> Iterator[str]:
    yield from wanted.get("clusters") or ()
    for value in wanted.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from _in_filter(each)
