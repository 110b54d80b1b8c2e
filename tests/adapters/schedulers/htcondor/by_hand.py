"""Jobs that are submitted to the testbed's pool without hpcql, and a `Run` that goes straight to it."""

import asyncio
import os
import subprocess
import time

from adapters.schedulers import api
from tests.adapters.schedulers.htcondor.replay import delivered

SLEEP = "executable = /bin/sleep\narguments = 300\n"
NEVER_MATCHES = "requirements = Cpus > 1000\n"


def shell(script):
    return f"executable = /bin/sh\narguments = \"-c '{script}'\"\n"


def busy(then):
    """Uses over a second of CPU time in the job's own process. Without cgroups, HTCondor samples only live ones."""
    return f"executable = /usr/bin/perl\narguments = \"-e 'do {{ 1 for 1..99999 }} until (times)[0] > 1.2; {then}'\"\n"


def submit(pool, description, count=1, user="alice"):
    """Returns the cluster number."""
    text = f"{description}\nqueue {count}\n".encode(errors="surrogateescape")
    return pool.run("condor_submit", "-terse", "-", stdin=text, user=user).partition(".")[0]


def wait_for(pool, job, condition, command="condor_q", count=1):
    """Waits until so many of the job's ads meet a ClassAd expression."""
    deadline = time.monotonic() + 90
    while (seen := pool.run(command, job, "-af", condition).split()).count("true") < count:
        assert time.monotonic() < deadline, (job, condition, seen)
        time.sleep(0.2)


def runner(pool, user="alice", **variables):
    def run(argv):
        env = {**os.environ, **pool.env, **variables}
        done = subprocess.run(["runuser", "-u", user, "--", *argv], env=env, cwd="/", capture_output=True, timeout=120)
        return api.Reply(done.returncode, done.stdout, done.stderr)

    return lambda *argv, stream=None: asyncio.to_thread(lambda: delivered(run(argv), stream))
