"""A job as `qstat -f -x` prints it."""

from itertools import groupby
from xml.sax.saxutils import escape

from adapters.model.job import JobOutcome, JobState, ReasonCode
from gateway.demo.batch.job import Task
from gateway.demo.dialects.pbsfamily import attributes
from gateway.demo.dialects.pbsfamily.attributes import Attributes, job_id
from gateway.demo.dialects.pbsfamily.dialect import FamilyDialect

_COMMENTS = {
    ReasonCode.RESOURCES: "Not Running: Not enough of the right type of nodes are available",
    ReasonCode.PRIORITY: "Not Running: Strict fifo order",
    ReasonCode.LIMIT: "Not Running: User has reached server running job limit.",
    ReasonCode.QUEUE_UNAVAILABLE: "Not Running: Queue not started.",
}
_LETTERS = {JobState.RUNNING: "R", JobState.SUSPENDED: "S", JobState.COMPLETING: "E", JobState.FINISHED: "C"}
_OWN_STATUSES = {JobOutcome.TIMED_OUT: -11, JobOutcome.OUT_OF_MEMORY: -10}
_QUOTES = {'"': "&quot;", "'": "&apos;"}


def element(tag: str, record: Attributes) -> str:
    """A key such as `Resource_List.mem` is nested."""
    parts = []
    given = [(*key.rpartition("."), value) for key, value in record.items() if value is not None]
    for group, entries in groupby(given, key=lambda entry: entry[0]):
        text = "".join(f"<{key}>{escape(str(value), _QUOTES)}</{key}>" for _, _, key, value in entries)
        parts.append(f"<{group}>{text}</{group}>" if group else text)
    return f"<{tag}>{''.join(parts)}</{tag}>"


def cores(first: int, count: int) -> str:
    return f"{first}-{first + count - 1}" if count > 1 else str(first)


def job_element(dialect: FamilyDialect, task: Task, now: float) -> str:
    site, request, own = dialect.site, task.request, task.request.own
    letter, holds = _LETTERS.get(task.state) or attributes.waiting_letter(task), attributes.holds(task)
    if letter == "Q" and request.max_running and task.reason is ReasonCode.LIMIT:
        letter, holds = "H", "l"
    submitted, started, ended = (
        each and int(each) for each in (task.job.submitted_at, task.started_at, task.finished_at)
    )
    nodes = f"{request.node_count}:ppn={request.cpus_per_node}" + f":gpus={request.gpus_per_node}" * bool(request.gpus)
    awaited = attributes.awaited(dialect.batch, task)
    is_timed = task.state is JobState.RUNNING and request.time_limit is not None
    record = {
        "Job_Id": job_id(site, task.number, task.index),
        "Job_Name": request.name + ("" if task.index is None else f"-{task.index}"),
        "Job_Owner": f"{request.owner}@{site.host}",
        **attributes.usage(task, now),
        "job_state": letter,
        "queue": request.queue,
        "server": site.host,
        "Account_Name": request.account,
        "Checkpoint": "u",
        "ctime": submitted,
        "depend": ",".join(f"{when}{'array' * ('[]' in other)}:{other}" for when, other in awaited) or None,
        "Error_Path": f"{site.host}:{dialect.output_path(request, task.number, task.index, 'e')}",
        "exec_host": "+".join(f"{node}/{cores(0, request.cpus_per_node)}" for node in task.nodes) or None,
        "Execution_Time": request.start_after and int(request.start_after),
        "Hold_Types": holds,
        "Join_Path": own.get("join") or "n",
        "Keep_Files": own.get("keep") or "n",
        "Mail_Points": own.get("mail") or "a",
        "Mail_Users": own.get("mail_to"),
        "mtime": ended or started or submitted,
        "Output_Path": f"{site.host}:{dialect.output_path(request, task.number, task.index, 'o')}",
        "Priority": 0,
        "qtime": submitted,
        "Rerunable": request.rerunnable,
        "Resource_List.nodes": own.get("nodes") or nodes,
        "Resource_List.mem": attributes.size(request.memory_per_node and request.memory_per_node * request.node_count),
        "Resource_List.walltime": attributes.walltime(request),
        "Resource_List.nodect": request.node_count,
        "Resource_List.other": request.comment,
        "Variable_List": attributes.variable_list(site, request),
        "euser": request.owner,
        "queue_type": "E",
        "comment": _COMMENTS.get(task.reason or ReasonCode.OTHER) if letter == "Q" else None,
        "exit_status": _exit_status(task),
        "submit_args": own.get("arguments") or _made_up_arguments(task),
        "job_array_id": task.index,
        "start_time": started,
        "Walltime.Remaining": (request.time_limit or 0) - task.elapsed(now) if is_timed else None,
        "start_count": task.restarts + (started is not None) or None,
        "fault_tolerant": False,
        "comp_time": started and ended,
        "job_radix": 0,
        "submit_host": site.host,
        "init_work_dir": request.work_dir,
    }
    return element("Job", record)


def _exit_status(task: Task) -> int | None:
    if task.outcome in _OWN_STATUSES:
        return _OWN_STATUSES[task.outcome]
    if task.is_finished and task.pretext == (JobState.BLOCKED, ReasonCode.DEPENDENCY):
        return 271
    return task.exit_code if task.signal is None else 256 + task.signal


def _made_up_arguments(task: Task) -> str | None:
    indices, limit = task.request.indices, task.request.max_running
    return f"-t {indices[0]}-{indices[-1]}" + f"%{limit}" * bool(limit) if indices else None
