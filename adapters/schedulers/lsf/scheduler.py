"""The adapter for IBM Spectrum LSF and OpenLava."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec import structs

from adapters.model.command import Reply
from adapters.model.details import FailureClues, Priority, ReachedLimit
from adapters.model.inventory import ComputeNode, Queue, Reservation
from adapters.model.job import INDEX_SLOT, Job, JobRef, Listing, OutputStream, Quirks
from adapters.model.limits import Limits
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.settings import Table
from adapters.model.spec import Action, JobAction, JobSpec, Target
from adapters.schedulers.common.extras import run_extra, run_if_installed
from adapters.schedulers.common.units import batches
from adapters.schedulers.lsf import actions, errors, ids, inventory, jobs, paths, site, submit, values
from adapters.schedulers.lsf.details import failures, scripts, waiting
from adapters.schedulers.lsf.history import has_history, read_history
from adapters.schedulers.lsf.native import NATIVE
from adapters.schedulers.lsf.options import LsfOptions
from adapters.schedulers.lsf.policy import limits
from adapters.schedulers.lsf.policy.request import job_request
from adapters.schedulers.lsf.policy.reservations import read_reservations
from adapters.schedulers.lsf.queue import Bjobs
from adapters.schedulers.lsf.recording import RECORDING
from adapters.schedulers.lsf.site import Product, read_lsid
from adapters.schedulers.protocol import Capability, Run, Scheduler, Site, SubmitPlan, SubmitReply

_ALWAYS = frozenset(
    {
        Capability.SUBMIT,
        Capability.REQUEUE,
        Capability.SIGNAL,
        Capability.UPDATE,
        Capability.OUTPUT,
        Capability.LIMITS,
        Capability.LIVE_USAGE,
        Capability.ARRAY_INDICES,
    }
)


class Lsf(Scheduler):
    kind = "lsf"
    title = "LSF"
    aliases = ("openlava", "ibmlsf", "spectrumlsf", "ibmspectrumlsf", "platformlsf")
    rank = 50
    service_users = ("lsfadmin",)
    native = NATIVE
    recording = RECORDING
    history_remedy = "install bhist or bacct on the login host"
    array_option = "-J"
    limit_refusal = (
        "Cannot exceed queue|Too (?:many|few) (?:processors|tasks)|User cannot use the queue|has been closed"
    )
    time_limit_step_seconds = 60
    ranks_jobs = True
    options_table = LsfOptions
    commands = (
        *("lsid", "bparams", "bjobs", "bhist", "bacct", "bsub", "bkill", "bstop", "bresume", "brequeue", "bmod"),
        *("bqueues", "bhosts", "lshosts", "lsclusters", "bmgroup", "brsvs"),
    )
    # Without LSB_NTRIES, commands wait for ever for a daemon that is down.
    environment: ClassVar[Mapping[str, str]] = {"TZ": "UTC", "LC_ALL": "C", "LSB_NTRIES": "1", "LSB_DISPLAY_YEAR": "Y"}
    submit_unset = ("BSUB_QUIET", "BSUB_QUIET2", "BSUB_STDERR")
    unset = (*submit_unset, "LSB_BJOBS_FORMAT", "LSB_BHOSTS_FORMAT", "LSB_BQUEUES_FORMAT")
    # Some of its outputs give whole minutes, and others seconds.
    quirks = Quirks(time_resolution_seconds=60)
    history_scans_all = True
    has_repeatable_reads = True
    id_examples = "12 or 12[7]"
    parse_id = staticmethod(ids.job_ref)
    job_request = staticmethod(job_request)
    queues_of_nodes = staticmethod(limits.queues_of_nodes)
    submit_targets = staticmethod(limits.submit_targets)
    expand_path = staticmethod(paths.expand_path)

    def __init__(self, options: Table) -> None:
        super().__init__(options)
        self._options = LsfOptions.model_validate(options, from_attributes=True)
        self._product = Product((10, 1))
        self._bjobs = Bjobs(self._product, lambda: self.now())
        self._has_history = False
        self._group_members: frozenset[str] = frozenset()

    async def detect(self, run: Run) -> bool:
        reply = await run_if_installed(run, "lsid")
        return read_lsid(f"{reply.text}\n{reply.error_text}") is not None

    async def probe(self, run: Run, user: str) -> Site:
        lsid = await run("lsid")
        if lsid.exit_code:
            raise errors.failure("lsid", lsid)
        product = read_lsid(lsid.text)
        if product is None:
            message = "lsid is not LSF's own (Slurm has one too). Set scheduler, or point bin_dir at LSF's commands."
            raise ProblemError(lsid.problem(ProblemCode.COMMAND_FAILED, message))
        # lsid answers while the batch daemon is down.
        reply = await run("bparams")
        if reply.exit_code:
            raise errors.failure("bparams", reply, reply.text)
        if product != self._product:
            self._product, self._bjobs = product, Bjobs(product, self.now)
        self._has_history = await has_history(run)
        if self._options.host_group:
            hosts = inventory.read_table("bhosts", await self._bhosts(run), "HOST_NAME")
            self._group_members = frozenset(row["HOST_NAME"] for row in hosts)
        is_private = not product.is_openlava and await site.has_private_jobs(run)
        hides = is_private and not await site.sees_private_jobs(run, user, lsid.text)
        capabilities = _ALWAYS | {Capability.HISTORY} if self._has_history else _ALWAYS
        if not product.is_openlava:
            capabilities |= {Capability.RESERVATIONS}
        if product.is_lsf_10:
            capabilities |= {Capability.SCRIPT, Capability.CANCEL_IF_NEVER_MET}
        # No keeps_ended_seconds: with LSB_QUERY_PORT, bjobs may not show a new job for MBD_REFRESH_TIME.
        name = site.cluster_name(lsid.text)
        return Site(str(product), capabilities, hides_other_jobs=hides, shows_jobs_to_all=not is_private, name=name)

    def task_id_template(self, array_id: str) -> str:
        return f"{array_id}[{INDEX_SLOT}]"

    async def list_jobs(self, run: Run) -> Listing:
        return await self._read_queue(run, ("-u", "all"))

    async def find_jobs(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return Listing.join([await self._read_queue(run, ("-u", "all", *batch)) for batch in _numbers(refs)])

    async def find_finished(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return Listing.join([await self._read_history(run, ("-u", "all", *batch)) for batch in _numbers(refs)])

    async def history(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        # bhist takes one user.
        user = owners[0] if owners and len(owners) == 1 and not owners[0].startswith("-") else "all"
        return await self._read_history(run, ("-u", user, "-C", values.window(since, until)))

    def default_output_name(self, job: Job, stream: OutputStream) -> str | None:
        has_own_file = stream is OutputStream.STDERR and job.stderr_pattern != job.stdout_pattern
        task = f".{job.array_index}" if job.array_index else ""
        return f"{job.number}{task}.{'err' if has_own_file else 'out'}"

    async def priorities(self, run: Run, jobs: Sequence[Job]) -> Sequence[Sequence[Priority]]:
        return await waiting.priorities(run, jobs)

    async def reached_limits(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, ReachedLimit]:
        return {job.native_id: limit for job in jobs if (limit := waiting.reached_limit(job))}

    async def script(self, run: Run, job: Job) -> str | Problem | None:
        return await scripts.script(run, job)

    async def failure_clues(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, FailureClues]:
        return {job.native_id: failures.failure_clues(job) for job in jobs}

    def submit_options(self) -> frozenset[str]:
        return submit.submit_options(self._product)

    def plan_submit(self, spec: JobSpec, marker: str) -> SubmitPlan:
        return submit.plan(
            spec, marker, self.now(), self._product, self._options.host_group, self._options.job_memory_limit
        )

    def read_submit_reply(self, reply: Reply) -> SubmitReply:
        return submit.read_reply(reply)

    async def find_marked(self, run: Run, marker: str, owner: str, since: float) -> str | None:
        found = await asyncio.to_thread(_marked, await self._bjobs.read(run, ("-u", owner)), marker)
        if found is None and self._has_history:
            selection = ("-u", owner, "-S", values.window(since - values.DAY, self.now() + values.DAY))
            ended = await read_history(run, self._options.event_files, selection, self.now())
            found = await asyncio.to_thread(_marked, ended, marker)
        return found

    async def recent_jobs(self, run: Run, owner: str, since: float) -> Listing:
        return await self._bjobs.read(run, ("-u", owner))

    def allows(self, action: JobAction, job: Job) -> bool:
        # A job that starts just as it is held is suspended instead, and the same command resumes it.
        return super().allows(action, job) or (action is JobAction.RELEASE and job.native_state == "USUSP")

    async def act(self, run: Run, action: Action, targets: Sequence[Target]) -> Mapping[str, Problem]:
        return await actions.act(run, action, targets, self.allows)

    async def queues(self, run: Run) -> list[Queue]:
        group = ("-m", self._options.host_group) if self._options.host_group else ()
        table, long = await run("bqueues", "-w", *group), await run("bqueues", "-l", *group)
        return await asyncio.to_thread(inventory.read_queues, table, long)

    async def compute_nodes(self, run: Run) -> list[ComputeNode]:
        nodes = await asyncio.to_thread(inventory.read_nodes, await self._bhosts(run), await run("lshosts", "-w"))
        comments: dict[str, str] = {}
        for batch in batches(node.name for node in nodes if node.native_state == "closed_Adm"):
            if (reply := await run_extra(run, "bhosts", "-l", *batch)) is None:
                break
            comments |= inventory.read_comments(reply.text)
        return [structs.replace(node, reason=comments[node.name]) if node.name in comments else node for node in nodes]

    async def queue_limits(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, Limits]:
        return await asyncio.to_thread(lambda: {each.name: limits.limits_of(each, nodes) for each in queues})

    async def reservations(self, run: Run) -> list[Reservation]:
        return await asyncio.to_thread(read_reservations, await run("brsvs", "-w"), self.now())

    async def _bhosts(self, run: Run) -> Reply:
        return await run("bhosts", "-w", *self._product.uncondensed, *filter(None, [self._options.host_group]))

    async def _read_queue(self, run: Run, selection: Sequence[str]) -> Listing:
        everything = await self._with_memory(await self._bjobs.read(run, selection))
        if (group := self._options.host_group) is None:
            return everything
        # In this order, a job that starts between the two reads is in both.
        dispatched = await self._with_memory(await self._bjobs.read(run, ("-m", group, *selection)))
        return await asyncio.to_thread(site.add_undispatched, dispatched, everything, group, self._group_members)

    async def _read_history(self, run: Run, selection: Sequence[str]) -> Listing:
        listing = await self._with_memory(await read_history(run, self._options.event_files, selection, self.now()))
        if (group := self._options.host_group) is None:
            return listing
        return await asyncio.to_thread(site.keep_group, listing, group, self._group_members)

    async def _with_memory(self, listing: Listing) -> Listing:
        if self._options.job_memory_limit:
            await asyncio.to_thread(jobs.count_memory_once, listing.jobs)
        return listing


def _numbers(refs: Sequence[JobRef]) -> list[list[str]]:
    return list(batches(dict.fromkeys(ref.number for ref in refs)))


def _marked(listing: Listing, marker: str) -> str | None:
    return next((job.number for job in listing.jobs if job.marker == marker), None)
