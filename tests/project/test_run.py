import subprocess

import pytest

from tests.serving import ROOT


@pytest.mark.parametrize(
    ("arguments", "usage"),
    [(["--port", "0", "--help"], "hpcql demo [OPTIONS]"), (["--help"], "hpcql [OPTIONS] COMMAND")],
)
def test_options_with_no_command_are_the_demos(arguments, usage):
    assert usage in subprocess.check_output([ROOT / "scripts" / "run", *arguments], text=True)
