"""Runs the steps in order. After a failure that the later steps would only repeat, it goes on to the next cluster."""

import asyncio
import logging
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from adapters.cluster.cluster import Cluster
from adapters.cluster.fleet import Fleet
from adapters.cluster.settings import CustomFieldSettings
from adapters.cluster.store.sqlite import IN_MEMORY, SqliteStore
from adapters.model.problem import ProblemError
from gateway.check import reading
from gateway.check.access import check_access, check_acting
from gateway.check.custom_fields import check_custom_fields, check_site_functions
from gateway.check.recorder import Recorder, prepare_folder
from gateway.check.report import Finding, Report, Verdict
from gateway.check.sign_in import check_sign_in
from gateway.check.state import check_archive, check_state
from gateway.check.trial import Trial, TrialJob
from gateway.common.errors import StartupError
from gateway.common.logs import configure_logs
from gateway.server.signals import INTERRUPTED
from gateway.settings import Settings


@dataclass(frozen=True, slots=True)
class Plan:
    """What the command line asks for."""

    clusters: list[str]
    user: str | None
    trial: Trial | None
    record_folder: Path | None


def run_checkup(settings: Settings, plan: Plan) -> int:
    """Returns the exit code."""
    if plan.record_folder:
        prepare_folder(plan.record_folder)
    configure_logs("error", "text")
    # The report has each warning already, with its remedy.
    logging.disable(logging.WARNING)
    report = Report()
    try:
        asyncio.run(_check_all(report, settings, plan))
    except (asyncio.CancelledError, KeyboardInterrupt):
        report.note("Interrupted.")
        return INTERRUPTED
    if plan.record_folder:
        report.note(f"The masked replies are in {plan.record_folder}. Look through them before you pass them on.")
    report.summarize()
    return int(report.has_failed)


async def _check_all(report: Report, settings: Settings, plan: Plan) -> None:
    task = asyncio.current_task()
    assert task is not None
    # These signals cancel the task as Ctrl-C does, so that the job of --submit is not left behind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        # With a store of its own, the check leaves nothing in a running gateway's.
        fleet = Fleet(settings.clusters, settings.custom_fields, SqliteStore(IN_MEMORY))
    except (ProblemError, ValueError) as error:
        raise StartupError(str(error)) from None
    try:
        report.heading("Gateway")
        await check_state(report, settings.server.state_url)
        await check_archive(report, settings)
        await check_sign_in(report, settings.auth)
        for name in plan.clusters:
            report.heading(f"Cluster {name}")
            cluster = fleet.clusters[name]
            recorder = Recorder(cluster.runners.transport)
            if plan.record_folder:
                cluster.runners.transport = recorder
            if not await _check_cluster(report, fleet, cluster, settings.custom_fields, recorder, plan):
                report.add(Finding("the rest", Verdict.SKIPPED, "Mend that first."))
            if plan.record_folder:
                with report.step("record", "masking the replies") as step:
                    folder = plan.record_folder / name
                    step.text = await asyncio.to_thread(
                        recorder.save, folder, fleet.scheduler_kind(name), report.section
                    )
    finally:
        await fleet.close()


async def _check_cluster(
    report: Report,
    fleet: Fleet,
    cluster: Cluster,
    fields: Mapping[str, CustomFieldSettings],
    recorder: Recorder,
    plan: Plan,
) -> bool:
    """Returns whether every step was run."""
    with recorder.no_jobs_printed():
        if not await check_access(report, cluster):
            return False
        fetcher = await reading.check_commands(report, cluster)
        site = await reading.check_scheduler(report, cluster, fetcher) if fetcher else None
        if fetcher is None or site is None:
            return False
        await reading.check_inventory(report, fetcher)
    # These replies name other users, and a name may be a number.
    await reading.check_limits(report, fetcher, site)
    listing = await reading.check_queue(report, fetcher)
    finished = await reading.check_accounting(report, fetcher, site)
    jobs = [*listing.jobs, *finished.jobs]
    await reading.check_details(report, fetcher, site, jobs)
    check_custom_fields(report, fetcher, fields, jobs)
    await check_site_functions(report, fleet.site_functions.values(), fetcher.cluster, jobs)
    reading.check_visibility(report, cluster, site, listing)
    await reading.check_clock(report, cluster)
    if not await check_acting(report, cluster, plan.user):
        return plan.trial is None
    if plan.trial:
        await TrialJob(report, fleet, cluster, plan.user, plan.trial).run()
    return True
