"""From `scripts/run demo` in a checkout that is set up, to a link that answers. Needs no testbed."""

import os
import re
import subprocess
import time
from contextlib import closing

from benchmarks.report import Figure, Spread, check
from tests.serving import LOGIN, PATIENCE_SECONDS, ROOT, Client

ROUNDS = 7
MOST_SECONDS = 3

_LINK = re.compile(r"(http://\S+/graphql)#token=(\S+)")


def _start():
    """The seconds until the link's page and token work, and until every simulated cluster has listed its jobs."""
    environment = {**os.environ, "HPCQL_TOKEN": ""}
    began, command = time.perf_counter(), [ROOT / "scripts" / "run", "demo", "--port", "0"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as demo:
        try:
            printed = ""
            while not (link := _LINK.search(printed)):
                check(line := demo.stdout.readline(), f"the demo prints a link ({printed[-2000:]})")
                printed += line
            with closing((gateway := Client(link[1], {LOGIN: link[2]})).http):
                check(gateway.http.get(link[1], headers={"accept": "text/html"}).is_success, "the link has a page")
                check(gateway.ask("{ viewer { scopes } }")["viewer"]["scopes"], "the link's token signs in")
                answered = time.perf_counter() - began
                check(gateway.ask("{ jobs { totalCount } }")["jobs"]["totalCount"], "the clusters have jobs")
                return answered, time.perf_counter() - began
        finally:
            demo.terminate()
            demo.communicate(timeout=PATIENCE_SECONDS)


def measure(_testbed, _numbers):
    # Python compiles the checkout's modules in the first start.
    _start()
    answered, listed = (Spread(list(each)) for each in zip(*(_start() for _ in range(ROUNDS)), strict=True))
    yield Figure(
        "The demo's link, once set up",
        f"{answered:.2f} s; its first list of jobs after {listed:.2f} s",
        f"at most {MOST_SECONDS} s",
        answered.median <= MOST_SECONDS,
    )
