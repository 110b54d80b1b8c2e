from functools import partial

from tests.adapters.schedulers.pbsfamily.replay import look_up

NAMES = "queued held dependency start_time blocked running succeeded failed cancelled timed_out array"
SCENES = {name: partial(look_up, "torque", name) for name in NAMES.split()}
