from adapters.model.job import JobOutcome, JobState, ReasonCode
from gateway.demo.batch.population import MAX_HISTORY

QUIRKS = {"blocked_reasons": (ReasonCode.DEPENDENCY, ReasonCode.ERROR), "loses_touch": True}


def tasks_of(demo):
    return [task for job in demo.batch.jobs.values() for task in job.tasks]


def let_pass(demo, clock, seconds):
    for _ in range(seconds // 5):
        clock.now += 5
        demo.population.step()


def test_made_up_jobs_start_in_every_state_with_varied_reasons_and_outcomes(bench):
    tasks = tasks_of(bench(80, **QUIRKS))
    assert {task.state for task in tasks} == set(JobState) - {JobState.SUBMITTED}
    assert {task.reason.name for task in tasks if task.reason} == {
        *("RESOURCES", "PRIORITY", "LIMIT", "HELD", "DEPENDENCY", "START_TIME", "QUEUE_UNAVAILABLE", "ERROR")
    }
    assert {task.outcome.name for task in tasks if task.outcome} == {"SUCCEEDED", "FAILED", "CANCELLED", "TIMED_OUT"}
    assert len({task.request.owner for task in tasks}) > 10
    assert any(task.index for task in tasks)


def test_hours_later_the_jobs_are_new_but_their_number_and_the_nodes_books_hold(bench, clock):
    demo = bench(80, **QUIRKS)
    first_new_number = demo.batch.next_number
    let_pass(demo, clock, 2 * 3600)
    unfinished = [job for job in demo.batch.jobs.values() if job.unfinished]
    assert len(unfinished) == 80
    assert sum(job.number >= first_new_number for job in unfinished) > 70
    assert len(demo.batch.jobs) == 80 + MAX_HISTORY
    tasks = tasks_of(demo)
    assert {JobState.RUNNING, JobState.QUEUED, JobState.HELD, JobState.BLOCKED} <= {task.state for task in tasks}
    for node in demo.batch.site.nodes.values():
        on_it = [task for task in tasks if task.is_active and node.name in task.nodes]
        assert node.cpus_in_use == sum(task.request.cpus_per_node for task in on_it) <= node.cpus
    assert set(demo.folder.glob("*.out")) == {
        demo.output(task) for task in tasks if task.started_at and task.request.owner == "alice"
    }


def test_made_up_times_are_in_order_and_within_the_limit(bench, clock):
    demo = bench(80, **QUIRKS)
    let_pass(demo, clock, 600)
    started = [task for task in tasks_of(demo) if task.started_at]
    assert started
    for task in started:
        assert task.job.submitted_at <= task.started_at <= (task.finished_at or clock.now) <= clock.now
        assert task.elapsed(clock.now) <= task.request.time_limit + 5
        assert task.outcome is not JobOutcome.TIMED_OUT or task.elapsed(clock.now) >= task.request.time_limit - 2


def test_a_made_up_job_that_the_user_holds_stays_held(bench, clock):
    demo = bench(80)
    mine = [task for task in tasks_of(demo) if task.request.owner == "alice" and task.state is JobState.QUEUED]
    for task in mine:
        demo.batch.hold(task)
    let_pass(demo, clock, 600)
    assert {task.state for task in mine} == {JobState.HELD}
