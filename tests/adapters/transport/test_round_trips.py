"""A command that is safe to repeat starts as it arrives. Any other starts only once its arrival is known."""

import asyncio
import subprocess

import pytest

from adapters.model.command import Command, Reply
from adapters.model.problem import ProblemCode
from adapters.transport import script
from adapters.transport.process import ProcessChannel
from adapters.transport.ssh.paramiko_connection import ParamikoChannel
from tests.adapters.transport.scenes import Sleeper, counted_round_trips, failure, sh, until, whoami

SHORT, LONG = b"x" * script.INLINE_STDIN_BYTES, b"x" * (script.INLINE_STDIN_BYTES + 1)
NOTE_RUN = 'echo run >>"$1/runs"; cat "$1/runs"'


@pytest.mark.parametrize("compression", ["never", "always"])
@pytest.mark.parametrize("has_bash", [True, False])
async def test_a_read_takes_one_round_trip_a_write_two_and_a_long_stdin_three(
    opened, ssh, monkeypatch, has_bash, compression
):
    if not has_bash:  # dash reads ahead, and would take input that comes too early for shell code.
        monkeypatch.setattr(script, "_START", script._START.replace("command -v bash", "false"))
    transport = opened({**ssh, "compression": compression})
    await whoami(transport)
    for stdin, options, expected in (
        (b"", {"is_repeatable": True}, 1),
        (SHORT, {"is_repeatable": True}, 1),
        (SHORT, {}, 2),
        (SHORT, {"outlives_caller": True}, 2),
        (LONG, {"is_repeatable": True}, 3),
        (LONG, {"outlives_caller": True}, 3),
    ):
        with counted_round_trips(ParamikoChannel if ssh["client"] == "paramiko" else ProcessChannel) as trips:
            assert await transport.run(Command(("cat",), stdin, **options)) == Reply(0, stdin)
        assert trips.count == expected, (len(stdin), options)


async def test_a_read_whose_start_was_not_heard_of_is_sent_again(opened, ssh, relay, scratch):
    transport = opened({**ssh, "port": relay.port})
    await whoami(transport)
    relay.drops_replies = True
    reading = asyncio.create_task(transport.run(sh(NOTE_RUN, scratch, is_repeatable=True)))
    await until(lambda: (scratch / "runs").exists() and (scratch / "runs").read_text())
    relay.cut()
    relay.drops_replies = False
    assert await reading == Reply(0, b"run\nrun\n")


async def test_a_read_that_cannot_be_sent_again_may_have_run(opened, base, relay, scratch):
    transport = opened({**base, "port": relay.port})
    await whoami(transport)
    relay.drops_replies = relay.hangs_up = True
    reading = asyncio.create_task(failure(transport, sh(NOTE_RUN, scratch, is_repeatable=True)))
    await until((scratch / "runs").exists)
    relay.cut()
    error = await reading
    assert (error.problem.code, error.may_have_run) == (ProblemCode.CLUSTER_UNREACHABLE, True)


async def test_a_write_whose_arrival_was_not_heard_of_has_not_run(opened, base, relay, scratch, monkeypatch):
    transport = opened({**base, "port": relay.port})
    await whoami(transport)
    monkeypatch.setattr("adapters.transport.shell_transport.ANSWER_SECONDS", 0.3)
    relay.drops_replies = relay.hangs_up = True
    assert not (await failure(transport, sh(NOTE_RUN, scratch, outlives_caller=True))).may_have_run
    assert not (scratch / "runs").exists()


async def test_a_read_that_is_cut_after_its_first_output_is_stopped_and_not_sent_again(opened, base, relay):
    transport, sleeper, pieces = opened({**base, "port": relay.port}), Sleeper(), []
    command = sh('echo started; sleep "$1"; :', sleeper.seconds, is_repeatable=True)
    reading = asyncio.create_task(failure(transport, command, stream=pieces.append))
    await until(lambda: pieces and sleeper.is_running())
    relay.cut()
    assert (await reading).may_have_run
    assert pieces == [b"started\n"]
    await until(sleeper.has_ended)


async def test_the_far_side_keeps_the_deadline_of_a_read(opened, base, relay):
    transport, sleeper = opened({**base, "port": relay.port}), Sleeper()
    await whoami(transport)
    command = sh('echo started; sleep "$1"; :', sleeper.seconds, timeout_seconds=1, is_repeatable=True)
    error = await failure(transport, command, stream=lambda piece: relay.stall())
    assert error.problem.code is ProblemCode.TIMEOUT
    await until(sleeper.has_ended)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_write_whose_input_ends_at_any_byte_before_its_deadline_has_not_run(tmp_path, shell):
    command = sh(NOTE_RUN, tmp_path, stdin=b"script", outlives_caller=True)
    whole = script.define("marker", command, (), 30, compress=False)
    deadline = f"{script.deadline(30)}\n".encode()

    def runs(definition, line):
        (tmp_path / "definition").write_bytes(script.define_functions("marker") + definition)
        subprocess.run([shell, tmp_path / "definition"], input=line, capture_output=True, check=False)
        return (tmp_path / "runs").exists()

    assert not any(runs(whole[:size], b"") for size in range(len(whole)))
    assert not any(runs(whole, deadline[:size]) for size in range(len(deadline)))
    assert runs(whole, deadline)
