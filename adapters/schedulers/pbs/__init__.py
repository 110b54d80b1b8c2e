"""PBS Professional and OpenPBS."""

from adapters.schedulers.pbs.scheduler import Pbs

__all__ = ["Pbs"]
