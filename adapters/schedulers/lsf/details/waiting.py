"""The order of waiting jobs, and the limit that a pending reason names.

bjobs lists pending jobs in the order in which they are considered for dispatch (its manual), but fair share and
absolute priorities choose by other means.
"""

import asyncio
import re
from collections.abc import Sequence

from adapters.model.details import Priority, ReachedLimit
from adapters.model.job import Job
from adapters.schedulers.lsf import errors
from adapters.schedulers.lsf.inventory import read_descriptions
from adapters.schedulers.protocol import Run

# A long name is cut at its beginning, so a task's index is always there, before the submit time.
_ROW = re.compile(r"^(\d{1,10}) +\S+ +P[A-Z]+ .*?(?:\[(\d{1,10})\])? +\w{3} +\d+ \d\d:\d\d\b[^\[\n]*$", re.MULTILINE)
_OTHER_ORDER = re.compile(r"^SCHEDULING POLICIES:.*FAIRSHARE|^FAIRSHARE_QUEUES|APS_PRIORITY", re.MULTILINE)
_HOST_COUNT = re.compile(r": \d+ hosts?$")


async def priorities(run: Run, waiting: Sequence[Job]) -> list[list[Priority]]:
    if not waiting:
        return []
    descriptions = read_descriptions(await run("bqueues", "-l"))
    in_order = {name for name, text in descriptions.items() if not _OTHER_ORDER.search(text)}
    if not any(job.queue in in_order for job in waiting):
        return [[] for _ in waiting]
    reply = await run("bjobs", "-u", "all", "-p")
    if "No pending job" not in reply.error_text + reply.text[:100]:
        errors.check("bjobs", reply, has_records=reply.text.startswith("JOBID"))
    return await asyncio.to_thread(_ranked, waiting, reply.text, in_order)


def _ranked(waiting: Sequence[Job], table: str, in_order: set[str]) -> list[list[Priority]]:
    positions: dict[str, int] = {}
    for at, (number, index) in enumerate(_ROW.findall(table)):
        # A plain job's name may end like a task's.
        for native_id in (number, f"{number}[{index}]"):
            positions.setdefault(native_id, at)
    return [
        [Priority(job.queue, (positions[job.native_id],))]
        if job.queue in in_order and job.native_id in positions
        else []
        for job in waiting
    ]


def reached_limit(job: Job) -> ReachedLimit | None:
    """LSF has a sentence for each limit, and no name."""
    sentences = ((job.reason and job.reason.native_text) or "").split(";")
    sentence = next((each.strip() for each in sentences if "limit" in each.lower()), None)
    if sentence is None:
        return None
    return ReachedLimit(_HOST_COUNT.sub("", sentence), job.array_max_running if "array" in sentence.lower() else None)
