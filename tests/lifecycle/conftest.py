"""Runs each test of this folder on each cluster. docs/diagnosis.md describes the variables.

Jobs spend most of their life waiting, and some schedulers' shortest time limit is a minute. So all the chosen tests
start together, each in a thread, and pytest then collects their results in turn. They take no fixture but `cluster`.
"""

import json
import os
import re
import shutil
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest

from adapters.schedulers.registry import SCHEDULERS
from gateway.demo.dialects import load_dialects
from tests.lifecycle.cluster import Cluster
from tests.serving import running, serving
from tests.testbed import ON_TESTBED

CONFIG = os.environ.get("HPCQL_LIFECYCLE_CONFIG")
USER = os.environ.get("HPCQL_LIFECYCLE_USER")
INPUT = json.loads(os.environ.get("HPCQL_LIFECYCLE_INPUT", "{}"))
SITES = {"testbed": ("slurm", "gridengine"), "current_slurm": ("slurm",), "pool": ("htcondor",)}
"""Each site's schedulers, by the name of its fixture."""
KNOWN_REFUSALS = {
    "gridengine": "cannot wait until a job has (SUCCEEDED|FAILED|STARTED)"
    "|does not offer (SIGNAL|CANCEL_IF_NEVER_MET|ARRAY_INDICES)",
    "htcondor": "does not offer (dependencies|queue|SIGNAL)",
    "pbs": "does not offer (REQUEUE|ARRAY_INDICES)",
    "torque": "does not offer REQUEUE",
}
"""A site's cluster skips what it cannot do. Ours skip nothing: these refusals are right, and any other is a failure."""


def pytest_generate_tests(metafunc):
    if CONFIG:
        places = [("site", name) for name in tomllib.loads(Path(CONFIG).read_text("utf-8-sig"))["clusters"]]
    else:
        places = [("demo", kind) for kind in load_dialects(SCHEDULERS)]
        places += [(place, name) for place, names in SITES.items() for name in names]
    metafunc.parametrize("cluster", places, ids="_".join, indirect=True)


def pytest_itemcollected(item):
    # Each wait has a deadline of its own, which a site can lengthen.
    item.add_marker(pytest.mark.timeout(0))
    # Those on the demo too, since the first of these tests to run starts them all.
    item.add_marker(ON_TESTBED)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    place, name = pyfuncitem.callspec.params["cluster"]
    try:
        pyfuncitem.funcargs["results"][pyfuncitem].result()
    except pytest.skip.Exception as refusal:
        if place == "site":
            raise
        assert re.search(KNOWN_REFUSALS.get(name, "^$"), refusal.msg), f"{name} should support this: {refusal.msg}"
    return True


@pytest.fixture
def cluster(request, results):
    if request.param[0] in SITES:
        request.getfixturevalue(request.param[0])


@pytest.fixture(scope="package")
def results(request):
    items = [item for item in request.session.items if item.path.parent == Path(__file__).parent]
    with ThreadPoolExecutor(len(items)) as pool, ExitStack() as stack:

        @cache
        def gateway_of(place):
            if place in SITES:
                try:
                    testbed = request.getfixturevalue(place)
                except (pytest.skip.Exception, pytest.fail.Exception):
                    return None  # `cluster` says why, for the testbed's tests alone.
                return stack.enter_context(_testbed_gateway(testbed, SITES[place]))
            return stack.enter_context(_site_gateway() if place == "site" else running("demo")), INPUT

        @cache
        def cluster_at(place, name):
            gateway, common_input = gateway_of(place)
            return stack.enter_context(Cluster(gateway, name, common_input))

        futures = {}
        for item in sorted(items, key=_slowest_first):
            place, name = item.callspec.params["cluster"]
            if gateway_of(place):
                arguments = {**item.callspec.params, "cluster": cluster_at(place, name)}
                futures[item] = pool.submit(item.function, **arguments)
        yield futures


def _slowest_first(item):
    return item.callspec.params["cluster"][0] == "demo", "time_limit" not in item.name


def _site_gateway():
    viewer = {"user": USER, "scopes": ["read", "write"]} if USER else {"name": "lifecycle", "scopes": ["admin"]}
    return serving(Path(CONFIG).resolve(), {"lifecycle": viewer})


@contextmanager
def _testbed_gateway(testbed, schedulers):
    with tempfile.TemporaryDirectory(prefix="hpcql-lifecycle-", dir=testbed.folder) as folder:
        shutil.chown(folder, "alice")
        common = {"ssh": testbed.ssh(), "cache_seconds": 2, "receipts_dir": f"{folder}/receipts"}
        clusters = {name: {"scheduler": name, **common} for name in schedulers}
        if "htcondor" in clusters:
            clusters["htcondor"]["htcondor"] = {"scripts_dir": f"{folder}/scripts"}
        with serving({"clusters": clusters}) as gateway:
            yield gateway, {"workDir": folder}
