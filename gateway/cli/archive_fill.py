"""`hpcql archive fill`."""

import asyncio
import math
import sys
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from adapters.cluster.fleet import Archive, Fleet
from adapters.cluster.store import open_store
from adapters.model.problem import ProblemCode, ProblemError
from gateway.auth.startup import LOGIN_VIEWER
from gateway.cli.archive_opening import lasting_archive
from gateway.common.errors import StartupError
from gateway.common.logs import configure_logs
from gateway.common.wording import counted, local_time, without_cluster
from gateway.server.signals import INTERRUPTED, STOP_SIGNALS
from gateway.settings import Settings


@dataclass(frozen=True, slots=True)
class Wanted:
    """What the command line asks for."""

    clusters: list[str]
    since: float
    until: float | None
    again: bool


def run_fill(settings: Settings, wanted: Wanted) -> int:
    """Returns the exit code."""
    configure_logs("error", "text")
    try:
        return asyncio.run(_fill_all(settings, wanted))
    except (asyncio.CancelledError, KeyboardInterrupt):
        rerun = "Leave out --again to carry on" if wanted.again else "The same command carries on"
        print(f"Interrupted. What was read is kept. {rerun} from there.", file=sys.stderr)
        return INTERRUPTED


def _fleet(settings: Settings, archive: Archive) -> Fleet:
    """It is never started, so it does no upkeep. It opens the gateway's store to add what that remembers of jobs."""
    try:
        return Fleet(settings.clusters, settings.custom_fields, open_store(settings.server.state_url), archive=archive)
    except (ProblemError, ValueError) as error:
        raise StartupError(str(error)) from None


async def _fill_all(settings: Settings, wanted: Wanted) -> int:
    task = asyncio.current_task()
    assert task is not None
    # The fill ends in order, so that other replicas need not wait for its lease to expire.
    for each in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(each, task.cancel)
    async with lasting_archive(settings) as archive, AsyncExitStack() as stack:
        fleet = _fleet(settings, archive)
        stack.push_async_callback(fleet.close)
        if wanted.since < (oldest := archive.kept_since):
            kept = f"The archive keeps no job that ended before {local_time(oldest)}: see keep_days under [archive]."
            if wanted.until is not None and wanted.until <= oldest:
                raise StartupError(kept)
            print(kept, file=sys.stderr)
        filled = [await _fill(fleet, cluster, wanted) for cluster in wanted.clusters]
    # A cluster that keeps no history is no failure, unless none keeps any.
    return int(False in filled or True not in filled)


async def _fill(fleet: Fleet, cluster: str, wanted: Wanted) -> bool | None:
    """Whether the window is now whole. None for a cluster that keeps no history."""
    columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    console = Console(stderr=True, force_terminal=sys.stderr.isatty())
    bar = Progress(TextColumn(cluster), *columns, console=console, transient=True, disable=not console.is_terminal)
    line = bar.add_task("", total=1)
    until = math.inf if wanted.until is None else wanted.until
    try:
        with bar:
            async with aclosing(
                fleet.fill_archive(LOGIN_VIEWER, cluster, wanted.since, until, again=wanted.again)
            ) as steps:
                async for step in steps:
                    reach = "" if step.oldest is None else f", whole back to {local_time(step.oldest)}"
                    done = f"read {counted(step.jobs, 'record')}{reach}"
                    bar.update(line, completed=step.progress, description=done)
    except ProblemError as error:
        print(f"{cluster}: {without_cluster(error.problem)}", file=sys.stderr)
        return None if error.problem.code is ProblemCode.UNSUPPORTED else False
    print(f"{cluster}: {done}." + (f" {step.note}" if step.note else ""), flush=True)
    if step.problem:
        print(f"{cluster}: {without_cluster(step.problem)}", file=sys.stderr)
    return step.problem is None
