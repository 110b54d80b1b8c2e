"""A cluster that is kept to some users, and the users whom a portal may name. `a` is kept, and `b` is open."""

import asyncio
import grp
import json
import os
import re
from base64 import urlsafe_b64decode
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import pytest

from adapters.cluster.admission import Standing
from adapters.cluster.commands.unix_users import REFRESH_SECONDS, RETRY_SECONDS, TRUSTED_SECONDS
from adapters.cluster.reads import poller
from adapters.cluster.settings import AccessSettings
from adapters.cluster.subscriptions import following
from adapters.cluster.subscriptions.event_cursor import EventCursor
from adapters.model.viewer import Scope, Viewer
from tests.adapters.cluster.directory import Directory
from tests.adapters.cluster.webhooks.hooked import until
from tests.schema.walk import LIMITS, all_answers
from tests.stage import ADMIN, COLLEAGUE, ME, OWNER, job, staged

CAROL = COLLEAGUE
JOBS = "{ jobs { complete sources { cluster { id } } nodes { id } } }"
EVENTS = "subscription($after: String) { jobEvents(after: $after) { kind jobId cursor } }"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(following, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(poller, "SHORTEST_POLL_SECONDS", 0.02)


@pytest.fixture
def directory(tmp_path):
    return Directory(tmp_path)


def keep(stage, **access):
    cluster = stage.fleet.clusters["a"]
    cluster.access.update(cluster.settings.model_copy(update={"access": AccessSettings(**access)}))


@asynccontextmanager
async def kept(home, directory, **access):
    async with staged(home, env=directory.env if directory else {}, limits=LIMITS) as stage:
        keep(stage, **access)
        stage.scenes["a"].queue, stage.scenes["b"].queue = [job(1)], [job(2)]
        yield stage


async def seen(stage, viewer=CAROL):
    return "".join(each["id"] for each in (await stage.post("{ clusters { id } }", viewer))["data"]["clusters"])


async def becomes(stage, standing, viewer=CAROL):
    async def has_come():
        stage.clock.advance(RETRY_SECONDS)
        await stage.fleet.look_up(viewer)
        return stage.fleet.clusters["a"].admission.standing(viewer) is standing

    await until(has_come)


def codes(response):
    return [each["extensions"]["code"] for each in response.get("errors", ())]


async def test_who_is_admitted(tmp_path, directory):
    directory.put("ada", "physics")
    directory.put("ben", "physics", "guests")
    directory.put("cy", "domain users")
    directory.put("ADA", "physics", name="ada")
    cases = [
        ({"users": ["ada", "ghost"]}, {"ada", "ghost"}),
        ({"groups": ["physics"]}, {"ada", "ben"}),
        ({"groups": ["users"]}, set()),
        ({"groups": ["domain users", "misspelt"], "users": ["ada"]}, {"ada", "cy"}),
        ({"groups": ["physics"], "blocked_groups": ["guests"]}, {"ada"}),
        ({"users": ["ben", "cy"], "blocked_groups": ["guests"]}, {"cy"}),
        ({"groups": ["physics"], "blocked_users": ["ada"]}, {"ben"}),
        ({"blocked_groups": ["guests"]}, {"ada", "cy", None}),
        ({"blocked_groups": ["misspelt"]}, {None}),
        ({"groups": []}, set()),
    ]
    async with kept(tmp_path, directory) as stage:
        for access, admitted in cases:
            keep(stage, **access)
            for user in ("ada", "ben", "cy", "ADA", "ghost", None):
                viewer = replace(CAROL, user=user)
                assert await seen(stage, viewer) == ("ab" if user in admitted else "b"), (access, user)
            assert await seen(stage, ADMIN) == "ab"


async def test_the_real_id_and_getent_are_understood(tmp_path):
    own, other = (
        grp.getgrgid(os.getgid()).gr_name,
        next(g for g in grp.getgrall() if not g.gr_mem and g.gr_gid != os.getgid()),
    )
    async with kept(tmp_path, None, groups=[own], blocked_groups=[other.gr_name]) as stage:
        assert await seen(stage, OWNER) == "ab"
        assert await stage.ask("{ clusters { id } }", replace(CAROL, user="no-such-user")) == [{"id": "b"}]
        keep(stage, blocked_groups=[str(os.getgid())])
        assert await stage.ask("{ clusters { id } }", OWNER) == [{"id": "b"}]


async def test_on_every_path_it_is_like_a_cluster_that_does_not_exist(tmp_path, directory):
    def steady(answers):
        return {name: re.sub(r'"\d{4}-[^"]+Z"|"WzEs[^"]+"|"[0-9a-f-]{36}"', "", text) for name, text in answers.items()}

    directory.put("carol", "guests")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        stage.scenes["a"].accounting, stage.scenes["b"].queue = [job(3, "FAILED")], []
        hidden = await all_answers(stage, CAROL, ["1", "3"])
        assert not stage.scenes["a"].calls
    (home := tmp_path / "other").mkdir()
    async with staged(home, limits=LIMITS) as stage:
        await stage.fleet.clusters.pop("a").close()
        absent = await all_answers(stage, CAROL, ["1", "3"])
    assert steady(hidden) == steady(absent)
    assert "The clusters are: b." in hidden["job"]


@pytest.mark.parametrize("wanted", ['clusters: ["a"]', 'not: {clusters: ["a"]}'])
async def test_a_filter_cannot_name_it(tmp_path, directory, wanted):
    async with kept(tmp_path, directory, users=[ME]) as stage:
        (error,) = (await stage.post(f"{{ jobs(filter: {{{wanted}}}) {{ totalCount }} }}", CAROL))["errors"]
        assert error["message"].endswith("names no cluster. The clusters are: b.")
        assert (await stage.ask(f"{{ jobs(filter: {{{wanted}}}) {{ totalCount }} }}", OWNER))["totalCount"] == 1


async def test_no_cursor_names_it(tmp_path, directory):
    async with kept(tmp_path, directory, users=[ME]) as stage:
        await stage.ask("{ jobHistory { totalCount } }", OWNER)
        for viewer, names in ((OWNER, {"a", "b"}), (CAROL, {"b"})):
            for query in (EVENTS, 'subscription { jobEvents(ids: ["b:2"]) { cursor } }'):
                async with aclosing(stage.subscribe(query, viewer)) as results:
                    cursor = (await anext(results))["data"]["jobEvents"]["cursor"]
                assert set(json.loads(urlsafe_b64decode(cursor))[2]) == names


async def test_many_requests_cost_one_look_up_and_names_alone_cost_none(tmp_path, directory):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"], users=[ME]) as stage:
        await asyncio.gather(*(stage.ask(JOBS, viewer) for viewer in [CAROL, OWNER, ADMIN] * 10))
        assert directory.asked == ["carol"]


async def test_a_cluster_that_has_never_answered_is_left_out_with_an_error_that_does_not_name_it(tmp_path, directory):
    directory.put("carol", "physics")
    directory.fail()
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        listed = await stage.post(JOBS, CAROL)
        only_b = {"sources": [{"cluster": {"id": "b"}}], "nodes": [{"id": "b:2"}]}
        assert (listed["data"]["jobs"], codes(listed)) == ({"complete": False, **only_b}, ["CLUSTER_UNREACHABLE"])
        assert not (await stage.ask("{ jobHistory(partial: true) { complete } }", CAROL))["complete"]
        assert (await stage.ask('{ jobs(filter: {clusters: ["b"]}) { complete } }', CAROL))["complete"]
        assert codes(await stage.post("{ clusters { id } }", CAROL)) == ["CLUSTER_UNREACHABLE"]
        for query in ('{ job(id: "%s:1") { id } }', '{ cluster(id: "%s") { id } }'):
            real, made_up = [await stage.post(query % name, CAROL) for name in "az"]
            assert (real, codes(real)) == (made_up, ["CLUSTER_UNREACHABLE"])
        directory.recover()
        await becomes(stage, Standing.ADMITTED)
        assert len((await stage.ask(JOBS, CAROL))["nodes"]) == 2


async def test_an_old_yes_shows_a_member_the_clusters_failure_and_none_of_its_jobs(tmp_path, directory):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert await stage.job(1, "id", CAROL) == {"id": "a:1"}
        directory.fail()
        stage.clock.advance(TRUSTED_SECONDS)
        listed = await stage.post(JOBS, CAROL)
        assert listed["data"]["jobs"]["nodes"] == [{"id": "b:2"}]
        assert [each["message"][:2] for each in listed["errors"]] == ["a:"]
        for query in ('{ job(id: "a:1") { id } }', '{ cluster(id: "a") { queues { name } } }'):
            assert codes(await stage.post(query, CAROL)) == ["COMMAND_FAILED"]


async def test_whoever_leaves_the_group_loses_the_cluster_its_streams_and_their_submissions_job(tmp_path, directory):
    directory.put(ME, "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert (await stage.submit(idempotencyKey="k"))["job"]["id"] == "a:101"
        to_all = "subscription { jobEvents { kind source { problem { code } } } }"
        to_a = 'subscription { jobEvents(filter: {clusters: ["a"]}) { kind } }'
        async with aclosing(stage.subscribe(to_all)) as of_all, aclosing(stage.subscribe(to_a)) as of_a:
            for results in (of_all, of_a):
                while (await anext(results))["data"]["jobEvents"]["kind"] != "SYNCED":
                    pass
            directory.put(ME)
            stage.clock.advance(REFRESH_SECONDS)
            assert codes([each async for each in of_a][-1]) == ["NOT_FOUND"]
            while (await anext(of_all))["data"]["jobEvents"]["source"] != {"problem": {"code": "NOT_FOUND"}}:
                pass
        assert await seen(stage, OWNER) == "b"
        assert await stage.ask('{ submission(idempotencyKey: "k") { status job { id } } }') == {
            "status": "ACCEPTED",
            "job": None,
        }


async def test_a_stream_tells_of_no_job_on_an_old_yes(tmp_path, directory):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        async with aclosing(stage.subscribe("subscription { jobEvents { kind jobId } }", CAROL)) as results:
            while (await anext(results))["data"]["jobEvents"]["kind"] != "SYNCED":
                pass
            directory.fail()
            stage.clock.advance(TRUSTED_SECONDS)
            stage.scene.queue = [job(1, "RUNNING")]
            rest = [each async for each in results]
        assert "a:1" not in json.dumps(rest)
        assert codes(rest[-1]) == ["COMMAND_FAILED"]


async def test_a_stream_that_lacks_an_undecided_cluster_keeps_its_place_there_and_takes_it_in_when_admitted(
    tmp_path, directory
):
    directory.put("carol", "physics")
    directory.fail()
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        began = int(stage.clock.wall()) - 2000
        stage.scene.accounting = [job(3, "FAILED", finished_at=float(began + 1500))]
        async with aclosing(stage.subscribe(EVENTS, CAROL, after=EventCursor(began, {}).encode())) as results:
            while (event := (await anext(results))["data"]["jobEvents"])["kind"] != "SYNCED":
                pass
            directory.recover()
            await becomes(stage, Standing.ADMITTED)
            while (await anext(results))["data"]["jobEvents"]["jobId"] != "a:3":
                pass
        async with aclosing(stage.subscribe(EVENTS, CAROL, after=event["cursor"])) as results:
            assert (await anext(results))["data"]["jobEvents"]["jobId"] == "a:3"


async def test_a_portal_cannot_name_a_user_with_a_low_uid_or_another_spelling_of_a_system_user(tmp_path, directory):
    directory.put("backup", uid=34)
    directory.put("Boss", uid=1200, name="root")
    directory.put("ada")
    portal = Viewer("token:portal", None, frozenset({Scope.ACT_FOR, Scope.READ_ALL}))
    async with staged(tmp_path, env=directory.env) as stage:
        stage.scene.queue = [job(1)]

        async def outcome(user):
            return codes(await stage.post('{ job(id: "a:1") { id } }', replace(CAROL, user=user, portal=portal)))

        assert [await outcome(user) for user in ("backup", "Boss", "ada", "ghost")] == [["FORBIDDEN"]] * 2 + [[]] * 2
        directory.fail()
        stage.clock.advance(TRUSTED_SECONDS)
        assert [await outcome(user) for user in ("ada", "newcomer")] == [[], ["COMMAND_FAILED"]]
