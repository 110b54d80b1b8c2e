"""Reads `pbsnodes -a`, which adds up the vnodes of each host."""

import re

from adapters.model.command import Reply
from adapters.model.inventory import OUT_OF_SERVICE, ComputeNode, GpuCount
from adapters.schedulers.common.layouts import Entries
from adapters.schedulers.pbsfamily import errors, values
from adapters.schedulers.pbsfamily.inventory import node_state, state_words
from adapters.schedulers.pbsfamily.parse_blocks import read_blocks

_NO_NODES = re.compile("no node list")
_NAMES_JOBS = {"jobs", "resv", "maintenance_jobs"}


def read_nodes(reply: Reply, gpu_type_resource: str | None = None) -> list[ComputeNode]:
    errors.check(reply, "pbsnodes", _NO_NODES)
    return [
        _node(name, entries, gpu_type_resource)
        for name, entries in dict(read_blocks(reply.text, "", "pbsnodes -a")).items()
    ]


def _node(name: str, entries: Entries, gpu_type_resource: str | None) -> ComputeNode:
    get = dict(entries).get
    cpus, cpus_in_use = (values.integer(get(f"resources_{kind}.ncpus")) for kind in ("available", "assigned"))
    gpus = values.integer(get("resources_available.ngpus"))
    # PBS leaves out a resource that no job has been given yet.
    gpus_in_use = None if gpus is None else values.integer(get("resources_assigned.ngpus", "0"))
    # A resource with several values gives the same GPUs several names, of which the first serves.
    gpu_type = get(f"resources_available.{gpu_type_resource}", "").partition(",")[0]
    powered_down = "sleep" in state_words(get("state", ""))
    state = node_state(get("state", ""), cpus, cpus_in_use, powered_down=powered_down)
    return ComputeNode(
        name=name,
        state=state,
        powered_down=powered_down,
        reason=get("comment") if state in OUT_OF_SERVICE else None,
        native_state=get("state"),
        cpus=cpus,
        cpus_in_use=cpus_in_use,
        gpus=gpus,
        gpus_in_use=gpus_in_use,
        gpu_types=(GpuCount(gpu_type, gpus, gpus_in_use),) if gpu_type and gpus and gpus_in_use is not None else (),
        memory_bytes=values.size(get("resources_available.mem")),
        features=tuple(
            key.removeprefix("resources_available.")
            for key, value in entries
            if key.startswith("resources_available.") and value == "True"
        ),
        scheduler="pbs",
        attributes=tuple((key, value) for key, value in entries if key not in _NAMES_JOBS and key != "comment"),
        private_attributes=tuple((key, value) for key, value in entries if key == "comment"),
    )
