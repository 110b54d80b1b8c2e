"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="The settings file.")]
Logins = Annotated[
    list[str] | None,
    typer.Option(
        "--ssh",
        metavar="[ID=][USER@]HOST[:PORT]",
        help="A cluster's login host, in place of a settings file. Repeat it for more clusters.",
    ),
]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        "--key-file", "-i", metavar="FILE", help="The key for --ssh. By default the agent's, then ~/.ssh/id_*."
    ),
]
KnownHosts = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The host keys for --ssh. By default the user's and the system's."),
]
Host = Annotated[str | None, typer.Option(metavar="ADDRESS", help="The address to listen on. By default 127.0.0.1.")]
Port = Annotated[
    int | None,
    typer.Option("--port", "-p", min=0, max=65535, metavar="PORT", help="By default 8000; 0 takes a free one."),
]
