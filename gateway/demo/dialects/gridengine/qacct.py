"""`qacct -j`: a record for each run of each task."""

import math
from signal import strsignal

from adapters.model.job import JobOutcome
from gateway.demo.batch.job import Task
from gateway.demo.batch.site import GIB
from gateway.demo.dialect import Answer, Call, RefusalError
from gateway.demo.dialects.gridengine import words
from gateway.demo.options import parse_options

_HELP = f"""{words.VERSION}
usage: qacct [options]
 [-b begin_time]                   jobs started after
 [-e end_time]                     jobs started before
 [-E]                              select job end time, not start
 [-j [job_id]]                     list all [matching] jobs
 [-m]                              list only master tasks
 [-o [owner]]                      list [matching] owner
"""


def qacct(call: Call) -> Answer:
    options = parse_options(call.arguments, {"-help": 0, "-j": 0, "-m": 0, "-E": 0, "-b": 1, "-e": 1, "-o": 1})
    number = options.operands[0] if options.operands else None
    if "-j" not in options or not (number or "0").isdecimal():
        return Answer(_HELP, exit_code=int("-help" not in options))
    since = words.parse_date(call, options.get("-b")) or 0
    until = words.parse_date(call, options.get("-e")) or math.inf
    tasks = [
        run
        for task in call.batch.accounted(None if number is None else int(number), since=since, until=until)
        for run in (*task.earlier_runs, task)
        if since <= ((run.finished_at if "-E" in options else run.started_at) or 0) <= until
        and options.get("-o") in (None, task.request.owner)
    ]
    if number is not None and not tasks:
        raise RefusalError(f"error: job id {number} not found")
    tasks.sort(key=lambda task: task.finished_at or 0)
    return Answer("".join(task.cached(("qacct", call.zone), lambda task: _record(call, task)) for task in tasks))


def _record(call: Call, task: Task) -> str:
    request, environment = task.request, words.parallel_environment(task.request)
    failed, status = "0", str(task.exit_code)
    if task.signal is not None:
        failed, status = "100 : assumedly after job", f"{128 + task.signal} ({strsignal(task.signal)})"
    if task.outcome is JobOutcome.TIMED_OUT:
        failed = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit"
    if task is not task.job.task(task.index):
        failed, status = "25  : rescheduling", "99"
    requests = ",".join(f"{name}={value}" for name, value in sorted(words.requests(request).items()))
    category = [f"-l {requests}"] * bool(requests) + [f"-pe {environment} {request.cpus}"] * bool(environment)
    fields = {
        "qname": request.queue,
        "hostname": task.nodes[0],
        "group": request.owner,
        "owner": request.owner,
        "project": request.account or "NONE",
        "department": "defaultdepartment",
        "jobname": request.name,
        "jobnumber": task.number,
        "taskid": task.index or "undefined",
        "account": request.comment or "sge",
        "priority": 0,
        "qsub_time": call.local_time(task.job.submitted_at).ctime(),
        "start_time": call.local_time(task.started_at or 0).ctime(),
        "end_time": call.local_time(task.finished_at or 0).ctime(),
        "granted_pe": environment or "NONE",
        "slots": request.cpus,
        "failed": failed,
        "exit_status": status,
        "ru_wallclock": f"{task.elapsed(call.now)}s",
        "ru_utime": f"{task.cpu_seconds:.3f}s",
        "ru_stime": "0.000s",
        "cpu": f"{task.cpu_seconds:.3f}s",
        "mem": f"{words.size(task.cpu_seconds * task.peak_memory)}Bs",
        "io": f"{words.size(task.cpu_seconds / 9e3 * GIB)}B",
        "iow": "0.000s",
        "maxvmem": f"{words.size(task.peak_memory)}B",
        "arid": "undefined",
        "ar_sub_time": "undefined",
        "category": " ".join(category) or "NONE",
    }
    return "=" * 62 + "\n" + "".join(f"{key:<13}{value}\n" for key, value in fields.items())
