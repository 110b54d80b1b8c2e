"""The adapter: which of Grid Engine's commands answers each question."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from adapters.model.command import Reply
from adapters.model.details import FailureClues, Priority, ReachedLimit
from adapters.model.inventory import Account, ComputeNode, License, Queue, Reservation
from adapters.model.job import INDEX_SLOT, Job, JobRef, JobState, Listing, Quirks
from adapters.model.limits import JobRequest, Limits, SubmitTarget
from adapters.model.problem import Problem
from adapters.model.settings import Table
from adapters.model.spec import Action, JobAction, JobSpec, Target
from adapters.schedulers.common import xml
from adapters.schedulers.common.extras import NOT_INSTALLED, run_extra, run_if_installed
from adapters.schedulers.gridengine import actions, inventory, paths, queue, submit
from adapters.schedulers.gridengine.details import failures, waiting
from adapters.schedulers.gridengine.history import History
from adapters.schedulers.gridengine.inventory import fetch_objects, fetch_settings, qconf
from adapters.schedulers.gridengine.job_script import UTC, Shells
from adapters.schedulers.gridengine.native import NATIVE
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.policy import questions
from adapters.schedulers.gridengine.policy.request import job_request
from adapters.schedulers.gridengine.queue import QueueReader
from adapters.schedulers.gridengine.recording import RECORDING
from adapters.schedulers.gridengine.resources import Resources
from adapters.schedulers.gridengine.values import parse_count
from adapters.schedulers.protocol import Capability, Run, Scheduler, Site, SubmitPlan, SubmitReply, Verdict

_ID = re.compile(r"0*([1-9]\d{0,9})(?:\.0*([1-9]\d{0,9}))?", re.ASCII)
# qmaster keeps ids in 32 bits, and would take a larger one for another job's.
_LARGEST_ID = 2**32 - 1
_VERSION = re.compile(r"^(?:[SUA]?GE|OGS/GE|OCS|GCS) \d.*", re.MULTILINE)
_NOT_RERUNNABLE = "2"
# qmaster keeps the last `finished_jobs` jobs, whatever their age. This turns that count into a time.
_MOST_ENDS_A_SECOND = 10


class GridEngine(Scheduler):
    kind = "gridengine"
    title = "Grid Engine"
    enum_value = "GRID_ENGINE"
    aliases = (
        *("ge", "sge", "soge", "oge", "ogs", "uge", "age", "ocs", "gcs", "sungridengine", "sonofgridengine"),
        *("oraclegridengine", "opengridscheduler", "univagridengine", "altairgridengine", "openclusterscheduler"),
        "gridwareclusterscheduler",
    )
    rank = 20
    service_users = ("sgeadmin",)
    native = NATIVE
    recording = RECORDING
    history_remedy = "install qacct and set accounting=true in reporting_params"
    array_option = "-t"
    unindented_directive = "#$"
    limit_refusal = "no suitable queues"
    ranks_jobs = True
    options_table = GridEngineOptions
    commands = (
        *("qstat", "qacct", "qsub", "qdel", "qhold", "qrls", "qmod", "qalter"),
        *("qhost", "qconf", "qselect", "qquota", "qrstat"),
    )
    environment = {"TZ": UTC, "LC_ALL": "C", "SGE_LONG_QNAMES": "-1"}
    submit_unset = ("SGE_DEBUG_LEVEL", "SGE_ND")
    unset = (*submit_unset, "SGE_QACCT_DEBUG", "MORE_INFO")
    whole_array_actions = (JobAction.UPDATE,)
    alternatives = actions.ALTERNATIVES
    # Seen on Son of Grid Engine 8.1.9.
    quirks = Quirks(records_first_host_only=True)
    history_scans_all = True
    has_repeatable_reads = True
    id_examples = "12 or 12.7"
    expand_path = staticmethod(paths.expand_path)
    default_output_name = staticmethod(paths.default_output_name)

    def __init__(self, options: Table) -> None:
        super().__init__(options)
        self._options = GridEngineOptions.model_validate(options, from_attributes=True)
        self._queue = QueueReader(self._options, lambda: self.now())
        self._resources = Resources(self._options)
        self._shells = Shells()
        self._history = History(self._resources, self._queue)
        self._has_zombies = False

    # ------------------------------------------------------------ reading

    async def detect(self, run: Run) -> bool:
        # PBS, Torque and Slurm's wrappers have a qstat too.
        reply = await run_if_installed(run, "qstat", "-help")
        return bool(_VERSION.search(reply.text) or "SGE_ROOT" in reply.error_text)

    async def probe(self, run: Run, user: str) -> Site:
        queue_names = inventory.queue_names(await _queue_summary(run))
        self._queue.overriding_options = await queue.find_overriding_options(run)
        version = _VERSION.search((await run("qstat", "-help")).text)
        qacct = await run_if_installed(run, "qacct", "-help")
        settings = await fetch_settings(run, "-sconf")
        self._shells = Shells.read(settings, await fetch_objects(run, "-sq", queue_names, "qname"))
        consumables, rule = inventory.read_consumables(await qconf(run, "-sc")), None
        if (name := self._options.multi_node_pe) and "{" not in name:
            rule = (await fetch_objects(run, "-sp", [name], "pe_name")).get(name, {}).get("allocation_rule")
        self._resources = Resources(self._options, consumables, rule)
        self._history = History(self._resources, self._queue, qacct.text + qacct.error_text)
        self._queue.collects_messages = True
        capabilities = {Capability.SUBMIT, Capability.REQUEUE, Capability.UPDATE, Capability.OUTPUT}
        capabilities |= {Capability.PRIORITIES, Capability.LIVE_USAGE}
        capabilities |= {Capability.LIMITS, Capability.RESERVATIONS}
        switched_off = "accounting=false" in settings.get("reporting_params", "").lower()
        if qacct.exit_code not in NOT_INSTALLED and not switched_off:
            capabilities.add(Capability.HISTORY)
        if self._options.account_is_project:
            capabilities.add(Capability.ACCOUNTS)
        kept = (parse_count(settings.get("finished_jobs")) or 0) / _MOST_ENDS_A_SECOND
        self._has_zombies = kept > 0
        name = version[0].strip() if version else None
        return Site(name, frozenset(capabilities), keeps_ended_seconds=kept, shows_jobs_to_all=True)

    def parse_id(self, text: str) -> JobRef | None:
        match = _ID.fullmatch(text)
        if match is None or any(int(part) > _LARGEST_ID for part in match.groups("0")):
            return None
        return JobRef(".".join(filter(None, match.groups())), match[1], int(match[2]) if match[2] else None)

    def task_id_template(self, array_id: str) -> str:
        return f"{array_id}.{INDEX_SLOT}"

    async def list_jobs(self, run: Run) -> Listing:
        return await self._queue.all_jobs(run)

    async def find_jobs(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return await self._queue.some_jobs(run, {ref.number for ref in refs})

    async def find_finished(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return await self._history.of_numbers(run, {ref.number for ref in refs})

    async def history(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        return await self._history.of_window(run, since, until, owners)

    # ------------------------------------------------------------ details of jobs

    async def priorities(self, run: Run, jobs: Sequence[Job]) -> Sequence[Sequence[Priority]]:
        return await waiting.priorities(run, jobs)

    async def reached_limits(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, ReachedLimit]:
        return await waiting.reached_limits(run, jobs)

    async def failure_clues(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, FailureClues]:
        return {job.native_id: failures.failure_clues(job) for job in jobs}

    # ------------------------------------------------------------ submitting

    def submit_options(self) -> frozenset[str]:
        return submit.ALWAYS_HONOURED | self._resources.submit_options()

    def plan_submit(self, spec: JobSpec, marker: str) -> SubmitPlan:
        return submit.plan(spec, marker, self._resources, self._shells)

    def read_submit_reply(self, reply: Reply) -> SubmitReply:
        return submit.read_reply(reply)

    async def find_marked(self, run: Run, marker: str, owner: str, since: float) -> str | None:
        # Accounting keeps no context.
        return await self._queue.marked(run, marker, owner)

    async def recent_jobs(self, run: Run, owner: str, since: float) -> Listing:
        return await self._queue.jobs_of(run, owner, with_zombies=self._has_zombies)

    async def test_submit(self, run: Run, plan: SubmitPlan) -> Verdict:
        if "-w" in plan.argv or "-@" in plan.argv:
            # A later `-w` would win over ours, and the job be submitted.
            return Verdict()
        reply = await run("qsub", "-w", "v", *plan.argv[1:], stdin=plan.script, env=plan.env)
        return submit.read_test_reply(reply)

    def job_request(self, spec: JobSpec) -> JobRequest:
        return job_request(spec, self._options)

    # ------------------------------------------------------------ acting

    def allows(self, action: JobAction, job: Job) -> bool:
        if action is JobAction.RELEASE and job.state is JobState.BLOCKED:
            return True
        return action is not JobAction.SIGNAL and super().allows(action, job)

    def why_not_requeued(self, job: Job) -> str | None:
        is_forbidden = job.record and job.record.get("JB_restart") == _NOT_RERUNNABLE
        return "It was submitted as not rerunnable (`-r n`)." if is_forbidden else None

    async def act(self, run: Run, action: Action, targets: Sequence[Target]) -> Mapping[str, Problem]:
        try:
            return await actions.act(run, action, targets, self._options)
        finally:
            self._queue.cache.invalidate(target.job.number for target in targets)

    # ------------------------------------------------------------ inventory

    async def queues(self, run: Run) -> list[Queue]:
        summary = await _queue_summary(run, *self._queue.overriding_options)
        return inventory.read_queues(summary, await fetch_objects(run, "-sq", inventory.queue_names(summary), "qname"))

    async def compute_nodes(self, run: Run) -> list[ComputeNode]:
        hosts = await asyncio.to_thread(inventory.document, "qhost", await run("qhost", "-xml", "-q", "-F"), "qhost")
        gpu = self._options.gpu_resource
        with_gpus = await asyncio.to_thread(inventory.hosts_with, hosts, gpu) if gpu else []
        configured, reasons = await fetch_objects(run, "-se", with_gpus, "hostname"), {}
        if await asyncio.to_thread(inventory.has_errors, hosts):
            # `-s z` leaves out the jobs in the queue.
            options = ("-xml", "-f", "-explain", "Ec", "-qs", "Ec", "-s", "z", *self._queue.overriding_options)
            if reply := await run_extra(run, "qstat", *options):
                reasons = await asyncio.to_thread(inventory.read_errors, reply.stdout)
        return await asyncio.to_thread(inventory.read_nodes, hosts, self._options, configured, reasons)

    async def accounts(self, run: Run, user: str) -> list[Account]:
        return await questions.accounts(run, user)

    async def default_account(self, run: Run, user: str) -> str | None:
        return await questions.default_project(run, user)

    async def queue_limits(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, Limits]:
        return await questions.queue_limits(run, self._options, queues, nodes)

    async def submit_targets(
        self, run: Run, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> list[SubmitTarget]:
        return await questions.submit_targets(run, self._options, user, queues, nodes)

    async def reservations(self, run: Run) -> list[Reservation]:
        return await questions.reservations(run)

    async def licenses(self, run: Run) -> list[License]:
        return await questions.licenses(run)


async def _queue_summary(run: Run, *options: str) -> xml.Element:
    return inventory.document("qstat", await run("qstat", "-xml", "-g", "c", *options), "job_info")
