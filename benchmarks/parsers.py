"""CPU time for each adapter to turn its commands' output into 10,000 jobs, against Slurm's; and into 100,000."""

import asyncio
import gc
import time
from functools import partial

from adapters.model.command import Reply
from adapters.schedulers.registry import SCHEDULERS
from benchmarks import queues, replay
from benchmarks.report import Figure, check, in_turns, milliseconds
from gateway.server.tuning import COLLECTION_THRESHOLDS

SMALL, LARGE = 10_000, 100_000
NEW_JOBS = 500
ROUNDS = 9
PIECE_BYTES = 1 << 16

# Each scheduler's output, and how many times Slurm's time it may take.
_OTHERS = {
    "gridengine": (queues.grid_engine, 6),
    "pbs": (queues.pbs, 3),
    "torque": (queues.torque, 3),
    "lsf": (queues.lsf, 3),
    "htcondor": (queues.htcondor, 3),
}
_LATER = "a later listing"


def _slurm(testbed, count):
    rows = replay.repeated_rows(testbed, count)

    def answer(argv):
        mark, row_mark = (column.partition(":")[2].encode() for column in argv[-1].split(",")[-2:])
        return rows.replace(replay.MARK.encode(), mark).replace(replay.ROW_MARK.encode(), row_mark)

    return answer


class _Stopwatch:
    """Adds up the CPU time of listings, less what it takes to make their output."""

    def __init__(self, testbed):
        self._testbed = testbed
        self.seconds = 0

    def list_jobs(self, kind, answer, count, earlier_answer=None):
        asyncio.run(self._list_jobs(SCHEDULERS[kind], answer, count, earlier_answer))

    async def _list_jobs(self, scheduler, answer, count, earlier_answer):
        adapter = scheduler(scheduler.options_table())
        if scheduler.kind == "slurm":
            # The site's settings decide which columns are asked for.
            await adapter.probe(self._on_testbed, "alice")
        if earlier_answer:
            await adapter.list_jobs(partial(_Stopwatch(self._testbed)._run, earlier_answer))
        began = time.process_time()
        listing = await adapter.list_jobs(partial(self._run, answer))
        self.seconds += time.process_time() - began
        is_whole = len({job.number for job in listing.jobs if job.owner and job.submitted_at}) == count
        check(is_whole and not listing.unreadable, f"{scheduler.title} reads all {count} jobs")
        if scheduler.kind == "gridengine":
            check(all(job.work_dir for job in listing.jobs), "every job of Grid Engine's has its details")

    async def _on_testbed(self, *argv, **_options):
        return Reply(0, self._testbed.run(*argv).encode())

    async def _run(self, answer, *argv, stream=None):
        began = time.process_time()
        output = answer(argv)
        self.seconds -= time.process_time() - began
        if stream is None:
            return Reply(0, output)
        for at in range(0, len(output), PIECE_BYTES):
            stream(output[at : at + PIECE_BYTES])
        return Reply(0)


def _answer(testbed, kind, count):
    return _slurm(testbed, count) if kind == "slurm" else _OTHERS[kind][0](list(queues.made_up_jobs(count)))


def _against_slurm(watch, answers):
    ways = {kind: partial(watch.list_jobs, kind, answer, SMALL) for kind, answer in answers.items()}
    ways[_LATER] = partial(ways["gridengine"], partial(answers["gridengine"], count=SMALL - NEW_JOBS))
    seconds, _ = in_turns(ways, ROUNDS, lambda: watch.seconds)

    def figure(work, way, most):
        ratio = seconds[way] / seconds["slurm"]
        slurms = milliseconds(seconds["slurm"].median)
        measured = f"{milliseconds(seconds[way].median)} for 10,000: {ratio:.1f} times Slurm's {slurms}"
        return Figure(f"Parsing, {work}", measured, f"at most {most} times", ratio.median <= most)

    for kind, (_, most) in _OTHERS.items():
        if kind == "gridengine":
            yield figure("Grid Engine: a first listing, with every job's details", kind, most)
            yield figure(f"Grid Engine: a later listing, with those of {NEW_JOBS} new jobs", _LATER, most)
        else:
            yield figure(SCHEDULERS[kind].title, kind, most)


def _linearity(testbed, answers):
    growth = {}
    for kind, answer in answers.items():
        small, large = _Stopwatch(testbed), _Stopwatch(testbed)
        small.list_jobs(kind, answer, SMALL)
        large.list_jobs(kind, _answer(testbed, kind, LARGE), LARGE)
        small.list_jobs(kind, answer, SMALL)
        growth[SCHEDULERS[kind].title] = large.seconds / (small.seconds / 2)
    measured = ", ".join(f"{title} {times:.1f}" for title, times in growth.items())
    return Figure("Parsing 100,000, against 10,000", measured, "linear: at most 12 times", max(growth.values()) <= 12)


def measure(testbed, _numbers):
    thresholds = gc.get_threshold()
    gc.set_threshold(*COLLECTION_THRESHOLDS)
    answers = {kind: _answer(testbed, kind, SMALL) for kind in ("slurm", *_OTHERS)}
    yield from _against_slurm(_Stopwatch(testbed), answers)
    yield _linearity(testbed, answers)
    gc.set_threshold(*thresholds)
