"""Slurm 22.05, with accounting."""

from gateway.demo.dialects.slurm.dialect import SlurmDialect

DIALECT = SlurmDialect
