"""Ends all that the demo started. Its shells and jobs share one session, which holds nothing else."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL


def kill_session(session: int) -> None:
    """Spares the caller. Looks again until there is nobody new, since a job may fork meanwhile."""
    handled = {os.getpid()}
    while members := {pid for pid in _process_ids() - handled if _session_of(pid) == session}:
        for pid in members:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, SIGKILL)
        handled |= members


def _process_ids() -> set[int]:
    if Path("/proc/self").exists():
        return {int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()}
    listing = subprocess.run(["/bin/ps", "-A", "-o", "pid="], capture_output=True, check=True)
    # To getsid and kill, process 0 means the caller.
    return set(map(int, listing.stdout.split())) - {0}


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except (ProcessLookupError, PermissionError):
        return None
