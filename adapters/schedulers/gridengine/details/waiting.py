"""A waiting job's dispatch priority (sge_priority(5)), and the limit that holds it back."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from adapters.model.details import Priority, PriorityFactor, ReachedLimit
from adapters.model.job import Job
from adapters.schedulers.common import xml
from adapters.schedulers.common.units import batches
from adapters.schedulers.gridengine.errors import failure
from adapters.schedulers.gridengine.inventory import fetch_settings
from adapters.schedulers.gridengine.queue import IDS_A_COMMAND
from adapters.schedulers.gridengine.values import parse_amount, parse_float, parse_memory
from adapters.schedulers.protocol import Run

# Each factor's normalised value in qstat's list, and its weight in sched_conf(5).
_FACTORS = {
    "urgency": ("JB_nurg", "weight_urgency"),
    "tickets": ("JAT_ntix", "weight_ticket"),
    "priority": ("JB_nppri", "weight_priority"),
}
_IN_QUOTA = re.compile(r"in rule|resource quota")
# qstat's list of all jobs' messages does not name the rule. Only the details of one job do, and only as text.
_RULE = re.compile(r'^job_number: +(\d+)$|exceeds limit "[^"\n]*" in rule "([\w.-]+/[\w.-]+)"$', re.MULTILINE)


async def priorities(run: Run, waiting: Sequence[Job]) -> list[list[Priority]]:
    settings = await fetch_settings(run, "-ssconf") if waiting else {}
    weights = {name: parse_float(settings.get(key)) for name, (_, key) in _FACTORS.items()}
    return await asyncio.to_thread(lambda: [_of_job(job, weights) for job in waiting])


def _of_job(job: Job, weights: Mapping[str, float | None]) -> list[Priority]:
    if job.record is None:
        return []
    total = parse_float(job.record.get("JAT_prio"))
    parts = {name: parse_float(job.record.get(key)) for name, (key, _) in _FACTORS.items()}
    # All are 0 until the scheduler has ranked the job, and for an array that it passed over (8.1.9).
    if total is None or not (total or any(parts.values())):
        return []
    factors = tuple(
        PriorityFactor(name, round(part * weight, 5))
        for name, part in parts.items()
        if part is not None and (weight := weights[name])
    )
    index = job.array_indices.first if job.array_indices else job.array_index or 0
    rank = (-total, job.submitted_at or 0, int(job.number), index)
    return [Priority(queue, rank, factors or None) for queue in job.queues or (None,)]


async def reached_limits(run: Run, jobs: Sequence[Job]) -> dict[str, ReachedLimit]:
    def saying(words: str | re.Pattern[str]) -> list[Job]:
        return [job for job in jobs if job.reason and re.search(words, job.reason.native_text or "")]

    found = await _quotas(run, saying(_IN_QUOTA))
    if of_users := saying("user limitations"):
        most = parse_float((await fetch_settings(run, "-ssconf")).get("maxujobs")) or None
        found |= {job.native_id: ReachedLimit("maxujobs", most) for job in of_users}
    # The message is the same for an array's own `-tc`.
    if of_arrays := saying("max_aj_instances"):
        most = parse_float((await fetch_settings(run, "-sconf")).get("max_aj_instances")) or None
        for job in of_arrays:
            is_own = job.array_max_running is not None and (most is None or job.array_max_running <= most)
            own = ReachedLimit("-tc", job.array_max_running, set_on=f"array {job.number}")
            found[job.native_id] = own if is_own else ReachedLimit("max_aj_instances", most)
    return found


async def _quotas(run: Run, jobs: Sequence[Job]) -> dict[str, ReachedLimit]:
    rules: dict[str, str] = {}
    for batch in batches(dict.fromkeys(job.number for job in jobs), IDS_A_COMMAND):
        reply = await run("qstat", "-j", ",".join(batch))
        if reply.exit_code and "jobs do not exist" not in reply.error_text:
            raise failure("qstat", reply)
        rules |= await asyncio.to_thread(read_rules, reply.text)
    if not rules:
        return {}
    owners = ",".join(sorted({job.owner for job in jobs if job.owner}))
    reply = await run("qquota", "-xml", "-u", owners)
    # Unlike qstat's, its elements have a namespace (8.1.9).
    quotas = next(
        (each for root in xml.parse_if_possible(reply.stdout) for each in root.iter("{*}qquota_result")), None
    )
    if reply.exit_code or quotas is None:
        raise failure("qquota", reply)
    uses: dict[str, list[tuple[list[str], list[Mapping[str, str]]]]] = {}
    for rule in quotas.iter("{*}qquota_rule"):
        users = [each.text or "" for each in rule.iter("{*}users")]
        amounts: list[Mapping[str, str]] = [dict(each.items()) for each in rule.iter("{*}limit")]
        uses.setdefault(rule.get("name", ""), []).append((users, amounts))
    limits = {}
    for job in jobs:
        if (name := rules.get(job.number)) is not None:
            # A rule for `{*}` is printed once for each user, and a shared one once for all.
            own = [amounts for users, amounts in uses.get(name, ()) if users == [job.owner]]
            limits[job.native_id] = _quota(
                name, own or [amounts for users, amounts in uses.get(name, ()) if not _is_one_user(users)]
            )
    return limits


def _is_one_user(users: list[str]) -> bool:
    return len(users) == 1 and not users[0].startswith(("@", "*"))


def _quota(name: str, uses: list[list[Mapping[str, str]]]) -> ReachedLimit:
    """A rule that limits several resources, or each host apart, does not tell which of them is reached."""
    if len(uses) != 1 or len(uses[0]) != 1:
        return ReachedLimit(name, set_on="a resource quota set")
    limit = uses[0][0]
    most, used = (parse_amount(limit.get(key)) or parse_memory(limit.get(key)) for key in ("limit", "value"))
    return ReachedLimit(name, most, used, limit.get("resource"), "a resource quota set")


def read_rules(text: str) -> dict[str, str]:
    """By job number, the first rule that `qstat -j` names for it."""
    rules: dict[str, str] = {}
    number = ""
    for heading, rule in _RULE.findall(text):
        number = heading or number
        if rule:
            rules.setdefault(number, rule)
    return rules
