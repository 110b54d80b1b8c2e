"""Implements Connection and Channel on paramiko."""

import shlex
import threading
from collections.abc import Sequence
from contextlib import suppress

import paramiko

from adapters.transport.connection import ChannelLostError, ChannelRefusedError, NoAnswerError
from adapters.transport.ssh.sockets import MonitoredSocket
from adapters.transport.worker import in_background

RETIRE_AFTER_BYTES = 256 << 20
"""A connection is replaced at half the size where paramiko would renew its keys, which can deadlock a busy one."""
WINDOW_BYTES = 8 << 20
PACKET_BYTES = 128 << 10
PIECE_BYTES = 1 << 20
"""The most that is taken at once. paramiko copies it twice, and holds the GIL meanwhile."""
KEEPALIVES_PER_STALL = 3

PARAMIKO_ERRORS = (paramiko.SSHException, OSError, EOFError)


class _DataEvent(threading.Event):
    """Set when stdout or stderr has data. paramiko calls `clear` when either is empty, so only `reset` clears it."""

    def clear(self) -> None:
        pass

    def reset(self) -> None:
        super().clear()


class ParamikoChannel:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._is_interrupted = False
        self._has_data = _DataEvent()
        channel.in_buffer.set_event(self._has_data)
        channel.in_stderr_buffer.set_event(self._has_data)
        channel.settimeout(0.2)

    def send(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            try:
                sent = 0 if self._is_interrupted else self._channel.send(data[at : at + PACKET_BYTES])
            except TimeoutError:
                continue
            except PARAMIKO_ERRORS:
                sent = 0
            if not sent:
                raise ChannelLostError
            at += sent

    def receive(self) -> tuple[bytes, bytes]:
        channel = self._channel
        while True:
            self._has_data.reset()
            if self._is_interrupted:
                raise ChannelLostError
            has_ended = channel.closed or channel.eof_received
            try:
                stdout = channel.recv(PIECE_BYTES) if channel.recv_ready() else b""
                stderr = channel.recv_stderr(PIECE_BYTES) if channel.recv_stderr_ready() else b""
            except PARAMIKO_ERRORS:
                raise ChannelLostError from None
            if stdout or stderr:
                return stdout, stderr
            if has_ended:
                raise ChannelLostError
            self._has_data.wait()

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._has_data.set()

    def close(self) -> None:
        with suppress(*PARAMIKO_ERRORS):
            self._channel.close()


class ParamikoConnection:
    def __init__(self, host: str, hops: Sequence[paramiko.Transport], monitored: MonitoredSocket) -> None:
        """`hops` are the jump hosts and then the login host, whose socket is `monitored`."""
        self.host = host
        self._hops = hops
        self._transport = hops[-1]
        self._socket = monitored
        self._is_closed = threading.Event()
        in_background(self._send_keepalives)

    @property
    def is_alive(self) -> bool:
        return self._transport.is_active()

    @property
    def is_near_rekey(self) -> bool:
        return self._socket.transferred_bytes >= RETIRE_AFTER_BYTES

    def open(self, argv: tuple[str, ...], answer_seconds: float | None) -> ParamikoChannel:
        try:
            channel = self._transport.open_session(WINDOW_BYTES, PACKET_BYTES, answer_seconds)
        except PARAMIKO_ERRORS as error:
            if not self.is_alive or not isinstance(error, paramiko.SSHException):
                raise ChannelLostError from None
            # When several opens are refused at once, paramiko raises ChannelException for only one of them.
            raise (NoAnswerError if "Timeout" in str(error) else ChannelRefusedError) from None
        session = ParamikoChannel(channel)
        with suppress(*PARAMIKO_ERRORS):  # The channel is then closed, which its first read finds.
            channel.exec_command(f"exec {shlex.join(argv)}")
        return session

    def close(self) -> None:
        self._is_closed.set()
        close_all(self._hops)

    def _send_keepalives(self) -> None:
        """paramiko's own keep-alives ask for no reply. These do, so that a silent socket means a stall."""
        while not self._is_closed.wait(self._socket.stall_seconds / KEEPALIVES_PER_STALL) and self.is_alive:
            with suppress(*PARAMIKO_ERRORS):
                self._transport.global_request("keepalive@openssh.com")
        self.close()


def close_all(hops: Sequence[paramiko.Transport]) -> None:
    """Closes the first jump host first. Closing the later hops then sends nothing, and so cannot block."""
    for hop in hops:
        hop.close()
        hop.sock.close()
