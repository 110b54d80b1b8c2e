"""Asks condor_history for the jobs that have left the queue.

The schedd writes a job's ad to the history before it takes the job out of the queue. So a job that the queue lacks is
in the history by the time that is read, unless rotation has dropped it.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence

from adapters.schedulers import api
from adapters.schedulers.htcondor import jobs, runs, states
from adapters.schedulers.htcondor.client import ask, owned_by
from adapters.schedulers.htcondor.parse_ads import Ads
from adapters.schedulers.htcondor.queue import selection_of
from adapters.schedulers.htcondor.site import HistoryFiles
from adapters.schedulers.htcondor.values import Ad, count

_IDS_A_COMMAND = 1000
_COUNTING_KEYS = ("ClusterId", "ProcId", "TotalSubmitProcs", "JobMaterializeNextProcId")
# Only a job that completed has a CompletionDate.
_ENDED_AT = "ifThenElse(JobStatus == 4 || LastJobStatus =?= 4, CompletionDate, EnteredCurrentStatus)"


async def find(
    run: api.Run, keys: Sequence[str], files: HistoryFiles, now: float, numbers: Sequence[str]
) -> api.Listing:
    parts = [await _whole_clusters(run, keys, batch) for batch in api.batches(numbers, _IDS_A_COMMAND)]
    found = Ads([ad for part in parts for ad in part.ads], [each for part in parts for each in part.unreadable])
    return await _listing(run, keys, files, now, found)


async def _whole_clusters(run: api.Run, keys: Sequence[str], numbers: Sequence[str]) -> Ads:
    """Given ids, condor_history skips the other jobs' ads unread, which is several times faster than a constraint.

    But it gives up on a cluster at the first job that completed before that was submitted. Such a job comes too early
    in the files if it stayed in the queue, as after `-spool` (23.9). So tasks that are nowhere are looked for again.
    """
    found = await ask(run, "condor_history", keys, *numbers)
    if short := await asyncio.to_thread(_short_of_jobs, found.ads):
        queued = await _ask_queue(run, _COUNTING_KEYS, *selection_of(sorted(map(str, short)))) or Ads()
        short &= await asyncio.to_thread(_short_of_jobs, found.ads + queued.ads)
    if not short:
        return found
    again = await ask(run, "condor_history", keys, "-constraint", f"member(ClusterId, {{{','.join(map(str, short))}}})")
    others = [ad for ad in found.ads if count(ad, "ClusterId") not in short]
    return Ads(others + again.ads, list(dict.fromkeys(found.unreadable + again.unreadable)))


def _short_of_jobs(ads: Sequence[Ad]) -> set[int]:
    """The clusters that have had more jobs than these."""
    procs: dict[int, set[int | None]] = defaultdict(set)
    made: dict[int, int] = defaultdict(int)
    for ad in ads:
        if cluster := count(ad, "ClusterId"):
            procs[cluster].add(count(ad, "ProcId"))
            so_far = count(ad, "JobMaterializeNextProcId") or count(ad, "TotalSubmitProcs") or 0
            made[cluster] = max(made[cluster], so_far)
    return {cluster for cluster in procs if len(procs[cluster]) < made[cluster]}


async def _ask_queue(run: api.Run, keys: Sequence[str], *selection: str) -> Ads | None:
    """None while the schedd is down, when its history can still be read."""
    try:
        return await ask(run, "condor_q", keys, "-allusers", *selection)
    except api.ProblemError as error:
        if error.problem.code is not api.ProblemCode.SCHEDULER_UNAVAILABLE:
            raise
        return None


async def matching(run: api.Run, keys: Sequence[str], now: float, constraint: str) -> api.Listing:
    found = await ask(run, "condor_history", keys, "-constraint", constraint)
    return await asyncio.to_thread(jobs.listing_of, found, now, has_left_queue=True)


async def window(
    run: api.Run,
    keys: Sequence[str],
    files: HistoryFiles,
    now: float,
    since: float,
    until: float,
    owners: Sequence[str] | None,
) -> api.Listing:
    since, until = math.floor(since), math.ceil(until)
    constraint = f"{_ENDED_AT} >= {since} && {_ENDED_AT} <= {until} && {owned_by(owners)}"
    # A completed or removed job may stay in the queue for days, and reach the history long after its window was read.
    # The cluster layer keeps a removed one out of the archive until then, but must know to look it up again.
    has_ended = f"(JobStatus == {states.COMPLETED} || JobStatus == {states.REMOVED}) && {constraint}"
    queued = await _ask_queue(run, keys, "-constraint", has_ended)
    staying, is_provisional = queued or Ads(), files.is_remote or queued is None
    # For the same reason there is no `-since`: one such job would end the scan before the jobs that left earlier.
    left = await ask(run, "condor_history", keys, "-constraint", constraint)
    # condor_history prints an empty list for a file that is not there, too.
    if not left.ads and not (await ask(run, "condor_history", ["ClusterId"], "-limit", "1")).ads:
        is_provisional = True
    listing = await _listing(run, keys, files, now, Ads(left.ads + staying.ads, left.unreadable + staying.unreadable))
    listing.is_provisional = is_provisional
    return listing


async def _listing(run: api.Run, keys: Sequence[str], files: HistoryFiles, now: float, found: Ads) -> api.Listing:
    listing = await asyncio.to_thread(lambda: _newest_apart(jobs.listing_of(found, now, has_left_queue=True)))
    lacking = [job for job in listing.jobs if (job.restart_count or 0) > len(job.earlier_runs)]
    if files.has_runs and lacking:
        epochs: list[Ad] = []
        for batch in api.batches(dict.fromkeys(job.number for job in lacking), _IDS_A_COMMAND):
            epochs += (await ask(run, "condor_history", (*keys, "EpochWriteDate"), "-epochs", *batch)).ads
        await asyncio.to_thread(_add_runs, lacking, epochs)
    return listing


def _newest_apart(listing: api.Listing) -> api.Listing:
    """Numbers start again when the schedd's spool is lost. And a schedd that crashes may write one job twice."""
    distinct = {(job.native_id, job.submitted_at): job for job in reversed(listing.jobs)}.values()
    newest: dict[str, float] = {}
    for job in distinct:
        newest[job.number] = max(newest.get(job.number, 0), job.submitted_at or 0)
    apart = api.Listing(unreadable=listing.unreadable)
    for job in distinct:
        is_earlier = max(job.submitted_at or math.inf, job.finished_at or math.inf) < newest[job.number]
        (apart.earlier_jobs if is_earlier else apart.jobs).append(job)
    return apart


def _add_runs(lacking: Sequence[api.Job], epochs: Sequence[Ad]) -> None:
    by_id = defaultdict(list)
    for ad in epochs:
        by_id[f"{count(ad, 'ClusterId')}.{count(ad, 'ProcId')}"].append(ad)
    for job in lacking:
        job.earlier_runs = max(job.earlier_runs, runs.recorded_runs(job, by_id[job.native_id]), key=len)
