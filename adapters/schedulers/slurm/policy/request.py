"""What a job asks Slurm for, once its options, its script's directives and its native arguments are put together."""

import re
from itertools import takewhile

from adapters.model.limits import JobRequest
from adapters.model.spec import JobSpec
from adapters.schedulers.common.units import MIB, parse_ranges, parse_size, round_up
from adapters.schedulers.slurm import resources, values
from adapters.schedulers.slurm.directives import Script, options

# sbatch's options that stand in for each input.
_INPUTS = {
    "input.queue": ("partition",),
    "input.account": ("account",),
    "input.qos": ("qos",),
    "input.timeLimitSeconds": ("time", "time-min"),
    "input.nodeCount": ("nodes",),
    "input.cpusPerNode": ("ntasks", "ntasks-per-node", "cpus-per-task", "mincpus"),
    "input.gpusPerNode": ("gres", "gpus", "gpus-per-node", "gpus-per-task"),
    "input.gpuType": ("gres", "gpus", "gpus-per-node", "gpus-per-task"),
    "input.memoryPerNodeBytes": ("mem", "mem-per-cpu"),
    "input.array": ("array",),
}
# With these, or with a range of nodes, a job gets more than the amounts that are read here.
_GIVE_MORE = ("exclusive", "cpus-per-gpu", "gpus-per-socket", "tres-per-task", "ntasks-per-gpu", "nodelist", "nodefile")
_NO_TIME_LIMIT = re.compile("[0:-]+|-1|infinite|unlimited", re.IGNORECASE)
_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)


def job_request(spec: JobSpec, *, is_filtered: bool) -> JobRequest:
    script = Script(spec.script)
    natives = {each.name: each.value for each in takewhile(lambda each: each.name, options(spec.native_arguments))}
    directives = {each.name: each.value for each in script.options()}
    given = directives | natives
    for name in resources.overridden(spec, given):
        directives.pop(name, None)
    ours = _our_options(spec, given)
    if spec.gpu_type:
        natives = {
            name: value for name, value in natives.items() if name not in ours or name not in _INPUTS["input.gpuType"]
        }
    chosen = directives | ours | natives

    def count(name: str) -> int | None:
        """Of a range such as `2-4`, the least."""
        return values.count((chosen.get(name) or "").partition("-")[0]) or None

    nodes, tasks_on_a_node = count("nodes"), count("ntasks-per-node")
    # Beside --ntasks, --ntasks-per-node is only the most on a node.
    tasks = count("ntasks") or (tasks_on_a_node or 1) * (nodes or 1)
    if count("ntasks"):
        nodes = min(nodes, tasks) if nodes else tasks_on_a_node and round_up(tasks, tasks_on_a_node)
    most_nodes = values.count((chosen.get("nodes") or "").rpartition("-")[2]) or nodes or tasks
    tasks_on_a_node = round_up(tasks, most_nodes) if count("ntasks") else tasks_on_a_node or 1
    if "overcommit" in chosen:
        tasks, tasks_on_a_node = nodes or 1, 1
    cpus_on_a_node = max(tasks_on_a_node * (count("cpus-per-task") or 1), count("mincpus") or 0)
    cpus = max(tasks * (count("cpus-per-task") or 1), (count("mincpus") or 0) * (nodes or 1))
    gpus = {name: resources.asked_gpus(chosen, name) for name in _INPUTS["input.gpusPerNode"]}
    gpus_on_a_node = max(gpus["gres"][0], gpus["gpus-per-node"][0])
    gpu_types = {each for _, types in gpus.values() for each in types}
    memory = parse_size(chosen.get("mem") or "", MIB) or 0
    memory_for_a_cpu = 0 if "mem" in chosen else parse_size(chosen.get("mem-per-cpu") or "", MIB) or 0
    indices = parse_ranges((chosen.get("array") or "").partition("%")[0])
    time = chosen.get("time-min") or chosen.get("time") or ""
    may_get_more = any(name in chosen for name in _GIVE_MORE) or not (chosen.get("nodes") or "1").isdecimal()
    return JobRequest(
        queues=tuple(filter(None, (chosen.get("partition") or "").split(","))),
        account=(chosen.get("account") or "").lower() or None,
        qos=(chosen.get("qos") or "").lower() or None,
        has_reservation=bool(chosen.get("reservation")),
        is_filtered=is_filtered,
        time_limit_seconds=read_time(time),
        time_unlimited="time-min" not in chosen and _NO_TIME_LIMIT.fullmatch(time) is not None,
        node_count=nodes,
        cpus=cpus,
        cpus_per_node=cpus_on_a_node,
        gpus=max(gpus_on_a_node * (nodes or 1), gpus["gpus"][0], gpus["gpus-per-task"][0] * tasks),
        gpus_per_node=max(gpus_on_a_node, gpus["gpus-per-task"][0] * tasks_on_a_node),
        gpu_type=gpu_types.pop() if len(gpu_types) == 1 else None,
        memory_bytes=memory * (nodes or 1) or memory_for_a_cpu * cpus or None,
        memory_per_node_bytes=memory or memory_for_a_cpu * cpus_on_a_node or None,
        # Ranges may overlap, so only the longest is certain.
        job_count=len(spec.array.indices) if spec.array else max(map(len, indices)) if indices else None,
        is_exact=not (script.has_foreign_directives or may_get_more or is_filtered),
        set_by=_set_by(spec, directives, natives),
    )


def read_time(text: str) -> int | None:
    """Seconds in `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounded up to minutes as Slurm does."""
    if (match := _TIME.fullmatch(text)) is None:
        return None
    parts = [int(each) for each in match.groups()[1:] if each]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return round_up(seconds, 60) * 60 or None


def _our_options(spec: JobSpec, given: resources.Chosen) -> dict[str, str | None]:
    minutes = spec.time_limit_seconds and str(round_up(spec.time_limit_seconds, 60))
    named = {"partition": spec.queue, "account": spec.account, "qos": spec.qos, "reservation": spec.reservation}
    found = {each.name: each.value for each in options([*resources.arguments(spec, given)])}
    return found | {name: value for name, value in {**named, "time": minutes}.items() if value}


def _set_by(spec: JobSpec, directives: resources.Chosen, natives: resources.Chosen) -> dict[str, str]:
    set_by = {}
    for field, names in _INPUTS.items():
        attribute = re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", field.removeprefix("input."))
        if any(name in natives for name in names):
            set_by[field] = "input.nativeArguments"
        elif getattr(spec, attribute) is not None:
            continue
        elif field == "input.cpusPerNode" and spec.tasks_per_node:
            set_by[field] = "input.tasksPerNode"
        elif any(name in directives for name in names):
            set_by[field] = "input.script"
    return set_by
