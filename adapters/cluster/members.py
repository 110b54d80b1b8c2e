"""The fleet's set of clusters: makes them, changes them when the settings are reloaded, and closes them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from adapters.cluster import archiving
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.routing import AllClusters
from adapters.cluster.settings import KEYS_CHANGED_IN_PLACE, CommonClusterSettings
from adapters.cluster.upkeep import announce
from adapters.model.problem import ProblemError
from adapters.schedulers.registry import SCHEDULERS

DETECTION_WAIT_SECONDS = 3
LAST_READS_DEADLINES = 10
"""A read that queues behind others may outlast its deadline. A cluster that has left waits this many for such reads."""


@dataclass(frozen=True, slots=True)
class ClusterInfo:
    """What the settings say of a cluster."""

    id: str
    title: str
    labels: Mapping[str, str]


class Infos(dict[str, ClusterInfo]):
    """Of the present clusters. `[]` also gives a removed one's, since an answer under way may still name it."""

    def __init__(self) -> None:
        self._ever: dict[str, ClusterInfo] = {}

    def __missing__(self, name: str) -> ClusterInfo:
        return self._ever[name]

    def take(self, settings: Mapping[str, CommonClusterSettings]) -> None:
        self.clear()
        self.update({name: ClusterInfo(name, each.title or name, each.labels) for name, each in settings.items()})
        self._ever |= self


@dataclass(frozen=True, slots=True)
class ClusterPlan:
    """The clusters that new settings call for. Those that are new have opened nothing yet."""

    settings: Mapping[str, CommonClusterSettings]
    clusters: Mapping[str, Cluster]
    added: list[str]
    replaced: list[str]
    removed: list[str]


class Members:
    def __init__(
        self, settings: Mapping[str, CommonClusterSettings], make: Callable[[str, CommonClusterSettings], Cluster]
    ) -> None:
        self.clusters = AllClusters((name, make(name, each)) for name, each in settings.items())
        self.info = Infos()
        self.info.take(settings)
        self._make = make
        self._tasks = BackgroundTasks()
        self._upkeep: dict[Cluster, list[asyncio.Task[None]]] = {}
        self._leaving: set[Cluster] = set()

    def start(self) -> None:
        for cluster in self.clusters.values():
            self._start(cluster)

    def _start(self, cluster: Cluster) -> None:
        work = [announce(cluster), *([archiving.follow(cluster)] if cluster.settings.follow_history else [])]
        self._upkeep[cluster] = [self._tasks.start(each) for each in work]

    async def stop(self) -> None:
        await self._tasks.cancel()

    async def close(self) -> None:
        await asyncio.gather(*(cluster.close() for cluster in (*self.clusters.values(), *self._leaving)))

    async def detected(self, known: Sequence[str]) -> list[ClusterInfo]:
        """After a moment's wait for those whose scheduler is not yet known."""
        if undetected := [self.clusters[each] for each in known if self.clusters[each].kind is None]:
            detections = [self._tasks.start(cluster.sessions.of_user()) for cluster in undetected]
            await asyncio.wait(detections, timeout=DETECTION_WAIT_SECONDS)
        return [self.info[each] for each in known if each in self.info]

    def plan(self, settings: Mapping[str, CommonClusterSettings]) -> ClusterPlan:
        old = dict(self.clusters)
        added = [name for name in settings if name not in old]
        replaced = [name for name in settings if name in old and _needs_replacing(old[name].settings, settings[name])]
        for name in (*added, *replaced):
            _check_files(name, settings[name])
        made = {name: self._make(name, settings[name]) for name in (*added, *replaced)}
        clusters = {name: made.get(name) or old[name] for name in settings}
        return ClusterPlan(settings, clusters, added, replaced, [name for name in old if name not in settings])

    def apply(self, plan: ClusterPlan, mutations_ended: Callable[[], Awaitable[None]]) -> None:
        """`mutations_ended` waits for the mutations that are under way when it is called."""
        for name in (*plan.replaced, *plan.removed):
            old = self.clusters.leaving[name] = self.clusters[name]
            for task in self._upkeep.pop(old, ()):
                task.cancel()
            self._leaving.add(old)
            self._tasks.start(self._retire(old, mutations_ended))
        self.clusters.clear()
        self.clusters.update(plan.clusters)
        self.info.take(plan.settings)
        for name, cluster in self.clusters.items():
            cluster.update(plan.settings[name])
        for name in (*plan.added, *plan.replaced):
            if earlier := self.clusters.leaving.pop(name, None):
                has_same_queue = _way_to_queue(earlier.settings) == _way_to_queue(plan.settings[name])
                self.clusters[name].sessions.succeed(earlier.sessions, has_same_queue=has_same_queue)
            self._start(self.clusters[name])
        self.clusters.changes.announce()

    async def _retire(self, cluster: Cluster, mutations_ended: Callable[[], Awaitable[None]]) -> None:
        """Closes the cluster once the requests that began before the reload are done with it."""
        seconds = cluster.settings.deadline_seconds
        await mutations_ended()
        await asyncio.sleep(seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_READS_DEADLINES * seconds):
                await cluster.runners.tasks.finish()
        if self.clusters.leaving.get(cluster.id) is cluster:
            del self.clusters.leaving[cluster.id]
        await cluster.close()
        cluster.sessions.forget()
        self._leaving.discard(cluster)


def _needs_replacing(old: CommonClusterSettings, new: CommonClusterSettings) -> bool:
    return any(value != getattr(old, key) for key, value in new if key not in KEYS_CHANGED_IN_PLACE)


def _way_to_queue(settings: CommonClusterSettings) -> tuple[object, ...]:
    """With any of these changed, the commands may reach another scheduler, where a job's absence is not its end."""
    login = settings.ssh and (settings.ssh.host, settings.ssh.port, settings.ssh.jump, settings.ssh.config_file)
    commands = settings.scheduler, settings.bin_dir, settings.commands, settings.setup, settings.env
    return login, commands, *map(settings.options, SCHEDULERS)


def _check_files(name: str, settings: CommonClusterSettings) -> None:
    """Start-up leaves this to the first login. A reload must not swap a cluster that works for one that cannot."""
    if settings.ssh:
        from adapters.transport.ssh.credentials import check_files  # paramiko is slow to import.

        try:
            check_files(settings.ssh)
        except ProblemError as error:
            raise ValueError(f"clusters.{name}: {error}") from None
