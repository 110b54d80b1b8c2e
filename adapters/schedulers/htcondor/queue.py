"""Asks condor_q for the jobs in the queue."""

import asyncio
from collections.abc import Sequence

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, jobs
from adapters.schedulers.htcondor.client import ask, stream_queue

_MOST_NAMED = 200
FACTORY_KEYS = (
    *(attributes.INDICES, "JobMaterializePaused", "JobMaterializePauseReason"),
    *("JobFactorySubmitOnHoldCode", "JobFactoryStepSize", "JobFactoryItemCount"),
)


def selection_of(numbers: Sequence[str]) -> Sequence[str]:
    """The schedd tries each id on each job. Beyond a few, it is cheaper to ask for all from the first to the last."""
    if len(numbers) <= _MOST_NAMED:
        return numbers
    return "-constraint", f"ClusterId >= {min(map(int, numbers))} && ClusterId <= {max(map(int, numbers))}"


async def read_queue(run: api.Run, keys: Sequence[str], now: float, *selection: str) -> api.Listing:
    # In this order, a job that a factory makes between the two reads is in the second, and not lost to both.
    factories = await ask(run, "condor_q", (*keys, *FACTORY_KEYS), "-allusers", "-factory", *selection)
    reader = jobs.JobReader(now)
    unreadable = await stream_queue(run, reader.take, keys, "-allusers", *selection)
    return await asyncio.to_thread(reader.listing, unreadable + factories.unreadable, factories.ads)
