"""The one door to the cluster layer: `Fleet`, and the values and helpers that its callers need.

A Fleet finds the clusters that a request names, asks their parts, and joins the answers.
"""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from adapters.cluster import archiving
from adapters.cluster.archive.archive import Archive, ArchiveStatus, Holding
from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.archive.queries.questions import Questions
from adapters.cluster.cluster import Cluster
from adapters.cluster.commands.output_files import Chunk
from adapters.cluster.commands.runner import CommandObserver
from adapters.cluster.concurrency.allowance import Allowance, counted_work, current_allowance
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.concurrency.threads import Threads
from adapters.cluster.details.reader import DetailsReader
from adapters.cluster.details.site_functions import SiteFunction
from adapters.cluster.files.download import Download
from adapters.cluster.files.paths import shown as shown_path
from adapters.cluster.files.reader import Files
from adapters.cluster.filling.ahead import FillProgress
from adapters.cluster.fleet_methods import FileMethods, WebhookMethods
from adapters.cluster.history import History
from adapters.cluster.internal_errors import internal
from adapters.cluster.jobs.arrays import has_every_task, task_count, task_counts
from adapters.cluster.jobs.identity import is_same_job
from adapters.cluster.jobs.records import SubmitStatus
from adapters.cluster.lists.conditions import Condition
from adapters.cluster.lists.cursors import Window
from adapters.cluster.lists.custom_fields import CustomField, taken_as_null, value_type_of
from adapters.cluster.lists.fields import DECLARED, NATIVE, NO_ENUM_VALUES, UNIFORM, Field
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.ordering import BY_ID, Order, OrderField
from adapters.cluster.lists.paging import (
    Page,
    PageRequest,
    Source,
    cut_page,
    over_tasks,
    select_tasks,
)
from adapters.cluster.lists.periods import Period, Periods, zone_named
from adapters.cluster.lists.selection import Selection, problem_of
from adapters.cluster.lists.snapshot import ArrayMode
from adapters.cluster.lists.totals import SUMMED, GroupField, Measure, Sums, TotalsKey, TotalsRequest, rounded
from adapters.cluster.members import ClusterInfo, ClusterPlan, Members
from adapters.cluster.mutations import Mutator, SubmitInput
from adapters.cluster.present import Present
from adapters.cluster.reads.capacity import Capacity, gpu_capacity
from adapters.cluster.reads.inventory import Inventory
from adapters.cluster.routing import Clusters
from adapters.cluster.sessions import ClusterStatus, Statistics, UserSession
from adapters.cluster.settings import CommonClusterSettings, CustomFieldSettings
from adapters.cluster.store import Store
from adapters.cluster.store.webhooks import Delivery, StoredWebhook, Webhook
from adapters.cluster.subscriptions.events import Events
from adapters.cluster.subscriptions.job_events import Batch, Check, EventKind
from adapters.cluster.subscriptions.job_output import follow_output
from adapters.cluster.subscriptions.sweeps import EventsRequest
from adapters.cluster.upkeep import keep_up
from adapters.cluster.webhooks.settings import WebhookSettings
from adapters.cluster.webhooks.webhooks import WebhookRequest, Webhooks
from adapters.cluster.writes import validation
from adapters.cluster.writes.actions import IdResult, allowed_actions
from adapters.cluster.writes.audit import webhook as audit_webhook
from adapters.cluster.writes.submissions import Submissions, SubmitResult
from adapters.cluster.writes.submit_plan import Preview
from adapters.model.inventory import Account, ComputeNode, Queue
from adapters.model.job import Job, OutputStream
from adapters.model.problem import Problem, ProblemError
from adapters.model.spec import JobAction
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.protocol import Capability, Site

__all__ = ["ClusterInfo", "ClusterPlan", "CustomFieldSettings", "Download", "FillProgress", "Fleet", "shown_path"]
__all__ += ["BY_ID", "ArrayMode", "Condition", "Filter", "GroupField", "Order", "OrderField"]  # What to list
__all__ += ["DECLARED", "NATIVE", "NO_ENUM_VALUES", "SUMMED", "UNIFORM", "Field", "value_type_of"]  # Fields
__all__ += ["Measure", "Period", "Periods", "Sums", "TotalsKey", "TotalsRequest", "rounded", "zone_named"]  # Totals
__all__ += ["Batch", "EventKind", "Page", "PageRequest", "Window", "taken_as_null"]  # Pages and events
__all__ += ["over_tasks", "task_count", "task_counts"]  # An array's tasks
__all__ += ["Inventory", "gpu_capacity"]  # What a cluster has
__all__ += ["IdResult", "Mutator", "Preview", "SubmitInput", "SubmitResult", "SubmitStatus"]  # Mutations
__all__ += ["Delivery", "StoredWebhook", "Webhook", "WebhookRequest", "audit_webhook"]  # Webhooks
__all__ += ["Archive", "ArchiveStatus", "Holding", "Stretch"]  # The archive
__all__ += ["Allowance", "BackgroundTasks", "Threads", "counted_work", "current_allowance", "internal"]  # Plumbing

T = TypeVar("T")


class Fleet(FileMethods, WebhookMethods):
    def __init__(
        self,
        clusters: Mapping[str, CommonClusterSettings],
        fields: Mapping[str, CustomFieldSettings],
        store: Store,
        *,
        observer: CommandObserver | None = None,
        clock: Clock | None = None,
        archive: Archive | None = None,
        webhooks: WebhookSettings | None = None,
    ) -> None:
        """Without an `archive` it has a temporary one. It closes either, as it does the store."""
        self.clock = clock or Clock()
        self.archive = archive or Archive(clock=self.clock)
        self.custom_settings = fields
        self.custom_fields = {
            name: CustomField(name, each, self.clock) for name, each in fields.items() if not each.function
        }
        """Those that are read from an attribute, and so can be filtered and sorted by."""
        self.site_functions = {name: SiteFunction(name, each) for name, each in fields.items() if each.function}
        self._members = Members(
            clusters, lambda name, each: Cluster(name, each, store, self.clock, self.archive, observer)
        )
        self.info = self._members.info
        # The parts that follow are public only for tests and for `hpcql check`, which tries them one by one.
        self.clusters = self._members.clusters
        self.submissions = Submissions(self.clusters, store, self.clock)
        self.mutations = BackgroundTasks(keeps_context=True)
        """Mutations under way, which run to their end whether or not their client waits."""
        self.files = Files(self.clusters, store, self.clock)
        self._history = History(self.clusters, self.archive, self.custom_fields, self.clock)
        self._questions = Questions(self.archive, self.custom_fields, self.clock.wall)
        self._events = Events(self.clusters, self._history.with_purged, self.clock)
        self._present = Present(self.clusters, self._history.with_purged)
        self.webhooks = Webhooks(webhooks or WebhookSettings(), store.webhooks, self.clusters, self.clock)
        self._store = store
        self._upkeep = BackgroundTasks()

    async def start(self) -> None:
        self._members.start()
        self._upkeep.start(keep_up(self.clusters.values(), self.submissions, self._store))
        self._upkeep.start(self.archive.keep_up())

    def plan_reload(self, clusters: Mapping[str, CommonClusterSettings]) -> ClusterPlan:
        """Changes nothing. It reads files and may wait for `ssh -G`, so it is for a thread. Raises ValueError."""
        return self._members.plan(clusters)

    async def next_reload(self) -> None:
        await self.clusters.changes.next()

    def reload(self, plan: ClusterPlan) -> None:
        async def mutations_ended() -> None:
            await self.mutations.finish_present()
            await self.submissions.finish_present()

        self._members.apply(plan, mutations_ended)

    async def close(self) -> None:
        await self._upkeep.cancel()
        await self._members.stop()
        await self.submissions.finish()
        await self.mutations.finish()
        await self._members.close()
        await self.archive.close()
        await self._store.close()

    # ------------------------------------------------------------ clusters

    async def look_up(self, viewer: Viewer, named: Callable[[], Collection[str] | None] = lambda: None) -> None:
        """Comes before all else that is done for a viewer: it learns which of the restricted clusters are theirs."""
        await self.clusters.look_up(viewer, named)

    async def sees_every_cluster(self, viewer: Viewer) -> bool:
        await self.look_up(viewer)
        return len(self.clusters.seen_by(viewer)) == len(self.clusters)

    def require_clusters(self, viewer: Viewer, ids: Iterable[str], field: str) -> None:
        seen = self.clusters.seen_by(viewer)
        for each in ids:
            seen.named(each, field)

    async def detected(self, viewer: Viewer, ids: Iterable[str] | None = None) -> list[ClusterInfo]:
        """Those of the clusters that the viewer sees, after a moment's wait for any whose scheduler is not known."""
        seen = self.clusters.seen_by(viewer)
        known = [each for each in (seen if ids is None else ids) if each in seen]
        return await self._members.detected(known)

    def scheduler_kind(self, cluster_id: str) -> str | None:
        return self.clusters[cluster_id].kind

    def user_of(self, viewer: Viewer) -> str | None:
        """The viewer's Unix user. For the start-up token, that is the first cluster's login user."""
        return next((each.access.visibility(viewer).user for each in self.clusters.values()), viewer.user)

    async def status(self, cluster_id: str) -> ClusterStatus:
        return await self.clusters[cluster_id].sessions.status()

    def statistics(self) -> dict[str, Statistics]:
        return {name: cluster.sessions.statistics() for name, cluster in self.clusters.items()}

    async def site(self, viewer: Viewer, cluster_id: str) -> Site:
        site = await self._ask(viewer, cluster_id, UserSession.ready)
        return self.clusters[cluster_id].offered(site)

    async def submit_options(self, viewer: Viewer, cluster_id: str) -> list[str]:
        async def ask(session: UserSession) -> list[str]:
            can_cancel = await session.fetcher.offers(Capability.CANCEL_IF_NEVER_MET)
            own = [*session.scheduler.submit_options(), *["cancelIfNeverMet"] * can_cancel]
            return list(dict.fromkeys([*validation.COMMON_OPTIONS, *sorted(own)]))

        return await self._ask(viewer, cluster_id, ask)

    async def queues(self, viewer: Viewer, cluster_id: str) -> list[Queue]:
        return await self._ask(viewer, cluster_id, lambda session: session.inventory.queues())

    async def compute_nodes(self, viewer: Viewer, cluster_id: str) -> list[ComputeNode]:
        return await self._ask(viewer, cluster_id, lambda session: session.inventory.compute_nodes())

    async def capacity(self, viewer: Viewer, cluster_id: str) -> Capacity | None:
        return await self._ask(viewer, cluster_id, lambda session: session.inventory.capacity())

    async def accounts(self, viewer: Viewer, cluster_id: str) -> list[Account] | None:
        return await self.ask_inventory(viewer, cluster_id, Inventory.accounts)

    async def ask_inventory(
        self,
        viewer: Viewer,
        cluster_id: str,
        ask: Callable[[Inventory, str | None], Awaitable[T]],
        user: str | None = None,
    ) -> T:
        """`ask` gets the user whom the question is about: by default, the viewer's own."""
        about = self.clusters[cluster_id].access.user_asked_about(viewer, user)
        return await self._ask(viewer, cluster_id, lambda session: ask(session.inventory, about))

    async def _ask(self, viewer: Viewer, cluster_id: str, ask: Callable[[UserSession], Awaitable[T]]) -> T:
        """Asks the viewer's session under the cluster's deadline. A failure names the cluster."""
        viewer.require(Scope.READ)
        cluster = self.clusters[cluster_id]
        try:
            async with Deadline(cluster.settings.deadline_seconds, "Asking the scheduler"):
                return await ask(await cluster.sessions.of(viewer))
        except ProblemError as error:
            raise ProblemError(error.problem.on(cluster_id)) from error

    # ------------------------------------------------------------ single jobs

    async def find(
        self, viewer: Viewer, ids: Sequence[str], max_age: float | None, field: str, *, with_tasks: bool = False
    ) -> list[Job | Problem | None]:
        """One answer for each id. None means that there is no such job, or that the viewer may not see it."""
        return await self._present.find(viewer, ids, max_age, field, with_tasks=with_tasks)

    async def newest_array(self, viewer: Viewer, job: Job, *, with_tasks: bool = False) -> Job | None:
        """The array that has this task's or parent's number at present. See `is_part_of`."""
        (found,) = await self.find(viewer, [f"{job.cluster}:{job.array_id}"], None, "id", with_tasks=with_tasks)
        if isinstance(found, Problem):
            raise ProblemError(found)
        return found

    def is_part_of(self, job: Job, array: Job) -> bool:
        """False for a job from history whose number has since passed to `array`."""
        if (job.finished_at or math.inf) >= (array.submitted_at or 0):
            return True
        return is_same_job([job], array.tasks or [array], self.clusters[job.cluster].runners.of().scheduler.quirks)

    async def with_all_tasks(self, viewer: Viewer, parent: Job) -> Job:
        """The array, with the finished tasks that only accounting knows. One from the archive stays as it is."""
        if parent.task_summary is not None or await over_tasks(parent, has_every_task):
            return parent
        found = await self.newest_array(viewer, parent, with_tasks=True)
        return found if found and found.tasks and self.is_part_of(parent, found) else parent

    def allowed_actions(self, viewer: Viewer, job: Job) -> list[JobAction]:
        return allowed_actions(self.clusters[job.cluster], viewer, job)

    def details(self, job: Job) -> DetailsReader:
        """Answers why this job waits or failed, and gives its steps, script and live usage."""
        return self.clusters[job.cluster].details

    def output_path(self, viewer: Viewer, job: Job, stream: OutputStream) -> str | None:
        return self.clusters[job.cluster].outputs.path(viewer, job, stream)

    async def output(
        self, viewer: Viewer, job: Job, stream: OutputStream, offset: int | None, limit: int
    ) -> Chunk | None:
        try:
            return await self.clusters[job.cluster].outputs.read(viewer, job, stream, offset, limit)
        except ProblemError as error:
            raise ProblemError(error.problem.on(job.cluster)) from error

    async def site_values(self, viewer: Viewer, field: str, jobs: Sequence[Job]) -> list[object]:
        """For each of these redacted jobs, what the site's function gives for its custom field, or a Problem."""
        return await self.site_functions[field].values(viewer, jobs)

    # ------------------------------------------------------------ lists

    async def jobs(
        self, viewer: Viewer, wanted: Filter, mode: ArrayMode, request: PageRequest, max_age: float | None
    ) -> Page:
        return await self._present.page(viewer, wanted, mode, request, max_age)

    async def history(
        self,
        viewer: Viewer,
        wanted: Filter,
        mode: ArrayMode,
        request: PageRequest,
        window: Window,
        request_id: str,
        *,
        partial: bool = False,
    ) -> Page:
        return await self._history.page(viewer, wanted, mode, request, window, request_id, partial=partial)

    async def archived_tasks(
        self, viewer: Viewer, parent: Job, wanted: Filter, request: PageRequest, request_id: str
    ) -> Page:
        """For a parent that has a `task_summary`."""
        return await self._history.tasks(viewer, parent, wanted, request, request_id)

    async def matching_tasks(self, viewer: Viewer, parent: Job, wanted: Filter, order: Order) -> Selection:
        return await select_tasks(parent, self.clusters[parent.cluster].access.visibility(viewer), wanted, order)

    async def task_page(self, viewer: Viewer, parent: Job, tasks: Selection, request: PageRequest) -> Page:
        visibilities = {parent.cluster: self.clusters[parent.cluster].access.visibility(viewer)}
        problem = problem_of(parent.cluster, [tasks])
        return await cut_page([tasks], request, visibilities, [Source(parent.cluster, parent.observed_at, problem)])

    def fill_archive(
        self, viewer: Viewer, cluster_id: str, since: float, until: float = math.inf, *, again: bool = False
    ) -> AsyncGenerator[FillProgress, None]:
        return archiving.fill(self.clusters[cluster_id], viewer, since, until, again=again)

    # ------------------------------------------------------------ subscriptions

    def job_events(
        self, viewer: Viewer, ids: Sequence[str] | None, wanted: Filter, mode: ArrayMode, check: Check, *,
        after: str | None = None, current: bool = True, resumable: bool = False, longest_seconds: float = math.inf,
    ) -> AsyncGenerator[Batch, None]:  # fmt: skip
        """Events have cursors only with `after` or `resumable`. A batch may then be empty, to bring a newer one."""
        seen = self.clusters.seen_by(viewer)
        clusters = seen.chosen(wanted.clusters)
        takes_all = ids is None and wanted.clusters is None
        followed: dict[Cluster, list[str]] = {}
        for cluster, native_id in (seen.split(job_id, "ids") for job_id in ids or ()):
            if cluster in clusters:
                followed.setdefault(cluster, []).append(native_id)
        request = EventsRequest(viewer, wanted, mode, check, self._questions, longest_seconds)
        targets = dict.fromkeys(clusters) if ids is None else followed
        return self._events.subscribe(
            request, targets, after, current=current, resumable=resumable, takes_all=takes_all
        )

    def job_output(self, viewer: Viewer, job_id: str, stream: OutputStream, offset: int) -> AsyncGenerator[Chunk, None]:
        cluster, native_id = self.clusters.seen_by(viewer).split(job_id, "id")
        return follow_output(self.clusters, cluster.id, viewer, native_id, stream, offset)

    # ------------------------------------------------------------ mutations

    def mutator(self, viewer: Viewer, request_id: str, max_script_bytes: int) -> Mutator:
        # A copy, so that a mutation keeps its clusters through a reload.
        clusters = Clusters(self.clusters.seen_by(viewer))
        return Mutator(clusters, self.submissions, self.mutations, viewer, request_id, max_script_bytes)

    async def submission(self, viewer: Viewer, key: str) -> SubmitResult | None:
        """The result so far of the viewer's submission with this idempotency key."""
        validation.check_key(key, "idempotencyKey")
        return await self.submissions.look_up(viewer, key)
