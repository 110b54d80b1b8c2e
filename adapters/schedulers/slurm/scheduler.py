"""The Slurm adapter."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence

from adapters.model.command import Reply
from adapters.model.details import Consumption, FailureClues, Priority, ReachedLimit, Step
from adapters.model.inventory import Account, Allocation, ComputeNode, License, Queue, Reservation
from adapters.model.job import STARTED, WAITING, Job, JobRef, Listing, Quirks
from adapters.model.limits import JobRequest, Limits, SubmitTarget
from adapters.model.problem import Problem, ProblemError
from adapters.model.settings import Table
from adapters.model.spec import Action, JobAction, JobSpec, Target
from adapters.schedulers.common.extras import run_if_installed
from adapters.schedulers.protocol import Capability, Run, Scheduler, Site, SubmitPlan, SubmitReply, Verdict
from adapters.schedulers.slurm import actions, ids, inventory, paths, queue, submit
from adapters.schedulers.slurm.client import USER_NAME, Client, Release
from adapters.schedulers.slurm.details import failures, limits, live_usage, priorities, scripts, steps
from adapters.schedulers.slurm.errors import check
from adapters.schedulers.slurm.history import Accounting
from adapters.schedulers.slurm.jobs import WaitingJobs
from adapters.schedulers.slurm.native import NATIVE
from adapters.schedulers.slurm.options import SlurmOptions
from adapters.schedulers.slurm.policy.questions import Policy
from adapters.schedulers.slurm.policy.request import job_request
from adapters.schedulers.slurm.policy.rules import show_database
from adapters.schedulers.slurm.recording import RECORDING
from adapters.schedulers.slurm.site import Configuration, read_configuration, read_host_names, read_release

_FROM_ACCOUNTING = frozenset({Capability.HISTORY, Capability.ACCOUNTS})
# Every question about a cluster's status is a probe, and sinfo loads every node.
_HOST_NAMES_SECONDS = 600


class Slurm(Scheduler):
    kind = "slurm"
    title = "Slurm"
    rank = 10
    service_users = ("slurm", "slurmrestd")
    native = NATIVE
    recording = RECORDING
    history_remedy = "run slurmdbd and set AccountingStorageType"
    array_option = "-a.*|--ar(r|ra|ray)?(=.*)?"
    unindented_directive = "#SBATCH"
    limit_refusal = submit.LIMIT_REFUSAL
    time_limit_step_seconds = 60
    ignores_account_case = True
    ranks_jobs = True
    lists_live_usage = False
    options_table = SlurmOptions
    commands = ("squeue", "sacct", "sbatch", "scancel", "scontrol", "sacctmgr", "sinfo", "sshare", "sprio", "sstat")
    # With TZ unset, glibc looks at /etc/localtime for every time printed, which triples their cost.
    environment = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC0", "LC_ALL": "C"}
    # The profile's other SBATCH_ variables hold, as they do by hand.
    submit_unset = (
        # These would spoil sbatch's reply.
        *("SBATCH_WAIT", "SBATCH_DEBUG", "SBATCH_CLUSTERS", "SLURM_CLUSTERS"),
        # These would move the output from where we say that it is.
        *("SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_ARRAY_INX"),
        # sbatch would combine these with our options for GPUs and CPUs, or refuse the two.
        *("SBATCH_GPUS", "SBATCH_GPUS_PER_*", "SBATCH_TRES_PER_TASK", "SBATCH_CPUS_PER_GPU", "SBATCH_OVERCOMMIT"),
    )
    unset = (
        "SQUEUE_*",
        "SACCT_*",
        "SCANCEL_*",
        "SCONTROL_*",
        "SINFO_*",
        "SSHARE_*",
        "SPRIO_*",
        "SSTAT_*",
        *submit_unset,
    )
    quirks = Quirks(
        # Until it forgets a waiting array that was cancelled whole (22.05).
        lists_cancelled_array_as_plain_job=True,
        # For some seconds (22.05 and 24.11).
        records_parts_as_one_job_at_first=True,
    )
    has_repeatable_reads = True
    id_examples = "12, 12_7 or 12+1"
    parse_id = staticmethod(ids.parse_id)
    names = staticmethod(ids.names)
    task_id_template = staticmethod(ids.task_template)

    def __init__(self, options: Table) -> None:
        super().__init__(options)
        self._cluster = options.cluster if isinstance(options, SlurmOptions) else None
        self._release: Release | None = None
        self._configuration = Configuration()
        self._placeholders = paths.Placeholders()
        self._host_names_due = -math.inf
        self._only_user: str | None = None
        self._throttles = queue.Throttles()
        self._waiting_jobs: WaitingJobs = {}

    # ------------------------------------------------------------ reading

    async def detect(self, run: Run) -> bool:
        reply = await run_if_installed(run, "squeue", "--version")
        # squeue reads slurm.conf even for this, and fails in its own words where that is missing.
        return read_release(reply.text) is not None or "squeue: fatal:" in reply.error_text

    async def probe(self, run: Run, user: str) -> Site:
        configuration = read_configuration(await self._show(run, "show", "config"))
        self._release = read_release((await run("squeue", "--version")).text)
        self._configuration = configuration
        capabilities = frozenset(Capability) - (frozenset() if configuration.has_accounting else _FROM_ACCOUNTING)
        if not (configuration.has_accounting and configuration.has_fair_share):
            capabilities -= {Capability.FAIR_SHARE}
        if configuration.weighted_factors is None:
            capabilities -= {Capability.PRIORITIES}
        # sstat has no --clusters.
        if not configuration.measures_usage or self._cluster:
            capabilities -= {Capability.LIVE_USAGE}
        has_private_data = configuration.has_private_jobs or configuration.has_private_associations
        is_restricted = has_private_data and not await self._is_operator(run, user)
        hides = configuration.has_private_jobs and is_restricted
        self._only_user = user if configuration.has_private_associations and is_restricted else None
        self._placeholders = paths.Placeholders(self._release or (), await self._host_names(run))
        kept = configuration.min_job_age
        return Site(
            configuration.version,
            capabilities,
            hides,
            keeps_ended_seconds=kept,
            records_cancels=True,
            stores_scripts=configuration.has_accounting and configuration.stores_scripts,
            shows_jobs_to_all=not configuration.has_private_jobs,
            name=configuration.cluster_name,
        )

    async def list_jobs(self, run: Run) -> Listing:
        return await queue.list_jobs(self._client(run), self._throttles, self._waiting_jobs)

    async def find_jobs(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return await queue.find_jobs(self._client(run), dict.fromkeys(ref.number for ref in refs), self._throttles)

    async def find_finished(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return await self._accounting(run).find(dict.fromkeys(ref.number for ref in refs))

    async def history(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        return await self._accounting(run).history(since, until, owners)

    def expand_path(self, pattern: str, job: Job) -> str | None:
        return self._placeholders.expand(pattern, job)

    # ------------------------------------------------------------ details of jobs

    async def priorities(self, run: Run, waiting: Sequence[Job]) -> Sequence[Sequence[Priority]]:
        return await priorities.priorities(self._client(run), waiting, self._configuration.weighted_factors)

    async def reached_limits(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, ReachedLimit]:
        return await limits.reached_limits(self._client(run), jobs, lambda: self.queues(run))

    async def steps(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, list[Step]]:
        if not self._configuration.has_accounting:
            return await steps.running_steps(self._client(run), jobs)
        return {name: each.steps for name, each in (await steps.recorded_runs(self._client(run), jobs)).items()}

    async def live_usage(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, Consumption | Problem]:
        return await live_usage.live_usage(self._client(run), jobs, has_accounting=self._configuration.has_accounting)

    async def script(self, run: Run, job: Job) -> str | Problem | None:
        return await scripts.from_controller(self._client(run), job)

    async def stored_scripts(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, str]:
        return await scripts.from_accounting(self._client(run), jobs)

    async def failure_clues(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, FailureClues]:
        return await failures.failure_clues(self._client(run), jobs, has_accounting=self._configuration.has_accounting)

    # ------------------------------------------------------------ submitting

    def submit_options(self) -> frozenset[str]:
        return submit.OPTIONS

    def plan_submit(self, spec: JobSpec, marker: str) -> SubmitPlan:
        return submit.plan(spec, marker, self._cluster, self._configuration.cluster_name)

    def read_submit_reply(self, reply: Reply) -> SubmitReply:
        return submit.read_reply(reply)

    async def find_marked(self, run: Run, marker: str, owner: str, since: float) -> str | None:
        accounting = self._accounting(run) if self._configuration.has_accounting else None
        return await submit.find_marked(self._client(run), accounting, marker, owner, since, self.now())

    async def test_submit(self, run: Run, plan: SubmitPlan) -> Verdict:
        return submit.read_test_reply(await run(plan.argv[0], "--test-only", *plan.argv[1:], stdin=plan.script))

    # ------------------------------------------------------------ acting

    def allows(self, action: JobAction, job: Job) -> bool:
        if action is JobAction.UPDATE:
            return job.state in WAITING or job.state in STARTED
        return super().allows(action, job)

    def why_not_requeued(self, job: Job) -> str | None:
        if "+" in job.native_id and not job.native_id.endswith("+0"):
            return f"Slurm requeues a heterogeneous job only as a whole. Requeue {job.cluster}:{job.number} instead."
        if job.record and "0" in (job.record.get("Requeue"), job.record.get("BatchFlag")):
            return "Slurm requeues only a batch job that allows it, as `#SBATCH --requeue` does."
        return None

    async def act(self, run: Run, action: Action, targets: Sequence[Target]) -> Mapping[str, Problem]:
        return await actions.act(self._client(run), action, targets, self._configuration.calls_a_second)

    # ------------------------------------------------------------ inventory

    async def queues(self, run: Run) -> list[Queue]:
        # Without --all, scontrol leaves out hidden partitions, those closed to the user's groups, and their nodes.
        return inventory.read_queues(await self._show(run, "--all", "--oneliner", "show", "partitions"))

    async def compute_nodes(self, run: Run) -> list[ComputeNode]:
        text = await self._show(run, "--all", "--oneliner", "--details", "show", "nodes")
        return await asyncio.to_thread(inventory.read_nodes, text)

    async def accounts(self, run: Run, user: str) -> list[Account]:
        return await self._policy(run).accounts(user)

    async def default_account(self, run: Run, user: str) -> str | None:
        return await self._policy(run).default_account(user)

    async def allocations(self, run: Run, user: str) -> Mapping[str, list[Allocation]]:
        return await self._policy(run).allocations(user)

    async def fair_shares(self, run: Run, user: str) -> Mapping[str, float]:
        return await self._policy(run).fair_shares(user)

    async def queue_limits(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, Limits]:
        return await self._policy(run).queue_limits(queues, nodes)

    async def submit_targets(
        self, run: Run, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> list[SubmitTarget]:
        return await self._policy(run).submit_targets(user, queues, nodes)

    def job_request(self, spec: JobSpec) -> JobRequest:
        return job_request(spec, is_filtered=self._configuration.has_submit_filter)

    async def reservations(self, run: Run) -> list[Reservation]:
        text = await self._show(run, "--oneliner", "show", "reservations")
        return await asyncio.to_thread(inventory.read_reservations, text)

    async def licenses(self, run: Run) -> list[License]:
        return inventory.read_licenses(await self._show(run, "--oneliner", "show", "licenses"))

    def _policy(self, run: Run) -> Policy:
        return Policy(self._client(run), self._configuration, self._only_user)

    def _client(self, run: Run) -> Client:
        site = self._configuration
        return Client(run, self._cluster, self._release, site.counts_gpus or not site.has_gpus)

    def _accounting(self, run: Run) -> Accounting:
        site = self._configuration
        return Accounting(self._client(run), counts_all_gpus=site.counts_gpus and site.counts_gpu_parts)

    async def _host_names(self, run: Run) -> Mapping[str, str]:
        """Only `%N` in an output path needs them, so a site that refuses sinfo loses nothing else."""
        slurm = self._client(run)
        if slurm.is_at_least(paths.REWRITTEN_IN):
            return {}
        if (now := time.monotonic()) < self._host_names_due:
            return self._placeholders.host_names
        self._host_names_due = now + _HOST_NAMES_SECONDS
        try:
            reply = await slurm("sinfo", "--noheader", "--all", "--Node", "--format=%N|%n")
            check("sinfo", reply, answered=bool(reply.stdout))
        except ProblemError:
            return self._placeholders.host_names
        return read_host_names(reply.text)

    async def _show(self, run: Run, *arguments: str) -> str:
        reply = await self._client(run)("scontrol", *arguments)
        check("scontrol", reply, answered=b"=" in reply.stdout)
        return reply.text

    async def _is_operator(self, run: Run, user: str) -> bool:
        if user in ("root", self._configuration.slurm_user):
            return True
        if not self._configuration.has_accounting or not USER_NAME.fullmatch(user):
            return False
        level = await show_database(run, "users", f"name={user}", "format=AdminLevel")
        return level.strip() in ("Operator", "Administrator")
