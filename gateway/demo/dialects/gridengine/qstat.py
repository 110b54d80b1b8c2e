"""`qstat -xml`: the list of jobs."""

from collections.abc import Iterator
from itertools import groupby

from gateway.demo.batch.job import Job, Task
from gateway.demo.batch.site import GIB
from gateway.demo.dialect import Answer, Call, RefusalError
from gateway.demo.dialects.gridengine import details, inventory, words
from gateway.demo.dialects.gridengine.words import group, tag, tags
from gateway.demo.options import parse_options

_OPTIONS = {"-xml": 0, "-u": 1, "-s": 1, "-r": 0, "-ext": 0, "-urg": 0, "-pri": 0, "-g": 1, "-j": 0, "-help": 0}


def qstat(call: Call) -> Answer:
    options = parse_options(call.arguments, _OPTIONS)
    if "-help" in options:
        return Answer(f"{words.VERSION}\nusage: qstat [options]\n")
    if "-xml" not in options and "-j" in options and options.operands:
        return Answer(details.quota_messages(call.batch, options.operands[0]))
    if "-xml" not in options:
        raise RefusalError("qstat: the demo prints only XML; add -xml")
    if "-j" in options:
        return Answer(details.of_jobs(call, options.operands[0]) if options.operands else details.messages(call.batch))
    if options.get("-g") == "c":
        return Answer(inventory.queue_summary(call.site))
    users, states = set((options.get("-u") or call.site.user).split(",")), options.get("-s") or "prs"
    jobs = [job for job in call.batch.listed() if job.unfinished and not users.isdisjoint(("*", job.request.owner))]
    started = [task for job in jobs if job.active for task in job.tasks if task.is_active] if "r" in states else []
    if options.get("-g") == "t":
        running = [row for task in started for row in _slot_rows(call, task)]
    else:
        running = [_row(call, task, None if task.index is None else str(task.index)) for task in started]
    waiting = [row for job in jobs for row in _waiting_rows(call, job, states)]
    return Answer(
        words.document("job_info", group("queue_info", "".join(running)) + group("job_info", "".join(waiting)))
    )


def _waiting_rows(call: Call, job: Job, states: str) -> Iterator[str]:
    tasks = [task for task in job.tasks if task.is_waiting and ("p" in states or ("hu" in states and task.held))]
    if not job.is_array:
        yield from (task.cached(("row", call.zone), lambda task: _row(call, task, None)) for task in tasks)
        return

    def kind(task: Task) -> tuple[str, bool]:
        return words.letters(task), task.held

    for _, alike in groupby(sorted(tasks, key=kind), kind):
        folded = list(alike)
        yield _row(call, folded[0], words.ranges([task.index or 0 for task in folded]))


def _time(call: Call, seconds: float | None) -> str | None:
    return None if seconds is None else call.local_time(seconds).strftime("%Y-%m-%dT%H:%M:%S")


def _row(call: Call, task: Task, tasks: str | None) -> str:
    job, request = task.job, task.request
    cpu = words.cpu_seconds(task, call.now)
    usage = tags(cpu_usage=f"{cpu:.5f}", mem_usage=f"{cpu * task.peak_memory / GIB:.5f}", io_usage=f"{cpu / 9e3:.5f}")
    text = tags(
        JB_job_number=job.number,
        JAT_prio="0.00000" if task.held else "0.55500",
        JAT_ntix="0.50000",
        JB_nppri="0.50000",
        JB_nurg="0.50000",
        JB_rrcontr=1000 * request.cpus,
        JB_wtcontr=0,
        JB_dlcontr=0,
        JB_priority=0,
        JB_name=request.name,
        JB_owner=request.owner,
        JB_project=request.account or "",
        JB_department="defaultdepartment",
        state=words.letters(task),
        JAT_start_time=_time(call, task.started_at),
        JB_submission_time=None if task.is_active else _time(call, job.submitted_at),
    )
    text += usage if task.is_active else ""
    text += tags(tickets=0, JB_override_tickets=0, JB_jobshare=0, otickets=0, ftickets=0, stickets=0)
    place = f"{request.queue}@{task.nodes[0]}" if task.nodes else ""
    text += tags(JAT_share="0.00000", queue_name=place, slots=request.cpus, tasks=tasks, full_job_name=request.name)
    if environment := words.parallel_environment(request):
        for name in ("requested_pe", "granted_pe")[: 1 + task.is_active]:
            text += tag(name, request.cpus, f' name="{environment}"')
    for name, value in words.requests(request).items():
        text += tag("hard_request", value, f' name="{name}" resource_contribution="0.000000"')
    text += tags(hard_req_queue=None if request.own.get("any_queue") else request.queue)
    text += "".join([tag("predecessor_jobs_req", each.number) for each in request.dependencies])
    text += "".join([tag("predecessor_jobs", each.number) for each in job.waits_for])
    return group("job_list", text + tags(binding="NONE"), f' state="{"running" if task.is_active else "pending"}"')


def _slot_rows(call: Call, task: Task) -> Iterator[str]:
    request = task.request
    for at, node in enumerate(node for node in task.nodes for _ in range(request.cpus_per_node)):
        text = tags(
            JB_job_number=task.number,
            JAT_prio="0.55500",
            JB_name=request.name,
            JB_owner=request.owner,
            state=words.letters(task),
            JAT_start_time=_time(call, task.started_at),
            queue_name=f"{request.queue}@{node}",
            master="SLAVE" if at else "MASTER",
            slots=1,
            tasks=task.index,
        )
        yield group("job_list", text, ' state="running"')
