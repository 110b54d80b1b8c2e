"""The gateway, as the reference JavaScript clients and the GraphQL-over-HTTP audit see it."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.gateway.scripted import EVENTS, MUTATION


@pytest.fixture(scope="module")
def node(npm):
    folder = npm(Path(__file__).parent / "clients")
    return lambda *arguments: json.loads(subprocess.check_output(["node", *arguments], cwd=folder, timeout=60))


def test_the_audit_finds_no_fault(scripted, node):
    results = node("audit.js", scripted.url, scripted.token())
    assert sum(result["name"].startswith("MUST") for result in results) >= 13
    assert [result for result in results if result["status"] != "ok"] == []


def test_the_reference_clients_run_every_kind_of_operation(scripted, node):
    scripted.script.gate.set()
    operations = [
        {"query": "{ viewer { user } }"},
        {"query": MUTATION},
        {"query": EVENTS, "variables": {"batches": 2, "size": 50, "padding": 3000, "then": "ends"}},
        {"query": "subscription { nothing }"},
    ]
    outcomes = node("streams.js", scripted.url, scripted.token(), json.dumps(operations))
    expected = [
        {"results": [{"data": {"viewer": {"user": "alice"}}}]},
        {"results": [{"data": {"__typename": "Mutation"}}]},
        {"results": [{"data": {"n": number}} for number in range(100)]},
    ]
    assert outcomes["ws"][:3] == outcomes["sse"][:3] == expected
    assert outcomes["ws"][3]["failure"] == outcomes["sse"][3]["results"][0]["errors"]


def test_the_reference_clients_are_refused_a_wrong_token(scripted, node):
    outcomes = node("streams.js", scripted.url, "wrong", json.dumps([{"query": EVENTS}]))
    assert outcomes == {"ws": [{"failure": 4403}], "sse": [{"failure": 401}]}
