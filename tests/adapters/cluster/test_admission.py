"""A cluster that is kept to some users, and the users whom a portal may name. `a` is kept, and `b` is open."""

import asyncio
import grp
import json
import os
import re
from base64 import urlsafe_b64decode
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest

from adapters.cluster import admission
from adapters.cluster.admission import Standing
from adapters.cluster.commands.unix_users import REFRESH_SECONDS, RETRY_SECONDS, TRUSTED_SECONDS
from adapters.cluster.reads import poller
from adapters.cluster.settings import AccessSettings
from adapters.cluster.subscriptions import following
from adapters.cluster.subscriptions.event_cursor import EventCursor
from adapters.model.problem import ProblemError
from adapters.model.viewer import Scope, Viewer
from schema.execution import named_clusters
from schema.limits import MAX_IDS
from tests.adapters.cluster.directory import Directory
from tests.adapters.cluster.webhooks.hooked import until
from tests.schema.walk import LIMITS, all_answers
from tests.stage import ADMIN, COLLEAGUE, ME, OWNER, job, staged

CAROL = COLLEAGUE
JOBS = "{ jobs { complete sources { cluster { id } } nodes { id } } }"
EVENTS = "subscription($after: String) { jobEvents(after: $after) { kind jobId cursor } }"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    # A busy machine may take longer over a look-up, and the cluster would then be hidden.
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 50)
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


@pytest.mark.parametrize("is_down", [False, True])
async def test_on_every_path_it_is_like_a_cluster_that_does_not_exist(tmp_path, directory, is_down):
    def steady(answers):
        return {name: re.sub(r'"\d{4}-[^"]+Z"|"WzEs[^"]+"|"[0-9a-f-]{36}"', "", text) for name, text in answers.items()}

    directory.put("carol", "guests")
    if is_down:
        directory.fail()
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


async def test_after_a_restart_only_those_whom_it_had_admitted_learn_that_it_is_down(tmp_path, directory):
    former = replace(CAROL, user="fay")
    for user in (ME, "carol", "fay"):
        directory.put(user, "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert [await seen(stage, viewer) for viewer in (CAROL, former)] == ["ab", "ab"]
        assert (await stage.submit(idempotencyKey="k"))["status"] == "ACCEPTED"
        directory.put("fay")
        stage.clock.advance(TRUSTED_SECONDS)
        assert await seen(stage, former) == "b"
        await stage.fleet.clusters["a"].runners.tasks.finish()
    directory.fail()
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        listed = await stage.post(JOBS, CAROL)
        assert (listed["data"]["jobs"]["complete"], listed["data"]["jobs"]["nodes"]) == (False, [{"id": "b:2"}])
        assert codes(listed) == codes(await stage.post('{ job(id: "a:1") { id } }', CAROL)) == ["COMMAND_FAILED"]
        again = await stage.submit(idempotencyKey="k")
        assert (again["status"], again["job"], stage.submit_count) == ("ACCEPTED", None, 1)
        only_b = {"complete": True, "sources": [{"cluster": {"id": "b"}}], "nodes": [{"id": "b:2"}]}
        assert await stage.ask(JOBS, former) == only_b
        directory.recover()
        await becomes(stage, Standing.ADMITTED)
        assert {"id": "a:1"} in (await stage.ask(JOBS, CAROL))["nodes"]


async def test_a_remembered_user_is_not_let_in_when_the_groups_change_during_their_look_up(tmp_path, directory):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert await seen(stage) == "ab"
        directory.put("carol")
        stage.clock.advance(TRUSTED_SECONDS)
        with directory.hung():
            waiting = asyncio.create_task(stage.fleet.clusters["a"].sessions.of(CAROL))
            await asyncio.sleep(0)
            keep(stage, groups=["physics", "guests"])
        with pytest.raises(ProblemError, match="no longer served"):
            await waiting


async def test_one_users_failed_look_up_does_not_hide_the_cluster_from_the_next_member(tmp_path, directory):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        directory.fail()
        assert await seen(stage, OWNER) == "b"
        directory.recover()
        stage.clock.advance(admission.PATIENCE_SECONDS)
        assert await seen(stage) == "ab"


async def test_a_cluster_that_hangs_holds_up_no_request_for_another(tmp_path, directory):
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        with directory.hung():
            for query in (
                '{ job(id: "b:2") { id } }',
                '{ lookupJobs(ids: ["b:2"]) { job { id } } }',
                '{ cluster(id: "b") { id } }',
                '{ jobs(filter: {clusters: ["b"], not: {states: [RUNNING]}}) { totalCount } }',
                '{ submission(idempotencyKey: "k") { status } }',
                "{ viewer { user } }",
                'mutation { holdJobs(ids: ["b:9"]) { results { ok } } }',
                'mutation { submitJobs(inputs: [{cluster: "b", script: "true"}]) { status } }',
            ):
                await stage.ask(query)
            async with aclosing(stage.subscribe('subscription { jobEvents(ids: ["b:2"]) { kind } }')) as results:
                assert (await anext(results))["data"]["jobEvents"] == {"kind": "CURRENT"}
            # Had any of them waited, it would have been until the look-up or the patience had ended.
            assert stage.fleet.clusters["a"].admission.start_look_up(OWNER)


async def test_a_cluster_that_has_hung_for_one_user_is_not_waited_for_by_the_next(tmp_path, directory):
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        await seen(stage, replace(CAROL, user="ghost"))
        with directory.hung():
            assert stage.fleet.clusters["a"].admission.start_look_up(OWNER)
            stage.clock.advance(admission.PATIENCE_SECONDS)
            assert not stage.fleet.clusters["a"].admission.start_look_up(CAROL)


@pytest.mark.parametrize(
    "query",
    [
        '{ job(id: " a:1") { id } }',
        '{ jobs(filter: {clusters: ["b"], or: [{not: {clusters: ["a"]}}]}) { totalCount } }',
        '{ viewer { user } jobs(filter: {clusters: ["a"]}) { totalCount } }',
    ],
)
async def test_a_members_first_request_finds_it_wherever_it_is_named(tmp_path, directory, query):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert codes(await stage.post(query, CAROL)) == []


async def test_a_long_list_is_not_searched_for_clusters_once_for_each_alias(tmp_path, directory):
    fields = " ".join(f"f{at}: lookupJobs(ids: $ids) {{ job {{ id }} }}" for at in range(100))
    query, ids = f"query($ids: [ID!]!) {{ {fields} }}", ["b:2"] * (MAX_IDS + 1)
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        with patch.object(named_clusters, "_named_by", wraps=named_clusters._named_by) as searches:
            assert set(codes(await stage.post(query, CAROL, ids=ids))) == {"LIMIT_EXCEEDED"}
        assert 0 < searches.call_count < 10


async def test_a_download_ends_with_its_viewers_place_in_the_group(tmp_path, directory):
    directory.put(ME, "physics")
    (tmp_path / "result").write_text("said")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        stage.scene.queue = [job(1, "RUNNING", work_dir=str(tmp_path))]
        ticket = (await stage.job(1, 'file(path: "result") { downloadUrl }'))["file"]["downloadUrl"].partition("=")[2]
        grant = await stage.fleet.redeem(ticket)
        download = await stage.fleet.download(OWNER, grant)
        assert download.size == 4
        directory.put(ME)
        stage.clock.advance(REFRESH_SECONDS)
        await stage.fleet.look_up(OWNER)
        await stage.fleet.clusters["a"].runners.tasks.finish()
        assert stage.clock.wall() < grant.expires_at
        assert await stage.fleet.redeem(ticket) is None
        with pytest.raises(ProblemError, match="no longer served"):
            await anext(download.pieces(0, 4))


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


async def test_a_stream_takes_in_a_cluster_once_it_answers_and_tells_its_ends_since_the_cursor(tmp_path, directory):
    directory.put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert await seen(stage) == "ab"
        await stage.fleet.clusters["a"].runners.tasks.finish()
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
        stage.clock.advance(TRUSTED_SECONDS)
        assert await outcome("ada") == []
        await stage.fleet.clusters["a"].runners.tasks.finish()
        assert directory.asked.count("ada") == 1
        directory.fail()
        assert [await outcome(user) for user in ("ada", "newcomer")] == [[], ["COMMAND_FAILED"]]
