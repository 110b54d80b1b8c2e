from typing import Annotated

import typer

from gateway.cli.options import Config
from gateway.common.errors import StartupError

Subgraph = Annotated[bool, typer.Option("--subgraph", help="Print it with Federation's directives, for a composer.")]


def schema(config: Config = None, subgraph: Subgraph = False) -> None:
    """Print the GraphQL schema.

    With --config, it has that site's custom fields.
    """
    from gateway.settings import load_settings
    from schema.build import print_sdl

    custom_fields = load_settings(config).custom_fields if config else {}
    try:
        print(print_sdl(custom_fields, is_subgraph=subgraph).rstrip("\n"))
    except ValueError as error:
        raise StartupError(f"{config}: {error}") from None
