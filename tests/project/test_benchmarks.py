"""The benchmarks build on the source's insides and the tests' helpers, and CI does not run them."""

import os
import subprocess
import sys
from random import Random

import pytest

from benchmarks import jobs, load, rivals, stock
from benchmarks.client import PAGE
from benchmarks.report import Spread
from tests.serving import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks (they need Linux)")
def test_every_section_imports_and_the_costly_one_runs_a_case():
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "HPCQL_CASES": "^introspection$"}
    command = [sys.executable, "-m", "benchmarks", "costly"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    # The exit code also says whether a target was met, which a test must not ask.
    assert "1 costly requests: the most memory that one adds" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks (they need Linux)")
def test_the_archives_section_finds_that_the_gateway_sql_and_the_generator_agree():
    command = [sys.executable, "-m", "benchmarks", "archive", "--jobs", "1000"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "| DuckDB: The ten most wasteful |" in done.stdout, done.stdout + done.stderr


def test_a_ratio_is_taken_round_by_round_and_shown_with_its_middle_values():
    slow_spells = [1, 50, 1, 1, 9, 1, 1, 20, 1, 1, 1]
    ours = Spread([spell * gain for spell, gain in zip(slow_spells, range(10, 21), strict=True)])
    assert f"{ours / Spread(slow_spells):.1f}" == "15.0 (11.0 to 19.0)"


def test_stock_strawberry_gives_the_pages_that_the_gateway_is_asked_for():
    pick = Random(0)
    rows = (
        f"{number}|{pick.choice(jobs.PROJECTS[:2])}-{number}|{pick.choice(jobs.OWNERS)}|PENDING|"
        f"{pick.choice(jobs.QUEUES)}|{pick.choice(jobs.ACCOUNTS)}|"
        f"{pick.randint(1, 8)}|5:00|{pick.randint(1, 9)}|normal|1"
        for number in range(1, 401)
    )
    listed = rivals.jobs_of_squeue("\n".join(rows).encode())
    with stock.served(listed, has_caches=True) as server:
        for variables in load.page_requests()[:8]:
            page = server.ask(PAGE, variables)["jobs"]
            assert page == load.expected_page(listed, **variables)
            assert len(page["nodes"]) == 50 < page["totalCount"]
