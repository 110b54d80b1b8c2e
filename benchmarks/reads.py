"""One client: all jobs and one job, fresh and from the snapshot."""

from operator import itemgetter

from benchmarks import client, rivals, stock
from benchmarks.client import ANY_AGE, CLUSTER, LISTING, ONE_JOB, data_of
from benchmarks.report import Figure, Race, check, interleaved, milliseconds

LISTING_ROUNDS = 5
ONE_JOB_ROUNDS = 21

TUNED = "squeue, tuned, kept shell"
FLOOR = "squeue, kept connection (floor)"
NEW_SSH = "squeue, new ssh"
REST = "slurmrestd, local socket"
FRESH = "hpcql, fresh"
SNAPSHOT = "hpcql, from the snapshot"
STOCK = "stock strawberry, in memory"


def _jobs_of_graphql(reply):
    value = data_of(reply)
    return value if isinstance(value, list) else value.get("nodes", [value])


_READERS = {
    **dict.fromkeys((TUNED, FLOOR, NEW_SSH), rivals.jobs_of_squeue),
    **dict.fromkeys((FRESH, SNAPSHOT, STOCK), _jobs_of_graphql),
    REST: rivals.jobs_of_slurmrestd,
}


def _race(gateway, ways, rounds, count):
    commands = client.squeue_count(gateway)
    seconds, answers = interleaved(ways, rounds)
    check(client.squeue_count(gateway) - commands == rounds + 1, "each fresh read, and no other, runs squeue once")
    jobs = {name: sorted(_READERS[name](answer), key=itemgetter("id")) for name, answer in answers.items()}
    for name in jobs:
        check(len(jobs[name]) == count and jobs[name] == jobs[FLOOR], f"`{name}` gives the same {count} jobs as squeue")
    return seconds


def _beside_the_floor(work, seconds, most):
    ratio = seconds[FRESH] / seconds[FLOOR]
    measured = f"{milliseconds(seconds[FRESH])}: {ratio:.2f} times the floor"
    tuned = f"{seconds[FRESH] / seconds[TUNED]:.2f} times tuned `squeue`"
    return Figure(work, f"{measured}, {tuned}", f"at most {most} times the floor", ratio <= most)


def measure(testbed, numbers):
    with (
        client.started(testbed, min_refresh_seconds=0) as gateway,
        client.connected(gateway) as post,
        rivals.kept_connection(testbed) as on_connection,
        rivals.kept_shell(testbed) as in_shell,
        rivals.slurmrestd(testbed) as get,
    ):

        def fresh_ways(number, query, **variables):
            return {
                TUNED: lambda: in_shell(rivals.squeue(number, tuned=True)),
                FLOOR: lambda: on_connection(rivals.squeue(number)),
                FRESH: lambda: post(query, age=0, **variables),
                NEW_SSH: lambda: rivals.new_ssh(testbed, rivals.squeue(number)),
                REST: lambda: get(f"job/{number}" if number else "jobs"),
            }

        in_memory = stock.holding(rivals.jobs_of_squeue(on_connection(rivals.squeue())))
        post(LISTING)
        cached_ways = {SNAPSHOT: lambda: post(LISTING, age=ANY_AGE), STOCK: lambda: in_memory(len(numbers))}
        every = _race(gateway, fresh_ways(None, LISTING) | cached_ways, LISTING_ROUNDS, len(numbers))
        number = numbers[len(numbers) // 2]
        one = _race(gateway, fresh_ways(number, ONE_JOB, id=f"{CLUSTER}:{number}"), ONE_JOB_ROUNDS, 1)

    yield Race("All 10,000 jobs", every)
    yield Race("One job", one)
    yield _beside_the_floor("All 10,000 jobs, fresh", every, 1.6)
    yield _beside_the_floor("One job, fresh", one, 2)
    gain = every[STOCK] / every[SNAPSHOT]
    measured = f"{milliseconds(every[SNAPSHOT])}: {gain:.1f} times as fast as stock"
    yield Figure("All 10,000 jobs, from the snapshot", measured, "8 times", gain >= 8)
