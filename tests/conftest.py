import os
from pathlib import Path

import pytest

from tests.testbed import Testbed


@pytest.fixture(scope="session")
def testbed():
    bed = Testbed()
    if not bed.is_up:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the testbed is not up: sudo tests/testbed/testbed up")
    return bed


@pytest.fixture(scope="session")
def public_samples():
    """Other sites' output, which is not ours to ship."""
    folder = os.environ.get("HPCQL_PUBLIC_SAMPLES")
    if not folder:
        pytest.skip("HPCQL_PUBLIC_SAMPLES names no folder of public samples")
    return Path(folder)
