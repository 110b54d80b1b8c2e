"""`bjobs -o FIELDS -json`, as with LSB_DISPLAY_YEAR=Y."""

import json
from collections.abc import Mapping
from functools import partial

from gateway.demo.batch.job import Task
from gateway.demo.batch.site import MIB
from gateway.demo.dialect import Answer, Call, RefusalError
from gateway.demo.dialects.lsf import words
from gateway.demo.dialects.lsf.words import FAILURE
from gateway.demo.options import parse_options

_FIELDS = frozenset(
    """jobid jobindex stat user user_group queue job_name job_description proj_name application service_class job_group
    job_priority dependency command pids exit_code exit_reason pend_reason from_host first_host exec_host nexec_host
    ask_hosts nalloc_slot nreq_slot submit_time start_time estimated_start_time specified_start_time finish_time
    specified_terminate_time time_left pend_time cpu_used run_time runtimelimit slots mem max_mem avg_mem memlimit swap
    swaplimit min_req_proc max_req_proc effective_resreq combined_resreq input_file output_file error_file sub_cwd
    exec_home exec_cwd nthreads gpu_num""".upper().split()
)
_REQUEUED = {"STAT": "EXIT", "EXIT_REASON": "TERM_REQUEUE_OWNER: job killed and requeued by owner", "PEND_REASON": ""}


def bjobs(call: Call) -> Answer:
    options = parse_options(
        call.arguments, {"-a": 0, "-X": 0, "-json": 0, "-o": 1, "-u": 1, "-m": 1, "-p": 0, "-script": 1}
    )
    if "-p" in options:
        return _pending(call)
    if job_id := options.get("-script"):
        return _job_file(call, job_id)
    if "-json" not in options or "-o" not in options:
        raise RefusalError("bjobs: this simulation answers only -o with -json", FAILURE)
    names = tuple((options.get("-o") or "").upper().split())
    if unknown := next((name for name in names if name not in _FIELDS), None):
        raise RefusalError(f"<{unknown.lower()}> in the format string is not a valid field name.", FAILURE)
    group = options.get("-m")
    prefix, where = (words.host_prefix(group), f" on host/group <{group}>") if group else (None, "")
    render = partial(_record, call, names)
    key = (names, call.zone)

    def records(tasks: list[Task]) -> list[str]:
        return [
            render(task, _REQUEUED) if task.shown_as_ended_until > call.now else task.cached(key, render)
            for task in tasks
            if prefix is None or any(node.startswith(prefix) for node in task.nodes)
        ]

    found = []
    for text in options.operands:
        number, index = words.read_id(text)
        missing = _object({"JOBID": text, "ERROR": f"Job <{text}> is not found{where}"})
        found += records(words.tasks_of(call.batch.find(number), index)) or [missing]
    if not options.operands:
        user = options.get("-u") or call.site.user
        tasks = (task for job in call.batch.listed() if user in ("all", job.request.owner) for task in job.tasks)
        found = records([task for task in tasks if "-a" in options or not task.is_finished])
    body = ",\n".join(found) + "\n" if found else ""
    return Answer(f'{{\n  "COMMAND":"bjobs",\n  "JOBS":{len(found)},\n  "RECORDS":[\n{body}  ]\n}}\n')


def _pending(call: Call) -> Answer:
    rows = ["JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME"]
    for job in call.batch.listed():
        for task in (task for task in job.tasks if task.is_waiting):
            request, submitted = task.request, f"{call.local_time(job.submitted_at):%b %d %H:%M}"
            name = " ".join(request.name.split()) + ("" if task.index is None else f"[{task.index}]")
            columns = f"{task.number:<7} {request.owner:<7} {words.stat(task):<5} {request.queue:<10}"
            rows.append(f"{columns} {call.site.host:<23} {name[-10:]:<10} {submitted}")
    return Answer("\n".join(rows) + "\n")


def _job_file(call: Call, job_id: str) -> Answer:
    number, index = words.read_id(job_id)
    if not (tasks := words.tasks_of(call.batch.find(number), index)):
        raise RefusalError(f"Job <{job_id}> is not found", FAILURE)
    if tasks[0].request.owner != call.site.user:
        raise RefusalError("User permission denied", FAILURE)
    script = tasks[0].request.script.decode(errors="replace")
    return Answer(
        f"#! /bin/sh\n\n# LSBATCH: User input\n{script}\nExitStat=$?\nwait\n# LSBATCH: End user input\ntrue\n"
    )


def _object(values: Mapping[str, str]) -> str:
    text = json.dumps(values, ensure_ascii=False, separators=(",\n      ", ":"))[1:-1]
    return "    {\n      " + text.replace("/", "\\/") + "\n    }"


def _record(call: Call, keys: tuple[str, ...], task: Task, overrides: Mapping[str, str] | None = None) -> str:
    values = _request_fields(call, task) | _run_fields(call, task) | dict(overrides or {})
    return _object({key: str(values.get(key) or "") for key in keys})


def _when(call: Call, seconds: float | None) -> str:
    return "" if seconds is None else f"{call.local_time(seconds):%b %e %H:%M:%S %Y}"


def _request_fields(call: Call, task: Task) -> dict[str, object]:
    request = task.request
    folder, home = request.own.get("submitted_in", request.work_dir), call.site.home(request.owner)
    return {
        "JOBID": task.number,
        "JOBINDEX": str(task.index or 0),
        "STAT": words.stat(task),
        "USER": request.owner,
        "QUEUE": request.queue,
        "JOB_NAME": words.name(task),
        "JOB_DESCRIPTION": request.comment,
        "PROJ_NAME": request.account or "default",
        "DEPENDENCY": words.dependency(request),
        "COMMAND": words.command(request),
        "PEND_REASON": words.pending_reason(task),
        "FROM_HOST": call.site.host,
        "ASK_HOSTS": request.own.get("hosts"),
        "NREQ_SLOT": request.cpus,
        "MIN_REQ_PROC": request.cpus > 1 and request.cpus,
        "MAX_REQ_PROC": request.cpus > 1 and request.cpus,
        "SUBMIT_TIME": _when(call, task.job.submitted_at),
        "SPECIFIED_START_TIME": _when(call, request.start_after),
        "RUNTIMELIMIT": request.time_limit and f"{request.time_limit / 60:.1f}",
        "MEMLIMIT": request.memory_per_node and f"{request.memory_per_node // MIB} M",
        "COMBINED_RESREQ": words.requirement(request),
        "OUTPUT_FILE": words.output_file(task),
        "ERROR_FILE": request.stderr,
        "SUB_CWD": "$HOME" + folder.removeprefix(home) if folder.startswith(home) else folder,
    }


def _run_fields(call: Call, task: Task) -> dict[str, object]:
    request = task.request
    fields: dict[str, object] = {
        "RUN_TIME": f"{task.elapsed(call.now)} second(s)",
        "EXIT_CODE": words.exit_code(task),
        "EXIT_REASON": words.exit_reason(task),
        "FINISH_TIME": _when(call, task.finished_at),
    }
    if task.started_at is None:
        return fields
    if request.time_limit:
        fields["FINISH_TIME"] = f"{_when(call, task.finished_at or task.started_at + request.time_limit)} L"
    return fields | {
        "START_TIME": _when(call, task.started_at),
        "PEND_TIME": str(max(int(task.started_at - task.job.submitted_at), 0)),
        "FIRST_HOST": task.nodes[0],
        "EXEC_HOST": ":".join(words.hosts(task)),
        "NEXEC_HOST": len(task.nodes),
        "NALLOC_SLOT": request.cpus,
        "SLOTS": request.cpus,
        "GPU_NUM": request.gpus,
        "CPU_USED": f"{task.cpu_seconds:.1f} second(s)",
        "MAX_MEM": task.peak_memory and f"{task.peak_memory // MIB} Mbytes",
        "EFFECTIVE_RESREQ": words.requirement(request),
        "EXEC_HOME": call.site.home(request.owner),
        "EXEC_CWD": request.work_dir,
    }
