"""Five simulated clusters behind an embedded SSH server."""
