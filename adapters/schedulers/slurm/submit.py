"""Builds the sbatch command, reads its reply, and finds the job of a submission whose reply was lost."""

import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from adapters.model.command import Reply
from adapters.model.job import Job, Listing
from adapters.model.problem import ProblemCode, ProblemError, bad_input, unreadable, unsupported
from adapters.model.spec import JobSpec
from adapters.schedulers.common import refusals
from adapters.schedulers.common.submit import BASIC_OPTIONS, CLOCK_SKEW_SECONDS, CONDITIONS, NODE_OPTIONS, index_list
from adapters.schedulers.common.units import round_up
from adapters.schedulers.common.wrapper import wrap
from adapters.schedulers.protocol import SubmitPlan, SubmitReply, Verdict
from adapters.schedulers.slurm import paths, queue, resources
from adapters.schedulers.slurm.client import USER_NAME, Client, cluster_arguments
from adapters.schedulers.slurm.directives import Script, options, spelled
from adapters.schedulers.slurm.errors import UNAVAILABLE, failure
from adapters.schedulers.slurm.history import Accounting
from adapters.schedulers.slurm.values import moment

OPTIONS = BASIC_OPTIONS | NODE_OPTIONS | {"qos", "reservation", "gpusPerNode", "gpuType", "memoryPerNodeBytes"}

_LONGEST_NAME = 1024
_REFUSED_ARGUMENTS = {
    "wait": "Follow the job with jobEvents instead.",
    "test-only": "Use previewJob instead.",
    "wrap": "Put the command in `script` instead.",
    "clusters": "Choose the cluster with `cluster` instead.",
    **dict.fromkeys(("quiet", "help", "usage", "version"), "With it, sbatch prints no job id: leave it out."),
}

# A site's wrapper may drop --parsable.
_ID = re.compile(r"([1-9]\d{0,9})(?:;\S+)?|Submitted batch job ([1-9]\d{0,9})(?: on cluster \S+)?", re.ASCII)
_ESTIMATE = re.compile(r"^sbatch: Job \d+ to start at (\S+)", re.MULTILINE)
_VERDICT = re.compile(r"(?:Batch job submission failed|allocation failure): (.+)")
# The errors of a connection that slurm_errno.c has beyond those in UNAVAILABLE (26.05).
_CONNECTION_ERROR = re.compile(r"file descriptor|would block|^Connection |socket error|closing all communications")
# sbatch says these before it sends anything. Its prefix and exit code prove nothing: a wrapper may borrow both.
_BEFORE_SENDING = re.compile(
    r"^\S*sbatch: (?:fatal: |unrecognized option|invalid option|option (?:'|requires)"
    r"|error: (?:cli_filter plugin terminated|This does not look like a batch script|Batch script (?:is empty|contains)"
    r"|Invalid (?:generic resource|--|numeric value)|unrecognized --|.* is not a valid node count))",
    re.MULTILINE,
)
_NEVER_SENT = re.compile(r"\(connect failure\)|Munge encode failed|can't be reached now|Unable to establish control")
_FIELDS = {
    "Invalid partition": "input.queue",
    "Invalid account": "input.account",
    "Invalid qos": "input.qos",
    "Requested reservation": "input.reservation",
    "Access denied to requested reservation": "input.reservation",
    "Requested time limit": "input.timeLimitSeconds",
    "Invalid job array": "input.array",
    "Job dependency problem": "input.dependencies",
    "Invalid generic resource": "input.gpusPerNode",
}
LIMIT_REFUSAL = (
    "violates accounting/QOS policy|Requested (?:node|partition) configuration|Node count specification invalid"
    "|More processors requested|Memory specification|Memory required by task|Requested time limit|CPU count "
    "|Invalid (?:qos|account|generic resource)|group not permitted|Access/permission denied|partition not available"
)

_CLOCK_AHEAD_SECONDS = 3600
# Takes the tag and then scontrol's command line as arguments, and job numbers on stdin.
SEARCH_SCRIPTS = """tag=$1; shift
while read -r number; do
  if "$@" write batch_script "$number" - </dev/null | grep -F -e "$tag" >/dev/null; then echo "$number"; break; fi
done"""


def plan(spec: JobSpec, marker: str, cluster: str | None, cluster_name: str | None) -> SubmitPlan:
    """`cluster` is the setting for `-M`, and `cluster_name` what the controller calls itself."""
    _check(spec)
    script = Script(spec.script)
    # What follows `:` is for another part of a heterogeneous job.
    native = list(takewhile(lambda option: option.name, options(spec.native_arguments)))
    chosen = {option.name: option.value for option in [*script.options(), *native]}
    if cluster is None and chosen.get("clusters", cluster_name) != cluster_name:
        raise unsupported("The script's --clusters names another cluster. Choose it with `cluster`.", "input.script")
    if "test-only" in chosen:
        raise unsupported("With --test-only, sbatch submits nothing. Remove it, or use previewJob.", "input.script")
    script.drop({*resources.overridden(spec, chosen), *(["hold"] if spec.hold is False else [])})
    script.drop({"wait"}, in_every_part=True)

    # The last --comment wins, and accounting keeps the whole command line: so the tag never displaces a job's own.
    comments = [f"--comment={tag(marker)}"]
    if "comment" in chosen:
        comments.append(f"--comment={chosen['comment'] or ''}")
        script.annotate(tag(marker))
    requests = resources.arguments(spec, chosen, has_foreign_directives=script.has_foreign_directives)
    arguments = [*comments, *_placement(spec), *requests, *_timing(spec)]
    merged = {at for option in native if resources.is_merged(spec, option) for at in option.positions}
    # A flag that shares its word with one of them, as in `-HG2`, stays.
    arguments += [spelled(each) for each in native if each.positions[0] in merged and each.value is None]
    arguments += [word for at, word in enumerate(spec.native_arguments) if at not in merged]
    argv = ("sbatch", "--parsable", *cluster_arguments(cluster), *arguments)
    # Any user can read sbatch's arguments, in SubmitLine, and --export cuts values at commas.
    text = wrap(spec, script.head) if spec.environment or spec.arguments else script.text.encode()
    stdout, stderr = _output_patterns(spec, script, chosen)
    folder = None if "chdir" in chosen or script.has_foreign_directives else spec.work_dir
    return SubmitPlan(argv, text, stdout_pattern=stdout, stderr_pattern=stderr, default_work_dir=folder)


def check_name(name: str | None, field: str) -> None:
    if name is not None and len(name.encode()) > _LONGEST_NAME:
        raise bad_input(field, f"Slurm takes a name of at most {_LONGEST_NAME} bytes. Shorten it.")


def _check(spec: JobSpec) -> None:
    check_name(spec.name, "input.name")
    if spec.gpu_type is not None and not re.fullmatch(r"[\w.+-]+", spec.gpu_type):
        raise bad_input("input.gpuType", "A GPU type is one word, such as a100.")
    for option in options(spec.native_arguments):
        if option.name in _REFUSED_ARGUMENTS:
            message = f"sbatch's --{option.name} cannot be used here. {_REFUSED_ARGUMENTS[option.name]}"
            raise bad_input("input.nativeArguments", message)
        if not option.name and option.value != ":":
            message = (
                "sbatch would take an entry that is no option for a script's name. Use `arguments` for the script's."
            )
            raise bad_input("input.nativeArguments", message)


def _placement(spec: JobSpec) -> Iterator[str]:
    values = {
        "job-name": spec.name,
        "partition": spec.queue,
        "account": spec.account,
        "qos": spec.qos,
        "reservation": spec.reservation,
        "chdir": None if spec.work_dir_is_default else spec.work_dir,
        "output": spec.stdout_path and paths.literal_backslashes(spec.stdout_path),
        "error": spec.stderr_path and paths.literal_backslashes(spec.stderr_path),
    }
    yield from (f"--{name}={value}" for name, value in values.items() if value is not None)
    if email := spec.email:
        events = ["BEGIN"] * email.on_start + ["END", "FAIL"] * email.on_end
        yield from (f"--mail-user={','.join(email.to)}", f"--mail-type={','.join(events) or 'NONE'}")


def _timing(spec: JobSpec) -> Iterator[str]:
    if spec.time_limit_seconds:
        yield f"--time={round_up(spec.time_limit_seconds, 60)}"
    if spec.hold:
        yield "--hold"
    if spec.rerunnable is not None:
        yield "--requeue" if spec.rerunnable else "--no-requeue"
    if spec.start_after is not None:
        yield f"--begin={_begin(spec.start_after)}"
    if array := spec.array:
        throttle = f"%{array.max_running}" if array.max_running else ""
        indices = index_list(array) if array.listed else f"{array.start}-{array.end}:{array.step}"
        yield f"--array={indices}{throttle}"
    if spec.dependencies:
        # In a dependency, `+1` is a delay in minutes, so a heterogeneous job is named by its number.
        entries = (f"{CONDITIONS[each.when]}:{each.job.partition('+')[0]}" for each in spec.dependencies)
        yield f"--dependency={','.join(entries)}"
    if spec.cancel_if_never_met is not None:
        yield f"--kill-on-invalid-dep={'yes' if spec.cancel_if_never_met else 'no'}"


def _begin(moment: float) -> str:
    """`uts` takes seconds since the epoch. A date would need TZ set, which the job would inherit."""
    return f"uts{math.ceil(moment)}" if moment > 1_000_000 else "now"


def _output_patterns(spec: JobSpec, script: Script, chosen: dict[str, str | None]) -> tuple[str | None, str | None]:
    # sbatch also obeys other schedulers' directives, and native arguments come last.
    names = {option.name for option in options(spec.native_arguments)}
    if names & {"output", "error"} or script.has_foreign_directives:
        return None, None
    default = paths.DEFAULT_TASK_OUTPUT if spec.array or "array" in chosen else paths.DEFAULT_OUTPUT
    stdout = paths.literal_backslashes(spec.stdout_path or "") or chosen.get("output") or default
    stderr = paths.literal_backslashes(spec.stderr_path or "") or chosen.get("error") or stdout
    folder = "" if "chdir" in chosen or re.search(r"[%\\]", spec.work_dir or "") else spec.work_dir or ""
    return posixpath.join(folder, stdout), posixpath.join(folder, stderr)


def read_reply(reply: Reply) -> SubmitReply:
    lines = [line.strip() for line in reply.text.splitlines()]
    numbers = tuple({match[1] or match[2]: None for match in map(_ID.fullmatch, lines) if match})
    said = [line for line in lines if not _ID.fullmatch(line)] + reply.error_text.splitlines()
    messages = tuple(line.strip().removeprefix("sbatch: ") for line in said if line.strip())
    if reply.exit_code == 0 and len(numbers) == 1:
        return SubmitReply(numbers[0], messages=messages)
    if reply.exit_code == 0 and _ESTIMATE.search(reply.error_text):
        message = "The script's --test-only kept sbatch from submitting it. Remove that, or use previewJob."
        return SubmitReply(problem=reply.problem(ProblemCode.REJECTED, message, "input.script"), messages=messages)
    answer = None if numbers else _sbatchs_own_failure(reply)
    return replace(answer or refusals.unexplained("sbatch", reply, numbers), messages=messages)


def read_test_reply(reply: Reply) -> Verdict:
    if reply.exit_code:
        answer = read_reply(reply)
        return Verdict(answer.refusal or answer.problem)
    match = _ESTIMATE.search(reply.error_text)
    return Verdict(expected_start_at=moment(match[1]) if match else None)


def _sbatchs_own_failure(reply: Reply) -> SubmitReply | None:
    said = reply.error_text
    if reply.exit_code == 0 or reply.exit_code in refusals.INTERRUPTED:
        return None
    # A job_submit or cli_filter plug-in may say anything, of a time-out too, so sbatch's own line decides.
    verdicts = [each.strip() for each in _VERDICT.findall(said)]
    if verdicts and not any(UNAVAILABLE.search(each) or _CONNECTION_ERROR.search(each) for each in verdicts):
        field = next((field for words, field in _FIELDS.items() if verdicts[-1].startswith(words)), None)
        return SubmitReply(problem=refusals.rejected(reply, "Slurm", field))
    if verdicts or (UNAVAILABLE.search(said) and "cli_filter plugin terminated" not in said):
        was_never_sent = all(map(_NEVER_SENT.search, verdicts or [said]))
        return SubmitReply(problem=refusals.unanswered("sbatch", reply, "Slurm"), may_exist=not was_never_sent)
    if _BEFORE_SENDING.search(said):
        return SubmitReply(problem=refusals.rejected(reply, "sbatch"))
    return None


def tag(marker: str) -> str:
    return f"hpcql:{marker}"


async def find_marked(
    slurm: Client, accounting: Accounting | None, marker: str, owner: str, since: float, now: float
) -> str | None:
    since -= CLOCK_SKEW_SECONDS
    listing = await queue.list_jobs(slurm)
    recent = [job for job in listing.jobs if job.owner == owner and (job.submitted_at or since) >= since]
    number = _tagged(recent, marker) or await _search_scripts(slurm, recent, marker)
    ended = Listing()
    if number is None and accounting is not None and USER_NAME.fullmatch(owner):
        window = since, now + _CLOCK_AHEAD_SECONDS
        ended = await accounting.between(*window, "--allocations", f"--user={owner}")
        # That leaves out a job that was cancelled before it was eligible to start.
        ended.jobs += (await accounting.between(*window, "--allocations", f"--user={owner}", "--state=CANCELLED")).jobs
        number = _tagged(ended.jobs, marker)
    if number is None and (listing.unreadable or ended.unreadable):
        raise unreadable("Some of Slurm's records could not be read, and the job may be among them.")
    return number


def _tagged(jobs: list[Job], marker: str) -> str | None:
    return next((job.number for job in jobs if job.marker == marker), None)


async def _search_scripts(slurm: Client, jobs: list[Job], marker: str) -> str | None:
    """A job with a comment of its own has the tag in its script."""
    numbers = {job.number for job in jobs if job.marker is None}
    if not numbers:
        return None
    scontrol = (slurm.run.path("scontrol"), *cluster_arguments(slurm.cluster))
    newest_first = "".join(f"{number}\n" for number in sorted(numbers, key=int, reverse=True))
    reply = await slurm.run("/bin/sh", "-c", SEARCH_SCRIPTS, "sh", tag(marker), *scontrol, stdin=newest_first.encode())
    number = reply.text.strip()
    if number in numbers:
        return number
    if UNAVAILABLE.search(reply.error_text):
        raise ProblemError(failure("scontrol", reply))
    return None
