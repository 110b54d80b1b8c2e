"""What a site has set up: which LSF it runs, whether that hides jobs, and which jobs belong to a host group."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from adapters.model.job import Job, Listing
from adapters.schedulers.common.extras import run_extra
from adapters.schedulers.protocol import Run

# Slurm ships an lsid whose other lines are the same, and whose first starts with "Slurm".
_BANNER = re.compile(
    r"^(?:(openlava)(?: project)?|(?:IBM|Platform) [^\n,]{0,40}?(?:LSF|Lava)[^\n,]{0,40}?) (\d{1,4}(?:\.\d{1,4}){1,3})",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)

# `bparams -a` prints `NAME = VALUE` lines, as other clients read it. Only these levels hide whole jobs (lsb.params).
_HIDING_LEVEL = re.compile(r"^\s*SECURE_JOB_INFO_LEVEL\s*=\s*[234]\b", re.MULTILINE)
_CLUSTER_NAME = re.compile(r"^My cluster name is (\S+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Product:
    version: tuple[int, ...]
    is_openlava: bool = False

    @property
    def is_lsf_10(self) -> bool:
        """It may have `-json` and `-gpu`, and takes units. Patched sites often still call themselves 10.1.0.0."""
        return not self.is_openlava and self.version >= (10,)

    @property
    def uncondensed(self) -> tuple[str, ...]:
        """For bjobs and bhosts. Without -X, IBM's name a condensed host group in the place of its hosts."""
        return () if self.is_openlava else ("-X",)

    def __str__(self) -> str:
        return ("OpenLava " if self.is_openlava else "") + ".".join(map(str, self.version))


def read_lsid(text: str) -> Product | None:
    banner = _BANNER.search(text)
    return Product(tuple(map(int, banner[2].split("."))), bool(banner[1])) if banner else None


def cluster_name(lsid: str) -> str | None:
    match = _CLUSTER_NAME.search(lsid)
    return match[1] if match else None


async def has_private_jobs(run: Run) -> bool:
    return bool(_HIDING_LEVEL.search((await run("bparams", "-a")).text))


async def sees_private_jobs(run: Run, user: str, lsid: str) -> bool:
    """`lsid` is that command's output. The level holds for all but root and the cluster's primary administrator."""
    if user == "root":
        return True
    # CLUSTER_NAME, STATUS, MASTER_HOST, ADMIN, and more. With no answer, the user counts as an ordinary one.
    reply = await run_extra(run, "lsclusters", "-w")
    rows = [line.split() for line in reply.text.splitlines()] if reply else []
    return any(row[:1] == [cluster_name(lsid)] and row[3:4] == [user] for row in rows)


def may_run_in(job: Job, group: str, members: Collection[str]) -> bool:
    """Whether a job that has no host yet could get one of the group's: it names no hosts, or names these."""
    asked = (job.record and job.record.get("ASK_HOSTS")) or ""
    # `a+2` and `a!` are preferences.
    names = {word.partition("+")[0].rstrip("!") for word in asked.replace(":", " ").replace(",", " ").split()} - {"-"}
    return not names or any(name in (group, "others") or name in members for name in names)


def keep_group(listing: Listing, group: str, members: Collection[str]) -> Listing:
    """For history: `bhist -m` takes hosts, and no groups."""

    def belongs(job: Job) -> bool:
        return any(name in members for name in job.node_names) if job.node_names else may_run_in(job, group, members)

    return Listing([*filter(belongs, listing.jobs)], listing.unreadable, [*filter(belongs, listing.earlier_jobs)])


def add_undispatched(dispatched: Listing, everything: Listing, group: str, members: Collection[str]) -> Listing:
    """`bjobs -m` shows only jobs that have been sent to a host (OpenLava 4.0, and IBM's manual)."""
    listed = {job.native_id for job in dispatched.jobs}
    others = [
        job
        for job in everything.jobs
        if not job.node_names and job.native_id not in listed and may_run_in(job, group, members)
    ]
    return Listing(dispatched.jobs + others, everything.unreadable or dispatched.unreadable)
