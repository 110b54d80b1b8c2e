"""What a cluster has, and what each user may use of it: cached, shared, and fetched only when asked for."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

from msgspec import structs

from adapters.cluster.commands.runner import Runner
from adapters.cluster.concurrency.batchers import CommandBatcher
from adapters.cluster.concurrency.clock import Timed
from adapters.cluster.concurrency.single_flight import SingleFlight
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.reads.capacity import Capacity
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.model.inventory import Account, Allocation, ComputeNode, License, Queue, Reservation
from adapters.model.limits import Limits, SubmitTarget
from adapters.schedulers.protocol import Capability

T = TypeVar("T")

_ROWS_A_NODE = 10
"""Adding up a node costs about as much as filtering this many jobs."""


class _UserRead(Generic[T]):
    """A read about one user. It waits for a turn at accounting, and is dropped if its callers leave first."""

    def __init__(self, fetcher: JobFetcher, read: Callable[[Runner], Awaitable[T]], max_age: float) -> None:
        self._max_age = max_age
        self._shared = fetcher.single_flight(read)
        self._in_turn: CommandBatcher[None, Timed[T]] = CommandBatcher(
            lambda _: self._shared.get(max_age), fetcher.tasks, 1, fetcher.accounting_lane
        )

    @property
    def needs_no_turn(self) -> bool:
        return self._shared.is_loading or self._shared.within(self._max_age) is not None

    async def get(self) -> T:
        return (await (self._shared.get(self._max_age) if self.needs_no_turn else self._in_turn.ask(()))).value


class _ByUser(Generic[T]):
    """One kind of read, for each user who has been asked about lately."""

    def __init__(
        self, fetcher: JobFetcher, capability: Capability, read: Callable[[Runner, str], Awaitable[T]]
    ) -> None:
        self._fetcher, self._capability, self._read = fetcher, capability, read
        self._reads: dict[str, _UserRead[T]] = {}

    async def get(self, user: str | None) -> T | None:
        """None where the scheduler lacks the capability, or the viewer stands for no user."""
        if not await self._fetcher.offers(self._capability) or user is None:
            return None
        if user not in self._reads:
            self._reads = {name: each for name, each in self._reads.items() if each.needs_no_turn}
            max_age = self._fetcher.settings.inventory_cache_seconds
            self._reads[user] = _UserRead(self._fetcher, lambda run: self._read(run, user), max_age)
        return await self._reads[user].get()


class Inventory:
    def __init__(self, fetcher: JobFetcher) -> None:
        self._fetcher, self._scheduler = fetcher, fetcher.scheduler
        self._age = fetcher.settings.inventory_cache_seconds
        self._queues = fetcher.single_flight(self._read_queues)
        self._nodes = fetcher.single_flight(self._read_nodes)
        self._node_queues = fetcher.single_flight(self._read_node_queues)
        self._queue_limits = fetcher.single_flight(self._read_queue_limits)
        self._reservations = fetcher.single_flight(self._scheduler.reservations)
        self._licenses = fetcher.single_flight(self._scheduler.licenses)
        self._capacities: dict[Queue | None, Capacity | None] = {}
        """Each queue's, and the whole cluster's, from `_counted_nodes`."""
        self._counted_nodes: list[ComputeNode] = []
        self._accounts = _ByUser(fetcher, Capability.ACCOUNTS, self._read_accounts)
        self._default_accounts = _ByUser(fetcher, Capability.ACCOUNTS, self._scheduler.default_account)
        self._allocations = _ByUser(fetcher, Capability.ACCOUNTS, self._scheduler.allocations)
        self._fair_shares = _ByUser(fetcher, Capability.FAIR_SHARE, self._scheduler.fair_shares)
        self._targets = _ByUser(fetcher, Capability.LIMITS, self._read_targets)

    async def queues(self) -> list[Queue]:
        return await self._get(self._queues)

    async def compute_nodes(self) -> list[ComputeNode]:
        return await self._get(self._nodes)

    async def queues_of_node(self, name: str) -> tuple[str, ...] | None:
        return (await self._get(self._node_queues)).get(name)

    async def capacity(self) -> Capacity | None:
        nodes = await self.compute_nodes()
        return await self._added_up(None, nodes, lambda: Capacity.of(nodes))

    async def queue_capacity(self, queue: Queue) -> Capacity | None:
        nodes, names = await self.compute_nodes(), await self._get(self._node_queues)
        return await self._added_up(queue, nodes, lambda: Capacity.of_queue(queue, nodes, names))

    async def queue_limits(self, name: str) -> Limits | None:
        return (
            (await self._get(self._queue_limits)).get(name) if await self._fetcher.offers(Capability.LIMITS) else None
        )

    async def reservations(self) -> list[Reservation] | None:
        if not await self._fetcher.offers(Capability.RESERVATIONS):
            return None
        found, now = await self._get(self._reservations), self._fetcher.cluster_clock.now()
        return [each for each in found if each.ends_at is None or each.ends_at > now]

    async def licenses(self) -> list[License] | None:
        return await self._get(self._licenses)

    async def accounts(self, user: str | None) -> list[Account] | None:
        return await self._accounts.get(user)

    async def is_default_account(self, user: str | None, name: str) -> bool | None:
        default = await self._default_accounts.get(user)
        return None if default is None else default == name

    async def allocations(self, user: str | None, account: str) -> list[Allocation] | None:
        return (await self._allocations.get(user) or {}).get(account)

    async def fair_share(self, user: str | None, account: str) -> float | None:
        return (await self._fair_shares.get(user) or {}).get(account)

    async def submit_targets(self, user: str | None) -> list[SubmitTarget] | None:
        return await self._targets.get(user)

    async def _get(self, read: SingleFlight[T]) -> T:
        await self._fetcher.ready()
        return (await read.get(self._age)).value

    async def _added_up(
        self, queue: Queue | None, nodes: list[ComputeNode], add_up: Callable[[], Capacity | None]
    ) -> Capacity | None:
        if nodes is not self._counted_nodes:
            self._counted_nodes, self._capacities = nodes, {}
        known = self._capacities
        if queue not in known:
            known[queue] = await maybe_in_thread(len(nodes) * _ROWS_A_NODE, add_up)
        return known[queue]

    async def _read_queues(self, run: Runner) -> list[Queue]:
        return [structs.replace(each, cluster=run.cluster) for each in await self._scheduler.queues(run)]

    async def _read_nodes(self, run: Runner) -> list[ComputeNode]:
        return [structs.replace(each, cluster=run.cluster) for each in await self._scheduler.compute_nodes(run)]

    async def _read_accounts(self, run: Runner, user: str) -> list[Account]:
        return [structs.replace(each, cluster=run.cluster) for each in await self._scheduler.accounts(run, user)]

    async def _read_node_queues(self, run: Runner) -> Mapping[str, tuple[str, ...]]:
        nodes = await self.compute_nodes()
        if any(node.queues is None for node in nodes):
            return await self._scheduler.queues_of_nodes(run, await self.queues(), nodes)
        return {node.name: node.queues or () for node in nodes}

    async def _queues_and_nodes(self) -> tuple[list[Queue], list[ComputeNode]]:
        nodes, names = await self.compute_nodes(), await self._get(self._node_queues)
        return await self.queues(), [structs.replace(node, queues=names.get(node.name, node.queues)) for node in nodes]

    async def _read_queue_limits(self, run: Runner) -> Mapping[str, Limits]:
        return await self._scheduler.queue_limits(run, *await self._queues_and_nodes())

    async def _read_targets(self, run: Runner, user: str) -> list[SubmitTarget]:
        return await self._scheduler.submit_targets(run, user, *await self._queues_and_nodes())
