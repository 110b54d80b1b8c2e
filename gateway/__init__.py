"""The process: command line, settings, routes, authentication, limits and metrics."""
