"""The cluster's QOS, budgets, fair shares, reservations and licences, as sacctmgr, sshare and scontrol tell them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from adapters.model.job import ReasonCode
from gateway.demo.batch.job import Request
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import DAY, HOUR, MIB
from gateway.demo.dialect import Answer, Call, RejectionError
from gateway.demo.dialects.slurm import words
from gateway.demo.dialects.slurm.records import options_of

RUNNING_JOBS_A_USER, SUBMITTED_JOBS_A_USER, CPUS_A_USER = 5000, 50_000, 1024


@dataclass(frozen=True, slots=True)
class Qos:
    """Its limits are on each job, by resource. Each has the flag DenyOnLimit, so sbatch refuses what passes them."""

    accounts: tuple[str, ...] | None = None
    """None for all."""
    most: Mapping[str, int] = field(default_factory=dict)
    least: Mapping[str, int] = field(default_factory=dict)
    cpu_minutes: int | None = None


QOS = {
    "normal": Qos(),
    "wide": Qos(("physics", "climate"), least={"node": 2, "cpu": 8}, cpu_minutes=600_000),
    "learning": Qos(("physics", "biology"), most={"gres/gpu": 4, "mem": 262_144}, least={"gres/gpu": 1}),
}
# By account: the user's fair share, and for each resource the hours granted and spent.
_STANDINGS = {
    "physics": (0.42, {"cpu": (2_000_000, 1_310_400), "gres/gpu": (50_000, 12_750)}),
    "chemistry": (0.87, {"cpu": (500_000, 61_200)}),
    "biology": (0.11, {"cpu": (250_000, 243_900), "gres/gpu": (20_000, 18_300)}),
    "climate": (0.65, {}),
}
_LICENSES = {"ansys": (4, 4), "matlab": (50, 17)}
_OVER_A_LIMIT = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


def check_qos(name: str, request: Request) -> None:
    qos = QOS.get(name)
    if qos is None or (qos.accounts and request.account not in qos.accounts):
        raise RejectionError("Invalid qos specification")
    nodes, memory = request.node_count, (request.memory_per_node or 0) // MIB
    asked = {"node": nodes, "cpu": request.cpus, "gres/gpu": request.gpus_per_node * nodes, "mem": memory * nodes}
    if (
        any(asked[resource] > most for resource, most in {"cpu": CPUS_A_USER, **qos.most}.items())
        or any(asked[resource] < least for resource, least in qos.least.items())
        or (qos.cpu_minutes and request.cpus * (request.time_limit or 0) > qos.cpu_minutes * 60)
    ):
        raise RejectionError(_OVER_A_LIMIT)


def qos_of(account: str) -> str:
    return ",".join(sorted(name for name, qos in QOS.items() if qos.accounts is None or account in qos.accounts))


def qos_table(columns: Sequence[str]) -> str:
    shown = {"Flags": "DenyOnLimit", "MaxJobsPU": RUNNING_JOBS_A_USER, "MaxSubmitPU": SUBMITTED_JOBS_A_USER}
    shown["MaxTRESPU"] = f"cpu={CPUS_A_USER}"
    return "".join("|".join(str({"Name": name, **shown}.get(each, "")) for each in columns) + "\n" for name in QOS)


def sshare(call: Call) -> Answer:
    flags = dict.fromkeys(("--noheader -n", "--parsable2 -P", "--Users -U", "--partition -m"), 0)
    options = options_of(call, {**flags, "--format -o": 1, "--users -u": 1})
    user, columns = options.get("--users") or call.site.user, (options.get("--format") or "Account").split(",")
    rows = ({"Account": name, "User": user, "FairShare": f"{_STANDINGS[name][0]:.6f}"} for name in call.site.accounts)
    return Answer("".join("|".join(row.get(each, "") for each in columns) + "\n" for row in rows))


def association_manager(batch: BatchQueue, filters: Sequence[str]) -> str:
    """Every user has every account."""
    asked = dict(each.partition("=")[::2] for each in filters)
    users, lines = list(filter(None, asked.get("users", "").split(","))), ["Current Association Manager state"]

    def association(account: str, user: str, parent: str, budgets: Mapping[str, tuple[int, int]]) -> str:
        minutes = ",".join(f"{name}={granted * 60}({spent * 60})" for name, (granted, spent) in budgets.items())
        is_default = "Yes" if user and account == batch.site.accounts[0] else "No"
        return (
            f"ClusterName={batch.site.name} Account={account} UserName={user} Partition= Priority=0 ID=1 "
            f"ParentAccount={parent} DefAssoc={is_default} GrpTRESMins={minutes or 'cpu=N(0)'} MaxJobs= MaxWallPJ="
        )

    if "assoc" in asked.get("flags", "assoc"):
        lines += ["Association Records", association("root", "", "", {})]
        for account in batch.site.accounts:
            lines.append(association(account, "", "root(1)", _STANDINGS[account][1]))
            lines += [association(account, f"{user}({uid})", "", {}) for uid, user in enumerate(users, 1000)]
    lines.append("QOS Records")
    for number, (name, qos) in enumerate(QOS.items(), 1):
        minutes = {"cpu": qos.cpu_minutes} if qos.cpu_minutes else {}
        lines.append(
            f"QOS={name}({number}) MaxWallPJ= MaxTRESPJ={_listed(qos.most)} MaxTRESMinsPJ={_listed(minutes)} "
            f"MinTRESPJ={_listed(qos.least)} Account Limits=No Accounts User Limits={_user_limits(batch, name, users)}"
        )
    return "\n".join(lines) + "\n"


def _listed(amounts: Mapping[str, int]) -> str:
    return ",".join(f"{name}={amount}" for name, amount in amounts.items())


def _user_limits(batch: BatchQueue, qos: str, users: Sequence[str]) -> str:
    """A made-up job that waits for a limit has its owner at the limit on CPUs."""
    cpus: Counter[str] = Counter()
    for job in batch.jobs.values():
        if job.request.own.get("qos", "normal") == qos:
            for task in job.tasks:
                if task.reason is ReasonCode.LIMIT:
                    cpus[job.request.owner] += CPUS_A_USER
                elif not task.is_waiting and not task.is_finished:
                    cpus[job.request.owner] += task.request.cpus
    held = (
        f" {user}({uid})={{MaxTRESPU=cpu={CPUS_A_USER}({min(cpus[user], CPUS_A_USER)})}}"
        for uid, user in enumerate(users, 1000)
    )
    return "".join(held) or "No Users"


def reservations(batch: BatchQueue) -> dict[str, tuple[float, float, tuple[str, ...], str]]:
    """By name: the start, the end, the nodes and the flags. They always lie ahead, so that they hold up no job."""
    morning, nodes = time.time() // DAY * DAY + 8 * HOUR, tuple(batch.site.nodes)
    return {
        "workshop": (morning + 5 * DAY, morning + 5 * DAY + 4 * HOUR, nodes[:2], "SPEC_NODES"),
        "maintenance": (morning + 21 * DAY, morning + 22 * DAY, nodes, "MAINT,IGNORE_JOBS,SPEC_NODES,ALL_NODES"),
    }


def show_reservations(call: Call) -> str:
    return "".join(
        f"ReservationName={name} StartTime={words.moment(call, start, '')} EndTime={words.moment(call, end, '')} "
        f"Nodes={words.node_list(nodes)} NodeCnt={len(nodes)} Flags={flags} Users=root State=INACTIVE\n"
        for name, (start, end, nodes, flags) in reservations(call.batch).items()
    )


def show_licenses() -> str:
    return "".join(
        f"LicenseName={name} Total={total} Used={used} Free={total - used} Reserved=0 Remote=no\n"
        for name, (total, used) in _LICENSES.items()
    )
