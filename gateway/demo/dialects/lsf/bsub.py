"""`bsub` and `bmod`."""

import os
import posixpath
import re
from dataclasses import replace
from typing import Any

from adapters.schedulers.common.units import parse_size
from adapters.schedulers.lsf.directives import split_flag
from gateway.demo.batch.job import Dependency, Request
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import MAX_ARRAY_TASKS, MIB, Fault
from gateway.demo.dialect import Answer, Call, RefusalError, RejectionError
from gateway.demo.dialects.lsf import words
from gateway.demo.dialects.lsf.words import FAILURE
from gateway.demo.options import OptionError, Options, directive_words, parse_options, read_span

_CHANGEABLE = dict.fromkeys(("-J", "-q", "-P", "-W"), 1)
_KNOWN = {
    **_CHANGEABLE,
    **dict.fromkeys(("-Jd", "-n", "-R", "-M", "-gpu", "-m", "-U"), 1),
    **dict.fromkeys(("-o", "-oo", "-e", "-eo", "-cwd", "-w", "-b", "-u"), 1),
    **dict.fromkeys(("-H", "-r", "-rn", "-B", "-N", "-x", "-hl", "-ti"), 0),
}
_FAULTS = {
    Fault.UNKNOWN_QUEUE: "{queue}: No such queue",
    Fault.CLOSED_QUEUE: "{queue}: Queue has been closed",
    Fault.OVER_TIME_LIMIT: "RUNLIMIT: Cannot exceed queue's hard limit(s)",
    Fault.NO_SUCH_NODES: "Too many processors requested",
    Fault.ARRAY_TOO_LARGE: "Job array index too large",
}
_NAME = re.compile(r"([^\[\]]*)(?:\[([^\[\]]+)\](?:%(\d{1,9}))?)?", re.ASCII)
_LONGEST_COMMAND = 4094


def bsub(call: Call) -> Answer:
    options = _bsub_options(call.arguments)
    script = os.fsencode(" ".join(options.operands)) or call.stdin
    try:
        written = [part for word in directive_words(script, "#BSUB", anywhere=True) for part in split_flag(word)]
        directives = _bsub_options(written)
        request = _request(call, options.over(directives), options.all("-R") or directives.all("-R"), script)
        _check(call.batch, request)
    except (RejectionError, OptionError) as error:
        raise RefusalError(f"{error}. Job not submitted.", FAILURE) from None
    default = "" if "-q" in options or "-q" in directives else "default "
    return Answer(f"Job <{call.batch.submit(request).number}> is submitted to {default}queue <{request.queue}>.\n")


def _bsub_options(arguments: list[str]) -> Options:
    try:
        return parse_options(arguments, _KNOWN)
    except OptionError as error:
        complaint = "option requires an argument" if error.lacks_value else "illegal option"
        usage = f"Usage: bsub {' '.join(f'[{flag}]' for flag in _KNOWN)}"
        raise RefusalError(f"bsub: {complaint} -- {error.option.lstrip('-')}\n{usage}", FAILURE) from None


def bmod(call: Call) -> Answer:
    options = parse_options(call.arguments, _CHANGEABLE)
    try:
        if len(options.operands) != 1:
            raise RejectionError("Job ID must be specified")
        _modify(call.batch, options, options.operands[0])
    except RejectionError as error:
        raise RefusalError(f"{error}. Job not modified.", FAILURE) from None
    return Answer(f"Parameters of job <{options.operands[0]}> are being changed\n")


def _modify(batch: BatchQueue, options: Options, text: str) -> None:
    number, index = words.read_id(text)
    tasks = words.tasks_of(batch.jobs.get(number), index)
    if not tasks:
        raise RejectionError(f"{text}: No matching job found")
    job = tasks[0].job
    if job.request.owner != batch.site.user:
        raise RejectionError("User permission denied")
    if all(task.is_finished for task in tasks):
        raise RejectionError("Job has already finished")
    if not any(task.is_waiting for task in tasks):
        raise RejectionError("Job parameters cannot be changed now; non-repetitive job is running")
    if job.is_array and "-J" in options:
        raise RejectionError("Change job name is not allowed for job array")
    limit = _minutes(options.get("-W"))
    given = {"name": options.get("-J"), "queue": options.get("-q"), "account": options.get("-P"), "time_limit": limit}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value}
    for task in (task for task in tasks if task.is_waiting):
        _check(batch, replace(task.request, **changes))
        batch.update(task if job.is_array else job, **changes)


def _check(batch: BatchQueue, request: Request) -> None:
    """LSF takes any project."""
    for fault in batch.site.faults(request):
        if fault in _FAULTS:
            raise RejectionError(_FAULTS[fault].format(queue=request.queue))


def _request(call: Call, options: Options, requirements: list[str], script: bytes) -> Request:
    if not script.strip():
        raise RejectionError("No command is specified")
    if "-U" in options:
        raise RejectionError("Invalid reservation ID")
    if group := options.get("-m"):
        words.host_prefix(group, ". Job not submitted.")
    command = ";".join(os.fsdecode(script).strip().split("\n"))[:_LONGEST_COMMAND]
    name, indices, max_running = _name(options.get("-J") or "")
    slots = _number(options.get("-n") or "1")
    tile = re.search(r"span\[ptile=(\d+)\]", " ".join(requirements), re.ASCII)
    per_node = min(_number(tile[1]), slots) if tile else slots
    gpus = re.search(r"num=(\d+)", options.get("-gpu") or "", re.ASCII)
    queue = call.site.queues.get(options.get("-q") or call.site.default_queue.name)
    return Request(
        name=name or ("" if indices else command),
        owner=call.site.user,
        queue=options.get("-q") or call.site.default_queue.name,
        work_dir=posixpath.join(call.cwd, options.get("-cwd") or call.cwd),
        account=options.get("-P"),
        comment=options.get("-Jd"),
        script=script,
        environment=dict(call.env),
        stdout=options.get("-oo") or options.get("-o"),
        stderr=options.get("-eo") or options.get("-e"),
        time_limit=_minutes(options.get("-W")) or (queue.max_time if queue else None),
        node_count=-(-slots // per_node),
        cpus_per_node=per_node,
        gpus_per_node=_number(gpus[1]) if gpus else int("-gpu" in options),
        memory_per_node=_memory(options.get("-M")),
        hold="-H" in options,
        rerunnable="-r" in options,
        start_after=_begin_time(call, options.get("-b")),
        indices=indices,
        max_running=max_running,
        dependencies=tuple(_dependency(call.batch, each) for each in (options.get("-w") or "").split("&&") if each),
        cancel_if_never_met="-ti" in options,
        own={"command": command, "submitted_in": call.cwd, "appends": "-o" in options, "hosts": group},
    )


def _name(text: str) -> tuple[str, list[int] | None, int | None]:
    match = _NAME.fullmatch(text)
    if match is None:
        raise RejectionError("Bad job name")
    name, spans, limit = match.groups()
    indices: set[int] = set()
    for span in map(read_span, spans.split(",") if spans else ()):
        if span is None or not span.start:
            raise RejectionError("Bad job name")
        if len(span) > MAX_ARRAY_TASKS:
            raise RejectionError(_FAULTS[Fault.ARRAY_TOO_LARGE])
        indices.update(span)
    return name, sorted(indices) or None, int(limit) if limit else None


def _number(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise RejectionError(f"{text}: Bad argument")
    return int(text)


def _minutes(text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:(\d{1,6}):)?(\d{1,9})", text, re.ASCII)
    if match is None:
        raise RejectionError(f"{text}: Bad RUNLIMIT specification")
    return (int(match[1] or 0) * 60 + int(match[2])) * 60


def _memory(text: str | None) -> int | None:
    if text is None:
        return None
    if (size := parse_size(text, MIB)) is None:
        raise RejectionError(f"{text}: MEMLIMIT value should be a positive integer")
    return size


def _begin_time(call: Call, text: str | None) -> float | None:
    return call.parse_time(text, "%Y:%m:%d:%H:%M", RejectionError(f"{text}: Bad time specification"))


def _dependency(batch: BatchQueue, text: str) -> Dependency:
    match = re.fullmatch(rf"({'|'.join(words.CONDITIONS)})\((\d+(?:\[\d+\])?)\)", text.strip(), re.ASCII)
    if match is None:
        raise RejectionError("Dependency condition syntax error")
    number, index = words.read_id(match[2])
    if not words.tasks_of(batch.jobs.get(number), index):
        raise RejectionError(f"{match[2]}: No matching job found")
    return Dependency(number, words.CONDITIONS[match[1]], index)
