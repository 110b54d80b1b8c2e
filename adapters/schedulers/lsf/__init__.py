"""IBM Spectrum LSF, and OpenLava, a fork of early LSF."""

from adapters.schedulers.lsf.adapter import Lsf

__all__ = ["Lsf"]
