"""Cancel, hold, release, requeue and update."""

import re
from collections import defaultdict
from collections.abc import Sequence

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, errors, ids, quoting
from adapters.schedulers.htcondor.client import of_factories_and_jobs
from adapters.schedulers.htcondor.writing import submit

_COMMANDS = {
    api.JobAction.CANCEL: "condor_rm",
    api.JobAction.HOLD: "condor_hold",
    api.JobAction.RELEASE: "condor_release",
    api.JobAction.REQUEUE: "condor_vacate_job",
}
COMMANDS = (*_COMMANDS.values(), "condor_qedit")
ALTERNATIVES = {
    api.JobAction.SIGNAL: "HTCondor signals a job only to end its run: pass `kill_sig=…` in nativeArguments, and "
    "requeue or cancel the job. Or use condor_ssh_to_job."
}
NOT_MADE_YET = "HTCondor has not made this task yet. Act on its whole array, or wait for the task's turn."

# Each id becomes a term of one constraint, which the schedd tries on every job.
_AT_ONCE = 200
_STARTED = (api.JobState.RUNNING, api.JobState.SUSPENDED)
_REFUSALS = (
    (re.compile(r"^Permission denied to \w+ job (\d+\.\d+)$", re.MULTILINE), api.ProblemCode.FORBIDDEN),
    (re.compile(r"^Job (\d+\.\d+) not found$", re.MULTILINE), api.ProblemCode.NOT_FOUND),
    (re.compile(r"^Job (\d+\.\d+) not \w+ to be [\w ]+$", re.MULTILINE), api.ProblemCode.WRONG_STATE),
)
# What was asked for holds, so this is no refusal, although the exit code is 1.
_ALREADY_DONE = re.compile(r"^Job \d+\.\d+ already ", re.MULTILINE)
# With `-long`, each task and factory has a line with its result, and 5 is "permission denied".
_ARRAY_DENIED = re.compile(r"^(?:job|cluster)_(\d+)(?:_\d+)? = 5$", re.MULTILINE)
# For a whole cluster or a constraint, the commands say this much whatever the cause (23.9).
_NONE_MATCHED = re.compile(r"^(?:Couldn't find/\w+ all jobs|No jobs match)", re.MULTILINE)
_EDIT_REFUSED = "No attributes were set"
_HAS_OWN_POLICY = f'!member(unparse(PeriodicRemove), {{"", "false"}}) && {attributes.TIME_LIMIT} is undefined'


def is_not_made_yet(job: api.Job) -> bool:
    """Whether it is one task of a factory that is not in the queue so far."""
    if job.array_index is None or job.record is None:
        return False
    return job.record.get("ProcId") != job.native_id.partition(".")[2]


async def act(run: api.Run, action: api.Action, targets: Sequence[api.Target]) -> dict[str, api.Problem]:
    # Any other word would be taken for a user's name, and stand for all of that user's jobs.
    if not all(ids.job_ref(target.job.native_id) for target in targets):
        raise ValueError("Only a job's or a cluster's id may reach HTCondor's commands.")
    jobs = [target.job.native_id for target in targets if not target.job.is_parent]
    arrays = [target.job.native_id for target in targets if target.job.is_parent]
    if action.changes is not None:
        refused = await _update(run, action, jobs, arrays)
        if action.changes.time_limit_seconds is not None:
            await _restore_limits(run, [each.job for each in targets if each.job.native_id not in refused])
        return refused
    command = _COMMANDS[action.kind]
    refusals: dict[str, api.Problem] = {}
    for batch in api.batches(jobs):
        refusals |= read_refusals(command, await run(command, *batch))
    for batch in api.batches(arrays, _AT_ONCE):
        # To hold a running task is to evict it. A factory has no status, and is paused if it matches.
        waiting = ("-constraint", f"member(ClusterId, {{{','.join(batch)}}}) && (JobStatus ?: 1) == 1")
        selection = waiting if action.kind is api.JobAction.HOLD else batch
        refusals |= read_refusals(command, await run(command, "-long", *selection))
    return refusals


def read_refusals(command: str, reply: api.Reply) -> dict[str, api.Problem]:
    """The exit code is 0 if any job was acted on, so only the lines tell (23.9)."""
    said = f"{reply.text}\n{reply.error_text}"
    denied = api.Problem(api.ProblemCode.FORBIDDEN, f"{command} was refused: permission denied for the array's tasks.")
    refusals = dict.fromkeys(_ARRAY_DENIED.findall(said), denied)
    for pattern, code in _REFUSALS:
        for match in pattern.finditer(said):
            own = api.Reply(1, stderr=match[0].encode())
            refusals[match[1]] = own.problem(code, f"{command} was refused: {match[0]}.")
    if reply.exit_code and not (refusals or _NONE_MATCHED.search(said) or _ALREADY_DONE.search(said)):
        raise errors.failure(command, reply)
    return refusals


async def _update(run: api.Run, action: api.Action, jobs: list[str], arrays: list[str]) -> dict[str, api.Problem]:
    edits, refusals = _edits(action), {}
    if action.changes and action.changes.time_limit_seconds:
        refusals = await _with_own_policy(run, [*jobs, *arrays])
    # An id whose job has left would fail the whole command, as a constraint does not. Only a cluster's id reaches the
    # tasks that its factory has yet to make.
    for native_ids, select in ((jobs, _constraint), (arrays, tuple)):
        for batch in api.batches([each for each in native_ids if each not in refusals], _AT_ONCE):
            reply = await run("condor_qedit", *select(batch), *edits)
            if _EDIT_REFUSED in reply.error_text:
                message = "HTCondor refused the change. The site may protect these attributes: see stderr."
                refusals |= dict.fromkeys(batch, reply.problem(api.ProblemCode.REJECTED, message))
            elif reply.exit_code and not _NONE_MATCHED.search(reply.error_text):
                raise errors.failure("condor_qedit", reply)
    return refusals


async def _restore_limits(run: api.Run, changed: Sequence[api.Job]) -> None:
    """Puts back the limits of arrays' started tasks. A run obeys the ad that it began with, whatever it shows later."""
    by_limit = defaultdict(list)
    for task in (task for job in changed for task in job.tasks or () if task.state in _STARTED):
        limit = (task.record and task.record.get(attributes.TIME_LIMIT)) or ""
        by_limit[limit if limit.isdecimal() else ""].append(task.native_id)
    for limit, native_ids in by_limit.items():
        edits = [f"{attributes.TIME_LIMIT}={limit or 'undefined'}", *([] if limit else ["PeriodicRemove=false"])]
        for batch in api.batches(native_ids, _AT_ONCE):
            reply = await run("condor_qedit", *_constraint(batch), *edits)
            if reply.exit_code and not _NONE_MATCHED.search(reply.error_text):
                raise errors.failure("condor_qedit", reply)


def _constraint(native_ids: Sequence[str]) -> tuple[str, ...]:
    terms = ("ClusterId == {} && ProcId == {}".format(*each.split(".")) for each in native_ids)
    return "-constraint", " || ".join(terms)


def _edits(action: api.Action) -> list[str]:
    changes, edits = action.changes, []
    assert changes is not None
    if changes.queue is not None:
        raise api.unsupported("HTCondor has no queues. Change `Requirements` with condor_qedit.", "changes.queue")
    if changes.name is not None:
        edits.append(f"JobBatchName={quoting.expression(changes.name)}")
    if changes.account is not None:
        group = submit.group_name(changes.account, "changes.account")
        edits += [f'AcctGroup="{group}"', f'AccountingGroup=strcat("{group}.", AcctGroupUser ?: Owner)']
    if changes.time_limit_seconds is not None:
        edits += [f"{attributes.TIME_LIMIT}={changes.time_limit_seconds}", f"PeriodicRemove={submit.OUT_OF_TIME}"]
    return edits


async def _with_own_policy(run: api.Run, native_ids: Sequence[str]) -> dict[str, api.Problem]:
    """Refusals for the jobs whose own `periodic_remove` a time limit would replace."""
    clusters = set((await of_factories_and_jobs(run, "-constraint", _HAS_OWN_POLICY, "-af", "ClusterId")).split())
    message = "The job has a `periodic_remove` of its own, which a time limit would replace. Edit it with condor_qedit."
    problem = api.Problem(api.ProblemCode.UNSUPPORTED, message)
    return {each: problem for each in native_ids if each.partition(".")[0] in clusters}
