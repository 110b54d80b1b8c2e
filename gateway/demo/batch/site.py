"""A simulated cluster's queues, nodes and accounts."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from gateway.demo.batch.job import Request, Task

MIB = 2**20
GIB = 2**30
HOUR = 3600
DAY = 24 * HOUR
MAX_ARRAY_TASKS = 10_000


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    max_time: int | None
    is_default: bool = False
    accepts_jobs: bool = True
    starts_jobs: bool = True


QUEUES = (
    Queue("batch", 48 * HOUR, is_default=True),
    Queue("debug", HOUR // 2),
    Queue("gpu", 24 * HOUR),
    Queue("long", None),
    Queue("paused", 48 * HOUR, starts_jobs=False),
    Queue("retired", 48 * HOUR, accepts_jobs=False, starts_jobs=False),
)


@dataclass(slots=True, eq=False)
class Node:
    """Every node serves every queue."""

    name: str
    cpus: int
    memory: int
    gpus: int = 0
    gpu_type: str | None = None
    features: tuple[str, ...] = ()
    down: bool = False
    draining: bool = False
    tasks: list[Task] = field(default_factory=list)
    cpus_in_use: int = 0
    gpus_in_use: int = 0
    memory_in_use: int = 0

    @property
    def in_service(self) -> bool:
        return not (self.down or self.draining)

    def is_big_enough(self, request: Request) -> bool:
        return _fits(request, self.cpus, self.gpus, self.memory)

    def has_room(self, request: Request) -> bool:
        free = self.cpus - self.cpus_in_use, self.gpus - self.gpus_in_use, self.memory - self.memory_in_use
        return self.in_service and _fits(request, *free)

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        self._count(task.request, 1)

    def remove(self, task: Task) -> None:
        self.tasks.remove(task)
        self._count(task.request, -1)

    def _count(self, request: Request, sign: int) -> None:
        self.cpus_in_use += sign * request.cpus_per_node
        self.gpus_in_use += sign * request.gpus_per_node
        self.memory_in_use += sign * (request.memory_per_node or 0)


def _fits(request: Request, cpus: int, gpus: int, memory: int) -> bool:
    return request.cpus_per_node <= cpus and request.gpus_per_node <= gpus and (request.memory_per_node or 0) <= memory


class Fault(Enum):
    """What is wrong with a request. Each scheduler refuses some of these, and lets the others wait for ever."""

    UNKNOWN_QUEUE = auto()
    CLOSED_QUEUE = auto()
    UNKNOWN_ACCOUNT = auto()
    OVER_TIME_LIMIT = auto()
    NO_SUCH_NODES = auto()
    ARRAY_TOO_LARGE = auto()
    """Must be refused."""


class Site:
    host = "login1"
    accounts = ("physics", "chemistry", "biology", "climate")
    default_queue = QUEUES[0]

    def __init__(self, name: str, user: str, folder: Path, node_count: int) -> None:
        self.name = name
        self.user = user
        """The user who logs in. They are no operator, and may act only on their own jobs."""
        self.folder = folder
        self.queues = {queue.name: queue for queue in QUEUES}
        self.nodes = {node.name: node for node in _nodes(node_count)}

    def home(self, user: str) -> str:
        return f"{self.folder}/home/{user}"

    def faults(self, request: Request) -> list[Fault]:
        queue = self.queues.get(request.queue)
        big_enough = sum(node.is_big_enough(request) for node in self.nodes.values())
        found = {
            Fault.UNKNOWN_QUEUE: queue is None,
            Fault.CLOSED_QUEUE: queue and not queue.accepts_jobs,
            Fault.UNKNOWN_ACCOUNT: request.account not in (None, *self.accounts),
            Fault.OVER_TIME_LIMIT: queue and queue.max_time and (request.time_limit or 0) > queue.max_time,
            Fault.NO_SUCH_NODES: big_enough < request.node_count,
            Fault.ARRAY_TOO_LARGE: request.indices is not None and request.indices[MAX_ARRAY_TASKS:],
        }
        return [fault for fault, applies in found.items() if applies]


def _nodes(count: int) -> list[Node]:
    with_gpus = count // 4
    plain = [Node(f"node{n:03}", 64, 256 * GIB, features=("avx2",)) for n in range(1, count - with_gpus + 1)]
    plain[-1].down = plain[-2].draining = True
    return plain + [Node(f"gpu{n:03}", 32, 512 * GIB, 4, "a100", ("avx2", "nvlink")) for n in range(1, with_gpus + 1)]
