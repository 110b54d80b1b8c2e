"""Queues, from `qstat -Q -f`, and a node's state, from the words that both schedulers use."""

import re
from collections.abc import Iterable

from adapters.model.command import Reply
from adapters.model.inventory import NodeState, Queue
from adapters.schedulers.common.layouts import Entries
from adapters.schedulers.pbsfamily import errors, values
from adapters.schedulers.pbsfamily.jobs import Attributes
from adapters.schedulers.pbsfamily.parse_blocks import read_blocks

_DOWN = {"down", "stale", "unresolvable", "maintenance"}
_TAKEN = {"job-exclusive", "job-busy", "busy", "resv-exclusive", "reserve", "provisioning", "wait-provisioning"}
# PBS writes <various> for a host whose vnodes differ.
_USABLE = {"free", "job-sharing", "<various>", *_TAKEN}

_LIMIT_FOR_SOMEONE = re.compile(r"\[[ugp]:(?!PBS_GENERIC=)")


def state_words(native_state: str) -> set[str]:
    return {word.strip() for word in native_state.split(",")}


def node_state(native_state: str, cpus: int | None, cpus_in_use: int | None, *, powered_down: bool) -> NodeState:
    words = state_words(native_state)
    if powered_down:
        # A node that is switched off does not answer, which is no fault.
        words -= {"sleep", "down", "state-unknown"}
    if words & _DOWN:
        return NodeState.DOWN
    if words & {"offline", "offline_by_mom"}:
        return NodeState.DRAINING if cpus_in_use else NodeState.DOWN
    if not words <= _USABLE:
        return NodeState.UNKNOWN
    if words & _TAKEN or (cpus and cpus_in_use and cpus_in_use >= cpus):
        return NodeState.FULL
    return NodeState.PARTLY_USED if cpus_in_use else NodeState.IDLE


def read_queues(kind: str, reply: Reply, server: Attributes) -> list[Queue]:
    errors.check(reply, "qstat")
    return [_queue(kind, name, entries, server) for name, entries in read_blocks(reply.text, "Queue: ", "qstat -Q -f")]


def _queue(kind: str, name: str, entries: Entries, server: Attributes) -> Queue:
    get = dict(entries).get
    limit = get("resources_max.walltime") or server.get("resources_max.walltime")
    return Queue(
        name=name,
        is_default=name == server.get("default_queue"),
        accepts_jobs=bool(values.flag(get("enabled"))) and not values.flag(get("from_route_only")),
        starts_jobs=bool(values.flag(get("started"))),
        max_time_seconds=values.short_duration(limit),
        time_unlimited=None if is_route(entries) and limit is None else limit is None,
        scheduler=kind,
        attributes=tuple(entry for entry in entries if not _names_people(*entry)),
        hidden_attributes=tuple(entry for entry in entries if _names_people(*entry)),
    )


def is_route(attributes: Iterable[tuple[str, str]]) -> bool:
    """A routing queue passes its jobs on, to queues with limits of their own."""
    return dict(attributes).get("queue_type", "").lower().startswith("r")


def _names_people(key: str, value: str) -> bool:
    return (key.startswith("acl_") and not key.endswith("_enable")) or bool(_LIMIT_FOR_SOMEONE.search(value))
