"""Builds the condor_submit command, and reads its reply.

The submit description is given as arguments, `name=value` each, so there are no lines for a value to break out of.
"""

import math
import re
from collections.abc import Iterator

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, errors, quoting
from adapters.schedulers.htcondor.values import MIB
from adapters.schedulers.htcondor.writing import job_script, paths

OPTIONS = frozenset(
    {"name", "account", "timeLimitSeconds", "nodeCount", "cpusPerNode", "gpusPerNode", "gpuType", "memoryPerNodeBytes"}
    | {"workDir", "stdoutPath", "stderrPath", "arguments", "environment", "hold", "rerunnable", "startAfter", "array"}
    | {"email", "nativeArguments"}
)
INDEX_VARIABLE = "HPCQL_ARRAY_INDEX"
# `allowed_execute_duration` only holds a job. A deferred job counts as running while it waits on its machine.
OUT_OF_TIME = f"JobStatus == 2 && time() - max({{JobCurrentStartDate, DeferralTime ?: 0}}) > {attributes.TIME_LIMIT}"

_LACKING = {
    "queue": (
        "input.queue",
        "HTCondor has no queues. Choose machines with `requirements=…` in nativeArguments, or give an account.",
    ),
    "qos": ("input.qos", "HTCondor has no QOS. Give an account, or pass `priority=…` in nativeArguments."),
    "reservation": (
        "input.reservation",
        "HTCondor has no reservations. Choose machines with `requirements=…` in nativeArguments.",
    ),
    "tasks_per_node": (
        "input.tasksPerNode",
        "HTCondor counts CPUs, not tasks. Ask for cpusPerNode, and give mpirun the number of ranks.",
    ),
    "dependencies": (
        "input.dependencies",
        "An HTCondor job cannot wait for another. Use DAGMan, or submit with `hold` and release the job in time.",
    ),
}
_COMMAND = re.compile(r"(\+|MY\.)?([A-Za-z_][\w.]*) *=([^\x00-\x1f\x7f]*)", re.ASCII | re.IGNORECASE)
_MAX_IDLE = ("max_idle", "materialize_max_idle")
_GROUP = re.compile(r"[\w.-]+", re.ASCII)
_LAST_START_TIME = 2**31 - 1
_START_WINDOW_SECONDS = 10 * 365 * 86400
_MOST_SPANS = 1000

_TOO_MANY = "MAX_JOBS_PER_SUBMISSION"
_IDS = re.compile(r"^([1-9]\d{0,9})\.0 - \1\.\d+$", re.MULTILINE | re.ASCII)
_UNREACHED = re.compile(r"^ERROR: (?:Can't find address of|Failed to connect to (?:local )?queue manager)", re.M)
# The schedd's reason follows, if it gave an answer.
_NOT_COMMITTED = re.compile(r"^ERROR: Failed to commit job submission into the queue\.\n(ERROR: )?", re.MULTILINE)
# A wrapper may say "ERROR" too, so these are only the words that are surely condor_submit's.
_REFUSED = re.compile(
    r"^(?:ERROR: (?:Parse error in expression|Invalid accounting_group|Invalid log file|No such directory|on Line \d+"
    r"|Notification must be|I don't know about the|Late materialization is not allowed|Can't open \")"
    r"|Number of submitted jobs would exceed|condor_submit: invalid attribute name)",
    re.MULTILINE,
)


def plan(spec: api.JobSpec, marker: str, scripts_dir: str, now: float) -> api.SubmitPlan:
    _refuse_what_is_lacking(spec)
    native = _native_commands(spec)
    is_factory = bool(spec.array and spec.array.max_running) or any(name in _MAX_IDLE for name, _ in native)
    commands = [f'MY.{attributes.MARKER}="{marker}"', *_request(spec), *paths.commands(spec), *_timing(spec, now)]
    if spec.hold:
        # With `hold`, a factory goes on making held tasks after its release (23.9).
        commands.append("MY.JobMaterializePaused=1" if is_factory else "hold=true")
    of_array, queue = _array(spec, is_factory=is_factory)
    is_certain = paths.MOVE_OUTPUT.isdisjoint(name for name, _ in native)
    stdout, stderr = paths.patterns(spec) if is_certain else (None, None)
    return api.SubmitPlan(
        ("condor_submit", "-terse", *commands, *of_array, *(command for _, command in native), "-queue", queue),
        job_script.text(spec),
        stdout_pattern=stdout,
        stderr_pattern=stderr,
        launcher=job_script.launcher(scripts_dir, marker, is_array=spec.array is not None),
        default_work_dir=spec.work_dir if is_certain else None,
    )


def _refuse_what_is_lacking(spec: api.JobSpec) -> None:
    for name, (field, message) in _LACKING.items():
        if getattr(spec, name):
            raise api.unsupported(message, field)
    if (spec.node_count or 1) > 1:
        raise api.unsupported(
            "An ordinary HTCondor job has one machine. Where the site has the parallel universe, pass "
            "`universe=parallel` and `machine_count=…` in nativeArguments.",
            "input.nodeCount",
        )
    if spec.rerunnable is False:
        raise api.unsupported(
            "HTCondor starts every evicted job again. To remove it instead, pass "
            "`periodic_remove=JobStatus == 1 && NumJobStarts > 0` in nativeArguments.",
            "input.rerunnable",
        )
    if spec.email and spec.email.on_start:
        message = (
            "HTCondor mails at a job's start only from 24.10 on, and then not at its end. Leave out onStart: pass "
            "`notification=Start` in nativeArguments, or subscribe to jobEvents."
        )
        raise api.unsupported(message, "input.email.onStart")


def _native_commands(spec: api.JobSpec) -> list[tuple[str, str]]:
    """Each command with its name, in lower case."""
    ours = {"executable": "script", "cmd": "script", "queue": "array", "max_materialize": "array.maxRunning"}
    if spec.array:
        ours |= {"environment": "environment", "env": "environment"}
    found = []
    for argument in spec.native_arguments:
        if (match := _COMMAND.fullmatch(argument)) is None:
            raise api.bad_input(
                "input.nativeArguments",
                "On HTCondor, each of `input.nativeArguments` is one submit command on one line, such as "
                '`request_disk=2G` or `+ProjectName="x"`, and not an option of condor_submit.',
            )
        name = match[2].lower()
        if name in ours or name.startswith("hpcql"):
            remedy = f"Use `{ours[name]}`." if name in ours else "Choose another name."
            raise api.unsupported(f"The gateway sets `{match[2]}` itself. {remedy}", "input.nativeArguments")
        if name in _MAX_IDLE and spec.array is None:
            raise api.bad_input(
                "input.nativeArguments", f"`{match[2]}` is for an array. Give `array`, or leave it out."
            )
        if spec.time_limit_seconds and name in ("periodic_remove", "periodicremove"):
            message = "The time limit is the job's `periodic_remove`. Leave one out, or put the limit in your own."
            raise api.bad_input("input.nativeArguments", message)
        # As an argument, condor_submit takes only this spelling of `+Name`.
        found.append((name, f"{'MY.' if match[1] else ''}{match[2]}={match[3].strip()}"))
    return found


def _request(spec: api.JobSpec) -> Iterator[str]:
    if spec.name is not None:
        yield f"MY.JobBatchName={quoting.expression(spec.name)}"
    if spec.account is not None:
        yield f"accounting_group={group_name(spec.account, 'input.account')}"
    if spec.cpus_per_node is not None:
        yield f"request_cpus={spec.cpus_per_node}"
    if spec.memory_per_node_bytes is not None:
        yield f"request_memory={-(-spec.memory_per_node_bytes // MIB)}MB"
    if spec.gpus_per_node is not None:
        yield f"request_gpus={spec.gpus_per_node}"
    if spec.gpu_type is not None:
        if spec.gpus_per_node is None:
            raise api.bad_input("input.gpuType", "On HTCondor, `input.gpuType` needs `gpusPerNode`. Give both.")
        yield f"require_gpus=DeviceName == {quoting.expression(spec.gpu_type)}"
    if spec.email is not None:
        yield f"notify_user={','.join(spec.email.to)}"
        yield f"notification={'Complete' if spec.email.on_end else 'Never'}"


def group_name(text: str, field: str) -> str:
    if not _GROUP.fullmatch(text):
        raise api.bad_input(field, "An accounting group's name has only letters, digits, `_`, `-` and `.`.")
    return text


def _timing(spec: api.JobSpec, now: float) -> Iterator[str]:
    if spec.time_limit_seconds is not None:
        yield from (f"MY.{attributes.TIME_LIMIT}={spec.time_limit_seconds}", f"periodic_remove={OUT_OF_TIME}")
    if spec.start_after is not None and spec.start_after > now:
        if spec.start_after > _LAST_START_TIME:
            raise api.bad_input("input.startAfter", "HTCondor keeps times only until January 2038. Use hold instead.")
        # By default, a job takes its machine 5 minutes early, and is held if it cannot start on the second.
        yield f"deferral_time={math.ceil(spec.start_after)}"
        yield from ("deferral_prep_time=0", f"deferral_window={_START_WINDOW_SECONDS}")


def _array(spec: api.JobSpec, *, is_factory: bool) -> tuple[list[str], str]:
    """The commands that tell each task its index, and the argument of `queue`."""
    if (array := spec.array) is None:
        return [], "1"
    commands = [f"MY.{attributes.INDEX}=$INT(hpcql_index)", f"environment={INDEX_VARIABLE}=$INT(hpcql_index)"]
    if array.max_running:
        commands.append(f"max_materialize={array.max_running}")
    if is_factory:
        spans = array.index_set.spans
        if len(spans) > _MOST_SPANS:
            message = f"With maxRunning, HTCondor takes {_MOST_SPANS:,} runs of evenly spaced indices. Split the array."
            raise api.bad_input("input.array.indices", message)
        # A factory reads the folder's name again for each task, as a submit command's value.
        if not quoting.is_plain(spec.work_dir or ""):
            message = "With maxRunning, a folder's name can have no `$(`, `$$`, `\\` or last blank. Choose another."
            raise api.unsupported(message, "input.workDir")
        written = ",".join(f"{first}-{last}:{step}" for first, last, step in spans)
        commands.append(f'MY.{attributes.INDICES}="{written}"')
    if array.listed:
        return commands, f"hpcql_index in ({','.join(map(str, array.listed))})"
    return [f"hpcql_index={array.start} + {array.step} * $(ProcId)", *commands], str(len(array.indices))


async def dry_run(run: api.Run, plan: api.SubmitPlan) -> api.Verdict:
    """Tries the description for one job. The schedd, with its rules and limits, is not asked."""
    command, *description = plan.argv[: plan.argv.index("-queue")]
    one_job = ("-dry-run", "/dev/null", "-file", "/dev/null", "-queue", "1")
    reply = await run(command, "executable=/bin/sh", "hpcql_index=0", *description, *one_job)
    answer = read_reply(reply)
    return api.Verdict(answer.refusal or answer.problem) if reply.exit_code else api.Verdict()


def read_reply(reply: api.Reply) -> api.SubmitReply:
    is_array = job_script.IS_ARRAY in reply.text.splitlines()
    ids = tuple(number if is_array else f"{number}.0" for number in _IDS.findall(reply.text))
    said = "\n".join(line for line in reply.text.splitlines() if line != job_script.IS_ARRAY)
    lines = map(str.strip, (*_IDS.sub("", said).splitlines(), *reply.error_text.splitlines()))
    if len(ids) == 1 and reply.exit_code == 0:
        return api.SubmitReply(ids[0], messages=tuple(filter(None, lines)))
    reply = api.Reply(reply.exit_code, said.encode(), reply.stderr)
    answer = _own_failure(reply) if reply.exit_code == 1 and not ids else None
    return answer or api.unexplained("condor_submit", reply, ids)


def _own_failure(reply: api.Reply) -> api.SubmitReply | None:
    said = reply.error_text
    if job_script.NOT_SAVED in said:
        message = "The script could not be saved on the cluster. Check the quota, and the setting scripts_dir."
        return api.SubmitReply(problem=reply.problem(api.ProblemCode.COMMAND_FAILED, message))
    not_committed = _NOT_COMMITTED.search(said)
    if not_committed and not not_committed[1]:
        message = "condor_submit got no answer from HTCondor's schedd, which may still take the job."
        return api.SubmitReply(problem=reply.problem(api.ProblemCode.SCHEDULER_UNAVAILABLE, message), may_exist=True)
    if _UNREACHED.search(said) and errors.says_unavailable(said):
        return api.SubmitReply(problem=errors.failure("condor_submit", reply).problem)
    if not_committed or _UNREACHED.search(said) or _REFUSED.search(said):
        return api.SubmitReply(problem=api.rejected(reply, "HTCondor", "input.array" if _TOO_MANY in said else None))
    return None
