"""Torque 6.1, with its own pbs_sched."""

from gateway.demo.dialects.torque.dialect import TorqueDialect

DIALECT = TorqueDialect
