"""How Son of Grid Engine 8.1.9 writes states, requests, sizes and XML."""

from collections.abc import Iterable, Sequence
from xml.sax.saxutils import escape

from adapters.model.job import JobState
from gateway.demo.batch.job import Request, Task
from gateway.demo.dialect import Call, RefusalError

VERSION = "SGE 8.1.9"
# One parallel environment for a single node, and one for each number of slots on each of several.
PARALLEL_ENVIRONMENTS = {"smp": None} | {f"mpi_{slots}": slots for slots in (1, 2, 4, 8, 16, 32, 64)}


def tag(name: str, value: object, attributes: str = "") -> str:
    text = escape(str(value), {'"': "&quot;", "'": "&apos;"}).replace("&lt;", "%lt;")
    return f"<{name}{attributes}>{text}</{name}>\n"


def tags(**values: object) -> str:
    """Leaves out what is None."""
    return "".join([tag(name, value) for name, value in values.items() if value is not None])


def group(name: str, inside: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>\n{inside}</{name}>\n"


def items(name: str, wrapper: str, each: Iterable[str]) -> str:
    inside = "".join([group(wrapper, item) for item in each])
    return group(name, inside) if inside else ""


def document(root: str, inside: str) -> str:
    return f"<?xml version='1.0'?>\n{group(root, inside)}"


def letters(task: Task) -> str:
    again = "R" if task.restarts else ""
    if task.is_waiting:
        held = "h" if task.held or task.job.waits_for else ""
        return ("E" if is_in_error(task) else "") + held + (f"{again}q" if again else "qw")
    deleted = "d" if task.state is JobState.COMPLETING else ""
    return deleted + ("h" if task.held else "") + again + ("s" if task.state is JobState.SUSPENDED else "r")


def is_in_error(task: Task) -> bool:
    return task.pretext is not None and task.pretext[0] is JobState.BLOCKED


def parallel_environment(request: Request) -> str | None:
    if request.node_count > 1:
        return f"mpi_{request.cpus_per_node}"
    return "smp" if request.cpus > 1 else None


def requests(request: Request) -> dict[str, str]:
    """What was given to `-l`."""
    if "requests" in request.own:
        return dict(request.own["requests"])
    memory = request.memory_per_node and f"{request.memory_per_node // request.cpus_per_node >> 20}M"
    asked = {"gpu": request.gpus_per_node, "h_rt": request.time_limit, "h_vmem": memory}
    return {name: str(value) for name, value in asked.items() if value}


def ranges(indices: Sequence[int]) -> str:
    """`5-19:2`, or `5,17,19`: a run of fewer than three is written out."""
    parts, at = [], 0
    while at < len(indices):
        end = at + 1
        while end + 1 < len(indices) and indices[end + 1] - indices[end] == indices[at + 1] - indices[at]:
            end += 1
        if end - at >= 2:
            parts.append(f"{indices[at]}-{indices[end]}:{indices[at + 1] - indices[at]}")
            at = end + 1
        else:
            parts.append(str(indices[at]))
            at += 1
    return ",".join(parts)


def size(amount: float, decimals: int = 3) -> str:
    unit = next((power for power in (4, 3, 2, 1) if amount >= 1024**power), 0)
    return f"{amount / 1024**unit:.{decimals}f}{' KMGT'[unit].strip()}"


def cpu_seconds(task: Task, now: float) -> float:
    return task.cpu_seconds or (task.elapsed(now) // 40 * 36 * task.request.cpus if task.job.made_up else 0)


def parse_date(call: Call, text: str | None) -> float | None:
    return call.parse_time(text, "%Y%m%d%H%M.%S", RefusalError("Invalid format of date/hour-minute field.", 7))
