"""A queue's users, hosts and limits, from what `bqueues` printed. The limits of lsb.resources are not read."""

import asyncio
from collections.abc import Mapping, Sequence

from adapters.model.inventory import ComputeNode, Queue
from adapters.model.limits import Limits, SubmitTarget
from adapters.schedulers.common.groups import groups_of
from adapters.schedulers.common.limits import Bounds, Maximum, node_sizes
from adapters.schedulers.lsf import errors, inventory, values
from adapters.schedulers.protocol import Run

# The columns that count slots: for the whole queue, for a user, and on a host.
_SLOTS: dict[str, Maximum] = {"MAX": "max_cpus", "JL/U": "max_cpus", "JL/H": "max_cpus_per_node"}


def limits_of(queue: Queue, nodes: Sequence[ComputeNode]) -> Limits:
    bounds, settings = Bounds(), dict((*queue.attributes, *queue.hidden_attributes))
    holder = f"the queue {queue.name}"
    bounds.at_most("max_time_seconds", queue.max_time_seconds, f"RUNLIMIT of {holder}")
    for column, name in _SLOTS.items():
        bounds.at_most(name, values.count(settings.get(column, "")), f"{column} of {holder}")
    # The most; the fewest and the most; or the fewest, the default and the most.
    if tasks := [values.count(each) for each in settings.get(inventory.TASKS, "").split()]:
        bounds.at_most("max_cpus", tasks[-1], f"the limit on tasks of {holder}")
        bounds.at_least("min_cpus", tasks[0] if len(tasks) > 1 else None, f"the limit on tasks of {holder}")
    bounds.fit_to(node_sizes(nodes, queue.name))
    return bounds.limits(values.limit_seconds(settings.get(inventory.DEFAULT_TIME, "")) or queue.max_time_seconds)


async def submit_targets(
    run: Run, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
) -> list[SubmitTarget]:
    # Only to refuse a user whom the cluster does not know.
    await groups_of(run, user)
    usable = {queue.name for queue in queues if _listed(queue, "USERS") == ["all"]}
    if len(usable) < len(queues):
        # LSF has groups of its own, so it is asked who is in them.
        rows = inventory.read_table("bqueues", await run("bqueues", "-w", "-u", user), "QUEUE_NAME")
        usable |= {row["QUEUE_NAME"] for row in rows}
    offered = [queue for queue in queues if queue.name in usable and queue.accepts_jobs is not False]
    return await asyncio.to_thread(
        lambda: [SubmitTarget(queue=each, limits=limits_of(each, nodes)) for each in offered]
    )


async def queues_of_nodes(
    run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
) -> dict[str, tuple[str, ...]]:
    listed = {queue.name: _listed(queue, "HOSTS") for queue in queues}
    if not all(listed.values()):
        return {}
    groups: dict[str, list[str]] = {}
    if any("/" in word for words in listed.values() for word in words):
        reply = await run("bmgroup", "-r", "-w")
        if reply.exit_code or "GROUP_NAME" not in reply.text:
            raise errors.failure("bmgroup", reply, reply.text)
        # The hosts do not keep to a column. After them may come the group's administrators, in brackets.
        lines = (line.partition("(")[0].split() for line in reply.text.splitlines())
        groups = {words[0]: words[1:] for words in lines if words}
    return await asyncio.to_thread(_placed, nodes, listed, groups)


def _placed(
    nodes: Sequence[ComputeNode], listed: Mapping[str, Sequence[str]], groups: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    all_hosts = {node.name for node in nodes}
    hosts = {name: _hosts(words, groups, all_hosts) for name, words in listed.items()}
    return {node.name: tuple(name for name, each in hosts.items() if node.name in each) for node in nodes}


def _listed(queue: Queue, key: str) -> list[str]:
    """OpenLava writes `all` as a phrase, such as `all users`."""
    words = dict(queue.hidden_attributes).get(key, "").split()
    return ["all"] if words[:2] in (["all", "users"], ["all", "hosts"]) else words


def _hosts(words: Sequence[str], groups: Mapping[str, Sequence[str]], all_hosts: set[str]) -> set[str]:
    """From words such as `hostA+2`, `group/`, `others` and `~hostB`."""
    included: set[str] = set()
    excluded: set[str] = set()
    for word in words:
        name = word.lstrip("~").partition("+")[0].rstrip("!/")
        members = groups.get(name, [name])
        is_all = not {"all", "others"}.isdisjoint(members)
        (excluded if word.startswith("~") else included).update(all_hosts if is_all else members)
    return included - excluded
