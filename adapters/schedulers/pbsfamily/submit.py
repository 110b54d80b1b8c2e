"""The options of qsub that both schedulers have, and qsub's reply."""

import math
import re
from collections.abc import Callable

from adapters.model.command import Reply
from adapters.model.problem import bad_input, unsupported
from adapters.model.spec import DependencyCondition, EmailSpec, JobSpec
from adapters.schedulers.common import refusals
from adapters.schedulers.common.submit import BASIC_OPTIONS, NODE_OPTIONS, stripped_lines
from adapters.schedulers.common.units import KIB, MIB, clock, date_argument, round_up
from adapters.schedulers.pbsfamily import errors, ids, job_script
from adapters.schedulers.pbsfamily.directives import Directives, read_arguments
from adapters.schedulers.protocol import SubmitPlan, SubmitReply

COMMON_OPTIONS = BASIC_OPTIONS | NODE_OPTIONS | {"gpusPerNode", "memoryPerNodeBytes"}

_QUEUE = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
_ADDRESS = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*(?:@[A-Za-z0-9_.-]+)?")
_YEAR_2000, _YEAR_2100 = 946_684_800, 4_102_444_800

# qsub exits with the low byte of the server's error number, and a hook's refusal is PBSE_HOOKERROR.
_HOOK_REFUSED = 15136 % 256
# The errors that can follow the commit: of the system, the server's insides, the protocol or the connection.
# From pbs_error.h (OpenPBS 23) and pbs_error_db.h (Torque 6). PBS's qsub exits -1 when its background helper dies.
_PBS_IN_DOUBT = frozenset(each % 256 for each in (15010, 15011, 15031, 15034, 15161, -1))
_TORQUE_IN_DOUBT = frozenset(each % 256 for each in (15012, 15013, 15033, 15058, 15085, *range(15095, 15101), -1))
_TORQUE_VERDICT = "qsub: submit error ("
_NO_VERDICT = re.compile(r"^qsub: Error \(\d+.*submitting job|Failed to recv data from background qsub", re.MULTILINE)
_FILTER_REFUSED = re.compile(r"qsub: (?:Your job has been administratively rejected|submit filter returned an error)")
# qsub's own checks exit 1, 2 or 3, as a wrapper may, so there the words decide.
_BEFORE_SENDING = re.compile(
    r"^usage: qsub|^invalid -v syntax|^qsub can not be run as root|^qsub: +(?:illegal|cannot send environment"
    r"|script contains|script file|directive error|Job name is too long)",
    re.MULTILINE,
)
_WRAPPERS_EXITS = frozenset((0, 1, 2, 126, 127, *refusals.INTERRUPTED))


def check_queue(queue: str, field: str) -> str:
    if not _QUEUE.fullmatch(queue):
        raise bad_input(field, "A queue's name is a letter and then letters, digits or -_. and names no @server.")
    return queue


def memory(amount: int) -> str:
    return f"{amount // MIB}mb" if amount % MIB == 0 else f"{round_up(amount, KIB)}kb"


def depend_option(spec: JobSpec, clauses: Callable[[DependencyCondition, str], list[str]]) -> list[str]:
    """`clauses` writes one dependency as one or more of `condition:id`."""
    if spec.dependencies and spec.cancel_if_never_met is False:
        message = "This scheduler itself deletes a job whose dependency has failed. Leave cancelIfNeverMet out."
        raise unsupported(message, "input.cancelIfNeverMet")
    grouped: dict[str, list[str]] = {}
    for clause in dict.fromkeys(clause for each in spec.dependencies for clause in clauses(each.when, each.job)):
        condition, _, job = clause.partition(":")
        grouped.setdefault(condition, []).append(job)
    return ["-W", "depend=" + ",".join(":".join((key, *jobs)) for key, jobs in grouped.items())] if grouped else []


def common_options(spec: JobSpec, directives: Directives) -> list[str]:
    """The caller has checked the name and the paths."""
    if spec.hold is False and directives.get("h") is not None:
        raise unsupported("qsub cannot undo the script's #PBS -h. Take that line out.", "input.hold")
    given = {
        "-N": spec.name,
        "-q": spec.queue and check_queue(spec.queue, "input.queue"),
        "-A": spec.account,
        "-l": spec.time_limit_seconds and f"walltime={clock(spec.time_limit_seconds)}",
        "-o": spec.stdout_path,
        "-e": spec.stderr_path,
        "-j": _join(spec, directives),
        "-r": {True: "y", False: "n", None: None}[spec.rerunnable],
        "-a": None if spec.start_after is None else _start_time(spec.start_after),
    }
    words = [word for option, value in given.items() if value for word in (option, value)]
    return words + (["-h"] if spec.hold else []) + (_mail(spec.email) if spec.email else [])


def plan(
    spec: JobSpec, marker: str, directives: Directives, words: list[str], flags: str, *, change_folder: bool = True
) -> SubmitPlan:
    _refuse_waiting(directives, "input.script")
    native = read_arguments(spec.native_arguments, flags)
    _refuse_waiting(native, "input.nativeArguments")
    shell = (native.get("S") or directives.get("S") or "").partition(",")[0].partition("@")[0]
    # qsub records MAIL with every job, as PBS_O_MAIL. Another variable would need -v, which replaces the script's -v.
    env = {"MAIL": f"/dev/null/hpcql-{marker}"} | ({} if spec.start_after is None else {"TZ": "UTC"})
    is_certain = spec.array is None and not any(native.get(letter) for letter in "oejkJt")
    names_folder = any(each.get(letter) for each in (directives, native) for letter in "dw")
    return SubmitPlan(
        argv=("qsub", *words, *spec.native_arguments),
        script=job_script.prepare(spec, directives.lines, change_folder=change_folder, shell=shell),
        env=env,
        stdout_pattern=spec.stdout_path if is_certain else None,
        stderr_pattern=spec.stderr_path if is_certain else None,
        default_work_dir=None if names_folder else spec.work_dir,
    )


def _join(spec: JobSpec, directives: Directives) -> str | None:
    if spec.stdout_path and spec.stdout_path == spec.stderr_path:
        return "oe"
    lost = {"oe": spec.stderr_path, "eo": spec.stdout_path}.get(directives.get("j") or "")
    return "n" if lost else None


def _start_time(seconds: float) -> str:
    if seconds >= _YEAR_2100:
        raise bad_input("input.startAfter", "The start time must be before the year 2100.")
    return date_argument(max(math.ceil(seconds), _YEAR_2000))


def _mail(email: EmailSpec) -> list[str]:
    if not email.to or not all(_ADDRESS.fullmatch(each) for each in email.to):
        raise bad_input("input.email.to", "Give one or more plain addresses, such as name@example.org.")
    return ["-M", ",".join(email.to), "-m", ("b" * email.on_start + "ae" * email.on_end) or "n"]


def _refuse_waiting(given: Directives, field: str) -> None:
    blocks = (given.setting("W", "block") or "").lower().startswith(("t", "y"))
    if blocks or given.get("I") is not None or given.get("z") is not None:
        raise unsupported("With -I, -z or -W block, qsub does not answer at once with an id. Leave it out.", field)


def read_reply(reply: Reply) -> SubmitReply:
    printed = stripped_lines(reply.text)
    # A site's filter may print a bare number too, so an id with its server's name comes first.
    found = [(parts.server is not None, at) for at, line in enumerate(printed) if (parts := _submitted_id(line))]
    has_server, at = max(found, default=(False, None))
    chatter = stripped_lines(reply.error_text)
    if at is not None and (reply.exit_code == 0 or (has_server and not chatter)):
        return SubmitReply(printed.pop(at), messages=(*printed, *chatter))
    answer = None if has_server else _qsubs_own_failure(reply, chatter)
    return answer or refusals.unexplained("qsub", reply, tuple(printed[at] for _, at in found))


def _qsubs_own_failure(reply: Reply, lines: list[str]) -> SubmitReply | None:
    said, code = reply.error_text, reply.exit_code
    verdict = next((line for line in reversed(lines) if line.startswith("qsub: ")), "")
    refusal = SubmitReply(problem=refusals.rejected(reply, "The scheduler", _field_at_fault(said)))
    no_answer = refusals.unanswered("qsub", reply, "the batch server")
    # A site's hook or filter may say anything, of a time-out too.
    if (verdict and code == _HOOK_REFUSED) or (code and _FILTER_REFUSED.search(said)):
        return refusal
    # qsub tries again after a failure to connect, so only its last word shows that the server never had the job.
    if lines and errors.NEVER_CONNECTED.search(lines[-1]):
        return SubmitReply(problem=no_answer)
    in_doubt = _TORQUE_IN_DOUBT if verdict.startswith(_TORQUE_VERDICT) else _PBS_IN_DOUBT
    if code and (errors.is_outage(reply) or _NO_VERDICT.search(said) or (verdict and code in in_doubt)):
        return SubmitReply(problem=no_answer, may_exist=True)
    if (verdict and code not in _WRAPPERS_EXITS) or (code and _BEFORE_SENDING.search(said)):
        return refusal
    return None


def _submitted_id(line: str) -> ids.JobId | None:
    parts = ids.split(line)
    is_decimal = parts is not None and parts.server is not None and parts.server.isdigit()
    return None if is_decimal else parts


def _field_at_fault(stderr: str) -> str | None:
    return "input.queue" if re.search("Unknown queue|Queue is not enabled", stderr) else None
