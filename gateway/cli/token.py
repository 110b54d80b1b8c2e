import json
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, help="Make bearer tokens.")


@app.command()
def new(
    user: Annotated[
        str | None,
        typer.Option("--user", "-u", metavar="NAME", help="The Unix account that it stands for. By default, yours."),
    ] = None,
    scope: Annotated[
        list[str] | None,
        typer.Option(
            "--scope",
            "--scopes",
            "-s",
            metavar="SCOPE",
            help="read, read_all, write or admin. Repeat it, or use commas. By default, read and write.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name for it in logs and limits, such as portal.")] = None,
) -> None:
    """Print a new token, and the block for the settings file that lets it in."""
    import getpass

    from adapters.model.viewer import Scope
    from gateway.auth.tokens import USER_NAME, digest, new_token

    words = " ".join(scope or ["read", "write"]).replace(",", " ").lower().split()
    known = [each.value for each in Scope]
    if not words or not set(words) <= set(known):
        raise typer.BadParameter(f"use {', '.join(known)}.", param_hint="--scope")
    user = user or getpass.getuser()
    if not USER_NAME.fullmatch(user):
        raise typer.BadParameter("give the name of a Unix account, such as alice.", param_hint="--user")
    if name is not None and not (name.strip() and name.isprintable()):
        raise typer.BadParameter("give a word or two, such as portal.", param_hint="--name")
    token = new_token()
    block = {"sha256": digest(token), "user": user, "scopes": [each for each in known if each in words], "name": name}
    # The token goes to stderr, so that `>> hpcql.toml` never writes it down.
    typer.echo(f"The token, shown only now:\n\n  {token}\n\nAdd this to the settings file, and restart:", err=True)
    print("\n[[auth.tokens]]")
    for key, value in block.items():
        if value:
            print(f"{key} = {json.dumps(value, ensure_ascii=False)}")
