import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.serving import ROOT, child_environment, wait_for

DASHBOARD = ROOT / "examples" / "dashboard"


@dataclass
class Started:
    process: subprocess.Popen
    link: str
    folder: Path


@contextmanager
def started(command, folder, env):
    """Runs a command of the dashboard's until it prints a link, as a terminal would: in a process group of its own."""
    log = folder / "printed"
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            cwd=DASHBOARD,
            env=child_environment({"NO_COLOR": "1", **env}),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )

    def link():
        assert process.poll() is None, log.read_text()
        return re.search(r" (http://127\.0\.0\.1:\d+/(#token=\S+)?)\n", log.read_text())

    try:
        yield Started(process, wait_for(link, 170)[1], folder)
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)


@pytest.fixture(scope="module")
def launched(cannot_run, tmp_path_factory):
    """The one command: it installs, generates the types, checks them, builds, and starts the demo."""
    if not shutil.which("npm"):
        cannot_run("tests of the dashboard (install Node.js and npm)")
    folder = tmp_path_factory.mktemp("dashboard")
    opener = folder / "opener"
    opener.write_text(f'#!/bin/sh\necho "$1" >{folder}/opened\n')
    opener.chmod(0o755)
    env = {"BROWSER": str(opener), "TMPDIR": str(folder), "__VITE_ADDITIONAL_SERVER_ALLOWED_HOSTS": "portal.test"}
    with started([DASHBOARD / "run", "--jobs", "150"], folder, env) as run:
        yield run
