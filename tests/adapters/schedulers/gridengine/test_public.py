"""Other sites' output: SGE 6.2 and Univa Grid Engine."""

from datetime import UTC, datetime

import pytest

from adapters.model.job import JobOutcome, JobState
from adapters.schedulers.gridengine import GridEngine
from tests.adapters.schedulers.gridengine.replay import Replay, adapter, by_id, native, refs

NO_DETAILS = {"qstat -xml -j ": b"<unknown_jobs></unknown_jobs>", "qstat -xml -j": b""}


@pytest.fixture
def sample(public_samples):
    return lambda name: (public_samples / "sge" / name).read_bytes()


def at(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


async def running(number, details):
    row = f"<job_info><job_list><JB_job_number>{number}</JB_job_number><state>r</state></job_list></job_info>"
    (job,) = (await adapter().find_jobs(Replay({"-r -ext": row.encode(), "-j ": details}, 50), refs(number))).jobs
    return job


async def test_a_6_2_list_with_jobs_inside_their_queues(sample):
    jobs = by_id(await adapter().list_jobs(Replay({"-r -ext": sample("sge-6.2-qstat-r.xml"), **NO_DETAILS}, 50)))
    assert {key: job.state.name for key, job in jobs.items()} == {
        "88": "RUNNING",
        "1045": "QUEUED",
        "1046.{}": "QUEUED",
        "44": "HELD",
    }
    job = jobs["88"]
    assert (job.queue, job.node_names, job.time_limit_seconds) == ("general.q", ("worker",), 360)
    assert (job.started_at, job.submitted_at) == (at(2018, 10, 10, 14, 37, 16), None)
    assert list(jobs["1046.{}"].array_indices) == [1, 3, 5, 7, 9]


async def test_a_univa_list_has_milliseconds(sample):
    jobs = by_id(await adapter().list_jobs(Replay({"-r -ext": sample("uge-qstat-running.xml"), **NO_DETAILS})))
    assert (jobs["1"].started_at, jobs["1"].cpus) == (at(2024, 11, 18, 1, 1, 26, 969_000), 256)
    assert (jobs["2"].state, jobs["2"].queue) == (JobState.RUNNING, "queue")


async def test_6_2_details(sample):
    job = await running(583111, sample("sge-6.2-qstat-j.xml"))
    assert (job.submitted_at, job.submit_host, job.peak_memory_bytes) == (1365427694, "fs0", 13606912)
    assert (job.stdout_pattern, native(job)["jobArgs"]) == ("/dev/null", ["1080060"])


async def test_details_with_other_wrappers(sample):
    job = await running(4147342, sample("ge-qstat-j.xml"))
    assert (job.submitted_at, job.started_at) == (1541444183, 1541444223)
    assert job.stderr_pattern == job.stdout_pattern == f"{job.work_dir}/$JOB_NAME.o$JOB_ID"


async def test_univa_details_have_milliseconds_and_no_wrappers(sample):
    job = await running(748172, sample("uge-8.6-qstat-j.xml"))
    assert (job.submitted_at, job.started_at, job.peak_memory_bytes) == (1592928409.331, 1592928425.042, 57413632)
    assert job.stdout_pattern == f"{job.work_dir}/output.log"
    entries = GridEngine.native.open(job.record).entries()
    assert [value for key, value in entries if key == "JB_submission_command_line.ST_name"][-3:] == ["-pe", "sm", "11"]
    public = str([entry for entry in entries if GridEngine.native.is_public(entry[0])])
    assert "some_secret" not in public
    assert "qsub" not in public


async def test_the_malformed_reply_about_an_unknown_job_means_not_found(sample):
    run = Replay({"-j ": sample("sge-6.2-qstat-j-unknown-jobs.malformed.xml")})
    assert (await adapter().find_jobs(run, refs(1))).jobs == []
    assert len(run.commands) == 1


async def test_6_2_accounting(sample):
    listing = await adapter().history(Replay({"qacct": sample("sge-6.2-qacct-j.txt")}), 0, 2e9, None)
    jobs = by_id(listing)
    assert (len(jobs), listing.unreadable) == (18, [])
    assert {job.outcome for job in jobs.values()} == {JobOutcome.SUCCEEDED}
    assert (jobs["2"].finished_at, jobs["2"].elapsed_seconds) == (at(2010, 7, 15, 18, 19, 41), 60)
    assert jobs["2"].peak_memory_bytes == round(2.902 * 2**20)


async def test_univa_accounting(sample):
    listing = await adapter().history(Replay({"qacct": sample("uge-qacct-j.txt"), **NO_DETAILS}), 0, 2e9, None)
    jobs = by_id(listing)
    assert [(key, job.outcome.name) for key, job in jobs.items()] == [
        ("7890123.101", "SUCCEEDED"),
        ("3456789.205", "SUCCEEDED"),
        ("9876543.307", "FAILED"),
    ]
    job = jobs["7890123.101"]
    assert (job.started_at, job.submit_host, job.exit_code) == (at(2024, 11, 18, 13, 51, 22, 711_000), "host1234", 0)
    assert job.work_dir.endswith("/workdir")
    assert (native(job)["cpuUsage"], native(job)["memUsage"], listing.unreadable) == (2.357, 0.003, [])


async def test_6_2_queues(sample):
    queues = await adapter().queues(Replay({"-g c": sample("sge-6.2-qstat-g-c.xml"), "qconf": b""}))
    assert [queue.name for queue in queues if queue.starts_jobs] == ["all.q", "fat.q", "gpu.q"]
    assert {("used", "48"), ("available", "288"), ("total", "336")} <= set(queues[0].attributes)
    assert queues[0].time_unlimited is None


async def test_6_2_hosts(sample):
    nodes = await adapter().compute_nodes(Replay({"qhost": sample("sge-6.2-qhost.xml")}))
    assert [(node.cpus, node.memory_bytes, node.cpus_in_use) for node in nodes] == [(1, round(1.7 * 2**30), None)] * 3
