"""A job's steps: all of them from sacct, or without accounting the running ones from squeue."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from adapters.model.details import Step
from adapters.model.job import STARTED, Job
from adapters.model.problem import unreadable
from adapters.schedulers.common.units import parse_size
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.client import Client
from adapters.schedulers.slurm.errors import check
from adapters.schedulers.slurm.ids import raw_id
from adapters.schedulers.slurm.parse_rows import new_mark

Row = dict[str, str]

_COLUMNS = (
    *("JobID", "User", "UID", "JobName", "State", "ExitCode", "Submit", "Start", "Elapsed", "NodeList", "TotalCPU"),
    *("MaxRSS", "TRESUsageInTot"),
)
_LATER_COLUMNS = {(21, 8): "SubmitLine", (24, 11): "FailedNode"}
_LIVE_COLUMNS = {
    **{"JobID": "JobID", "StepID": "StepID", "StepName": "JobName", "StepState": "State", "StartTime": "Start"},
    **{"TimeUsed": "Elapsed", "Nodes": "NodeList"},
}
SLURMS_OWN_STEPS = ("batch", "extern", "interactive")
UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "COMPLETING")


@dataclass(frozen=True, slots=True)
class Recorded:
    """Accounting's rows for one run of a job."""

    row: Row
    steps: list[Step] = field(default_factory=list)


async def recorded_runs(slurm: Client, jobs: Sequence[Job]) -> dict[str, Recorded]:
    """The run that each job's row is of, where accounting has heard of it."""
    mark = new_mark()
    columns = (*_COLUMNS, *(name for release, name in _LATER_COLUMNS.items() if slurm.is_at_least(release)))
    # With --duplicates, a job whose number has passed to another is still there.
    selection = ("--allusers", "--duplicates", f"--jobs={','.join(job.native_id for job in jobs)}")
    layout = ("--noheader", "--parsable", "--noconvert", f"--delimiter={mark}", f"--format={','.join(columns)}")
    reply = await slurm("sacct", *selection, *layout)
    check("sacct", reply, answered=bool(reply.stdout))
    return await asyncio.to_thread(lambda: read_runs(read_rows("sacct", reply.text, mark, columns), jobs))


def read_rows(command: str, text: str, mark: str, columns: Sequence[str]) -> Iterator[Row]:
    """A value may hold newlines, so rows are told apart by counting the marks, one of which ends each value."""
    *fields, rest = text.split(mark)
    if len(fields) % len(columns) or (rest.strip() and not rest.startswith("CLUSTER: ")):
        raise unreadable(f"{command} did not print the columns that it was asked for. Check that it is Slurm's own.")
    for at in range(0, len(fields), len(columns)):
        # The id follows the newline that ended the row before, or a heading with the cluster's name.
        fields[at] = fields[at].rpartition("\n")[2]
        yield dict(zip(columns, fields[at : at + len(columns)], strict=True))


def read_runs(rows: Iterator[Row], jobs: Sequence[Job]) -> dict[str, Recorded]:
    runs: dict[str, list[Recorded]] = defaultdict(list)
    for row in rows:
        native_id, is_step, _ = row["JobID"].partition(".")
        if not is_step:
            runs[native_id].append(Recorded(row))
        elif native_id in runs:
            runs[native_id][-1].steps.append(_step(row["JobID"], row))
    return {job.native_id: run for job in jobs if (run := _run_of(job, runs.get(job.native_id, [])))}


def _run_of(job: Job, runs: list[Recorded]) -> Recorded | None:
    own = [run for run in runs if run.row["User"] == job.owner]
    same_start = [run for run in own if job.started_at and values.moment(run.row["Start"]) == job.started_at]
    same_submit = [run for run in own if values.moment(run.row["Submit"]) == job.submitted_at]
    run = next(reversed(same_start or same_submit), None)
    return run and Recorded(run.row, [_with_whole_code(step, job) for step in run.steps])


def _with_whole_code(step: Step, job: Job) -> Step:
    """Before 25.11, sacct takes 128 off a code of 128 or more. The job's own may have come whole from the queue."""
    is_cut = step.exit_code and job.exit_code == step.exit_code + 128
    return structs.replace(step, exit_code=job.exit_code) if is_cut else step


async def running_steps(slurm: Client, jobs: Sequence[Job]) -> dict[str, list[Step]]:
    started, mark = {raw_id(job): job for job in jobs if job.state in STARTED}, new_mark()
    if not started:
        return {}
    layout = ",".join(f"{name}:{mark}" for name in _LIVE_COLUMNS)
    # Given several ids, squeue loads every step anyway.
    selection = (f"--jobs={next(iter(started))}",) if len(started) == 1 else ()
    reply = await slurm("squeue", "--steps", "--noheader", "--all", *selection, f"--Format={layout}")
    check("squeue", reply, answered=bool(reply.stdout))

    def read() -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {job.native_id: [] for job in started.values()}
        for row in read_rows("squeue", reply.text, mark, list(_LIVE_COLUMNS.values())):
            if job := started.get(row["JobID"]):
                found[job.native_id].append(_step(f"{job.native_id}.{row['StepID'].partition('.')[2]}", row))
        return {name: sorted(steps, key=_as_in_sacct) for name, steps in found.items()}

    return await asyncio.to_thread(read)


def _as_in_sacct(step: Step) -> tuple[int, str]:
    suffix = step.native_id.partition(".")[2]
    return int(suffix) if suffix.isdecimal() else -1, suffix


def _step(native_id: str, row: Row) -> Step:
    # As in `CANCELLED by 1234`.
    state, name, command = row["State"].partition(" ")[0], row["JobName"], row.get("SubmitLine", "")
    has_ended = state not in UNFINISHED and "ExitCode" in row
    code, signal = values.exit_status(row["ExitCode"]) if has_ended else (None, None)
    # Without -J, srun names a step after the program that it runs.
    is_named = any(f" {option}{name} " in command for option in ("-J", "-J ", "--job-name=", "--job-name "))
    return Step(
        native_id=native_id,
        name=name or None,
        name_is_private=not is_named and native_id.partition(".")[2] not in SLURMS_OWN_STEPS,
        command_line=command or None,
        native_state=state or None,
        # `0:0` is also what Slurm writes for a step that it stopped itself.
        exit_code=code if code or state == "COMPLETED" else None,
        exit_signal=signal,
        started_at=values.moment(row["Start"]),
        elapsed_seconds=values.duration(row["Elapsed"]),
        cpu_seconds=values.duration(row["TotalCPU"]) if has_ended else None,
        peak_memory_bytes=memory(row) if has_ended else None,
        node_names=values.hosts(row["NodeList"]),
    )


def memory(row: Row) -> int | None:
    """MaxRSS is the peak of one task, and TRESUsageInTot the sum over a step's tasks."""
    sizes = (values.tres_amounts(row["TRESUsageInTot"]).get("mem", ""), row["MaxRSS"])
    return max(parse_size(size) or 0 for size in sizes) or None
