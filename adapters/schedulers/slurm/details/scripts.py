"""A job's script: from the controller one job at a time, or from accounting for many at once. Both exit 0 always."""

import asyncio
import re
from collections.abc import Sequence

from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError, over_limit
from adapters.schedulers.common.wrapper import unwrap
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.client import USER_NAME, Client
from adapters.schedulers.slurm.errors import check, failure

MOST_BYTES = 64 << 20
"""Of the scripts in one read."""
MOST_COMMANDS = 34
"""Of one read: enough to single out two scripts that quote a heading, among 250."""

# It follows the script before with no newline, if that ends with none.
_HEADING = re.compile(r"Batch Script for (\d[\d_+\[\],:%-]*)\n-{80}\n")
_HAS_NONE = re.compile(r"Invalid job id|Job script not specified")
# What `Script.annotate` adds: a line of its own, or a remark after a directive.
_REMARK = re.compile(rf"(?:\n|  )# {values.MARKER.pattern}(?=\n|\Z)")


async def from_controller(slurm: Client, job: Job) -> str | Problem | None:
    reply = await slurm("scontrol", "write", "batch_script", job.number, "-")
    if reply.stdout and not reply.exit_code:
        return await asyncio.to_thread(as_submitted, reply.text)
    if _HAS_NONE.search(reply.error_text):
        return None
    if "Invalid user id" in reply.error_text:
        message = "Slurm gives a script only to the job's owner. To read as the owner, set act_as for this cluster."
        return reply.problem(ProblemCode.FORBIDDEN, message)
    raise ProblemError(failure("scontrol", reply))


async def from_accounting(slurm: Client, jobs: Sequence[Job]) -> dict[str, str]:
    found: dict[str, str] = {}
    by_end = ([job for job in jobs if (job.state is JobState.FINISHED) is has_ended] for has_ended in (True, False))
    groups = [group for group in by_end if group]
    for _ in range(MOST_COMMANDS):
        group = groups.pop()
        if (scripts := await _stored(slurm, group)) is None:
            # Some script quotes a heading. Halving finds it in a few commands.
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
        found |= scripts or {}
        if not groups:
            return found
    raise over_limit("Too many of these jobs' scripts quote sacct's heading for a script. Ask for fewer at once.")


async def _stored(slurm: Client, jobs: Sequence[Job]) -> dict[str, str] | None:
    asked = {job.native_id: _holder(job) for job in jobs}
    printed = bytearray()

    def take(piece: bytes) -> None:
        printed.extend(piece)
        if len(printed) > MOST_BYTES:
            raise over_limit(f"These jobs' scripts have over {MOST_BYTES >> 20} MiB. Ask for fewer at once.")

    # Until accounting hears of a new job, its number may stand for an older one, which an operator would be shown.
    # A finished job's owner may have left the site, and sacct fails for a name that it does not know.
    owners = sorted({job.owner or "" for job in jobs if job.state is not JobState.FINISHED})
    whose = [f"--user={','.join(owners)}"] if owners and all(map(USER_NAME.fullmatch, owners)) else []
    numbers = f"--jobs={','.join(dict.fromkeys(asked.values()))}"
    reply = await slurm("sacct", "--batch-script", *whose, numbers, stream=take)
    check("sacct", reply, answered=bool(printed))
    # Before 24.11, sacct adds a newline to each script.
    added, holders = "" if slurm.is_at_least((24, 11)) else "\n", set(asked.values())
    scripts = await asyncio.to_thread(lambda: read_scripts(printed.decode(errors="replace"), holders, added))
    return scripts and {native_id: scripts[holder] for native_id, holder in asked.items() if holder in scripts}


def _holder(job: Job) -> str:
    """The id to ask sacct for. For a later part of a heterogeneous job it prints some other job's script (24.11)."""
    if job.is_parent and job.tasks:
        # The array's own number would bring a copy for each task.
        return next((task.native_id for task in job.tasks if task.started_at), job.native_id)
    return f"{job.number}+0" if "+" in job.native_id else job.native_id


def read_scripts(text: str, asked: set[str], added: str = "") -> dict[str, str] | None:
    """By the ids that were asked for. None if it is not certain where each script ends."""
    headings = list(_HEADING.finditer(text))
    numbers = {_number(name) for name in asked}
    # sacct prints each record once, and a job may have several: an array's tasks, or a heterogeneous job's parts.
    first = {heading[1]: heading for heading in reversed(headings) if _number(heading[1]) in numbers}
    genuine = [heading for heading in headings if first.get(heading[1]) is heading]
    if len(genuine) < len(headings) and len(asked) > 1:
        return None
    ends = [*(heading.start() for heading in genuine[1:]), len(text)]
    scripts = {
        name: text[heading.end() : end].removesuffix(added)
        for heading, end in zip(genuine, ends, strict=False)
        if (name := _asked_as(heading[1], asked))
    }
    # A script begins with `#!`. For a job with none, sacct prints NONE.
    found = {name: as_submitted(script) for name, script in scripts.items() if script.startswith("#!")}
    return {name: script for name, script in found.items() if script is not None}


def _number(native_id: str) -> str:
    return re.split("[_+]", native_id)[0]


def _asked_as(printed: str, asked: set[str]) -> str | None:
    return next((name for name in (printed, printed.partition("_")[0]) if name in asked), None)


def as_submitted(text: str) -> str | None:
    script = unwrap(text)
    return _REMARK.sub("", text, count=1) if script is text else script
