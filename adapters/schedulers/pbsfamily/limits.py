"""Who may use a queue, its limits and its nodes, from the attributes of the queue and the server.

The rules follow svr_jobfunc.c and attr_fn_acl.c (OpenPBS 23). Limits for a group or a project, and lists of hosts that
may submit, are not read.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from adapters.model.inventory import ComputeNode, Queue
from adapters.model.limits import Limits, SubmitTarget
from adapters.schedulers.common.groups import Groups
from adapters.schedulers.common.layouts import Entries
from adapters.schedulers.common.limits import Bounds, Maximum, Minimum, node_sizes
from adapters.schedulers.pbsfamily import values
from adapters.schedulers.pbsfamily.inventory import is_route

Read = Callable[[str | None], int | None]

_RESOURCES: dict[str, tuple[Maximum, Read]] = {
    "walltime": ("max_time_seconds", values.duration),
    "nodect": ("max_nodes", values.integer),
    "ncpus": ("max_cpus", values.integer),
    "procct": ("max_cpus", values.integer),
    "ngpus": ("max_gpus", values.integer),
    "mem": ("max_memory_bytes", values.size),
}
_MINIMA: dict[str, Minimum] = {"nodect": "min_nodes", "ncpus": "min_cpus", "procct": "min_cpus", "ngpus": "min_gpus"}
# These hold a plain number, or in PBS entries such as `[u:PBS_GENERIC=2]`.
_FOR_A_USER: dict[str, tuple[Maximum, Read]] = {
    **dict.fromkeys(("max_run", "max_running", "max_user_run"), ("max_running_jobs", values.integer)),
    **dict.fromkeys(("max_queued", "max_queuable", "max_user_queuable"), ("max_submitted_jobs", values.integer)),
    **{f"max_run_res.{name}": _RESOURCES[name] for name in ("nodect", "ncpus", "ngpus", "mem")},
}
_FOR_SOMEONE = re.compile(r"\[([uo]):([^=\]]+)=([^\]]+)\]")


class Queues:
    def __init__(self, kind: str, server: Entries, queues: Sequence[Queue], nodes: Sequence[ComputeNode]) -> None:
        self._is_pbs = kind == "pbs"
        self._server = server
        self._queues = {queue.name: queue for queue in queues}
        self._nodes = nodes

    def targets(self, user: str, groups: Groups) -> list[SubmitTarget]:
        usable = {name for name, queue in self._queues.items() if self._admits(_entries(queue), user, groups)}
        if not self._admits(self._server, user, groups):
            return []
        return [
            SubmitTarget(queue=queue, limits=self.limits(queue, user, usable))
            for name, queue in self._queues.items()
            if name in usable and queue.accepts_jobs
        ]

    def limits(self, queue: Queue, user: str | None = None, usable: set[str] | None = None) -> Limits:
        """A routing queue is as tight as the loosest queue that it leads to, of those that are `usable`."""
        bounds = self._bounds(queue, user)
        ends = _ends(queue, self._queues, usable)
        if is_route(queue.attributes):
            bounds.within_any([self._bounds(each, user).limits() for each in ends or ()])
            return bounds.limits(values.short_duration(dict(queue.attributes).get("resources_default.walltime")))
        # PBS also takes a maximum for the default, where there is none.
        kinds = ("default", "max") if self._is_pbs else ("default",)
        found = (
            dict(each).get(f"resources_{kind}.walltime") for kind in kinds for each in (queue.attributes, self._server)
        )
        return bounds.limits(values.short_duration(next(filter(None, found), None)))

    def _bounds(self, queue: Queue, user: str | None) -> Bounds:
        bounds, own, server = Bounds(), dict(queue.attributes), dict(self._server)
        the_queue, the_server = f"the queue {queue.name}", "the server"
        for resource, (name, read) in _RESOURCES.items():
            # The queue's maximum replaces the server's, even if it is the larger.
            key = f"resources_max.{resource}"
            bounds.at_most(
                name, read(own.get(key, server.get(key))), f"{key} of {the_queue if key in own else the_server}"
            )
        for resource, least in _MINIMA.items():
            key = f"resources_min.{resource}"
            bounds.at_least(least, values.integer(own.get(key)), f"{key} of {the_queue}")
        for entries, holder in ((_entries(queue), the_queue), (self._server, the_server)):
            for key, (name, read) in _FOR_A_USER.items():
                for amount in _amounts([value for each, value in entries if each == key], user):
                    bounds.at_most(name, read(amount), f"{key} of {holder}")
        # With this on the server, Torque lets `nodes=` count more than the real nodes (SvrNodeCt in 6.1's source).
        if not is_route(queue.attributes) and (self._is_pbs or "resources_available.nodect" not in server):
            bounds.fit_to(node_sizes(self._nodes, queue.name))
        return bounds

    def _admits(self, entries: Entries, user: str, groups: Groups) -> bool:
        get = dict(entries).get
        # Torque looks only at the primary group, unless it is told to be sloppy.
        any_group = self._is_pbs or values.flag(get("acl_group_sloppy") or dict(self._server).get("acl_group_sloppy"))
        lists = {"user": user.__eq__, "group": groups.has if any_group else groups.primary.__eq__}
        verdicts = [
            _lets_in(",".join(value for key, value in entries if key == f"acl_{kind}s"), matches)
            for kind, matches in lists.items()
            if values.flag(get(f"acl_{kind}_enable"))
        ]
        either = values.flag(get("acl_logic_or") or dict(self._server).get("acl_logic_or"))
        return not verdicts or (any(verdicts) if either else all(verdicts))


def queues_of_nodes(queues: Sequence[Queue], nodes: Sequence[ComputeNode]) -> dict[str, tuple[str, ...]]:
    """A routing queue has the nodes of the queues that it leads to."""
    by_name = {queue.name: queue for queue in queues}
    offers = {node.name: dict(node.attributes) for node in nodes}
    with_own_nodes = {each["queue"] for each in offers.values() if "queue" in each}
    needs = {queue.name: _needs(queue) for queue in queues if not is_route(queue.attributes)}
    routes = {name: {end.name for end in _ends(each, by_name, None) or ()} for name, each in by_name.items()}

    def runs(node: ComputeNode, queue: str) -> bool:
        offered = offers[node.name]
        if offered.get("queue") != (queue if queue in with_own_nodes else None):
            return False
        return all(
            value in (offered.get(f"resources_available.{key}", "False").split(",") if key else node.features)
            for key, value in needs[queue]
        )

    found = {}
    for node in nodes:
        direct = {name for name in needs if runs(node, name)}
        found[node.name] = tuple(name for name, ends in routes.items() if not direct.isdisjoint(ends))
    return found


def _needs(queue: Queue) -> list[tuple[str, str]]:
    """What a queue asks of a node for every job: a site's resource and its value, or no name and a Torque property."""
    needs = [
        (key.removeprefix("default_chunk."), value)
        for key, value in queue.attributes
        if key.startswith("default_chunk.") and values.size(value) is None
    ]
    properties = dict(queue.attributes).get("resources_default.neednodes", "").split(":")
    return needs + [("", each) for each in properties if each and "=" not in each and not each.isdigit()]


def _entries(queue: Queue) -> Entries:
    return [*queue.attributes, *queue.hidden_attributes]


def _ends(queue: Queue, by_name: Mapping[str, Queue], usable: set[str] | None) -> list[Queue] | None:
    """The execution queues that its jobs can reach. None if one of them is on another server."""
    reached = [queue.name]
    for name in reached:
        if name not in by_name:
            return None
        listed = ",".join(value for key, value in by_name[name].attributes if key == "route_destinations")
        for each in filter(None, map(str.strip, listed.split(","))):
            if each not in reached and (usable is None or each in usable or each not in by_name):
                reached.append(each)
    return [by_name[name] for name in reached if not is_route(by_name[name].attributes)]


def _amounts(settings: Sequence[str], user: str | None) -> Iterator[str]:
    """A user's own limit replaces the one for each user. The one for all users together holds beside it."""
    yield from (each for each in settings if "[" not in each)
    found = {(kind, who): amount for each in settings for kind, who, amount in _FOR_SOMEONE.findall(each)}
    yield from filter(None, (found.get(("u", user), found.get(("u", "PBS_GENERIC"))), found.get(("o", "PBS_ALL"))))


def _lets_in(listed: str, matches: Callable[[str], bool]) -> bool:
    """The first entry that matches decides. A bare `+` or `-` sets the answer for everyone else."""
    default = False
    for entry in map(str.strip, listed.split(",")):
        if entry in ("+", "-"):
            default = entry == "+"
        elif matches(entry.lstrip("+-").partition("@")[0]):
            return not entry.startswith("-")
    return default
