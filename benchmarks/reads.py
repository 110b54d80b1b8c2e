"""One client: all jobs and one job, fresh and from the snapshot."""

from contextlib import contextmanager
from functools import partial
from itertools import count
from operator import itemgetter

from benchmarks import client, rivals, stock
from benchmarks.client import ANY_AGE, CLUSTER, LISTING, ONE_JOB
from benchmarks.report import Figure, Race, check, in_turns, medians, milliseconds

LISTING_ROUNDS = 21
ONE_JOB_ROUNDS = 101
SLOW_ROUNDS = 3
"""For the ways that take far longer, and that no target depends on."""
CHANGED_ONE_IN = 20

TUNED = "squeue, tuned, kept shell"
FLOOR = "squeue, kept connection (floor)"
NEW_SSH = "squeue, new ssh"
REST = "slurmrestd 22.05, local socket"
FRESH = "hpcql, fresh"
SNAPSHOT = "hpcql, from the snapshot"
STOCK = "stock strawberry, in memory"

_READERS = {
    **dict.fromkeys((TUNED, FLOOR, NEW_SSH), rivals.jobs_of_squeue),
    **dict.fromkeys((FRESH, SNAPSHOT, STOCK), client.jobs_of),
    REST: rivals.jobs_of_slurmrestd,
}


def race(gateway, ways, rounds, expected, readers=_READERS, before_round=None):
    """Each way's seconds. `readers` turns each way's answer into jobs, which must be the `expected` ones."""
    commands = client.squeue_count(gateway)
    seconds, answers = in_turns(ways, rounds, before_round=before_round)
    fresh_reads = (rounds + 1) * (FRESH in ways)
    check(client.squeue_count(gateway) - commands == fresh_reads, "each fresh read, and no other, runs squeue once")
    expected = sorted(expected, key=itemgetter("id"))
    for name, answer in answers.items():
        jobs = sorted(readers[name](answer), key=itemgetter("id"))
        check(jobs == expected, f"`{name}` gives the same {len(expected)} jobs as squeue")
    return seconds


def listed_jobs(testbed, numbers):
    """The jobs as `squeue` gives them, by number."""
    jobs = rivals.jobs_of_squeue(rivals.new_ssh(testbed, rivals.squeue()))
    listed = {int(job["id"].partition(":")[2]): job for job in jobs}
    check(sorted(listed) == numbers, f"squeue lists the {len(numbers)} jobs")
    return listed


def _beside_the_floor(work, seconds, most):
    ratio = seconds[FRESH] / seconds[FLOOR]
    measured = f"{milliseconds(seconds[FRESH].median)}: {ratio:.2f} times the floor"
    tuned = f"{seconds[FRESH] / seconds[TUNED]:.2f} times tuned `squeue`"
    return Figure(work, f"{measured}, {tuned}", f"at most {most} times the floor", ratio.median <= most)


@contextmanager
def _changing(testbed, numbers):
    """Gives a function that changes these jobs, in a column that the gateway reads and that no way's answer shows."""
    changes = count()

    def comment(text):
        testbed.run("scontrol", "update", f"JobId={','.join(map(str, numbers))}", f"AdminComment={text}", user="root")

    try:
        yield lambda: comment(f"change{next(changes)}")
    finally:
        comment("")


def measure(testbed, numbers):
    listed, number = listed_jobs(testbed, numbers), numbers[len(numbers) // 2]
    with (
        client.started(testbed, min_refresh_seconds=0) as gateway,
        client.connected(gateway) as post,
        rivals.kept_connection(testbed) as on_connection,
        rivals.kept_shell(testbed) as in_shell,
        rivals.slurmrestd(testbed) as get,
    ):

        def quick_ways(number, query, **variables):
            return {
                TUNED: lambda: in_shell(rivals.squeue(number, tuned=True)),
                FLOOR: lambda: on_connection(rivals.squeue(number)),
                FRESH: lambda: post(query, age=0, **variables),
            }

        in_memory, log_in = stock.holding(listed.values()), partial(rivals.new_ssh, testbed)
        post(LISTING)
        cached_ways = {STOCK: lambda: in_memory(len(numbers)), SNAPSHOT: lambda: post(LISTING, age=ANY_AGE)}
        every = race(gateway, quick_ways(None, LISTING) | cached_ways, LISTING_ROUNDS, listed.values())
        with _changing(testbed, numbers[::CHANGED_ONE_IN]) as change:
            changing = race(gateway, quick_ways(None, LISTING), LISTING_ROUNDS, listed.values(), before_round=change)
        one_ways = quick_ways(number, ONE_JOB, id=f"{CLUSTER}:{number}") | {REST: lambda: get(f"job/{number}")}
        one = race(gateway, one_ways, ONE_JOB_ROUNDS, [listed[number]])
        one |= race(gateway, {NEW_SSH: partial(log_in, rivals.squeue(number))}, SLOW_ROUNDS, [listed[number]])
        slow_ways = {NEW_SSH: partial(log_in, rivals.squeue()), REST: lambda: get("jobs")}
        every |= race(gateway, slow_ways, SLOW_ROUNDS, listed.values())

    yield Race("All 10,000 jobs", medians(every))
    yield Race("One job", medians(one))
    yield _beside_the_floor("All 10,000 jobs, fresh", every, 1.5)
    yield _beside_the_floor(f"The same, with 1 job in {CHANGED_ONE_IN} changed each time", changing, 1.5)
    yield _beside_the_floor("One job, fresh", one, 2)
    gain = every[STOCK] / every[SNAPSHOT]
    measured = f"{milliseconds(every[SNAPSHOT].median)}: {gain:.1f} times as fast as stock"
    yield Figure("All 10,000 jobs, from the snapshot", measured, "8 times", gain.median >= 8)
