"""The commands that Torque is asked, and when."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adapters.model.details import FailureClues, ReachedLimit
from adapters.model.inventory import ComputeNode
from adapters.model.job import Job, JobRef, Listing
from adapters.schedulers.pbsfamily import errors, ids, values
from adapters.schedulers.pbsfamily.inventory import read_queues
from adapters.schedulers.pbsfamily.reached_limits import reached_limits
from adapters.schedulers.pbsfamily.scheduler import PbsFamily
from adapters.schedulers.pbsfamily.site import fetch_server, read_site
from adapters.schedulers.pbsfamily.submit import COMMON_OPTIONS
from adapters.schedulers.protocol import Capability, Run, Site
from adapters.schedulers.torque import details, submit
from adapters.schedulers.torque.inventory import read_nodes
from adapters.schedulers.torque.native import NATIVE
from adapters.schedulers.torque.parse_queue import JobReader
from adapters.schedulers.torque.recording import RECORDING
from adapters.schedulers.torque.request import job_request

_LIST = ("qstat", "-f", "-x", "-t")
# qstat connects once for each id, so more than this are read from the list of all jobs.
_MAX_OPERANDS = 40
# It also leaks a connection for each unknown id, and fails once it has used up its ten (6.1.3).
_MAX_UNKNOWN = 6
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


class Torque(PbsFamily):
    kind = "torque"
    title = "Torque"
    rank = 40
    native = NATIVE
    recording = RECORDING
    history_remedy = "set keep_completed"
    array_option = "-t.*"
    submit_unset = ("PBS_DPREFIX",)
    unset = (*submit_unset, "PBS_QSTAT_EXECONLY", "PBS_QSTAT_NO_COMPLETE")
    version_line = re.compile(r"^[Vv]ersion: \d", re.MULTILINE)
    check_name = staticmethod(submit.check_name)
    job_request = staticmethod(job_request)
    plan_submit = staticmethod(submit.plan_submit)

    async def probe(self, run: Run, user: str) -> Site:
        server = await fetch_server(run)
        keeps = [server.get("keep_completed")]
        if not values.integer(keeps[0]):
            queues = read_queues(self.kind, await run("qstat", "-Q", "-f"), server)
            keeps = [dict(queue.attributes).get("keep_completed") for queue in queues]
        kept = [values.integer(each) or 0 for each in keeps]
        site = read_site(server, user, keeps_ended_seconds=min(kept, default=0), has_history=any(kept))
        return replace(site, capabilities=site.capabilities | {Capability.ARRAY_INDICES})

    async def list_jobs(self, run: Run) -> Listing:
        reader = JobReader()
        await _read_all(run, reader)
        return await asyncio.to_thread(reader.listing)

    async def find_jobs(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        reader = JobReader()
        as_spelt = list(dict.fromkeys(ref.number + "[]" * ("[" in ref.text) for ref in refs))
        if await _look_up(run, reader, as_spelt):
            found = reader.numbers()
            respelt = [
                each for each in ids.operands(ref for ref in refs if ref.number not in found) if each not in as_spelt
            ]
            await _look_up(run, reader, respelt + await asyncio.to_thread(reader.awaited))
        return await asyncio.to_thread(reader.listing)

    async def history(self, run: Run, since: float, until: float, owners: Sequence[str] | None) -> Listing:
        return await self.list_jobs(run)

    def expand_path(self, pattern: str, job: Job) -> str | None:
        known = {} if job.is_parent else {"PBS_JOBID": job.native_id, "PBS_JOBNAME": job.name}
        if not all(known.get(braced or bare) for braced, bare in _VARIABLE.findall(pattern)):
            return None
        return _VARIABLE.sub(lambda match: known[match[1] or match[2]] or "", pattern)

    async def reached_limits(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, ReachedLimit]:
        of_arrays = {job.native_id: limit for job in jobs if (limit := details.slot_limit(job))}
        return await reached_limits(run, jobs) | of_arrays

    async def failure_clues(self, run: Run, jobs: Sequence[Job]) -> Mapping[str, FailureClues]:
        return {job.native_id: details.failure_clues(job) for job in jobs}

    def submit_options(self) -> frozenset[str]:
        return COMMON_OPTIONS

    async def compute_nodes(self, run: Run) -> list[ComputeNode]:
        return await asyncio.to_thread(read_nodes, await run("pbsnodes", "-x"))


async def _look_up(run: Run, reader: JobReader, operands: list[str]) -> bool:
    """Whether it read only these, and not the whole queue."""
    if not operands:
        return True
    if len(operands) <= _MAX_OPERANDS:
        reply = await run(*_LIST, *operands, stream=reader.feed)
        if len(errors.NO_SUCH_JOB.findall(reply.error_text)) <= _MAX_UNKNOWN:
            # A job that the site hides from this user is refused by id, and left out of the list.
            errors.check(reply, "qstat", errors.NO_SUCH_JOB, errors.NOT_PERMITTED)
            reader.end_reply()
            return True
    await _read_all(run, reader)
    return False


async def _read_all(run: Run, reader: JobReader) -> None:
    errors.check(await run(*_LIST, stream=reader.feed), "qstat")
    reader.end_reply()
