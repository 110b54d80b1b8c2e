"""Checks the dependencies by key of one request's jobs, before any of them is sent."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from adapters.cluster.concurrency.pauses import with_pauses
from adapters.cluster.jobs.records import Submission, SubmitStatus
from adapters.cluster.writes import validation
from adapters.cluster.writes.dependencies import FIELD, Parent
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input, over_limit

MAX_EARLIER_KEYS = 1000
_SHOWN_OF_A_CYCLE = 10
_RETRY_SECONDS = 5

FindKey = Callable[[str], Awaitable[Submission | None]]
"""Gives the record of one of the viewer's keys, or None if the key is free."""


@dataclass(frozen=True, slots=True)
class Node:
    """One job of the request."""

    key: str
    cluster: str
    parents: tuple[str, ...]
    """The keys that it depends on."""


def earlier_keys(nodes: Sequence[Node]) -> list[str]:
    """The keys that the jobs depend on and that none of them has. Raises for a fault that the request alone shows."""
    by_key: dict[str, Node] = {}
    for node in nodes:
        if by_key.setdefault(node.key, node) is not node:
            message = f"Two jobs have the key {_quoted(node.key)}. Give each its own."
            raise _refusal(message, "input.idempotencyKey")
    earlier: dict[str, None] = {}
    for node in nodes:
        for key in node.parents:
            if key in by_key:
                _check_cluster(node, key, by_key[key].cluster)
            elif key not in earlier:
                validation.check_key(key, f"{FIELD}.key")
                earlier[key] = None
        if len(earlier) > MAX_EARLIER_KEYS:
            message = f"A request depends on at most {MAX_EARLIER_KEYS:,} keys of earlier submissions. Split it."
            raise over_limit(message, FIELD)
    try:
        TopologicalSorter({node.key: node.parents for node in nodes}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = [*map(_quoted, cycle[:_SHOWN_OF_A_CYCLE]), *["..."] * (len(cycle) > _SHOWN_OF_A_CYCLE)]
        raise _refusal(f"The dependencies form a cycle: {' waits for '.join(shown)}. Remove one.") from None
    return list(earlier)


async def earlier_parents(nodes: Sequence[Node], keys: Sequence[str], find: FindKey) -> dict[str, Parent]:
    """What became of each of the `earlier_keys`. Raises for one that made no job, or made it on another cluster."""
    records = dict(zip(keys, await asyncio.gather(*map(find, keys)), strict=True))
    in_use = {key: record for key, record in records.items() if record}
    parents: dict[str, Parent] = {
        key: record if record.status is SubmitStatus.ACCEPTED else not_accepted(key, record.status, record.problem)
        for key, record in in_use.items()
    }
    async for node in with_pauses(nodes):
        for key in filter(in_use.__contains__, node.parents):
            _check_cluster(node, key, in_use[key].cluster)
        if unknown := [key for key in node.parents if key in records and key not in in_use]:
            refusal = _refusal(
                f"{_quoted(node.key)} depends on the key {_quoted(unknown[0])}, which no job of this request has, and "
                "which has made no job of yours in the last 7 days. Check its spelling, or send that job too."
            )
            # A job that was accepted is still replayed once its parent's older key has expired.
            if not (_is_key(node.key) and await find(node.key)):
                raise refusal
            parents.update(dict.fromkeys(unknown, refusal.problem))
    return parents


def not_accepted(key: str, status: SubmitStatus, problem: Problem | None) -> Problem:
    """Why a job that depends on this key is not sent. `problem` is the key's own."""
    is_in_doubt = status is SubmitStatus.UNCONFIRMED
    may_pass = is_in_doubt or (problem is not None and problem.retryable)
    remedy = "Send both again." if may_pass else "Mend that job, and send both again."
    message = f"This job was not sent, since it depends on {_quoted(key)}, which is {status.name}. {remedy}"
    return Problem(ProblemCode.WRONG_STATE, message, FIELD, retry_after_seconds=_RETRY_SECONDS if may_pass else None)


def _check_cluster(node: Node, key: str, cluster: str) -> None:
    if cluster != node.cluster:
        raise _refusal(
            f"{_quoted(node.key)} depends on {_quoted(key)}, which is on another cluster. "
            "Submit it once that job has ended."
        )


def _is_key(text: str) -> bool:
    try:
        validation.check_key(text, "input.idempotencyKey")
    except ProblemError:
        return False
    return True


def _refusal(message: str, field: str = FIELD) -> ProblemError:
    return bad_input(field, f"No job of this request was sent. {message}")


def _quoted(key: str) -> str:
    return repr(key[: validation.MAX_KEY_CHARACTERS])
