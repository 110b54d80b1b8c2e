"""OpenPBS 23.06, with job history on."""

from gateway.demo.dialects.pbs.dialect import PbsDialect

DIALECT = PbsDialect
