"""`qstat -xml -j`: all about some jobs, or why jobs wait."""

from collections import defaultdict
from collections.abc import Mapping

from adapters.model.job import ReasonCode
from gateway.demo.batch.job import Job, Task
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.dialect import Answer, Call
from gateway.demo.dialects.gridengine import words
from gateway.demo.dialects.gridengine.words import group, items, tags
from gateway.demo.options import parse_options

_MESSAGES = {
    ReasonCode.RESOURCES: "Jobs can not run because the resource requirements can not be satisfied",
    ReasonCode.LIMIT: "Jobs dropped because of exceeding limit in rule",
    ReasonCode.QUEUE_UNAVAILABLE: "Jobs can not run because queue instance is not contained in its hard queue list",
    ReasonCode.START_TIME: "Jobs can not run because execution time not reached",
    ReasonCode.DEPENDENCY: "Job dropped because of job dependencies",
    ReasonCode.HELD: "Jobs dropped because of hold state",
    ReasonCode.ERROR: "Jobs dropped because of error state",
}
_QUOTA = "slots_per_user/1"
_THROTTLED = "Not all array tasks may be started due to 'max_aj_instances'"


def of_jobs(call: Call, ids: str) -> str:
    asked = ids.split(",")
    found = call.batch.listed() if ids == "*" else [call.batch.find(int(each)) for each in asked if each.isdecimal()]
    jobs = [_job(call, job) for job in found if job and job.unfinished]
    if not jobs:
        return words.document("unknown_jobs", "".join(tags(ST_name=each) for each in asked))
    return words.document("detailed_job_info", items("djob_info", "element", jobs))


def quota_messages(batch: BatchQueue, ids: str) -> str:
    """Of plain `qstat -j`, only the lines that name the quota which a job has reached."""
    jobs = filter(None, (batch.find(int(each)) for each in ids.split(",") if each.isdecimal()))
    return "".join(
        f"job_number:                 {job.number}\nscheduling info:            "
        f'cannot run because it exceeds limit "{job.request.owner}/////" in rule "{_QUOTA}"\n'
        for job in jobs
        if any(task.reason is ReasonCode.LIMIT for task in job.tasks)
    )


def qquota(call: Call) -> Answer:
    """A made-up job that waits for a limit has its owner at the quota."""
    users = (parse_options(call.arguments, {"-xml": 0, "-u": 1}).get("-u") or call.site.user).split(",")
    limit = "<limit resource='slots' limit='256' value='256'/>"
    rules = (f"<qquota_rule name='{_QUOTA}'>{tags(users=user)}{limit}</qquota_rule>\n" for user in users)
    return Answer(words.document("qquota_result", "".join(rules)))


def messages(batch: BatchQueue) -> str:
    numbers: dict[str, dict[int, None]] = defaultdict(dict)
    for job in batch.listed():
        for task in job.tasks:
            if task.reason:
                throttled = task.reason is ReasonCode.LIMIT and job.request.max_running
                numbers[_THROTTLED if throttled else _MESSAGES[task.reason]][job.number] = None
    about_jobs = (
        items("MES_job_number_list", "ulong_sublist", (tags(ULNG_value=number) for number in each))
        + tags(MES_message=text)
        for text, each in numbers.items()
    )
    general = (
        tags(MES_message=f'queue instance "{queue.name}@{node}" dropped because it is disabled')
        for queue in batch.site.queues.values()
        for node in batch.site.nodes
        if not queue.starts_jobs
    )
    lists = items("SME_message_list", "element", about_jobs) + items("SME_global_message_list", "element", general)
    return words.document("message", group("element", lists))


def _variables(name: str, wrapper: str, values: Mapping[str, str]) -> str:
    return items(name, wrapper, (tags(VA_variable=key, VA_value=value) for key, value in values.items()))


def _path(name: str, path: str | None) -> str:
    return items(name, "path_list", [tags(PN_path=path, PN_host="", PN_file_staging="false")] if path else [])


def _job(call: Call, job: Job) -> str:
    request, site = job.request, call.site
    indices, own = request.indices or [1], request.own
    submitter = {"HOME": site.home(request.owner), "LOGNAME": request.owner, "HOST": site.host}
    requests = (
        tags(CE_name=name, CE_stringval=value, CE_consumable=2 if name == "gpu" else int(name == "h_vmem"))
        for name, value in words.requests(request).items()
    )
    started = (_task(call, task) for task in job.tasks if task.is_active or words.is_in_error(task))
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    parts = (
        tags(JB_job_number=job.number, JB_ar=0, JB_submission_time=int(job.submitted_at), JB_owner=request.owner),
        tags(JB_group=request.owner, JB_account=request.comment or "sge", JB_job_name=request.name),
        tags(JB_merge_stderr="true" if own.get("merged") else "false", JB_notify="false"),
        _path("JB_stdout_path_list", request.stdout),
        items("JB_hard_resource_list", "qstat_l_requests", requests),
        _variables("JB_env_list", "job_sublist", {f"__SGE_PREFIX__O_{key}": each for key, each in submitter.items()}),
        tags(JB_script_file="STDIN"),
        items("JB_ja_tasks", "ulong_sublist", started),
        _variables("JB_context", "context_list", own.get("context", {})),
        tags(JB_cwd=request.work_dir),
        _path("JB_stderr_path_list", request.stderr),
        tags(JB_deadline=0, JB_execution_time=int(request.start_after or 0), JB_reserve="false"),
        tags(JB_restart=1 if request.rerunnable else 2, JB_pe=words.parallel_environment(request)),
        items("JB_ja_structure", "task_id_range", [tags(RN_min=indices[0], RN_max=indices[-1], RN_step=step)]),
        tags(JB_type=128 if job.is_array else 0, JB_ja_task_concurrency=request.max_running or 0),
    )
    return "".join(parts)


def _task(call: Call, task: Task) -> str:
    text = tags(JAT_status=128 if task.is_active else 0, JAT_task_number=task.index or 1)
    if task.is_active:
        usage = {"cpu": words.cpu_seconds(task, call.now), "vmem": task.peak_memory, "maxvmem": task.peak_memory}
        values = (tags(UA_name=name, UA_value=f"{value:.6f}") for name, value in usage.items())
        text += items("JAT_scaled_usage_list", "scaled", values)
    else:
        cause = task.error or f"can't chdir to {task.request.work_dir}/run: No such file or directory"
        stamp = call.local_time(task.job.submitted_at).strftime("%m/%d/%Y %H:%M:%S")
        message = tags(QIM_type=1, QIM_message=f"{stamp} [1000:{task.number}]: error: {cause}")
        text += items("JAT_message_list", "ulong_sublist", [message])
    return text + tags(JAT_start_time=int(task.started_at or 0))
