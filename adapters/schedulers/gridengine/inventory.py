"""Queues, hosts and settings, from qstat, qhost and qconf."""

import re
from collections.abc import Iterable, Mapping

from adapters.model.command import Reply
from adapters.model.inventory import OUT_OF_SERVICE, ComputeNode, GpuCount, NodeState, Queue, QueueShare
from adapters.schedulers.common import xml
from adapters.schedulers.common.extras import run_if_installed
from adapters.schedulers.common.units import batches
from adapters.schedulers.gridengine.errors import failure, is_unavailable
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.values import is_infinite, parse_count, parse_float, parse_memory, whole_seconds
from adapters.schedulers.protocol import Run

Settings = dict[str, str]

# These name users or run as them, and every viewer sees a queue's attributes.
_ABOUT_USERS = frozenset({"owner_list", "user_lists", "xuser_lists", "prolog", "epilog"})
_FOR_SOME_HOSTS = re.compile(r"\[[^=\]]*=([^\]]*)\]")
CONTINUATION = re.compile(r" *\\\n\s*")
_LOST = frozenset("uEco")
_CLOSED = frozenset("dDsC")


def document(command: str, reply: Reply, root: str) -> xml.Element:
    for element in () if reply.exit_code else xml.parse(reply.stdout):
        if element.tag == root:
            return element
    raise failure(command, reply)


def read_objects(text: str, first_key: str) -> dict[str, Settings]:
    """The objects that `qconf -s…` printed one after another, by the value of the key that each starts with."""
    objects: dict[str, Settings] = {}
    settings: Settings = {}
    for line in CONTINUATION.sub(" ", text).splitlines():
        key, _, value = line.partition(" ")
        if key == first_key:
            settings = objects[value.strip()] = {}
        settings[key] = value.strip()
    return objects


def read_consumables(text: str) -> dict[str, str]:
    """From `qconf -sc`: name, shortcut, type, relop, requestable, consumable, and more."""
    rows = [words for line in text.splitlines() if len(words := line.split()) > 5 and not line.startswith("#")]
    return {name: row[5] for row in rows for name in row[:2]}


def queue_names(summary: xml.Element) -> list[str]:
    return [name for each in summary.iterfind("cluster_queue_summary") if (name := each.findtext("name"))]


def read_queues(summary: xml.Element, configured: Mapping[str, Settings]) -> list[Queue]:
    summaries = (dict(xml.flatten(each)) for each in summary.iterfind("cluster_queue_summary"))
    return [_queue(name, counts, configured.get(name, {})) for counts in summaries if (name := counts.pop("name", ""))]


def _queue(name: str, counts: Settings, settings: Settings) -> Queue:
    total, closed = parse_count(counts.get("total")), parse_count(counts.get("manual_intervention"))
    # `INFINITY,[@short=1:00:00]`: a default, then exceptions. A job may go to any host, so the longest counts.
    limit = settings.get("h_rt", "")
    limits = [limit.partition(",")[0].strip(), *_FOR_SOME_HOSTS.findall(limit)]
    unlimited = any(map(is_infinite, limits))
    seconds = [each for each in map(whole_seconds, limits) if each is not None]
    shown = [(key, value) for key, value in settings.items() if key and key not in _ABOUT_USERS and value != "NONE"]
    return Queue(
        name=name,
        # Jobs wait in one list for the whole cluster, so a disabled queue still takes them.
        accepts_jobs=True,
        starts_jobs=None if total is None or closed is None else total > closed,
        max_time_seconds=None if unlimited else max(seconds, default=None),
        time_unlimited=unlimited if unlimited or seconds else None,
        attributes=(*counts.items(), *shown),
        scheduler="gridengine",
    )


def hosts_with(hosts: xml.Element, resource: str) -> list[str]:
    return [host.get("name", "") for host in hosts.iterfind("host") if _left(host, resource) is not None]


def has_errors(hosts: xml.Element) -> bool:
    """Whether a queue instance is in one of the two states for which Grid Engine keeps a reason."""
    states = hosts.iterfind("host/queue/queuevalue[@name='state_string']")
    return any(letter in (each.text or "") for each in states for letter in "Ec")


def read_errors(explained: bytes) -> dict[str, str]:
    """From `qstat -f -explain`: the messages of each host's queues, or none if it cannot be read."""
    roots = xml.parse_if_possible(explained)
    by_host: dict[str, list[str]] = {}
    for queue in (each for root in roots for each in root.iter("Queue-List")):
        host = queue.findtext("name", "").partition("@")[2]
        by_host.setdefault(host, []).extend(each.text.strip() for each in queue.iterfind("message") if each.text)
    return {host: "; ".join(messages) for host, messages in by_host.items() if messages}


def read_nodes(
    hosts: xml.Element, options: GridEngineOptions, configured: Mapping[str, Settings], reasons: Mapping[str, str]
) -> list[ComputeNode]:
    return [
        _node(name, host, options, configured.get(name, {}), reasons.get(name))
        for host in hosts.iterfind("host")
        if (name := host.get("name")) and name != "global"
    ]


def _values(parent: xml.Element, tag: str) -> Settings:
    return {each.get("name", ""): text for each in parent.iterfind(tag) if (text := each.text or "-") != "-"}


def _left(host: xml.Element, resource: str | None) -> int | None:
    """What is still free of a consumable that the host itself defines: qhost does not show the total."""
    for each in host.iterfind("resourcevalue"):
        if each.get("name") == resource and each.get("dominance") == "hc":
            amount = parse_float(each.text)
            return None if amount is None else int(amount)
    return None


def _node(
    name: str, host: xml.Element, options: GridEngineOptions, settings: Settings, reason: str | None
) -> ComputeNode:
    values = _values(host, "resourcevalue") | _values(host, "hostvalue")
    queues = {queue.get("name", ""): _values(queue, "queuevalue") for queue in host.iterfind("queue")}
    slots = [parse_count(queue.get("slots")) or 0 for queue in queues.values()]
    used = sum(parse_count(queue.get("slots_used")) or 0 for queue in queues.values())
    cpus = parse_count(values.get("num_proc"))
    if queues:
        # Jobs count slots. Queues that share a host each offer its CPUs, so their slots cannot simply be added.
        left = _left(host, "slots")
        cpus = max(min(sum(slots), max(cpus or 0, *slots) if left is None else used + left), used)
    letters = [queue.get("state_string", "") for queue in queues.values()]
    offered = dict(each.partition("=")[::2] for each in re.split(r"[,\s]+", settings.get("complex_values", "")))
    gpu_resource, gpu_type = options.gpu_resource, offered.get(options.gpu_type_resource or "")
    gpus, free = parse_count(offered.get(gpu_resource or "", "").partition("(")[0]), _left(host, gpu_resource)
    by_queue = [(f"{queue}.{key}", value) for queue, each in queues.items() for key, value in each.items()]
    state = _node_state(letters, used, cpus)
    return ComputeNode(
        name=name,
        state=state,
        reason=reason if state in OUT_OF_SERVICE else None,
        native_state="".join(dict.fromkeys("".join(letters))) or None,
        cpus=cpus,
        cpus_in_use=used if queues else None,
        gpus=gpus,
        gpus_in_use=None if gpus is None or free is None else gpus - free,
        gpu_types=(GpuCount(gpu_type, gpus, gpus - free),) if gpu_type and gpus and free is not None else (),
        memory_bytes=parse_memory(values.get("mem_total")),
        queues=tuple(queues),
        shares=tuple(map(_share, queues, queues.values())),
        features=(values["arch_string"],) if "arch_string" in values else (),
        attributes=(*values.items(), *by_queue),
        scheduler="gridengine",
    )


def _share(queue: str, values: Settings) -> QueueShare:
    slots, used = (parse_count(values.get(key)) or 0 for key in ("slots", "slots_used"))
    # Every letter of a queue's state, a load alarm too, keeps new jobs from it.
    return QueueShare(queue, slots, used, "state_string" not in values)


def _node_state(letters: list[str], used: int, cpus: int | None) -> NodeState:
    if not letters:
        return NodeState.UNKNOWN
    if all("u" in each for each in letters):
        return NodeState.DOWN
    if all((_LOST | _CLOSED).intersection(each) for each in letters):
        return NodeState.DRAINING if used else NodeState.DOWN
    if not used:
        return NodeState.IDLE
    return NodeState.FULL if cpus is not None and used >= cpus else NodeState.PARTLY_USED


def names_in(text: str | None) -> list[str]:
    """The cluster's own settings write `none` in lower case."""
    return [name for name in re.split(r"[,\s]+", text or "") if name and name.upper() != "NONE"]


async def qconf(run: Run, *argv: str) -> str:
    """Empty where a site keeps qconf from its users: what it would have told stays unknown."""
    reply = await run_if_installed(run, "qconf", *argv)
    if reply.exit_code and is_unavailable(reply.error_text):
        raise failure("qconf", reply)
    return reply.text


async def fetch_objects(run: Run, option: str, names: Iterable[str], first_key: str) -> dict[str, Settings]:
    objects: dict[str, Settings] = {}
    for batch in batches(names, max_count=1000):
        text = await qconf(run, *(word for name in batch for word in (option, name)))
        objects |= read_objects(text, first_key)
    return objects


async def fetch_settings(run: Run, option: str) -> Settings:
    """For `-sconf` and `-ssconf`, which print one object, with no name."""
    return read_objects(f"name all\n{await qconf(run, option)}", "name")["all"]
