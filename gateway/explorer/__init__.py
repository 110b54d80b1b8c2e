"""GraphiQL, for a browser that opens the endpoint."""

from gateway.explorer.pages import page, routes

__all__ = ["page", "routes"]
