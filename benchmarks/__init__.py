"""Measures the gateway on the testbed, beside the other ways to ask Slurm. `scripts/benchmark` runs it."""
