"""Builds the qsub command, checks the names that go on it and on qalter's, and reads qsub's reply."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from adapters.model.command import Reply
from adapters.model.problem import ProblemCode, bad_input, unsupported
from adapters.model.spec import DependencyCondition, JobSpec
from adapters.schedulers.common import refusals
from adapters.schedulers.common.submit import BASIC_OPTIONS, stripped_lines
from adapters.schedulers.common.units import EARLIEST_DATE, clock, date_argument
from adapters.schedulers.gridengine import job_script
from adapters.schedulers.gridengine.directives import Directives
from adapters.schedulers.gridengine.errors import is_unavailable, never_reached_qmaster
from adapters.schedulers.gridengine.job_script import Shells
from adapters.schedulers.gridengine.parse_details import MARKER
from adapters.schedulers.gridengine.paths import output_patterns, working_folder
from adapters.schedulers.gridengine.resources import Resources
from adapters.schedulers.protocol import SubmitPlan, SubmitReply, Verdict

ALWAYS_HONOURED = BASIC_OPTIONS | {"reservation"}

# These would keep qsub from returning an id at once, or the script from running.
_OURS_ALONE = ("-sync", "-b", "-S", "-clear")
_SUBMIT_NOTHING = ("-verify", "-help")
_MOVE_OUTPUT = frozenset({"-o", "-e", "-j", "-wd", "-cwd", "-t", "-@"})
_LAST_START_TIME = 2**31 - 1

_ID = re.compile(r"(?:Your job(?:-array)? )?(\d{1,10})(?:\.\d+-\d+:\d+)?(?: \(.*\) has been submitted)?", re.ASCII)
# qsub.c puts this frame round qmaster's answer, a verifier's (JSV) words, and its own failures to get an answer.
_ANSWER = re.compile(r"^Unable to run job: .*^Exiting\.", re.MULTILINE | re.DOTALL)
_NO_ANSWER = re.compile(r"Error reading answer list|failed sending gdi|GDI mismatch|unpacking gdi request")
# For a mistake in an option, qsub exits 2, 5 or 7 (8.1.9). A wrapper may borrow its prefix and exit code.
_BAD_OPTION = re.compile(r"^qsub: (?:invalid |Unknown option|Numerical value invalid|.*-\w+ option\b)", re.MULTILINE)
_BAD_SCRIPT = "Unable to read script file because of error"
# qsub prints this once for each such word, and names none of them (8.1.9).
_STRAY_WORD = re.compile(r"^qsub: Unknown option *$", re.MULTILINE)
_STRAY_WORD_MESSAGE = (
    "Grid Engine refused the job: a `#$` line has a word that is neither an option nor an option's value. "
    "Look for a missing `-`, or a blank inside a value."
)
_FIELDS = {
    "unknown queue": "input.queue",
    "requested project": "input.account",
    "advance reservation": "input.reservation",
    "submit a job with more than": "input.array",
}

_LONGEST_NAME = 200
_KEYWORDS = ("NONE", "ALL", "TEMPLATE")
# A space or a letter that is not ASCII makes qmaster 8.1.9 drop the request with no word of why.
_NOT_IN_A_NAME = re.compile(r"[^!-~]|[/:@\\*?]")
_NOT_IN_A_WORD = re.compile(r"[^!-~]|[,=]")


def plan(spec: JobSpec, marker: str, resources: Resources, shells: Shells) -> SubmitPlan:
    _refuse_what_is_lacking(spec)
    written = Directives.of(spec.script, spec.native_arguments)
    if dry_run := next(filter(written.has, _SUBMIT_NOTHING), None):
        raise unsupported(f"With `#$ {dry_run}` qsub submits nothing. Remove it, or use previewJob.", "input.script")
    directives = written.without(set(_not_overridden_by_arguments(spec, written)))
    script, shell = job_script.prepare(spec, directives, shells)
    argv = ["qsub", "-terse", *shell, "-b", "n", "-hard", "-ac", f"{MARKER}={marker}"]
    argv += [*_placing(spec, resources, directives), *_paths(spec), *_timing(spec), *spec.native_arguments]
    # `-a` is read in qsub's own zone.
    env = {} if spec.start_after is None else {"TZ": job_script.UTC}
    folder = _default_work_dir(spec, directives)
    return SubmitPlan(tuple(argv), script, env, *_output_patterns(spec, directives), default_work_dir=folder)


def _not_overridden_by_arguments(spec: JobSpec, written: Directives) -> Iterator[str]:
    """An argument wins over most directives. These qsub adds to it, or has no way to undo (8.1.9)."""
    yield "-sync"
    if spec.hold is False:
        yield "-h"
    if spec.email is not None:
        yield from ("-M", "-m")
    for option, path in (("-o", spec.stdout_path), ("-e", spec.stderr_path)):
        if path is not None and ":" in (written.value(option) or ""):
            yield option


def _refuse_what_is_lacking(spec: JobSpec) -> None:
    if spec.qos is not None:
        raise unsupported("Grid Engine has no QOS. Choose a queue, or pass -P or -p in nativeArguments.", "input.qos")
    if spec.tasks_per_node is not None:
        raise unsupported(
            "Grid Engine counts slots, not tasks. Ask for cpusPerNode, and give mpirun the number of ranks.",
            "input.tasksPerNode",
        )
    for dependency in spec.dependencies:
        if dependency.when is not DependencyCondition.FINISHED:
            raise unsupported(
                f"Grid Engine cannot wait until a job has {dependency.when.value}, only until it has ended. Use when: "
                "FINISHED; a job that exits with 100 stays in the queue, and so keeps those after it waiting.",
                "input.dependencies",
            )
        if not dependency.job.isdigit():
            raise unsupported(
                "Grid Engine cannot wait for one task. Name the whole array, or pass -hold_jid_ad in nativeArguments.",
                "input.dependencies",
            )
    for option in (*_OURS_ALONE, *_SUBMIT_NOTHING):
        if option in spec.native_arguments:
            raise unsupported(
                f"{option} would keep the gateway from running the script or learning the job's id. Leave it out; "
                "the script's #! or `#$ -S` line chooses its shell.",
                "input.nativeArguments",
            )


def _placing(spec: JobSpec, resources: Resources, directives: Directives) -> Iterator[str]:
    if spec.name is not None:
        yield from ("-N", job_name(spec.name, "input.name"))
    if spec.queue is not None:
        yield from ("-q", queue_list(spec.queue, "input.queue"))
    if spec.account is not None:
        option = "-P" if resources.options.account_is_project else "-A"
        yield from (option, account_name(spec.account, "input.account"))
    if spec.reservation is not None:
        if not (spec.reservation.isascii() and spec.reservation.isdigit()):
            raise bad_input("input.reservation", "Grid Engine takes a reservation's number, as qrstat lists it.")
        yield from ("-ar", spec.reservation)
    if spec.gpu_type is not None:
        one_word(spec.gpu_type, "input.gpuType")
    script_slots = directives.value("-pe")
    yield from resources.parallel_environment(spec, script_slots)
    requests = resources.requests(spec, resources.slots_a_node(spec, script_slots))
    if spec.time_limit_seconds is not None:
        requests.append(f"h_rt={clock(spec.time_limit_seconds)}")
    if requests:
        yield from ("-l", ",".join(requests))


def _paths(spec: JobSpec) -> Iterator[str]:
    if spec.work_dir is not None and not spec.work_dir_is_default:
        yield from ("-wd", spec.work_dir)
    for option, path, field in (("-o", spec.stdout_path, "stdoutPath"), ("-e", spec.stderr_path, "stderrPath")):
        if path is not None:
            if "," in path:
                raise bad_input(f"input.{field}", "Grid Engine cuts an output path at a comma. Choose one without.")
            # What comes before a colon is taken for a host.
            yield from (option, f":{path}" if ":" in path else path)
    if spec.stderr_path is not None:
        yield from ("-j", "n")


def _timing(spec: JobSpec) -> Iterator[str]:
    if spec.hold:
        yield "-h"
    if spec.rerunnable is not None:
        yield from ("-r", "y" if spec.rerunnable else "n")
    if spec.start_after is not None:
        if spec.start_after > _LAST_START_TIME:
            raise bad_input("input.startAfter", "Grid Engine keeps times only until January 2038. Use hold instead.")
        yield from ("-a", date_argument(math.ceil(max(spec.start_after, EARLIEST_DATE))))
    if spec.array is not None:
        if spec.array.start < 1:
            raise bad_input("input.array.start", "Grid Engine numbers tasks from 1. Start at 1 or more.")
        yield from ("-t", f"{spec.array.start}-{spec.array.end}:{spec.array.step}")
        if spec.array.max_running is not None:
            yield from ("-tc", str(spec.array.max_running))
    if spec.dependencies:
        yield from ("-hold_jid", ",".join(dependency.job for dependency in spec.dependencies))
    if spec.email is not None:
        if spec.email.to:
            yield from ("-M", ",".join(one_word(address, "input.email.to") for address in spec.email.to))
        yield from ("-m", "b" * spec.email.on_start + "ea" * spec.email.on_end or "n")


def _default_work_dir(spec: JobSpec, directives: Directives) -> str | None:
    """Accounting does not keep it (8.1.9). qsub runs in the home, so `-cwd` changes nothing."""
    if "-@" in spec.native_arguments or directives.has("-@"):
        return None
    written = directives.value("-wd")
    for option, value in pairwise((*spec.native_arguments, "")):
        if option in ("-wd", "-cwd"):
            written = value if option == "-wd" else None
    # A relative path does not begin at the home (8.1.9), and a variable such as $JOB_ID has no value yet.
    is_known = written is None or re.fullmatch(r"/[^$]*|\$HOME(/[^$]*)?", written)
    return working_folder(written, spec.work_dir) if is_known else None


def _output_patterns(spec: JobSpec, directives: Directives) -> tuple[str | None, str | None]:
    if not _MOVE_OUTPUT.isdisjoint(spec.native_arguments) or directives.has("-@"):
        return None, None

    def written(option: str) -> str | None:
        path = directives.value(option)
        return "" if path and (":" in path or "," in path) else path

    folder = directives.value("-wd") if spec.work_dir_is_default else None
    return output_patterns(
        spec.stdout_path or written("-o"),
        spec.stderr_path or written("-e"),
        work_dir=spec.work_dir if folder is None else folder if folder.startswith("/") else None,
        home=spec.work_dir if spec.work_dir_is_default else None,
        merged=spec.stderr_path is None and (directives.value("-j") or "n").lower().startswith("y"),
        is_array=spec.array is not None or directives.has("-t"),
    )


def read_reply(reply: Reply) -> SubmitReply:
    """A site's verifier may print before the id, and qsub's own last line is the id."""
    lines = stripped_lines(reply.text)
    errors = stripped_lines(reply.error_text)
    ids = [(at, match[1]) for at, line in enumerate(lines) if (match := _ID.fullmatch(line))]
    if ids and reply.exit_code == 0:
        at, number = ids[-1]
        return SubmitReply(number, messages=(*lines[:at], *lines[at + 1 :], *errors))
    printed = tuple(number for _, number in ids)
    answer = None if printed else _qsubs_own_failure(reply)
    return replace(answer or refusals.unexplained("qsub", reply, printed), messages=tuple(lines))


def read_test_reply(reply: Reply) -> Verdict:
    answer = read_reply(reply)
    return Verdict(answer.refusal or answer.problem) if reply.exit_code else Verdict()


def _qsubs_own_failure(reply: Reply) -> SubmitReply | None:
    said = f"{reply.error_text}\n{reply.text}"
    if is_unavailable(said) or _NO_ANSWER.search(said):
        problem = refusals.unanswered("qsub", reply, "sge_qmaster")
        return SubmitReply(problem=problem, may_exist=not never_reached_qmaster(said))
    if reply.exit_code == 0 or reply.exit_code in refusals.INTERRUPTED:
        return None
    if _STRAY_WORD.search(said):
        return SubmitReply(problem=reply.problem(ProblemCode.REJECTED, _STRAY_WORD_MESSAGE, "input.script"))
    if _ANSWER.search(said) or _BAD_SCRIPT in said or (reply.exit_code != 1 and _BAD_OPTION.search(said)):
        field = next((field for text, field in _FIELDS.items() if text in said), None)
        return SubmitReply(problem=refusals.rejected(reply, "Grid Engine", field))
    return None


def job_name(text: str, field: str) -> str:
    """At most 200 characters, so that the output file's name fits in 255."""
    if text[:1].isdigit():
        raise bad_input(field, "A Grid Engine job's name cannot start with a digit. Put a letter first.")
    if len(text) > _LONGEST_NAME:
        raise bad_input(field, f"A Grid Engine job's name has at most {_LONGEST_NAME} characters. Shorten it.")
    return account_name(text, field)


def account_name(text: str, field: str) -> str:
    if _NOT_IN_A_NAME.search(text) or not text:
        raise bad_input(
            field, "Grid Engine takes only ASCII here, with no space and none of / : @ \\ * ?. Use _ for them."
        )
    if text.upper() in _KEYWORDS:
        raise bad_input(field, "NONE, ALL and TEMPLATE are keywords in Grid Engine. Choose another word.")
    return text


def one_word(text: str, field: str) -> str:
    """For a value in a list, where a comma would start another."""
    if _NOT_IN_A_WORD.search(text) or text.startswith("-") or not text:
        raise bad_input(field, "Grid Engine takes one ASCII word here, with no space, comma, = or leading -.")
    return text


def queue_list(text: str, field: str) -> str:
    return ",".join(one_word(name, field) for name in text.split(","))
