"""The transport runs commands on a cluster, over SSH or on this machine. `open_transport` puts one together."""

import os
from collections.abc import Collection, Mapping

from adapters.transport.compression import Link
from adapters.transport.connection import Dialer
from adapters.transport.local import LocalDialer, own_user
from adapters.transport.pool import Limits, Pool
from adapters.transport.protocol import Transport
from adapters.transport.settings import ActAs, SshSettings
from adapters.transport.shell import ShellSetup
from adapters.transport.shell_transport import ShellTransport
from adapters.transport.user_check import MIN_UID

LOCAL_LIMITS = Limits(channels=32, connections_per_user=1, connections=2, idle_seconds=300)
BULK_CHANNELS = 4
BULK_CONNECTIONS = 32
"""As many as the default `max_total_downloads`. With fewer, users would close each other's between pieces."""
BULK_IDLE_SECONDS = 30

_KEY_SETTINGS = {ActAs.CERTIFICATE: "ca_key_file", ActAs.KEY: "user_key_file"}


def open_transport(
    ssh: SshSettings | None,
    *,
    act_as: ActAs = ActAs.LOGIN,
    setup: str | None = None,
    env: Mapping[str, str] = {},
    min_uid: int = MIN_UID,
    service_users: Collection[str] = (),
) -> Transport:
    """Without `ssh`, commands run on this machine. Each shell runs the login profile, exports `env`, runs `setup`."""
    if act_as in _KEY_SETTINGS and not getattr(ssh, _KEY_SETTINGS[act_as], None):
        raise ValueError(f'act_as = "{act_as.value}" needs ssh.{_KEY_SETTINGS[act_as]}')
    dialer: Dialer
    if ssh is None:
        # Debian's profile resets PATH, which would lose a module loaded before the gateway was started.
        extra_path = os.environ.get("PATH") if act_as is ActAs.LOGIN else None
        dialer, login, limits = LocalDialer(), own_user(), LOCAL_LIMITS
    else:
        from adapters.transport.ssh import open_dialer  # paramiko is slow to import, and most commands never connect.

        extra_path = None
        dialer, login = open_dialer(ssh, act_as)
        limits = Limits(ssh.max_channels, ssh.max_connections_per_account, ssh.max_connections, ssh.idle_seconds)
    bulk_limits = Limits(
        channels=min(limits.channels, BULK_CHANNELS),
        connections_per_user=1,
        connections=min(limits.connections, BULK_CONNECTIONS),
        idle_seconds=min(limits.idle_seconds, BULK_IDLE_SECONDS),
        # A login for every 256 MiB would be one every few seconds, and firewalls ban an address for that.
        retires_before_rekey=False,
    )
    pool, bulk_pool = (Pool(dialer, each, ShellSetup(setup, env, extra_path), login) for each in (limits, bulk_limits))
    link = Link(ssh.compression if ssh else "never")
    return ShellTransport(login, dialer, pool, bulk_pool, link, act_as, min_uid, service_users)
