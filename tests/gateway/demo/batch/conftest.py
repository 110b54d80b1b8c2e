import time
from types import SimpleNamespace

import pytest

from gateway.demo.batch import dispatcher, population, processes, queue
from tests.gateway.demo.batch.bench import Bench


@pytest.fixture
def bench(tmp_path):
    made = []

    def make(made_up_jobs=0, **quirks):
        made.append(Bench(tmp_path, made_up_jobs, **quirks))
        return made[-1]

    yield make
    for each in made:
        each.batch.processes.kill_all()


@pytest.fixture
def clock(monkeypatch):
    """Stands still until a test adds to `now`."""
    clock = SimpleNamespace(now=time.time())
    clock.time = clock.monotonic = lambda: clock.now
    for module in (dispatcher, population, processes, queue):
        monkeypatch.setattr(module, "time", clock)
    return clock
