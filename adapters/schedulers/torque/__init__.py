"""Torque."""

from adapters.schedulers.torque.scheduler import Torque

__all__ = ["Torque"]
