"""The steps that ask the scheduler, and change nothing."""

import posixpath
import time
from collections.abc import Sequence
from datetime import datetime

from adapters.cluster.cluster import Cluster
from adapters.cluster.commands.detection import detect
from adapters.cluster.jobs.arrays import size
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.reads.inventory import Inventory
from adapters.model.job import Job, JobState, Listing, ReasonCode
from adapters.model.problem import ProblemCode, ProblemError
from adapters.model.units import DAY_SECONDS
from adapters.schedulers.protocol import Capability, Site
from gateway.check.report import Finding, Report, Verdict
from gateway.common.wording import counted

SAMPLE_JOBS = 20
WARNING_SKEW_SECONDS = 5
FAILING_SKEW_SECONDS = 60

# Prints a line for each command: its path, or nothing.
_LOCATE = 'for each; do path=$(command -v -- "$each") && [ -x "$path" ] && printf "%s\\n" "$path" || echo; done'


async def check_commands(report: Report, cluster: Cluster) -> JobFetcher | None:
    with report.step("commands", "looking for the scheduler's commands") as step:
        fetcher = (await cluster.sessions.of_user()).fetcher
        run, title, names = fetcher.run, fetcher.scheduler.title, fetcher.scheduler.commands
        reply = await run.send(("/bin/sh", "-c", _LOCATE, "hpcql", *map(run.path, names)), b"", {})
        found = {name: path for name, path in zip(names, reply.text.split("\n"), strict=False) if path}
        missing = ", ".join(run.path(name) for name in names if name not in found)
        table = f"[clusters.{cluster.id}]"
        if not found:
            where = cluster.settings.bin_dir or "the PATH"
            step.fail(f"None of {title}'s commands is in {where}. Set bin_dir or setup under {table}, or scheduler.")
        elif missing:
            step.warn(f"Not found: {missing}. What needs them will fail. Set commands or setup under {table}.")
        elif unused := ", ".join(name for name in cluster.settings.commands if name not in names):
            step.warn(f"commands under {table} has {unused}, but {title}'s are {', '.join(names)}. Correct the name.")
        else:
            folders = dict.fromkeys(map(posixpath.dirname, found.values()))
            step.text = f"all {len(found)} of {title}'s, in {' and '.join(folders)}"
    return None if step.has_failed else fetcher


async def check_scheduler(report: Report, cluster: Cluster, fetcher: JobFetcher) -> Site | None:
    title = fetcher.scheduler.title
    with report.step("scheduler", f"asking {title} about itself") as step:
        try:
            site = await fetcher.ready()
        except ProblemError as error:
            step.fail_with(error.problem)
            if error.problem.code in (ProblemCode.COMMAND_FAILED, ProblemCode.UNREADABLE_OUTPUT):
                step.text += f"\n{await _scheduler_remedy(cluster, fetcher)}"
        else:
            step.text = f"{title}, version {site.version or 'unknown'}"
            if cluster.settings.scheduler is None:
                step.text += " (detected)"
    return None if step.has_failed else site


async def _scheduler_remedy(cluster: Cluster, fetcher: JobFetcher) -> str:
    """Says what to change when the probe fails. Schedulers share command names, so another one may be installed."""
    table = f"[clusters.{cluster.id}]"
    if await fetcher.scheduler.detect(fetcher.run):
        return f"If it works in your own shell, give the gateway what that has, with env or setup under {table}."
    try:
        other = await detect(cluster.runners)
    except ProblemError:
        return f"These are not {fetcher.scheduler.title}'s commands. Set bin_dir or scheduler under {table}."
    return f'The host has {other.title}. Set scheduler = "{other.kind}" under {table}, or bin_dir.'


async def check_inventory(report: Report, fetcher: JobFetcher) -> None:
    with report.step("inventory", "reading queues and nodes") as step:
        queues = await fetcher.scheduler.queues(fetcher.run)
        nodes = await fetcher.scheduler.compute_nodes(fetcher.run)
        step.text = f"{counted(len(queues), 'queue')} and {counted(len(nodes), 'node')}"


async def check_limits(report: Report, fetcher: JobFetcher, site: Site) -> None:
    """A failure is only a warning: jobs can be read and submitted without any of this."""
    inventory = Inventory(fetcher)
    with report.step("limits", "reading limits, reservations and licences") as step:
        try:
            found: dict[str, Sequence[object] | None] = {
                "submit target": await inventory.submit_targets(fetcher.user),
                "reservation": await inventory.reservations(),
                "licence": await inventory.licenses(),
            }
            if Capability.FAIR_SHARE in site.capabilities:
                found["fair share"] = [*await fetcher.scheduler.fair_shares(fetcher.run, fetcher.user)]
        except ProblemError as error:
            step.warn(f"{error.problem.message} Until then, the fields that need it fail, and jobs get no warnings.")
        else:
            step.text = ", ".join(counted(len(each), noun) for noun, each in found.items() if each is not None)
            step.text = step.text or f"{fetcher.scheduler.title} tells of none"


async def check_queue(report: Report, fetcher: JobFetcher) -> Listing:
    listing = Listing()
    with report.step("queue", "listing jobs") as step:
        began = time.monotonic()
        listing = await fetcher.scheduler.list_jobs(fetcher.run)
        step.text = counted(_job_count(listing, finished=False), "unfinished job")
        _report_reading(step, fetcher, listing, time.monotonic() - began)
    return listing


async def check_accounting(report: Report, fetcher: JobFetcher, site: Site) -> Listing:
    listing = Listing()
    with report.step("accounting", "reading the last 24 hours") as step:
        if Capability.HISTORY in site.capabilities:
            began, now = time.monotonic(), time.time()
            listing = await fetcher.scheduler.history(fetcher.run, now - DAY_SECONDS, now, None)
            step.text = counted(_job_count(listing, finished=True), "finished job")
            _report_reading(step, fetcher, listing, time.monotonic() - began)
        else:
            step.warn(
                "It is switched off, so there is no jobHistory, and a job's outcome may be UNKNOWN. "
                f"The site can {fetcher.scheduler.history_remedy}."
            )
    return listing


async def check_details(report: Report, fetcher: JobFetcher, site: Site, jobs: Sequence[Job]) -> None:
    """Tries a few jobs of each kind. It reads no script, since a recording could keep nothing of one."""
    scheduler, run = fetcher.scheduler, fetcher.run
    jobs = [job for job in jobs if not job.is_parent]
    waiting = [job for job in jobs if job.state is JobState.QUEUED]
    at_limit = [job for job in waiting if job.reason and job.reason.code is ReasonCode.LIMIT][:SAMPLE_JOBS]
    started = [job for job in jobs if job.started_at and not job.is_range]
    own = [job for job in started if job.state is JobState.RUNNING and job.owner == fetcher.user][:SAMPLE_JOBS]
    with report.step("details", "asking why jobs wait, and for their steps and usage") as step:
        read = []
        if scheduler.ranks_jobs and waiting:
            read.append(f"the priorities of {counted(sum(map(bool, await scheduler.priorities(run, waiting))), 'job')}")
        if at_limit:
            read.append(counted(len(await scheduler.reached_limits(run, at_limit)), "reached limit"))
        if Capability.STEPS in site.capabilities and started:
            read.append(counted(sum(map(len, (await scheduler.steps(run, started[-SAMPLE_JOBS:])).values())), "step"))
        if Capability.LIVE_USAGE in site.capabilities and own and not scheduler.lists_live_usage:
            read.append(f"the live usage of {counted(len(await scheduler.live_usage(run, own)), 'job')}")
        step.text = ", ".join(read) or "no job needed a further command"


def _job_count(listing: Listing, *, finished: bool) -> int:
    return sum(size(job) for job in listing.jobs if not job.is_parent and (job.state is JobState.FINISHED) == finished)


def _report_reading(step: Finding, fetcher: JobFetcher, listing: Listing, seconds: float) -> None:
    """Fails the step for an unreadable record, and warns of a slow read."""
    if listing.unreadable:
        numbers = ", ".join(filter(None, listing.unreadable[:10])) or "unknown"
        step.fail(
            f"{step.text}, and {counted(len(listing.unreadable), 'record')} that could not be read (job: {numbers}). "
            "Please report it, with what --record DIR saves."
        )
    elif seconds > fetcher.settings.timeout_seconds / 2:
        step.warn(
            f"{step.text}, but reading took {seconds:.0f} s of the {fetcher.settings.timeout_seconds:g} allowed. "
            f"Raise timeout_seconds and cache_seconds under [clusters.{fetcher.cluster}]."
        )


def check_visibility(report: Report, cluster: Cluster, site: Site, listing: Listing) -> None:
    login, step = cluster.access.login_user, Finding("visibility")
    if cluster.settings.query_as == "viewer":
        step.text = "the queue is read as each viewer"
    elif site.hides_other_jobs:
        step.warn(
            f"The site hides other people's jobs from {login}, so only that user's would be served. "
            f'Set query_as = "viewer" under [clusters.{cluster.id}], or make the user an operator.'
        )
    elif others := {job.owner for job in listing.jobs} - {login, None}:
        step.text = f"{login} sees the jobs of {counted(len(others), 'other user')}"
    else:
        step.text = f"no setting is known to hide jobs from {login}, though nobody else's were listed"
    report.add(step)


async def check_clock(report: Report, cluster: Cluster) -> None:
    with report.step("clock", "asking the time") as step:
        asked_at = time.time()
        reply = await cluster.runners.of().send(("date", "-u", "+%Y-%m-%dT%H:%M:%SZ"), b"", {})
        try:
            theirs = datetime.fromisoformat(reply.text.strip()).timestamp()
        except ValueError:
            step.verdict, step.text = Verdict.SKIPPED, "`date -u` printed no time."
            return
        # Only the difference beyond the round trip, and beyond the second that `date` rounds off, counts as skew.
        ahead, behind = theirs - time.time(), asked_at - theirs - 1
        skew = max(ahead, behind)
        if skew <= WARNING_SKEW_SECONDS:
            step.text = f"within {WARNING_SKEW_SECONDS} s of this machine's"
        else:
            (step.fail if skew > FAILING_SKEW_SECONDS else step.warn)(
                f"It is {skew:,.0f} s {'ahead of' if ahead > behind else 'behind'} this machine's, which shifts "
                "history windows and certificates. Run NTP on both."
            )
