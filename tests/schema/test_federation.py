"""The schema as a subgraph, on a scripted scheduler."""

import pytest
from graphql import build_ast_schema, parse, print_schema

from adapters.model.viewer import Viewer
from schema.build import build_schema, print_sdl
from schema.errors import MAX_ERRORS, RequestError
from schema.execution.executor import MAX_PENDING
from schema.limits import MAX_IDS, QueryLimits
from schema.service import Service
from tests.adapters.cluster.directory import Directory
from tests.adapters.cluster.test_admission import kept
from tests.stage import COLLEAGUE, DOWN, ME, OWNER, STRANGER, job, staged

CUSTOM = {"command": {"from": {"slurm": "Command"}, "description": "Odd.\ntype Job {\nStill odd."}}


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path, custom=CUSTOM) as running:
        running.scenes["a"].queue = [job(n, name="hush", name_is_private=True) for n in range(1, 301)]
        running.scenes["b"].accounting = [job(7, "FAILED", record={"Command": "run.sh"})]
        yield as_subgraph(running)


def as_subgraph(stage, **limits):
    stage.service = Service(stage.fleet, QueryLimits(**limits), is_subgraph=True)
    return stage


def jobs(*ids):
    return [{"__typename": "Job", "id": each} for each in ids]


def cluster(its_id):
    return {"__typename": "Cluster", "id": its_id}


async def entities(stage, representations, viewer=OWNER, fields="id"):
    """The list, and the errors' codes by their paths below it."""
    query = (
        "query($all: [_Any!]!) { found: _entities(representations: $all) "
        f"{{ ... on Job {{ {fields} }} ... on Cluster {{ id }} }} }}"
    )
    response = await stage.post(query, viewer, all=representations)
    errors = {tuple(each.get("path", ())): each["extensions"]["code"] for each in response.get("errors", [])}
    return response["data"] and response["data"]["found"], errors


def test_only_a_subgraph_has_federations_names():
    plain, subgraph = build_schema(), build_schema(is_subgraph=True)
    assert set(subgraph.type_map) - set(plain.type_map) == {"_Any", "_Entity", "_Service"}
    added = {name: str(field.type) for name, field in subgraph.query_type.fields.items()}
    assert {name: added[name] for name in added.keys() - plain.query_type.fields} == {
        "_service": "_Service!",
        "_entities": "[_Entity]!",
    }


async def test_the_sdl_is_the_sites_schema_with_directives_on_its_types(stage):
    sdl = (await stage.ask("{ _service { sdl } }", Viewer("composer", None, frozenset())))["sdl"]
    custom = stage.fleet.custom_settings
    assert print_schema(build_ast_schema(parse(sdl), assume_valid_sdl=True)) + "\n" == print_sdl(custom)
    types = [each for each in parse(sdl).definitions if each.kind == "object_type_definition"]
    marks = {each.name.value: [mark.name.value for mark in each.directives or ()] for each in types}
    assert {name: its for name, its in marks.items() if its != ["shareable"]} == {
        **{root: [] for root in ("Query", "Mutation", "Subscription")},
        **{entity: ["key", "shareable"] for entity in ("Job", "Cluster")},
    }


async def test_entities_keep_their_order_and_what_is_not_found_is_null_with_no_error(stage):
    given = [*jobs("b:7", "a:2", "a:999"), cluster("b"), cluster("c"), *jobs("a:2", "c:1"), cluster("a")]
    found, errors = await entities(stage, given)
    assert [each and each["id"] for each in found] == ["b:7", "a:2", None, "b", None, "a:2", None, "a"]
    assert errors == {}
    assert await entities(stage, []) == ([], {})


async def test_each_cluster_is_asked_once(stage):
    found, _ = await entities(stage, jobs(*(f"{name}:{n}" for n in range(1, 51) for name in "ab")))
    assert sum(map(bool, found)) == 51
    assert [scene.calls["find"] + scene.calls["list"] for scene in stage.scenes.values()] == [1, 1]


async def test_an_entity_has_custom_fields_and_those_that_need_a_read(stage):
    stage.scenes["b"].details["script"] = {"7": "true"}
    found, errors = await entities(stage, jobs("b:7"), fields="__typename custom { command } script")
    assert (found, errors) == ([{"__typename": "Job", "custom": {"command": "run.sh"}, "script": "true"}], {})


async def test_a_sites_function_is_called_once_for_all_the_entities(tmp_path):
    (tmp_path / "federated_site.py").write_text("def batch(jobs, viewer): return [len(jobs)] * len(jobs)")
    custom = {"batch": {"type": "Int", "function": "federated_site:batch", "python_path": str(tmp_path)}}
    numbers = range(1, MAX_PENDING + 100)
    async with staged(tmp_path, custom=custom) as stage:
        stage.scene.queue = [job(n) for n in numbers]
        given = [*jobs(*(f"a:{n}" for n in numbers), "b:1"), cluster("a")]
        found, errors = await entities(as_subgraph(stage), given, fields="custom { batch }")
    assert (found, errors) == ([*({"custom": {"batch": len(numbers)}} for _ in numbers), None, {"id": "a"}], {})


async def test_a_viewer_sees_of_an_entity_what_job_would_show(stage):
    seen = [await entities(stage, jobs("a:1"), viewer, "id name") for viewer in (OWNER, COLLEAGUE, STRANGER)]
    assert seen == [([{"id": "a:1", "name": "hush"}], {}), ([{"id": "a:1", "name": None}], {}), ([None], {})]
    nobody = Viewer("nobody", "carol", frozenset())
    assert await entities(stage, [cluster("a")], nobody) == (None, {("found",): "FORBIDDEN"})


async def test_a_cluster_that_is_kept_to_others_is_like_one_that_does_not_exist(tmp_path):
    given = [cluster("a"), cluster("z"), *jobs("a:1", "z:1", "a:odd id", "b:2")]
    async with kept(tmp_path, None, users=[ME]) as stage:
        assert await entities(as_subgraph(stage), given, COLLEAGUE) == ([*[None] * 5, {"id": "b:2"}], {})

    directory = Directory(tmp_path)
    directory.fail()
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        assert await entities(as_subgraph(stage), given, COLLEAGUE) == ([*[None] * 5, {"id": "b:2"}], {})


async def test_a_member_of_a_kept_clusters_group_gets_its_entities(tmp_path):
    (directory := Directory(tmp_path)).put("carol", "physics")
    async with kept(tmp_path, directory, groups=["physics"]) as stage:
        await stage.fleet.clusters["a"].admission.require(COLLEAGUE)
        found = await entities(as_subgraph(stage), [cluster("a"), *jobs("a:1")], COLLEAGUE)
    assert found == ([{"id": "a"}, {"id": "a:1"}], {})


async def test_every_job_of_a_cluster_that_is_down_has_its_own_error_and_the_others_come(stage):
    stage.scenes["a"].queue = DOWN
    lost = range(MAX_ERRORS + 50)
    found, errors = await entities(stage, [*jobs(*(f"a:{n + 1}" for n in lost), "b:7"), cluster("a")])
    assert found == [*(None for _ in lost), {"id": "b:7"}, {"id": "a"}]
    assert errors == {("found", at): "SCHEDULER_UNAVAILABLE" for at in lost}


async def test_a_bad_representation_spoils_no_other(stage):
    bad = [
        *("a:1", 1, [], {}, {"id": "a:1"}, {"__typename": "Job"}, {"__typename": ["Job"], "id": "a:1"}),
        {"__typename": "Queue", "id": "a"},
        *jobs(1, None, {"a": 1}, "", "1", "a:", "a:1; true", "a:\0"),
    ]
    found, errors = await entities(stage, [*bad, {**jobs("a:1")[0], "more": 1}])
    assert found == [*(None for _ in bad), {"id": "a:1"}]
    assert errors == {("found", at): "BAD_INPUT" for at in range(len(bad))}


async def test_an_entity_is_the_schedulers_job_whatever_its_representation_spells_or_claims(stage):
    claim = {**jobs("a:1")[0], "owner": STRANGER.user, "name": {"any": ["thing"]}}
    given = [*jobs("a:1", "a:01", " a:1 "), claim]
    assert await entities(stage, given, fields="id owner") == ([{"id": "a:1", "owner": ME}] * 4, {})
    assert await entities(stage, given, STRANGER) == ([None] * 4, {})


async def test_a_variable_in_a_representation_costs_the_budget_each_time(stage):
    query = "query($big: _Any) { _entities(representations: [%s]) { __typename } }"
    once, often = [
        await as_subgraph(stage, max_values=10_000).post(query % ("{a: $big}" * times), big=[0] * 1000)
        for times in (1, 3)
    ]
    assert [each["errors"][0]["extensions"]["code"] for each in (once, often)] == ["BAD_INPUT", "LIMIT_EXCEEDED"]


async def test_representations_may_be_written_in_the_query(stage):
    query = 'query($id: ID) { _entities(representations: [{__typename: "Job", id: $id}]) { ... on Node { id } } }'
    assert await stage.ask(query, id="a:1") == [{"id": "a:1"}]


async def test_entities_are_within_the_requests_limits_and_ask_nothing_past_them(stage):
    assert await entities(stage, jobs("a:1") * (MAX_IDS + 1)) == (None, {("found",): "LIMIT_EXCEEDED"})
    for given in (jobs("a:1") * 4, [cluster("a")] * 4):
        assert await entities(as_subgraph(stage, max_rows=3), given) == (None, {(): "LIMIT_EXCEEDED"})
    assert await entities(as_subgraph(stage, max_values=1000), [0] * 50) == (None, {(): "LIMIT_EXCEEDED"})
    assert not stage.scene.calls


async def test_a_gateway_that_is_no_subgraph_refuses_both_queries(tmp_path):
    async with staged(tmp_path) as stage:
        for query in ("{ _service { sdl } }", "{ _entities(representations: []) { __typename } }"):
            with pytest.raises(RequestError, match="Cannot query field"):
                await stage.post(query)
