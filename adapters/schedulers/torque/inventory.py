"""Reads `pbsnodes -x`."""

import re

from adapters.model.command import Reply
from adapters.model.inventory import OUT_OF_SERVICE, ComputeNode
from adapters.model.problem import unreadable
from adapters.schedulers.common import xml
from adapters.schedulers.common.layouts import Flat
from adapters.schedulers.pbsfamily import errors, values
from adapters.schedulers.pbsfamily.inventory import node_state
from adapters.schedulers.torque.resources import cores_in_use

_NO_NODES = re.compile("no node list|No nodes found")
# The rest of `status` names jobs and sessions.
_STATUS = re.compile(r"(?:^|,)(opsys|arch|version|physmem|totmem|availmem|ncpus|loadave)=([^,]*)")
_NAMES_JOBS = {"name", "jobs", "status", "gpu_status", "mic_status", "acl"}


def read_nodes(reply: Reply) -> list[ComputeNode]:
    errors.check(reply, "pbsnodes", _NO_NODES)
    nodes: list[ComputeNode] = []
    rejected: list[bytes] = []
    stream = xml.ElementStream("Node", lambda flat: nodes.append(_node(flat)), rejected.append)
    stream.feed(reply.stdout)
    stream.close()
    if rejected or (reply.stdout.strip() and not stream.ends_with("Data")):
        raise unreadable("The output of pbsnodes -x is not a whole list of nodes. Run it by hand to see it.")
    return nodes


def _node(flat: Flat) -> ComputeNode:
    entries = list(zip(*flat, strict=True))
    get = dict(entries).get
    status = [(f"status.{key}", value) for key, value in _STATUS.findall(get("status", ""))]
    cpus, cpus_in_use = values.integer(get("np")), cores_in_use(get("jobs", "").strip())
    # The states are Running, Standby, Suspend, Sleep, Hibernate and Shutdown.
    powered_down = None if get("power_state") is None else get("power_state") != "Running"
    state = node_state(get("state", ""), cpus, cpus_in_use, powered_down=bool(powered_down))
    return ComputeNode(
        name=get("name", ""),
        state=state,
        powered_down=powered_down,
        reason=(get("note") or None) if state in OUT_OF_SERVICE else None,
        native_state=get("state"),
        cpus=cpus,
        cpus_in_use=cpus_in_use,
        gpus=values.integer(get("gpus")),
        memory_bytes=values.size(dict(status).get("status.physmem")),
        features=tuple(filter(None, get("properties", "").split(","))),
        scheduler="torque",
        attributes=(*((key, value) for key, value in entries if key not in _NAMES_JOBS and key != "note"), *status),
        private_attributes=tuple((key, value) for key, value in entries if key == "note"),
    )
