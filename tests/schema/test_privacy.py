"""Walks the schema, so that a field added later is tried too."""

import json
from contextlib import aclosing

import pytest
from graphql import get_named_type, is_abstract_type, is_leaf_type, is_required_argument

from adapters.model.viewer import Scope, Viewer
from tests.stage import ADMIN, COLLEAGUE, OWNER, STRANGER, job, staged

PRIVATE, PUBLIC = "hush-hush", "plain-to-see"
CUSTOM = {"command": {"from": {"slurm": "Command"}}}
IDS = '["a:1", "a:2", "a:2_1", "a:2_2", "a:3"]'
ARGUMENTS = {
    "id": ['"a:1"', '"a:2"', '"a:2_1"', '"a:3"', '"a"'],
    "ids": [IDS],
    "by": ["OWNER", "ACCOUNT", "QUEUE"],
    "idempotencyKey": ['"k"'],
    "input": ['{cluster: "a", script: "true", idempotencyKey: "k", dependencies: [{job: "a:1"}]}'],
    "inputs": ['[{cluster: "a", script: "true"}]'],
    "signal": ['"USR1"'],
    "changes": ['{name: "x"}'],
}
"""A value for every required argument. A new one fails the walk until it has its own."""


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path, custom=CUSTOM, limits={"max_aliases": 5000, "max_tokens": 100_000}) as running:
        (tmp_path / "out").write_text(PRIVATE)
        fields = {
            "name": PRIVATE,
            "name_is_private": True,
            "account": PUBLIC,
            "stdout_pattern": str(tmp_path / "out"),
            "record": {"Command": PRIVATE, "SubmitLine": PRIVATE, "NeverSeenBefore": PRIVATE, "Account": PUBLIC},
        }
        running.scene.queue = [job(1, "RUNNING", **fields), job("2_{}", indices=range(2, 4), **fields)]
        running.scene.accounting = [job("2_1", "FAILED", **fields), job(3, "FAILED", **fields)]
        yield running


def calls(name, field):
    required = [each for each, argument in field.args.items() if is_required_argument(argument)]
    spellings = [""]
    for each in required:
        spellings = [f"{before} {each}: {value}" for before in spellings for value in ARGUMENTS[each]]
    if "arrays" in field.args:
        spellings += [f"{before} arrays: EXPANDED" for before in spellings]
    return [f"{name}({given})" if given else name for given in spellings]


def everything(schema, kind, above=()):
    """Every field below a type. A type is entered twice on one path, to reach a job's parent and tasks."""
    if is_leaf_type(kind):
        return ""
    if is_abstract_type(kind):
        members = schema.get_possible_types(kind)
        return "{" + " ".join(f"... on {each.name} {everything(schema, each, above)}" for each in members) + "}"
    entries = ["__typename"]
    for name, field in kind.fields.items():
        inner = get_named_type(field.type)
        if above.count(inner) + (inner is kind) < 2 and not (name == "edges" and kind in above):
            for at, call in enumerate(calls(name, field)):
                alias = f"{name}{at}: " if at else ""
                entries.append(f"{alias}{call} {everything(schema, inner, (*above, kind))}")
    return "{" + " ".join(entries) + "}"


async def all_answers(stage, viewer):
    schema, answers = stage.service.schema, {}
    for operation in ("query", "mutation", "subscription"):
        for name, field in getattr(schema, f"{operation}_type").fields.items():
            for call in calls(name, field):
                text = f"{operation} {{ {call} {everything(schema, get_named_type(field.type))} }}"
                if operation != "subscription":
                    answers[call] = json.dumps(await stage.post(text, viewer))
                    continue
                answers[call] = ""
                async with aclosing(stage.subscribe(text, viewer)) as results:
                    async for result in results:
                        answers[call] += json.dumps(result)
                        if "SYNCED" in answers[call] or name == "jobOutput":
                            break
    return answers


async def test_read_all_sees_nothing_private_on_any_path(stage):
    answers = await all_answers(stage, COLLEAGUE)
    assert [call for call, text in answers.items() if PRIVATE in text] == []
    assert {"jobs", "jobHistory", "jobEvents", f"cancelJobs( ids: {IDS})"} <= {
        call for call, text in answers.items() if PUBLIC in text
    }


@pytest.mark.parametrize("scopes", [STRANGER.scopes, {Scope.WRITE}, set()])
async def test_without_read_all_nothing_of_anothers_job_is_seen_or_counted(stage, scopes):
    answers = await all_answers(stage, Viewer("v", "carol", frozenset(scopes)))
    assert [call for call, text in answers.items() if PRIVATE in text or PUBLIC in text] == []
    assert not any(f'"totalCount": {count}' in text for text in answers.values() for count in range(1, 10))


@pytest.mark.parametrize("viewer", [OWNER, ADMIN])
async def test_the_owner_and_an_admin_do_see_it(stage, viewer):
    fields = 'name custom { command } attributes(names: ["SubmitLine"]) { value } output { text }'
    assert json.dumps(await stage.job(1, fields, viewer)).count(PRIVATE) == 4


@pytest.mark.parametrize(
    "condition", ['search: "hush"', f'names: ["{PRIVATE}"]', 'custom: {command: {gte: "h", lte: "i"}}']
)
@pytest.mark.parametrize("root", ["jobs", "jobHistory"])
async def test_a_filter_cannot_match_what_the_viewer_cannot_see(stage, root, condition):
    query = f"{{ {root}(arrays: EXPANDED, filter: {{{condition}}}) {{ totalCount }} }}"
    assert (await stage.ask(query, OWNER))["totalCount"] >= 2
    assert (await stage.ask(query, COLLEAGUE))["totalCount"] == 0


async def test_a_private_name_does_not_show_in_the_order(stage):
    stage.scene.queue = [job(1, name="m"), job(2, name="a", name_is_private=True), job(3, name="z", owner="carol")]
    assert list(await stage.listed("orderBy: {field: NAME}", viewer=OWNER)) == ["2", "1", "3"]
    assert list(await stage.listed("orderBy: {field: NAME}", viewer=COLLEAGUE)) == ["1", "3", "2"]
