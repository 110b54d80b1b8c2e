"""Counts how often the gateway waits for the cluster. PBS, Torque and LSF are the demo's, and the others are real."""

import asyncio
import secrets
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from adapters.model.viewer import Scope, Viewer
from adapters.transport.shell_transport import ShellTransport
from adapters.transport.ssh.paramiko_connection import ParamikoChannel
from gateway.demo.launcher import demo_clusters
from tests.adapters.transport.scenes import counted_round_trips
from tests.schema.clusters import served
from tests.serving import PATIENCE_SECONDS
from tests.testbed import ON_TESTBED

SITES = {"slurm": "testbed", "gridengine": "testbed", "htcondor": "pool"}
SIMULATED = ("pbs", "torque", "lsf")
# Grid Engine's list cannot select by id, so a job's details are read first, which name its owner. HTCondor's
# factories must be read before its jobs.
LOOK_UP_TRIPS = {"gridengine": 2, "htcondor": 2}
# With one shell, none has to be started while the round trips are counted.
ONE_SHELL = {"max_channels": 1, "max_connections_per_account": 1}


@pytest.fixture(scope="module")
def simulated():
    with demo_clusters(0) as settings:
        yield settings["clusters"]


@contextmanager
def counted():
    """Gives the count of round trips, with the commands that took them."""
    run = ShellTransport.run

    def noting(transport, command, **options):
        trips.commands.append(command)
        return run(transport, command, **options)

    with counted_round_trips(ParamikoChannel) as trips, patch.object(ShellTransport, "run", noting):
        trips.commands = []
        yield trips


@pytest.mark.parametrize("kind", [*(pytest.param(kind, marks=ON_TESTBED) for kind in SITES), *SIMULATED])
async def test_each_read_takes_one_round_trip_an_action_two_and_a_submit_at_most_three(request, tmp_path, kind):
    if kind in SITES:
        settings = {"scheduler": kind, "ssh": request.getfixturevalue(SITES[kind]).ssh()}
    else:
        settings = request.getfixturevalue("simulated")[kind]
    viewer = Viewer("user", settings["ssh"]["user"], frozenset({Scope.READ, Scope.WRITE}))
    async with served(tmp_path, **{**settings, "ssh": settings["ssh"] | ONE_SHELL}) as stage:
        ids = []

        async def submit(script):
            answer = await stage.submit(viewer, script=script, hold=True, idempotencyKey=secrets.token_hex(8))
            assert answer["status"] == "ACCEPTED", answer
            ids.append(answer["job"]["id"].removeprefix("a:"))

        async def look_up():
            return (await stage.ask(f'{{ job(id: "a:{ids[0]}", maxAgeSeconds: 0) {{ state }} }}', viewer))["state"]

        try:
            # The first of each also learns the site's version, its clock and the user's home folder.
            await submit("true")
            async with asyncio.timeout(PATIENCE_SECONDS):
                while await look_up() != "HELD":  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            with counted() as trips:
                assert await look_up() == "HELD"
            assert trips.count == LOOK_UP_TRIPS.get(kind, 1), trips.commands
            for script, expected in (("true", 2), ("true\n" * 2000, 3)):
                with counted() as trips:
                    await submit(script)
                assert trips.count == expected, trips.commands
        finally:
            with counted() as trips:
                results = await stage.act("cancel", *ids, viewer=viewer)
        assert results == ["ok"] * 3
        # How often the jobs are read again depends on the scheduler, and a slow read of accounting is not waited for.
        reads = [each for each in trips.commands if each.is_repeatable]
        (cancel,) = (each for each in trips.commands if not each.is_repeatable)
        assert cancel.argv[0].endswith(("scancel", "qdel", "bkill", "condor_rm"))
        assert 4 <= trips.count <= len(reads) + 2
