"""The 10,000 waiting Slurm jobs that every measurement reads."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random

from tests.serving import wait_for

COUNT = 10_000
OWNERS = ("alice", "bob")
ACCOUNTS = ("physics", "chemistry")
QUEUES = ("batch", "debug")
PROJECTS = tuple(f"{word}{number}" for word in ("align", "fold", "mesh", "scan", "train") for number in range(10))

_COMMENT = "hpcql-benchmark"
_SBATCH = ("sbatch", "--quiet", "--begin=now+30days", f"--comment={_COMMENT}", "--wrap=true")


def numbers(testbed, owner=None):
    """Of the benchmark's own jobs, in order."""
    rows = testbed.run("squeue", "--noheader", "--format=%i %k", *([f"--user={owner}"] if owner else []))
    return sorted(int(row.split()[0]) for row in rows.splitlines() if row.endswith(f" {_COMMENT}"))


def _submit(testbed, owner):
    pick, present = Random(owner), len(numbers(testbed, owner))
    lines = [
        f"-J {pick.choice(PROJECTS)}-{at} -A {pick.choice(ACCOUNTS)} -p {pick.choice(QUEUES)} "
        f"-n {pick.choice((1, 2, 4, 8))} -t {pick.randint(1, 30)} --mem={pick.choice((1, 2, 4))}G\n"
        for at in range(COUNT // len(OWNERS))
    ][present:]
    for at in range(0, len(lines), 500):
        testbed.run("xargs", "-P", "2", "-L", "1", *_SBATCH, user=owner, stdin="".join(lines[at : at + 500]).encode())


def _cancel(testbed):
    for owner in OWNERS:
        testbed.run("xargs", "-r", "scancel", user=owner, stdin=" ".join(map(str, numbers(testbed, owner))).encode())


@contextmanager
def waiting(testbed, *, keep):
    """Gives their numbers. Jobs that an earlier run kept are used again."""
    if len(testbed.run("squeue", "--noheader", "--format=%i").split()) > len(numbers(testbed)):
        raise SystemExit("The testbed's Slurm has other jobs, which would skew the figures. Cancel them first.")
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda owner: _submit(testbed, owner), OWNERS))
        # Slurm lists a finished job for a few seconds more.
        wait_for(lambda: len(testbed.run("squeue", "--noheader", "--states=all", "--format=%i").split()) == COUNT, 90)
        yield numbers(testbed)
    finally:
        if not keep:
            _cancel(testbed)
