"""Finds the limit that a reason such as `QOSMaxCpuPerUserLimit` stands for, and how much of it is used."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from adapters.model.details import ReachedLimit
from adapters.model.inventory import Queue
from adapters.model.job import Job
from adapters.schedulers.common.units import MIB, parse_size
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.client import USER_NAME, Client
from adapters.schedulers.slurm.policy.ledger import Ledger, Limit, LimitTable, fetch_ledger
from adapters.schedulers.slurm.states import LIMIT_WORD

Partitions = Mapping[str, Mapping[str, str]]
"""Each partition's settings, by its name."""

# How the names of the resources that a reason's word stands for begin.
_RESOURCES = {
    **{name: name for name in ("cpu", "mem", "node", "energy", "billing", "gres", "license", "bb")},
    **{"memory": "mem", "unknown": ""},
}
_COUNTS = {"jobs": "Jobs", "submitjob": "SubmitJobs", "submitjobs": "SubmitJobs", "wall": "Wall"}
_TIMES = {None: "", "Minutes": "Mins", "RunMinutes": "RunMins", "RunMins": "RunMins"}
_SHARERS = {None: "", "User": "PU", "Account": "PA"}


class _Named(NamedTuple):
    """What a reason says of its limit."""

    name: str
    """As scontrol has it, such as `MaxTRESPU`."""
    resource: str | None
    is_of_qos: bool


async def reached_limits(
    slurm: Client, jobs: Sequence[Job], queues: Callable[[], Awaitable[list[Queue]]]
) -> dict[str, ReachedLimit]:
    words = {job.native_id: re.split("[,:]", (job.reason and job.reason.native_text) or "")[0] for job in jobs}
    named = [each for word in set(words.values()) if (each := _named(word))]
    owners = sorted({job.owner for job in jobs if job.owner and USER_NAME.fullmatch(job.owner)})
    ledger = await fetch_ledger(slurm, owners) if named else Ledger()
    needs_partitions = any(each.is_of_qos for each in named) or "PartitionNodeLimit" in words.values()
    partitions = {queue.name: dict(queue.attributes) for queue in await queues()} if needs_partitions else {}
    return await asyncio.to_thread(
        lambda: {
            job.native_id: limit for job in jobs if (limit := find_limit(job, words[job.native_id], ledger, partitions))
        }
    )


def find_limit(job: Job, word: str, ledger: Ledger, partitions: Partitions) -> ReachedLimit | None:
    if word == "JobArrayTaskLimit":
        return ReachedLimit("ArrayTaskThrottle", job.array_max_running, set_on=f"array {job.array_id}")
    if word == "PartitionNodeLimit":
        most = values.count(partitions.get(job.queue or "", {}).get("MaxNodes", ""))
        is_past = most is not None and (job.node_count or 0) > most
        return ReachedLimit("MaxNodes", most, set_on=f"partition {job.queue}") if is_past else None
    if (named := _named(word)) is None:
        return None
    candidates = [
        (key, limit, set_on, is_shared)
        for table, set_on, is_shared in _tables(job, named, ledger, partitions)
        for key, limit in table.items()
        if key == named.name or (named.resource is not None and key.startswith(f"{named.name}:{named.resource}"))
    ]
    # The reason does not say which account or QOS has the limit, nor which kind of GPU or licence it is on.
    reached = candidates if len(candidates) == 1 else [each for each in candidates if _would_pass(job, *each[:2])]
    if not reached:
        return ReachedLimit(named.name)
    key, limit, set_on, is_shared = reached[0]
    resource = key.partition(":")[2] or None
    unit = (MIB if resource == "mem" else 1) * (60 if "Mins" in named.name or "Wall" in named.name else 1)
    used = None if limit.used is None else limit.used * unit
    return ReachedLimit(named.name, limit.max * unit, used, resource, set_on, is_shared and "Jobs" in named.name)


def _named(word: str) -> _Named | None:
    match = LIMIT_WORD.fullmatch(word)
    if match is None or match["per"] not in _SHARERS or match["whose"] == "QOSMin":
        return None
    what, is_of_qos = match["what"].lower(), not match["whose"].startswith("Assoc")
    if what not in _COUNTS and what not in _RESOURCES:
        return None
    counted = _COUNTS.get(what) or f"TRES{_TIMES[match['time']]}"
    return _Named(f"{match['whose'][-3:]}{counted}{_SHARERS[match['per']]}", _RESOURCES.get(what), is_of_qos)


def _tables(job: Job, named: _Named, ledger: Ledger, partitions: Partitions) -> Iterator[tuple[LimitTable, str, bool]]:
    """Where the limit may be set, in the order of Slurm's checks: the limits, whose, and whether users share them."""
    owner, account, queues = job.owner or "", job.account or "", job.queues or ()
    own = [each for queue in queues if (each := ledger.association(owner, account, queue))]
    if named.is_of_qos:
        names = [*(partitions.get(queue, {}).get("QoS") for queue in queues), job.record and job.record.get("QOS")]
        for qos in (ledger.qos[name] for name in dict.fromkeys(names) if name and name in ledger.qos):
            if named.name.endswith("PU"):
                yield qos.user_limits(owner, job.record.get("UserID") if job.record else None), f"QOS {qos.name}", False
            else:
                yield qos.account_limits(account) if named.name.endswith("PA") else qos.limits, f"QOS {qos.name}", True
        return
    # A user's association shows the `Max` limits that it inherits, with the user's own use of them.
    holders = [above for each in own for above in ledger.lineage(each)] if named.name.startswith("Grp") else own
    for each in dict.fromkeys(holders):
        whose = f"user {each.user} in account {each.account}" if each.user else f"account {each.account}"
        yield each.limits, whose, each.user is None


def _would_pass(job: Job, key: str, limit: Limit) -> bool:
    name, _, resource = key.partition(":")
    wanted = 1.0
    if resource:
        text = values.tres_amounts((job.record and job.record.get("tres-alloc")) or "").get(resource, "")
        wanted = (parse_size(text, MIB) or 0) / MIB if resource == "mem" else values.count(text) or 0
    if "Mins" in name or "Wall" in name:
        wanted *= (job.time_limit_seconds or 60) / 60
    return wanted > 0 and (limit.used or 0) + wanted > limit.max
