"""Which partitions, accounts and QOS a user may combine, and the limits of each combination.

Slurm does not simply take the smallest limit. It looks at the partition's QOS, then the job's QOS, then the
association, and of each kind of limit the first that is set counts, even if it is the larger. Limits of different kinds
all hold, and so do the partition's own. This follows acct_policy.c and job_mgr.c (22.05 and 24.11).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import structs

from adapters.model.inventory import ComputeNode, Queue
from adapters.model.limits import Limits, SubmitTarget
from adapters.schedulers.common.groups import Groups
from adapters.schedulers.common.limits import Bounds, Maximum, Minimum, NodeSizes, sizes_by_queue
from adapters.schedulers.common.units import MIB
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.client import Release
from adapters.schedulers.slurm.policy.ledger import Association
from adapters.schedulers.slurm.policy.rules import Grant, QosRules, Rules
from adapters.schedulers.slurm.site import Configuration

# From here, AllowAccounts and DenyAccounts cover sub-accounts, and count only where associations are enforced.
_ACCOUNT_TREES_IN = (23, 2)

_FOR_A_JOB: dict[str, tuple[Maximum, int]] = {
    "cpu": ("max_cpus", 1),
    "node": ("max_nodes", 1),
    "gres/gpu": ("max_gpus", 1),
    "mem": ("max_memory_bytes", MIB),
}
_FOR_A_NODE: dict[str, tuple[Maximum, int]] = {
    "cpu": ("max_cpus_per_node", 1),
    "gres/gpu": ("max_gpus_per_node", 1),
    "mem": ("max_memory_per_node_bytes", MIB),
}
# What a user, an account or a whole QOS may hold at once is also the most that one job can get.
_TOTALS = ("MaxTRESPJ", "MaxTRESPU", "MaxTRESPA", "GrpTRES")
# By scontrol's name: the limit that it sets, and its unit.
_MAXIMA: dict[str, tuple[Maximum, int]] = {
    **{f"{kind}:{resource}": limit for kind in _TOTALS for resource, limit in _FOR_A_JOB.items()},
    **{f"MaxTRESPN:{resource}": limit for resource, limit in _FOR_A_NODE.items()},
    **dict.fromkeys(("MaxWallPJ", "MaxTRESMinsPJ:node", "GrpTRESRunMins:node"), ("max_time_seconds", 60)),
    **dict.fromkeys(("MaxTRESMinsPJ:cpu", "GrpTRESRunMins:cpu"), ("max_cpu_seconds", 60)),
    **dict.fromkeys(("MaxJobs", "MaxJobsPU", "MaxJobsPA", "GrpJobs"), ("max_running_jobs", 1)),
    **dict.fromkeys(
        ("MaxSubmitJobs", "MaxSubmitJobsPU", "MaxSubmitJobsPA", "GrpSubmitJobs"), ("max_submitted_jobs", 1)
    ),
}
_MINIMA: dict[str, Minimum] = {
    "MinTRESPJ:node": "min_nodes",
    "MinTRESPJ:cpu": "min_cpus",
    "MinTRESPJ:gres/gpu": "min_gpus",
}
_TIMES = ("max_time_seconds", "max_cpu_seconds")
_MINUTES = ("MaxTRESMinsPJ:cpu", "MaxTRESMinsPJ:node", "GrpTRESRunMins:cpu", "GrpTRESRunMins:node")
# The kinds that the QOS's LimitFactor scales in an association.
_SCALED = ("GrpTRES", "MaxTRESPJ")


@dataclass(frozen=True, slots=True)
class Submitter:
    groups: Groups
    is_slurm_user: bool
    """root or SlurmUser, whom a partition's groups do not bind."""
    is_root: bool
    host: str | None
    """The short name of the host that submits, if some partition asks."""


class Partition:
    def __init__(self, queue: Queue, sizes: NodeSizes, site: Configuration, rules: Rules, *, has_threads: bool) -> None:
        self.queue = queue
        self._site = site
        self._settings = dict((*queue.attributes, *queue.hidden_attributes))
        # Slurm 22.05 hides cloud nodes while they are switched off. Those that it shows then bound no job.
        self._sizes = NodeSizes() if sizes.total() < (self._count("TotalNodes") or 0) else sizes
        self._qos = rules.qos.get(self._settings.get("QoS", ""))
        self._rounded_up = self._find_rounded_up(has_threads)

    def admits(self, who: Submitter) -> bool:
        """For a job outside any reservation."""
        get, groups = self._settings.get, self._listed("AllowGroups")
        hosts = None if get("AllocNodes", "ALL") == "ALL" else values.hosts(get("AllocNodes", ""))
        return (
            self.queue.accepts_jobs is not False
            and get("ReqResv") != "YES"
            and not (who.is_root and get("DisableRootJobs") == "YES")
            and (who.is_slurm_user or (get("RootOnly") != "YES" and (not groups or any(map(who.groups.has, groups)))))
            and (not hosts or who.host in hosts)
        )

    def takes_account(self, grant: Grant | None, release: Release) -> bool:
        names = [each.account for each in grant.lineage] if grant else []
        if release < _ACCOUNT_TREES_IN:
            return self._takes(names[:1], "AllowAccounts", "DenyAccounts")
        return "associations" not in self._site.enforced or self._takes(names, "AllowAccounts", "DenyAccounts")

    def takes_qos(self, qos: QosRules | None) -> bool:
        if qos is None:
            return True
        is_for_partitions_only = {"Relative", "PartitionQOS"} <= qos.flags
        is_for_jobs = "RequiresReservation" not in qos.flags and not is_for_partitions_only
        return is_for_jobs and self._takes([qos.name], "AllowQos", "DenyQos")

    def limits(self, qos: QosRules | None = None, lineage: Sequence[Association] = ()) -> Limits:
        bounds, flags = Bounds(), qos.flags if qos else frozenset()
        in_order = [each for each in ((qos, self._qos) if "OverPartQOS" in flags else (self._qos, qos)) if each]
        found = list(_in_force(in_order, lineage)) if "limits" in self._site.enforced else []
        denies = any("DenyOnLimit" in each.flags for each in in_order)
        self._add_own(bounds, flags)
        for key, amount, origin in found:
            if key in _MAXIMA and _MAXIMA[key][0] in _TIMES:
                minutes = _most_minutes(amount, qos.time_factor if qos else 1, denies)
                bounds.at_most(_MAXIMA[key][0], minutes and minutes * 60, origin)
            elif key in _MAXIMA:
                bounds.at_most(_MAXIMA[key][0], amount * _MAXIMA[key][1], origin)
            elif key in _MINIMA:
                bounds.at_least(_MINIMA[key], amount, origin)
        bounds.fit_to(self._sizes)
        self._add_memory(bounds)
        for key, amount, origin in found:
            kind, _, gpu_type = key.partition(":gres/gpu:")
            if kind in _TOTALS:
                bounds.at_most_of_gpu_type(gpu_type, amount, origin)
        # A job that names no time gets the partition's default, or else accounting's, even if that is above MaxTime.
        wall = min((amount * 60 for key, amount, _ in found if key in ("MaxWallPJ", "GrpWall")), default=None)
        own = values.time_limit(self._settings.get("DefaultTime", ""))[0]
        default, needs_time = own or wall or self.queue.max_time_seconds, False
        if not own and any(key in _MINUTES for key, _, _ in found):
            # DenyOnLimit shares the minutes out over the job's CPUs. Without it, Slurm takes the job for endless.
            needs_time = not denies and not wall and not (qos and qos.time_factor == 0)
            default = None if denies or needs_time else default
        return structs.replace(bounds.limits(default), rounded_up=self._rounded_up, needs_time_limit=needs_time)

    def _find_rounded_up(self, has_threads: bool) -> frozenset[str]:
        """A minimum is compared with what a job is given: whole nodes or cores, and CPUs for its memory or GPUs."""
        get = self._settings.get
        if self._site.gives_whole_nodes or get("OverSubscribe") == "EXCLUSIVE" or get("Exclusive") in ("NODE", "TOPO"):
            return frozenset(("cpus", "gpus"))
        for_memory = self._count("MaxMemPerCPU") or self._site.max_memory[0] == "MaxMemPerCPU"
        return frozenset(("cpus",) if has_threads or for_memory or "DefCpuPerGPU" in get("JobDefaults", "") else ())

    def _add_own(self, bounds: Bounds, flags: frozenset[str]) -> None:
        """`flags` are those of the job's QOS, which can free it from some of the partition's limits."""
        if "PartitionTimeLimit" not in flags:
            bounds.at_most("max_time_seconds", self.queue.max_time_seconds, self._origin("MaxTime"))
        if "PartitionMaxNodes" not in flags:
            bounds.at_most("max_nodes", self._count("MaxNodes"), self._origin("MaxNodes"))
        if "PartitionMinNodes" not in flags:
            bounds.at_least("min_nodes", self._count("MinNodes"), self._origin("MinNodes"))
        if not self._sizes:
            bounds.at_most("max_nodes", self._count("TotalNodes") or None, self._origin("TotalNodes"))
        bounds.at_most("max_cpus_per_node", self.queue.max_cpus_per_node, self._origin("MaxCPUsPerNode"))

    def _add_memory(self, bounds: Bounds) -> None:
        """Where memory is limited by the CPU, Slurm gives a job that asks for more as many CPUs as that takes."""
        key, megabytes, origin = *self._site.max_memory, "slurm.conf"
        for own in ("MaxMemPerNode", "MaxMemPerCPU"):
            if amount := self._count(own):
                key, megabytes, origin = own, amount, f"the partition {self.queue.name}"
        cpus = [each for each in (bounds.get("max_cpus_per_node"), bounds.get("max_cpus")) if each is not None]
        times = min(cpus, default=None) if key == "MaxMemPerCPU" else 1
        if megabytes and times:
            bounds.at_most("max_memory_per_node_bytes", megabytes * times * MIB, f"{key} of {origin}")

    def _takes(self, names: Sequence[str], allowing: str, denying: str) -> bool:
        if allowed := self._listed(allowing):
            return any(each.lower() in names for each in allowed)
        return not any(each.lower() in names for each in self._listed(denying))

    def _listed(self, key: str) -> list[str]:
        return [] if self._settings.get(key, "ALL") == "ALL" else self._settings[key].split(",")

    def _count(self, key: str) -> int | None:
        return values.count(self._settings.get(key, ""))

    def _origin(self, key: str) -> str:
        return f"{key} of the partition {self.queue.name}"


def partitions_of(
    queues: Sequence[Queue], nodes: Sequence[ComputeNode], site: Configuration, rules: Rules
) -> list[Partition]:
    sizes = sizes_by_queue(map(_less_kept_memory, nodes))
    threaded = {name for node in nodes if ("ThreadsPerCore", "1") not in node.attributes for name in node.queues or ()}
    return [Partition(queue, sizes[queue.name], site, rules, has_threads=queue.name in threaded) for queue in queues]


def _most_minutes(limit: int, factor: float, denies: bool) -> int | None:
    """The scaled time is rounded down and compared when the job could start. DenyOnLimit compares it unscaled too."""
    scaled = math.ceil((limit + 1) / factor) - 1 if factor else None
    if denies:
        return limit if scaled is None else min(limit, scaled)
    return scaled


def _less_kept_memory(node: ComputeNode) -> ComputeNode:
    """No job gets the memory that a node keeps for itself."""
    kept = next((values.count(value) for key, value in node.attributes if key == "MemSpecLimit"), None)
    return structs.replace(node, memory_bytes=node.memory_bytes - kept * MIB) if kept and node.memory_bytes else node


def _in_force(qos_in_order: Sequence[QosRules], lineage: Sequence[Association]) -> Iterator[tuple[str, int, str]]:
    """Each limit that counts: scontrol's name for it, its amount, and its origin."""
    set_by_qos: set[str] = set()
    for qos in qos_in_order:
        for key in qos.limits.keys() - set_by_qos:
            yield key, qos.limits[key].max, f"{_spelled(key)} of the QOS {qos.name}"
        set_by_qos |= qos.limits.keys()
    # A QOS's count of jobs for each user or account replaces the association's.
    set_by_qos |= {key[:-2] for key in set_by_qos if key.endswith(("JobsPU", "JobsPA"))}
    factor = next((qos.limit_factor for qos in qos_in_order if qos.limit_factor), 1)
    for association in lineage:
        holder = ("the user in the account " if association.user else "the account ") + association.account
        for key, limit in association.limits.items():
            # A parent's limits on each job are only defaults, which the user's association has inherited or replaced.
            if key not in set_by_qos and (association.user or key.startswith("Grp")):
                amount = int(limit.max * factor) if key.partition(":")[0] in _SCALED else limit.max
                yield key, amount, f"{_spelled(key)} of {holder}"


def _spelled(key: str) -> str:
    """As sacctmgr and a site's own pages have it."""
    return key.partition(":")[0].removesuffix("PJ").replace("PN", "PerNode")


def submit_targets(
    partitions: Sequence[Partition], rules: Rules, who: Submitter, site: Configuration, release: Release
) -> list[SubmitTarget]:
    default_accounts = {each.association.account for each in rules.grants if each.association.is_default}
    targets = []
    for partition in (each for each in partitions if each.admits(who)):
        for grant in _grants_in(partition, rules, site):
            if not partition.takes_account(grant, release):
                continue
            names = grant.qos if grant and "qos" in site.enforced else tuple(rules.qos)
            default_qos = grant.default_qos if grant else "normal"
            choices: list[QosRules | None] = [rules.qos.get(name) or QosRules(name) for name in names]
            for qos in choices or [None]:
                if partition.takes_qos(qos):
                    target = SubmitTarget(
                        queue=partition.queue,
                        account=grant.association.account if grant else None,
                        qos=qos.name if qos else None,
                        limits=partition.limits(qos, grant.lineage if grant else ()),
                        is_default_account=grant is None or grant.association.account in default_accounts,
                        is_default_qos=qos is None or qos.name == default_qos,
                    )
                    targets.append(target)
    return targets


def _grants_in(partition: Partition, rules: Rules, site: Configuration) -> Sequence[Grant | None]:
    """For each account, the association for this partition, or else the one for any. None is to name no account."""
    by_account: dict[str, Grant] = {}
    for name in (None, partition.queue.name.lower()):
        by_account |= {each.association.account: each for each in rules.grants if each.association.partition == name}
    return list(by_account.values()) if by_account or "associations" in site.enforced else [None]
