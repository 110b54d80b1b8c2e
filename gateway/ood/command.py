"""`hpcql import-ood`: prints settings to stdout, and to stderr a note on each key that was not converted."""

import re
import stat
from pathlib import Path

import tomli_w
import typer

from gateway.common.errors import StartupError
from gateway.common.logs import printable
from gateway.ood.conversion import Keys, convert
from gateway.ood.document import Document, UnreadableError
from gateway.settings import parse_settings

HEADING = """\
# Converted from Open OnDemand's cluster files. Open OnDemand runs commands as each user; as it stands, this file
# runs them as the gateway's SSH user. To serve several people, add [auth], and act_as to each cluster.
"""
SUFFIXES = (".yml", ".yaml")


def import_ood(folder: Path) -> None:
    """One bad file does not stop the others, but makes the exit code 1."""
    clusters: dict[str, Keys] = {}
    sections, failed = [HEADING], False
    for file in _cluster_files(folder):
        try:
            name, table, notes = _cluster(file, clusters)
        except (UnreadableError, StartupError) as error:
            name, table, notes, failed = "", None, [f"could not be converted: {str(error).rstrip('.')}"], True
        lines = [printable(f"{file.name}: {note}.") for note in notes]
        for line in lines:
            typer.echo(line, err=True)
        if table:
            clusters[name] = table
            sections.append("".join(f"# {line}\n" for line in lines) + tomli_w.dumps({"clusters": {name: table}}))
    if not clusters:
        raise StartupError(f"{folder}: no cluster was converted.")
    typer.echo("\n".join(sections).encode(), nl=False)
    if failed:
        raise typer.Exit(1)


def _cluster_files(folder: Path) -> list[Path]:
    try:
        if folder.is_file():
            return [folder]
        files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    except OSError as error:
        raise StartupError(f"{folder}: {error.strerror}. Give a folder such as /etc/ood/config/clusters.d.") from None
    chosen = [file for file in files if file.suffix in SUFFIXES]
    for file in files:
        if file.suffix not in SUFFIXES and re.search(r"\.ya?ml", file.name, re.IGNORECASE):
            typer.echo(printable(f"{file.name}: left out: Open OnDemand, too, reads only *.yml and *.yaml."), err=True)
    if not chosen:
        raise StartupError(f"{folder}: it has no *.yml or *.yaml. Give a folder such as /etc/ood/config/clusters.d.")
    return chosen


def _cluster(file: Path, earlier: dict[str, Keys]) -> tuple[str, Keys | None, list[str]]:
    table, notes = convert(Document(file))
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", file.stem).strip("-_")[:63]
    if table:
        if name in earlier:
            raise UnreadableError(f"another file already has the id {name}. Rename one of them")
        if name != file.stem:
            notes.append(f"its id is {name}, because an id has only letters, digits, '-' and '_'")
        # Open OnDemand reads the folder as each user, and skips what they cannot read (ood_core 0.31, clusters.rb).
        if not file.stat().st_mode & stat.S_IROTH:
            notes.append(
                "not everyone may read this file, which in Open OnDemand keeps the cluster from the rest. That is not "
                "carried over: if it is meant, name the file's group in access.groups"
            )
        parse_settings({"clusters": {name: table}}, source="the result is not valid")
    return name, table, notes
