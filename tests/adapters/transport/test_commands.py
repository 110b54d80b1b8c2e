"""One suite over paramiko, the system's ssh and this machine."""

import asyncio
import os
import random
import signal
import sys
import threading
from pathlib import Path

import pytest

from adapters.model.command import Command, Reply
from adapters.model.problem import ProblemCode
from adapters.transport import script
from adapters.transport.errors import Step
from tests.adapters.transport.scenes import Sleeper, command_lines, failure, sh, skip_ahead, until, whoami
from tests.programs import installed

AWKWARD = (
    "",
    " ",
    "a'b",
    '"',
    "$(id)",
    "`id`",
    "a\nb",
    "\\",
    "*",
    "!x",
    "~",
    "-n",
    "%s",
    "é☃",
    "c(4,2*7+6)",
    "\r\x01\x7f",
)
WAIT_FOR_FILE = 'touch "$1/started"; until [ -e "$1/go" ]; do sleep 0.02; done'


async def test_a_reply_is_exactly_what_the_command_gave(transport):
    assert await transport.run(sh("printf out; printf err >&2; exit 3")) == Reply(3, b"out", b"err")
    assert await transport.run(sh(r"printf '\036\377\0'; exit 255")) == Reply(255, b"\036\377\0", b"")
    assert await transport.run(sh("printf a; printf b >&2; exit 9", outlives_caller=True)) == Reply(9, b"a", b"b")
    assert (await transport.run(Command(("no-such-command",)))).exit_code == 127
    assert (await transport.run(Command(("if",)))).exit_code == 127
    assert (await transport.run(sh("kill -9 $$"))).exit_code == 137
    assert (await transport.run(sh('[ "$(pwd -P)" = "$(cd; pwd -P)" ]'))).exit_code == 0
    assert await whoami(transport) == transport.login_user


async def test_arguments_and_variables_stay_text(transport):
    reply = await transport.run(Command(("printf", r"%s\0", *AWKWARD, "\udcff")))
    assert reply.stdout.split(b"\0")[:-1] == [*(word.encode() for word in AWKWARD), b"\xff"]
    value = "".join(AWKWARD)
    assert (await transport.run(sh('printf %s "$A"', env={"A": value}))).text == value
    assert (await transport.run(sh('printf %s "${A-unset}"'))).text == "unset"


@pytest.mark.parametrize(
    "command",
    [Command(()), Command(("echo", "a\0b")), Command(("echo", "\ud800")), Command(("true",), env={"A;B": ""})],
)
async def test_what_no_command_can_be_given_is_refused(opened, command):
    error = await failure(opened(None), command)
    assert (error.problem.code, error.may_have_run) == (ProblemCode.COMMAND_FAILED, False)


async def test_stdin_of_any_size_arrives_whole(transport):
    stray_output = random.Random(1).randbytes(20_000_000)
    for size in (0, 1, script.INLINE_STDIN_BYTES, script.INLINE_STDIN_BYTES + 1):
        stdin = (b"-" + bytes(range(256)) + stray_output[:size])[:size]
        for outlives in (False, True):
            assert (await transport.run(Command(("cat",), stdin, outlives_caller=outlives))).stdout == stdin
    assert (await transport.run(Command(("cat",), stray_output))).stdout == stray_output


async def test_stdin_that_is_not_read_is_never_run(transport, scratch):
    for repeats in (1, 10_000):
        assert await transport.run(Command(("true",), f"touch {scratch}/ran\n".encode() * repeats)) == Reply(0)
    assert await transport.run(Command(("cat",))) == Reply(0)
    assert not (scratch / "ran").exists()


async def test_stdin_that_cannot_be_stored_runs_nothing(opened, anywhere, scratch):
    transport = opened(anywhere, setup="ulimit -f 20")
    error = await failure(transport, Command(("touch", f"{scratch}/ran"), f"touch {scratch}/ran\n".encode() * 100_000))
    assert (error.problem.code, error.may_have_run) == (ProblemCode.COMMAND_FAILED, False)
    assert "Make room" in error.problem.message
    assert await transport.run(Command(("true",))) == Reply(0)
    assert not (scratch / "ran").exists()


async def test_stdin_and_variables_show_in_no_process_list_or_file(opened, anywhere, scratch):
    secret = f"secret-{os.urandom(8).hex()}"
    (spool := scratch / "spool").mkdir()
    spool.chmod(0o777)
    installed("ps")
    transport = opened(anywhere, env={"A": secret, "TMPDIR": str(spool)}, setup=f"ps -A -ww -o args= >{scratch}/ps")
    for stdin in (secret.encode(), secret.encode() * 10_000):
        reply = await transport.run(sh('ps -A -ww -o args=; ls -A "$1" >&2', spool, stdin=stdin, env={"B": secret}))
        assert "/bin/sh -s" in reply.text
        assert secret not in reply.text + (scratch / "ps").read_text(errors="replace")
        assert reply.stderr == b""


async def test_megabytes_on_both_streams_are_drained(transport):
    pieces, threads = [], set()

    def stream(piece):
        pieces.append(piece)
        threads.add(threading.current_thread())

    reply = await transport.run(sh("head -c 9000000 /dev/zero >&2; seq 499999"), stream=stream)
    assert reply == Reply(0, b"", bytes(9_000_000))
    assert b"".join(pieces).split() == [b"%d" % n for n in range(1, 500_000)]
    assert threading.current_thread() not in threads


async def test_endless_output_is_cut_off_and_a_stream_can_fail_its_command(transport):
    assert len((await transport.run(sh("head -c 1000 /dev/zero", max_output_bytes=1000))).stdout) == 1000
    for text, outlives in (("yes", False), ("yes >&2", False), ("seq 99999", True)):
        error = await failure(transport, sh(text, max_output_bytes=100_000, outlives_caller=outlives))
        assert (error.problem.code, error.may_have_run) == (ProblemCode.LIMIT_EXCEEDED, True)

    def stream(piece):
        raise TimeoutError("the stream's own")

    with pytest.raises(TimeoutError, match="the stream's own"):
        await transport.run(Command(("yes",)), stream=stream)
    assert await transport.run(Command(("true",))) == Reply(0)


async def test_setup_runs_once_a_shell_after_env_and_before_unset(opened, anywhere, scratch):
    setup = f'echo once >>{scratch}/count; echo noise; set -eux\r\nexport SQUEUE_A="$A" SQUEUE_B=b SQUEUE=c TZ=d'
    transport = opened(anywhere, setup=setup, env={"A": "a b"})
    show = 'echo "$SQUEUE_A,$SQUEUE_B,$SQUEUE,$TZ"'
    assert await transport.run(sh(show, unset=("SQUEUE_*", "TZ"), env={"SQUEUE_B": "x"})) == Reply(0, b",x,c,\n")
    assert await transport.run(sh(show)) == Reply(0, b"a b,b,c,d\n")
    assert (scratch / "count").read_text() == "once\n"


@pytest.mark.parametrize(("setup", "exit_code"), [("module_ load slurm", 127), ("echo module_ >&2; exit 1", None)])
async def test_a_failing_setup_is_a_clear_error(opened, anywhere, setup, exit_code):
    error = await failure(opened(anywhere, setup=setup))
    assert (error.step, error.problem.code, error.may_have_run) == (Step.SETUP, ProblemCode.COMMAND_FAILED, False)
    assert error.problem.exit_code == exit_code
    assert "module_" in error.problem.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="tests that read /proc")
async def test_a_command_inherits_nothing_of_the_transport(opened, anywhere, monkeypatch):
    monkeypatch.setenv("HPCQL_TOKEN", "secret")
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        transport = opened(anywhere, setup="set -a; trap '' INT")
        for options in ({}, {"outlives_caller": True, "stdin": bytes(100_000)}):
            assert "SigIgn:\t0000000000000000" in (await transport.run(sh("cat /proc/$$/status", **options))).text
            assert (await transport.run(Command(("ls", "/proc/self/fd"), **options))).text.split() == list("0123")
            assert "hpcql_" not in (await transport.run(Command(("env",), **options))).text.lower()
    finally:
        signal.signal(signal.SIGHUP, before)


async def test_a_deadline_or_a_cancelled_task_stops_the_command(transport):
    sleeper = Sleeper()
    task = asyncio.create_task(transport.run(sleeper.command))
    await until(sleeper.is_running)
    await transport.run(Command(("true",)))
    task.cancel()
    await until(sleeper.has_ended)

    sleeper = Sleeper(timeout_seconds=600)
    task = asyncio.create_task(failure(transport, sleeper.command))
    await until(sleeper.is_running)
    skip_ahead(600)
    error = await task
    assert (error.problem.code, error.may_have_run) == (ProblemCode.TIMEOUT, True)
    await until(sleeper.has_ended)


@pytest.mark.parametrize("ending", ["deadline", "cancel", "close"])
async def test_a_command_that_outlives_its_caller_finishes(transport, scratch, ending):
    await transport.run(Command(("true",)))
    text = f'{WAIT_FOR_FILE}; seq 99999 && seq 99999 >&2 && cat >"$1/part" && mv "$1/part" "$1/done"'
    # The deadline passes in real time, since the far side must let it pass too.
    seconds = 2 if ending == "deadline" else 30
    task = asyncio.create_task(
        failure(transport, sh(text, scratch, stdin=b"script", outlives_caller=True, timeout_seconds=seconds))
    )
    await until((scratch / "started").exists)
    if ending == "close":
        await transport.close()
    if ending == "cancel":
        task.cancel()
    else:
        assert (await task).may_have_run
    await asyncio.sleep(0.1)
    (scratch / "go").touch()
    await until((scratch / "done").exists)
    assert (scratch / "done").read_bytes() == b"script"


async def test_a_kept_shell_that_was_killed_is_replaced_unnoticed(transport):
    first = int((await transport.run(sh("echo $PPID"))).text)
    assert int((await transport.run(sh("echo $PPID"))).text) == first
    os.kill(first, signal.SIGKILL)
    assert int((await transport.run(sh("echo $PPID"))).text) != first


async def test_commands_at_once_each_get_their_own_reply(transport):
    replies = await asyncio.gather(*(transport.run(sh('cat; echo "$1" >&2', n, stdin=b"%d" % n)) for n in range(40)))
    assert replies == [Reply(0, b"%d" % n, b"%d\n" % n) for n in range(40)]


@pytest.mark.skipif(sys.platform != "linux", reason="tests that read /proc")
async def test_nothing_is_left_after_tasks_cancelled_at_any_moment(opened, anywhere):
    def descriptors():
        return len(list(Path("/proc/self/fd").iterdir()))

    threads, open_before = set(threading.enumerate()), descriptors()
    transport, sleeper = opened(anywhere), Sleeper()
    for pause in (0, 0.001, 0.002, 0.005, 0.02, 0.1):
        tasks = [asyncio.create_task(transport.run(sleeper.command)) for _ in range(2)]
        await asyncio.sleep(pause)
        for task in tasks:
            task.cancel()
        assert await transport.run(Command(("true",))) == Reply(0)
    await transport.close()
    assert not (await failure(transport)).may_have_run
    await until(lambda: set(threading.enumerate()) <= threads and descriptors() <= open_before)
    await until(lambda: sleeper.seconds not in command_lines())
    assert transport.connection_count == 0
