"""A frontend can be written against the demo's Slurm, and no other cluster of the demo fails on its query."""

import pytest

from tests.serving import running, wait_for

FIELDS = """id waiting { jobsAhead priorityFactors { name value } limit { name resource setOn max used } }
    steps { nativeId name commandLine nativeState exitCode exitSignal startedAt elapsedSeconds cpuSeconds
    peakMemoryBytes nodeNames } liveUsage { observedAt cpuSeconds peakMemoryBytes cpuEfficiency } script failure"""
SUBMIT = "mutation($input: SubmitJobInput!) { submitJob(input: $input) { job { id } } }"


@pytest.fixture(scope="module")
def demo():
    with running("demo") as gateway:
        yield gateway


def names_with_values(value):
    if isinstance(value, dict):
        return {name for name, each in value.items() if each is not None} | names_with_values(list(value.values()))
    return {name for each in value for name in names_with_values(each)} if isinstance(value, list) else set()


def test_slurm_has_a_value_for_every_field(demo):
    nodes = f"nodes {{ {FIELDS} }}"
    own = f'own: jobHistory(filter: {{clusters: ["slurm"], mine: true}}) {{ {nodes} }}'
    found = demo.ask(f"{{ jobs(first: 1000) {{ {nodes} }} jobHistory(first: 500) {{ {nodes} }} {own} }}")
    of_slurm = [job for page in found.values() for job in page["nodes"] if job["id"].startswith("slurm:")]
    assert names_with_values(of_slurm) == set(FIELDS.replace("{", " ").replace("}", " ").split())


def test_a_missing_output_folder_is_named(demo):
    given = {"cluster": "slurm", "script": "true", "stdoutPath": "/nonexistent/out"}
    job_id = demo.ask(SUBMIT, {"input": given})["submitJob"]["job"]["id"]
    query = f'{{ job(id: "{job_id}") {{ failure }} }}'
    failure = wait_for(lambda: demo.ask(query)["job"]["failure"])
    assert failure.endswith("Its output folder /nonexistent does not exist.")


def test_grid_engine_refuses_a_signal_and_says_what_to_do_instead(demo):
    query = 'mutation { signalJobs(ids: ["gridengine:1"], signal: "USR1") { results { problem { code message } } } }'
    (result,) = demo.ask(query)["signalJobs"]["results"]
    assert result["problem"]["code"] == "UNSUPPORTED"
    assert "-notify" in result["problem"]["message"]
