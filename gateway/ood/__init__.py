"""Turns Open OnDemand's cluster files into settings."""

from gateway.ood.command import import_ood

__all__ = ["import_ood"]
