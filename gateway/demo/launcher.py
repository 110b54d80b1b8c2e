"""Starts the simulated clusters in a process of their own, so that they do not share the gateway's GIL."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gateway.common.errors import StartupError
from gateway.demo.session import kill_session

DEFAULT_JOBS = 400
MAX_JOBS = 100_000
_STOP_SECONDS = 10


@contextmanager
def demo_clusters(jobs: int | None = None, meanwhile: Callable[[], object] = lambda: None) -> Iterator[dict[str, Any]]:
    """Yields the settings that reach them. `jobs` is the number of unfinished made-up jobs on all of them together.

    `meanwhile` is called while their process starts. Raises StartupError.
    """
    from adapters.schedulers.registry import SCHEDULERS  # The host imports this module, and starts sooner without it.

    jobs = DEFAULT_JOBS if jobs is None else jobs
    if not 0 <= jobs <= MAX_JOBS:
        raise StartupError(f"The demo holds from 0 to {MAX_JOBS:,} made-up jobs, not {jobs:,}.")
    folder = Path(tempfile.mkdtemp(prefix="hpcql-demo-")).resolve()
    # The host tidies up and leaves when its stdin closes, which it does however this process ends.
    host = subprocess.Popen(
        [sys.executable, "-P", "-X", "utf8", "-m", "gateway.demo.host", folder, str(jobs), *SCHEDULERS],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            # The host keeps its bytecode if this process does, which under `python -E` ignores the variable.
            # Compiling anew would double the host's start.
            "PYTHONDONTWRITEBYTECODE": "1" if sys.dont_write_bytecode else "",
        },
        start_new_session=True,
    )
    try:
        meanwhile()
        settings = host.stdout.readline() if host.stdout else b""
        if not settings:
            raise StartupError("The simulated clusters did not start: see above.")
        yield json.loads(settings)
    finally:
        with suppress(subprocess.TimeoutExpired):
            host.communicate(timeout=_STOP_SECONDS)
        if host.returncode != 0:
            kill_session(host.pid)
            host.wait()
            shutil.rmtree(folder, ignore_errors=True)
