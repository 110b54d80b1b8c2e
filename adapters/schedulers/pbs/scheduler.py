"""The commands that PBS is asked, and when."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from adapters.model.details import FailureClues, ReachedLimit
from adapters.model.inventory import ComputeNode, Reservation
from adapters.model.job import Job, JobRef, Listing, OutputStream
from adapters.model.problem import Problem, ProblemCode, unsupported
from adapters.model.settings import Table
from adapters.model.spec import Action, JobAction, JobSpec, Target
from adapters.schedulers.common.submit import CLOCK_SKEW_SECONDS
from adapters.schedulers.common.units import EARLIEST_DATE, batches, date_argument
from adapters.schedulers.pbs import failures, submit
from adapters.schedulers.pbs.inventory import read_nodes
from adapters.schedulers.pbs.native import NATIVE
from adapters.schedulers.pbs.options import PbsOptions
from adapters.schedulers.pbs.parse_queue import JobReader
from adapters.schedulers.pbs.recording import RECORDING
from adapters.schedulers.pbs.request import job_request
from adapters.schedulers.pbs.reservations import read_reservations
from adapters.schedulers.pbsfamily import errors, ids, values
from adapters.schedulers.pbsfamily.reached_limits import reached_limits
from adapters.schedulers.pbsfamily.scheduler import PbsFamily
from adapters.schedulers.pbsfamily.site import fetch_server, read_site
from adapters.schedulers.pbsfamily.submit import COMMON_OPTIONS
from adapters.schedulers.protocol import Capability, Run, Site, SubmitPlan

_INDEX_PLACEHOLDER = "^array_index^"
_HISTORY_IS_OFF = re.compile("not configured to maintain job history")
_IN_HISTORY = re.compile("Job has finished")
_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.$-]*")


class Pbs(PbsFamily):
    kind = "pbs"
    whole_array_actions = (JobAction.HOLD, JobAction.RELEASE, JobAction.UPDATE)
    title = "PBS"
    aliases = ("openpbs", "pbspro", "pbsprofessional")
    rank = 30
    service_users = ("pbsadmin", "pbsdata")
    native = NATIVE
    recording = RECORDING
    history_remedy = "set job_history_enable"
    array_option = "-J.*"
    options_table = PbsOptions
    commands = (*PbsFamily.commands, "qselect", "pbs_rstat")
    unset = submit_unset = ("PBS_DPREFIX",)
    version_line = re.compile(r"^pbs_version = \S", re.MULTILINE)
    job_request = staticmethod(job_request)
    check_name = staticmethod(submit.check_name)

    def __init__(self, options: Table) -> None:
        super().__init__(options)
        self._options = PbsOptions.model_validate(options.model_dump())
        self._keeps_history = False

    async def probe(self, run: Run, user: str) -> Site:
        server = await fetch_server(run)
        self._keeps_history = bool(values.flag(server.get("job_history_enable")))
        # Two weeks, unless the site has set it.
        kept = values.duration(server.get("job_history_duration", "336:00:00")) if self._keeps_history else 0
        site = read_site(server, user, keeps_ended_seconds=kept or 0, has_history=self._keeps_history)
        return replace(site, capabilities=site.capabilities | {Capability.RESERVATIONS})

    async def list_jobs(self, run: Run) -> Listing:
        reader = JobReader()
        errors.check(await run("qstat", "-fw", stream=reader.feed), "qstat")
        reader.end_reply()
        return await self._with_subjobs(run, reader)

    async def find_jobs(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        reader = JobReader()
        await self._read(run, reader, ids.operands(refs), "-t")
        return await asyncio.to_thread(reader.listing)

    async def history(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        # A job's record changes when it ends, and may change later. An array that is still going has finished subjobs.
        finished = await self._select(run, owners, "-H", _after("m", since))
        reader = JobReader()
        await self._read(run, reader, finished + await self._select(run, owners, "-J"))
        return await self._with_subjobs(run, reader)

    async def recent_jobs(self, run: Run, owner: str, since: float) -> Listing:
        with_history = ("-x",) if self._keeps_history else ()
        recent = await self._select(run, [owner], *with_history, _after("c", since - CLOCK_SKEW_SECONDS))
        reader = JobReader()
        await self._read(run, reader, recent)
        return await asyncio.to_thread(reader.listing)

    def expand_path(self, pattern: str, job: Job) -> str | None:
        if _INDEX_PLACEHOLDER not in pattern or job.array_id is None:
            return pattern
        return None if job.array_index is None else pattern.replace(_INDEX_PLACEHOLDER, str(job.array_index))

    def default_output_name(self, job: Job, stream: OutputStream) -> str | None:
        return f"{job.native_id}.{'OU' if stream is OutputStream.STDOUT else 'ER'}"

    async def reached_limits(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, ReachedLimit]:
        return await reached_limits(run, jobs)

    async def failure_clues(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, FailureClues]:
        return {job.native_id: failures.failure_clues(job) for job in jobs}

    def submit_options(self) -> frozenset[str]:
        return COMMON_OPTIONS | {"reservation"} | ({"gpuType"} if self._options.gpu_type_resource else set())

    def plan_submit(self, spec: JobSpec, marker: str) -> SubmitPlan:
        return submit.plan_submit(spec, marker, self._options)

    async def act(self, run: Run, action: Action, targets: Sequence[Target]) -> Mapping[str, Problem]:
        problem = Problem(ProblemCode.UNSUPPORTED, "PBS cannot do this to one subjob. Name the whole array instead.")
        subjobs = (each.job for each in targets if each.job.array_index is not None)
        refused = {job.native_id: problem for job in subjobs if action.kind in self.whole_array_actions}
        others = [each for each in targets if each.job.native_id not in refused]
        return {**refused, **await super().act(run, action, others)}

    async def compute_nodes(self, run: Run) -> list[ComputeNode]:
        return await asyncio.to_thread(read_nodes, await run("pbsnodes", "-a"), self._options.gpu_type_resource)

    async def reservations(self, run: Run) -> list[Reservation]:
        return await asyncio.to_thread(read_reservations, await run("pbs_rstat", "-f"))

    async def _with_subjobs(self, run: Run, reader: JobReader) -> Listing:
        """-t would print a whole record for every waiting subjob, so only those that have started are asked for."""
        await self._read(run, reader, await asyncio.to_thread(reader.started_subjobs))
        return await asyncio.to_thread(reader.listing)

    async def _read(self, run: Run, reader: JobReader, operands: Iterable[str], *options: str) -> None:
        """-E sends all the ids in one request, and passes over those that are unknown."""
        for batch in batches(operands):
            for is_retry in (False, True):
                with_history = ("-x",) if self._keeps_history else ()
                reply = await run("qstat", "-fw", "-E", *with_history, *options, *batch, stream=reader.feed)
                # The site has switched history since the probe. With it off, -x prints no job and still exits 0.
                if is_retry or not (_HISTORY_IS_OFF if with_history else _IN_HISTORY).search(reply.error_text):
                    break
                self._keeps_history = not with_history
            errors.check(reply, "qstat", errors.NO_SUCH_JOB, errors.NOT_PERMITTED)
            reader.end_reply()

    async def _select(self, run: Run, owners: Sequence[str] | None, *conditions: str) -> list[str]:
        if owners is not None and not owners:
            return []
        by_owner = ("-u", ",".join(owners)) if owners and all(map(_USER.fullmatch, owners)) else ()
        reply = await run("qselect", *conditions, *by_owner)
        if _HISTORY_IS_OFF.search(reply.error_text):
            self._keeps_history = False
            raise unsupported("PBS no longer keeps finished jobs. Ask the site to set job_history_enable.")
        errors.check(reply, "qselect")
        return await asyncio.to_thread(_selected, reply.text)


def _after(attribute: str, since: float) -> str:
    return f"-t{attribute}.ge.{date_argument(max(since, EARLIEST_DATE))}"


def _selected(text: str) -> list[str]:
    found = filter(None, map(ids.split, text.split()))
    return list(dict.fromkeys(each.number + "[]" * each.in_array for each in found))
