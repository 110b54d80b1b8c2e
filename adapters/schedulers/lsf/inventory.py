"""Queues and hosts, from the tables that every version prints."""

import re
from collections.abc import Mapping
from itertools import pairwise

from adapters.model.command import Reply
from adapters.model.inventory import ComputeNode, NodeState, Queue
from adapters.schedulers.lsf import errors, values
from adapters.schedulers.lsf.parse_long import read_limits

Row = dict[str, str]

TASKS, DEFAULT_TIME = "TASKLIMIT", "default RUNLIMIT"
"""Keys among a queue's hidden attributes."""

_QUEUE = re.compile(r"^QUEUE: +(\S+)", re.MULTILINE)
_DEFAULT = re.compile(r"This is (?:the|one of the) default queue")
_LISTS = re.compile(r"^(USERS|HOSTS): *(.*)", re.MULTILINE)
# One to three bare numbers, at the end of the line under their label, as OpenLava's cmd.prt.c prints PROCLIMIT.
# IBM's later name for it is TASKLIMIT.
_TASKS = re.compile(r"(?:TASK|PROC)LIMIT *\n(?:.*?[^\d\s]\S*)?? +((?:\d+ +){0,2}\d+) *$", re.MULTILINE)
_HOST = re.compile(r"^HOST +(\S+)", re.MULTILINE)
_COMMENT = re.compile(r"^ *ADMIN ACTION COMMENT: *(.+)", re.MULTILINE)
_DOWN = ("unavail", "unreach", "closed_LIM", "unlicensed")
_FULL = ("closed_Full", "closed_Excl", "closed_Busy", "closed_CU_excl")


def read_table(command: str, reply: Reply, first_column: str) -> list[Row]:
    """The last column takes the rest of the line. Lines before the header are a site's notices."""
    lines = iter(reply.text.splitlines())
    header = next((line.split() for line in lines if line.startswith(first_column)), None)
    if reply.exit_code or header is None:
        raise errors.failure(command, reply, reply.text if header is None else "")
    cells = (line.strip().split(None, len(header) - 1) for line in lines)
    return [dict(zip(header, each, strict=True)) for each in cells if len(each) == len(header)]


def read_queues(table: Reply, long: Reply) -> list[Queue]:
    """`bqueues -w` and `bqueues -l`."""
    rows = read_table("bqueues", table, "QUEUE_NAME")
    descriptions = read_descriptions(long)
    return [_queue(row, descriptions.get(row["QUEUE_NAME"])) for row in rows]


def read_descriptions(long: Reply) -> dict[str, str]:
    """What `bqueues -l` says of each queue, by its name."""
    if long.exit_code:
        raise errors.failure("bqueues", long)
    return _sections(_QUEUE, long.text)


def read_nodes(bhosts: Reply, lshosts: Reply) -> list[ComputeNode]:
    """`bhosts -w` and `lshosts -w`."""
    rows = {row["HOST_NAME"]: row for row in read_table("bhosts", bhosts, "HOST_NAME")}
    machines = {row["HOST_NAME"]: row for row in read_table("lshosts", lshosts, "HOST_NAME")}
    return [_node(row, machines.get(name, {})) for name, row in rows.items()]


def read_comments(long: str) -> dict[str, str]:
    """From `bhosts -l`: what the administrator said on closing each host."""
    found = ((name, _COMMENT.search(text)) for name, text in _sections(_HOST, long).items())
    return {name: text for name, match in found if match and (text := match[1].strip().strip('"'))}


def _sections(heading: re.Pattern[str], text: str) -> dict[str, str]:
    pieces = heading.split(text)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def _queue(row: Row, description: str | None) -> Queue:
    opened, _, active = row.get("STATUS", "").partition(":")
    limits = _limits(_without_defaults(description or ""))
    limit = values.limit_seconds(limits.get("RUNLIMIT", ""))
    return Queue(
        name=row["QUEUE_NAME"],
        is_default=None if description is None else _DEFAULT.search(description) is not None,
        accepts_jobs=opened == "Open" if active else None,
        starts_jobs=active == "Active" if active else None,
        max_time_seconds=limit,
        time_unlimited=None if description is None else "RUNLIMIT" not in _without_defaults(description),
        attributes=_attributes(row | limits),
        hidden_attributes=tuple(_rules(description or "").items()),
        scheduler="lsf",
    )


def _rules(description: str) -> Row:
    """Who may use the queue and on which hosts, its limit on tasks, and its default time limit."""
    rules = dict(_LISTS.findall(description))
    if tasks := _TASKS.search(_without_defaults(description)):
        rules[TASKS] = tasks[1]
    defaults = description.partition("DEFAULT LIMITS:")[2].partition("MAXIMUM LIMITS:")[0]
    if time := _limits(defaults).get("RUNLIMIT"):
        rules[DEFAULT_TIME] = time
    return rules


def _without_defaults(description: str) -> str:
    """A queue with default limits lists them first, and its maximum ones after."""
    before, found, after = description.partition("DEFAULT LIMITS:")
    return before + after.partition("MAXIMUM LIMITS:")[2] if found else description


def _limits(text: str) -> Row:
    limits: Row = {}
    for labels, amounts in pairwise(text.splitlines()):
        if labels.rstrip().endswith("LIMIT"):
            limits |= read_limits(labels, amounts)
    return limits


def _node(row: Row, machine: Row) -> ComputeNode:
    status = row.get("STATUS", "")
    slots = values.count(row.get("MAX", ""))
    cpus = values.count(machine.get("ncpus", "")) if slots is None else slots
    in_use = values.count(row.get("NJOBS", ""))
    return ComputeNode(
        name=row["HOST_NAME"],
        state=_node_state(status, cpus, in_use),
        native_state=status or None,
        cpus=cpus,
        cpus_in_use=in_use,
        memory_bytes=values.size(machine.get("maxmem", "")),
        features=tuple(machine.get("RESOURCES", "").strip("()-").split()),
        attributes=_attributes(machine | row),
        scheduler="lsf",
    )


def _node_state(status: str, cpus: int | None, in_use: int | None) -> NodeState:
    if status in _DOWN:
        return NodeState.DOWN
    if status in _FULL:
        return NodeState.FULL
    if status.startswith("closed"):
        return NodeState.DRAINING if in_use else NodeState.DOWN
    if status != "ok" or in_use is None:
        return NodeState.UNKNOWN
    if not in_use:
        return NodeState.IDLE
    return NodeState.FULL if cpus is not None and in_use >= cpus else NodeState.PARTLY_USED


def _attributes(row: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((key, value) for key, value in row.items() if value != "-")
