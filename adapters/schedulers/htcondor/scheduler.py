"""The adapter for HTCondor. One cluster of hpcql's is one access point: a schedd, with its own queue and ids."""

import math
from collections.abc import Mapping, Sequence

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, details, history, ids, inventory, queue, site
from adapters.schedulers.htcondor.client import owned_by
from adapters.schedulers.htcondor.native import KEYS, NATIVE
from adapters.schedulers.htcondor.options import HtcondorOptions
from adapters.schedulers.htcondor.recording import RECORDING
from adapters.schedulers.htcondor.writing import actions, job_script, paths, submit

_ALWAYS = frozenset(
    {api.Capability.SUBMIT, api.Capability.ARRAY_INDICES, api.Capability.OUTPUT, api.Capability.SCRIPT}
    | {api.Capability.REQUEUE, api.Capability.UPDATE, api.Capability.LIVE_USAGE}
)
_KEPT_SECONDS = 300
"""Even a busy schedd's history reaches this far back before it is rotated away."""


class Htcondor(api.Scheduler):
    kind = "htcondor"
    title = "HTCondor"
    aliases = ("condor",)
    rank = 60
    service_users = ("condor",)
    native = NATIVE
    recording = RECORDING
    options_table = HtcondorOptions
    history_remedy = "set HISTORY in the configuration of the schedd's host"
    commands = (
        *("condor_version", "condor_config_val", "condor_q", "condor_history", "condor_status", "condor_submit"),
        *actions.COMMANDS,
    )
    history_scans_all = True
    quirks = api.Quirks(task_ids_hold_positions=True, requeued_job_runs_on=True)
    alternatives = actions.ALTERNATIVES
    has_repeatable_reads = True
    id_examples = "12.0 or 12"
    parse_id = staticmethod(ids.job_ref)
    compute_nodes = staticmethod(inventory.compute_nodes)
    script = staticmethod(details.script)
    expand_path = staticmethod(paths.expand)
    read_submit_reply = staticmethod(submit.read_reply)
    test_submit = staticmethod(submit.dry_run)
    act = staticmethod(actions.act)

    def __init__(self, options: api.Table) -> None:
        super().__init__(options)
        own = HtcondorOptions.model_validate(options, from_attributes=True)
        self._keys, self._scripts_dir = (*KEYS, *own.extra_attributes), own.scripts_dir
        self._files = site.HistoryFiles()
        self._schedd: str | None = None

    async def detect(self, run: api.Run) -> bool:
        return site.read_version(await run("condor_version")) is not None

    async def probe(self, run: api.Run, user: str) -> api.Site:
        version, name = site.read_version(await run("condor_version")), await site.schedd_name(run)
        self._files, self._schedd = await site.history_files(run), name
        return api.Site(
            version,
            _ALWAYS | {api.Capability.HISTORY} if self._files.has_jobs else _ALWAYS,
            keeps_ended_seconds=_KEPT_SECONDS if self._files.has_jobs else 0,
            records_cancels=True,
            shows_jobs_to_all=True,
            name=name,
        )

    def task_id_template(self, array_id: str) -> str:
        return f"{array_id}.{api.INDEX_SLOT}"

    async def list_jobs(self, run: api.Run) -> api.Listing:
        return await queue.read_queue(run, self._keys, self.now())

    async def find_jobs(self, run: api.Run, refs: Sequence[api.JobRef]) -> api.Listing:
        return await queue.read_queue(run, self._keys, self.now(), *queue.selection_of(_numbers(refs)))

    async def find_finished(self, run: api.Run, refs: Sequence[api.JobRef]) -> api.Listing:
        return await history.find(run, self._keys, self._files, self.now(), _numbers(refs))

    async def history(self, run: api.Run, since: float, until: float, owners: Sequence[str] | None) -> api.Listing:
        return await history.window(run, self._keys, self._files, self.now(), since, until, owners)

    async def recent_jobs(self, run: api.Run, owner: str, since: float) -> api.Listing:
        selection = f"QDate >= {math.floor(since)} && {owned_by([owner])}"
        parts = [await queue.read_queue(run, self._keys, self.now(), "-constraint", selection)]
        if self._files.has_jobs:
            parts.append(await history.matching(run, self._keys, self.now(), selection))
        return api.Listing.join(parts)

    async def find_marked(self, run: api.Run, marker: str, owner: str, since: float) -> str | None:
        selection = ("-constraint", f'{attributes.MARKER} =?= "{marker}" && {owned_by([owner])}')
        found = await queue.read_queue(run, KEYS, self.now(), *selection)
        if not found.jobs and self._files.has_jobs:
            found = api.Listing.join([found, await history.matching(run, KEYS, self.now(), selection[1])])
        # Anyone can read a marker in the queue, and copy it.
        if jobs := [job for job in found.jobs if job.owner == owner]:
            first = min(jobs, key=lambda job: int(job.number))
            return first.array_id or first.native_id
        if found.unreadable:
            raise api.unreadable("Some of HTCondor's ads could not be read, and the job may be among them.")
        return None

    async def reached_limits(self, run: api.Run, jobs: Sequence[api.Job]) -> Mapping[str, api.ReachedLimit]:
        return {job.native_id: limit for job in jobs if (limit := details.reached_limit(job))}

    async def failure_clues(self, run: api.Run, jobs: Sequence[api.Job]) -> Mapping[str, api.FailureClues]:
        return {job.native_id: details.failure_clues(job) for job in jobs}

    async def queues(self, run: api.Run) -> list[api.Queue]:
        """HTCondor has none: each job is matched with any machine that meets its requirements."""
        return []

    def submit_options(self) -> frozenset[str]:
        return submit.OPTIONS

    def plan_submit(self, spec: api.JobSpec, marker: str) -> api.SubmitPlan:
        return submit.plan(spec, marker, job_script.folder_for(self._scripts_dir, self._schedd), self.now())

    async def tidy(self, run: api.Run) -> None:
        # A site may move a user to another schedd at any time, whose queue says nothing of the earlier one's scripts.
        await job_script.remove_old(run, job_script.folder_for(self._scripts_dir, await site.schedd_name(run)))

    def allows(self, action: api.JobAction, job: api.Job) -> bool:
        if actions.is_not_made_yet(job):
            return False
        # An error holds a job, which is released once the cause is mended.
        is_mendable = action is api.JobAction.RELEASE and job.state is api.JobState.BLOCKED
        return is_mendable or super().allows(action, job)

    def why_not_allowed(self, action: api.JobAction, job: api.Job) -> str | None:
        return actions.NOT_MADE_YET if actions.is_not_made_yet(job) else None


def _numbers(refs: Sequence[api.JobRef]) -> list[str]:
    return list(dict.fromkeys(ref.number for ref in refs))
