"""Runs Slurm's commands against the right cluster."""

import re
from dataclasses import dataclass

from adapters.model.command import Reply, Stream
from adapters.schedulers.protocol import Run

USER_NAME = re.compile(r"[^\s,=\"'\0-][^\s,=\"'\0]{0,255}")
"""A name that is safe in a list of users or in a `key=value` argument."""

Release = tuple[int, ...]
"""Such as (24, 5, 1), which is at least (24, 5)."""


@dataclass(frozen=True, slots=True)
class Client:
    run: Run
    cluster: str | None = None
    release: Release | None = None
    """Of the installed commands. While it is unknown, only what all releases have is asked for."""
    totals_have_gpus: bool = True
    """A job's totals include its GPUs: the site lists `gres/gpu` in AccountingStorageTRES, or has none."""

    async def __call__(self, command: str, *arguments: str, stream: Stream | None = None) -> Reply:
        return await self.run(command, *cluster_arguments(self.cluster), *arguments, stream=stream)

    def is_at_least(self, release: Release) -> bool:
        return self.release is not None and self.release >= release


def cluster_arguments(cluster: str | None) -> tuple[str, ...]:
    return (f"--clusters={cluster}",) if cluster else ()
