import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from pydantic import ValidationError

from adapters.cluster.details.site_functions import VIEWERS_CALLS_AT_ONCE
from adapters.cluster.settings import CustomFieldSettings
from adapters.model.viewer import Scope, Viewer
from schema.build import build_schema
from tests.serving import ROOT
from tests.stage import ADMIN, COLLEAGUE, OWNER, STRANGER, job, staged

PAGE = "{ jobs(first: 5000) { nodes { nativeId custom { grant } } } }"
SECRET = "hunter2-of-the-database"


@asynccontextmanager
async def site(tmp_path, function, jobs=3, **more):
    """Gives the stage. Its `calls` are the arguments of each call."""
    calls = []

    def recorded(jobs, viewer):
        calls.append((jobs, viewer))
        return function(jobs, viewer)

    with patch.dict(sys.modules, {"a_site": SimpleNamespace(grant=recorded)}):
        async with staged(tmp_path, custom={"grant": {"function": "a_site:grant", **more}}) as stage:
            stage.scene.queue, stage.calls = [job(at) for at in range(1, jobs + 1)], calls
            yield stage


def ids(jobs, _viewer):
    return [each.id for each in jobs]


async def ids_later(jobs, viewer):
    await asyncio.sleep(0)
    return ids(jobs, viewer)


def grants(response):
    return {row["nativeId"]: row["custom"]["grant"] for row in response["data"]["jobs"]["nodes"]}


@pytest.mark.parametrize("function", [ids, ids_later])
@pytest.mark.parametrize("count", [1, 50, 2500])
async def test_it_is_called_once_for_a_page(tmp_path, function, count):
    async with site(tmp_path, function, count) as stage:
        assert grants(await stage.post(PAGE)) == {str(at): f"a:{at}" for at in range(1, count + 1)}
        assert [len(jobs) for jobs, _ in stage.calls] == [count]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("{ jobs(first: 2) { edges { node { custom { grant again: grant } } } nodes { custom { grant } } } }", 2),
        ('{ lookupJobs(ids: ["a:1", "a:2", "a:3", "a:9"]) { job { custom { grant } } } }', 3),
        ("{ jobs { nodes { id } } }", 0),
    ],
)
async def test_it_gets_only_the_jobs_that_are_asked_about_and_each_once(tmp_path, query, count):
    async with site(tmp_path, ids) as stage:
        await stage.ask(query)
        assert [len(jobs) for jobs, _ in stage.calls] == [count] * bool(count)


async def test_a_subscriptions_events_share_a_call(tmp_path):
    async with site(tmp_path, ids) as stage:
        async with aclosing(stage.subscribe("subscription { jobEvents { job { id custom { grant } } } }")) as events:
            jobs = []
            while len(jobs) < 3:
                jobs += filter(None, [(await anext(events))["data"]["jobEvents"]["job"]])
        assert all(each["custom"]["grant"] == each["id"] for each in jobs)
        assert len(stage.calls) == 1


async def test_it_sees_only_what_the_viewer_may(tmp_path):
    async with site(tmp_path, ids) as stage:
        record = {"Partition": "batch", "Command": "/secret/run.sh"}
        stage.scene.queue = [job(1, name="secret.sh", name_is_private=True, record=record)]
        for viewer in (STRANGER, COLLEAGUE, OWNER, ADMIN):
            await stage.ask(PAGE, viewer)
        (public, colleague), (own, _), (whole, admin) = stage.calls
        assert (public[0].name, public[0].attributes) == (None, {"Partition": "batch"})
        assert "secret" not in repr(public)
        assert (own[0].name, own[0].attributes, whole[0].attributes) == ("secret.sh", record, record)
        assert (colleague.user, colleague.scopes) == ("carol", {"read", "read_all", "write"})
        assert admin.user is None
        assert {"admin", "read_all"} <= admin.scopes


async def test_the_scopes_for_accounts_and_output_show_it_nothing_private(tmp_path):
    lead = Viewer("lead", "carol", frozenset({Scope.READ_ACCOUNTS, Scope.READ_OUTPUT}), accounts=frozenset({"ours"}))
    async with site(tmp_path, ids) as stage:
        record = {"Partition": "batch", "Command": "/secret/run.sh"}
        stage.scene.queue = [job(1, account="ours", record=record), job(2, account="theirs", record=record)]
        await stage.ask(PAGE, lead)
        await stage.ask('{ lookupJobs(ids: ["a:1", "a:2"]) { job { custom { grant } } } }', lead)
        shown = [[(each.id, each.attributes) for each in jobs] for jobs, _ in stage.calls]
        assert shown == [[("a:1", {"Partition": "batch"})]] * 2


def raises(error):
    def function(_jobs, _viewer):
        raise error

    return function


async def raises_later(_jobs, _viewer):
    raise SystemExit(SECRET)


async def awaits_a_cancelled_task(_jobs, _viewer):
    task = asyncio.create_task(asyncio.sleep(0))
    task.cancel()
    await task


@pytest.mark.parametrize(
    ("function", "logged"),
    [
        (raises(ConnectionError(f"password={SECRET}")), f"failed: ConnectionError at {__file__}:"),
        (raises(TimeoutError(SECRET)), "failed: TimeoutError"),
        (raises(SystemExit(SECRET)), "failed: SystemExit"),
        (raises(StopIteration(SECRET)), "failed: StopIteration"),
        (raises_later, "failed: SystemExit"),
        (awaits_a_cancelled_task, "failed: CancelledError"),
        (lambda _jobs, _viewer: [SECRET], "one value for each job"),
        (lambda jobs, _viewer: {each.id: SECRET for each in jobs}, "one value for each job"),
    ],
)
async def test_its_failure_is_that_fields_error_and_is_logged_once(tmp_path, caplog, function, logged):
    async with site(tmp_path, function) as stage:
        await stage.post(PAGE)
        response = await stage.post(PAGE)
    assert grants(response) == {"1": None, "2": None, "3": None}
    assert {(each["path"][-1], each["extensions"]["code"]) for each in response["errors"]} == {("grant", "INTERNAL")}
    assert caplog.text.count(logged) == 1
    assert SECRET not in caplog.text + str(response)


@pytest.mark.parametrize(
    ("kind", "good", "served", "bad"),
    [
        ("String", "x", "x", 1),
        ("String", "", "", "\ud800"),
        ("Int", Decimal(7), 7, 2**31),
        ("Int", -1, -1, True),
        ("Int", 2.0, 2, Decimal("NaN")),
        ("Float", Decimal("1.5"), 1.5, float("inf")),
        ("Float", 2, 2.0, 10**400),
        ("Boolean", False, False, 0),
        ("Bytes", 2**40, 2**40, 1.5),
        ("Seconds", timedelta(hours=2), 7200, "2h"),
        ("DateTime", datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z", datetime(2030, 1, 2)),
    ],
    ids=lambda value: ascii(value)[:20],
)
async def test_a_value_of_another_type_is_an_error_for_its_job_alone(tmp_path, kind, good, served, bad):
    given = {"1": good, "2": bad, "3": None}
    async with site(tmp_path, lambda jobs, _: [given[each.native_id] for each in jobs], type=kind) as stage:
        response = await stage.post(PAGE)
    assert grants(response) == {"1": served, "2": None, "3": None}
    (error,) = response["errors"]
    assert f"gave a value that is no {kind}" in error["message"]


async def test_an_async_call_is_cancelled_at_the_time_limit(tmp_path):
    async def hangs(_jobs, _viewer):
        await asyncio.Event().wait()

    async with site(tmp_path, hangs, timeout_seconds=0.01) as stage:
        response = await stage.post(PAGE)
    assert {each["extensions"]["code"] for each in response["errors"]} == {"TIMEOUT"}


async def test_an_async_call_is_cancelled_with_its_request_and_that_is_no_fault(tmp_path, caplog):
    began, ended = asyncio.Event(), asyncio.Event()

    async def hangs(_jobs, _viewer):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with site(tmp_path, hangs, jobs=1, timeout_seconds=200) as stage:
        request = asyncio.create_task(stage.post(PAGE))
        await began.wait()
        request.cancel()
        await asyncio.wait([request])
        await ended.wait()
    assert request.cancelled()
    assert "Custom field" not in caplog.text


async def test_calls_that_hang_are_bounded_and_hold_up_no_other_viewer(tmp_path):
    freed = threading.Event()

    def hangs_for_the_owner(jobs, viewer):
        if viewer.user == OWNER.user:
            freed.wait(200)
        return ids(jobs, viewer)

    async with site(tmp_path, hangs_for_the_owner, timeout_seconds=200) as stage:
        requests = [asyncio.create_task(stage.post(PAGE)) for _ in range(40)]
        try:
            while len(stage.calls) < VIEWERS_CALLS_AT_ONCE:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            for each in requests:
                each.cancel()
            await asyncio.wait(requests)
            waiting = asyncio.create_task(stage.post(PAGE))
            assert grants(await stage.post(PAGE, COLLEAGUE))["1"] == "a:1"
            assert len(stage.calls) == VIEWERS_CALLS_AT_ONCE + 1
        finally:
            freed.set()
        assert grants(await waiting)["1"] == "a:1"


def test_a_call_that_hangs_does_not_keep_the_process_alive(tmp_path):
    (tmp_path / "hanging.py").write_text("import threading\ndef grant(jobs, viewer): threading.Event().wait()")
    program = f"""
import asyncio
from adapters.cluster.details.site_functions import *
settings = CustomFieldSettings(function="hanging:grant", python_path={str(tmp_path)!r}, timeout_seconds=0.01)
try:
    asyncio.run(SiteFunction("grant", settings).values(Viewer("v", None, frozenset()), []))
except ProblemError as error:
    print(error.problem.code.name)
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert ended.stdout == "TIMEOUT\n", ended.stderr


def test_the_schema_offers_no_filter_order_or_key_for_it():
    own = {"grant": CustomFieldSettings(function="not_imported:grant")}
    types = build_schema(own).type_map
    assert "cannot be filtered" in types["CustomFields"].fields["grant"].description
    assert not any("custom" in types[name].fields for name in ("JobFilter", "JobOrder", "JobKey"))
    types = build_schema({**own, "note": CustomFieldSettings.model_validate({"from": {"slurm": "Comment"}})}).type_map
    assert list(types["CustomFields"].fields) == ["grant", "note"]
    assert list(types["CustomFieldsFilter"].fields) == list(types["CustomField"].values) == ["note"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "No module named 'of_the_site'. Install it in the gateway's Python, or set python_path"),
        ("other = 1", "has no attribute 'grant'"),
        ("def grant(jobs): pass", "must be a function of two arguments"),
        ("grant = 1", "must be a function of two arguments"),
        (f"\nraise OSError('{SECRET}')", r"raised OSError at \S+of_the_site.py:2\. Mend"),
    ],
)
async def test_a_function_that_cannot_be_used_stops_start_up(tmp_path, source, message):
    if source:
        (tmp_path / "of_the_site.py").write_text(source)
    custom = {"grant": {"function": "of_the_site:grant", "python_path": tmp_path}}
    with (
        patch.dict(sys.modules),
        patch.object(sys, "path", list(sys.path)),
        pytest.raises(ValueError, match=rf"custom_fields\.grant\.function: .*{message}"),
    ):
        async with staged(tmp_path, custom=custom):
            pass


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"function": "site.grant"}, "with a colon"),
        ({"function": "site:grant", "from": {"slurm": "Comment"}}, "give either"),
        ({"from": {"slurm": "Comment"}, "timeout_seconds": 1}, "are for a `function`"),
    ],
)
def test_a_mistake_in_its_settings_is_named(given, message):
    with pytest.raises(ValidationError, match=message):
        CustomFieldSettings.model_validate(given)
