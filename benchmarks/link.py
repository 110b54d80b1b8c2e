"""Over a slow link: all jobs and one job, fresh, and one submit."""

import secrets
import socket
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import client, reads, relay, rivals
from benchmarks.client import CLUSTER, LISTING, ONE_JOB, data_of
from benchmarks.reads import FRESH
from benchmarks.report import Figure, Spread, check, in_turns, milliseconds
from tests.serving import wait_for

LISTING_ROUNDS = 9
SHORT_ROUNDS = 15
TEST_BYTES = 1_000_000
TOLERANCE = 0.1
"""How far the relay's measured round trip and rates may be from what it is meant to have."""

BARE = "squeue, kept ssh"
COMPRESSED = "squeue, kept ssh -C"
NEARBY = "hpcql, on loopback"
READERS = {
    **dict.fromkeys((BARE, COMPRESSED), rivals.jobs_of_squeue),
    **dict.fromkeys((FRESH, NEARBY), client.jobs_of),
}

SUBMIT = "mutation($input: SubmitJobInput!) { submitJob(input: $input) { status job { id name owner state } } }"
SUBMITTER = {"alice": {"user": "alice", "scopes": ["read", "read_all", "write"]}}
JOB_NAME = "hpcql-link"


@dataclass(frozen=True)
class _FarTestbed:
    """The testbed's sshd, as it is reached through the relay."""

    settings: dict

    def ssh(self):
        return self.settings


@contextmanager
def _behind_relay(testbed):
    ssh = testbed.ssh()
    with relay.leading_to(testbed.port) as port, tempfile.TemporaryDirectory() as folder:
        known_hosts = Path(folder, "known_hosts")
        known_hosts.write_text(Path(ssh["known_hosts"]).read_text().replace(f":{testbed.port} ", f":{port} "))
        yield _FarTestbed({**ssh, "port": port, "known_hosts": str(known_hosts)})


def _answer(listener):
    """Each line asks for as many bytes as the number that it starts with."""
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as lines:
        for line in lines:
            connection.sendall(bytes(int(line.split()[0])))


def _measure_relay():
    with socket.create_server(("127.0.0.1", 0)) as listener, relay.leading_to(listener.getsockname()[1]) as port:
        threading.Thread(target=_answer, args=(listener,), daemon=True).start()
        with socket.create_connection(("127.0.0.1", port)) as near, near.makefile("rb") as replies:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            def exchange(up, down):
                near.sendall(b"%d %s\n" % (down, b"x" * up))
                check(len(replies.read(down)) == down, "the relay carries every byte")

            sizes = {"ping": (0, 1), "up": (TEST_BYTES, 1), "down": (0, TEST_BYTES)}
            seconds, _ = in_turns({name: lambda each=each: exchange(*each) for name, each in sizes.items()}, 3)
    round_trip = seconds["ping"].median
    up, down = (TEST_BYTES * 8 / (seconds[way].median - round_trip) for way in ("up", "down"))
    shares = (round_trip / relay.ROUND_TRIP_SECONDS, up / relay.BITS_A_SECOND, down / relay.BITS_A_SECOND)
    return Figure(
        "The slow link itself",
        f"{round_trip * 1000:.1f} ms a round trip; {up / 1e6:.1f} Mbit/s up, {down / 1e6:.1f} down",
        f"{milliseconds(relay.ROUND_TRIP_SECONDS)} and {relay.BITS_A_SECOND / 1e6:g} Mbit/s, within {TOLERANCE:.0%}",
        all(abs(share - 1) <= TOLERANCE for share in shares),
    )


def _round_trips(work, seconds, most, beside=""):
    """The time that the link adds, in round trips. A part of one is the time on the wire, and gzip's."""
    added = [far - near for far, near in zip(seconds[FRESH].values, seconds[NEARBY].values, strict=True)]
    trips = Spread([each / relay.ROUND_TRIP_SECONDS for each in added])
    measured = f"{seconds[FRESH].shown(milliseconds)}: {trips:.2f} round trips more than on loopback{beside}"
    return Figure(work, measured, f"at most {most}, to the nearest", round(trips.median) <= most)


def _submit(post, script):
    given = {"cluster": CLUSTER, "script": script, "name": JOB_NAME, "hold": True}
    result = data_of(post(SUBMIT, input={**given, "idempotencyKey": secrets.token_hex(8)}))
    check(result["status"] == "ACCEPTED" and result["job"]["name"] == JOB_NAME, "a submit gives its job")


def _submits(testbed, post_far, post_near, script):
    def listed():
        return testbed.run("squeue", "--noheader", "--states=all", f"--name={JOB_NAME}", "--format=%i").split()

    before = len(listed())
    ways = {FRESH: lambda: _submit(post_far, script), NEARBY: lambda: _submit(post_near, script)}
    seconds, _ = in_turns(ways, SHORT_ROUNDS)
    check(len(listed()) - before == len(ways) * (SHORT_ROUNDS + 1), "each submit makes one job")
    return seconds


@contextmanager
def _jobs_removed(testbed):
    """Must end after the gateways do, since a submission goes on when its client is interrupted."""
    try:
        yield
    finally:
        testbed.run("scancel", f"--name={JOB_NAME}")
        # Slurm lists a finished job for a few seconds more, and other sections count the jobs.
        wait_for(lambda: not testbed.run("squeue", "--noheader", "--states=all", f"--name={JOB_NAME}"), 90)


def measure(testbed, numbers):
    yield _measure_relay()
    listed = reads.listed_jobs(testbed, numbers)
    with (
        _jobs_removed(testbed),
        _behind_relay(testbed) as far,
        client.started(far, SUBMITTER, min_refresh_seconds=0) as gateway,
        client.started(testbed, SUBMITTER, min_refresh_seconds=0) as nearby,
        client.connected(gateway) as post,
        client.connected(nearby) as post_near,
        rivals.kept_shell(far) as in_shell,
        rivals.kept_shell(far, "-C") as in_compressed_shell,
    ):

        def ways(number, query, **variables):
            return {
                BARE: lambda: in_shell(rivals.squeue(number)),
                COMPRESSED: lambda: in_compressed_shell(rivals.squeue(number)),
                FRESH: lambda: post(query, age=0, **variables),
            }

        every = reads.race(gateway, ways(None, LISTING), LISTING_ROUNDS, listed.values(), READERS)
        for rival, name, most in ((BARE, "bare `squeue`", 0.6), (COMPRESSED, "`ssh -C`", 1.5)):
            ratio = every[FRESH] / every[rival]
            measured = f"{every[FRESH].shown(milliseconds)}: {ratio:.2f} times {every[rival].shown(milliseconds)}"
            work = f"Slow link: all 10,000 jobs, fresh, against {name}"
            yield Figure(work, measured, f"at most {most} times", ratio.median <= most)

        number = numbers[len(numbers) // 2]
        job_id = f"{CLUSTER}:{number}"
        near_way = {NEARBY: lambda: post_near(ONE_JOB, age=0, id=job_id)}
        one = reads.race(gateway, ways(number, ONE_JOB, id=job_id) | near_way, SHORT_ROUNDS, [listed[number]], READERS)
        yield _round_trips("Slow link: one job, fresh", one, 1, f"; {one[FRESH] / one[BARE]:.2f} times bare `squeue`")

        for title, script in (("one submit", "true\n"), ("one submit of a 10 kB script", "true\n" * 2000)):
            yield _round_trips(f"Slow link: {title}", _submits(testbed, post, post_near, script), 3)
