"""An sshd of the test's own, a relay that can fail, and ways to watch what a command did."""

import asyncio
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from adapters.model.command import Command
from adapters.transport.protocol import TransportError
from adapters.transport.ssh import dialer
from tests.programs import installed
from tests.servers import reserved_port


def sh(text, *arguments, **options):
    return Command(("sh", "-c", text, "sh", *map(str, arguments)), **options)


async def whoami(transport, user=None):
    return (await transport.run(Command(("id", "-un")), user=user)).text.strip()


async def failure(transport, command=None, **options):
    with pytest.raises(TransportError) as raised:
        await transport.run(command or Command(("true",)), **options)
    return raised.value


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        await asyncio.sleep(0.02)


async def recovered(transport):
    """Waits out the back-off."""
    async with asyncio.timeout(60):
        while True:
            with suppress(TransportError):
                return await whoami(transport)
            await asyncio.sleep(0.05)


def skip_ahead(seconds):
    """Moves this test's event loop on, so that a deadline passes at the moment that the test chooses."""
    loop = asyncio.get_running_loop()
    clock = loop.time
    loop.time = lambda: clock() + seconds


@contextmanager
def endless_back_off():
    """The dialer's clock stands still at 0, so each of its pauses lasts until the end of this, and no longer."""
    with patch.object(dialer, "time", SimpleNamespace(monotonic=lambda: 0)):
        yield


@contextmanager
def counted_round_trips(channel_class):
    """Gives a count of the times that a channel of this class waits for an answer to what it has sent."""
    trips, has_sent = SimpleNamespace(count=0), set()
    send, receive = channel_class.send, channel_class.receive

    def sending(channel, data):
        has_sent.add(channel)
        send(channel, data)

    def receiving(channel):
        trips.count += channel in has_sent
        has_sent.discard(channel)
        return receive(channel)

    with patch.object(channel_class, "send", sending), patch.object(channel_class, "receive", receiving):
        yield trips


def command_lines():
    return subprocess.run([installed("ps"), "-A", "-ww", "-o", "args="], capture_output=True, check=True).stdout.decode(
        "latin-1"
    )


class Sleeper:
    """A command that hangs, two processes deep, and can be told from every other."""

    def __init__(self, **options):
        self.seconds = str(100_000 + secrets.randbelow(900_000))
        self.command = sh('(sleep "$1"; :); :', self.seconds, **options)

    def is_running(self):
        return f"sleep {self.seconds}" in command_lines()

    def has_ended(self):
        return not self.is_running()


def keygen(path, *options, kind="ed25519", passphrase=""):
    size = ("-b", "1024") if kind == "rsa" else ()
    subprocess.run(
        [installed("ssh-keygen"), "-q", "-t", kind, *size, "-N", passphrase, "-f", path, *options], check=True
    )
    return path


def sign(key, authority, *options):
    subprocess.run([installed("ssh-keygen"), "-q", "-s", authority, "-I", "test", *options, f"{key}.pub"], check=True)
    return Path(f"{key}-cert.pub")


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


class Sshd:
    """On loopback, with the testbed's keys. The first value of an option wins, so `options` override."""

    def __init__(self, testbed, folder, *options):
        self.folder = folder
        with reserved_port() as self.port:
            self._start(testbed, options)
        self.ssh = {**testbed.ssh(), "port": self.port}

    def _start(self, testbed, options):
        defaults = (
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {testbed.folder}/host_key",
            f"AuthorizedKeysFile {testbed.folder}/client_key.pub",
            f"TrustedUserCAKeys {testbed.folder}/user_ca.pub",
            "PidFile none",
            "StrictModes no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitRootLogin no",
        )
        config = self.folder / f"sshd-{self.port}.conf"
        config.write_text("\n".join((*options, *defaults)) + "\n")
        self._log = self.folder / f"sshd-{self.port}.log"
        self._log.touch()
        self._process = subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", config, "-E", self._log])
        while "Server listening" not in self.log:
            assert self._process.poll() is None, self.log
            time.sleep(0.005)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    def stop(self):
        self._process.terminate()
        self._process.wait()


class Relay:
    """Carries connections to a port on loopback, until told to misbehave."""

    def __init__(self, target_port):
        self.accepted = 0
        self.cut_after_bytes = None
        """Of what the client sends from now on."""
        self.stalls_instead = False
        self.hangs_up = False
        self.is_mute = False
        self.delay_seconds = 0
        """For each piece, in each direction."""
        self.bytes_down = 0
        self.drops_replies = False
        self.target_port = target_port
        self._writers = set()
        self._stalled = set()
        self._tasks = set()

    @property
    def open_connections(self):
        return len(self._tasks)

    async def start(self):
        self._server = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def stall(self):
        """The connections of this moment stay open and carry nothing more, as behind a firewall that forgot them."""
        self._stalled |= self._writers

    async def stop(self):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    async def _carry(self, reader, writer):
        self.accepted += 1
        if self.hangs_up:
            writer.transport.abort()
            return
        self._tasks.add(asyncio.current_task())
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
        except OSError:
            self._tasks.discard(asyncio.current_task())
            writer.transport.abort()
            return
        self._writers |= {writer, far_writer}
        if self.is_mute:
            self._stalled |= {writer, far_writer}
        await asyncio.gather(self._pump(reader, far_writer, True), self._pump(far_reader, writer, False))
        self._writers -= {writer, far_writer}
        self._tasks.discard(asyncio.current_task())

    async def _pump(self, reader, writer, is_upward):
        with suppress(OSError):
            while piece := await reader.read(65536):
                if is_upward and self.cut_after_bytes is not None:
                    self.cut_after_bytes -= len(piece)
                    if self.cut_after_bytes < 0:
                        self.cut_after_bytes = None
                        (self.stall if self.stalls_instead else self.cut)()
                if self.delay_seconds:
                    await asyncio.sleep(self.delay_seconds)
                if writer not in self._stalled and (is_upward or not self.drops_replies):
                    self.bytes_down += 0 if is_upward else len(piece)
                    writer.write(piece)
                    await writer.drain()
        if writer not in self._stalled:
            writer.transport.abort()
