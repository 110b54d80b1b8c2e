"""Runs a file of tests where there is no network but loopback, and where no process outlives them.

That is how tests run other people's servers, which might call out. Name the file `isolated_*.py`, so that pytest does
not find it by itself, and run it from an ordinary test:

def test_a_real_provider(isolated, npm):
    npm(PROVIDER)  # Out here, where the registry can be reached. Inside, the same call only gives the folder.
    isolated(Path(__file__).with_name("isolated_provider.py"))
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

import pytest

from tests.serving import ROOT, child_environment

NODE_FOLDER_VARIABLE = "HPCQL_TEST_NODE_FOLDER"
SECONDS = 280
TEST_SECONDS = 180
"""Well within SECONDS, so that a test which hangs is reported with its stack."""
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

# As a mapped root, a user would have one name by their id and another by their environment.
_WITHOUT_ROOT = () if os.geteuid() == 0 else ("--user", "--map-current-user", "--keep-caps")
UNSHARE = ("unshare", *_WITHOUT_ROOT, "--net", "--pid", "--fork", "--mount-proc", "--kill-child")


def can_isolate():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def run_isolated(path, options, scratch, node_folder):
    """Fails, with pytest's own report, unless the file has tests and all of them pass."""
    # It stops at the first failure, since a few more that each wait in vain would pass SECONDS and lose the report.
    own = ("-qx", "--require-services", "-p", "no:cacheprovider", f"--basetemp={scratch}", f"--timeout={TEST_SECONDS}")
    done = subprocess.run(
        [*UNSHARE, sys.executable, "-m", __name__, str(path), *own, *options],
        cwd=ROOT,
        env=child_environment({NODE_FOLDER_VARIABLE: str(node_folder), "PYTEST_ADDOPTS": ""}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=SECONDS,
    )
    if done.returncode:
        pytest.fail(done.stdout, pytrace=False)
    print(done.stdout)


def is_isolated():
    return os.getpid() == 1 and NODE_FOLDER_VARIABLE in os.environ


class _NoneMaySkip:
    """A plug-in. Outside, a skipped test would otherwise count as one that passed."""

    def pytest_sessionfinish(self, session):
        passed = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("passed", ())
        if len(passed) < session.testscollected:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    sys.exit(pytest.main(sys.argv[1:], plugins=[_NoneMaySkip()]))
