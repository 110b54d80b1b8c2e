"""Completes a long list, and writes it as JSON, a slice at a time, with other requests served in between."""

import asyncio
from typing import Any

import orjson
from graphql import Executor, GraphQLOutputType
from graphql.execution.collect_fields import FieldDetailsList
from graphql.pyutils import Path, gather_with_cancel

SLICE_ITEMS = 250


def _as_json(items: list[Any]) -> orjson.Fragment:
    """Without the brackets, so that in a list it stands for all its items."""
    return orjson.Fragment(orjson.dumps(items)[1:-1])


class _SlicePath(Path):
    """A list's path, under which the items of one slice get their places in the whole."""

    start: int

    def add_key(self, key: Any, typename: str | None = None) -> Path:
        return Path(*self).add_key(self.start + key, typename)


async def in_slices(
    executor: "Executor[Any]",
    kind: GraphQLOutputType,
    fields: FieldDetailsList,
    info: Any,
    path: Path,
    items: list[Any],
    position: Any,
) -> list[Any]:
    written: dict[int, orjson.Fragment] = {}
    pending: dict[int, Any] = {}
    try:
        for start in range(0, len(items), SLICE_ITEMS):
            place = _SlicePath(*path)
            place.start = start
            done: Any = executor.complete_value(kind, fields, info, place, items[start : start + SLICE_ITEMS], position)
            if executor.is_awaitable(done):
                pending[start] = done
            else:
                written[start] = _as_json(done)
            await asyncio.sleep(0)
    except BaseException:
        executor.settle_in_background(list(pending.values()))
        raise
    # All at once, so that their resolvers still share commands.
    written.update(zip(pending, map(_as_json, await gather_with_cancel(*pending.values())), strict=True))
    return [written[start] for start in sorted(written)]
