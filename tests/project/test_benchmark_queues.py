"""The benchmark's queues are long enough for the parsers to learn their layouts, and to copy jobs that wait alike."""

import pytest

from adapters.model.command import Reply
from adapters.model.job import JobState
from adapters.schedulers.registry import SCHEDULERS
from benchmarks import queues

ANSWERS = {
    "gridengine": queues.grid_engine,
    "pbs": queues.pbs,
    "torque": queues.torque,
    "lsf": queues.lsf,
    "htcondor": queues.htcondor,
}
STATES = {"queued": JobState.QUEUED, "held": JobState.HELD, "running": JobState.RUNNING}


@pytest.mark.parametrize("kind", ANSWERS)
async def test_each_job_of_a_long_queue_has_its_own_values(kind):
    made = list(queues.made_up_jobs(600))
    answer, scheduler = ANSWERS[kind](made), SCHEDULERS[kind]

    async def run(*argv, stream=None):
        if stream is None:
            return Reply(0, answer(argv))
        stream(answer(argv))
        return Reply(0)

    listing = await scheduler(scheduler.options_table()).list_jobs(run)
    assert listing.unreadable == []
    for job, own in zip(listing.jobs, made, strict=True):
        assert (job.number, job.owner, job.submitted_at) == (str(own["number"]), own["owner"], own["epoch"])
        assert job.state is STATES[own["kind"]]
        assert own["owner"] in job.record.packed_values
        if own["kind"] == "running":
            assert (job.name, job.cpus) == (own["name"], own["cpus"])
            assert job.work_dir.startswith(f"/home/{own['owner']}/{own['project']}")
        elif kind in ("gridengine", "pbs", "torque"):
            assert (job.name, job.work_dir) == (own["name"], f"/home/{own['owner']}/{own['project']}")
