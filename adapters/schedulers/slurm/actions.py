"""Cancels, holds, releases, requeues, signals and changes jobs."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import groupby

from adapters.model.command import Reply
from adapters.model.job import STARTED, Job, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input
from adapters.model.spec import Action, JobAction, JobChanges, Target
from adapters.schedulers.common.units import batches, round_up
from adapters.schedulers.slurm import ids
from adapters.schedulers.slurm.client import Client, cluster_arguments
from adapters.schedulers.slurm.errors import UNAVAILABLE, failure
from adapters.schedulers.slurm.submit import check_name

_ID = r"(?P<id>\d+(?:[_+][\d,:%\[\].-]+)?)"
_REFUSALS = (
    re.compile(rf"scancel: error: Kill job error on job id {_ID}: (?P<why>.+)"),
    re.compile(rf"{_ID}: (?P<why>.+)"),
    re.compile(rf"(?P<why>.+) for job {_ID}"),
)
_CODES = (
    (re.compile(r"Invalid job id"), ProblemCode.NOT_FOUND),
    (re.compile(r"permission denied|Invalid user id", re.IGNORECASE), ProblemCode.FORBIDDEN),
    (re.compile(r"already (finished|complet)|no longer pending|is pending|not running"), ProblemCode.WRONG_STATE),
)
# Said of an array's tasks that the action worked on, or had nothing to do for.
_NO_REFUSAL = re.compile(r"No error|Success")
# With --ctld, scancel makes one call for all jobs, and sends a signal once. Earlier, it could miss a last task.
_ONE_CALL_FROM = (24, 5, 1)
# Where the site limits the rate of calls, a command gets as many ids as that allows in this time.
_SECONDS_A_COMMAND = 8
_TASKS_AN_ID = 1000

# scancel has this many threads, and one that waits to try again keeps its place.
_TASKS_AT_ONCE = 10
# Takes scancel's command line as arguments, and on stdin a line for each run: the number of ids, then the ids.
_SIGNAL_SCRIPT = """while read -r left ids; do
  sh -c 'echo $$; exec "$@" 2>&1' sh "$@" $ids </dev/null | {
    read -r pid
    while IFS= read -r line; do
      printf '%s\\n' "$line" >&2
      case $line in *"transitional state"*|*"Kill job error"*) left=$((left - 1)) ;; esac
      if [ "$left" -eq 0 ]; then kill "$pid" 2>/dev/null; break; fi
    done
  }
done"""


async def act(
    slurm: Client, action: Action, targets: Sequence[Target], calls_a_second: float | None
) -> dict[str, Problem]:
    asked: dict[str, list[Job]] = {}
    for target in targets:
        for job_id in _ids(action.kind, target):
            asked.setdefault(job_id, []).append(target.job)
    refusals: dict[str, Problem] = {}
    async for command, reply in _replies(slurm, action, asked, calls_a_second):
        for job_id, problem in read_refusals(command, reply):
            if action.kind is JobAction.CANCEL and problem.code is ProblemCode.WRONG_STATE:
                continue
            jobs = asked.get(job_id) or _tasks_among(job_id, asked)
            # Of a whole array, Slurm also reports each task that is past the action.
            if not jobs and problem.code is not ProblemCode.WRONG_STATE:
                jobs = asked.get(re.split(r"[_+]", job_id)[0], [])
            for job in jobs:
                refusals.setdefault(job.native_id, problem)
    return refusals


def _tasks_among(job_id: str, asked: Mapping[str, list[Job]]) -> list[Job]:
    """Slurm gives one answer for tasks that fared alike, as `12_3,5-6`."""
    return [job for task_id in ids.task_ids(job_id) for job in asked.get(task_id, ())]


async def _replies(
    slurm: Client, action: Action, asked: Mapping[str, list[Job]], calls_a_second: float | None
) -> AsyncIterator[tuple[str, Reply]]:
    job_ids = list(asked)
    uses_scancel = action.kind in (JobAction.CANCEL, JobAction.SIGNAL)
    if uses_scancel and slurm.is_at_least(_ONE_CALL_FROM):
        # It would also cancel one waiting part of a heterogeneous job, which Slurm otherwise refuses (24.11).
        parts = {each for each in job_ids if "+" in asked[each][0].native_id and each != asked[each][0].number}
        for batch in batches(each for each in job_ids if each not in parts):
            yield "scancel", await slurm("scancel", "--ctld", *_command(action, batch)[1:])
        job_ids = [each for each in job_ids if each in parts]
    # Each id is now one call. Past the site's limit, the command sleeps between calls, and would run out of time.
    most = None if calls_a_second is None else max(int(calls_a_second * _SECONDS_A_COMMAND), 1)
    if action.kind is JobAction.SIGNAL:
        for tasks in batches((each for each in job_ids if "_" in each), most):
            yield "scancel", await _signal_tasks(slurm, _command(action, [])[1:], tasks)
        job_ids = [each for each in job_ids if "_" not in each]
    elif most and not uses_scancel:
        job_ids = list(_with_tasks_joined(job_ids))
    for batch in batches(job_ids, most):
        argv = _command(action, batch)
        yield argv[0], await slurm(*argv)


def _with_tasks_joined(job_ids: list[str]) -> Iterator[str]:
    """scontrol makes one call for `12_[3,5]`."""
    arrays: dict[str, list[str]] = {}
    for job_id in job_ids:
        number, _, index = job_id.partition("_")
        if index:
            arrays.setdefault(number, []).append(index)
        else:
            yield job_id
    for number, indices in arrays.items():
        yield from (f"{number}_[{','.join(some)}]" for some in batches(indices, _TASKS_AN_ID))


def read_refusals(command: str, reply: Reply) -> list[tuple[str, Problem]]:
    if "Unknown job signal" in reply.error_text:
        raise bad_input(
            "signal", "Slurm cannot send that signal. It knows HUP, INT, TERM, USR1 and USR2, among others."
        )
    refusals = []
    is_understood = False
    for line in reply.error_text.splitlines():
        match = next(filter(None, (pattern.fullmatch(line) for pattern in _REFUSALS)), None)
        is_understood |= match is not None
        if match and not _NO_REFUSAL.fullmatch(match["why"]):
            refusals.append(
                (match["id"], _refusal(command, Reply(reply.exit_code, stderr=line.encode()), match["why"]))
            )
    if not is_understood and (reply.exit_code or UNAVAILABLE.search(reply.error_text)):
        raise ProblemError(failure(command, reply))
    return refusals


def _refusal(command: str, reply: Reply, why: str) -> Problem:
    if UNAVAILABLE.search(why):
        return failure(command, reply)
    code = next((code for pattern, code in _CODES if pattern.search(why)), ProblemCode.REJECTED)
    return reply.problem(code, f"Slurm refused: {why.rstrip('.')}.")


def _ids(action: JobAction, target: Target) -> list[str]:
    job = target.job
    # Given an array's number, requeue would run its finished tasks again, and a signal would wait for its pending ones.
    if action is JobAction.REQUEUE and job.tasks is not None:
        return [task.native_id for task in job.tasks if task.state in STARTED]
    # Slurm requeues a heterogeneous job only whole, and only by its plain number.
    if action is JobAction.REQUEUE and job.native_id.endswith("+0"):
        return [job.number]
    if action is JobAction.SIGNAL:
        running = [each for each in job.tasks or (job,) if each.state is JobState.RUNNING]
        # scancel reports a heterogeneous job's part under its raw id.
        return [each.native_id if each.array_id else ids.raw_id(each) for each in running]
    return [job.number if target.whole else job.native_id]


def _command(action: Action, job_ids: list[str]) -> tuple[str, ...]:
    match action.kind:
        case JobAction.CANCEL:
            # scancel exits 0 for an unknown job and names the error only under -v (22.05).
            return "scancel", "--verbose", *job_ids
        case JobAction.SIGNAL:
            # Without --full, the signal reaches the steps but not the script.
            return "scancel", "--verbose", "--full", f"--signal={action.signal}", *job_ids
        case JobAction.UPDATE:
            return "scontrol", "update", f"JobId={','.join(job_ids)}", *_changes(action.changes or JobChanges())
        case _:
            return "scontrol", action.kind.value.lower(), ",".join(job_ids)


def _changes(changes: JobChanges) -> list[str]:
    check_name(changes.name, "changes.name")
    minutes = changes.time_limit_seconds and round_up(changes.time_limit_seconds, 60)
    values = {"Name": changes.name, "Partition": changes.queue, "Account": changes.account, "TimeLimit": minutes}
    return [f"{key}={value}" for key, value in values.items() if value is not None]


async def _signal_tasks(slurm: Client, arguments: Sequence[str], task_ids: Sequence[str]) -> Reply:
    """Signals an array's running tasks once.

    While other tasks of the array wait, the controller delivers the signal but answers "try again later", so scancel
    sends it ten times over 95 seconds and then fails (22.05; the controller's code is the same in 26.05). No spelling
    of the id avoids that. So scancel is stopped once each task has had its first answer, five seconds before the second
    try.
    """
    arrays = groupby(sorted(task_ids), lambda task_id: task_id.partition("_")[0])
    runs = "".join(f"{len(run)} {' '.join(run)}\n" for _, tasks in arrays for run in batches(tasks, _TASKS_AT_ONCE))
    scancel = (slurm.run.path("scancel"), *cluster_arguments(slurm.cluster), *arguments)
    reply = await slurm.run("/bin/sh", "-c", _SIGNAL_SCRIPT, "sh", *scancel, stdin=runs.encode())
    # The pipe hides scancel's exit code, but it names each signal that it sends.
    return Reply(0 if "scancel: Signal " in reply.error_text else 1, stderr=reply.stderr)
