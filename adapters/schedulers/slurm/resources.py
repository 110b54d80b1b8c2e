"""Asks sbatch for nodes, CPUs, memory and GPUs, and counts the GPUs that a job or a node has.

sbatch has several options for each resource. An argument wins only over a directive with the same name: with any other
it is combined, or refused. Slurm hands out GPUs whole, or in parts as `shard` or `mps`. A MIG instance counts as whole.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from adapters.model.inventory import GpuCount
from adapters.model.problem import bad_input
from adapters.model.spec import JobSpec
from adapters.schedulers.common.units import MIB, parse_size, round_up
from adapters.schedulers.slurm.directives import Option

Chosen = Mapping[str, str | None]
"""The last value of each option that the script or the native arguments give."""

_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_GPU_LISTS = ("gres", "tres-per-task")
_GPU = re.compile(r"(?:gres[:/])?gpu(?::(?P<type>\d*[^\d:=][^:=]*))?(?:[:=](?P<count>\d{1,9}))?", re.ASCII)
_COUNT = re.compile(r"(?:(?P<type>[^:=]+)[:=])?(?P<count>\d{1,9})", re.ASCII)
# Shards and MPS are parts of a GPU. Slurm refuses them beside whole ones.
_ANY_GPU = re.compile(r"(?:gres[:/])?(?:gpu|shard|mps|none)(?:[:=].*)?", re.IGNORECASE)
_CPU = re.compile(r"cpu[:=].*", re.IGNORECASE)

GPU_PARTS = ("shard", "mps")
_REQUEST_COLUMNS = ("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")

# Such as `gpu:2`, `gres:gpu:a100:2` (21.08), `gres/gpu=2` (23.11), or a node's `gpu:(null):2(IDX:0,3)`.
_GRES_ENTRY = re.compile(
    r"(?:^|,)(?:gres[:/])?(gpu|shard|mps)((?::(?:\(null\)|[^:=,(]+)){0,2}?)"
    r"(?:[:=](\d{1,9}[KMG]?))?(?:\(([^()]*)\))?(?=,|$)",
    re.ASCII,
)
_IN_USE = re.compile(r"(?:^|,)[1-9]\d*/", re.ASCII)


def arguments(spec: JobSpec, chosen: Chosen, *, has_foreign_directives: bool = False) -> Iterator[str]:
    if spec.node_count:
        yield f"--nodes={spec.node_count}"
    if spec.cpus_per_node or spec.tasks_per_node:
        yield f"--ntasks-per-node={spec.tasks_per_node or 1}"
    if spec.cpus_per_node:
        yield f"--cpus-per-task={spec.cpus_per_node // (spec.tasks_per_node or 1)}"
        # `#PBS -l ncpus=N` sets it too.
        if "mincpus" in chosen or has_foreign_directives:
            yield f"--mincpus={spec.cpus_per_node}"
    if spec.memory_per_node_bytes:
        yield f"--mem={round_up(spec.memory_per_node_bytes, MIB)}M"
    values = _gpus(spec, chosen)
    if (per_task := _kept_per_task(spec, {**chosen, **values})) != _entries(chosen, "tres-per-task"):
        values["tres-per-task"] = ",".join(per_task)
    yield from (f"--{name}={value}" for name, value in values.items() if value)


def overridden(spec: JobSpec, chosen: Chosen) -> Iterator[str]:
    """The names of the directives to drop."""
    if spec.cpus_per_node or spec.tasks_per_node:
        yield from ("ntasks", "ntasks-per-gpu", "ntasks-per-socket", "ntasks-per-tres")
    # With fewer tasks than nodes, sbatch lowers the number of nodes.
    tasks = chosen.get("ntasks") or ""
    if spec.node_count and re.fullmatch(r"[0-9]{1,9}", tasks) and int(tasks) < spec.node_count:
        yield "ntasks"
    if spec.cpus_per_node:
        yield from ("cpus-per-gpu", "overcommit")
    if spec.gpus_per_node:
        yield from _GPU_COUNTS
    if spec.memory_per_node_bytes:
        yield from ("mem-per-cpu", "mem-per-gpu")
    if not _kept_per_task(spec, chosen):
        yield "tres-per-task"


def is_merged(spec: JobSpec, native: Option) -> bool:
    """Whether one of our arguments carries this native one, which would otherwise come last and undo it."""
    if native.name not in (*_GPU_COUNTS, *_GPU_LISTS):
        return False
    asks_for_gpus = bool(_gpu_requests({native.name: native.value}, native.name))
    if spec.gpus_per_node:
        return native.name == "gres" and not asks_for_gpus
    return spec.gpu_type is not None and asks_for_gpus


def _entries(chosen: Chosen, name: str) -> list[str]:
    return [entry for entry in (chosen.get(name) or "").split(",") if entry]


def _kept_per_task(spec: JobSpec, chosen: Chosen) -> list[str]:
    return [
        entry
        for entry in _entries(chosen, "tres-per-task")
        if not (spec.cpus_per_node and _CPU.fullmatch(entry)) and not (spec.gpus_per_node and _ANY_GPU.fullmatch(entry))
    ]


def _gpu_requests(chosen: Chosen, name: str) -> list[re.Match[str]]:
    pattern = _GPU if name in _GPU_LISTS else _COUNT
    return [match for entry in _entries(chosen, name) if (match := pattern.fullmatch(entry))]


def asked_gpus(chosen: Chosen, name: str) -> tuple[int, set[str]]:
    """How many GPUs one option asks for, and the types that it names."""
    found = _gpu_requests(chosen, name)
    return sum(int(each["count"] or 1) for each in found), {each["type"] for each in found if each["type"]}


def _gpus(spec: JobSpec, chosen: Chosen) -> dict[str, str]:
    """Of a count and a type, the one that is not given stays the script's."""
    requests = {name: found for name in (*_GPU_COUNTS, *_GPU_LISTS) if (found := _gpu_requests(chosen, name))}
    if spec.gpus_per_node:
        types = {request["type"] for found in requests.values() for request in found} - {None}
        gpu_type = spec.gpu_type or (types.pop() if len(types) == 1 else None)
        others = [entry for entry in _entries(chosen, "gres") if not _ANY_GPU.fullmatch(entry)]
        # Unlike --gpus-per-node, --gres works with every select plug-in.
        return {"gres": ",".join([":".join(filter(None, ("gpu", gpu_type, str(spec.gpus_per_node)))), *others])}
    if spec.gpu_type is None:
        return {}
    if not requests:
        raise bad_input("input.gpuType", "`input.gpuType` needs `gpusPerNode` as well, or a script that asks for GPUs.")
    values = {}
    for name, found in requests.items():
        count = sum(int(request["count"] or 1) for request in found)
        form = {"gres": "gpu:{}:{}", "tres-per-task": "gres/gpu:{}={}"}.get(name, "{}:{}")
        others = [entry for entry in _entries(chosen, name) if name in _GPU_LISTS and not _GPU.fullmatch(entry)]
        values[name] = ",".join([form.format(spec.gpu_type, count), *others])
    return values


class _GresEntry(NamedTuple):
    name: str
    type: str | None
    amount: int
    detail: str


@lru_cache(maxsize=4096)
def _gres_entries(text: str) -> tuple[_GresEntry, ...]:
    found = _GRES_ENTRY.findall(text)
    return tuple(
        _GresEntry(name, _gres_type(words), parse_size(amount or "1") or 0, detail)
        for name, words, amount, detail in found
    )


def _gres_type(words: str) -> str | None:
    return next((word for word in words.split(":") if word not in ("", "(null)", "no_consume")), None)


def whole_gpus(gres: str) -> int:
    """The whole GPUs in a node's generic resources, or in a request for some."""
    return sum(entry.amount for entry in _gres_entries(gres) if entry.name == "gpu")


def has_gpu_parts(gres: str) -> bool:
    return any(entry.amount for entry in _gres_entries(gres) if entry.name in GPU_PARTS)


def requested_gpus(columns: Mapping[str, str], nodes: int, tasks: int, sockets_per_node: int) -> int:
    """A job's GPUs, from squeue's `tres-per-*`. Its shards or MPS on a node all lie on one GPU, which counts as one."""
    return _most_gpus(tuple(map(columns.get, _REQUEST_COLUMNS)), (1, nodes, nodes * sockets_per_node, tasks), nodes)


@lru_cache(maxsize=4096)
def _most_gpus(requests: tuple[str | None, ...], times: tuple[int, ...], nodes: int) -> int:
    most = max(whole_gpus(gres or "") * count for gres, count in zip(requests, times, strict=True))
    return most or (nodes if any(has_gpu_parts(gres or "") for gres in requests) else 0)


def gpu_columns(release: tuple[int, ...]) -> tuple[str, ...]:
    """What squeue must also tell where the site's totals lack GPUs."""
    return "tres-per-socket", "Sockets", "Exclusive" if release >= (26, 5) else "OverSubscribe"


def takes_whole_nodes(columns: Mapping[str, str]) -> bool:
    """Such a job gets whatever GPUs its nodes have, without asking for any."""
    return columns.get("Exclusive") == "NODE" or columns.get("OverSubscribe") == "NO"


def gpus_in_use(gres: str, used: str) -> int:
    """A node's GPUs that jobs hold all or part of, from its `Gres` and `GresUsed`."""
    total, count = whole_gpus(gres), whole_gpus(used)
    for entry in _gres_entries(used):
        if entry.name not in GPU_PARTS:
            continue
        if "/" in entry.detail:
            # One figure for each GPU: `shard:(null):5(3/4,2/4,0/4)`.
            count += len(_IN_USE.findall(entry.detail))
        elif parts := sum(each.amount for each in _gres_entries(gres) if each.name == entry.name):
            # Only the sum is given, so this is the fewest GPUs that can hold it.
            count += round_up(entry.amount * total, parts)
    return min(count, total)


@lru_cache(maxsize=4096)
def gpus_by_type(gres: str, used: str, in_use: int) -> tuple[GpuCount, ...]:
    """A node's GPUs, from its `Gres` and `GresUsed`, of which `in_use` are taken in all."""
    totals: dict[str | None, int] = {}
    for entry in _gres_entries(gres):
        if entry.name == "gpu":
            totals[entry.type] = totals.get(entry.type, 0) + entry.amount
    taken = dict.fromkeys(totals, 0)
    for entry in _gres_entries(used):
        if entry.name == "gpu" and entry.type in taken:
            taken[entry.type] += entry.amount
    # GPUs that are taken in parts are not told by type. They are counted in the order of the node's types.
    for name, total in totals.items():
        taken[name] = min(total, taken[name] + max(0, in_use - sum(taken.values())))
    return tuple(GpuCount(name, total, taken[name]) for name, total in totals.items())
