"""What the adapter reads from output recorded on Slurm 22.05, one job a scene."""

from functools import partial

from tests.adapters.schedulers.slurm.replay import accounting, queue, recorded

SCENES = {
    **{
        name: partial(queue, recorded(f"squeue-{name}"))
        for name in ("queued", "held", "dependency", "start_time", "blocked", "running", "array")
    },
    **{
        name: partial(accounting, recorded(f"sacct-{name}"))
        for name in ("succeeded", "failed", "cancelled", "timed_out")
    },
}
