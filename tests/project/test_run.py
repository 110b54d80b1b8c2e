import fcntl
import os
import runpy
import shutil
import signal
import subprocess
import sys

import pytest

from tests.serving import ROOT, wait_for


@pytest.mark.parametrize(
    ("arguments", "usage"),
    [(["--port", "0", "--help"], "hpcql demo [OPTIONS]"), (["--help"], "hpcql [OPTIONS] COMMAND")],
)
def test_options_with_no_command_are_the_demos(arguments, usage):
    assert usage in subprocess.check_output([ROOT / "scripts" / "run", *arguments], text=True)


@pytest.fixture
def script(tmp_path):
    """The setup of a checkout in `tmp_path`, in which nothing is installed or built."""
    for name in ("scripts/environment.py", "gateway/explorer/assets.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return str(tmp_path / "scripts" / "environment.py")


def test_in_a_read_only_checkout_the_explorer_is_not_built_and_nothing_is_installed(script, monkeypatch, capsys):
    setup = runpy.run_path(script)
    setup["STAMPS"].mkdir(parents=True)
    monkeypatch.setenv("PATH", "")
    # File modes would not stop root.
    monkeypatch.setattr(os, "access", lambda *_: False)
    setup["build_explorer"]()
    with pytest.raises(SystemExit, match="not up to date, and this user cannot write to it"):
        setup["once"]("run", b"newer pins", pytest.fail)
    assert capsys.readouterr().err == ""
    assert list(setup["STAMPS"].iterdir()) == []


def test_ctrl_c_stops_the_setup_with_one_line(script, tmp_path):
    # The setup waits for this lock, so it installs nothing.
    lock = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    # A shell that runs the tests in the background has them ignore SIGINT, and their children too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    setup = subprocess.Popen([sys.executable, "-I", script], stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, before)
    try:
        wait_for((tmp_path / ".cache" / "tmp").exists)
        setup.send_signal(signal.SIGINT)
        assert setup.communicate(timeout=60)[1] == "setup: interrupted. Run this again to carry on.\n"
        assert setup.returncode == 130
    finally:
        setup.kill()
        os.close(lock)
