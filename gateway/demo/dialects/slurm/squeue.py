"""squeue, with `--Format`."""

import re
from functools import partial

from gateway.demo.batch.job import Task
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import MIB
from gateway.demo.dialect import AFTER_WORDS, Answer, Call, RefusalError
from gateway.demo.dialects.slurm import words
from gateway.demo.dialects.slurm.records import options_of, records, records_named

_OPTIONS = {
    **dict.fromkeys(("--noheader -h", "--all -a", "--noconvert", "--array-unique", "--version -V"), 0),
    **dict.fromkeys(("--states -t", "--sort -S", "--jobs -j", "--Format -O"), 1),
}
_DEFAULT_FORMAT = "JobArrayID: ,Partition: ,Name: ,UserName: ,State: ,TimeUsed: ,NumNodes: ,Reason:"
_NULL = "(null)"
# Stands in a task's cached values for its id, which in a range depends on the other tasks.
_ID_SLOT = "\1id\1"


def squeue(call: Call) -> Answer:
    options = options_of(call, _OPTIONS)
    if "--version" in options:
        return Answer(f"slurm {words.VERSION}\n")
    if (wanted := options.get("--jobs")) is None:
        found = records(call.batch.listed())
    else:
        if not re.fullmatch(r"[1-9][\d_]*(,[1-9][\d_]*)*", wanted):
            raise RefusalError(f"squeue: error: Invalid job id: {wanted}")
        found = {name: task for name, task in records_named(call.batch, wanted).items() if call.batch.find(task.number)}
        if not found and "," not in wanted:
            raise RefusalError("slurm_load_jobs error: Invalid job id specified")
    if options.get("--states") != "all":
        found = {name: task for name, task in found.items() if not task.is_finished}

    columns = [column.partition(":") for column in (options.get("--Format") or _DEFAULT_FORMAT).split(",")]
    names = tuple(name.lower() for name, _, _ in columns)
    line = "".join("%s" + suffix.replace("%", "%%") for _, _, suffix in columns) + "\n"
    key = (",".join(names), call.env.get("SLURM_TIME_FORMAT"), call.env.get("TZ"))
    render = partial(_render, call, names)
    rows = (task.cached(key, render).replace(_ID_SLOT, job_id, 1).split("\0") for job_id, task in found.items())
    heading = "" if "--noheader" in options else line % tuple(name.upper() for name in names)
    return Answer(heading + "".join(line % tuple(row) for row in rows))


def _render(call: Call, names: tuple[str, ...], task: Task) -> str:
    values = _values(call, task)
    try:
        return "\0".join([str(values[name]) for name in names])
    except KeyError as error:
        raise RefusalError(f"squeue: error: Invalid job format specification: {error.args[0]}") from None


def _values(call: Call, task: Task) -> dict[str, object]:
    request, own = task.request, task.request.own
    start = task.started_at or task.finished_at or request.start_after
    end = task.finished_at or (start + request.time_limit if start and request.time_limit else None)
    tasks = own.get("tasks_per_node", 1)
    # For a task too, although that is not where its output goes.
    stdout = request.stdout or f"{request.work_dir}/slurm-{task.serial}.out"
    return {
        "jobarrayid": _ID_SLOT,
        "jobid": task.serial,
        "submittime": words.moment(call, task.job.submitted_at, "N/A"),
        "eligibletime": words.moment(call, words.eligible_at(task), "N/A"),
        "starttime": words.moment(call, start, "N/A"),
        "endtime": words.moment(call, end, "NONE" if start else "N/A"),
        "timeused": words.short_duration(task.elapsed(call.now)),
        "prioritylong": words.priority(task),
        "dependency": _dependency(call.batch, task) or _NULL,
        "nodelist": words.node_list(task.nodes),
        "batchhost": task.nodes[0] if task.nodes else "n/a",
        "state": words.state(task),
        "username": request.owner,
        **dict.fromkeys(("userid", "groupid"), words.user_id(request.owner)),
        "timelimit": words.short_duration(request.time_limit),
        "numcpus": request.cpus,
        "numnodes": request.node_count,
        "numtasks": request.node_count * tasks,
        "cpus-per-task": request.cpus_per_node // tasks,
        "minmemory": f"{(request.memory_per_node or words.MEMORY_A_CPU) // MIB}M",
        "tres-alloc": ",".join(words.tres(request)),
        "requeue": int(request.rerunnable),
        "restartcnt": task.restarts,
        "batchflag": 1,
        "exit_code": words.COULD_NOT_OPEN if task.error else task.signal or (task.exit_code or 0) << 8,
        "reason": words.reason(task, call.site),
        "account": request.account or _NULL,
        "partition": request.queue,
        "qos": own.get("qos", "normal"),
        "allocnodes": call.site.host,
        "tres-per-node": f"gres:gpu:{request.gpus_per_node}" if request.gpus_per_node else "N/A",
        "name": request.name,
        "workdir": request.work_dir,
        "stdout": stdout,
        "stderr": request.stderr or stdout,
        "comment": request.comment or _NULL,
        "feature": own.get("constraint") or _NULL,
        **dict.fromkeys(("nice", "derivedec"), 0),
        **dict.fromkeys(("deadline", "tres-per-job", "tres-per-socket", "tres-per-task"), "N/A"),
        "sockets": "*",
        "oversubscribe": "OK",
        **dict.fromkeys(("schednodes", "reservation", "wckey", "licenses", "command", "admin_comment"), _NULL),
    }


def _dependency(batch: BatchQueue, task: Task) -> str:
    entries = []
    for each in task.job.waits_for:
        job = batch.jobs.get(each.number)
        index = f"_{each.index}" if each.index is not None else "_*" if job and job.is_array else ""
        status = "failed" if job and job.finished_at else "unfulfilled"
        entries.append(f"{AFTER_WORDS[each.when]}:{each.number}{index}({status})")
    return ",".join(entries)
