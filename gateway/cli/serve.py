from contextlib import ExitStack, closing
from functools import partial

from gateway.cli.options import Config, Host, KeyFile, KnownHosts, Logins, Port
from gateway.server.hangups import Hangups
from gateway.server.signals import exit_on_signals
from gateway.server.tuning import pause_collector


def serve(
    config: Config = None,
    logins: Logins = None,
    key_file: KeyFile = None,
    known_hosts: KnownHosts = None,
    host: Host = None,
    port: Port = None,
) -> None:
    """Serve real clusters.

    They come from --config or from --ssh. With neither, this machine's own scheduler is served.
    SIGHUP reloads the file of --config.
    """
    with ExitStack() as stack:
        hangups = stack.enter_context(closing(Hangups())) if config else None
        exit_on_signals(on_hangup=hangups is None)
        pause_collector()

        from gateway.auth.startup import take_startup_token
        from gateway.common.logs import configure_logs
        from gateway.server.listener import listen
        from gateway.settings.options import chosen_settings, with_address

        read = partial(chosen_settings, config, logins or (), key_file, known_hosts)
        settings = with_address(read(), host, port)
        configure_logs(settings.server.log_level, settings.server.log_format)
        token = take_startup_token(settings.auth)
        listener = stack.enter_context(listen(settings.server.host, settings.server.port))

        from gateway.server.serving import run_gateway

        run_gateway(settings, listener, token, lambda: with_address(read(), host, port), hangups)
