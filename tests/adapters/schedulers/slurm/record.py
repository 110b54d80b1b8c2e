"""Records tests/recorded/slurm afresh, for when the columns change. It takes two minutes and an idle testbed.

sudo .venv/bin/python -m tests.adapters.schedulers.slurm.record
"""

import asyncio
import time

from adapters.model.job import JobState
from adapters.model.spec import ArraySpec, Dependency
from tests.adapters.schedulers.slurm.live import connected
from tests.adapters.schedulers.slurm.replay import RECORDED, marks
from tests.testbed import Testbed

ACCOUNTING_LAG_SECONDS = 8
BUSY = """#!/usr/bin/env python3
import time
held = b"x" * 50_000_000
while time.process_time() < 2.2: pass
"""


def recorder(run, *names):
    """Keeps each command's output under the next name."""
    unused = list(names)

    async def record(*argv, stream=None, **options):
        stdout = (await run(*argv, **options)).stdout
        for mark, fixed in marks(argv).items():
            stdout = stdout.replace(mark, fixed)
        (RECORDED / f"{unused.pop(0)}.txt").write_bytes(stdout)
        return await run(*argv, stream=stream, **options)

    return record


async def record(live):
    slurm, run = live.slurm, live.run

    async def keep(name, number, condition, native_id=None, finished=False):
        await live.until(native_id or number, condition, finished, seconds=200)
        find = slurm.find_finished if finished else slurm.find_jobs
        await find(recorder(run, f"{'sacct' if finished else 'squeue'}-{name}"), live.refs(number))

    async def keep_end(name, number):
        await keep(name, number, lambda job: job.outcome)
        await keep(name, number, lambda job: job.outcome and job.name, finished=True)

    def runs(job):
        return job.state is JobState.RUNNING

    def explained(job):
        return job.reason.native_text

    timed_out = await live.start(name="timed_out", time_limit_seconds=60)
    succeeded = await live.start(BUSY, name="succeeded", native_arguments=("--acctg-freq=1",))
    await keep_end("succeeded", succeeded)
    failed = await live.start("#!/bin/sh\nsleep 2; exit 3\n", name="failed")
    blocked = await live.start(name="blocked", dependencies=(Dependency(failed),))
    await keep_end("failed", failed)
    await keep("blocked", blocked, lambda job: job.state is JobState.BLOCKED)

    size = {"cpus_per_node": 2, "gpus_per_node": 1, "gpu_type": "a100", "memory_per_node_bytes": 1 << 30}
    running = await live.start(name="running", account="physics", time_limit_seconds=600, **size)
    await keep("running", running, lambda job: runs(job) and job.elapsed_seconds)
    await keep("running", running, lambda job: job.started_at, finished=True)
    await keep("held", await live.start(name="held", hold=True, dependencies=(Dependency(running),)), explained)
    await keep("dependency", await live.start(name="dependency", dependencies=(Dependency(running),)), explained)
    await keep("start_time", await live.start(name="start_time", start_after=time.time() + 86400), explained)
    queued = await live.start(name="queued", cpus_per_node=8)
    await keep("queued", queued, lambda job: job.reason.native_text == "Resources")
    live.testbed.run("scancel", queued, running)
    await keep_end("cancelled", running)
    await keep("cancelled-waiting", queued, lambda job: job.outcome and job.name, finished=True)
    early = await live.start(hold=True)
    live.testbed.run("scancel", early)
    await keep("early", early, lambda job: job.outcome, finished=True)

    array = await live.start(name="array", array=ArraySpec(1, 10, max_running=2))
    await keep("array", array, runs, f"{array}_2")
    await asyncio.sleep(ACCOUNTING_LAG_SECONDS)
    live.testbed.run("scancel", f"{array}_[3-10]")
    await keep("array-cancelled-range", array, runs, f"{array}_2")
    live.testbed.run("scancel", array)
    await keep("array", array, lambda job: job.outcome, f"{array}_2", finished=True)

    parts = await live.start("#!/bin/sh\n#SBATCH hetjob\n#SBATCH -c 2\nsleep 300\n", name="parts")
    await keep("parts", parts, lambda job: job.state is JobState.QUEUED, f"{parts}+1")
    live.testbed.run("scancel", parts)

    odd = live.testbed.run(
        *("sbatch", "--parsable", "--hold", b"--job-name=\na|b\x1f\xff\n", "--comment=\n12|None", "--wrap=true")
    )
    live.testbed.run("scancel", odd)
    await keep_end("odd", odd)
    await keep_end("timed_out", timed_out)

    await asyncio.sleep(2)
    began = time.time()
    lost = await live.start(name="lost")
    await live.until(lost, runs)
    await slurm.compute_nodes(recorder(run, "nodes"))
    live.testbed.run("scontrol", "update", "NodeName=node01", "State=DOWN", "Reason=a test", user="root")
    await keep("lost", lost, lambda job: job.state is JobState.QUEUED)
    live.testbed.run("scontrol", "update", "NodeName=node01", "State=DRAIN", "Reason=a test", user="root")
    await slurm.compute_nodes(recorder(run, "nodes-drained"))
    live.testbed.run("scontrol", "update", "NodeName=node01", "State=RESUME", user="root")
    await asyncio.sleep(ACCOUNTING_LAG_SECONDS)
    await slurm.history(recorder(run, "history-lost", "sacct-lost"), began, time.time(), ["alice"])

    await slurm.queues(recorder(run, "partitions"))
    config = (await run("scontrol", "show", "config")).stdout
    (RECORDED / "config.txt").write_bytes(config.replace(bytes(live.testbed.folder), b"/var/tmp/testbed"))


async def main():
    async with connected(Testbed()) as live:
        await record(live)


if __name__ == "__main__":
    asyncio.run(main())
