"""What the adapter reads from recordings of OpenLava, one job in each."""

from functools import partial

from tests.adapters.schedulers.lsf.replay import openlava

NUMBERS = {
    "timed_out": "101",
    "running": "102",
    "queued": "103",
    "held": "104",
    "succeeded": "105",
    "failed": "106",
    "cancelled": "107",
    "dependency": "108",
    "blocked": "109",
    "start_time": "110",
    "array": "111",
}


async def _read(name):
    async with openlava(name) as (adapter, run):
        return await adapter.find_jobs(run, [adapter.parse_id(NUMBERS[name])])


SCENES = {name: partial(_read, name) for name in NUMBERS}
