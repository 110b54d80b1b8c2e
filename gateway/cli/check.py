from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import Config, KeyFile, KnownHosts, Logins
from gateway.common.errors import StartupError

DEFAULT_WAIT_SECONDS = 300


def check(
    cluster: Annotated[str | None, typer.Argument(metavar="[CLUSTER]", help="Check only this cluster.")] = None,
    config: Config = None,
    logins: Logins = None,
    key_file: KeyFile = None,
    known_hosts: KnownHosts = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also try act_as for this user, and submit as them.")
    ] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Run one tiny job through its life.")] = False,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="That job's queue.")] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="The account that it is charged to.")] = None,
    wait: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="SECONDS", help=f"When to give up and cancel it. By default {DEFAULT_WAIT_SECONDS}."
        ),
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the scheduler's replies there, masked, for a bug report.")
    ] = None,
) -> None:
    """Diagnose each cluster, step by step.

    It takes the clusters as `serve` does, and exits with 1 if a step fails.
    """
    if not submit and (queue, account, wait) != (None, None, None):
        raise StartupError("--queue, --account and --wait describe the job of --submit. Add --submit.")

    from gateway.check.checkup import Plan, run_checkup
    from gateway.check.trial import Trial
    from gateway.settings.options import chosen_clusters, chosen_settings

    settings = chosen_settings(config, logins or (), key_file, known_hosts)
    trial = Trial(queue, account, wait or DEFAULT_WAIT_SECONDS) if submit else None
    raise typer.Exit(run_checkup(settings, Plan(chosen_clusters(settings, cluster), user, trial, record)))
