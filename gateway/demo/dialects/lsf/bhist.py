"""`bhist -l`, for finished jobs, as with LSB_DISPLAY_YEAR=Y."""

from functools import partial

from adapters.model.job import JobOutcome
from gateway.demo.batch.job import Task
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import MIB
from gateway.demo.dialect import Answer, Call, RefusalError
from gateway.demo.dialects.lsf import words
from gateway.demo.dialects.lsf.words import FAILURE
from gateway.demo.options import Options, parse_options

_WIDTH = 79
_INDENT = 26


def bhist(call: Call) -> Answer:
    known = {"-V": 0, "-a": 0, "-l": 0, "-n": 1, "-u": 1, "-C": 1, "-S": 1}
    options = parse_options(call.arguments, known)
    if "-V" in options:
        return Answer(stderr=f"{words.VERSION}\n")
    if "-l" not in options or "-a" not in options:
        raise RefusalError("bhist: this simulation answers only -a with -l", FAILURE)
    ended, submitted = _window(call, options, "-C"), _window(call, options, "-S")
    user = options.get("-u") or call.site.user
    ids = [words.read_id(text) for text in options.operands]
    named = (task for number, index in ids for task in call.batch.accounted(number) if index in (None, task.index))
    since, until = max(ended[0], submitted[0]), min(ended[1], submitted[1])
    stories = [
        task.cached(("bhist", call.zone), partial(_story, call))
        for task in (named if ids else call.batch.accounted(since=since, until=until))
        if user in ("all", task.request.owner)
        and ended[0] <= (task.finished_at or 0) <= ended[1]
        and submitted[0] <= task.job.submitted_at <= submitted[1]
    ]
    if not stories:
        return Answer("No matching job found\n", exit_code=FAILURE)
    return Answer(f"{'-' * (_WIDTH - 1)}\n".join(stories))


def wrapped(line: str, indent: int) -> str:
    step = _WIDTH - indent
    rest = (" " * indent + line[at : at + step] for at in range(_WIDTH, len(line), step))
    return "\n".join((line[:_WIDTH], *rest))


def _window(call: Call, options: Options, flag: str) -> tuple[float, float]:
    if (text := options.get(flag)) is None:
        return 0, float("inf")
    malformed = RefusalError(f"{text}: Bad time specification", FAILURE)
    first, last = (call.parse_time(each, "%Y/%m/%d/%H:%M", malformed) or 0 for each in text.partition(",")[::2])
    return first, last + 59


def _story(call: Call, task: Task) -> str:
    def when(seconds: float) -> str:
        return call.local_time(seconds).ctime()

    request, end = task.request, task.finished_at or call.now
    lines = ["", _heading(task), f"{when(task.job.submitted_at)}: {_submission(call.batch, task)};"]
    if request.time_limit:
        lines += ["", " RUNLIMIT", f" {request.time_limit / 60:.1f} min of {call.site.host}"]
    if request.memory_per_node:
        lines += ["", " MEMLIMIT", f" {request.memory_per_node // MIB} M"]
    for run in task.earlier_runs:
        lines += [f"{when(run.started_at or 0)}: {event};" for event in _start(call.batch, run)]
        lines += [f"{when(run.finished_at or 0)}: {event};" for event in _requeue(run)]
    if task.started_at is not None:
        lines += [f"{when(task.started_at)}: {event};" for event in _start(call.batch, task)]
    lines += [f"{when(end)}: {event};" for event in _end(task)]
    if task.peak_memory:
        peak = f"{task.peak_memory // MIB} Mbytes"
        lines += ["", "MEMORY USAGE:", f"MAX MEM: {peak};  AVG MEM: {peak}"]
    ran = sum(run.elapsed(end) for run in (*task.earlier_runs, task))
    total = max(int(end) - int(task.job.submitted_at), 0)
    lines += [
        "",
        f"Summary of time in seconds spent in various states by  {when(end)}",
        "  PEND     PSUSP    RUN      USUSP    SSUSP    UNKWN    TOTAL",
        "  " + "".join(f"{seconds:<8} " for seconds in (max(total - ran, 0), 0, ran, 0, 0, 0, total)),
    ]
    return "".join(f"{wrapped(line, _INDENT)}\n" for line in lines)


def _pairs(*pairs: tuple[str, object]) -> str:
    return ", ".join(f"{label} <{value}>" for label, value in pairs if value)


def _heading(task: Task) -> str:
    request = task.request
    return _pairs(
        ("Job", words.task_id(task)),
        ("Job Name", request.name != words.command(request) and words.name(task)),
        ("User", request.owner),
        ("Project", request.account or "default"),
        ("Command", words.command(request)),
        ("Job Description", request.comment),
    )


def _submission(batch: BatchQueue, task: Task) -> str:
    request = task.request
    overwrite = "" if request.own.get("appends") else " (overwrite)"
    files = _pairs(
        ("Submitted from host", batch.site.host),
        ("to Queue", request.queue),
        ("CWD", request.own.get("submitted_in", request.work_dir)),
        (f"Output File{overwrite}", words.output_file(task)),
        (f"Error File{overwrite}", request.stderr),
    )
    wishes = _pairs(
        ("Requested Resources", words.requirement(request).strip()),
        ("Dependency Condition", words.dependency(request)),
        ("Specified Hosts", request.own.get("hosts")),
    )
    return ", ".join((files, *([f"{request.cpus} Task(s)"] if request.cpus > 1 else []), wishes))


def _start(batch: BatchQueue, task: Task) -> list[str]:
    request, hosts = task.request, " ".join(f"<{host}>" for host in words.hosts(task))
    return [
        f"Dispatched {request.cpus} Task(s) on Host(s) {hosts}, Allocated {request.cpus} Slot(s) on Host(s) {hosts}, "
        f"Effective RES_REQ <{words.requirement(request)}>",
        f"Running with execution home <{batch.site.home(request.owner)}>, Execution CWD <{request.work_dir}>",
    ]


def _requeue(run: Task) -> list[str]:
    return [
        f"Signal <REQUEUE_PEND> requested by user or administrator <{run.request.owner}>",
        f"Exited with exit code 130. The CPU time used is {run.cpu_seconds:.1f} seconds",
        "Pending: Job has been requeued",
    ]


def _end(task: Task) -> list[str]:
    used = f". The CPU time used is {task.cpu_seconds:.1f} seconds"
    if task.outcome is JobOutcome.SUCCEEDED:
        return [f"Done successfully{used}", "Post job process done successfully"]
    code, reason = words.exit_code(task), words.exit_reason(task)
    kill = f"Signal <KILL> requested by user or administrator <{task.request.owner}>"
    return [
        *([kill] if task.outcome is JobOutcome.CANCELLED else []),
        f"Exited with exit code {code}{used}" if code else "Exited",
        "Completed <exit>" + (f"; {reason}" if reason else ""),
    ]
