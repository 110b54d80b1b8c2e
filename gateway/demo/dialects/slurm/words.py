"""How Slurm spells a task's state, reason, times and resources."""

import time
import zlib

from adapters.model.job import JobOutcome, JobState, ReasonCode
from gateway.demo.batch.job import Request, Task
from gateway.demo.batch.site import DAY, MIB, Site
from gateway.demo.dialect import Call, clock

VERSION = "22.05.8"
MEMORY_A_CPU = 1024 * MIB
COULD_NOT_OPEN = 4021
"""The status of a job whose output file could not be opened."""
_STARTED_AT = time.time()

END_STATES = {
    JobOutcome.SUCCEEDED: "COMPLETED",
    JobOutcome.FAILED: "FAILED",
    JobOutcome.CANCELLED: "CANCELLED",
    JobOutcome.TIMED_OUT: "TIMEOUT",
    JobOutcome.OUT_OF_MEMORY: "OUT_OF_MEMORY",
    JobOutcome.NODE_FAILED: "NODE_FAIL",
    JobOutcome.PREEMPTED: "PREEMPTED",
}
_REASONS = {
    ReasonCode.RESOURCES: "Resources",
    ReasonCode.PRIORITY: "Priority",
    ReasonCode.DEPENDENCY: "Dependency",
    ReasonCode.START_TIME: "BeginTime",
    ReasonCode.HELD: "JobHeldUser",
    ReasonCode.LIMIT: "QOSMaxCpuPerUserLimit",
    ReasonCode.QUEUE_UNAVAILABLE: "PartitionDown",
    ReasonCode.NODES_UNAVAILABLE: "ReqNodeNotAvail, Reserved for maintenance",
    ReasonCode.RESERVATION: "Reservation",
    ReasonCode.LICENSES: "Licenses",
    ReasonCode.ERROR: "BadConstraints",
}
_END_REASONS = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory"}


def state(task: Task) -> str:
    if task.outcome:
        return END_STATES[task.outcome]
    return "PENDING" if task.is_waiting else task.state.value


def reason(task: Task, site: Site) -> str:
    if task.reason is None:
        return _END_REASONS.get(state(task), "None")
    if task.state is JobState.BLOCKED and task.reason is ReasonCode.DEPENDENCY:
        return "DependencyNeverSatisfied"
    if task.reason is ReasonCode.LIMIT and not task.pretext:
        most = site.queues[task.request.queue].max_time
        return "PartitionTimeLimit" if most and (task.request.time_limit or 0) > most else "JobArrayTaskLimit"
    return _REASONS[task.reason]


def moment(call: Call, seconds: float | None, unset: str) -> str:
    if seconds is None:
        return unset
    if call.env.get("SLURM_TIME_FORMAT") == "%s":
        return str(int(seconds))
    return f"{call.local_time(seconds):%Y-%m-%dT%H:%M:%S}"


def eligible_at(task: Task) -> float | None:
    if task.is_waiting and (task.held or task.job.waits_for):
        return None
    return task.request.start_after or task.job.submitted_at


def long_duration(seconds: float | None) -> str:
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(int(seconds), DAY)
    return f"{days}-{clock(rest)}" if days else clock(rest)


def short_duration(seconds: float | None) -> str:
    text = long_duration(seconds)
    return text if "-" in text else text.removeprefix("00:").removeprefix("0")


def size(amount: int) -> str:
    megabytes = amount // MIB
    return f"{megabytes // 1024}G" if megabytes and not megabytes % 1024 else f"{megabytes}M"


def memory(request: Request) -> int:
    return request.memory_per_node or request.cpus_per_node * MEMORY_A_CPU


def tres(request: Request) -> list[str]:
    gpus = [f"gres/gpu={request.gpus}"] if request.gpus else []
    total = size(memory(request) * request.node_count)
    return [f"cpu={request.cpus}", f"mem={total}", f"node={request.node_count}", f"billing={request.cpus}", *gpus]


def node_list(names: tuple[str, ...]) -> str:
    """The site's nodes all end in three digits."""
    numbers: dict[str, list[str]] = {}
    for name in names:
        numbers.setdefault(name[:-3], []).append(name[-3:])
    return ",".join(stem + (each[0] if len(each) == 1 else f"[{','.join(each)}]") for stem, each in numbers.items())


def user_id(name: str) -> str:
    return str(1000 + zlib.crc32(name.encode()) % 9000)


def priority(task: Task) -> str:
    return "0" if task.held else str(sum(priority_factors(task).values()))


def priority_factors(task: Task) -> dict[str, int]:
    """Weighted. A job ages only until the demo starts, so that its row in squeue stays the same while it waits."""
    request = task.request
    return {
        "age": min(max(int(_STARTED_AT - task.job.submitted_at), 0) // 60, 1000),
        "fairshare": 1000 + zlib.crc32(request.owner.encode()) % 9000,
        "jobsize": min(4 * request.cpus, 1000),
    }
