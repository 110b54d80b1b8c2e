from typing import Annotated

import typer

from gateway.cli.options import Host, Port
from gateway.cli.signals import exit_on_signals, ignore_signals

MAX_JOBS = 100_000


def demo(
    host: Host = None,
    port: Port = None,
    jobs: Annotated[
        int | None, typer.Option(min=0, max=MAX_JOBS, metavar="N", help="How many jobs to start with.")
    ] = None,
) -> None:
    """Serve simulated clusters, with nothing to set up."""
    exit_on_signals()

    from gateway.auth.startup import take_startup_token
    from gateway.demo import demo_clusters
    from gateway.listener import listen
    from gateway.logs import configure_logs
    from gateway.settings import Settings, parse_settings

    server = Settings().server
    configure_logs(server.log_level, server.log_format)
    token = take_startup_token(None)
    with (
        listen(host or server.host, server.port if port is None else port) as listener,
        demo_clusters(jobs) as document,
    ):
        try:
            from gateway.server import run_gateway

            run_gateway(parse_settings(document, source="demo"), listener, token)
        finally:
            ignore_signals()
