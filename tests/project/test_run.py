import fcntl
import os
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


def test_ctrl_c_stops_the_setup_with_one_line(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts" / "environment.py", tmp_path / "scripts")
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
