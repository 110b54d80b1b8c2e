"""Five simulated clusters behind an embedded SSH server."""

from gateway.demo.launcher import DEFAULT_JOBS, MAX_JOBS, demo_clusters

__all__ = ["DEFAULT_JOBS", "MAX_JOBS", "demo_clusters"]
