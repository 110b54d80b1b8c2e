import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from adapters.transport import open_transport
from adapters.transport.settings import SshSettings
from tests.adapters.transport.scenes import Relay, Sshd, public, until


@pytest.fixture
def scratch(monkeypatch):
    """Any account may write here. It is also HOME, so that no test reads the developer's keys or profile."""
    folder = Path(tempfile.mkdtemp(prefix="transport-", dir="/tmp"))
    folder.chmod(0o1777)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
async def opened(scratch):
    """`open_transport` from a plain table, closed after the test."""
    transports = []

    def open_one(ssh, **options):
        transports.append(open_transport(ssh and SshSettings(**ssh), **options))
        return transports[-1]

    yield open_one
    for transport in transports:
        await transport.close()


@pytest.fixture
def base(testbed, scratch):
    """Settings for the testbed that trust its host key on any port."""
    known_hosts = scratch / "known_hosts"
    known_hosts.write_text(f"[127.0.0.1]:* {public(testbed.folder / 'host_key')}\n")
    config = scratch / "ssh_config"
    config.write_text("KexAlgorithms curve25519-sha256\n")  # Cheaper than the default.
    # A busy machine can look like a slow link, and compressed output arrives later and from another parent process.
    return {**testbed.ssh(), "known_hosts": known_hosts, "config_file": config, "compression": "never"}


@pytest.fixture(params=["paramiko", "system"])
def ssh(request, base):
    return {**base, "client": request.param}


@pytest.fixture(params=["paramiko", "system", "local"])
def anywhere(request):
    return None if request.param == "local" else {**request.getfixturevalue("base"), "client": request.param}


@pytest.fixture
def transport(opened, anywhere):
    return opened(anywhere)


@pytest.fixture
def sshd(testbed, scratch):
    servers = []

    def start(*options):
        servers.append(Sshd(testbed, scratch, *options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
async def agent(scratch, monkeypatch):
    address = scratch / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as process:  # noqa: ASYNC220
        await until(address.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
        yield lambda key: subprocess.run(["ssh-add", key], check=True, capture_output=True)
        process.terminate()


@pytest.fixture
async def relay(testbed):
    relay = Relay(testbed.port)
    await relay.start()
    yield relay
    await relay.stop()


@pytest.fixture(scope="session")
def portal(testbed):
    """A throw-away account whose shell is tcsh, and which may start a shell as alice or bob."""
    name = f"portal{secrets.token_hex(3)}"
    home = Path(tempfile.mkdtemp(prefix="transport-", dir="/tmp"))
    rule = Path("/etc/sudoers.d") / name
    subprocess.run(["useradd", "-M", "-d", home, "-s", shutil.which("tcsh"), "-p", "*", name], check=True)
    try:
        shutil.chown(home, name)
        (home / ".cshrc").write_text("echo Welcome\nsetenv FROM_CSHRC yes\n")
        rule.write_text(f"{name} ALL=(alice, bob) NOPASSWD: /bin/sh -s\n")
        rule.chmod(0o440)
        yield name
    finally:
        rule.unlink(missing_ok=True)
        subprocess.run(["userdel", "--force", name], check=True, capture_output=True)
        shutil.rmtree(home)
