"""The settings that a command line asks for: a file, some SSH logins, or this machine."""

import ipaddress
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adapters.transport.settings import split_destination
from gateway.common.addresses import is_loopback
from gateway.common.errors import StartupError
from gateway.settings.loading import load_settings, parse_settings
from gateway.settings.models import Settings

LOCAL_CLUSTER = "local"

_LOGIN_NODE_NAME = re.compile(r"(login|ssh|submit|head|frontend)[-_]?\d*")


def chosen_settings(
    config: Path | None, logins: Sequence[str] = (), key_file: Path | None = None, known_hosts: Path | None = None
) -> Settings:
    if config and logins:
        raise StartupError(f"--config and --ssh exclude each other. Add the cluster to {config}, or drop --config.")
    if (key_file or known_hosts) and not logins:
        raise StartupError("--key-file and --known-hosts go with --ssh. In a file, set them under [clusters.NAME.ssh].")
    if config:
        settings = load_settings(config)
        if not settings.clusters:
            raise StartupError(f"{config}: there is no cluster. Add a table such as [clusters.{LOCAL_CLUSTER}].")
        return settings
    for option, file in (("--key-file", key_file), ("--known-hosts", known_hosts)):
        if file and not file.expanduser().exists():
            raise StartupError(f"{option}: there is no file {file}. Check the path.")
    clusters: dict[str, Any] = {}
    for login in logins:
        name, ssh = _cluster(login, taken=list(clusters))
        ssh |= {"key_file": key_file, "known_hosts": known_hosts}
        clusters[name] = {"ssh": {key: value for key, value in ssh.items() if value is not None}}
    return parse_settings({"clusters": clusters or {LOCAL_CLUSTER: {}}}, source="--ssh")


def with_address(settings: Settings, host: str | None, port: int | None) -> Settings:
    """With --host and --port in the place of the file's."""
    server = settings.server
    address = {"host": host or server.host, "port": server.port if port is None else port}
    return settings.model_copy(update={"server": server.model_copy(update=address)})


def chosen_clusters(settings: Settings, cluster: str | None) -> list[str]:
    """The one that a command names, or else all."""
    if cluster is not None and cluster not in settings.clusters:
        hint = " For a settings file, use --config." if cluster.endswith(".toml") else ""
        raise StartupError(f"There is no cluster {cluster}. The clusters are: {', '.join(settings.clusters)}.{hint}")
    return [cluster] if cluster else list(settings.clusters)


def _cluster(login: str, taken: Sequence[str]) -> tuple[str, dict[str, Any]]:
    chosen_id, _, destination = login.rpartition("=")
    # The value is not quoted, in case it does hold a password.
    misspelt = StartupError("--ssh takes [ID=][USER@]HOST[:PORT] and no password, as in alice@owens.example.org:22.")
    try:
        host, port, user = split_destination(destination)
    except ValueError:
        raise misspelt from None
    if ":" in f"{chosen_id}{user}":
        raise misspelt
    if chosen_id in taken:
        raise StartupError(f"--ssh: two clusters have the id {chosen_id}. Give each its own.")
    name = stem = chosen_id or _id_for(host)
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name, {"host": host, "user": user, "port": port}


def _id_for(host: str) -> str:
    """`owens` for both owens.example.org and login2.owens.example.org."""
    if is_loopback(host):
        return "localhost"
    try:
        return re.sub("[.:%]+", "-", str(ipaddress.ip_address(host))).strip("-")
    except ValueError:
        labels = host.lower().split(".")
        return labels[1] if len(labels) > 2 and _LOGIN_NODE_NAME.fullmatch(labels[0]) else labels[0]
