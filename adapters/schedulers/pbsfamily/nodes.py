"""A node's state, from the words that both schedulers use."""

from adapters.model.inventory import NodeState

_DOWN = {"down", "stale", "unresolvable", "sleep", "maintenance"}
_TAKEN = {"job-exclusive", "job-busy", "busy", "resv-exclusive", "reserve"}
# PBS writes <various> for a host whose vnodes differ.
_USABLE = {"free", "job-sharing", "<various>", *_TAKEN}


def node_state(native_state: str, cpus: int | None, cpus_in_use: int | None) -> NodeState:
    words = {word.strip() for word in native_state.split(",")}
    if words & _DOWN:
        return NodeState.DOWN
    if words & {"offline", "offline_by_mom"}:
        return NodeState.DRAINING if cpus_in_use else NodeState.DOWN
    if not words <= _USABLE:
        return NodeState.UNKNOWN
    if words & _TAKEN or (cpus and cpus_in_use and cpus_in_use >= cpus):
        return NodeState.FULL
    return NodeState.PARTLY_USED if cpus_in_use else NodeState.IDLE
