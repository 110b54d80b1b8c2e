"""An SSH server on loopback that runs commands in /bin/sh, for the holder of one key made at start-up."""

import os
import socket
import socketserver
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import IO, Any

import paramiko
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from paramiko.common import AUTH_FAILED, AUTH_SUCCESSFUL, OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED, OPEN_SUCCEEDED

_LOOPBACK = "127.0.0.1"
_CHUNK_BYTES = 1 << 16


class SshServer(socketserver.ThreadingTCPServer):
    """Serves from the moment that it is made. `environment` is a login's, with HOME and USER."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        super().__init__((_LOOPBACK, 0), socketserver.BaseRequestHandler)
        key_file, known_hosts, config_file = folder / "client_key", folder / "known_hosts", folder / "ssh_config"
        key_file.touch(mode=0o600)
        key_file.write_text(_new_key())
        self._host_key = paramiko.Ed25519Key.from_private_key(StringIO(_new_key()))
        self._login = _Login(paramiko.Ed25519Key.from_private_key_file(str(key_file)), environment)
        port = self.server_address[1]
        known_hosts.write_text(f"[{_LOOPBACK}]:{port} {self._host_key.get_name()} {self._host_key.get_base64()}\n")
        # An empty one, since the user's own may send every host through a proxy.
        config_file.touch()
        self.client_settings = {
            "host": _LOOPBACK,
            "port": port,
            "user": environment["USER"],
            "key_file": str(key_file),
            "known_hosts": str(known_hosts),
            "config_file": str(config_file),
        }
        threading.Thread(target=self.serve_forever, args=(None,), daemon=True).start()

    def stop(self) -> None:
        """No command starts after this."""
        self._login.starting.acquire()

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(paramiko.SSHException, EOFError, OSError), paramiko.Transport(request) as transport:
            transport.add_server_key(self._host_key)
            transport.start_server(server=self._login)
            # paramiko closes a channel that nobody refers to.
            channels: list[paramiko.Channel] = []
            while transport.is_active():
                channels = [each for each in (*channels, transport.accept(5)) if each and not each.closed]


class _Login(paramiko.ServerInterface):
    def __init__(self, key: paramiko.PKey, environment: Mapping[str, str]) -> None:
        self._key = key
        self._environment = environment
        self.starting = threading.Lock()

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        return AUTH_SUCCESSFUL if username == self._environment["USER"] and key == self._key else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED if kind == "session" else OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        try:
            with self.starting:
                shell = subprocess.Popen(
                    ["/bin/sh", "-c", command],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=self._environment["HOME"],
                    env=self._environment,
                    process_group=0,
                )
        except (OSError, ValueError):
            return False
        _in_background(_attend, channel, shell)
        return True


def _attend(channel: paramiko.Channel, shell: "subprocess.Popen[bytes]") -> None:
    _in_background(_feed, channel, shell.stdin)
    errors = _in_background(_drain, shell.stderr, channel.sendall_stderr)
    if shell.stdout:
        _drain(shell.stdout, channel.sendall)
    errors.join()
    code = shell.wait()
    with suppress(OSError, EOFError, paramiko.SSHException):
        channel.send_exit_status(code if code >= 0 else 128 - code)
        channel.shutdown_write()
        # A close that overtook paramiko's reply to the exec request would look like a refusal: let the client close.
        channel.status_event.wait(1)
        channel.close()


def _feed(channel: paramiko.Channel, pipe: IO[bytes]) -> None:
    with suppress(OSError, EOFError), pipe:
        while data := channel.recv(_CHUNK_BYTES):
            pipe.write(data)
            pipe.flush()


def _drain(pipe: IO[bytes], send: Callable[[bytes], None]) -> None:
    with suppress(OSError, EOFError, paramiko.SSHException), pipe:
        while data := os.read(pipe.fileno(), _CHUNK_BYTES):
            send(data)


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _new_key() -> str:
    return Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
