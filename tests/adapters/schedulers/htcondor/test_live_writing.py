"""Submits and acts through the whole service, on the testbed's pool. HTCondor's own commands are the judge."""

import asyncio
import os
import random
import secrets
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from adapters.model.spec import JobChanges
from adapters.schedulers import api
from adapters.schedulers.htcondor import Htcondor, quoting
from adapters.schedulers.htcondor.parse_ads import read_ads
from adapters.schedulers.htcondor.values import text
from adapters.testing import broken_meanings
from tests.adapters.schedulers.htcondor import by_hand
from tests.adapters.schedulers.htcondor.alice import ALICE, alice_on, in_states, until, waiting_at
from tests.adapters.schedulers.htcondor.replay import delivered, look_up
from tests.serving import wait_for
from tests.stage import ADMIN

ODD_PIECES = (
    *("$(ClusterId)", "$$(Name)", "$$([1+1])", "$ENV(HOME)", "$INT(x)", "$(DOLLAR)", "$$(DOLLARDOLLAR)", "$Fn(x)"),
    *("$", "(", ")", "\\", "\\\\", '"', "'", '\\"', " ", "#", "=", ",", ";", "@=end", "{id}", "queue", "é日🙂", "x"),
)


def odd_texts(count, seed):
    """Each piece alone and at the end of a text, and then mixtures."""
    pick = random.Random(seed)
    mixed = ["".join(pick.choices(ODD_PIECES, k=pick.randint(2, 6))) for _ in range(count)]
    return [*ODD_PIECES, *(f"x{each}" for each in ODD_PIECES), *mixed]


@pytest.fixture
async def alice(pool, tmp_path):
    async with alice_on(pool, tmp_path) as alice:
        yield alice


def side_by_side(steps):
    """Marks a test that mostly waits for its jobs. All such tests run at once, each with an Alice of its own."""

    def test(failures):
        if failure := failures[steps]:
            raise failure

    test.steps = steps
    return test


@pytest.fixture(scope="module")
def failures(request, pool, tmp_path_factory):
    chosen = [
        item.function.steps
        for item in request.session.items
        if "failures" in item.fixturenames and item.path == request.path
    ]

    async def run(steps):
        async with alice_on(pool, tmp_path_factory.mktemp("state")) as alice:
            await steps(alice)

    async def run_all():
        return await asyncio.gather(*map(run, chosen), return_exceptions=True)

    return dict(zip(chosen, asyncio.run(run_all()), strict=True))


def test_any_text_reaches_the_ad_and_is_read_back(pool):
    texts = {f"T{n}": each for n, each in enumerate(odd_texts(300, seed=19))}
    commands = [f"MY.{key}={quoting.expression(each)}" for key, each in texts.items()]
    job = pool.run("condor_submit", "-terse", "executable=/bin/true", "hold=true", *commands, "-queue", "1").split()[0]
    try:
        for command in ("condor_q", "condor_history"):
            by_hand.wait_for(pool, job, "true", command)
            assert pool.run(command, job, "-af:t", "ClusterId", *texts, "ClusterId").split("\t")[1:-1] == [
                *texts.values()
            ]
            printed = pool.run(command, job, "-json", "-attributes", ",".join(texts))
            (ad,) = read_ads(command, printed.encode()).ads
            assert {key: text(ad, key) for key in texts} == texts
            # The schedd looks for this in the ad's text when it starts the job.
            assert "$$(" not in printed
            pool.run("condor_rm", job, check=False)
    finally:
        pool.run("condor_rm", job, check=False)


@side_by_side
async def test_odd_names_folders_and_paths_stay_text_in_jobs_that_run(alice):
    async def run(n, odd, **more):
        folder = alice.folder / ("a \"b' $c #" if "array" in more else f"{n}{odd}")
        folder.mkdir()
        shutil.chown(folder, "alice")
        values = {"arguments": [f"{odd}\nqueue"], "environment": [{"name": "ODD", "value": f"{odd}\n"}]}
        paths = {"workDir": str(folder), "stdoutPath": f"o{n}{odd}", "stderrPath": f"e{n}{odd}"}
        script = '#!/bin/sh\nprintf %s "$1$ODD"; printf %s "$PWD" >&2'
        job = await alice.submit(script, name=f"n{odd}", **values, **paths, **more)
        job += ".0" * ("array" in more)
        await alice.reaches(job, "FINISHED")
        seen = await alice.stage.job(job, "outcome name workDir stdoutPath output { text }", ALICE)
        assert seen == {
            "outcome": "SUCCEEDED",
            "name": f"n{odd}",
            "workDir": str(folder),
            "stdoutPath": f"{folder}/o{n}{odd}",
            "output": {"text": f"{odd}\nqueue{odd}\n"},
        }
        # With file transfer, the job runs in a scratch folder, and what it leaves there is brought back.
        ran_in = (folder / f"e{n}{odd}").read_text()
        assert "/condor/execute/" in ran_in if "nativeArguments" in more else ran_in == str(folder)
        assert sorted(each.name for each in folder.iterdir()) == [f"e{n}{odd}", f"o{n}{odd}"]

    everything = "".join(ODD_PIECES) + "\\"
    await asyncio.gather(
        *(run(n, odd) for n, odd in enumerate([everything, " a b ", '"', *odd_texts(5, seed=20)[-5:]])),
        run("factory", everything, array={"start": 1, "end": 1, "maxRunning": 1}),
        run("transfer", everything, nativeArguments=["should_transfer_files=YES"]),
    )


@side_by_side
async def test_a_job_has_the_environment_that_it_has_by_hand(alice):
    script = "#!/bin/sh\nenv | cut -d= -f1 | grep -v _CONDOR_ANCESTOR | sort; umask; pwd; grep SigIgn /proc/$$/status\n"
    (file := alice.folder / "by-hand").write_text(script)
    file.chmod(0o755)
    number = by_hand.submit(alice.pool, f"executable = {file}\ninitialdir = {alice.folder}\noutput = by-hand.out")
    plain, wrapped = await alice.submit(script), await alice.submit(script, arguments=["x"])
    copied = await alice.submit('#!/bin/sh\necho "$USER $1"', nativeArguments=["getenv = true", "arguments=$(ProcId)"])
    await alice.reaches(f"{number}.0", "FINISHED")
    expected = (alice.folder / "by-hand.out").read_text()
    assert "_CONDOR_SCRATCH_DIR\n" in expected
    for job, printed in ((plain, expected), (wrapped, expected), (copied, "alice 0\n")):
        seen = await alice.reaches(job, "FINISHED", "stdoutPath output { text }")
        assert (seen["stdoutPath"], seen["output"]["text"]) == (f"{alice.folder}/condor-{job}.out", printed)


async def test_real_jobs_keep_the_common_meanings(alice):
    adapter, live = Htcondor(Htcondor.options_table()), by_hand.runner(alice.pool)
    await adapter.probe(live, "alice")

    async def scene(condition, script="sleep 300", command="condor_q", cancel=False, **options):
        job, replies = await alice.submit(script, **options), {}
        if cancel:
            assert await alice.act("cancel", job) == ["ok"]
        await asyncio.to_thread(by_hand.wait_for, alice.pool, job, condition, command)

        async def once(*argv, stream=None):
            """The suite reads each scene twice, and compares the two."""
            if argv not in replies:
                replies[argv] = await live(*argv)
            return delivered(replies[argv], stream)

        await look_up(adapter, once, job)
        return lambda: look_up(adapter, once, job)

    scenes = {
        "queued": scene("JobStatus == 1", nativeArguments=[by_hand.NEVER_MATCHES.strip()]),
        "held": scene("JobStatus == 5", hold=True),
        "start_time": scene("JobStatus == 1", startAfter=(datetime.now(UTC) + timedelta(days=1)).isoformat()),
        "blocked": scene("JobStatus == 5", stdoutPath="missing/out"),
        "running": scene("JobStatus == 2"),
        "array": scene("JobStatus == 2", array={"start": 1, "end": 3, "maxRunning": 1}),
        "succeeded": scene("JobStatus == 4", "true", "condor_history"),
        "failed": scene("JobStatus == 4", "exit 3", "condor_history"),
        "cancelled": scene("JobStatus == 3", command="condor_history", cancel=True, hold=True),
        "timed_out": scene("JobStatus == 3", command="condor_history", timeLimitSeconds=1),
    }
    seen = dict(zip(scenes, await asyncio.gather(*scenes.values()), strict=True))
    assert await broken_meanings(Htcondor, seen) == []


async def test_options_reach_the_ad_and_can_be_changed(alice):
    job = await alice.submit(
        hold=True,
        account="physics",
        cpusPerNode=2,
        nodeCount=1,
        memoryPerNodeBytes=3 * 2**20 + 1,
        gpusPerNode=1,
        gpuType="NVIDIA A100",
        email={"to": ["a@example.org", "b@example.org"]},
    )
    expected = {
        "AccountingGroup": "physics.alice",
        "RequestCpus": "2",
        "RequestMemory": "4",
        "RequestGPUs": "1",
        "unparse(RequireGPUs)": 'DeviceName == "NVIDIA A100"',
        "NotifyUser": "a@example.org,b@example.org",
        "JobNotification": "2",
    }
    assert {key: alice.value(job, key) for key in expected} == expected
    changes = r'changes: {name: "$$(x) \\", account: "chemistry", timeLimitSeconds: 7}'
    assert await alice.act("update", job, more=changes) == ["ok"]
    changed = [alice.value(job, key) for key in ("JobBatchName", "AccountingGroup", "HpcqlTimeLimit")]
    assert changed == ["$$(x) \\", "chemistry.alice", "7"]
    assert "HpcqlTimeLimit" in alice.value(job, "unparse(PeriodicRemove)")
    assert await alice.act("update", job, more='changes: {queue: "x"}') == ["UNSUPPORTED"]


async def test_a_time_limit_never_replaces_a_jobs_own_policy(alice):
    own = await alice.submit(hold=True, nativeArguments=["periodic_remove = NumJobStarts > 9"])
    other = await alice.submit(hold=True)
    assert await alice.act("update", own, other, more="changes: {timeLimitSeconds: 60}") == ["UNSUPPORTED", "ok"]
    assert alice.value(own, "unparse(PeriodicRemove)") == "NumJobStarts > 9"


@side_by_side
async def test_a_new_time_limit_ends_what_had_not_started_and_leaves_a_running_task_its_own(alice):
    async def plain():
        job = await alice.submit("sleep 300", hold=True, timeLimitSeconds=900)
        assert await alice.act("update", job, more="changes: {timeLimitSeconds: 1}") == ["ok"]
        assert await alice.act("release", job) == ["ok"]
        assert (await alice.reaches(job, "FINISHED"))["outcome"] == "TIMED_OUT"

    async def array(limit):
        gate = alice.folder / f"gate{limit}"
        script = f'[ "$HPCQL_ARRAY_INDEX" = 1 ] || exec sleep 300; {waiting_at(gate)}'
        job = await alice.submit(script, array={"start": 1, "end": 2, "maxRunning": 1}, timeLimitSeconds=limit)
        await until(gate.exists)
        assert await alice.act("update", job, more="changes: {timeLimitSeconds: 1}") == ["ok"]
        gate.unlink()
        await alice.tasks(job, in_states("FINISHED", "FINISHED"))
        ended = [await alice.stage.job(f"{job}.{at}", "outcome timeLimitSeconds", ALICE) for at in (0, 1)]
        assert [tuple(each.values()) for each in ended] == [("SUCCEEDED", limit), ("TIMED_OUT", 1)]

    await asyncio.gather(plain(), array(900), array(None))


@side_by_side
async def test_a_job_that_takes_its_time_to_end_is_requeued_and_can_be_cancelled_twice(alice):
    gate, signalled = alice.folder / "gate", alice.folder / "signalled"
    job = await alice.submit(f"trap 'touch {signalled}' TERM; {waiting_at(gate)}")
    for verbs in (["requeue"], ["cancel", "cancel"]):
        await until(gate.exists)
        for verb in verbs:
            assert await alice.act(verb, job) == ["ok"]
            await until(signalled.exists)
        signalled.unlink()
        gate.unlink()
    assert (await alice.reaches(job, "FINISHED"))["outcome"] == "CANCELLED"


@side_by_side
async def test_tasks_have_their_own_indices_and_htcondors_ids(alice):
    async def run(indices, /, **array):
        job = await alice.submit('echo "$HPCQL_ARRAY_INDEX"', array=array)
        tasks = await alice.tasks(job, in_states(*["FINISHED"] * len(indices)))
        found = [(task["nativeId"], task["arrayIndex"], task["output"]["text"]) for task in tasks]
        assert found == [(f"{job}.{at}", index, f"{index}\n") for at, index in enumerate(indices)]

    await asyncio.gather(
        run([7], start=7, end=7),
        run([5, 8, 11], start=5, end=12, step=3),
        run([0, 1, 2**31 - 1], indices=[0, 1, 2**31 - 1]),
        run([3, 4, 90], indices=[3, 4, 90], maxRunning=2),
    )


@side_by_side
async def test_a_factory_is_held_released_changed_and_cancelled_with_the_tasks_that_it_has_yet_to_make(alice):
    job = await alice.submit("sleep 300", array={"start": 10, "end": 40, "step": 10, "maxRunning": 2}, hold=True)
    await alice.tasks(job, in_states(*["HELD"] * 4))
    assert await alice.act("release", job) == ["ok"]
    tasks = await alice.tasks(job, in_states("RUNNING", "RUNNING", "QUEUED", "QUEUED"))
    assert (tasks[3]["nativeId"], tasks[3]["arrayIndex"], tasks[3]["allowedActions"]) == (f"{job}.3", 40, [])
    cancel = f'mutation {{ cancelJobs(ids: ["a:{job}.3"]) {{ results {{ problem {{ message }} }} }} }}'
    assert "has not made this task yet" in (await alice.stage.ask(cancel, ALICE))["results"][0]["problem"]["message"]

    assert await alice.act("hold", job) == ["ok"]
    assert await alice.act("update", job, more='changes: {name: "renamed"}') == ["ok"]
    assert await alice.act("cancel", f"{job}.0") == ["ok"]
    await alice.tasks(job, in_states("FINISHED", "RUNNING", "HELD", "HELD"))
    assert await alice.act("release", job) == ["ok"]
    await alice.tasks(job, in_states("FINISHED", "RUNNING", "RUNNING", "QUEUED"))
    assert (alice.value(f"{job}.1", "NumShadowStarts"), alice.value(f"{job}.2", "JobBatchName")) == ("1", "renamed")

    assert await alice.act("cancel", job) == ["ok"]
    tasks = await alice.tasks(job, in_states(*["FINISHED"] * 4))
    assert [(task["nativeId"], task["outcome"]) for task in tasks] == [(f"{job}.{n}", "CANCELLED") for n in range(4)]


@side_by_side
async def test_a_job_that_an_error_holds_runs_once_that_is_mended(alice):
    job = await alice.submit("echo ran", stdoutPath="missing/out")
    blocked = await alice.reaches(job, "BLOCKED", "reason { nativeText } allowedActions")
    assert "missing/out" in blocked["reason"]["nativeText"]
    assert "RELEASE" in blocked["allowedActions"]
    alice.pool.run("mkdir", alice.folder / "missing")
    assert await alice.act("release", job) == ["ok"]
    assert (await alice.reaches(job, "FINISHED", "output { text }"))["output"] == {"text": "ran\n"}


async def test_a_word_is_no_job_and_another_users_job_is_forbidden(alice):
    mine = await alice.submit(hold=True)
    bobs = by_hand.submit(alice.pool, f"{by_hand.SLEEP}hold = true", count=2, user="bob")
    try:
        assert set(await alice.act("cancel", "alice", "-all", f"{mine} alice")) == {"BAD_INPUT"}
        assert await alice.stage.act("release", f"{bobs}.0", viewer=ADMIN) == ["FORBIDDEN"]
        assert [alice.value(each, "JobStatus") for each in (mine, f"{bobs}.0")] == ["5", "5"]
        # Beside an array that it may remove, condor_rm reports success for both.
        array = await alice.submit(hold=True, array={"start": 1, "end": 2})
        assert await alice.stage.act("cancel", bobs, array, viewer=ADMIN) == ["FORBIDDEN", "ok"]
    finally:
        alice.pool.run("condor_rm", bobs, user="bob")


async def test_a_preview_gives_condor_submits_verdict_and_touches_nothing(alice):
    (kept := alice.folder / "kept").write_text("results")
    fine = await alice.preview(stdoutPath="kept", array={"start": 1, "end": 10**9})
    assert (fine["command"][0], fine["problem"], kept.read_text()) == ("condor_submit", None, "results")
    assert (await alice.preview(nativeArguments=["request_cpus=1+"]))["problem"]["code"] == "REJECTED"
    assert list(alice.folder.iterdir()) == [kept]


async def test_htcondors_refusals_are_quoted_and_free_the_key(alice):
    for command, words in (
        ("request_cpus=1+", "RequestCpus = 1+"),
        ("universe=nowhere", "nowhere"),
        ("initialdir=/no/such", "No such directory"),
        ("notification=Often", "Notification must be"),
        ("+Forbidden = true", "This site forbids the job."),
    ):
        answer = await alice.try_submit(nativeArguments=[command], idempotencyKey="one")
        assert (answer["status"], answer["problem"]["code"]) == ("NOT_SUBMITTED", "REJECTED"), answer
        assert words in answer["problem"]["message"]


async def test_with_the_schedd_down_nothing_is_submitted_or_done_and_the_key_is_free(alice):
    job = await alice.submit(hold=True)
    held = api.Target(api.Job(number=job.partition(".")[0], native_id=job, state=api.JobState.HELD), whole=False)
    actions = [api.Action(api.JobAction.CANCEL), api.Action(api.JobAction.UPDATE, changes=JobChanges(name="x"))]
    with alice.pool.without("schedd"):
        answer = await alice.try_submit(hold=True, idempotencyKey="one")
        assert (answer["status"], answer["problem"]["code"]) == ("NOT_SUBMITTED", "SCHEDULER_UNAVAILABLE")
        for action in actions:
            with pytest.raises(api.ProblemError, match="no answer from HTCondor's schedd"):
                await Htcondor.act(by_hand.runner(alice.pool), action, [held])
    await alice.submit(hold=True, idempotencyKey="one")


async def test_a_script_is_kept_while_its_job_waits_however_long_and_then_removed(alice):
    async def script_of(**options):
        script = f"#!/bin/sh\n# {secrets.token_hex(8)}\n"
        job = await alice.submit(script, hold=True, **options)
        return job, next(file for file in alice.folder.glob("scripts/*/*/*") if file.read_text() == script)

    (_, waiting), (_, of_factory) = await script_of(), await script_of(array={"start": 1, "end": 2, "maxRunning": 1})
    (ended, old), (just_ended, recent) = await script_of(), await script_of()
    unmarked_job, unmarked = await script_of()
    alice.pool.run("condor_qedit", unmarked_job, "HpcqlMarker=undefined")
    assert {each.stat().st_mode & 0o777 for each in (old, old.parent)} == {0o700}
    assert await alice.act("cancel", ended, just_ended) == ["ok", "ok"]
    wait_for(lambda: not alice.pool.run("condor_q", ended, just_ended, "-af", "ProcId"))
    (other := old.with_name("thesis")).touch()
    schedd = old.parent.parent
    assert schedd.name == alice.value(unmarked_job, "GlobalJobId").partition("#")[0]
    elsewhere = schedd.with_name("another-schedd") / old.relative_to(schedd)
    alice.pool.run("install", "-D", old, elsewhere)
    for file in (waiting, of_factory, unmarked, old, other, elsewhere):
        os.utime(file, (0, 0))
    await alice.stage.fleet.submissions.prune_receipts()
    assert set(old.parent.iterdir()) == {waiting, of_factory, unmarked, recent, other}
    assert elsewhere.exists()


async def test_a_script_that_cannot_be_saved_is_not_submitted(alice):
    (alice.folder / "scripts").touch()
    answer = await alice.try_submit()
    assert (answer["status"], answer["problem"]["code"]) == ("NOT_SUBMITTED", "COMMAND_FAILED")
    assert "scripts_dir" in answer["problem"]["message"]
