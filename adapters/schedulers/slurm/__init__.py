"""Slurm, from 20.11 on."""

from adapters.schedulers.slurm.scheduler import Slurm

__all__ = ["Slurm"]
