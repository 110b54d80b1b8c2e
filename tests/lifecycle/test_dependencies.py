import pytest

from tests.lifecycle.cluster import unique_name


def waiting_for(cluster, first, when, script):
    second = cluster.submit(script, dependencies=[{"job": first["id"], "when": when}])
    assert cluster.reaches(second, "QUEUED", reason="DEPENDENCY")["dependsOn"] == [first["id"]]
    return second


@pytest.mark.parametrize(("when", "exit_code"), [("SUCCEEDED", 0), ("FAILED", 1), ("FINISHED", 1)])
def test_a_dependent_job_starts_after_the_other_has_ended(cluster, when, exit_code):
    file = unique_name()
    first = cluster.reaches(cluster.submit(f"sleep 2; touch {file}; exit {exit_code}", hold=True), "HELD")
    second = waiting_for(cluster, first, when, f"rm {file}")
    cluster.act("release", first)
    cluster.ends(second, "SUCCEEDED")


def test_a_job_can_wait_for_another_to_start(cluster):
    first = cluster.reaches(cluster.submit("sleep 590", hold=True), "HELD")
    second = waiting_for(cluster, first, "STARTED", "true")
    cluster.act("release", first)
    cluster.ends(second, "SUCCEEDED")
    cluster.act("cancel", cluster.reaches(first, "RUNNING"))


def test_a_job_whose_dependency_failed_never_runs(cluster):
    first = cluster.reaches(cluster.submit("exit 1", hold=True), "HELD")
    second = waiting_for(cluster, first, "SUCCEEDED", "true")
    cluster.act("release", first)
    # Some schedulers keep such a job for its owner to see, and others delete it.
    seen = cluster.reaches(second, "BLOCKED", "FINISHED")
    assert seen["startedAt"] is None
    if seen["state"] == "BLOCKED":
        assert seen["reason"]["code"] == "DEPENDENCY"
        cluster.act("cancel", second)
    cluster.ends(second, "CANCELLED")
