"""What other viewers are shown of a job, on a scripted scheduler."""

import json
import re
from base64 import urlsafe_b64decode

import pytest

from adapters.model.details import Consumption, FailureClues, ReachedLimit, Step
from adapters.model.job import ReasonCode
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.common.reasons import reason
from tests.schema.walk import LIMITS, PRIVATE, all_answers
from tests.stage import ADMIN, COLLEAGUE, OWNER, STRANGER, job, staged

PUBLIC = "plain-to-see"
CUSTOM = {"command": {"from": {"slurm": "Command"}}, "why": {"from": {"slurm": "Reason"}}}
WHY = reason(ReasonCode.LIMIT, PRIVATE)
PRIVATE_NUMBER = 987654321
IDS = ("1", "2", "2_1", "2_2", "3")


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path, custom=CUSTOM, limits=LIMITS) as running:
        (tmp_path / "out").write_text(PRIVATE)
        fields = {
            "name": PRIVATE,
            "name_is_private": True,
            "account": PUBLIC,
            "stdout_pattern": str(tmp_path / "out"),
            "record": {"Command": PRIVATE, "SubmitLine": PRIVATE, "NeverSeenBefore": PRIVATE, "Account": PUBLIC}
            | {"Name": PRIVATE, "Reason": PRIVATE},
        }
        running.scene.queue = [job(1, "RUNNING", **fields), job("2_{}", indices=range(2, 4), reason=WHY, **fields)]
        running.scene.accounting = [job("2_1", "FAILED", **fields), job(3, "FAILED", **fields)]
        step = Step(native_id="1.0", name=PRIVATE, name_is_private=True, command_line=PRIVATE, exit_code=1)
        details = {
            "script": PRIVATE,
            "steps": [step, Step(native_id="1.1", name=PUBLIC, command_line=PRIVATE)],
            "live_usage": Consumption(PRIVATE_NUMBER, PRIVATE_NUMBER),
            "failure_clues": FailureClues(failed_step=step),
            "reached_limits": ReachedLimit(PRIVATE),
        }
        running.scene.details |= {call: dict.fromkeys(IDS, answer) for call, answer in details.items()}
        yield running


async def test_no_path_shows_more_than_the_viewers_scopes_allow(stage):
    answers = await all_answers(stage, COLLEAGUE, IDS)
    assert [name for name, text in answers.items() if PRIVATE in text or str(PRIVATE_NUMBER) in text] == []
    showing_jobs = {name for name, text in answers.items() if PUBLIC in text}
    assert {"job", "node", "lookupJobs", "jobs", "jobHistory", "jobEvents", "cancelJobs"} <= showing_jobs
    assert re.search(r'_totalCount": [1-9]', answers["jobs"])

    for scopes in (STRANGER.scopes, {Scope.READ, Scope.WRITE}, set()):
        answers = await all_answers(stage, Viewer("v", "carol", frozenset(scopes)), IDS)
        assert [name for name, text in answers.items() if PRIVATE in text or PUBLIC in text] == []
        assert not re.search(r'_totalCount": [1-9]', " ".join(answers.values()))


async def test_read_accounts_shows_on_every_path_what_read_all_does_but_only_of_its_accounts(stage):
    scopes = frozenset({Scope.READ_ACCOUNTS, Scope.WRITE})
    answers = await all_answers(stage, Viewer("v", "carol", scopes, accounts=frozenset({PUBLIC})), IDS)
    assert [name for name, text in answers.items() if PRIVATE in text or str(PRIVATE_NUMBER) in text] == []
    showing_jobs = {name for name, text in answers.items() if PUBLIC in text}
    assert {"job", "node", "lookupJobs", "jobs", "jobHistory", "jobEvents", "cancelJobs"} <= showing_jobs

    other = Viewer("v", "carol", scopes | {Scope.READ_OUTPUT}, accounts=frozenset({"other", f"b:{PUBLIC}"}))
    answers = await all_answers(stage, other, IDS)
    assert [name for name, text in answers.items() if PRIVATE in text or PUBLIC in text] == []
    assert not re.search(r'_totalCount": [1-9]', " ".join(answers.values()))


async def test_read_output_adds_output_and_failure_and_nothing_else(stage):
    # Only jobs that have run, since `jobOutput` would wait for the others.
    viewer = Viewer("v", "carol", COLLEAGUE.scopes | {Scope.READ_OUTPUT})
    answers = await all_answers(stage, viewer, ("1", "2_1", "3"))
    text = " ".join(answers.values())
    showing = re.findall(rf'_(\w+)": "[^"]*{PRIVATE}', text)
    assert (set(showing), len(showing)) == ({"text", "failure"}, text.count(PRIVATE))
    assert str(PRIVATE_NUMBER) not in text


@pytest.mark.parametrize("viewer", [OWNER, ADMIN])
async def test_the_owner_and_an_admin_do_see_it(stage, viewer):
    fields = 'name custom { command } attributes(names: ["SubmitLine"]) { value } output { text }'
    assert json.dumps(await stage.job(1, fields, viewer)).count(PRIVATE) == 4
    details = json.dumps(await stage.job(1, "script steps { name commandLine } liveUsage { cpuSeconds }", viewer))
    assert (details.count(PRIVATE), details.count(str(PRIVATE_NUMBER))) == (4, 1)
    assert PRIVATE in (await stage.job(3, "failure", viewer))["failure"]
    assert PRIVATE in json.dumps(await stage.job("2_2", "waiting { limit { name } }", viewer))


@pytest.mark.parametrize(
    "condition",
    [
        'search: "hush"',
        f'names: ["{PRIVATE}"]',
        'custom: {command: {gte: "h", lte: "i"}}',
        'or: [{search: "hush"}]',
        'not: {not: {names: ["hush-hush"]}}',
        "not: {custom: {command: {isNull: true}}}",
        *(f'native: {{{name}: {{contains: "HUSH"}}}}' for name in ("command", "jobName", "reason")),
        "native: {submitLine: {isNull: false}}",
    ],
)
@pytest.mark.parametrize("root", ["jobs", "jobHistory"])
async def test_a_filter_cannot_match_what_the_viewer_cannot_see(stage, root, condition):
    query = f"{{ {root}(arrays: EXPANDED, filter: {{{condition}}}) {{ totalCount }} }}"
    assert (await stage.ask(query, OWNER))["totalCount"] >= 2
    assert (await stage.ask(query, COLLEAGUE))["totalCount"] == 0


@pytest.mark.parametrize("field", ["native: command", "native: jobName", "native: reason", "custom: command"])
@pytest.mark.parametrize("root", ["jobs", "jobHistory", "tasks"])
async def test_no_cursor_or_key_holds_what_the_viewer_cannot_see(stage, root, field):
    query = f"""{root}(orderBy: {{field: CPUS, then: {{{field}}}}}) {{
        edges {{ cursor }} totals(by: {{{field}}}) {{ keys }} }}"""
    query = f'{{ job(id: "a:2") {{ array {{ {query} }} }} }}' if root == "tasks" else f"{{ {query} }}"
    for viewer, is_shown in ((OWNER, True), (ADMIN, True), (COLLEAGUE, False)):
        page = await stage.ask(query, viewer)
        page = page["array"]["tasks"] if root == "tasks" else page
        assert page["totals"] == [{"keys": [PRIVATE if is_shown else None]}]
        assert {PRIVATE in urlsafe_b64decode(edge["cursor"]).decode() for edge in page["edges"]} == {is_shown}


async def test_a_private_name_does_not_show_in_the_order(stage):
    stage.scene.queue = [job(1, name="m"), job(2, name="a", name_is_private=True), job(3, name="z", owner="carol")]
    assert list(await stage.listed("orderBy: {field: NAME}", viewer=OWNER)) == ["2", "1", "3"]
    assert list(await stage.listed("orderBy: {field: NAME}", viewer=COLLEAGUE)) == ["1", "3", "2"]


@pytest.mark.parametrize(
    ("text", "is_shown"),
    [("Priority", True), ("QOSMaxCpuPerUserLimit", True), ("Priority, as x said", False), ("MaxSecretLimit", False)],
)
async def test_others_get_a_reasons_text_only_if_it_is_a_word_of_our_tables(stage, text, is_shown):
    stage.scene.queue = [job(1, reason=reason(ReasonCode.PRIORITY, text), record={"Reason": text})]
    fields = "reason { nativeText } native { ... on SlurmJob { reason } } attributes { value } custom { why }"
    assert json.dumps(await stage.job(1, fields, OWNER)).count(text) == 4
    assert json.dumps(await stage.job(1, fields, COLLEAGUE)).count(text) == 4 * is_shown
    query = f'{{ jobs(filter: {{custom: {{why: {{in: ["{text}"]}}}}}}) {{ totalCount }} }}'
    assert (await stage.ask(query, COLLEAGUE))["totalCount"] == is_shown
