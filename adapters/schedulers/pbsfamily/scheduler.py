"""The part of the adapter that is the same for PBS and Torque."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from adapters.model.command import Reply
from adapters.model.inventory import ComputeNode, Queue
from adapters.model.job import Job, JobRef, Listing
from adapters.model.limits import Limits, SubmitTarget
from adapters.model.problem import Problem
from adapters.model.spec import Action, Target
from adapters.schedulers.common.extras import run_if_installed
from adapters.schedulers.common.groups import groups_of
from adapters.schedulers.pbsfamily import actions, ids, limits, submit
from adapters.schedulers.pbsfamily.inventory import read_queues
from adapters.schedulers.pbsfamily.site import fetch_server, fetch_server_entries
from adapters.schedulers.protocol import Run, Scheduler, SubmitReply


class PbsFamily(Scheduler):
    commands: ClassVar[tuple[str, ...]] = (
        *("qstat", "qsub", "qdel", "qhold", "qrls", "qrerun", "qsig", "qalter", "qmove", "pbsnodes"),
    )
    environment = {"TZ": "UTC", "LC_ALL": "C"}
    has_repeatable_reads = True
    id_examples = "12, 12.server, 12[] or 12[7].server"
    limit_refusal = "resource limits|Unauthorized Request|Access to queue is denied|Queue is not enabled|Maximum number"
    has_own_accounting = False
    version_line: ClassVar[re.Pattern[str]]
    """What only this scheduler's `qstat --version` prints. Grid Engine's and Slurm's qstat have no such option."""
    parse_id = staticmethod(ids.parse_ref)
    task_id_template = staticmethod(ids.task_template)

    @abstractmethod
    def check_name(self, name: str, field: str) -> None: ...

    async def detect(self, run: Run) -> bool:
        reply = await run_if_installed(run, "qstat", "--version")
        return reply.exit_code == 0 and bool(self.version_line.search(f"{reply.text}\n{reply.error_text}"))

    def names(self, ref: JobRef, job: Job) -> bool:
        return ids.same_job(ref.text, job.native_id)

    async def find_finished(self, run: Run, refs: Sequence[JobRef]) -> Listing:
        return await self.find_jobs(run, refs)

    def read_submit_reply(self, reply: Reply) -> SubmitReply:
        return submit.read_reply(reply)

    async def find_marked(self, run: Run, marker: str, owner: str, since: float) -> str | None:
        for job in (await self.recent_jobs(run, owner, since)).jobs:
            if job.marker == marker and job.owner == owner:
                return job.array_id or job.native_id
        return None

    async def act(self, run: Run, action: Action, targets: Sequence[Target]) -> Mapping[str, Problem]:
        if action.changes and action.changes.name is not None:
            self.check_name(action.changes.name, "changes.name")
        return await actions.act(run, action, targets)

    async def queues(self, run: Run) -> list[Queue]:
        server = await fetch_server(run)
        return read_queues(self.kind, await run("qstat", "-Q", "-f"), server)

    async def queues_of_nodes(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, tuple[str, ...]]:
        return await asyncio.to_thread(limits.queues_of_nodes, queues, nodes)

    async def queue_limits(
        self, run: Run, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> Mapping[str, Limits]:
        known = limits.Queues(self.kind, await fetch_server_entries(run), queues, nodes)
        return await asyncio.to_thread(lambda: {queue.name: known.limits(queue) for queue in queues})

    async def submit_targets(
        self, run: Run, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> list[SubmitTarget]:
        groups = await groups_of(run, user)
        known = limits.Queues(self.kind, await fetch_server_entries(run), queues, nodes)
        return await asyncio.to_thread(known.targets, user, groups)
