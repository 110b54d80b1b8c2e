"""Apollo Client, urql and Relay, with nothing set but the address and the token."""

import getpass
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from gateway.demo import demo_clusters
from tests.serving import ROOT, serving, wait_for

pytestmark = pytest.mark.xdist_group("client_defaults")

CLIENTS = Path(__file__).parent / "clients"
SUBMIT = """mutation($name: String) {
  submitJob(input: {cluster: "slurm", script: "#!/bin/sh\\ntrue", name: $name, hold: true}) { job { id } }
}"""
LISTED = "{ jobs(filter: {mine: true}) { nodes { id state } } }"


@pytest.fixture(scope="module")
def gateway():
    viewers = {"me": {"user": getpass.getuser(), "scopes": ["read", "write"]}}
    with demo_clusters(0) as demo, serving({"clusters": {"slurm": demo["clusters"]["slurm"]}}, viewers) as running:
        yield running


@pytest.fixture
def held(gateway):
    """The names of three held jobs by their ids, newest first. They are the viewer's only unfinished ones."""

    def states():
        return {job["id"]: job["state"] for job in gateway.ask(LISTED)["jobs"]["nodes"]}

    names = {gateway.ask(SUBMIT, {"name": name})["submitJob"]["job"]["id"]: name for name in ("a", "b", "c")}
    wait_for(lambda: states() == dict.fromkeys(names, "HELD"))
    yield dict(reversed(names.items()))
    gateway.ask("mutation($ids: [ID!]!) { cancelJobs(ids: $ids) { results { ok } } }", {"ids": list(names)})


def run_node(folder, *arguments):
    done = subprocess.run(["node", *arguments], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def cancelled_by(client, gateway, npm, held):
    """What the client saw as it listed the jobs, read the newest, cancelled it, and asked for both again."""
    newest = next(iter(held))
    seen = json.loads(run_node(npm(CLIENTS), "caches.js", gateway.url, gateway.token(), client, newest).stdout)
    assert {job["id"]: job["name"] for job in seen["listed"]} == held
    assert all(job["cluster"]["id"] == "slurm" and job["native"]["partition"] for job in seen["listed"])
    assert (seen["before"]["state"], seen["result"]["ok"], seen["after"]["state"]) == ("HELD", True, "FINISHED")
    return seen


@pytest.mark.parametrize(("client", "method"), [("apollo", "POST"), ("graphcache", "GET")])
def test_a_normalising_cache_keeps_one_record_of_each_job(gateway, npm, held, client, method):
    seen = cancelled_by(client, gateway, npm, held)
    assert [job["state"] for job in seen["listedAfter"]] == ["FINISHED", "HELD", "HELD"]
    assert seen["methods"] == [method, method, "POST"]


def test_urql_asks_by_get_and_asks_again_after_a_mutation(gateway, npm, held):
    seen = cancelled_by("urql", gateway, npm, held)
    assert [job["id"] for job in seen["listedAfter"]] == list(held)[1:]
    assert seen["methods"][:3] == ["GET", "GET", "POST"]
    assert set(seen["methods"][3:]) == {"GET"}


def test_relay_compiles_pages_refetches_and_keeps_one_record_of_each_job(gateway, npm, held, tmp_path):
    folder = shutil.copytree(CLIENTS / "relay", tmp_path / "relay")
    (folder / "node_modules").symlink_to(npm(CLIENTS) / "node_modules")
    shutil.copy(ROOT / "schema" / "schema.graphql", folder)
    required = {"src": "src", "schema": "schema.graphql", "language": "javascript"}
    (folder / "relay.config.json").write_text(json.dumps(required))
    run_node(folder, "node_modules/relay-compiler/cli.js", "--noWatchman")

    newest = next(iter(held))
    seen = json.loads(run_node(folder, "run.js", gateway.url, gateway.token(), newest).stdout)
    assert (seen["firstPage"], seen["listed"], seen["node"]) == (list(held)[:2], list(held), newest)
    assert (seen["before"]["name"], seen["before"]["cluster"]) == (held[newest], {"__ref": "slurm"})
    assert (seen["before"]["state"], seen["after"]["state"]) == ("HELD", "FINISHED")
