"""What the adapter makes of what HTCondor 23.9.6 printed. Expected numbers come from the recordings' own ads."""

import json
import re

import pytest

from adapters.cluster.details.failure import explain
from adapters.model import usage
from adapters.model.details import FailureClues
from adapters.model.native_values import values_reader
from adapters.schedulers.api import Capability, JobOutcome, JobState, NodeState, ProblemCode, ProblemError, ReasonCode
from adapters.schedulers.htcondor import Htcondor
from adapters.schedulers.htcondor.client import owned_by
from adapters.schedulers.htcondor.jobs import MOST_FUTURE_TASKS
from adapters.schedulers.htcondor.queue import selection_of
from tests.adapters.schedulers.htcondor.record import MARKER
from tests.adapters.schedulers.htcondor.replay import Replay, probed, read, recording

MIB = 1 << 20


def ads_in(name):
    texts = (each["stdout"] for each in recording(name)["exchanges"] if "-factory" not in each["argv"])
    return [ad for text in texts if text for ad in json.loads(text)]


async def only(name, *probe, **keywords):
    (job,) = (await read(name, *probe, **keywords)).jobs
    return job


def setting(**values):
    """An edit that gives each ad these attributes, in place of any that it has."""

    def edit(stdout):
        ads = [{**ad, **values} for ad in json.loads(stdout or "[]")]
        return (
            "[\n"
            + "".join(json.dumps(ad, indent=2, ensure_ascii=False) + "\n,\n" for ad in ads).removesuffix(",\n")
            + "]\n"
        )

    return edit


def typed(job):
    spec = Htcondor.native
    values = values_reader(spec, spec.fields)(job.record)
    return {field.name: value for field, value in zip(spec.fields, values, strict=True)}


async def test_the_probe_gives_the_version_and_the_schedds_name():
    adapter = Htcondor(Htcondor.options_table())
    site = await adapter.probe(Replay("probe"), "alice")
    assert (site.version, site.name, Capability.HISTORY in site.capabilities) == ("23.9.6", "vm", True)
    assert Capability.HISTORY not in (await adapter.probe(Replay("probe_no_history"), "alice")).capabilities


async def test_a_schedd_that_is_down_is_detected_but_is_never_an_empty_queue():
    adapter = await probed()
    assert await adapter.detect(Replay("probe_down"))
    for asking in (adapter.probe(Replay("probe_down"), "alice"), adapter.list_jobs(Replay("down"))):
        with pytest.raises(ProblemError) as raised:
            await asking
        assert raised.value.problem.code is ProblemCode.SCHEDULER_UNAVAILABLE


async def test_a_job_that_is_nowhere_is_left_out():
    listing = await read("not_found")
    assert (listing.jobs, listing.unreadable) == ([], [])


@pytest.mark.parametrize(("text", "ref"), [("12.0", ("12.0", "12", 0)), ("012.03", ("12.3", "12", 3))])
def test_an_id_is_a_cluster_and_a_proc(text, ref):
    found = Htcondor.parse_id(text)
    assert (found.text, found.number, found.index) == ref


@pytest.mark.parametrize("text", ["alice", "-all", "0", "0.0", "12.", "12.-1", "12.0.1", "2147483648", "1.2147483648"])
def test_what_a_command_could_take_for_a_user_or_for_other_jobs_is_no_id(text):
    assert Htcondor.parse_id(text) is None


@pytest.mark.parametrize(
    ("name", "outcome", "code", "signal", "has_run"),
    [
        ("succeeded", "SUCCEEDED", 0, None, True),
        ("failed", "FAILED", 3, None, True),
        ("killed", "FAILED", None, 9, True),
        ("staying", "FAILED", 3, None, True),
        ("cleared", "FAILED", 3, None, True),
        ("timed_out", "TIMED_OUT", None, None, True),
        ("overdue", "TIMED_OUT", None, None, True),
        ("cancelled", "CANCELLED", None, None, True),
        ("dropped", "CANCELLED", None, None, False),
        ("never_ran", "CANCELLED", None, None, False),
    ],
)
async def test_how_a_job_ended(name, outcome, code, signal, has_run):
    job = await only(name)
    assert (job.outcome.name, job.exit_code, job.exit_signal, bool(job.runs)) == (outcome, code, signal, has_run)
    assert job.finished_at == ads_in(name)[0].get("CompletionDate", ads_in(name)[0]["EnteredCurrentStatus"])


async def test_a_person_who_removes_a_job_cannot_make_it_look_timed_out():
    job = await only("timed_out", edit=setting(RemoveReason="HpcqlTimeLimit (by user alice)"))
    assert job.outcome is JobOutcome.CANCELLED


async def test_a_job_that_a_policy_removes_after_a_hold_for_memory_ran_out_of_it():
    edit = setting(LastHoldReasonCode=34, LastHoldReason="Job has gone over cgroup memory limit of 128 megabytes.")
    assert (await only("overdue", edit=edit)).outcome is JobOutcome.OUT_OF_MEMORY


async def test_a_failure_names_who_or_which_policy_removed_the_job():
    jobs = [await only(name) for name in ("cancelled", "dropped")]
    by_person, by_policy = (await (await probed()).failure_clues(None, jobs)).values()
    assert (by_person.cancelled_by, by_person.cause) == ("alice", None)
    assert "PeriodicRemove expression 'JobStatus == 5'" in by_policy.cause


async def test_a_job_that_was_removed_between_two_runs_is_not_said_never_to_have_started():
    job = await only("cancelled", edit=setting(LastJobStatus=1))
    assert explain(job, FailureClues()) == "It was cancelled while it waited to run again."
    assert explain(await only("never_ran"), FailureClues()) == "It was cancelled before it started."


async def test_an_error_holds_a_job_which_is_then_blocked():
    job = await only("blocked")
    assert (job.state, job.reason.code, job.restart_count) == (JobState.BLOCKED, ReasonCode.ERROR, 0)
    assert "'/absent'" in job.reason.native_text
    assert "absent" not in job.reason.explanation
    assert not Htcondor.native.is_fixed_reason(job.reason.native_text)


async def test_the_negotiators_last_refusal_is_the_reason_unless_the_job_has_since_changed():
    assert (await only("queued")).reason.code is ReasonCode.RESOURCES
    assert (await only("queued", edit=setting(LastRejMatchTime=1))).reason is None


async def test_a_running_job_has_what_its_slot_holds_and_what_it_has_used():
    job, (ad,) = await only("running"), ads_in("running")
    assert (job.name, job.account, job.cpus, job.gpus, job.node_names) == ("fit", "physics", 2, 1, ("vm",))
    assert (job.memory_bytes, job.peak_memory_bytes) == (128 * MIB, ad["ResidentSetSize_RAW"] * 1024)
    assert job.elapsed_seconds == ad["ServerTime"] - ad["JobCurrentStartDate"]
    assert job.cpu_seconds == ad["RemoteUserCpu"] + ad["RemoteSysCpu"] > 0
    assert (await only("suspended")).state is JobState.SUSPENDED


async def test_a_number_that_is_an_expression_is_unknown_and_keeps_its_text():
    job = await only("odd")
    assert (job.cpus, job.memory_bytes, typed(job)["requestCpus"], typed(job)["jobPrio"]) == (None, None, None, 2)
    assert job.record.get("RequestCpus") == "1 + 1"


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"JobUniverse": 11, "MaxHosts": 1000, "CpusProvisioned": 10**6}, "cpus"),
        ({"JobUniverse": 11, "MaxHosts": 10**6, "MemoryProvisioned": 10**9, "RequestMemory": 10**9}, "memory_bytes"),
        ({"GPUsProvisioned": 2 * 10**9}, "gpus"),
        ({"JobCurrentStartDate": 1, "CompletionDate": 3 * 10**9}, "elapsed_seconds"),
    ],
)
async def test_a_figure_that_its_owner_made_too_large_for_the_schema_is_unknown(values, field):
    assert getattr(await only("succeeded", edit=setting(**values)), field) is None


async def test_a_task_that_was_edited_to_look_like_a_part_stays_in_its_array():
    listing = await read("tasks", edit=lambda stdout: stdout.replace('"JobUniverse": 5', '"JobUniverse": 11', 1))
    assert sorted(job.array_index for job in listing.jobs) == [0, 1, 2]


async def test_a_name_that_looks_like_an_expression_is_text():
    assert (await only("odd")).name == '/Expr(a)/ "b" \\ {}, \ufffd é'


async def test_typed_fields_have_their_units_and_the_marker_is_in_no_record():
    job = await only("succeeded")
    fields = typed(job)
    assert (fields["requestMemory"], fields["qDate"], fields["exitBySignal"]) == (256 * MIB, job.submitted_at, False)
    assert (fields["clusterId"], fields["procId"], fields["cmd"]) == (int(job.number), 0, "/usr/bin/perl")
    assert sum(value is not None for value in fields.values()) >= 30
    assert job.marker == MARKER
    assert MARKER not in job.record.packed_values


async def test_extra_attributes_are_asked_for_and_are_private():
    run = Replay("held")
    await (await probed(extra_attributes=["ProjectName", "OWNER"])).find_jobs(
        run, [Htcondor.parse_id(recording("held")["number"])]
    )
    assert all("ProjectName" in argv[3].split(",") for argv in run.calls)
    assert not any("OWNER" in argv[3] for argv in run.calls)
    private = ("ProjectName", "Cmd", "Args", "Arguments", "Environment", "HoldReason", "RemoveReason")
    assert not any(map(Htcondor.native.is_public, private))


async def test_a_cluster_of_several_jobs_is_an_array_and_one_of_one_is_not():
    tasks, number = (await read("tasks")).jobs, recording("tasks")["number"]
    expected = {(f"{number}.{proc}", number, proc, proc) for proc in range(3)}
    assert {(job.native_id, job.array_id, job.array_index, job.exit_code) for job in tasks} == expected
    assert (await only("held")).array_id is None


async def test_the_jobs_that_a_factory_has_yet_to_make_are_a_range():
    *tasks, rest = (await read("array")).jobs
    assert [task.array_index for task in tasks] == [1, 3]
    assert (list(rest.array_indices), list(rest.array_numbering)) == ([5, 7, 9], [1, 3, 5, 7, 9])
    (limit,) = (await (await probed()).reached_limits(None, [rest])).values()
    assert (rest.state, limit.name, limit.max) == (JobState.QUEUED, "max_materialize", 2)
    _, rest = (await read("held_factory")).jobs
    assert (rest.state, list(rest.array_indices), rest.array_numbering) == (JobState.HELD, [1, 2], None)


async def test_the_jobs_that_a_factory_has_yet_to_make_do_not_get_its_output_paths():
    first, _, rest = (await read("array", edit=setting(Out="/work/0.out", Err="/work/0.err"))).jobs
    assert (first.stdout_pattern, first.stderr_pattern) == ("/work/0.out", "/work/0.err")
    assert (rest.stdout_pattern, rest.stderr_pattern) == (None, None)


async def test_only_so_many_of_a_huge_factorys_jobs_are_shown():
    rest = (await read("array", edit=setting(TotalSubmitProcs=2 * 10**9))).jobs[-1]
    assert (rest.array_indices.first, len(rest.array_indices)) == (2, MOST_FUTURE_TASKS)


@pytest.mark.parametrize("indices", ["1-3:1", "9-1:1", "1-5:0", "1-3:1,2-3:1", "1-9999999999:1", "x", 5])
async def test_indices_that_do_not_fit_their_factory_are_ignored(indices):
    rest = (await read("array", edit=setting(HpcqlIndices=indices))).jobs[-1]
    assert list(rest.array_indices) == [2, 3, 4]


async def test_a_run_that_a_hold_ended_is_an_earlier_run():
    first, (ad,) = await only("running"), ads_in("evicted")
    for name in ("evicted", "second_run", "cancelled"):
        job = await only(name)
        (run,) = job.earlier_runs
        assert (run.started_at, run.elapsed_seconds) == (first.started_at, ad["RemoteWallClockTime"]), name
        assert (run.cpu_seconds, job.restart_count) == (ad["RemoteUserCpu"] + ad["RemoteSysCpu"], 1), name
        assert usage.complete(job)
    assert usage.cpu_hours(job) * 3600 == pytest.approx(2 * (run.elapsed_seconds + job.elapsed_seconds))


async def test_more_than_two_runs_are_known_only_where_the_site_keeps_epochs():
    job = await only("epochs", "probe_epochs")
    starts = sorted({ad["JobCurrentStartDate"] for ad in ads_in("epochs")})
    assert ([run.started_at for run in job.runs], len(starts), usage.complete(job)) == (starts, 3, True)
    job = await only("epochs")
    assert (job.restart_count, job.earlier_runs, usage.complete(job)) == (2, (), False)


async def test_a_window_has_removed_jobs_and_completed_ones_that_stay_in_the_queue():
    facts = recording("window")
    listing = await (await probed()).history(Replay("window"), *facts["times"], ["alice"])
    ended = {name for name, number in facts["numbers"].items() if number in {job.number for job in listing.jobs}}
    assert ended == {"succeeded", "failed", "killed", "staying", "timed_out", "dropped", "overdue"}
    assert not listing.is_provisional


@pytest.mark.parametrize("name", ["no_file", "down_window"])
async def test_a_window_is_read_again_if_the_history_file_or_the_schedd_was_missing(name):
    assert (await (await probed()).history(Replay(name), 0, 1, None)).is_provisional


async def test_a_job_that_was_written_twice_is_one_and_an_older_one_of_its_number_is_apart():
    def with_copies(stdout):
        ad = stdout.strip().strip("[]")
        older = re.sub(r"\b17(\d{8})\b", r"16\1", ad)
        return f"[{ad},{ad},{older}]" if "ClusterId" in ad else stdout

    listing = await read("failed", edit=with_copies)
    assert [str(job.submitted_at)[:2] for job in (*listing.jobs, *listing.earlier_jobs)] == ["17", "16"]


async def test_a_marker_is_found_in_the_history_but_not_on_another_users_job():
    adapter = await probed()
    first = min(ad["ClusterId"] for ad in ads_in("marked"))
    assert await adapter.find_marked(Replay("marked"), MARKER, "alice", 0) == f"{first}.0"
    assert await adapter.find_marked(Replay("marked", edit=setting(Owner="bob")), MARKER, "alice", 0) is None


def test_a_name_that_could_end_a_string_never_enters_a_constraint():
    assert owned_by(["alice", "b.c"]) == 'member(Owner, {"alice","b.c"})'
    assert owned_by(["alice", 'a"b']) == owned_by(["a\\"]) == owned_by(["a\n"]) == "true"


def test_many_jobs_are_asked_for_as_one_span():
    assert selection_of([str(number) for number in range(9, 1001)]) == (
        "-constraint",
        "ClusterId >= 9 && ClusterId <= 1000",
    )


async def machine(**values):
    (node,) = await (await probed()).compute_nodes(Replay("machines", edit=setting(**values)))
    return node


async def test_a_machine_is_its_partitionable_slot():
    node, (ad,) = await machine(), ads_in("machines")
    assert (node.name, node.cpus, node.gpus, node.memory_bytes) == ("vm", 8, 2, 16000 * MIB)
    assert (node.cpus_in_use, node.gpus_in_use) == (8 - ad["Cpus"], 2 - ad["GPUs"])


@pytest.mark.parametrize(
    ("values", "state", "in_use", "is_withheld"),
    [
        ({"Cpus": 8}, NodeState.IDLE, 0, False),
        ({"Cpus": 3}, NodeState.PARTLY_USED, 5, False),
        ({"Cpus": 3, "Memory": 0}, NodeState.PARTLY_USED, 5, True),
        ({"Cpus": 8, "State": "Owner"}, NodeState.IDLE, 0, True),
        ({"Cpus": 0}, NodeState.FULL, 8, False),
        ({"Cpus": 3, "Draining": True}, NodeState.DRAINING, 5, False),
        ({"Cpus": 3, "Absent": True}, NodeState.DOWN, 0, False),
        ({"Cpus": 3, "SlotType": "Static", "State": "Claimed"}, NodeState.FULL, 3, False),
    ],
)
async def test_the_state_of_a_machine(values, state, in_use, is_withheld):
    node = await machine(**values)
    assert (node.state, node.cpus_in_use, node.is_withheld) == (state, in_use, is_withheld)
