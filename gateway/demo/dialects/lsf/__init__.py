"""IBM Spectrum LSF 10.1, with `bjobs -json`."""

from gateway.demo.dialects.lsf.dialect import LsfDialect

DIALECT = LsfDialect
