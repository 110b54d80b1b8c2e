"""Builds the bsub command, and reads its reply."""

import re
import time
from dataclasses import replace

from adapters.model.command import Reply
from adapters.model.problem import bad_input, unsupported
from adapters.model.spec import DependencyCondition, JobSpec
from adapters.schedulers.common import refusals
from adapters.schedulers.common.submit import BASIC_OPTIONS, NODE_OPTIONS, index_list
from adapters.schedulers.common.units import round_up
from adapters.schedulers.lsf import errors
from adapters.schedulers.lsf.directives import WITHOUT_VALUE, Option, group_arguments, read_directives
from adapters.schedulers.lsf.job_script import prepare
from adapters.schedulers.lsf.resources import resource_options
from adapters.schedulers.lsf.site import Product
from adapters.schedulers.lsf.values import DAY
from adapters.schedulers.protocol import SubmitPlan, SubmitReply

_OPTIONS = BASIC_OPTIONS | NODE_OPTIONS
_CONDITIONS = {
    DependencyCondition.STARTED: "started",
    DependencyCondition.SUCCEEDED: "done",
    DependencyCondition.FAILED: "exit",
    DependencyCondition.FINISHED: "ended",
}
# Giving one flag of a set takes the others out of the script's directives.
_RIVALS = ({"-o", "-oo"}, {"-e", "-eo"}, {"-r", "-rn"}, {"-u", "-B", "-N"})
# These keep bsub from returning until the job has run.
_WAITS_FOR_THE_JOB = re.compile(r"-(?:K|I[SX]?[ps]?)")
_LONGEST_NAME = 500

_SUBMITTED = re.compile(r"Job <(\d{1,10})> is submitted to .*", re.ASCII)
_REFUSED = re.compile(r"Job not submitted|^Usage: bsub|Illegal option", re.IGNORECASE | re.MULTILINE)
_FAILED_EXIT = 255
# bsub adds "Job not submitted" to any error, even one that came after the request was sent.
_NEVER_SENT = re.compile(r"Connection refused|LIM is down|LSF is down|Cannot connect|Cannot locate master")
_LOST = re.compile(r"library call|XDR|protocol error|I/O|End of file|System call failed|timed? ?out", re.IGNORECASE)


def submit_options(product: Product) -> frozenset[str]:
    if product.is_openlava:
        return _OPTIONS | {"memoryPerNodeBytes"}
    return (
        _OPTIONS | {"reservation"} | ({"memoryPerNodeBytes", "gpusPerNode", "gpuType"} if product.is_lsf_10 else set())
    )


def check_name(name: str, field: str) -> str:
    if re.search(r"[\[\]]", name):
        raise bad_input(field, "LSF reads brackets in a name as the indices of an array. Leave them out.")
    if name.isdigit():
        raise bad_input(field, "LSF takes a name of digits alone for a job number. Add a letter.")
    if len(name.encode()) > _LONGEST_NAME:
        raise bad_input(field, f"The name is longer than {_LONGEST_NAME} bytes. Shorten it.")
    return name


def plan(
    spec: JobSpec, marker: str, now: float, product: Product, host_group: str | None, job_memory_limit: bool
) -> SubmitPlan:
    directives, native = read_directives(spec.script), group_arguments(spec.native_arguments)
    _check_own_options(spec, directives, native)
    own = {option[0]: option[-1] for option in (*directives, *native)}
    stdout, stderr = _output_paths(spec, own)
    options = [
        *_naming(spec, own),
        ("-Jd", f"{own.get('-Jd', '')} hpcql:{marker}".lstrip()),
        *_placement(spec, product),
        *resource_options(spec, product, [*directives, *native], job_memory_limit),
        *_timing(spec, product, now),
        *_email(spec),
    ]
    # bsub's manual has -ti only as a part of -w.
    if spec.cancel_if_never_met and (spec.dependencies or "-w" in own):
        options.append(("-ti",))
    # OpenLava can only append.
    if stdout:
        options.append(("-o" if product.is_openlava else "-oo", stdout))
    if stderr:
        options.append(("-e" if product.is_openlava else "-eo", stderr))
    if host_group and "-m" not in own:
        options.append(("-m", host_group))
    given = {option[0] for option in options}
    overridden = _overridden(spec, given)
    options += [option for option in native if option[0] not in overridden]
    # An argument wins over a directive with the same flag, so that can stay. Several -R may be added up instead.
    script, env = prepare(spec, overridden - (given - {"-R"}))
    argv = ("bsub", *(word for option in options for word in option))
    stderr = stderr or (None if own.keys() & {"-e", "-eo"} else stdout)
    return SubmitPlan(argv, script, env, stdout, stderr, default_work_dir=None if "-cwd" in own else spec.work_dir)


def _check_own_options(spec: JobSpec, directives: list[Option], native: list[Option]) -> None:
    if native and not native[0][0].startswith("-"):
        raise bad_input("input.nativeArguments", "bsub would run the first argument as the job. Start with an option.")
    for field, options in (("input.script", directives), ("input.nativeArguments", native)):
        for flag, *values in options:
            if _WAITS_FOR_THE_JOB.fullmatch(flag):
                raise unsupported(f"With {flag}, bsub waits for the job. Leave it out, and follow the job.", field)
            if len(values) > (flag not in WITHOUT_VALUE) and options is native:
                raise bad_input(
                    field, f"{flag} has too many values, and bsub would run the last as the job. Remove it."
                )
            drops_variables = flag == "-L" or (flag == "-env" and not "".join(values).strip().startswith("all"))
            if drops_variables and spec.environment:
                raise unsupported(f"With {flag}, no variables reach the job. Leave it out.", "input.environment")


def _overridden(spec: JobSpec, given: set[str]) -> frozenset[str]:
    switches = (("-H", spec.hold), ("-r", spec.rerunnable), ("-ti", spec.cancel_if_never_met))
    flags = given | {flag for flag, value in switches if value is False}
    flags |= {"-b"} if spec.start_after is not None else set()
    return frozenset(flags.union(*(rivals for rivals in _RIVALS if rivals & flags)))


def _naming(spec: JobSpec, own: dict[str, str]) -> list[Option]:
    own_name, bracket, own_indices = own.get("-J", "").partition("[")
    indices = bracket + own_indices
    if array := spec.array:
        if array.start < 1:
            raise bad_input("input.array.start", "LSF counts an array's tasks from 1. Start at 1 or more.")
        span = f"{array.start}-{array.end}" + f":{array.step}" * (array.step > 1)
        indices = f"[{index_list(array) if array.listed else span}]"
        indices += f"%{array.max_running}" if array.max_running else ""
    # With no name, LSF would use the whole script.
    return [("-J", (check_name(spec.name, "input.name") if spec.name else own_name or "script") + indices)]


def _output_paths(spec: JobSpec, own: dict[str, str]) -> tuple[str | None, str | None]:
    if spec.stdout_path or own.keys() & {"-o", "-oo"}:
        return spec.stdout_path, spec.stderr_path
    # With no file, LSF mails the output.
    name = "lsf-%J_%I.out" if spec.array or "[" in own.get("-J", "") else "lsf-%J.out"
    return f"{(spec.work_dir or '').rstrip('/')}/{name}", spec.stderr_path


def _placement(spec: JobSpec, product: Product) -> list[Option]:
    if spec.qos is not None:
        raise unsupported("LSF has no QOS. Choose a queue, or pass -sla or -app in nativeArguments.", "input.qos")
    if spec.reservation is not None and product.is_openlava:
        raise unsupported("OpenLava has no reservations. Choose a queue instead.", "input.reservation")
    # OpenLava has no -cwd: a job runs where bsub did.
    folder = None if spec.work_dir_is_default or product.is_openlava else spec.work_dir
    values = (("-q", spec.queue), ("-P", spec.account), ("-U", spec.reservation), ("-cwd", folder))
    return [(flag, value) for flag, value in values if value is not None]


def _timing(spec: JobSpec, product: Product, now: float) -> list[Option]:
    options: list[Option] = [("-H",)] if spec.hold else []
    if spec.rerunnable:
        options.append(("-r",))
    elif spec.rerunnable is False and not product.is_openlava:
        options.append(("-rn",))
    if spec.time_limit_seconds is not None:
        options.append(("-W", str(round_up(spec.time_limit_seconds, 60))))
    if spec.dependencies:
        options.append(("-w", " && ".join(f"{_CONDITIONS[each.when]}({each.job})" for each in spec.dependencies)))
    # LSF would move a time that has passed to the next year.
    if spec.start_after is not None and spec.start_after > now:
        if product.is_openlava and spec.start_after > now + 300 * DAY:
            raise unsupported("OpenLava takes no year. Give a time within 300 days, or use hold.", "input.startAfter")
        # Half a minute's margin keeps the time from passing on the way to bsub.
        minute = time.gmtime(round_up(int(max(spec.start_after, now + 30)), 60) * 60)
        options.append(("-b", time.strftime("%m:%d:%H:%M" if product.is_openlava else "%Y:%m:%d:%H:%M", minute)))
    return options


def _email(spec: JobSpec) -> list[Option]:
    if spec.email is None:
        return []
    if len(spec.email.to) != 1:
        raise unsupported("LSF mails one address. Give one, which may be a mailing list.", "input.email.to")
    events = (("-B", spec.email.on_start), ("-N", spec.email.on_end))
    return [("-u", spec.email.to[0]), *((flag,) for flag, wanted in events if wanted)]


def read_reply(reply: Reply) -> SubmitReply:
    """Sites' hooks print before the id, with colours and digits."""
    lines = [line.strip() for line in refusals.COLOUR.sub("", f"{reply.text}\n{reply.error_text}").splitlines()]
    messages = tuple(line for line in lines if line and not _SUBMITTED.fullmatch(line))
    if numbers := [match[1] for line in lines if (match := _SUBMITTED.fullmatch(line))]:
        return SubmitReply(numbers[-1], messages=messages)
    return replace(_bsubs_own_failure(reply, messages) or refusals.unexplained("bsub", reply), messages=messages)


def _bsubs_own_failure(reply: Reply, lines: tuple[str, ...]) -> SubmitReply | None:
    """A site's esub may say anything, of a time-out too, so bsub's own line decides."""
    verdict = next((line for line in reversed(lines) if _REFUSED.search(line)), "") if reply.exit_code else ""
    if _NEVER_SENT.search(verdict):
        return SubmitReply(problem=refusals.unanswered("bsub", reply, "LSF's daemons"))
    if verdict and not _LOST.search(verdict) and reply.exit_code == _FAILED_EXIT:
        return SubmitReply(problem=refusals.rejected(reply, "LSF"))
    if _LOST.search(verdict) or errors.says_unavailable("\n".join(lines)):
        return SubmitReply(problem=refusals.unanswered("bsub", reply, "LSF's daemons"), may_exist=True)
    return None
