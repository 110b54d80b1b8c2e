"""Gathers the limits that apply to a job, and keeps the tightest of each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

from adapters.model.inventory import ComputeNode, GpuCount
from adapters.model.limits import Limits

Maximum = Literal[
    "max_time_seconds", "max_nodes", "max_cpus", "max_gpus", "max_cpus_per_node", "max_gpus_per_node",
    "max_memory_per_node_bytes", "max_memory_bytes", "max_cpu_seconds", "max_running_jobs", "max_submitted_jobs",
]  # fmt: skip
Minimum = Literal["min_nodes", "min_cpus", "min_gpus"]

# GraphQL's Int ends here. A site that sets more means no limit.
_LARGEST_INT = 2**31 - 1
_BIG_INTS = ("max_memory_per_node_bytes", "max_memory_bytes", "max_cpu_seconds")
_ALL_NODES = "all that the queue has"
_LARGEST_NODE = "the queue's largest node"


class NodeSize(NamedTuple):
    cpus: int | None
    gpus: int | None
    memory_bytes: int | None
    gpu_types: tuple[GpuCount, ...] = ()


NodeSizes = Counter[NodeSize]


def node_sizes(nodes: Iterable[ComputeNode], queue: str) -> NodeSizes:
    """How many nodes of each size the queue has. One that is down counts, since it may come back."""
    return Counter(_size(node, queue) for node in nodes if queue in (node.queues or ()) and node.cpus != 0)


def sizes_by_queue(nodes: Iterable[ComputeNode]) -> defaultdict[str, NodeSizes]:
    """`node_sizes` for all queues in one pass, where no queue has slots of its own."""
    kinds = Counter((node.queues or (), _size(node, None)) for node in nodes if node.cpus != 0)
    found: defaultdict[str, NodeSizes] = defaultdict(Counter)
    for (queues, size), count in kinds.items():
        for queue in queues:
            found[queue][size] += count
    return found


def _size(node: ComputeNode, queue: str | None) -> NodeSize:
    cpus = next((min(each.cpus, node.cpus or each.cpus) for each in node.shares if each.queue == queue), node.cpus)
    types = tuple(GpuCount(each.type, each.total, 0) for each in node.gpu_types)
    return NodeSize(cpus, node.gpus, node.memory_bytes, types)


class Bounds:
    """Each limit comes with its origin, which a warning quotes: such as `MaxTime of the partition debug`."""

    def __init__(self) -> None:
        self._values: dict[str, int] = {}
        self._by_gpu_type: dict[str, int] = {}
        self._origins: dict[str, str] = {}

    def get(self, name: Maximum) -> int | None:
        return self._values.get(name)

    def at_most(self, name: Maximum, value: int | None, origin: str) -> None:
        if value is None or value < 0 or (value >= _LARGEST_INT and name not in _BIG_INTS):
            return
        if name not in self._values or value < self._values[name]:
            self._values[name], self._origins[name] = value, origin

    def at_least(self, name: Minimum, value: int | None, origin: str) -> None:
        """Every job has a node and a CPU, so a minimum of one of those is left out."""
        least = self._values.get(name, 0 if name == "min_gpus" else 1)
        if value is not None and least < value < _LARGEST_INT:
            self._values[name], self._origins[name] = value, origin

    def at_most_of_gpu_type(self, gpu_type: str, value: int, origin: str) -> None:
        """Call it after `fit_to`. A type that the queue lacks is left out."""
        if value < self._by_gpu_type.get(gpu_type, 0):
            self._by_gpu_type[gpu_type], self._origins[gpu_type] = value, origin

    def within_any(self, choices: Sequence[Limits]) -> None:
        """For a job that goes on to whichever of these suits it: adds the loosest of each of their limits."""
        for name in get_args(Maximum):
            if choices and all(getattr(each, name) is not None for each in choices):
                loosest = max(choices, key=attrgetter(name))
                self.at_most(name, getattr(loosest, name), loosest.origins[name])

    def fit_to(self, sizes: NodeSizes) -> None:
        """Adds what the nodes themselves allow, under the limits so far. With no nodes known, it adds nothing."""
        if not sizes:
            return
        self.at_most("max_nodes", sizes.total(), _ALL_NODES)
        self._cap_by_whole("max_nodes", "max_cpus")
        self._fit("max_cpus_per_node", "max_cpus", sizes, lambda size: size.cpus)
        if any(size.gpus is not None for size in sizes):
            self._fit("max_gpus_per_node", "max_gpus", sizes, lambda size: size.gpus or 0)
        self._fit("max_memory_per_node_bytes", None, sizes, lambda size: size.memory_bytes)
        for size, count in sizes.items():
            for name, total in ((each.type, each.total) for each in size.gpu_types if each.type):
                self._by_gpu_type[name] = self._by_gpu_type.get(name, 0) + total * count
                self._origins[name] = _ALL_NODES

    def limits(self, default_time_seconds: int | None = None) -> Limits:
        self._cap_by_whole("max_nodes", "max_cpus")
        self._cap_by_whole("max_cpus_per_node", "max_cpus")
        self._cap_by_whole("max_gpus_per_node", "max_gpus")
        self._cap_by_whole("max_memory_per_node_bytes", "max_memory_bytes")
        self._cap_by_whole("max_time_seconds", "max_cpu_seconds")
        self._cap_by_whole("max_running_jobs", "max_submitted_jobs")
        values: dict[str, Any] = self._values
        default = default_time_seconds if (default_time_seconds or 0) < _LARGEST_INT else None
        return Limits(**values, default_time_seconds=default, max_gpus_by_type=self._by_gpu_type, origins=self._origins)

    def _cap_by_whole(self, part: Maximum, whole: Maximum) -> None:
        self.at_most(part, self.get(whole), self._origins.get(whole, ""))

    def _fit(
        self, each: Maximum, total: Maximum | None, sizes: NodeSizes, amount: Callable[[NodeSize], int | None]
    ) -> None:
        """Limits `each` to the largest node's amount, and `total` to that of as many nodes as one job may have."""
        known = [(value, count) for size, count in sizes.items() if (value := amount(size)) is not None]
        if len(known) < len(sizes):
            return
        self.at_most(each, max(known)[0], _LARGEST_NODE)
        if total:
            nodes_left, most, found = self._values["max_nodes"], self._values.get(each, 0), 0
            for value, count in sorted(known, reverse=True):
                found += min(value, most) * min(count, nodes_left)
                nodes_left -= min(count, nodes_left)
            self.at_most(total, found, "all that its nodes can give one job")
