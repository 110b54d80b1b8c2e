"""Cancel, hold, release, requeue, signal and update."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from adapters.model.command import Reply
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode
from adapters.model.spec import Action, JobAction, JobChanges, Target
from adapters.schedulers.common.units import batches, round_up
from adapters.schedulers.lsf import errors
from adapters.schedulers.lsf.submit import check_name
from adapters.schedulers.protocol import Run

_COMMANDS = {
    JobAction.CANCEL: "bkill",
    JobAction.HOLD: "bstop",
    JobAction.RELEASE: "bresume",
    JobAction.REQUEUE: "brequeue",
    JobAction.SIGNAL: "bkill",
}
_ANSWER = re.compile(r"^Job <([\d\[\]]+)> ?: (.*)$", re.MULTILINE)
_CODES = (
    ("permission denied", ProblemCode.FORBIDDEN),
    ("No matching job", ProblemCode.NOT_FOUND),
    ("already finished", ProblemCode.WRONG_STATE),
    ("not started yet", ProblemCode.WRONG_STATE),
    ("cannot be changed now", ProblemCode.WRONG_STATE),
)
# LSF carries the action out later.
_ACCEPTED = "Operation is in progress"
# bmod takes one job. Its refusal names none, so this loop prints it as bkill would.
_MODIFY_EACH = """for id do
  said=$({bmod} "$id" 2>&1) || printf 'Job <%s>: %s\\n' "$id" "$(printf '%s\\n' "$said" | tail -n 1)" >&2
done"""
_MODIFIED_AT_ONCE = 200


async def act(
    run: Run, action: Action, targets: Sequence[Target], allows: Callable[[JobAction, Job], bool]
) -> dict[str, Problem]:
    target_ids: dict[str, str] = {}
    commands: dict[tuple[str, ...], list[str]] = {}
    for target in targets:
        for job in _jobs(action, target, allows):
            target_ids[job.native_id] = target.job.native_id
            commands.setdefault(_command(run, action, job), []).append(job.native_id)
    refusals: dict[str, Problem] = {}
    name = _COMMANDS.get(action.kind, "bmod")
    for command, ids in commands.items():
        for batch in batches(dict.fromkeys(ids), _MODIFIED_AT_ONCE if action.kind is JobAction.UPDATE else None):
            for each, problem in read_refusals(name, await run(*command, *batch)).items():
                if target_id := target_ids.get(each) or target_ids.get(each.partition("[")[0]):
                    refusals.setdefault(target_id, problem)
    return refusals


def read_refusals(command: str, reply: Reply) -> dict[str, Problem]:
    """The exit code is 255 if any job was refused, even where the others were not."""
    answers = _ANSWER.findall(reply.error_text)
    if reply.exit_code and not answers:
        raise errors.failure(command, reply)
    return {each: _problem(command, text.strip(), reply.exit_code) for each, text in answers if _ACCEPTED not in text}


def _problem(command: str, text: str, exit_code: int) -> Problem:
    """It holds only this job's line of stderr."""
    own = Reply(exit_code or 255, stderr=text.encode())
    if errors.says_unavailable(text):
        return errors.failure(command, own).problem
    code = next((code for words, code in _CODES if words in text), ProblemCode.REJECTED)
    return own.problem(code, f"{command} was refused: {text}")


def _jobs(action: Action, target: Target, allows: Callable[[JobAction, Job], bool]) -> Iterator[Job]:
    """An array is acted on by task, since `bstop` of the whole would also suspend the tasks that run."""
    tasks = target.job.tasks or ()
    renames = action.changes is not None and action.changes.name is not None
    if not tasks or renames or any(task.is_range for task in tasks):
        yield target.job
    elif action.kind is JobAction.CANCEL:
        yield target.job
        yield from (task for task in tasks if _is_lost(task))
    else:
        yield from (task for task in tasks if allows(action.kind, task))


def _is_lost(job: Job) -> bool:
    return job.native_state in ("UNKWN", "ZOMBI") and not job.is_parent


def _command(run: Run, action: Action, job: Job) -> tuple[str, ...]:
    if action.kind is JobAction.UPDATE:
        bmod = shlex.join((run.path("bmod"), *_changes(action.changes or JobChanges())))
        return "/bin/sh", "-c", _MODIFY_EACH.format(bmod=bmod), "bmod"
    if action.signal is not None:
        return "bkill", "-s", action.signal
    if action.kind is JobAction.CANCEL and _is_lost(job):
        # A plain bkill waits for the host to come back.
        return "bkill", "-r"
    return (_COMMANDS[action.kind],)


def _changes(changes: JobChanges) -> list[str]:
    values = (
        ("-J", changes.name and check_name(changes.name, "changes.name")),
        ("-q", changes.queue),
        ("-P", changes.account),
        ("-W", str(round_up(changes.time_limit_seconds, 60)) if changes.time_limit_seconds else None),
    )
    return [word for flag, value in values if value for word in (flag, value)]
