"""What running jobs have used so far: sstat measures their running steps, and sacct has those that ended."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from adapters.model.command import Reply
from adapters.model.details import Consumption, Step
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.client import Client
from adapters.schedulers.slurm.details.steps import UNFINISHED, memory, recorded_runs
from adapters.schedulers.slurm.errors import UNAVAILABLE, complaints, failure
from adapters.schedulers.slurm.ids import raw_id

_COLUMNS = ("JobID", "MaxRSS", "TRESUsageInTot")
_FAILED_STEP = re.compile(r"problem getting step_layout for (?:StepId=)?(\d+)\.\S+?: (.*)")
# The step has ended since sstat listed it.
_GONE = "Invalid job id"
_REFUSED = "Invalid user id"
_NOT_ASKED = re.compile(r"couldn't get steps for (?:job |JobId=)(\d+)")


async def live_usage(slurm: Client, jobs: Sequence[Job], *, has_accounting: bool) -> dict[str, Consumption | Problem]:
    layout = ("--allsteps", "--noheader", "--parsable2", "--noconvert", f"--format={','.join(_COLUMNS)}")
    reply = await slurm.run("sstat", *layout, f"--jobs={','.join(map(raw_id, jobs))}")
    if reply.exit_code:
        raise ProblemError(failure("sstat", reply))
    running, problems = await asyncio.to_thread(read_steps, reply.text), read_problems(reply)
    if not running and _NOT_ASKED.search(reply.error_text):
        # sstat says the same of a job that has gone as when the controller is down, and exits 0.
        await _require_controller(slurm)
    # After sstat, so that a step which ends in between is not missed.
    runs = await recorded_runs(slurm, jobs) if has_accounting else {}
    found: dict[str, Consumption | Problem] = {}
    for job in jobs:
        if problem := problems.get(raw_id(job)):
            found[job.native_id] = problem
        elif measured := running.get(raw_id(job)):
            found[job.native_id] = _total(measured, runs[job.native_id].steps if job.native_id in runs else [])
    return found


async def _require_controller(slurm: Client) -> None:
    reply = await slurm("scontrol", "ping")
    if " UP" not in reply.text:
        message = "sstat got no answer from Slurm's controller. Try again; if it lasts, tell the cluster's staff."
        raise ProblemError(reply.problem(ProblemCode.SCHEDULER_UNAVAILABLE, message))


def read_steps(text: str) -> dict[str, dict[str, Consumption]]:
    """By the job's raw id, and then by what follows the dot in the step's."""
    found: dict[str, dict[str, Consumption]] = defaultdict(dict)
    for line in text.split("\n"):
        if len(fields := line.split("|")) == len(_COLUMNS):
            row = dict(zip(_COLUMNS, fields, strict=True))
            number, _, step = row["JobID"].partition(".")
            seconds = values.duration(values.tres_amounts(row["TRESUsageInTot"]).get("cpu", ""))
            found[number][step] = Consumption(seconds, memory(row))
    return dict(found)


def read_problems(reply: Reply) -> dict[str, Problem]:
    """By raw id. sstat exits 0 whatever the nodes answer, and its stderr may name other jobs, so that is left out."""
    problems = {}
    for match in filter(None, map(_FAILED_STEP.search, complaints(reply))):
        if _REFUSED in match[2]:
            message = (
                "Slurm tells what a job uses only to its owner. To read as the owner, set act_as for this cluster."
            )
            problems[match[1]] = Problem(ProblemCode.FORBIDDEN, message)
        elif _GONE not in match[2]:
            code = ProblemCode.SCHEDULER_UNAVAILABLE if UNAVAILABLE.search(match[2]) else ProblemCode.COMMAND_FAILED
            problems[match[1]] = Problem(
                code, "sstat got no answer from one of the job's nodes. Try again.", stderr=match[2]
            )
    return problems


def _total(running: dict[str, Consumption], recorded: Sequence[Step]) -> Consumption:
    steps = running | {
        step.native_id.partition(".")[2]: Consumption(step.cpu_seconds, step.peak_memory_bytes)
        for step in recorded
        if step.native_state not in UNFINISHED
    }
    seconds = [each.cpu_seconds for each in steps.values() if each.cpu_seconds is not None]
    peaks = [each.peak_memory_bytes for each in steps.values() if each.peak_memory_bytes]
    return Consumption(sum(seconds) if seconds else None, max(peaks, default=None))
