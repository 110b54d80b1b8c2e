"""Defines the table `[clusters.NAME.ssh]` of the settings file."""

import re
from enum import Enum
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, field_validator

from adapters.model.settings import AnyCase, SettingsPath, Table

_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s-]\S*)@)?"
    r"(?:\[(?P<bracketed>[0-9a-f:.]+(?:%\w+)?)\]|(?P<bare>[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)|(?P<name>\w[\w.+-]*))"
    r"(?::(?P<port>[0-9]{1,5}))?",
    re.ASCII | re.IGNORECASE,
)

Compression = Literal["auto", "always", "never"]


class ActAs(Enum):
    """How the gateway runs a command as the caller's own Unix user."""

    LOGIN = "login"
    CERTIFICATE = "certificate"
    KEY = "key"
    SUDO = "sudo"


class Destination(NamedTuple):
    host: str
    port: int | None
    user: str | None


def split_destination(text: str) -> Destination:
    """Reads `[USER@]HOST[:PORT]`, or raises ValueError."""
    match = _DESTINATION.fullmatch(text.strip())
    port = int(match["port"]) if match and match["port"] else None
    if not match or not (port is None or 0 < port < 65536):
        raise ValueError(f"{text!r} is not [USER@]HOST[:PORT], as in alice@login.example.org:22 or [2001:db8::1]:22")
    return Destination(match["bracketed"] or match["bare"] or match["name"], port, match["user"])


class SshSettings(Table):
    host: str | list[str]
    """The login host, or a list of them, tried in order. Each is a name, an alias or `[USER@]HOST[:PORT]`."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """By default, what `config_file` says, or 22."""
    user: Annotated[str, Field(pattern=r"^[^\s-]\S*$")] | None = None
    """The login user. By default, what `config_file` says, or the user who runs the gateway."""
    key_file: SettingsPath | None = None
    """The login user's private key. By default: the agent, then `config_file`'s keys or `~/.ssh/id_*`."""
    certificate_file: SettingsPath | None = None
    """A certificate for `key_file`. By default, the key's name with `-cert.pub`, if that exists."""
    known_hosts: SettingsPath | None = None
    """The trusted host keys. By default, the user's and the system's. An unknown key is refused."""
    config_file: SettingsPath | None = None
    """The OpenSSH client configuration for what is left out here. By default, the user's and the system's."""
    jump: str | None = None
    """Jump hosts, as `[USER@]HOST[:PORT]` joined by commas."""
    client: Annotated[Literal["paramiko", "system"], AnyCase] = "paramiko"
    """`system` runs this machine's `ssh`, for sites that need Kerberos or a ControlMaster."""
    compression: Annotated[Compression, AnyCase] = "auto"
    """When the cluster gzips its replies. With `auto`, it does if a round trip takes 5 ms or more."""
    ca_key_file: SettingsPath | None = None
    """For `act_as = "certificate"`: the private key of an authority that the cluster's sshd trusts."""
    certificate_seconds: Annotated[int, Field(ge=10, le=3600)] = 300
    """How long each certificate that the gateway signs is valid."""
    user_key_file: SettingsPath | None = None
    """For `act_as = "key"`: each user's private key, with `{user}` where the user's name goes."""
    connect_timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 10
    """How long one host has to answer and accept the login, before the next is tried."""
    stall_seconds: Annotated[float, Field(ge=1, le=3600)] = 6
    """How long a connection may leave keep-alives unanswered before it is dropped."""
    max_channels: Annotated[int, Field(ge=1, le=100)] = 5
    """Commands at once on one connection. Keep it under half of sshd's MaxSessions."""
    max_connections_per_account: Annotated[int, Field(ge=1, le=100)] = 2
    """Connections that one Unix user may hold."""
    max_connections: Annotated[int, Field(ge=1)] = 32
    """Connections of all users together. At the limit, the one that has been idle longest is closed."""
    idle_seconds: Annotated[float, Field(gt=0, le=86400)] = 300
    """How long an unused connection is kept."""

    @property
    def hosts(self) -> list[str]:
        return [self.host] if isinstance(self.host, str) else self.host

    @field_validator("host")
    @classmethod
    def _check_hosts(cls, host: str | list[str]) -> str | list[str]:
        if not host:
            raise ValueError("name at least one login host")
        users = {split_destination(each).user for each in ([host] if isinstance(host, str) else host)}
        if len(users - {None}) > 1:
            raise ValueError("all login hosts must use the same account")
        return host

    @field_validator("jump")
    @classmethod
    def _check_jumps(cls, jump: str | None) -> str | None:
        for each in jump.split(",") if jump is not None else ():
            split_destination(each)
        return jump

    @field_validator("user_key_file")
    @classmethod
    def _check_user_key_file(cls, path: SettingsPath | None) -> SettingsPath | None:
        if path is not None and "{user}" not in str(path):
            raise ValueError('write {user} where the account\'s name goes, as in "keys/users/{user}"')
        return path
