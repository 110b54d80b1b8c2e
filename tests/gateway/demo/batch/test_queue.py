from signal import SIGKILL, SIGUSR2

import pytest

from adapters.model.job import JobOutcome, JobState, ReasonCode
from adapters.model.spec import DependencyCondition
from gateway.demo.batch.dispatcher import MAX_PROCESSES
from gateway.demo.batch.job import Dependency
from gateway.demo.batch.site import Fault


def test_a_job_is_shown_late_forgotten_soon_and_accounted_later_still(bench, clock):
    demo = bench(show_after=2, keep_finished=5, accounting_lag=10)
    job = demo.submit("true")
    demo.until(lambda: job.finished_at)
    seen = []
    for wait in (0, 2, 3, 5):
        clock.now += wait
        seen.append((demo.batch.listed(), demo.batch.find(job.number), list(demo.batch.accounted())))
    assert seen == [([], None, []), ([job], job, []), ([], None, []), ([], None, job.tasks)]


@pytest.mark.parametrize("is_accounted", [True, False])
def test_accounting_may_never_hear_of_a_job_cancelled_while_it_waited(bench, is_accounted):
    demo = bench(accounts_unstarted=is_accounted)
    (task,) = demo.submit("true", hold=True).tasks
    demo.batch.cancel(task)
    assert (task.outcome, task.exit_code, task.signal) == (JobOutcome.CANCELLED, None, None)
    assert list(demo.batch.accounted(task.number)) == [task] * is_accounted


def test_a_script_that_ignores_the_limits_signal_is_killed(bench, clock):
    demo = bench(limit_signal=SIGUSR2)
    (task,) = demo.submit("trap 'echo warned' USR2; echo up; while :; do sleep 1; done", time_limit=60).tasks
    demo.until_printed(task, "up")
    clock.now += 60
    demo.until_printed(task, "warned")
    assert task.state is JobState.COMPLETING
    clock.now += 2
    demo.until(lambda: task.is_finished)
    assert (task.outcome, task.signal) == (JobOutcome.TIMED_OUT, SIGKILL)


def test_an_arrays_throttle_lets_the_next_task_start_when_one_ends(bench):
    demo = bench()
    job = demo.submit("sleep 60", indices=range(1, 8, 2), max_running=2)
    demo.until(lambda: job.task(5).reason is ReasonCode.LIMIT)
    demo.batch.cancel(job.task(1))
    demo.until(lambda: job.task(5).is_active)
    assert [task.state.name for task in job.tasks] == ["FINISHED", "RUNNING", "RUNNING", "QUEUED"]


def test_only_so_many_scripts_run_at_once(bench):
    demo = bench()
    job = demo.submit("sleep 60", indices=range(MAX_PROCESSES + 5))
    demo.dispatcher.step()
    demo.dispatcher.step()
    assert job.active == MAX_PROCESSES
    assert job.tasks[-1].reason is ReasonCode.RESOURCES


@pytest.mark.parametrize(("cancels", "state"), [(False, JobState.BLOCKED), (True, JobState.FINISHED)])
def test_a_dependency_that_cannot_be_met_blocks_or_cancels(bench, cancels, state):
    demo = bench(failed_dependency_cancels=cancels)
    first = demo.submit("true")
    (task,) = demo.submit("true", dependencies=(Dependency(first.number, DependencyCondition.FAILED),)).tasks
    assert task.reason is ReasonCode.DEPENDENCY
    demo.until(lambda: first.finished_at)
    assert (task.state, task.started_at) == (state, None)


@pytest.mark.parametrize(("blocks", "state"), [(True, JobState.BLOCKED), (False, JobState.FINISHED)])
def test_a_missing_folder_blocks_or_fails_a_job_and_frees_its_node(bench, blocks, state):
    demo = bench(failed_start_blocks=blocks)
    (task,) = demo.submit("true", work_dir=str(demo.folder / "missing")).tasks
    demo.dispatcher.step()
    assert (task.state, task.restarts) == (state, 0)
    assert "missing" in task.error
    assert not any(node.cpus_in_use for node in demo.batch.site.nodes.values())


def test_a_requeued_script_runs_again(bench):
    demo = bench()
    (task,) = demo.submit("[ -e ran ] && exit 7; touch ran; echo up; sleep 60").tasks
    demo.until_printed(task, "up")
    demo.batch.requeue(task)
    demo.until(lambda: task.is_finished)
    assert (task.outcome, task.exit_code, task.restarts) == (JobOutcome.FAILED, 7, 1)


def test_made_up_jobs_make_way_for_a_real_one(bench):
    demo = bench(200)
    assert any(node.cpus_in_use for node in demo.batch.site.nodes.values() if node.cpus == 64)
    (task,) = demo.submit("sleep 60", node_count=7, cpus_per_node=64).tasks
    demo.dispatcher.step()
    assert [demo.batch.site.nodes[name].tasks for name in task.nodes] == [[task]] * 7


def test_a_job_that_fits_nowhere_keeps_no_other_waiting(bench):
    demo = bench()
    huge, small = demo.submit("true", cpus_per_node=65), demo.submit("true")
    demo.until(lambda: small.finished_at)
    assert huge.tasks[0].reason is ReasonCode.RESOURCES
    assert (demo.batch.site.faults(huge.request), demo.batch.site.faults(small.request)) == ([Fault.NO_SUCH_NODES], [])


def test_a_kept_text_is_made_anew_after_a_change(bench):
    demo = bench()
    job = demo.submit("true", queue="paused")
    (task,) = job.tasks

    def row():
        return task.cached("row", lambda task: f"{task.request.name} {task.reason.name}")

    assert row() == "test QUEUE_UNAVAILABLE"
    demo.batch.hold(task)
    assert row() == "test HELD"
    demo.batch.update(job, name="other")
    assert row() == "other HELD"
