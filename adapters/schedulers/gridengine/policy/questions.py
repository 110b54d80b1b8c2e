"""The commands that answer each question about projects, limits, reservations and licences."""

import asyncio
import re
from collections.abc import Sequence

from adapters.model.inventory import Account, ComputeNode, License, Queue, Reservation
from adapters.model.limits import Limits, SubmitTarget
from adapters.schedulers.common import xml
from adapters.schedulers.common.groups import groups_of
from adapters.schedulers.common.units import batches
from adapters.schedulers.gridengine import inventory
from adapters.schedulers.gridengine.errors import failure, is_unavailable
from adapters.schedulers.gridengine.inventory import Settings, fetch_objects, fetch_settings, names_in, qconf
from adapters.schedulers.gridengine.options import GridEngineOptions
from adapters.schedulers.gridengine.policy import access
from adapters.schedulers.gridengine.policy.quotas import read_quota_sets
from adapters.schedulers.gridengine.policy.targets import Offer, Submitter
from adapters.schedulers.gridengine.values import cluster_queue, parse_count, parse_float, parse_time
from adapters.schedulers.protocol import Run

_NO_QUEUE = re.compile("no queues remaining|has no permissions")


async def queue_limits(
    run: Run, options: GridEngineOptions, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
) -> dict[str, Limits]:
    offer = Offer(options, await _settings(run), nodes)
    return await asyncio.to_thread(lambda: {queue.name: offer.limits(queue) for queue in queues})


async def submit_targets(
    run: Run, options: GridEngineOptions, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
) -> list[SubmitTarget]:
    # Only the primary group counts in an access list, unless the site has changed that.
    who = {user, f"@{(await groups_of(run, user)).primary}"}
    settings, sets = await _settings(run), read_quota_sets(await qconf(run, "-srqs"))
    projects = await _projects(run) if options.account_is_project else {}
    # The cluster's own lists work as a project's do.
    cluster = {"acl": settings.get("user_lists", ""), "xacl": settings.get("xuser_lists", "")}
    named = access.lists_named_by([*projects.values(), cluster]).union(*(each.access_lists for each in sets))
    member_of = access.lists_with(who, await fetch_objects(run, "-su", sorted(named), "name"))
    if not access.admits(cluster, member_of):
        return []
    default = await default_project(run, user) or None
    choices: list[str | None] = [name for name, each in projects.items() if access.admits(each, member_of)]
    if default not in choices and (default or settings.get("enforce_project", "").lower() != "true"):
        choices.insert(0, default)
    submitter = Submitter(user, await _queues_open_to(run, user), member_of, choices, default)
    return await asyncio.to_thread(Offer(options, settings, nodes).targets, submitter, queues, sets)


async def accounts(run: Run, user: str) -> list[Account]:
    projects = await _projects(run)
    lists = await fetch_objects(run, "-su", sorted(access.lists_named_by(projects.values())), "name")
    # Only the primary group counts, unless the site has changed that.
    group = (await run("id", "-gn", "--", user)).text.strip() if lists else ""
    member_of = access.lists_with({user, f"@{group}"}, lists)
    return [Account(name) for name, each in projects.items() if access.admits(each, member_of)]


async def _projects(run: Run) -> dict[str, Settings]:
    reply = await run("qconf", "-sprjl")
    if reply.exit_code and "no project list defined" not in reply.error_text:
        raise failure("qconf", reply)
    return await fetch_objects(run, "-sprj", reply.text.split(), "name")


async def default_project(run: Run, user: str) -> str | None:
    """Empty if the user has none. None for one whom Grid Engine does not know yet."""
    known = (await fetch_objects(run, "-suser", [user], "name")).get(user)
    return None if known is None else "".join(names_in(known.get("default_project")))


async def reservations(run: Run) -> list[Reservation]:
    listed = inventory.document("qrstat", await run("qrstat", "-xml", "-u", "*"), "qrstat")
    found: list[xml.Element] = []
    for batch in batches(filter(None, (each.findtext("id") for each in listed.iterfind("ar_summary")))):
        found += inventory.document("qrstat", await run("qrstat", "-xml", "-ar", ",".join(batch)), "qrstat")
    return [_reservation(each) for each in found if each.tag == "ar_summary"]


async def licenses(run: Run) -> list[License]:
    """Sites keep licences as consumables of the whole cluster, and nothing tells them from other such counts."""
    settings = (await fetch_objects(run, "-se", ["global"], "hostname")).get("global", {})
    offered = dict(each.partition("=")[::2] for each in names_in(settings.get("complex_values")))
    totals = {
        name: total for name, text in offered.items() if name != "slots" and (total := parse_count(text)) is not None
    }
    if not totals:
        return []
    reply = await run("qhost", "-xml", "-F", ",".join(totals))
    hosts = await asyncio.to_thread(inventory.document, "qhost", reply, "qhost")
    values = hosts.iterfind("host[@name='global']/resourcevalue[@dominance='gc']")
    left = {each.get("name", ""): parse_float(each.text) for each in values}
    return [
        License(name, total, total - round(free))
        for name, total in totals.items()
        if (free := left.get(name)) is not None
    ]


def _reservation(summary: xml.Element) -> Reservation:
    instances = [each.get("queue_instance", "") for each in summary.iter("granted_slots")]
    return Reservation(
        # qsub takes the number, and not the name.
        name=summary.findtext("id", ""),
        starts_at=parse_time(summary.findtext("start_time")),
        ends_at=parse_time(summary.findtext("end_time")),
        node_names=tuple(dict.fromkeys(each.partition("@")[2] for each in instances)) or None,
    )


async def _settings(run: Run) -> Settings:
    return await fetch_settings(run, "-sconf") | await fetch_settings(run, "-ssconf")


async def _queues_open_to(run: Run, user: str) -> set[str]:
    reply = await run("qselect", "-U", user)
    if reply.exit_code and (is_unavailable(reply.error_text) or not _NO_QUEUE.search(reply.error_text)):
        raise failure("qselect", reply)
    return set(map(cluster_queue, reply.text.split()))
