"""Installs the Node programs that tests run. Use it through the fixture `npm`."""

import fcntl
import shutil
import subprocess

from tests.serving import ROOT

INSTALL = ("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
INSTALL_SECONDS = 480
OLDEST_VERSION = 20


def is_present():
    if not (shutil.which("npm") and shutil.which("node")):
        return False
    return int(subprocess.check_output(["node", "--version"], text=True)[1:].partition(".")[0]) >= OLDEST_VERSION


def install(source, shared):
    """A copy of the folder `source`, with the packages of its lock file. All processes install it only once."""
    name = "-".join(source.resolve().relative_to(ROOT.resolve()).parts)
    folder, done = shared / name, shared / f"{name}.done"
    shared.mkdir(exist_ok=True)
    with (shared / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.copytree(source, folder, ignore=shutil.ignore_patterns("node_modules"), dirs_exist_ok=True)
            subprocess.run(INSTALL, cwd=folder, check=True, timeout=INSTALL_SECONDS)
            done.touch()
    return folder
