"""Jobs that are submitted beside the gateway, with the schedulers' own commands."""

import re

from tests.serving import wait_for

PRIVATE_WORD = "s3cret-of-bob"
PROBLEM = "problem { code message exitCode stderr }"
FRESH = {"cache_seconds": 0.2, "min_refresh_seconds": 0}


class Jobs:
    def __init__(self, testbed, folder):
        self._testbed = testbed
        self._folder = folder
        self._numbers = {"slurm": [], "gridengine": []}

    def submit(self, cluster, *options, script="true", user="alice"):
        command = {"slurm": ("sbatch", "--parsable", "-D"), "gridengine": ("qsub", "-terse", "-S", "/bin/sh", "-wd")}
        printed = self._testbed.run(
            *command[cluster], self._folder, *options, stdin=f"#!/bin/sh\n{script}\n".encode(), user=user
        )
        self._numbers[cluster].append(re.match(r"\d+", printed)[0])
        return f"{cluster}:{self._numbers[cluster][-1]}"

    def cancel_all(self):
        for cluster, command in (("slurm", "scancel"), ("gridengine", "qdel")):
            if numbers := self._numbers[cluster]:
                self._testbed.run(command, *numbers, user="root", check=False)


def job(gateway, job_id, fields, viewer=None):
    return gateway.ask(f"query($id: ID!) {{ job(id: $id, maxAgeSeconds: 0) {{ {fields} }} }}", {"id": job_id}, viewer)[
        "job"
    ]


def job_error(gateway, job_id, fields, viewer=None):
    response = gateway.post(
        f"query($id: ID!) {{ job(id: $id, maxAgeSeconds: 0) {{ {fields} }} }}", {"id": job_id}, viewer
    )
    (error,) = response["errors"]
    return {"message": error["message"], "data": response["data"]["job"], **error["extensions"]}


def reach(gateway, job_id, state, viewer=None):
    wait_for(lambda: job(gateway, job_id, "state", viewer)["state"] == state, 60)


def submit(gateway, viewer, **given):
    mutation = f"mutation($input: SubmitJobInput!) {{ submitJob(input: $input) {{ status job {{ id }} {PROBLEM} }} }}"
    return gateway.ask(mutation, {"input": given}, viewer)["submitJob"]


def cancel(gateway, job_id, viewer):
    mutation = f"mutation($id: ID!) {{ cancelJobs(ids: [$id]) {{ results {{ ok {PROBLEM} }} }} }}"
    return gateway.ask(mutation, {"id": job_id}, viewer)["cancelJobs"]["results"][0]


def listed(gateway, cluster, fields, viewer=None, arguments="maxAgeSeconds: 0"):
    """By id, and by default as they are now."""
    query = f'{{ jobs(filter: {{ clusters: ["{cluster}"] }}, first: 10000 {arguments}) {{ nodes {{ id {fields} }} }} }}'
    return {node.pop("id"): node for node in gateway.ask(query, viewer=viewer)["jobs"]["nodes"]}
