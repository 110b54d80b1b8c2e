"""Logs in with paramiko. At each jump host, and then at the login host, it checks the host key and authenticates."""

import logging
import socket
import threading
from collections.abc import Iterator
from typing import cast

import paramiko

from adapters.transport.connection import Connection
from adapters.transport.errors import ConnectError, Step
from adapters.transport.settings import SshSettings, split_destination
from adapters.transport.ssh.credentials import Credentials
from adapters.transport.ssh.known_hosts import HostKey, KnownHost
from adapters.transport.ssh.paramiko_connection import PARAMIKO_ERRORS, WINDOW_BYTES, ParamikoConnection, close_all
from adapters.transport.ssh.route import Hop, route
from adapters.transport.ssh.sockets import MonitoredSocket, no_connection, open_socket

# paramiko logs a traceback for each failure that is reported here in a sentence.
QUIET_LOG = f"{__name__}.paramiko"
logging.getLogger(QUIET_LOG).setLevel(logging.CRITICAL)

NEVER_BYTES = 1 << 40


class _Client(paramiko.Transport):
    def __init__(self, monitored: MonitoredSocket, known: KnownHost, timeout_seconds: float) -> None:
        super().__init__(cast(socket.socket, monitored))
        self._known = known
        self.set_log_channel(QUIET_LOG)
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = timeout_seconds
        # Turns off paramiko's rekey, which can deadlock. One huge reply could reach it before the connection retires.
        self.packetizer.REKEY_BYTES = NEVER_BYTES
        options = self.get_security_options()
        # GCM needs no separate MAC, which makes it the fastest here.
        options.ciphers = sorted(options.ciphers, key=lambda cipher: "gcm" not in cipher)

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        """The public `key_types` option cannot put host certificates before plain keys."""
        return self._known.prefer(super().preferred_keys)


def connect(settings: SshSettings, credentials: Credentials, host: str, user: str) -> Connection:
    *jumps, target = route(settings, host, user, credentials.login)
    is_caller = user != credentials.login
    seconds = settings.connect_timeout_seconds
    clients: list[paramiko.Transport] = []
    is_late = threading.Event()

    def give_up() -> None:
        is_late.set()
        close_all(clients)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        for hop in (*jumps, target):
            known = KnownHost(hop.key_name, hop.known_hosts)
            as_caller = is_caller and hop is target
            keys = (
                credentials.caller_keys(user) if as_caller else credentials.login_keys(hop, is_jump=hop is not target)
            )
            sock = _tunnel(clients[-1], hop, seconds) if clients else open_socket(hop, seconds)
            monitored = MonitoredSocket(sock, settings.stall_seconds + seconds)
            clients.append(client := _Client(monitored, known, seconds))
            client.use_compression(hop.compression)
            client.start_client(timeout=seconds)
            _verify(client, known)
            if not _log_in(client, hop, keys):
                if is_late.is_set():
                    raise TimeoutError
                raise credentials.refusal(hop.address, hop.user, is_caller=as_caller)
    except BaseException as error:
        close_all(clients)
        if isinstance(error, PARAMIKO_ERRORS):
            cause = f"the SSH handshake failed ({error!s:.200})".removesuffix(" ()")
            raise no_connection(hop.address, f"no login within {seconds:g} s" if is_late.is_set() else cause) from None
        raise
    finally:
        timer.cancel()
    monitored.stall_seconds = settings.stall_seconds
    return ParamikoConnection(split_destination(host).host, clients, monitored)


def _tunnel(jump: paramiko.Transport, hop: Hop, seconds: float) -> paramiko.Channel:
    try:
        return jump.open_channel(
            "direct-tcpip", (hop.hostname, hop.port), ("127.0.0.1", 0), window_size=WINDOW_BYTES, timeout=seconds
        )
    except paramiko.ChannelException as error:
        raise no_connection(hop.address, f"the jump host answered {error.text!r}") from None


def _verify(client: paramiko.Transport, known: KnownHost) -> None:
    key = client.get_remote_server_key()
    shown = key.public_blob
    known.verify(HostKey(key.get_name(), key.asbytes()), HostKey(shown.key_type, shown.key_blob) if shown else None)


def _log_in(client: paramiko.Transport, hop: Hop, keys: Iterator[paramiko.PKey]) -> bool:
    was_refused = False
    for key in keys:
        try:
            wanted = client.auth_publickey(hop.user, key)
        except paramiko.BadAuthenticationType as error:
            wanted = error.allowed_types
        except PARAMIKO_ERRORS as error:
            # A write to a cut connection fails before paramiko's own thread has noticed the end.
            if client.is_active() and isinstance(error, paramiko.SSHException):
                was_refused = True
                continue
            if was_refused:  # sshd hangs up after MaxAuthTries.
                return False
            raise
        if client.is_authenticated():
            return True
        raise ConnectError(
            Step.LOGIN,
            f"{hop.address} asks {hop.user} for more than a key ({', '.join(wanted)}). "
            'Set ssh.client = "system", with Kerberos or a ControlMaster.',
        )
    return False
