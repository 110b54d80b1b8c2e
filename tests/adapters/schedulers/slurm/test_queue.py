import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.model.command import Reply
from adapters.model.job import JobOutcome, JobState, ReasonCode
from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.slurm import Slurm
from adapters.schedulers.slurm.jobs import QueueReader
from adapters.schedulers.slurm.parse_history import COLUMNS, AccountingReader
from tests.adapters.schedulers.slurm.replay import RECORDED, Replay, probed, queue, recorded, squeue_row

GIB = 1 << 30
TIMED_OUT = b"slurm_load_jobs error: Socket timed out on send/recv operation\n"


async def only(stdout):
    listing = await queue(stdout)
    assert listing.unreadable == []
    (job,) = listing.jobs
    return job


async def find(run, *ids, **site):
    slurm = await probed(**site)
    return await slurm.find_jobs(run, [slurm.parse_id(each) for each in ids])


async def test_a_running_job_has_its_totals_and_no_end():
    job = await only(recorded("squeue-running"))
    assert (job.state, job.native_state, job.reason, job.outcome) == (JobState.RUNNING, "RUNNING", None, None)
    assert (job.name, job.owner, job.account, job.queue) == ("running", "alice", "physics", "batch")
    assert (job.cpus, job.gpus, job.node_count, job.memory_bytes, job.node_names) == (2, 1, 1, GIB, ("node01",))
    assert (job.time_limit_seconds, job.time_unlimited) == (600, False)
    assert job.started_at >= job.submitted_at > 1.7e9
    assert job.elapsed_seconds > 0
    assert (job.finished_at, job.exit_code) == (None, None)


@pytest.mark.parametrize(
    ("scene", "state", "code", "native_text"),
    [
        ("queued", JobState.QUEUED, ReasonCode.RESOURCES, "Resources"),
        ("held", JobState.HELD, ReasonCode.HELD, "JobHeldUser"),
        ("dependency", JobState.QUEUED, ReasonCode.DEPENDENCY, "Dependency"),
        ("start_time", JobState.QUEUED, ReasonCode.START_TIME, "BeginTime"),
        ("blocked", JobState.BLOCKED, ReasonCode.DEPENDENCY, "DependencyNeverSatisfied"),
    ],
)
async def test_a_waiting_job_says_why_and_has_not_started(scene, state, code, native_text):
    job = await only(recorded(f"squeue-{scene}"))
    assert (job.state, job.reason.code, job.reason.native_text) == (state, code, native_text)
    assert (job.started_at, job.finished_at, job.elapsed_seconds, job.node_names) == (None, None, None, ())


async def test_a_start_time_is_an_estimate():
    job = await only(recorded("squeue-start_time"))
    assert job.expected_start_at == pytest.approx(job.submitted_at + 86400, abs=2)


async def test_dependencies_are_named_by_native_id():
    running = await only(recorded("squeue-running"))
    assert (await only(recorded("squeue-dependency"))).depends_on == (running.native_id,)
    mixed = "afterok:12_*(unfulfilled),after:13_4+10(unfulfilled),singleton(unfulfilled)"
    assert (await only(squeue_row(Dependency=mixed))).depends_on == ("12", "13_4")


@pytest.mark.parametrize(
    ("scene", "outcome", "code"),
    [
        ("succeeded", JobOutcome.SUCCEEDED, 0),
        ("failed", JobOutcome.FAILED, 3),
        ("cancelled", JobOutcome.CANCELLED, None),
        ("timed_out", JobOutcome.TIMED_OUT, None),
    ],
)
async def test_a_job_that_has_just_ended_has_its_outcome(scene, outcome, code):
    job = await only(recorded(f"squeue-{scene}"))
    assert (job.state, job.outcome, job.exit_code, job.reason) == (JobState.FINISHED, outcome, code, None)
    assert job.finished_at - job.started_at == job.elapsed_seconds


@pytest.mark.parametrize(
    ("status", "code", "signal"), [("768", 3, None), ("3:0", 3, None), ("139", None, 11), ("0:9", None, 9)]
)
async def test_both_spellings_of_an_exit_status_are_read(status, code, signal):
    job = await only(squeue_row("failed", exit_code=status))
    assert (job.exit_code, job.exit_signal) == (code, signal)


async def test_a_job_whose_node_failed_waits_again():
    job = await only(recorded("squeue-lost"))
    assert (job.state, job.outcome, job.restart_count, job.started_at) == (JobState.QUEUED, None, 1, None)


async def test_the_time_of_a_requeue_is_not_taken_for_a_start():
    job = await only(squeue_row("running", State="COMPLETING", TimeUsed="0:00", RestartCnt="1"))
    assert (job.state, job.started_at) == (JobState.COMPLETING, None)


@pytest.mark.parametrize("word", ["REVOKED", "SOMETHING_NEW"])
async def test_an_unknown_state_keeps_its_word(word):
    job = await only(squeue_row(State=word))
    assert (job.state, job.native_state, job.outcome) == (JobState.UNKNOWN, word, None)


@pytest.mark.parametrize(("limit", "expected"), [("UNLIMITED", True), ("NOT_SET", None), ("Partition_Limit", None)])
async def test_unlimited_differs_from_unknown(limit, expected):
    job = await only(squeue_row(TimeLimit=limit))
    assert (job.time_limit_seconds, job.time_unlimited) == (None, expected)


@pytest.mark.parametrize(
    ("changes", "gpus"),
    [
        ({"tres_alloc": "cpu=1,node=1,gres/gpu=2,gres/gpu:a100=2,gres/gpumem=40G"}, 2),
        ({"tres_alloc": "cpu=1,node=1,gres/gpu:a100=2,gres/gpu:v100=1"}, 3),
        ({"tres_alloc": "cpu=2,node=2", "tres_per_node": "gres:gpu:1g.5gb:2"}, 4),
        ({"tres_per_node": "gpu"}, 1),
        ({"tres_per_job": "gres/gpu:3"}, 3),
        ({"tres_per_task": "cpu=2,gres/gpu=2", "NumTasks": "3"}, 6),
        ({"tres_per_node": "gres/gpumem:8"}, 0),
    ],
)
async def test_each_gpu_counts_once_whether_or_not_the_site_tracks_them(changes, gpus):
    assert (await only(squeue_row(**changes))).gpus == gpus


@pytest.mark.parametrize(
    ("node_list", "names"),
    [
        ("em[021,119-121],gpu7", ("em021", "em119", "em120", "em121", "gpu7")),
        ("r[1-2]n[09-10]", ("r1n09", "r1n10", "r2n09", "r2n10")),
        ("n[1-", None),
        ("n[1-999999999999]", None),
        ("a[1-9999]b[1-9999]", None),
    ],
)
async def test_node_ranges_are_written_out(node_list, names):
    assert (await only(squeue_row("running", NodeList=node_list))).node_names == names


async def test_an_array_is_its_tasks_and_one_range():
    jobs = (await queue(recorded("squeue-array"))).jobs
    number = jobs[0].number
    rows = {job.native_id.removeprefix(number): job for job in jobs}
    assert rows.keys() == {"_1", "_2", "_{}"}
    assert {job.array_id for job in jobs} == {number}
    assert (rows["_2"].array_index, rows["_2"].alias) == (2, str(int(number) + 2))
    assert (list(rows["_{}"].array_indices), rows["_{}"].array_max_running) == (list(range(3, 11)), 2)
    assert rows["_{}"].alias is None


@pytest.mark.parametrize(
    ("spans", "count", "throttle"),
    [("9201-10000%500", 800, 500), ("60-89,91-94", 34, None), ("0-3999999:3", 1333334, None)],
)
async def test_ranges_stay_ranges(spans, count, throttle):
    job = await only(squeue_row(JobArrayID=f"12_[{spans}]", JobID="12"))
    assert (len(job.array_indices), job.array_max_running) == (count, throttle)
    assert len(job.array_indices.spans) <= 2


async def test_a_cancelled_range_does_not_pass_for_a_plain_job():
    stdout = recorded("squeue-array-cancelled-range")
    assert stdout.count(b"~ROW") == 3
    assert sorted(job.array_index for job in (await queue(stdout)).jobs) == [1, 2]


async def test_a_heterogeneous_job_is_named_by_its_first_part():
    slurm = await probed()
    first, second = sorted((await queue(recorded("squeue-parts"))).jobs, key=lambda job: job.native_id)
    number = first.number
    assert (first.native_id, second.native_id, second.number) == (f"{number}+0", f"{number}+1", number)
    assert (first.cpus, second.cpus, second.alias) == (1, 2, str(int(number) + 1))
    for text, expected in {number: [True, False], f"{number}+0": [True, False], f"0{number}+1": [False, True]}.items():
        assert [slurm.names(slurm.parse_id(text), job) for job in (first, second)] == expected


@pytest.mark.parametrize("text", ["", "-1", "12_", "12_[1-3]", "12.0", "1,2", "12\n", "\u0661", "9" * 19, "12_1+0"])
async def test_what_is_not_one_job_is_no_id(text):
    assert (await probed()).parse_id(text) is None


@pytest.mark.parametrize("piece", [1, 7, 4096])
async def test_any_bytes_in_a_name_spoil_nothing_however_the_output_is_cut(piece):
    listing = await queue(recorded("squeue-odd") + squeue_row(Name="é€"), piece=piece)
    assert [job.name for job in listing.jobs] == ["\na|b\x1f\ufffd\n", "é€"]
    assert listing.jobs[0].record.get("Comment") == "\n12|None"
    assert listing.unreadable == []


@pytest.mark.parametrize("name", ["(null)", "N/A", "None"])
async def test_a_job_may_be_named_like_an_unset_value(name):
    job = await only(squeue_row(Name=name))
    assert job.name == Slurm.native.open(job.record).get("Name") == name


async def test_a_bad_row_is_reported_and_the_rest_still_come():
    good = recorded("squeue-running")
    short = squeue_row(JobArrayID="77", JobID="77").replace(b"|alice", b"")
    cut_range = squeue_row(JobArrayID="78_[1,3,5,...]", JobID="78")
    listing = await queue(short + b"?~ROW\n" + cut_range + good + squeue_row(JobArrayID="79")[:50])
    assert [job.name for job in listing.jobs] == ["running"]
    assert listing.unreadable == ["77", None, "78", "79"]


async def test_one_id_costs_one_squeue_and_no_such_job_is_an_empty_answer():
    run = Replay(Reply(1, stderr=b"slurm_load_jobs error: Invalid job id specified\n"))
    assert (await find(run, "999_4")).jobs == []
    (command,) = run.commands
    assert command[0] == "squeue"
    assert "--jobs=999" in command


@pytest.mark.parametrize("ids", [[str(n) for n in range(1, 10_001)], [str(2**31 + 5)]])
async def test_many_ids_or_a_federations_are_looked_for_in_the_whole_queue(ids):
    run = Replay(recorded("squeue-running"))
    assert len((await find(run, *ids)).jobs) == 1
    assert not any(argument.startswith("--jobs") for argument in run.commands[0])


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(0, b"CLUSTER: x\n", TIMED_OUT), ProblemCode.SCHEDULER_UNAVAILABLE),
        (Reply(1, b"", b"slurm_load_jobs error: Protocol authentication error\n"), ProblemCode.SCHEDULER_UNAVAILABLE),
        (Reply(0, b"", b"squeue: error: something new\n"), ProblemCode.COMMAND_FAILED),
        (Reply(139), ProblemCode.COMMAND_FAILED),
    ],
)
async def test_a_failure_is_never_an_empty_queue(reply, code):
    with pytest.raises(ProblemError) as raised:
        await find(Replay(reply), "12", cluster="x")
    assert (raised.value.problem.code, raised.value.problem.exit_code) == (code, reply.exit_code)


async def test_a_remark_on_old_settings_is_no_failure():
    assert (await queue(Reply(0, b"", b"squeue: error: Ignoring obsolete FastSchedule=1 option.\n"))).jobs == []


async def test_another_cluster_is_named_and_its_heading_skipped():
    run = Replay(b"CLUSTER: x\n" + recorded("squeue-running"))
    listing = await find(run, "12", cluster="x")
    assert (len(listing.jobs), listing.unreadable) == (1, [])
    assert "--clusters=x" in run.commands[0]


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("/o/%x.%u.%5j.%N.%%j", "/o/n.alice.00012.node01.%j"),
        ("%A-%s-%2t-%q", "/w%j/12-batch-00-%q"),
        ("/o/\\%j\\\\", "/o/%j\\"),
        ("/w%j/slurm-12.out", "/w%j/slurm-12.out"),
        ("/o/%S-%r-%b-%12q", "/o/%S-%r-%b-2q"),
    ],
)
async def test_placeholders_are_filled_as_slurm_fills_them(pattern, path):
    job = await only(squeue_row("running", JobArrayID="12", JobID="12", Name="n", WorkDir="/w%j", STDOUT=pattern))
    assert (await probed()).expand_path(job.stdout_pattern, job) == path


async def test_a_tasks_default_output_is_not_the_one_that_squeue_prints():
    slurm = await probed()
    rows = {job.array_index: job for job in (await queue(recorded("squeue-array"))).jobs}
    task = rows[2]
    assert slurm.expand_path(task.stderr_pattern, task) == f"{task.work_dir}/slurm-{task.number}_2.out"
    assert slurm.expand_path("/%j", task) == f"/{task.alias}"
    assert [slurm.expand_path(pattern, rows[None]) for pattern in ("/%j", "/%a", "/%N")] == [None] * 3


async def test_a_job_with_no_script_has_no_output_file():
    assert (await only(squeue_row("running", BatchFlag="0"))).stdout_pattern is None


async def test_values_of_slurm_26_05_are_read(public_samples):
    columns = ("JobID", "Account", "UserName", "Partition", "State", "NumNodes", "NumCPUs", "tres-alloc")
    lines = (public_samples / "slurm/squeue-O-26.05.txt").read_text().splitlines()
    rows = [dict(zip(columns, line.split("|"), strict=True)) for line in lines]
    jobs = (await queue(b"".join(squeue_row(JobArrayID=row["JobID"], **row) for row in rows))).jobs
    assert len(jobs) == 14
    assert (jobs[0].native_id, jobs[0].state, jobs[0].cpus, jobs[0].memory_bytes) == ("6", JobState.RUNNING, 4, 8 * GIB)


SAMPLES = [path.read_bytes() for path in sorted(RECORDED.glob("s*.txt"))]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 30), st.binary(max_size=6)), max_size=4),
)
def test_scrambled_output_gives_jobs_or_unreadable_rows(stdout, edits):
    for at, length, inserted in edits:
        stdout = stdout[:at] + inserted + stdout[at + length :]
    columns = {**COLUMNS, "SubmitLine": "SubmitLine"}
    for reader in (QueueReader("~FIELD", "~ROW"), AccountingReader("~FIELD", columns, counts_all_gpus=True)):
        reader.feed(stdout)
        listing = reader.finish()
        assert listing.jobs or listing.unreadable
        assert all(job.number.isdecimal() for job in listing.jobs)
        assert all((job.outcome is None) != (job.state is JobState.FINISHED) for job in listing.jobs)


async def test_jobs_in_one_folder_share_the_string_that_names_it():
    first, second = (await queue(squeue_row(JobArrayID="1", JobID="1") + squeue_row(JobArrayID="2", JobID="2"))).jobs
    assert first.work_dir
    assert first.work_dir is second.work_dir


def row_of(number, **changes):
    return squeue_row(JobArrayID=str(number), JobID=str(number), **changes)


@pytest.mark.parametrize("seed", range(10))
async def test_a_later_listing_is_what_a_first_one_would_be(seed):
    pick, slurm = random.Random(seed), await probed()
    changes = [{}, {}, {}, {"PriorityLong": "0"}, {"Name": "new"}, {"admin_comment": "x"}, {"scene": "running"}]
    for _ in range(6):
        stdout = b"".join(row_of(number, **pick.choice(changes)) for number in pick.sample(range(1, 9), 6))
        listing = await slurm.list_jobs(Replay(stdout))
        assert listing == await queue(stdout)
        for job in listing.jobs:
            job.cluster, job.observed_at, job.clock_offset = "a", 1, 2


async def test_only_a_job_that_waited_unchanged_in_the_last_listing_is_not_read_again():
    slurm, running = await probed(), row_of(3, scene="running")
    first = await slurm.list_jobs(Replay(row_of(1) + row_of(2) + running))
    await slurm.find_jobs(Replay(row_of(2)), [slurm.parse_id("2")])
    second = await slurm.list_jobs(Replay(row_of(1) + row_of(2, Nice="5") + running))
    third = await slurm.list_jobs(Replay(row_of(1) + row_of(2) + running))
    for later in (second, third):
        pairs = list(zip(first.jobs, later.jobs, strict=True))
        assert [was.record is job.record for was, job in pairs] == [True, False, False]
        assert not any(was is job for was, job in pairs)


async def test_a_long_piece_gives_the_same_jobs_as_short_ones():
    stdout = b"".join(row_of(number, Name="\u00e9" * number) for number in range(1, 400))
    listing = await queue(stdout, piece=1 << 20)
    assert [job.name for job in listing.jobs] == ["\u00e9" * number for number in range(1, 400)]
    assert listing == await queue(stdout, piece=1000)
