import json
import os
import pwd
import sys
from typing import Annotated

import typer

FIRST_MACOS_UID = 501

app = typer.Typer(no_args_is_help=True, help="Make bearer tokens.")


@app.command()
def new(
    user: Annotated[
        str | None,
        typer.Option(
            "--user",
            "-u",
            metavar="NAME",
            help="The Unix user that it stands for. By default you, but not for a system account or with act_for.",
        ),
    ] = None,
    no_user: Annotated[
        bool,
        typer.Option(
            "--no-user",
            help="Let it stand for no user: a portal, an admin, or a reader of others' jobs.",
        ),
    ] = False,
    scope: Annotated[
        list[str] | None,
        typer.Option(
            "--scope",
            "--scopes",
            "-s",
            metavar="SCOPE",
            help="read, read_all, read_accounts, read_output, write, act_for or admin. Repeat it, or use commas. "
            "By default, read and write, and read_accounts with --account.",
        ),
    ] = None,
    account: Annotated[
        list[str] | None,
        typer.Option(
            "--account",
            "--accounts",
            metavar="[CLUSTER:]ACCOUNT",
            help="With read_accounts, an account whose jobs it sees. Repeat it, or use commas.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name for it in logs and limits, such as portal.")] = None,
) -> None:
    """Print a new token, and the block for the settings file that lets it in."""
    from adapters.model.users import is_user_name
    from adapters.model.viewer import Scope
    from gateway.common.tokens import digest, fault_of, needs_user, new_token

    accounts = list(dict.fromkeys(each.strip() for given in account or () for each in given.split(",")))
    if not all(each and each.isprintable() for each in accounts):
        raise typer.BadParameter("give the names of accounts, such as physics,chemistry.", param_hint="--account")
    words = " ".join(scope or ["read", "write", *["read_accounts"] * bool(accounts)]).replace(",", " ").lower().split()
    known = [each.value for each in Scope]
    if not words or not set(words) <= set(known):
        raise typer.BadParameter(f"use {', '.join(known)}.", param_hint="--scope")
    scopes = [each for each in Scope if each.value in words]
    if fault := fault_of(scopes, accounts):
        raise typer.BadParameter(f"{fault}.", param_hint=["--scope", "--account"])
    if no_user and user is not None:
        raise typer.BadParameter("it excludes --user. Drop one of them.", param_hint="--no-user")
    # A portal that forgot to name a user would otherwise act as whoever made its token.
    if user is None and not no_user and Scope.ACT_FOR not in scopes:
        user = _current_person()
    if user is None and needs_user(scopes):
        why = "" if no_user else ", and yours is a system account"
        raise typer.BadParameter(
            f"these scopes are about one user's jobs{why}. Give --user NAME, or --scope read_all or admin.",
            param_hint="--no-user" if no_user else "--user",
        )
    if user is not None and not is_user_name(user):
        raise typer.BadParameter("give the name of a Unix user, such as alice.", param_hint="--user")
    if name is not None and not (name.strip() and name.isprintable()):
        raise typer.BadParameter("give a word or two, such as portal.", param_hint="--name")
    token = new_token()
    words = [each.value for each in scopes]
    block = {"sha256": digest(token), "user": user, "scopes": words, "accounts": accounts, "name": name}
    # The token goes to stderr, so that `>> hpcql.toml` never stores it.
    typer.echo(
        f"The token, shown only now:\n\n  {token}\n\nAdd this to the settings file, and send the gateway SIGHUP:",
        err=True,
    )
    print("\n[[auth.tokens]]")
    for key, value in block.items():
        if value:
            print(f"{key} = {json.dumps(value, ensure_ascii=False)}")


def _current_person() -> str | None:
    """The user who runs the command, or None for a system or service account."""
    from adapters.schedulers.registry import SERVICE_USERS
    from adapters.transport.user_check import MIN_UID, is_system_user

    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:
        return None
    min_uid = FIRST_MACOS_UID if sys.platform == "darwin" else MIN_UID
    is_service = entry.pw_shell.endswith(("/nologin", "/false"))
    return None if is_service or is_system_user(entry.pw_name, entry.pw_uid, min_uid, SERVICE_USERS) else entry.pw_name
