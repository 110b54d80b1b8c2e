import time

import pytest

from tests.stage import staged


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as running:
        yield running


@pytest.fixture
def recent_jobs(monkeypatch):
    """Dates `job()` from this test's start. An older row is not taken for a job that was just submitted."""
    monkeypatch.setattr("tests.stage.BEGAN", float(int(time.time()) - 100))


@pytest.fixture
def no_pauses(monkeypatch):
    """For a test that counts commands. A busy machine can use up a request's step, and the pause splits a read."""
    for name in ("STEP_SECONDS", "START_SECONDS"):
        monkeypatch.setattr(f"schema.execution.pace.{name}", 3600)
