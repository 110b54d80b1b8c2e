"""The manual's files, run as it says: Hive Gateway before hpcql and a second subgraph."""

import getpass
import os
import subprocess
from contextlib import closing, contextmanager

import pytest
from websockets.sync.client import connect

from gateway.demo import demo_clusters
from tests.gateway.federation.notes import MANUAL, NODE, notes_subgraph
from tests.gateway.scripted import PROTOCOL, hear, say, start
from tests.serving import HPCQL, Client, as_toml, child_environment, serving, wait_for

ME = getpass.getuser()
VIEWERS = {
    "owner": {"user": ME, "scopes": ["read", "write"]},
    "stranger": {"user": "carol", "scopes": ["read"]},
    "portal": {"name": "portal", "scopes": ["read", "act_for"]},
}
SUBMIT = """mutation($key: String) {
  submitJob(input: {cluster: "slurm", script: "#!/bin/sh\\ntrue", name: "noted", hold: true, idempotencyKey: $key}) {
    problem { message } job { id note }
  }
}"""
LISTED = '{ jobs(filter: {clusters: ["slurm"]}) { nodes { id state } } }'
EVENTS = "subscription($ids: [ID!]) { jobEvents(ids: $ids) { kind job { id state note } } }"


@pytest.fixture(scope="module")
def settings():
    with demo_clusters(0) as demo:
        slurm = demo["clusters"]["slurm"]
        yield {
            "server": {"federation": True},
            "clusters": {"slurm": slurm, "down": {"scheduler": "slurm", "bin_dir": "/nonexistent"}},
            "custom_fields": {"title": {"from": {"slurm": "Name"}}},
        }


@pytest.fixture(scope="module")
def hpcql(settings):
    with serving(settings, VIEWERS, port=8000) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def second():
    with notes_subgraph(8001) as state:
        yield state


@pytest.fixture(scope="module")
def folder(npm, tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("hive")
    (folder / "node_modules").symlink_to(npm(NODE) / "node_modules")
    for name, text in {**MANUAL, "hpcql.toml": as_toml(settings)}.items():
        (folder / name).write_text(text)
    schema = [*HPCQL, "schema", "--subgraph", "--config", folder / "hpcql.toml"]
    (folder / "hpcql.graphql").write_bytes(subprocess.check_output(schema, env=child_environment()))
    (folder / "supergraph.graphql").write_bytes(subprocess.check_output(["node", "compose.mjs"], cwd=folder))
    return folder


@pytest.fixture(scope="module")
def router(folder, hpcql, second):
    # Its telemetry and its reports to a registry are off unless a variable or the settings turn them on.
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder), "OTEL_SDK_DISABLED": "true"}
    with (log := folder / "log").open("w") as file:
        command = ["node_modules/.bin/hive-gateway", "supergraph"]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file)

    def is_listening():
        assert process.poll() is None, log.read_text()
        return "Listening on http://127.0.0.1:4000" in log.read_text()

    try:
        wait_for(is_listening)
        client = Client("http://127.0.0.1:4000/graphql", {**{n: hpcql.token(n) for n in VIEWERS}, "nobody": "wrong"})
        with closing(client.http):
            yield client
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def submit(router, hpcql, key):
    """The id of a new held job, once hpcql lists it."""
    answer = router.ask(SUBMIT, {"key": key})["submitJob"]
    assert answer["problem"] is None
    assert answer["job"]["note"] is None
    wait_for(lambda: {"id": answer["job"]["id"], "state": "HELD"} in hpcql.ask(LISTED)["jobs"]["nodes"])
    return answer["job"]["id"]


@pytest.fixture(scope="module")
def held(router, hpcql):
    return submit(router, hpcql, "shared")


@pytest.fixture
def job_id(held, second):
    """A held job, which has the second subgraph's only note."""
    second.notes = {held: "Mine."}
    return held


@contextmanager
def signed_in(router, payload):
    with connect(router.websocket_url, subprotocols=[PROTOCOL], proxy=None) as websocket:
        say(websocket, "connection_init", payload=payload)
        assert hear(websocket)["type"] == "connection_ack"
        yield websocket


def test_the_command_prints_what_the_gateway_serves(hpcql, folder):
    assert hpcql.ask("{ _service { sdl } }")["_service"]["sdl"] == (folder / "hpcql.graphql").read_text()


def test_a_query_goes_from_hpcqls_job_to_the_others_field(router, second, job_id):
    found = router.ask('{ jobs(filter: {clusters: ["slurm"]}) { nodes { id owner note } } }')["jobs"]["nodes"]
    assert {"id": job_id, "owner": ME, "note": "Mine."} in found
    assert second.tokens == {None}


def test_a_query_goes_from_the_others_job_to_hpcqls_fields_under_the_callers_sight(router, job_id):
    query = "{ notedJobs { note state cluster { id } custom { title } } }"
    seen = {"note": "Mine.", "state": "HELD", "cluster": {"id": "slurm"}, "custom": {"title": "noted"}}
    assert router.ask(query) == {"notedJobs": [seen]}
    assert router.post(query, viewer="stranger")["data"] == {"notedJobs": [None]}
    hidden = router.ask("{ notedJobs { note owner } }", viewer="stranger")
    assert hidden == {"notedJobs": [{"note": "Mine.", "owner": None}]}
    assert "UNAUTHENTICATED" in str(router.post("{ viewer { user } }", viewer="nobody")["errors"])


def test_a_portals_user_is_passed_on(router):
    headers = {**router.headers("portal"), "hpcql-user": "carol"}
    response = router.http.post(router.url, json={"query": "{ viewer { user } }"}, headers=headers)
    assert response.json() == {"data": {"viewer": {"user": "carol"}}}
    with signed_in(router, {**router.headers("portal"), "user": "carol"}) as websocket:
        start(websocket, "1", "{ viewer { user } }")
        assert hear(websocket)["payload"] == {"data": {"viewer": {"user": "carol"}}}


def test_not_found_and_could_not_ask_stay_apart(router, second, job_id):
    second.notes |= {"slurm:987654": "Gone.", "down:1": "Unknown."}
    response = router.post("{ notedJobs { note owner } }")
    assert [each["owner"] for each in response["data"]["notedJobs"]] == [ME, None, None]
    assert [each["extensions"]["cluster"] for each in response["errors"]] == ["down"]


def test_a_mutation_and_a_subscription_have_the_others_field(router, hpcql, second):
    job_id = submit(router, hpcql, "cancelled")
    second.notes = {job_id: "Mine."}
    with router.subscribe(EVENTS, {"ids": [job_id]}) as results:
        events = (result["data"]["jobEvents"] for result in results)
        assert next(events)["job"]["note"] == "Mine."
        cancel = "mutation($ids: [ID!]!) { cancelJobs(ids: $ids) { results { ok job { note } } } }"
        assert router.ask(cancel, {"ids": [job_id]})["cancelJobs"]["results"] == [
            {"ok": True, "job": {"note": "Mine."}}
        ]
        assert {"id": job_id, "state": "FINISHED", "note": "Mine."} in (event["job"] for event in events)


def test_a_websockets_token_is_passed_on_and_its_leaving_ends_the_subscription(router, hpcql, job_id):
    with signed_in(router, router.headers()) as websocket:
        start(websocket, "1", EVENTS, ids=[job_id])
        assert hear(websocket)["payload"]["data"]["jobEvents"]["job"]["note"] == "Mine."
        assert hpcql.metric("hpcql_subscriptions") >= 1
    wait_for(lambda: hpcql.metric("hpcql_subscriptions") == 0)
