"""Wires together the parts that serve one configured cluster."""

from dataclasses import replace

from adapters.cluster.access import AccessPolicy
from adapters.cluster.admission import Admission
from adapters.cluster.archive.archive import Archive
from adapters.cluster.commands.runner import CommandObserver, Runners
from adapters.cluster.commands.submit_gate import SubmitGate
from adapters.cluster.commands.unix_users import UnixUsers
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.details.reader import DetailsReader
from adapters.cluster.output import OutputReader
from adapters.cluster.sessions import Sessions
from adapters.cluster.settings import CommonClusterSettings
from adapters.cluster.store import Store
from adapters.cluster.store.admitted import AdmittedUsers
from adapters.schedulers.protocol import Capability, Site
from adapters.schedulers.registry import SCHEDULERS, SERVICE_USERS
from adapters.transport import open_transport


class Cluster:
    def __init__(
        self,
        cluster_id: str,
        settings: CommonClusterSettings,
        store: Store,
        clock: Clock,
        archive: Archive,
        observer: CommandObserver | None = None,
    ) -> None:
        self.id = cluster_id
        self.settings = settings
        self.clock = clock
        self._tasks = tasks = BackgroundTasks()
        transport = open_transport(
            settings.ssh,
            act_as=settings.act_as,
            setup=settings.setup,
            env=settings.env,
            min_uid=settings.min_uid,
            service_users=SERVICE_USERS,
        )
        scheduler = SCHEDULERS[settings.scheduler] if settings.scheduler else None
        users = UnixUsers(cluster_id, transport, tasks, clock)
        self.admission = Admission(cluster_id, settings, users, AdmittedUsers(cluster_id, store, tasks, clock), clock)
        self.access = AccessPolicy(cluster_id, settings, transport, self.admission)
        self.runners = Runners(cluster_id, settings, transport, observer, tasks, clock, scheduler)
        self.sessions = Sessions(self.access, self.runners, store, archive)
        self.outputs = OutputReader(self.access, self.sessions, self.runners)
        self.details = DetailsReader(self.access, self.sessions, self.runners)
        retry_seconds = min(settings.min_refresh_seconds, 1)
        self.gate = SubmitGate(
            settings.max_submit_commands, lambda: self.sessions.probe(fresh=True), tasks, retry_seconds, clock
        )

    @property
    def kind(self) -> str | None:
        return self.runners.scheduler.kind if self.runners.scheduler else None

    def offered(self, site: Site) -> Site:
        """The site as clients are told of it, with the capabilities that come from the settings."""
        capabilities = set(site.capabilities - {Capability.RESUBMIT})
        if self.settings.follow_history:
            capabilities.add(Capability.HISTORY)
        if self.settings.keep_submissions and Capability.SUBMIT in capabilities:
            capabilities.add(Capability.RESUBMIT)
        return replace(site, capabilities=frozenset(capabilities))

    def update(self, settings: CommonClusterSettings) -> None:
        """Takes settings that differ at most in KEYS_CHANGED_IN_PLACE."""
        self.settings = settings
        self.access.update(settings)

    async def tidy(self) -> None:
        self.runners.tidy()
        self.outputs.tidy()
        self.details.tidy()
        await self.sessions.tidy()

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.runners.transport.close()
