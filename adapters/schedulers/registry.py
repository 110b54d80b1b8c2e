"""The schedulers that the gateway knows, in the order in which detection prefers them."""

from adapters.model.native import SchedulerKind
from adapters.schedulers.gridengine import GridEngine
from adapters.schedulers.lsf import Lsf
from adapters.schedulers.pbs import Pbs
from adapters.schedulers.protocol import Scheduler
from adapters.schedulers.slurm import Slurm
from adapters.schedulers.torque import Torque

SCHEDULERS: dict[SchedulerKind, type[Scheduler]] = {each.kind: each for each in (Slurm, GridEngine, Pbs, Torque, Lsf)}
