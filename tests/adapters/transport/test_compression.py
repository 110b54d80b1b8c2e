"""Replies that the cluster compresses."""

import asyncio
import gzip
import random
import threading
import zlib

import pytest

from adapters.model.command import Command, Reply
from adapters.model.problem import ProblemCode
from adapters.transport import compression, script
from adapters.transport.compression import Inflater, Link
from adapters.transport.settings import ActAs
from tests.adapters.transport.scenes import Sleeper, failure, sh, skip_ahead, until, whoami

LONG_BYTES = 3_000_000
LONG = f"head -c {LONG_BYTES} /dev/zero"


def read(text, *arguments, **options):
    return sh(text, *arguments, **{"is_repeatable": True, **options})


@pytest.fixture
def compressing(opened, ssh):
    return opened({**ssh, "compression": "always"})


async def share_on_the_wire(transport, relay, **options):
    before = relay.bytes_down
    assert await transport.run(read(LONG, **options)) == Reply(0, bytes(LONG_BYTES))
    return (relay.bytes_down - before) / LONG_BYTES


@pytest.mark.parametrize("seed", range(20))
def test_gzip_files_are_inflated_however_they_are_cut(seed):
    pick, pieces = random.Random(seed), []
    sizes = (0, 1, 5000, compression.PIECE_BYTES, compression.PIECE_BYTES + 1, 3 * compression.PIECE_BYTES)
    texts = [pick.randbytes(pick.choice((0, 300))) + bytes(pick.choice(sizes)) for _ in range(pick.randint(1, 4))]
    files, inflater = [gzip.compress(text) for text in texts], Inflater(pieces.append)
    data, ends, at = b"".join(files), {len(b"".join(files[: n + 1])) for n in range(len(files))}, 0
    while at < len(data):
        piece = data[at : at + pick.choice((1, 7, 400, 100_000))]
        inflater.feed(piece)
        at += len(piece)
        assert inflater.is_complete == (at in ends)
    assert b"".join(pieces) == b"".join(texts)
    assert all(0 < len(piece) <= compression.PIECE_BYTES for piece in pieces)
    with pytest.raises(zlib.error):
        inflater.feed(b"not gzip")


def test_only_a_link_whose_recent_round_trips_are_all_long_is_compressed():
    link = Link("auto")
    assert not link.should_compress
    link.note_round_trip(0.05)
    assert link.should_compress
    link.note_round_trip(0.001)
    for _ in range(compression.ROUND_TRIPS_KEPT):
        assert not link.should_compress
        link.note_round_trip(0.05)
    assert link.should_compress


async def test_a_far_cluster_compresses_by_default_whatever_sshd_allows_but_only_reads(opened, ssh, relay, sshd):
    relay.target_port, relay.delay_seconds = sshd("Compression no").port, compression.FAR_SECONDS
    transport = opened({**ssh, "port": relay.port, "compression": "auto"})
    await whoami(transport)
    relay.delay_seconds = 0
    assert await share_on_the_wire(transport, relay) < 0.1
    transport = opened({**ssh, "port": relay.port, "compression": "always"})
    assert await share_on_the_wire(transport, relay, is_bulk=True) > 1
    assert await share_on_the_wire(transport, relay, is_repeatable=False) > 1


async def test_a_near_cluster_does_not_compress(opened, base, relay, monkeypatch):
    monkeypatch.setattr(compression, "FAR_SECONDS", 600)
    transport = opened({**base, "port": relay.port, "compression": "auto"})
    await whoami(transport)
    assert await share_on_the_wire(transport, relay) > 1


async def test_the_ssh_configuration_turns_on_the_compression_of_ssh_itself(opened, ssh, relay):
    ssh["config_file"].write_text("KexAlgorithms curve25519-sha256\nCompression yes\n")
    assert await share_on_the_wire(opened({**ssh, "port": relay.port}), relay) < 0.1


@pytest.mark.parametrize(("commands", "is_compressed"), [(("split --unknown", "gzip"), True), (("absent",), False)])
async def test_a_login_node_without_gnu_split_or_without_gzip_still_answers(
    opened, base, relay, monkeypatch, commands, is_compressed
):
    monkeypatch.setattr(script, "GZIP_COMMANDS", commands)
    transport = opened({**base, "port": relay.port, "compression": "always"})
    assert (await share_on_the_wire(transport, relay) < 0.1) == is_compressed
    assert await transport.run(read("printf err >&2; exit 3")) == Reply(3, b"", b"err")


async def test_a_reply_is_exactly_what_the_command_gave(opened, ssh):
    transport = opened({**ssh, "compression": "always"}, env={"GZIP": "--list", "SHELL": "/bin/false"})
    noise = random.Random(1).randbytes(700_000)
    assert await transport.run(read("printf out; printf err >&2; exit 3")) == Reply(3, b"out", b"err")
    assert await transport.run(read("true")) == Reply(0)
    assert (await transport.run(Command(("no-such-command",), is_repeatable=True))).exit_code == 127
    assert (await transport.run(read("kill -9 $$"))).exit_code == 137
    for stdin in (noise[:100], noise):
        assert await transport.run(read("cat", stdin=stdin)) == Reply(0, stdin)
    assert (await transport.run(read("ls /proc/self/fd"))).text.split() == list("0123")
    assert "SigIgn:\t0000000000000000" in (await transport.run(read("cat /proc/$$/status"))).text
    assert "hpcql_" not in (await transport.run(read("env"))).text.lower()


async def test_a_long_reply_is_handed_on_while_its_command_runs(compressing, scratch):
    has_begun = threading.Event()
    command = read(f'{LONG}; until [ -e "$1/go" ]; do sleep 0.02; done', scratch)
    running = asyncio.create_task(compressing.run(command, stream=lambda piece: has_begun.set()))
    await until(has_begun.is_set)
    (scratch / "go").touch()
    assert await running == Reply(0)


async def test_the_limit_on_a_reply_counts_what_is_inflated(compressing):
    assert len((await compressing.run(read(LONG, max_output_bytes=LONG_BYTES))).stdout) == LONG_BYTES
    for text in (LONG, "yes", "yes >&2"):
        error = await failure(compressing, read(text, max_output_bytes=LONG_BYTES - 1))
        assert (error.problem.code, error.may_have_run) == (ProblemCode.LIMIT_EXCEEDED, True)


async def test_the_deadline_stops_the_command(compressing):
    sleeper = Sleeper(timeout_seconds=600, is_repeatable=True)
    task = asyncio.create_task(failure(compressing, sleeper.command))
    await until(sleeper.is_running)
    skip_ahead(600)
    assert (await task).problem.code is ProblemCode.TIMEOUT
    await until(sleeper.has_ended)


@pytest.mark.parametrize("broken", ["gzip | head -c 25", "cat", "head -c 9 | gzip; [ -e ./absent ]"])
async def test_a_reply_that_gzip_spoils_is_an_error_and_never_a_shorter_reply(opened, base, monkeypatch, broken):
    # The trial's input is an empty line, for which this gzip works.
    monkeypatch.setattr(script, "GZIP_COMMANDS", (f"""sh -c 'read -r line; [ -z "$line" ] || {{ {broken}; }}'""",))
    error = await failure(opened({**base, "compression": "always"}), read("seq 1000"))
    assert (error.problem.code, error.may_have_run) == (ProblemCode.COMMAND_FAILED, True)
    assert "ssh.compression" in error.problem.message


async def test_dash_compresses_too_and_keeps_the_deadline_by_itself(opened, base, relay, monkeypatch):
    monkeypatch.setattr(script, "_START", script._START.replace("command -v bash", "false"))
    transport, sleeper = opened({**base, "port": relay.port, "compression": "always"}), Sleeper()
    assert await share_on_the_wire(transport, relay) < 0.1
    assert await transport.run(read("printf out; printf err >&2; exit 3")) == Reply(3, b"out", b"err")
    # From its first output on, the cluster hears nothing more: not even that the gateway has given up.
    command = read(f'{LONG}; sleep "$1"; :', sleeper.seconds, timeout_seconds=1)
    error = await failure(transport, command, stream=lambda piece: relay.stall())
    assert error.problem.code is ProblemCode.TIMEOUT
    await until(sleeper.has_ended)


async def test_replies_are_compressed_under_sudo_from_a_tcsh_login(opened, ssh, relay, sshd, portal):
    relay.target_port = sshd().port
    transport = opened({**ssh, "port": relay.port, "user": portal, "compression": "always"}, act_as=ActAs.SUDO)
    for user in (None, "bob"):
        reply = await transport.run(read(f"id -un >&2; {LONG}; exit 3"), user=user)
        assert reply == Reply(3, bytes(LONG_BYTES), f"{user or portal}\n".encode())
    assert relay.bytes_down < LONG_BYTES / 10


async def test_a_reply_that_is_cut_between_two_gzip_files_is_an_error(opened, ssh, relay):
    transport, sleeper, pieces = opened({**ssh, "port": relay.port, "compression": "always"}), Sleeper(), []
    command = read(f'{LONG}; sleep "$1"; :', sleeper.seconds)
    reading = asyncio.create_task(failure(transport, command, stream=pieces.append))
    await until(lambda: sum(map(len, pieces)) == LONG_BYTES - LONG_BYTES % script.GZIP_PIECE_BYTES)
    relay.cut()
    assert (await reading).problem.code is ProblemCode.CLUSTER_UNREACHABLE
    await until(sleeper.has_ended)


async def test_inflating_is_off_the_event_loop_and_stops_when_the_caller_leaves(opened, base, monkeypatch):
    # A single gzip sends this whole reply in one small piece.
    monkeypatch.setattr(script, "GZIP_COMMANDS", ("gzip",))
    threads, has_left = [], threading.Event()

    def stream(piece):
        threads.append(threading.current_thread())
        has_left.wait(60)

    reading = asyncio.create_task(opened({**base, "compression": "always"}).run(read(LONG), stream=stream))
    await until(lambda: threads)
    reading.cancel()
    await asyncio.wait([reading])
    has_left.set()
    await until(lambda: not threads[0].is_alive())
    assert len(threads) == 1
