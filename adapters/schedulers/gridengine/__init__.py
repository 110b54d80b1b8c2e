"""Grid Engine: SGE 6.2, Son of Grid Engine, and Univa or Altair Grid Engine."""

from adapters.schedulers.gridengine.scheduler import GridEngine

__all__ = ["GridEngine"]
