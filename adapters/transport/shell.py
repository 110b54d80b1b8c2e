"""Starts one long-lived shell and runs commands in it. `script` writes the text that the shell is sent."""

import asyncio
import re
import secrets
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from adapters.model.command import Command, Reply, Stream
from adapters.model.problem import Problem, ProblemCode
from adapters.transport import script
from adapters.transport.compression import Inflater, Link
from adapters.transport.connection import Channel, ChannelLostError, ChannelRefusedError, Connection, NoAnswerError
from adapters.transport.errors import ConnectError, Step, not_run, output_tail
from adapters.transport.marks import MarkFinder
from adapters.transport.protocol import TransportError
from adapters.transport.worker import Result, Worker

START_SECONDS = 120
STRAY_OUTPUT_BYTES = 4096

_SUDO_REFUSAL = re.compile(rb"\bsudo|^Sorry, user ", re.MULTILINE)
_MUX_REFUSAL = b"Session open refused by peer"


@dataclass(frozen=True, slots=True)
class ShellSetup:
    """What each shell does once, after the login profile."""

    setup: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    extra_path: str | None = None


class Shell:
    def __init__(self, connection: Connection, user: str) -> None:
        self.connection = connection
        self.user = user
        self.has_run = False
        self._who = f"{user} on {connection.host}"
        self._worker = Worker()
        self._channel: Channel | None = None
        self._is_closed = False
        self._begin_word = ""
        """The word of the mark with which the shell acknowledged the latest command."""
        self._exported: frozenset[str] = frozenset()
        self._stray_output = b""
        self._new_marker()

    @property
    def stray_output(self) -> str | None:
        """The end of what was printed outside any command."""
        return output_tail(self._stray_output)

    async def start(self, shell_setup: ShellSetup, *, sudo: bool, answer_seconds: float | None) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._call(partial(self._start, shell_setup, sudo, answer_seconds))
        except TimeoutError:
            message = (
                f"The login profile and setup of {self._who} took over {START_SECONDS} s. Find what they wait for."
            )
            raise ConnectError(Step.SHELL, message, code=ProblemCode.TIMEOUT) from None

    async def prepare(self, command: Command, seconds: float, answer_seconds: float, link: Link) -> None:
        """Sends the command and all its stdin. Only one that is safe to repeat starts, so a failure can be retried."""
        # Only reads have long replies. A download may be compressed already, and gzip would limit its speed.
        compress = link.should_compress and command.is_repeatable and not command.is_bulk
        define = partial(script.define, command=command, exported=self._exported, seconds=seconds, compress=compress)
        try:
            async with asyncio.timeout(answer_seconds):
                link.note_round_trip(await self._call(partial(self._begin, define)))
        except TimeoutError:
            raise NoAnswerError from None
        if script.is_spooled(command):
            await self._call(partial(self._upload, command.stdin))

    async def run(self, command: Command, seconds: float, stream: Stream | None) -> Reply:
        """Starts the prepared command, unless it is running already, and returns its reply."""
        self.has_run = True
        return await self._call(partial(self._run, command, seconds, stream))

    def close(self) -> None:
        """Closes the channel. The remote watchdog then stops a running command, unless it has `outlives_caller`."""
        if not self._is_closed:
            self._is_closed = True
            if self._channel:
                self._channel.interrupt()
            self._worker.submit(self._close_channel)
            self._worker.stop()

    def _close_channel(self) -> None:
        """Runs in the worker, after a `_start` that may still have been opening the channel."""
        if self._channel:
            self._channel.close()

    async def _call(self, step: Callable[[], Result]) -> Result:
        if self._is_closed:
            raise ChannelLostError
        return await asyncio.wrap_future(self._worker.submit(step))

    def _start(self, shell_setup: ShellSetup, sudo: bool, answer_seconds: float | None) -> None:
        try:
            text = script.start(
                self._new_marker(), START_SECONDS + 1, shell_setup.setup, shell_setup.env, shell_setup.extra_path
            )
        except ValueError as error:
            raise ConnectError(Step.SETUP, f"Check env and setup: {error}.", code=ProblemCode.COMMAND_FAILED) from None
        argv = ("sudo", "-n", "-H", "-u", self.user, "--", *script.SHELL) if sudo else script.SHELL
        self._channel = self.connection.open(argv, answer_seconds)
        self._send_start_script(text, sudo)
        if self._next_mark() != "profile":
            message = (
                f"The login profile of {self._who} ended the shell. "
                "Make its exit or exec apply to interactive shells only."
            )
            raise ConnectError(Step.SHELL, message, code=ProblemCode.COMMAND_FAILED, stderr=self.stray_output)
        self._stray_output = b""
        if (word := self._next_mark()) != "0":
            exit_code = int(word) if word.isdecimal() else None
            what = f"failed (exit {exit_code})" if exit_code else "ended the shell"
            message = f"The cluster's setup {what} for {self._who}. Try its text in `bash -l` there."
            raise ConnectError(
                Step.SETUP, message, code=ProblemCode.COMMAND_FAILED, exit_code=exit_code, stderr=self.stray_output
            )
        self._begin(script.define_functions)
        listing: list[bytes] = []
        self._next_mark(listing.append)
        self._exported = script.exported_names(b"".join(listing))

    def _send_start_script(self, text: bytes, sudo: bool) -> None:
        with suppress(ChannelLostError):  # If the program has already ended, its output says why.
            self._live_channel.send(text)
        try:
            self._next_mark()
        except ChannelLostError:
            if _MUX_REFUSAL in self._stray_output:
                raise ChannelRefusedError from None
            if sudo and _SUDO_REFUSAL.search(self._stray_output):
                message = (
                    f"sudo would not start a shell as {self._who}. "
                    f"Allow `{' '.join(script.SHELL)}` as that account in sudoers, with NOPASSWD."
                )
                raise ConnectError(Step.LOGIN, message, code=ProblemCode.FORBIDDEN, stderr=self.stray_output) from None
            raise

    def _upload(self, stdin: bytes) -> None:
        self._live_channel.send(stdin)
        self._begin_word = self._next_mark()
        if self._begin_word == script.SPOOL_FAILED:
            message = f"A command's input could not be stored for {self._who}. Make room in $TMPDIR or /tmp there."
            raise not_run(ProblemCode.COMMAND_FAILED, message, self.stray_output)

    def _run(self, command: Command, seconds: float, stream: Stream | None) -> Reply:
        stdout: list[bytes] = []
        stderr: list[bytes] = []
        size, limit = 0, script.max_output_bytes(command)

        def take(sink: Stream, piece: bytes) -> None:
            nonlocal size
            if self._is_closed:  # One piece of gzip's can inflate to thousands of these.
                raise ChannelLostError
            size += len(piece)
            if size > limit:
                message = f"A command on {self.connection.host} printed over {limit} bytes. Ask for less."
                raise TransportError(Problem(ProblemCode.LIMIT_EXCEEDED, message), may_have_run=True)
            sink(piece)

        if not script.starts_at_once(command):
            self._live_channel.send(f"{script.deadline(seconds)}\n".encode())
        read = self._inflate_to_next_mark if self._begin_word == script.GZIP_FOLLOWS else self._next_mark
        word = read(partial(take, stream or stdout.append), partial(take, stderr.append))
        if not word.isdecimal():
            raise ChannelLostError
        with suppress(ChannelLostError):  # The reply is complete even if the watchdog cannot be cancelled.
            self._live_channel.send(b"\n")
        return Reply(int(word), b"".join(stdout), b"".join(stderr))

    def _inflate_to_next_mark(self, stdout: Stream, stderr: Stream) -> str:
        inflater = Inflater(stdout)
        with suppress(zlib.error):
            word = self._next_mark(inflater.feed, stderr)
            if inflater.is_complete and script.GZIP_FAILED not in word:
                return word
        message = f'gzip failed on a reply for {self._who}. Try again, or set ssh.compression = "never".'
        raise TransportError(Problem(ProblemCode.COMMAND_FAILED, message), may_have_run=True)

    @property
    def _live_channel(self) -> Channel:
        if self._is_closed or not self._channel:
            raise ChannelLostError
        return self._channel

    def _new_marker(self) -> str:
        marker = secrets.token_hex(16)
        self._finders = [MarkFinder(script.MARK + marker.encode()) for _ in ("stdout", "stderr")]
        self._stray_output = b""
        return marker

    def _begin(self, write_script: Callable[[str], bytes]) -> float:
        """Sends a script with a new marker, and returns the seconds until its first mark."""
        text, sent_at = write_script(self._new_marker()), time.monotonic()
        self._live_channel.send(text)
        self._begin_word = self._next_mark()
        return time.monotonic() - sent_at

    def _next_mark(self, stdout: Stream | None = None, stderr: Stream | None = None) -> str:
        """Reads both streams up to their next mark, and returns that mark's word."""
        sinks = (stdout or self._keep_stray_output, stderr or self._keep_stray_output)
        words: list[str | None] = [None, None]
        pieces = (b"", b"")
        while True:
            for index, (finder, sink, piece) in enumerate(zip(self._finders, sinks, pieces, strict=True)):
                if words[index] is not None:
                    finder.hold(piece)
                    continue
                text, words[index] = finder.feed(piece)
                if text and not self._is_closed:
                    sink(text)
            if words[0] is not None and words[1] is not None:
                return words[0]
            pieces = self._live_channel.receive()

    def _keep_stray_output(self, piece: bytes) -> None:
        self._stray_output = (self._stray_output + piece)[-STRAY_OUTPUT_BYTES:]
