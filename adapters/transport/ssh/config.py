"""The way to a host, from the settings and then OpenSSH's client configuration."""

import glob
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko

from adapters.transport.errors import ConnectError, Step
from adapters.transport.local import own_account
from adapters.transport.settings import Destination, SshSettings, split_destination

SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")
SYSTEM_KNOWN_HOSTS = "/etc/ssh/ssh_known_hosts"
MAX_DEPTH = 8

_KEYWORD = re.compile(r"\s*(\w+)[\s=]+(.*)")


@dataclass(frozen=True, slots=True)
class Hop:
    hostname: str
    port: int
    user: str
    key_name: str
    """What known_hosts calls it."""
    known_hosts: tuple[Path, ...]
    identity_files: tuple[Path, ...]
    certificate_file: Path | None
    identities_only: bool
    proxy_command: str | None

    @property
    def address(self) -> str:
        return self.hostname if self.port == 22 else f"{self.hostname} port {self.port}"


def config_files(settings: SshSettings) -> list[Path]:
    if settings.config_file:
        return [settings.config_file]
    return [path for path in (Path("~/.ssh/config").expanduser(), SYSTEM_CONFIG) if path.is_file()]


def login_account(settings: SshSettings) -> str:
    destinations = [split_destination(host) for host in settings.hosts]
    user = next((each.user for each in destinations if each.user), settings.user)
    with suppress(ConnectError):  # The first connect reports it.
        user = user or _Config(settings).options(destinations[0]).get("user")
    return user or own_account()


def route(settings: SshSettings, host: str, account: str) -> list[Hop]:
    """The jump hosts, then the host itself. The files are read anew, so that a repair needs no restart."""
    name, port, _ = split_destination(host)
    return _Config(settings).route(Destination(name, port or settings.port, account), settings.jump)


class _Config:
    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings

    def options(self, destination: Destination) -> paramiko.SSHConfigDict:
        # What is given comes first and so wins, as on ssh's command line; %r and %p then stand for it.
        lines = [f"{key} {value}" for key, value in (("User", destination.user), ("Port", destination.port)) if value]
        files = config_files(self._settings)
        try:
            for path in files:
                lines += ["Host *", *_lines(path, path.parent if path == SYSTEM_CONFIG else Path("~/.ssh"))]
            return paramiko.SSHConfig.from_text("\n".join(lines)).lookup(destination.host)
        except (OSError, ValueError, KeyError, paramiko.SSHException) as error:
            message = f"The SSH configuration in {' or '.join(map(str, files))} cannot be read: {error}."
            raise ConnectError(Step.SETTINGS, f"{message} Repair it, or set ssh.config_file.") from None

    def route(self, destination: Destination, jump: str | None, depth: int = 0) -> list[Hop]:
        options = self.options(destination)
        jump = jump or options.get("proxyjump", "none")
        try:
            if depth > MAX_DEPTH:
                raise ValueError("its ProxyJump lines form a loop")
            jumps = [] if jump.lower() == "none" else [split_destination(each) for each in jump.split(",")]
            hop = self._hop(options)
        except ValueError as error:
            message = (
                f"The SSH configuration of {destination.host} is wrong: {error}. Repair it, or set ssh.config_file."
            )
            raise ConnectError(Step.SETTINGS, message) from None
        first = self.route(jumps[0], None, depth + 1) if jumps else []
        return [*first, *(self.route(each, "none")[0] for each in jumps[1:]), hop]

    def _hop(self, options: paramiko.SSHConfigDict) -> Hop:
        hostname, port = options["hostname"], int(options.get("port", 22))
        if self._settings.known_hosts:
            known_hosts = [self._settings.known_hosts]
        else:
            users = options.get("userknownhostsfile", "~/.ssh/known_hosts")
            names = f"{users} {options.get('globalknownhostsfile', SYSTEM_KNOWN_HOSTS)}"
            known_hosts = [Path(name).expanduser() for name in shlex.split(names)]
        certificate = options.get("certificatefile")
        return Hop(
            hostname=hostname,
            port=port,
            user=options.get("user") or own_account(),
            key_name=(options.get("hostkeyalias") or (hostname if port == 22 else f"[{hostname}]:{port}")).lower(),
            known_hosts=tuple(known_hosts),
            identity_files=tuple(Path(name).expanduser() for name in options.get("identityfile", ())),
            certificate_file=Path(certificate).expanduser() if certificate else None,
            identities_only=options.get("identitiesonly", "no").lower() == "yes",
            proxy_command=options.get("proxycommand"),
        )


def _lines(path: Path, folder: Path, block: str = "Host *", depth: int = 0) -> list[str]:
    """With each Include in its place, which paramiko would pass over."""
    if depth > MAX_DEPTH:
        raise ValueError("its Include lines form a loop")
    lines: list[str] = []
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        match = _KEYWORD.match(line)
        keyword = match[1].lower() if match else None
        if match and keyword == "include":
            for pattern in shlex.split(match[2], comments=True):
                for name in sorted(glob.glob(str(folder.expanduser() / Path(pattern).expanduser()))):  # noqa: PTH207
                    lines += [*_lines(Path(name), folder, block, depth + 1), block]
        else:
            block = line if keyword in ("host", "match") else block
            lines.append(line if keyword == "proxycommand" else re.sub(r"\s+#[^\"]*$", "", line))
    return lines
