"""What accounting grants one user: the accounts, the QOS of each, and the limits of both.

It takes slurmdbd and the controller together. Only the first tells which QOS an association has, a QOS's flags, and its
limits for a user who has no job yet. Only the second gives an association's parents and their usage in one command.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from adapters.model.problem import unreadable, unsupported
from adapters.schedulers.common.units import MIB, parse_size
from adapters.schedulers.protocol import Run
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.client import USER_NAME, Client
from adapters.schedulers.slurm.errors import check
from adapters.schedulers.slurm.policy.ledger import Association, Ledger, Limit, LimitTable, fetch_ledger
from adapters.schedulers.slurm.site import Configuration

# sacctmgr's columns, and scontrol's names for them.
_JOB_COUNTS = {
    **{"MaxJobsPU": "MaxJobsPU", "MaxSubmitPU": "MaxSubmitJobsPU"},
    **{"MaxJobsPA": "MaxJobsPA", "MaxSubmitPA": "MaxSubmitJobsPA"},
}
_RESOURCE_LISTS = ("MaxTRESPU", "MaxTRESPA")
_QOS_COLUMNS = ("Name", "Flags", "LimitFactor", *_JOB_COUNTS, *_RESOURCE_LISTS)
_FACTOR = re.compile(r"\d{1,9}(?:\.\d+)?", re.ASCII)
_HIDDEN = (
    "Slurm does not show this user's associations to the user who reads the cluster (PrivateData), or has only just "
    'been given them. The gateway\'s administrator can set query_as = "viewer", or make that user an operator.'
)


@dataclass(frozen=True, slots=True)
class QosRules:
    name: str
    flags: frozenset[str] = frozenset()
    limits: LimitTable = field(default_factory=dict)
    limit_factor: float | None = None
    """Scales the associations' limits on resources."""
    time_factor: float = 1
    """Scales a job's time limit before accounting compares it: the UsageFactor, under the flag UsageFactorSafe."""


@dataclass(frozen=True, slots=True)
class Grant:
    """One of the user's associations."""

    lineage: Sequence[Association]
    """It, and then the accounts above it."""
    qos: tuple[str, ...]
    default_qos: str

    @property
    def association(self) -> Association:
        return self.lineage[0]


@dataclass(frozen=True, slots=True)
class Rules:
    qos: Mapping[str, QosRules] = field(default_factory=dict)
    grants: Sequence[Grant] = ()


async def show_database(run: Run, *arguments: str) -> str:
    reply = await run("sacctmgr", "--noheader", "--parsable2", "show", *arguments)
    check("sacctmgr", reply, answered=bool(reply.stdout))
    return reply.text


async def fetch_rules(slurm: Client, site: Configuration, user: str | None, *, is_hidden: bool = False) -> Rules:
    """With no user, only the QOS. `is_hidden`: the site keeps this user's associations from whoever is asking."""
    if not site.has_accounting:
        return Rules()
    users = [user] if user and USER_NAME.fullmatch(user) else []
    ledger = await fetch_ledger(slurm, users)
    qos = read_qos(await show_database(slurm.run, "qos", f"format={','.join(_QOS_COLUMNS)}"), ledger)
    if any("UsageFactorSafe" in each.flags for each in qos.values()):
        for name, factor in _rows(await show_database(slurm.run, "qos", "format=Name,UsageFactor"), 2):
            if name in qos and "UsageFactorSafe" in qos[name].flags and _FACTOR.fullmatch(factor):
                qos[name] = replace(qos[name], time_factor=float(factor))
    if not users:
        return Rules(qos)
    where = (f"user={user}", f"cluster={site.cluster_name}")
    rows = await show_database(slurm.run, "associations", *where, "format=Account,Partition,QOS,DefaultQOS")
    grants = read_grants(rows, ledger, users[0])
    if not grants and (is_hidden or rows.strip() or ledger.of_user(users[0])):
        raise unsupported(_HIDDEN)
    return Rules(qos, grants)


def read_qos(text: str, ledger: Ledger) -> dict[str, QosRules]:
    found = {}
    for cells in _rows(text, len(_QOS_COLUMNS)):
        row = dict(zip(_QOS_COLUMNS, cells, strict=True))
        name, flags = row["Name"], frozenset(row["Flags"].split(","))
        limits = dict(ledger.qos[name].limits) if name in ledger.qos else {}
        for column, key in _JOB_COUNTS.items():
            if (count := values.count(row[column])) is not None:
                limits[key] = Limit(count)
        # With this flag (23.11) they are percentages, which only the controller turns into amounts.
        for key in () if "Relative" in flags else _RESOURCE_LISTS:
            for resource, written in values.tres_amounts(row[key]).items():
                unit = MIB if resource == "mem" else 1
                if (amount := parse_size(written, unit)) is not None:
                    limits[f"{key}:{resource}"] = Limit(amount // unit)
        factor = float(row["LimitFactor"]) if _FACTOR.fullmatch(row["LimitFactor"]) else None
        found[name] = QosRules(name, flags, limits, factor or None)
    return found


def read_grants(text: str, ledger: Ledger, user: str) -> list[Grant]:
    known = {(each.account, each.partition): each for each in ledger.of_user(user)}
    grants = []
    for account, partition, names, default in _rows(text, 4):
        if association := known.get((account, partition.lower() or None)):
            qos = tuple(filter(None, names.split(",")))
            grants.append(Grant(ledger.lineage(association), qos, default or (qos[0] if len(qos) == 1 else "normal")))
    return sorted(grants, key=lambda each: each.association.account)


def _rows(text: str, columns: int) -> list[list[str]]:
    rows = [cells for line in text.splitlines() if len(cells := line.split("|")) == columns]
    if text.strip() and not rows:
        raise unreadable("sacctmgr printed none of the columns that it was asked for. Check that it is Slurm's own.")
    return rows
