"""Programs that some tests need, and that a machine with only Python may lack."""

import os
import shutil

import pytest


def installed(program):
    """Returns its name. Without it the test is skipped, except in CI, which must have everything."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return program
