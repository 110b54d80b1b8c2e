from contextlib import ExitStack
from importlib import import_module
from typing import Annotated

import typer

from gateway.cli.options import Host, Port
from gateway.server.signals import exit_on_signals, ignore_signals
from gateway.server.tuning import pause_collector


def demo(
    host: Host = None,
    port: Port = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Unfinished jobs on all clusters together: 400, or up to 100,000.")
    ] = None,
) -> None:
    """Serve simulated clusters, with nothing to set up."""
    exit_on_signals()
    pause_collector()

    from gateway.auth.startup import take_startup_token
    from gateway.common.logs import configure_logs
    from gateway.demo import demo_clusters
    from gateway.server.listener import listen
    from gateway.settings import Settings, parse_settings
    from gateway.settings.options import with_address

    server = with_address(Settings(), host, port).server
    configure_logs(server.log_level, server.log_format)
    token = take_startup_token(None)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(server.host, server.port))
        # The server's modules take about as long to import as the clusters take to start.
        document = stack.enter_context(demo_clusters(jobs, lambda: import_module("gateway.server.serving")))
        stack.callback(ignore_signals)

        from gateway.server.serving import run_gateway

        run_gateway(parse_settings(document, source="demo"), listener, token)
