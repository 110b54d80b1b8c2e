"""Turns CPUs, nodes, memory and GPUs into the parallel environments and resources that a site has made up."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from adapters.model.problem import bad_input, unsupported
from adapters.model.spec import JobSpec
from adapters.schedulers.common.units import MIB, round_up
from adapters.schedulers.gridengine.options import GridEngineOptions


@dataclass(frozen=True)
class Resources:
    options: GridEngineOptions
    consumables: Mapping[str, str] = field(default_factory=dict)
    """The column `consumable` of `qconf -sc`, by name and by shortcut. JOB and HOST do not count for each slot."""
    allocation_rule: str | None = None
    """That of `multi_node_pe`."""

    def submit_options(self) -> set[str]:
        settings = {
            "cpusPerNode": self.options.single_node_pe or self.options.multi_node_pe,
            "nodeCount": self.options.multi_node_pe,
            "memoryPerNodeBytes": self.options.memory_resource,
            "gpusPerNode": self.options.gpu_resource,
            "gpuType": self.options.gpu_type_resource,
        }
        return {option for option, setting in settings.items() if setting}

    def parallel_environment(self, spec: JobSpec, script_slots: str | None) -> list[str]:
        """The words of `-pe`, if the job needs one."""
        nodes, cpus = spec.node_count or 1, self.slots_a_node(spec, script_slots)
        if nodes > 1:
            name = _named(self.options.multi_node_pe, "multi_node_pe", "nodeCount", "-pe NAME SLOTS")
            rule = self.allocation_rule or ""
            if rule == "$pe_slots" or (rule.isdigit() and int(rule) != cpus):
                raise unsupported(
                    f"The parallel environment {name} has the allocation rule {rule}, so it cannot give {cpus} CPUs "
                    "on each of several nodes. Ask for as many as it gives, or pass -pe in nativeArguments.",
                    "input.cpusPerNode" if rule.isdigit() else "input.nodeCount",
                )
            return ["-pe", name.replace("{cpus}", str(cpus)), str(nodes * cpus)]
        if spec.cpus_per_node is None or (cpus == 1 and (script_slots is None or not self.options.single_node_pe)):
            return []
        name = _named(self.options.single_node_pe, "single_node_pe", "cpusPerNode", "-pe NAME SLOTS")
        return ["-pe", name, str(cpus)]

    def slots_a_node(self, spec: JobSpec, script_slots: str | None) -> int:
        if spec.cpus_per_node is not None:
            return spec.cpus_per_node
        if (spec.node_count or 1) > 1:
            return int(self.allocation_rule) if self.allocation_rule and self.allocation_rule.isdigit() else 1
        return int(script_slots) or 1 if script_slots and script_slots.isdecimal() and len(script_slots) < 10 else 1

    def requests(self, spec: JobSpec, slots: int) -> list[str]:
        """The entries of `-l`, for a job with this many slots on each node."""
        requests = []
        if spec.memory_per_node_bytes is not None:
            name = _named(self.options.memory_resource, "memory_resource", "memoryPerNodeBytes", "-l NAME=SIZE")
            share = round_up(spec.memory_per_node_bytes, self._shares(name, spec, slots, "memoryPerNodeBytes"))
            requests.append(f"{name}={share // MIB}M" if share % MIB == 0 else f"{name}={share}")
        if spec.gpus_per_node is not None:
            name = _named(self.options.gpu_resource, "gpu_resource", "gpusPerNode", "-l NAME=COUNT")
            share, rest = divmod(spec.gpus_per_node, self._shares(name, spec, slots, "gpusPerNode"))
            if rest:
                raise unsupported(
                    f"This cluster counts {name} for each CPU, so gpusPerNode must be a multiple of the {slots} CPUs "
                    "on a node. Change one of them, or pass -l in nativeArguments.",
                    "input.gpusPerNode",
                )
            requests.append(f"{name}={share}")
        if spec.gpu_type is not None:
            name = _named(self.options.gpu_type_resource, "gpu_type_resource", "gpuType", "-l NAME=TYPE")
            if spec.gpus_per_node is None:
                raise bad_input("input.gpuType", "`input.gpuType` needs `gpusPerNode` as well.")
            requests.append(f"{name}={spec.gpu_type}")
        return requests

    def total(self, name: str, each: float | None, slots: int | None, nodes: int | None) -> int | None:
        """What a finished job had in all. Its record does not say how a request was counted."""
        times = 1 if slots == 1 else {"JOB": 1, "HOST": nodes, None: None}.get(self.consumables.get(name), slots)
        return None if each is None or times is None else round(each * times)

    def _shares(self, name: str, spec: JobSpec, slots: int, option: str) -> int:
        kind = self.consumables.get(name)
        if kind == "JOB" and (spec.node_count or 1) > 1:
            raise unsupported(
                f"This cluster counts {name} once for a job, on its first node, so it cannot be asked for on each. "
                "Use one node, or pass -l in nativeArguments.",
                f"input.{option}",
            )
        return 1 if kind in ("JOB", "HOST") else slots


def _named(name: str | None, setting: str, option: str, native: str) -> str:
    if name is None:
        raise unsupported(
            f"{option} needs a name that each Grid Engine site makes up. Set gridengine.{setting} in the cluster's "
            f"settings, or pass {native} in nativeArguments.",
            f"input.{option}",
        )
    return name
