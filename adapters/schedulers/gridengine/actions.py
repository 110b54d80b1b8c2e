"""Cancels, holds, releases, requeues and changes jobs. The commands answer for each id on stdout."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from adapters.model.command import Reply
from adapters.model.job import STARTED, Job, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.spec import Action, JobAction, JobChanges, Target
from adapters.schedulers.common.units import batches, clock
from adapters.schedulers.gridengine import submit
from adapters.schedulers.gridengine.errors import failure, is_unavailable
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.parse_queue import repeated
from adapters.schedulers.protocol import Run

_COMMANDS = {
    JobAction.CANCEL: ("qdel",),
    JobAction.HOLD: ("qhold",),
    JobAction.RELEASE: ("qrls",),
    JobAction.REQUEUE: ("qmod", "-rj"),
}
_CLEAR_ERROR = ("qmod", "-cj")
ALTERNATIVES = {
    JobAction.SIGNAL: "Grid Engine has no command that signals a job. Submit with -notify to be warned of a kill."
}
_SUBJECT = re.compile(r'(?:job|task|job-array task) "?(\d+)"?(?:(?:\.| task ")(\d+))?', re.ASCII)
_DONE = re.compile(
    r"has deleted|has registered|already in deletion|^modified |Pushed rescheduling|forced the deletion"
    r"|cleared error state|is not in error state"
)
_REFUSALS = tuple(
    (re.compile(text), code, message)
    for text, code, message in (
        ("does not exist|invalid queue or job", ProblemCode.NOT_FOUND, "Grid Engine no longer has this job."),
        (
            "privileges|permission|must be (at least|manager|operator)",
            ProblemCode.FORBIDDEN,
            "Grid Engine lets only the job's owner or an operator do this. Act as its owner.",
        ),
        (
            "not rerunn?able|not restartable",
            ProblemCode.WRONG_STATE,
            "The job is not rerunnable. Submit such jobs with rerunnable: true, or run qalter -r y on this one.",
        ),
        (
            "can not be applied|running job",
            ProblemCode.WRONG_STATE,
            "Grid Engine cannot do this to the job in its present state.",
        ),
        ("", ProblemCode.REJECTED, "Grid Engine refused. Its own words are in stderr."),
    )
)
_FIELDS = {"unknown queue": "changes.queue", "project": "changes.account"}


async def act(run: Run, action: Action, targets: Sequence[Target], options: GridEngineOptions) -> dict[str, Problem]:
    refused: dict[str, Problem] = {}
    ids: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for target in targets:
        if action.kind is not JobAction.UPDATE:
            ids[_COMMANDS[action.kind]] += _ids(action.kind, target.job)
            if action.kind is JobAction.RELEASE:
                # qrls leaves a job in its error state, and exits 0.
                ids[_CLEAR_ERROR] += _ids_in_error(target.job)
        elif problem := _unchangeable(target, action.changes or JobChanges()):
            refused[target.job.native_id] = problem
        else:
            ids[tuple(_qalter(target.job, action.changes or JobChanges(), options))].append(target.job.number)
    commands = [(*command, *batch) for command, each in ids.items() for batch in batches(each)]
    if not commands:
        return refused
    if len(commands) == 1:
        reply = await run(*commands[0])
    else:
        lines = [f"{shlex.join([run.path(name), *rest])} </dev/null || status=$?" for name, *rest in commands]
        reply = await run("/bin/sh", stdin="\n".join(["status=0", *lines, "exit $status\n"]).encode())
    return refused | read_refusals(commands[0][0], reply, [target.job for target in targets])


def _ids(kind: JobAction, job: Job) -> list[str]:
    if kind is JobAction.REQUEUE and job.tasks:
        return [task.native_id for task in job.tasks if task.state in STARTED]
    return [job.native_id]


def _ids_in_error(job: Job) -> Iterator[str]:
    """Task by task, since qmod refuses a waiting task that is in no error state."""
    for row in job.tasks or (job,):
        if row.state is JobState.BLOCKED and row.is_range and row.array_indices:
            yield from (f"{row.number}.{first}-{last}:{step}" for first, last, step in row.array_indices.spans)
        elif row.state is JobState.BLOCKED:
            yield row.native_id


def _unchangeable(target: Target, changes: JobChanges) -> Problem | None:
    if not target.whole:
        return Problem(ProblemCode.UNSUPPORTED, "Grid Engine changes only whole arrays. Name the array, not its task.")
    if changes.time_limit_seconds is not None and any(task.state in STARTED for task in target.job.tasks or ()):
        message = (
            "Grid Engine would show a new time limit on the running tasks and not enforce it. Wait until they end."
        )
        return Problem(ProblemCode.WRONG_STATE, message, "changes.timeLimitSeconds")
    return None


def _qalter(job: Job, changes: JobChanges, options: GridEngineOptions) -> Iterator[str]:
    yield "qalter"
    if changes.name is not None:
        yield from ("-N", submit.job_name(changes.name, "changes.name"))
    if changes.queue is not None:
        yield from ("-q", submit.queue_list(changes.queue, "changes.queue"))
    if changes.account is not None:
        yield from (
            "-P" if options.account_is_project else "-A",
            submit.account_name(changes.account, "changes.account"),
        )
    if changes.time_limit_seconds is not None:
        # `-l` replaces all of the job's requests.
        record = job.record or next((task.record for task in job.tasks or () if task.record), None)
        names, values = (repeated(record, key) if record else [] for key in ("hard_request.name", "hard_request"))
        requests = dict(zip(names, values, strict=False)) | {"h_rt": clock(changes.time_limit_seconds)}
        yield from ("-l", ",".join(f"{name}={value}" for name, value in requests.items()))


def read_refusals(command: str, reply: Reply, jobs: Sequence[Job]) -> dict[str, Problem]:
    """The exit code says little: `qmod -rj` exits 0 on a job that it leaves running."""
    said = Reply(reply.exit_code, stderr=reply.stdout + reply.stderr)
    if is_unavailable(said.error_text):
        raise failure(command, said)
    asked: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        asked[job.number].add(job.native_id)
    refusals: dict[str, Problem] = {}
    general, done = [], False
    for line in filter(None, map(str.strip, said.error_text.splitlines())):
        subject = _SUBJECT.search(line)
        if _DONE.search(line):
            done = True
        elif subject is None:
            general.append(line)
        else:
            # A plain job is sometimes called by its one task, as in `12.1`.
            task = f"{subject[1]}.{subject[2]}"
            code, message = next((code, message) for text, code, message in _REFUSALS if text.search(line))
            problem = Problem(code, message, exit_code=reply.exit_code, stderr=line)
            named = asked[subject[1]] & {task, subject[1]} if subject[2] else asked[subject[1]]
            refusals |= {native_id: problem for native_id in named if native_id not in refusals}
    if reply.exit_code and not done and not refusals:
        text = " ".join(general)
        if "rejected" not in text and "denied" not in text:
            raise failure(command, said)
        field = next((field for cause, field in _FIELDS.items() if cause in text), None)
        raise ProblemError(said.problem(ProblemCode.REJECTED, f"Grid Engine refused: {text[:500]}", field))
    return refusals
