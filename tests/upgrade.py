"""Upgrades a gateway of an earlier commit in place, on SQLite and on Redis: `python -m tests.upgrade COMMIT...`.

The old gateway submits to the testbed's Slurm and Grid Engine, and is killed during its last submit. Today's then
starts on the same settings and store. It must know every key, tag and cancel, and make no second job for any key.
"""

import argparse
import io
import secrets
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

from tests.redis_server import redis_server
from tests.serving import HPCQL, ROOT, serving, wait_for
from tests.testbed import Testbed

SUBMIT = """mutation($input: SubmitJobInput!) {
  submitJob(input: $input) { status replayed job { id } problem { code } }
}"""
SUBMISSION = "query($key: String!) { submission(idempotencyKey: $key) { status job { id } } }"
JOB = "query($id: ID!) { job(id: $id, maxAgeSeconds: 0) { id name state outcome tags } }"
CANCEL = "mutation($ids: [ID!]!) { cancelJobs(ids: $ids) { results { ok } } }"
KINDS = {
    "held": {"hold": True},
    "array": {"hold": True, "array": {"start": 1, "end": 3}},
    "cancelled": {"hold": True},
    "failed": {"script": "exit 3"},
}
OUTCOMES = {"cancelled": "CANCELLED", "failed": "FAILED"}


def _input(run, cluster, kind):
    name = f"up{run}-{cluster}-{kind}"
    common = {"cluster": cluster, "name": name, "idempotencyKey": name, "tags": [run, kind], "script": "true"}
    return {**common, **KINDS.get(kind, {"hold": True})}


def _submit(gateway, given, viewer="alice"):
    return gateway.ask(SUBMIT, {"input": given}, viewer)["submitJob"]


def _settled(gateway, job_id, kind):
    def read():
        job = gateway.ask(JOB, {"id": job_id})["job"]
        return job if (job["outcome"] or job["state"]) == OUTCOMES.get(kind, "HELD") else None

    return wait_for(read)


def _fill(old, testbed, run):
    """Returns each input with its job, and the input whose submit was cut short."""
    made = []
    for cluster in ("slurm", "gridengine"):
        for kind in KINDS:
            job_id = _submit(old, given := _input(run, cluster, kind))["job"]["id"]
            if kind == "cancelled":
                old.ask(CANCEL, {"ids": [job_id]})
            made.append((given, _settled(old, job_id, kind)))
    in_doubt = _input(run, "slurm", "doubt")
    with ThreadPoolExecutor() as threads, testbed.without("slurmctld", "freeze"):
        threads.submit(_submit, old, in_doubt)
        wait_for(lambda: in_doubt["name"] in testbed.run("ps", "-ww", "-C", "sbatch", "-o", "args", check=False))
        old.process.kill()
    return made, in_doubt


def _check(new, testbed, run, made, in_doubt):
    for given, job in made:
        assert new.ask(JOB, {"id": job["id"]})["job"] == job, job
        assert job["tags"] == given["tags"], job
        found = new.ask(SUBMISSION, {"key": given["idempotencyKey"]})["submission"]
        assert found == {"status": "ACCEPTED", "job": {"id": job["id"]}}, found
        assert _submit(new, given) == {**found, "replayed": True, "problem": None}, given
        assert _submit(new, {**given, "script": "false"})["problem"] == {"code": "CONFLICT"}, given
        assert new.ask(SUBMISSION, {"key": given["idempotencyKey"]}, "bob")["submission"] is None, given
    answer = wait_for(lambda: (each := _submit(new, in_doubt))["status"] != "UNCONFIRMED" and each)
    assert (answer["status"], answer["replayed"]) == ("ACCEPTED", True), answer
    numbers = testbed.run("squeue", "--noheader", "--format=slurm:%i", f"--name={in_doubt['name']}").split()
    assert numbers == [answer["job"]["id"]], numbers
    tagged = new.ask(f'{{ jobs(filter: {{tags: ["{run}"], states: [HELD]}}, maxAgeSeconds: 0) {{ nodes {{ id }} }} }}')
    held = {*numbers, *(job["id"] for _, job in made if job["state"] == "HELD")}
    assert {job["id"] for job in tagged["jobs"]["nodes"]} == held, tagged
    assert all(each["ok"] for each in new.ask(CANCEL, {"ids": list(held)})["cancelJobs"]["results"])


def upgrade(tree, state, testbed):
    clusters = {kind: {"scheduler": kind, "ssh": testbed.ssh()} for kind in ("slurm", "gridengine")}
    settings, run = {"server": {"state": state}, "clusters": clusters}, secrets.token_hex(3)
    with serving(settings, command=("env", "-C", str(tree), *HPCQL)) as old:
        # The checkout is installed, so Python falls back on today's code without a word, as under PYTHONSAFEPATH.
        assert any(tree.glob("adapters/cluster/store/**/*.pyc")), "the old gateway did not load the old code"
        made, in_doubt = _fill(old, testbed, run)
    with serving(settings) as new:
        _check(new, testbed, run, made, in_doubt)
    return len(made) + 1


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade", description=__doc__)
    parser.add_argument("commits", nargs="+", metavar="COMMIT", help="its code is run with today's libraries")
    commits, testbed = parser.parse_args().commits, Testbed()
    if problem := testbed.problem():
        parser.error(f"{problem}. As root: tests/testbed/testbed up")
    for commit in commits:
        with ExitStack() as stack:
            tree = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            files = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
            subprocess.run(["tar", "-x", "-C", tree], input=files, check=True)
            states = {"SQLite": f"sqlite:///{tree}/state.db", "Redis": stack.enter_context(redis_server(tree)).url}
            for store, state in states.items():
                try:
                    with redirect_stderr(io.StringIO()) as logs:
                        keys = upgrade(tree, state, testbed)
                except BaseException:
                    print(logs.getvalue(), file=sys.stderr)
                    raise
                print(f"{commit} on {store}: {keys} keys, with their jobs and tags, are whole.")


if __name__ == "__main__":
    main()
