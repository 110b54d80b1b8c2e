"""Partitions, nodes and accounts."""

import re
from collections.abc import Iterator

from adapters.model.inventory import Account, Attributes, ComputeNode, NodeState, Queue
from adapters.model.problem import unreadable
from adapters.schedulers.slurm import values
from adapters.schedulers.units import MIB

_KEY = re.compile(r"(?:^| )([A-Z][A-Za-z_]*)=")
# Free text, which can name jobs and users and imitate keys. scontrol prints it after all that is read here.
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")
_NAMES_PEOPLE = ("Owner", "MCS_label", "AllowGroups")
_DOWN = frozenset({"DOWN", "ERROR", "FUTURE", "INVALID_REG", "NOT_RESPONDING", "REBOOT_ISSUED"})
_CLOSED = frozenset({"DRAIN", "FAIL", "MAINT", "MAINTENANCE"})
_IN_SERVICE = {
    "IDLE": NodeState.IDLE,
    "MIXED": NodeState.PARTLY_USED,
    "ALLOCATED": NodeState.FULL,
    "COMPLETING": NodeState.PARTLY_USED,
}


def read_queues(text: str) -> list[Queue]:
    return [_queue(entries) for entries in _records(text, "PartitionName")]


def read_nodes(text: str) -> list[ComputeNode]:
    return list({entries["NodeName"]: _node(entries) for entries in _records(text, "NodeName")}.values())


def read_accounts(text: str) -> list[Account]:
    """From `Account|QOS` lines: one for each partition that has rules of its own."""
    qos: dict[str, dict[str, None]] = {}
    for name, bar, names in (line.rpartition("|") for line in text.splitlines()):
        if bar and name:
            qos.setdefault(name, {}).update(dict.fromkeys(filter(None, names.split(","))))
    return [Account(name, tuple(names) or None) for name, names in sorted(qos.items())]


def _records(text: str, first_key: str) -> Iterator[dict[str, str]]:
    lines = [line for line in text.split("\n") if line.startswith(f"{first_key}=")]
    if not lines and text.strip() and not text.startswith("No "):
        raise unreadable(f"scontrol printed no line that begins with {first_key}.")
    for line in lines:
        pieces = _KEY.split(_FREE_TEXT.split(line, maxsplit=1)[0])
        yield {key: value.strip() for key, value in zip(pieces[1::2], pieces[2::2], strict=True)}


def _attributes(entries: dict[str, str]) -> Attributes:
    return tuple(entry for entry in entries.items() if entry[1] not in values.UNSET and entry[0] not in _NAMES_PEOPLE)


def _queue(entries: dict[str, str]) -> Queue:
    seconds, unlimited = values.time_limit(entries.get("MaxTime", ""))
    state = entries.get("State")
    is_known = state in ("UP", "DOWN", "DRAIN", "INACTIVE")
    return Queue(
        name=entries["PartitionName"],
        is_default={"YES": True, "NO": False}.get(entries.get("Default", "")),
        accepts_jobs=state in ("UP", "DOWN") if is_known else None,
        starts_jobs=state in ("UP", "DRAIN") if is_known else None,
        max_time_seconds=seconds,
        time_unlimited=unlimited,
        attributes=_attributes(entries),
    )


def _node(entries: dict[str, str]) -> ComputeNode:
    megabytes = values.count(entries.get("RealMemory", ""))
    gpus = values.gres_gpus(entries["Gres"]) if "Gres" in entries else None
    features = entries.get("AvailableFeatures", "")
    return ComputeNode(
        name=entries["NodeName"],
        state=_node_state(entries.get("State", "")),
        native_state=entries.get("State"),
        # CPUEfctv (22.05) leaves out the CPUs that the node keeps for itself.
        cpus=values.count(entries.get("CPUEfctv") or entries.get("CPUTot", "")),
        cpus_in_use=values.count(entries.get("CPUAlloc", "")),
        gpus=gpus,
        gpus_in_use=_gpus_in_use(entries) if gpus else gpus,
        memory_bytes=megabytes and megabytes * MIB,
        features=() if features in values.UNSET else tuple(features.split(",")),
        attributes=_attributes(entries),
    )


def _gpus_in_use(entries: dict[str, str]) -> int | None:
    if "GresUsed" in entries:
        return values.gres_gpus(entries["GresUsed"])
    if values.resources(entries.get("CfgTRES", "")).gpus is None:
        return None
    return values.resources(entries.get("AllocTRES", "")).gpus or 0


def _node_state(text: str) -> NodeState:
    """`MIXED+DRAIN`; before 21.08, `*` marks a node that does not answer."""
    base, *flags = (word.rstrip("*~#!%$@^-") for word in text.split("+"))
    state = _IN_SERVICE.get(base, NodeState.UNKNOWN)
    if "*" in text or _DOWN.intersection([base, *flags]):
        return NodeState.DOWN
    if _CLOSED.intersection([base, *flags]):
        return NodeState.DRAINING
    return state
