import pytest
from msgspec import structs

from adapters.model.command import Reply
from adapters.model.job import Job, JobState
from adapters.model.problem import ProblemCode, ProblemError
from adapters.model.spec import Action, JobAction, JobChanges, Target
from adapters.schedulers.pbsfamily.actions import read_refusals
from tests.adapters.schedulers.pbsfamily.replay import ADAPTERS, Answers, Scene, adapter, probed, recorded, rows_in

both = pytest.mark.parametrize("kind", ADAPTERS)
CANCEL = Action(JobAction.CANCEL)


def targets(*native_ids):
    return [Target(Job(number="1", native_id=each, state=JobState.QUEUED), whole=True) for each in native_ids]


@both
async def test_the_real_scheduler_took_the_exact_commands(kind):
    scheduler, run = await probed(kind), Scene(kind, "actions")
    queued, held, running = (run.facts[name] for name in ("queued", "held", "running"))
    changes = JobChanges(name="renamed", account="other", queue="paused", time_limit_seconds=600)

    assert await scheduler.act(run, Action(JobAction.HOLD), targets(queued)) == {}
    assert await scheduler.act(run, Action(JobAction.RELEASE), targets(queued)) == {}
    assert await scheduler.act(run, Action(JobAction.UPDATE, changes=changes), targets(held)) == {}
    job = (await scheduler.find_jobs(run, [scheduler.parse_id(held)])).jobs[0]
    assert (job.name, job.account, job.queue, job.time_limit_seconds) == ("renamed", "other", "paused", 600)
    assert await scheduler.act(run, Action(JobAction.SIGNAL, "CONT"), targets(running)) == {}
    refusals = await scheduler.act(run, Action(JobAction.REQUEUE), targets(running))
    assert refusals[running].code is ProblemCode.FORBIDDEN
    assert await scheduler.act(run, CANCEL, targets(queued)) == {}


@pytest.mark.parametrize(
    ("kind", "code", "numbers"),
    [
        ("pbs", ProblemCode.FORBIDDEN, (106, 109, 113, 119, 123, 126, 131, 134, 137, 140, 143, 146)),
        ("pbs", ProblemCode.NOT_FOUND, (132, 135, 138, 141, 144, 147, 154)),
        ("pbs", ProblemCode.WRONG_STATE, (114, 117, 125, 129, 133, 199, 231)),
        ("pbs", ProblemCode.REJECTED, (115, 118, 130, 225, 226)),
        ("torque", ProblemCode.FORBIDDEN, (70, 73, 74, 77, 80, 83, 86, 89, 91)),
        ("torque", ProblemCode.NOT_FOUND, (75, 84, 90, 92)),
        ("torque", ProblemCode.WRONG_STATE, (61, 66, 68, 76, 79, 82, 85, 88, 117)),
        ("torque", ProblemCode.REJECTED, (69,)),
    ],
)
def test_each_recorded_refusal_is_given_to_its_job(kind, code, numbers):
    for reply in (recorded(kind, number) for number in numbers):
        command, native_id = reply.error_text.partition(":")[0], reply.error_text.split()[-1]
        refusals = read_refusals(reply, command, ["77.localhost", native_id])
        assert {key: problem.code for key, problem in refusals.items()} == {native_id: code}


async def test_one_command_can_refuse_several_jobs_for_several_reasons():
    named = targets(*(f"{number}.localhost" for number in (10, 999999, 5, 12, 11)))
    refusals = await adapter("pbs").act(Answers(recorded("pbs", 152)), CANCEL, named)
    assert {
        key.partition(".")[0]: (each.code.name, each.stderr.count("localhost")) for key, each in refusals.items()
    } == {
        "999999": ("NOT_FOUND", 1),
        "5": ("FORBIDDEN", 1),
        "12": ("WRONG_STATE", 1),
    }


@pytest.mark.parametrize(
    ("kind", "number"), [*(("pbs", n) for n in (136, 139, 142, 145, 148)), *(("torque", n) for n in (78, 81, 87))]
)
def test_a_refusal_that_names_no_job_is_left_to_the_second_look(kind, number):
    assert read_refusals(recorded(kind, number), "qhold", ["1.s", "2.s"]) == {}


@pytest.mark.parametrize(("kind", "number"), [*(("pbs", n) for n in range(430, 435)), ("torque", 144), ("torque", 154)])
async def test_a_server_that_is_down_fails_the_whole_action(kind, number):
    with pytest.raises(ProblemError) as raised:
        await adapter(kind).act(Answers(recorded(kind, number)), CANCEL, targets("1.s"))
    assert raised.value.problem.code is ProblemCode.SCHEDULER_UNAVAILABLE


@both
async def test_a_thousand_jobs_take_one_command(kind):
    run = Answers(Reply(0))
    await adapter(kind).act(run, CANCEL, targets(*(f"{number}.server.example.org" for number in range(1000))))
    assert len(run.sent) == 1


@both
@pytest.mark.parametrize(("field", "value"), [("name", "two words"), ("queue", "batch@elsewhere"), ("queue", "-q")])
async def test_a_bad_change_runs_nothing(kind, field, value):
    run, changes = Answers(Reply(0)), JobChanges(account="other", **{field: value})
    with pytest.raises(ProblemError) as raised:
        await adapter(kind).act(run, Action(JobAction.UPDATE, changes=changes), targets("1.s"))
    assert (raised.value.problem.field, run.sent) == (f"changes.{field}", [])


async def test_an_array_is_signalled_through_its_running_tasks_and_held_only_as_a_whole():
    scheduler, run = adapter("pbs"), Answers(Reply(0))
    parent, *tasks = (await rows_in("pbs", recorded("pbs", 206))).values()
    whole = Target(structs.replace(parent, tasks=tuple(tasks)), whole=True)
    await scheduler.act(run, Action(JobAction.SIGNAL, "USR1"), [whole])
    refusals = await scheduler.act(run, Action(JobAction.HOLD), [whole, Target(tasks[2], whole=False)])
    assert run.sent == [("qsig", "-s", "SIGUSR1", "27[3].localhost", "27[4].localhost"), ("qhold", "27[].localhost")]
    assert {key: each.code for key, each in refusals.items()} == {"27[3].localhost": ProblemCode.UNSUPPORTED}
