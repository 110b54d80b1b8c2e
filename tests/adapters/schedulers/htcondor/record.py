"""Records tests/recorded/htcondor from the testbed's pool, whose settings it changes for a while. As root:

.venv/bin/python -m tests.adapters.schedulers.htcondor.record
"""

import asyncio
import json
import time
from contextlib import contextmanager, suppress

from adapters.schedulers import api
from adapters.schedulers.htcondor import Htcondor
from tests.adapters.schedulers.htcondor.by_hand import NEVER_MATCHES, SLEEP, busy, runner, shell, submit, wait_for
from tests.adapters.schedulers.htcondor.replay import RECORDED, delivered, look_up, shortened
from tests.testbed import Testbed

POOL = Testbed("pool")
MARKER = "0123456789abcdef" * 2
TIME_LIMIT = (
    "MY.HpcqlTimeLimit = 2\nperiodic_remove = JobStatus == 2 && time() - JobCurrentStartDate > HpcqlTimeLimit\n"
)
ODD = 'batch_name = /Expr(a)/ "b" \\ {}, \udcff é\nMY.ProjectName = "x"\nMY.requestcpus = 1 + 1\nMY.JobPrio = 2\n'
INDEXED = 'index = 1 + 2 * $(ProcId)\nMY.HpcqlIndex = $INT(index)\nMY.HpcqlIndices = "1-9:2"\n'


async def save(name, read, run=None, **facts):
    run, exchanges = run or runner(POOL), []

    async def noting(*argv, stream=None):
        reply = await run(*argv)
        texts = {key: getattr(reply, key).decode(errors="surrogateescape") for key in ("stdout", "stderr")}
        exchanges.append({"argv": shortened(argv), "exit_code": reply.exit_code, **texts})
        return delivered(reply, stream)

    with suppress(api.ProblemError):
        await read(noting)
    (RECORDED / f"{name}.json").write_text(json.dumps({**facts, "exchanges": exchanges}, indent=1) + "\n")


@contextmanager
def setting(text):
    file = POOL.folder / "condor" / "config.d" / "recording"
    try:
        file.write_text(text)
        POOL.run("condor_reconfig", user="root")
        yield
    finally:
        file.unlink()
        POOL.run("condor_reconfig", user="root")


def evict(number):
    wait_for(POOL, number, "JobStatus == 2")
    POOL.run("condor_hold", number)
    wait_for(POOL, number, "JobStatus == 5 && RemoteHost is undefined")


async def record_jobs(adapter, numbers):
    def start(name, description, count=1):
        numbers[name] = submit(POOL, description, count)

    async def keep(name, condition, command="condor_q", count=1, like=None):
        number = numbers[like or name]
        wait_for(POOL, number, condition, command, count)
        await save(name, lambda run: look_up(adapter, run, number), number=number)

    start("queued", SLEEP + NEVER_MATCHES)
    start("held", SLEEP + "hold = true")
    start("odd", SLEEP + ODD + "hold = true")
    start("start_time", SLEEP + f"deferral_time = {int(time.time()) + 86400}")
    start("blocked", SLEEP + "input = /absent\nskip_filechecks = true\nshould_transfer_files = NO")
    start("succeeded", busy("exit 0") + f'request_memory = 256\nMY.HpcqlMarker = "{MARKER}"')
    start("failed", shell("exit 3"))
    start("killed", shell("kill -9 $$ "))
    start("staying", shell("exit 3") + "leave_in_queue = JobStatus == 4")
    start("timed_out", SLEEP + TIME_LIMIT)
    start("dropped", SLEEP + "hold = true\nperiodic_remove = JobStatus == 5")
    start("overdue", SLEEP + "allowed_job_duration = 2\nperiodic_remove = HoldReasonCode =?= 46")
    start("held_factory", SLEEP + "hold = true\nmax_materialize = 1", 3)
    await keep("queued", "LastRejMatchReason isnt undefined")
    for name, status in (("held", 5), ("odd", 5), ("start_time", 1), ("blocked", 5), ("held_factory", 5)):
        await keep(name, f"JobStatus == {status}")
    for name in ("succeeded", "failed", "killed", "timed_out", "dropped", "overdue"):
        await keep(name, "true", "condor_history")
    await keep("staying", "JobStatus == 4")
    await save("marked", lambda run: adapter.find_marked(run, MARKER, "alice", 0), number=numbers["succeeded"])
    times = (int(POOL.run("condor_q", numbers["queued"], "-af", "QDate")), int(time.time()))
    await save("window", lambda run: adapter.history(run, *times, ["alice"]), times=times, numbers=dict(numbers))
    POOL.run("condor_rm", numbers["staying"], numbers["blocked"])
    await keep("cleared", "true", "condor_history", like="staying")
    await keep("never_ran", "true", "condor_history", like="blocked")

    usual = "batch_name = fit\naccounting_group = physics\noutput = /tmp/fit.out\nrequest_cpus = 2\nrequest_gpus = 1"
    start("running", busy("sleep 300") + usual)
    start("array", SLEEP + INDEXED + "max_materialize = 2", 5)
    start("tasks", shell("exit $(ProcId)"), 3)
    await keep("running", "RemoteUserCpu > 0")
    await keep("array", "JobStatus == 2", count=2)
    await keep("tasks", "true", "condor_history", count=3)
    await save("machines", adapter.compute_nodes)
    POOL.run("condor_suspend", numbers["running"])
    await keep("suspended", "JobStatus == 7", like="running")
    POOL.run("condor_continue", numbers["running"])
    POOL.run("condor_rm", numbers["array"])
    evict(numbers["running"])
    await keep("evicted", "true", like="running")
    POOL.run("condor_release", numbers["running"])
    await keep("second_run", "JobStatus == 2 && NumJobStarts == 2 && CumulativeRemoteUserCpu >= 2", like="running")
    POOL.run("condor_rm", numbers["running"])
    await keep("cancelled", "true", "condor_history", like="running")


async def record_epochs(adapter):
    with setting("JOB_EPOCH_HISTORY = $(SPOOL)/epochs"):
        await save("probe_epochs", lambda run: adapter.probe(run, "alice"))
        number = submit(POOL, busy("exit 1") + "max_retries = 2")
        wait_for(POOL, number, "true", "condor_history")
        await save("epochs", lambda run: look_up(adapter, run, number), number=number)


async def main():
    adapter, numbers = Htcondor(Htcondor.options_table()), {}

    def probe(run):
        return adapter.probe(run, "alice")

    await save("probe_no_history", probe, runner(POOL, _CONDOR_HISTORY=""))
    await save("probe", probe)
    await save("not_found", lambda run: look_up(adapter, run, "999999"), number="999999")
    await save("no_file", lambda run: adapter.history(run, 0, 1, None), runner(POOL, _CONDOR_HISTORY="/absent/history"))
    with POOL.without("schedd"):
        await save("probe_down", probe)
        await save("down", adapter.list_jobs)
        await save("down_window", lambda run: adapter.history(run, 0, 1, None))
    try:
        await record_jobs(adapter, numbers)
    finally:
        POOL.run("condor_rm", *numbers.values(), check=False)
    await record_epochs(adapter)


if __name__ == "__main__":
    asyncio.run(main())
