import asyncio
import json
import os
import random
import re
from pathlib import Path

import pytest
from msgspec import structs

from adapters.model.command import Reply
from adapters.model.inventory import Reservation
from adapters.model.problem import ProblemError
from adapters.model.spec import JobSpec
from adapters.schedulers.common.groups import Groups
from adapters.schedulers.pbs.reservations import read_reservations
from adapters.schedulers.pbsfamily.inventory import read_queues
from adapters.schedulers.pbsfamily.limits import Queues, queues_of_nodes
from adapters.schedulers.registry import SCHEDULERS
from tests.adapters.schedulers.pbsfamily.replay import Answers, adapter, recorded
from tests.stage import ADMIN, STRANGER, staged

SERVER, QUEUES, NODES = ({"pbs": pbs, "torque": torque} for pbs, torque in ((98, 4), (94, 54), (87, 56)))
GIB = 1 << 30


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as stage:
        yield stage


async def targets(kind, user, queues=None):
    scheduler, server = adapter(kind), recorded(kind, SERVER[kind])
    queues = await scheduler.queues(Answers(server, queues or recorded(kind, QUEUES[kind])))
    nodes = await scheduler.compute_nodes(Answers(recorded(kind, NODES[kind])))
    placed = await scheduler.queues_of_nodes(None, queues, nodes)
    nodes = [structs.replace(node, queues=placed[node.name]) for node in nodes]
    found = await scheduler.submit_targets(Answers(Reply(0, b"users\n"), server), user, queues, nodes)
    return {each.queue.name: each for each in found}


async def test_pbs_leaves_out_the_queues_that_refused_the_user_and_has_the_limit_that_refused_a_job():
    alices, bobs = await targets("pbs", "pbsalice"), await targets("pbs", "pbsbob")
    assert list(alices) == ["workq", "short", "paused", "router"]
    assert bobs.keys() - alices.keys() == {"bobonly"}
    assert [name for name, each in alices.items() if each.is_default] == ["workq"]
    short = alices["short"].limits
    assert (short.max_time_seconds, short.default_time_seconds, short.max_cpus) == (3600, 600, 4)
    assert (short.max_running_jobs, bobs["short"].limits.max_running_jobs) == (2, 1)


async def test_pbs_has_the_total_that_its_scheduler_gave_for_a_job_that_can_never_run():
    """The job's comment was `Can Never Run: Insufficient amount of resource: ncpus (R: 999 A: 12 T: 12)`."""
    found = await targets("pbs", "pbsalice")
    for limits in (found["workq"].limits, found["router"].limits):
        assert (limits.max_cpus, limits.max_nodes, limits.max_gpus) == (12, 3, 2)
        assert (limits.max_cpus_per_node, limits.max_memory_per_node_bytes) == (4, 4 * GIB)


async def test_torque_leaves_out_the_queues_that_refused_the_user_and_has_the_limits_that_refused_jobs():
    found = {name: each.limits for name, each in (await targets("torque", "tqalice")).items()}
    assert list(found) == ["short", "tiny", "peruser", "stopped", "batch"]
    assert "private" in await targets("torque", "tqbob")
    assert (found["short"].max_time_seconds, found["batch"].default_time_seconds, found["batch"].max_nodes) == (
        600,
        3600,
        1,
    )
    assert found["tiny"].max_submitted_jobs == found["peruser"].max_submitted_jobs == 1


@pytest.mark.parametrize(
    ("listed", "is_let_in"), [("-pbsbob,+", False), ("-x,+", True), ("+pbsbob@*", True), ("x", False)]
)
async def test_the_first_entry_of_an_access_list_that_matches_decides(listed, is_let_in):
    queues = Reply(0, recorded("pbs", 94).stdout.replace(b"acl_users = pbsbob", f"acl_users = {listed}".encode()))
    assert ("bobonly" in await targets("pbs", "pbsbob", queues)) is is_let_in


@pytest.mark.parametrize(("kind", "name"), [("pbs", "pbsbob"), ("torque", "tqbob")])
async def test_no_field_of_a_queue_or_a_target_has_a_name_from_an_access_list_or_a_users_limit(stage, kind, name):
    found = [
        structs.replace(each, queue=structs.replace(each.queue, cluster="a"))
        for each in (await targets(kind, name)).values()
    ]
    queues = read_queues(kind, recorded(kind, QUEUES[kind]), {})
    assert name in repr(queues)
    assert name not in repr([each.limits for each in found])
    for method, answer in {"queues": queues, "submit_targets": found}.items():
        setattr(SCHEDULERS["slurm"], method, lambda *_, answer=answer: asyncio.sleep(0, answer))

    async def every_field(type_name):
        shape = "kind name ofType { kind name ofType { kind name ofType { kind name } } }"
        listed = await stage.ask(f'{{ __type(name: "{type_name}") {{ fields {{ name type {{ {shape} }} }} }} }}')
        selected = []
        for field in listed["fields"]:
            inner = field["type"]
            while inner["name"] is None:
                inner = inner["ofType"]
            selected += [field["name"], await every_field(inner["name"]) if inner["kind"] == "OBJECT" else ""]
        return f"{{ {' '.join(selected)} }}"

    selection = f"queues {await every_field('Queue')} submitTargets {await every_field('SubmitTarget')}"
    by_name = 'byName: queues { attributes(names: ["acl_users", "max_run"]) { name value } }'
    for viewer in (STRANGER, ADMIN):
        answer = await stage.ask(f'{{ cluster(id: "a") {{ {selection} {by_name} }} }}', viewer)
        assert "acl_user_enable" in repr(answer)
        assert name not in repr(answer)


async def test_torques_nodes_are_no_limit_where_the_server_says_that_it_has_more():
    queues = read_queues("torque", recorded("torque", 54), {})
    nodes = await adapter("torque").compute_nodes(Answers(recorded("torque", 56)))
    nodes = [structs.replace(node, queues=(queues[0].name,)) for node in nodes]
    for server, most in (([], 1), ([("resources_available.nodect", "99")], None)):
        assert Queues("torque", server, queues, nodes).limits(queues[0]).max_nodes == most


async def test_a_queue_with_nodes_of_its_own_runs_only_on_those_and_no_other_queue_does():
    queues = read_queues("pbs", recorded("pbs", 94), {})
    text = recorded("pbs", 87).stdout.replace(b"gpu01\n     Mom", b"gpu01\n     queue = short\n     Mom")
    placed = queues_of_nodes(queues, await adapter("pbs").compute_nodes(Answers(Reply(0, text))))
    assert (placed["gpu01"], placed["cn01"]) == (("short",), ("workq", "closed", "paused", "bobonly", "router"))


def test_a_large_sites_routing_queue_is_as_tight_as_the_loosest_queue_that_the_user_can_reach():
    if "HPCQL_PUBLIC_SAMPLES" not in os.environ:
        pytest.skip("output from other sites (set HPCQL_PUBLIC_SAMPLES)")
    sample = json.loads(Path(os.environ["HPCQL_PUBLIC_SAMPLES"], "pbs/pbspro-2022.1-qstat-Q-f.json").read_text())
    text = ""
    for name, attributes in sample["Queue"].items():
        text += f"Queue: {name}\n"
        for key, value in attributes.items():
            entries = (
                {f"{key}.{inner}": each for inner, each in value.items()} if isinstance(value, dict) else {key: value}
            )
            text += "".join(f"    {each} = {written}\n" for each, written in entries.items())
    site = Queues("pbs", [], read_queues("pbs", Reply(0, text.encode()), {}), [])
    found = {each.queue.name: each.limits for each in site.targets("nobody", Groups("users", "users"))}
    staff = {each.queue.name: each.limits for each in site.targets("acluser12", Groups("users", "users Operations"))}
    assert ("validation" in found, "validation" in staff, "medium" in staff) == (False, True, False)
    assert (found["prod"].max_nodes, found["prod"].max_time_seconds) == (2048, 18 * 3600)


@pytest.mark.parametrize(
    ("kind", "directive", "expected"),
    [
        (
            "pbs",
            "-l select=2:ncpus=4:ngpus=1+1:ncpus=8",
            {"cpus": 16, "cpus_per_node": 8, "gpus": 2, "node_count": None},
        ),
        ("pbs", "-l select=3:mem=1gb -l place=scatter:excl", {"node_count": 3, "memory_bytes": 3 * GIB}),
        (
            "torque",
            "-l nodes=2:ppn=4:gpus=1,walltime=10:00",
            {"cpus": 8, "gpus_per_node": 1, "time_limit_seconds": 600},
        ),
    ],
)
def test_a_request_has_what_the_directives_ask_for(kind, directive, expected):
    request = adapter(kind).job_request(JobSpec(script=f"#PBS -q short {directive}\ntrue"))
    assert {name: getattr(request, name) for name in expected} == expected
    assert (request.queues, request.set_by["input.queue"]) == (("short",), "input.script")


def test_an_option_replaces_its_part_of_the_scripts_request_and_a_native_argument_replaces_both():
    given = {"node_count": 1, "time_limit_seconds": 60, "native_arguments": ("-l", "walltime=120")}
    request = adapter("pbs").job_request(JobSpec(script="#PBS -l select=4:ncpus=8,walltime=9\ntrue", **given))
    assert (request.cpus, request.time_limit_seconds) == (8, 120)
    assert request.set_by == {"input.cpusPerNode": "input.script", "input.timeLimitSeconds": "input.nativeArguments"}


def test_reservations_are_read_as_the_source_of_pbs_rstat_prints_them():
    """No output of it has been recorded: this follows the printf calls of pbs_rstat.c."""
    text = (
        "Resv ID: M7.server\nReserve_Owner = root@server\nreserve_state = RESV_CONFIRMED\n"
        "reserve_start = Tue Jan 01 00:00:00 2030\nreserve_end = Tue Jan 01 01:00:00 2030\n"
        "resv_nodes = (cn01[0]:ncpus=2+cn01[1]:ncpus=2)+(cn02:ncpus=4)\n\n"
        "Resv ID: R8.server\nreserve_state = RESV_UNCONFIRMED\n\n"
    )
    window = {"starts_at": 1893456000, "ends_at": 1893459600}
    expected = Reservation(name="M7", node_names=("cn01", "cn02"), is_maintenance=True, **window)
    assert (read_reservations(Reply(0, text.encode())), read_reservations(Reply(0))) == ([expected], [])
    with pytest.raises(ProblemError):
        read_reservations(Reply(1, b"", recorded("pbs", 424).stderr))


async def test_damaged_queues_give_targets_or_a_problem():
    chance, text = random.Random(1), recorded("pbs", 94).stdout
    for _ in range(150):
        at = chance.randrange(20, len(text))
        damaged = text[:at] + chance.choice([b"", b"[", b"=", b",", b"-", b"9" * 30]) + text[at + chance.randrange(9) :]
        for target in (await targets("pbs", "pbsbob", Reply(0, damaged))).values():
            assert 0 <= (target.limits.max_time_seconds or 0) < 2**31


@pytest.mark.parametrize(
    ("kind", "for_limits", "others"),
    [("pbs", [285, 286, 287], [284, 288]), ("torque", [94, 95, 96, 97, 110], [93, 98])],
)
def test_a_refusal_for_a_limit_is_told_from_others(kind, for_limits, others):
    scheduler = adapter(kind)
    said = {
        number: scheduler.read_submit_reply(recorded(kind, number)).problem.message for number in for_limits + others
    }
    assert [number for number, message in said.items() if re.search(scheduler.limit_refusal, message)] == for_limits
