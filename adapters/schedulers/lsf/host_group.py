"""Which jobs belong to a cluster that is limited to a host group."""

from collections.abc import Collection

from adapters.model.job import Job, Listing


def may_run_in(job: Job, group: str, members: Collection[str]) -> bool:
    """Whether a job that has no host yet could get one of the group's: it names no hosts, or names these."""
    asked = (job.record and job.record.get("ASK_HOSTS")) or ""
    # `a+2` and `a!` are preferences.
    names = {word.partition("+")[0].rstrip("!") for word in asked.replace(":", " ").replace(",", " ").split()} - {"-"}
    return not names or any(name in (group, "others") or name in members for name in names)


def keep_group(listing: Listing, group: str, members: Collection[str]) -> Listing:
    """For history: `bhist -m` takes hosts, and no groups."""
    jobs = [
        job
        for job in listing.jobs
        if (any(name in members for name in job.node_names) if job.node_names else may_run_in(job, group, members))
    ]
    return Listing(jobs, listing.unreadable)


def add_undispatched(dispatched: Listing, everything: Listing, group: str, members: Collection[str]) -> Listing:
    """`bjobs -m` shows only jobs that have been sent to a host (OpenLava 4.0, and IBM's manual)."""
    listed = {job.native_id for job in dispatched.jobs}
    others = [
        job
        for job in everything.jobs
        if not job.node_names and job.native_id not in listed and may_run_in(job, group, members)
    ]
    return Listing(dispatched.jobs + others, everything.unreadable or dispatched.unreadable)
