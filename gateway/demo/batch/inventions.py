"""What made-up jobs ask for, and how they exit."""

from random import Random
from signal import SIGKILL

from adapters.model.job import JobOutcome
from gateway.demo.batch.job import Request
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import GIB, HOUR, Site

_GROUPS = {
    "physics": ("phys", ("lattice-qcd", "plasma-sweep", "nbody", "ising-mc")),
    "chemistry": ("chem", ("md-equilibrate", "dft-relax", "docking", "catalyst-scan")),
    "biology": ("bio", ("align-reads", "fold-proteins", "call-variants", "assemble")),
    "climate": ("clim", ("ocean-spinup", "downscale", "ensemble", "regrid")),
}
GRANT_PATTERN = r"grant=(\w+)"


def invent_request(
    random: Random, site: Site, *, is_mine: bool, account: str | None = None, queue_name: str | None = None
) -> Request:
    account = account or random.choice(site.accounts)
    prefix, names = _GROUPS[account]
    owner = site.user if is_mine else f"{prefix}{random.randint(1, 4):02}"
    queue = site.queues[queue_name or random.choice(("batch", "batch", "batch", "batch", "debug", "gpu", "long"))]
    cpus = random.choice((1, 1, 2, 4, 4, 8, 16))
    name = random.choice(names)
    return Request(
        name=f"{name}-{random.randint(1, 99)}",
        owner=owner,
        queue=queue.name,
        work_dir=site.home(owner),
        account=account,
        comment=f"grant={prefix.upper()}{random.randint(101, 103)}",
        script=f"#!/bin/sh\n./{name}\n".encode(),
        time_limit=min(random.choice((2, 4, 8, 12, 24, 72)) * HOUR, queue.max_time or 72 * HOUR),
        node_count=random.choice((1, 1, 2, 4)) if cpus >= 8 and queue.name != "gpu" else 1,
        cpus_per_node=cpus,
        gpus_per_node=random.choice((1, 1, 2)) if queue.name == "gpu" else 0,
        memory_per_node=cpus * random.choice((1, 2, 4)) * GIB,
    )


def invent_exit(random: Random, quirks: Quirks, outcome: JobOutcome) -> tuple[int | None, int | None]:
    """The exit code or else the signal of a task that ended with this outcome."""
    exit_code = {JobOutcome.SUCCEEDED: 0, JobOutcome.FAILED: random.choice((1, 1, 2, 127))}.get(outcome)
    signals = {JobOutcome.CANCELLED: quirks.cancel_signal, JobOutcome.TIMED_OUT: quirks.limit_signal}
    return exit_code, int(signals.get(outcome, SIGKILL)) if exit_code is None else None
