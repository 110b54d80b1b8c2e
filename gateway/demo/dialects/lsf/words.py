"""LSF's words for what the queue knows, and the reading of its ids."""

import re

from adapters.model.job import JobOutcome, JobState, ReasonCode
from adapters.model.spec import DependencyCondition
from gateway.demo.batch.job import Job, Request, Task
from gateway.demo.batch.site import MIB
from gateway.demo.dialect import RefusalError

VERSION = "IBM Spectrum LSF Standard 10.1.0.14, Apr 20 2023"
FAILURE = 255
HOST_GROUPS = {"cpu_hosts": "node", "gpu_hosts": "gpu"}
"""Each group holds the nodes whose names start so."""
CONDITIONS = {
    "started": DependencyCondition.STARTED,
    "done": DependencyCondition.SUCCEEDED,
    "exit": DependencyCondition.FAILED,
    "ended": DependencyCondition.FINISHED,
}

_STATS = {
    JobState.QUEUED: "PEND",
    JobState.BLOCKED: "PEND",
    JobState.HELD: "PSUSP",
    JobState.RUNNING: "RUN",
    JobState.COMPLETING: "RUN",
    JobState.SUSPENDED: "USUSP",
    JobState.UNKNOWN: "UNKWN",
}
_PENDING_REASONS: dict[ReasonCode | None, str] = {
    ReasonCode.HELD: "The job was suspended by the user while pending;",
    ReasonCode.DEPENDENCY: "Job dependency condition not satisfied;",
    ReasonCode.START_TIME: "The job has a specified start time;",
    ReasonCode.QUEUE_UNAVAILABLE: "The queue is inactivated by the administrator;",
    ReasonCode.LIMIT: "The user has reached his/her job slot limit;",
    ReasonCode.NODES_UNAVAILABLE: "Closed by LSF administrator: 1 host;",
    ReasonCode.RESOURCES: "There are no suitable hosts for the job;",
}
_EXIT_REASONS: dict[JobOutcome | None, str] = {
    JobOutcome.CANCELLED: "TERM_OWNER: job killed by owner",
    JobOutcome.TIMED_OUT: "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    JobOutcome.OUT_OF_MEMORY: "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    JobOutcome.PREEMPTED: "TERM_PREEMPT: job killed after preemption",
}


def read_id(text: str) -> tuple[int, int | None]:
    match = re.fullmatch(r"(\d{1,10})(?:\[(\d{1,10})\])?", text, re.ASCII)
    if match is None:
        raise RefusalError(f"{text}: Illegal job ID.", FAILURE)
    return int(match[1]), int(match[2]) if match[2] else None


def tasks_of(job: Job | None, index: int | None) -> list[Task]:
    if job is None:
        return []
    return job.tasks if index is None else list(filter(None, [job.task(index)]))


def host_prefix(group: str, ending: str = "") -> str:
    if group not in HOST_GROUPS:
        raise RefusalError(f"{group}: Bad host name, host group name or cluster name{ending}", FAILURE)
    return HOST_GROUPS[group]


def task_id(task: Task) -> str:
    return f"{task.number}[{task.index}]" if task.index else str(task.number)


def name(task: Task) -> str:
    return task.request.name + (f"[{task.index}]" if task.index else "")


def command(request: Request) -> str:
    return str(request.own.get("command", "./run.sh"))


def output_file(task: Task) -> str | None:
    if task.job.made_up:
        return "lsf-%J_%I.out" if task.index else "lsf-%J.out"
    return task.request.stdout


def stat(task: Task) -> str:
    if task.is_finished:
        return "DONE" if task.outcome is JobOutcome.SUCCEEDED else "EXIT"
    return _STATS[task.state]


def pending_reason(task: Task) -> str:
    if task.state is JobState.BLOCKED:
        return "Dependency condition invalid or never satisfied;"
    if task.reason is ReasonCode.LIMIT and task.request.max_running:
        return "The job array has reached its job slot limit;"
    return _PENDING_REASONS.get(task.reason, "")


def exit_code(task: Task) -> int | None:
    """LSF runs a script from a shell of its own, which turns a signal into an exit code."""
    return 128 + task.signal if task.signal else task.exit_code or None


def exit_reason(task: Task) -> str:
    return _EXIT_REASONS.get(task.outcome, "")


def dependency(request: Request) -> str:
    verbs = {condition: verb for verb, condition in CONDITIONS.items()}
    return " && ".join(
        f"{verbs[each.when]}({each.number}{f'[{each.index}]' if each.index else ''})" for each in request.dependencies
    )


def requirement(request: Request) -> str:
    usage = [f"mem={request.memory_per_node / MIB:.2f}"] if request.memory_per_node else []
    usage += [f"ngpus_physical={request.gpus_per_node:.2f}"] if request.gpus_per_node else []
    span = "span[hosts=1]" if request.node_count == 1 else f"span[ptile={request.cpus_per_node}]"
    return "select[type == local] order[r15s:pg] " + (f"rusage[{':'.join(usage)}] " if usage else "") + span + " "


def hosts(task: Task) -> list[str]:
    slots = task.request.cpus_per_node
    return [f"{slots}*{node}" if slots > 1 else node for node in task.nodes]
