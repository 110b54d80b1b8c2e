"""What the adapter reads of one recorded job in each situation."""

from functools import partial

from tests.adapters.schedulers.gridengine.replay import Replay, adapter, refs


async def _in_queue(number):
    return await adapter().find_jobs(Replay(), refs(number))


async def _finished(number):
    return await adapter().find_finished(Replay(), refs(number))


_QUEUE = {"queued": 11, "held": 12, "dependency": 13, "start_time": 14, "blocked": 8, "running": 9, "array": 10}
_ACCOUNTING = {"succeeded": 1, "failed": 2, "cancelled": 3, "timed_out": 4}

SCENES = {name: partial(_in_queue, number) for name, number in _QUEUE.items()} | {
    name: partial(_finished, number) for name, number in _ACCOUNTING.items()
}
