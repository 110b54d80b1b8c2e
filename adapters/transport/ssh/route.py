"""Works out the hops to a login host, from the settings and then OpenSSH's client configuration."""

import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from adapters.transport.errors import ConnectError, Step
from adapters.transport.local import own_user
from adapters.transport.settings import Destination, SshSettings, split_destination
from adapters.transport.ssh.client_config import moved_ssh_folder, read_options

MAX_JUMPS = 8

# `ssh -G` prints every option that has a default. These are for paramiko's reader, which does not.
_DEFAULTS = {
    "port": ["22"],
    "identityfile": ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"],
    "userknownhostsfile": ["~/.ssh/known_hosts"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts"],
}


@dataclass(frozen=True, slots=True)
class Hop:
    destination: Destination
    """The destination as it was written, before the configuration was applied."""
    hostname: str
    port: int
    user: str
    key_name: str
    """The name under which known_hosts lists this host."""
    known_hosts: tuple[Path, ...]
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent_socket: str | None
    proxy_command: str | None
    control_path: str | None
    compression: bool

    @property
    def address(self) -> str:
        return self.hostname if self.port == 22 else f"{self.hostname} port {self.port}"


def login_user(settings: SshSettings) -> str:
    """The user who logs in. Unless the settings name one, this blocks on `ssh -G` and may raise ConnectError."""
    return _named_user(settings) or _Host(settings, _destination(settings, settings.hosts[0], None)).user


def route(settings: SshSettings, host: str, user: str, login: str) -> list[Hop]:
    """Lists the jump hosts, then the host. It blocks to read the files again, so that a repair needs no restart."""
    given_user: str | None = user
    if user == login and not _named_user(settings):
        if (configured := login_user(settings)) != login:
            raise ConnectError(
                Step.SETTINGS,
                f"The SSH configuration now logs in as {configured}, but the gateway started with {login} as its "
                "login account. Restart it, or set ssh.user.",
            )
        # Passing `-l USER` where `ssh HOST` would do could change which `Match user` blocks apply.
        given_user = None if host == settings.hosts[0] else login
    return _route(settings, _destination(settings, host, given_user), settings.jump, MAX_JUMPS)


def _named_user(settings: SshSettings) -> str | None:
    return next(filter(None, (split_destination(host).user for host in settings.hosts)), settings.user)


def _destination(settings: SshSettings, host: str, user: str | None) -> Destination:
    name, port, _ = split_destination(host)
    return Destination(name, port or settings.port, user)


def _route(settings: SshSettings, destination: Destination, jumps: str | None, jumps_left: int) -> list[Hop]:
    """As in ssh, the last jump host is reached through the others, and the first as its own configuration says."""
    try:
        host = _Host(settings, destination, *([f"ProxyJump={''.join(jumps.split())}"] if jumps else []))
        hop, jumps = host.hop(), host.jumps()
        if not jumps:
            return [hop]
        if not jumps_left:
            raise ValueError(f"its ProxyJump lines form a loop, or pass more than {MAX_JUMPS} hosts")
        others, _, last = jumps.rpartition(",")
        return [*_route(settings, split_destination(last), others, jumps_left - 1), hop]
    except ValueError as error:
        message = f"The SSH configuration of {destination.host} is wrong: {error}. Repair it, or set ssh.config_file."
        raise ConnectError(Step.SETTINGS, message) from None


class _Host:
    """One destination's options, with what `ssh -G` leaves unexpanded filled in, by ssh_config(5)."""

    def __init__(self, settings: SshSettings, destination: Destination, *overrides: str) -> None:
        self._settings = settings
        self._destination = destination
        self._overrides = overrides
        self._options = _DEFAULTS | read_options(settings, destination, *overrides)
        self.user = self._options.get("user", [own_user()])[0]
        self._hostname = self._options["hostname"][0]
        self._port = self._options["port"][0]

    def jumps(self) -> str | None:
        jumps = self._get("proxyjump")
        return jumps and self._with_tokens(jumps)

    def hop(self) -> Hop:
        port, command = int(self._port), self._get("proxycommand")
        return Hop(
            destination=self._destination,
            hostname=self._hostname,
            port=port,
            user=self.user,
            key_name=(
                self._get("hostkeyalias") or (self._hostname if port == 22 else f"[{self._hostname}]:{port}")
            ).lower(),
            known_hosts=self._known_hosts(),
            identity_files=tuple(map(self._path, self._options["identityfile"])),
            certificate_files=tuple(map(self._path, self._options.get("certificatefile", ()))),
            identities_only=self._is_on("identitiesonly"),
            agent_socket=self._agent_socket(),
            proxy_command=command and self._with_tokens(command),
            control_path=self._get("controlpath"),
            compression=self._is_on("compression"),
        )

    def _get(self, keyword: str) -> str | None:
        value = self._options.get(keyword, ["none"])[0]
        return None if value.lower() == "none" else value

    def _is_on(self, keyword: str) -> bool:
        return (self._get(keyword) or "").lower() == "yes"

    def _known_hosts(self) -> tuple[Path, ...]:
        if self._settings.known_hosts:
            return (self._settings.known_hosts,)
        # ssh joins the paths by blanks and with no quotes, though a path may hold blanks too.
        lists = filter(None, map(self._get, ("userknownhostsfile", "globalknownhostsfile")))
        files = [self._path(name) for names in lists for name in re.split(r"\s+(?=[/~])", names)]
        moved = moved_ssh_folder() if self._settings.client == "paramiko" else None
        if moved and _with_home(f"~{own_user()}/.ssh/known_hosts") in files:
            files.insert(0, moved / "known_hosts")
        return tuple(files)

    def _agent_socket(self) -> str | None:
        agent = self._get("identityagent") if "identityagent" in self._options else "SSH_AUTH_SOCK"
        if agent and (variable := re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", agent)):
            return os.environ.get(variable[0].removeprefix("$"))
        return agent and str(self._path(agent))

    def _path(self, text: str) -> Path:
        def fill(match: re.Match[str]) -> str:
            return os.environ.get(match[1], match[0]) if match[1] else self._token(match)

        return Path(re.sub(r"%.|\$\{(\w+)\}", fill, str(_with_home(text))))

    def _with_tokens(self, text: str) -> str:
        return re.sub("%.", self._token, text)

    def _token(self, match: re.Match[str]) -> str:
        if match[0] == "%C":  # What goes into this hash depends on ssh's version.
            return read_options(self._settings, self._destination, *self._overrides, "ControlPath=%C")["controlpath"][0]
        tokens = {
            "%%": "%",
            "%d": str(Path.home()),
            "%h": self._hostname,
            "%i": str(os.getuid()),
            "%j": self._get("proxyjump") or "",
            "%k": self._get("hostkeyalias") or self._destination.host,
            "%L": socket.gethostname().partition(".")[0],
            "%l": socket.gethostname(),
            "%n": self._destination.host,
            "%p": self._port,
            "%r": self.user,
            "%u": own_user(),
        }
        return tokens.get(match[0], match[0])


def _with_home(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for a user who does not exist.)
