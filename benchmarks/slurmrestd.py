"""Against slurmrestd 24.11, on the site `current`, which gets 10,000 jobs of its own meanwhile."""

import time

from benchmarks import client, rivals
from benchmarks.client import ANY_AGE, CLUSTER, LISTING, ONE_JOB
from benchmarks.reads import FRESH, SNAPSHOT, listed_jobs, race
from benchmarks.report import Figure, Race, check, in_turns, medians, milliseconds

SITE = "current"
LISTING_ROUNDS = 3
STATES_ROUNDS = 11
ONE_JOB_ROUNDS = 51

ALL_JOBS = "all 10,000 jobs"
ALL_STATES = "the states of all jobs"

_STATES = "query($age: Int) { jobs(first: 10000, maxAgeSeconds: $age) { nodes { id state } } }"
_ONE_STATE = "query($id: ID!, $age: Int) { job(id: $id, maxAgeSeconds: $age) { id state } }"


def _states(jobs):
    return [{"id": job["id"], "state": job["state"]} for job in jobs]


def measure(testbed, numbers):
    listed, number = listed_jobs(testbed, numbers), numbers[len(numbers) // 2]
    every, one, by_id = list(listed.values()), [listed[number]], {"id": f"{CLUSTER}:{number}"}
    version = "{}.{:02}".format(*testbed.slurm_version)
    rest = f"slurmrestd {version}"
    with (
        client.started(testbed, min_refresh_seconds=0) as gateway,
        client.connected(gateway) as post,
        rivals.slurmrestd(testbed) as get,
    ):

        def compared(resource, read, query, variables, rounds, expected):
            ways = {
                rest: lambda: get(resource),
                FRESH: lambda: post(query, age=0, **variables),
                SNAPSHOT: lambda: post(query, age=ANY_AGE, **variables),
            }
            return race(gateway, ways, rounds, expected, {rest: read, FRESH: client.jobs_of, SNAPSHOT: client.jobs_of})

        post(LISTING)
        whole, states = rivals.jobs_of_slurmrestd, rivals.states_of_slurmrestd
        found = {
            ALL_JOBS: compared("jobs", whole, LISTING, {}, LISTING_ROUNDS, every),
            ALL_STATES: compared("jobs/state", states, _STATES, {}, STATES_ROUNDS, _states(every)),
            "one job": compared(f"job/{number}", whole, ONE_JOB, by_id, ONE_JOB_ROUNDS, one),
            "the state of one job": compared(
                f"jobs/state?job_id={number}", states, _ONE_STATE, by_id, ONE_JOB_ROUNDS, _states(one)
            ),
        }
        # With a time after the last change, slurmctld sends no jobs.
        polls, replies = in_turns({rest: lambda: get(f"jobs?update_time={int(time.time()) + 1}")}, ONE_JOB_ROUNDS)
        check(whole(replies[rest]) == [], "slurmrestd says that no job has changed")

    for work, seconds in found.items():
        if work in (ALL_JOBS, ALL_STATES):
            yield Race(f"On Slurm {version}: {work}", medians(seconds))
        theirs, fresh, cached = (milliseconds(seconds[way].median) for way in (rest, FRESH, SNAPSHOT))
        yield Figure(
            f"Against {rest}: {work}",
            f"slurmrestd takes {theirs}: {seconds[rest] / seconds[FRESH]:.2f} times the gateway's {fresh} fresh, "
            f"and {seconds[rest] / seconds[SNAPSHOT]:.1f} times the gateway's {cached} cached",
        )
    yield Figure(f"{rest} alone: that no job has changed", polls[rest].shown(milliseconds))
