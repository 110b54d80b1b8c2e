"""The settings file as a whole, and its tables `[server]` and `[limits]`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from adapters.cluster.archive.settings import DUCKDB, TEMPORARY, ArchiveSettings
from adapters.cluster.settings import CustomFieldSettings
from adapters.cluster.webhooks.settings import WebhookSettings
from adapters.model.settings import AnyCase, Table
from gateway.settings.auth import AuthSettings
from schema.limits import Count, QueryLimits

if TYPE_CHECKING:
    from adapters.cluster.settings import CommonClusterSettings as ClusterSettings
else:
    from adapters.cluster.settings import ClusterSettings

SQLITE = "sqlite:///"
_STATE_IN_MEMORY = f"{SQLITE}:memory:"


def _cluster_id(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError("a cluster's id starts every job's id: use up to 63 letters, digits, '-', '_' and '.'")
    return name


def _origin(text: str) -> str:
    """As a browser spells it: in lower case, with no path and no default port."""
    origin = text.lower().rstrip("/")
    if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/?#@*\s]+", origin):
        raise ValueError('give a scheme and a host with no path, such as "https://portal.example.org"')
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


class ServerSettings(Table):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address to listen on. `0.0.0.0` is every interface."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on. 0 takes a free one."""
    cors_origins: list[Annotated[str, AfterValidator(_origin)]] = []
    """The other sites whose pages may call the gateway or open a WebSocket. `*` is any."""
    state: Annotated[str | None, Field(repr=False)] = None
    """Where submissions and idempotency keys are kept: `sqlite:///PATH`, or `redis://HOST` to join replicas.
    By default, `hpcql/state.db` in `$XDG_STATE_HOME` or `~/.local/state`."""
    metrics: Annotated[Literal["open", "token", "off"], AnyCase] = "open"
    """Who may read `/metrics`. `token` asks for a token with `read_all`."""
    compression: Annotated[Literal["remote", "always", "never"], AnyCase] = "remote"
    """When to gzip big responses. `remote` leaves out clients on this machine, for whom it only costs time."""
    federation: bool = False
    """Whether the gateway is also a subgraph of Apollo Federation 2, with `_service` and `_entities`."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    """`debug` adds every request and every command."""
    log_format: Annotated[Literal["auto", "text", "json"], AnyCase] = "auto"
    """`auto` is text on a terminal and JSON elsewhere."""
    drain_seconds: Annotated[int, Field(ge=0, le=600)] = 0
    """How long the gateway goes on serving after SIGTERM, with `/readyz` failing, for a load balancer to notice."""
    shutdown_seconds: Annotated[int, Field(ge=1, le=3600)] = 60
    """How long it then waits for requests in flight."""

    @field_validator("state")
    @classmethod
    def _is_a_store(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is None or url == _STATE_IN_MEMORY or url.startswith(("redis://", "rediss://")):
            return url
        if not url.startswith(SQLITE) or url == SQLITE:
            raise ValueError('give "sqlite:///relative/path", "sqlite:////absolute/path" or "redis://HOST:PORT"')
        folder: Path = (info.context or {}).get("folder", Path.cwd())
        return f"{SQLITE}{folder / Path(url.removeprefix(SQLITE)).expanduser()}"

    @property
    def state_url(self) -> str:
        if self.state:
            return self.state
        folder = Path(os.environ.get("XDG_STATE_HOME", ""))
        # The XDG specification has an empty or relative value ignored.
        if not folder.is_absolute():
            folder = Path.home() / ".local" / "state"
        return f"{SQLITE}{folder / 'hpcql' / 'state.db'}"


class Limits(QueryLimits):
    max_body_bytes: Annotated[int, Field(ge=1024)] = 8 << 20
    """The size of a request's body, of a GET's parameters, or of a WebSocket message."""
    max_json_depth: Annotated[int, Field(ge=2, le=256)] = 64
    """How deep a request's JSON may nest."""
    max_json_values: Count = 200_000
    """How many values a request's JSON may hold."""
    requests_per_second: Annotated[float, Field(ge=0.001)] = 10_000
    """The operations that each viewer may start, over HTTP and WebSockets together."""
    request_burst: Count | None = None
    """How many of them may come at once. By default, two seconds' worth."""
    max_subscriptions: Count = 2000
    """Each viewer's open subscriptions. A query or mutation counts too while it runs on a stream."""
    max_sockets: Count = 2000
    """Each viewer's open WebSockets."""
    max_downloads: Count = 8
    """Each viewer's downloads at once."""
    max_total_downloads: Count = 32
    """All viewers' downloads at once. Each holds some tens of MiB of memory."""
    max_unauthenticated_sockets: Count = 2000
    """WebSockets that have not signed in yet. One more closes the oldest."""
    request_timeout_seconds: Annotated[float, Field(gt=0)] = 20
    """How long a client has to send a whole request, or a WebSocket to sign in."""
    write_timeout_seconds: Annotated[float, Field(gt=0)] = 60
    """How long a client may leave its replies unread before it is cut off."""


class Settings(Table):
    server: ServerSettings = ServerSettings()
    """Where the gateway listens, and how it runs."""
    auth: AuthSettings | None = None
    """Who may sign in. Left out, start-up makes one token for the login user and prints a link that carries it."""
    limits: Limits = Limits()
    """What one request, and one viewer, may ask for."""
    archive: ArchiveSettings = ArchiveSettings()
    """The database of finished jobs, from which `jobHistory` is answered."""
    webhooks: WebhookSettings = WebhookSettings()
    """Where the gateway may send news of jobs, and how."""
    clusters: dict[Annotated[str, AfterValidator(_cluster_id)], ClusterSettings] = {}
    """One table for each cluster. NAME is its id, which starts the id of each of its jobs."""
    custom_fields: dict[str, CustomFieldSettings] = {}
    """One table for each field of the site's own. It becomes `Job.custom.NAME`, and a filter."""

    @property
    def archive_settings(self) -> ArchiveSettings:
        """`archive`, with the default for its `url`: beside the state file, or temporary where there is none."""
        state = self.server.state_url
        has_file = state.startswith(SQLITE) and state != _STATE_IN_MEMORY
        default = f"{DUCKDB}{Path(state.removeprefix(SQLITE)).parent / 'archive.duckdb'}" if has_file else TEMPORARY
        return self.archive.model_copy(update={"url": self.archive.url or default})

    @property
    def has_temporary_archive(self) -> bool:
        return self.archive_settings.url == TEMPORARY

    @property
    def archive_warning(self) -> str | None:
        if self.archive.url is None and not self.server.state_url.startswith(SQLITE):
            return (
                "With the state in Redis and no url under [archive], each replica keeps a temporary archive of "
                'finished jobs, and loses it when it stops. Set url = "postgresql://…" there, for all to share one.'
            )
        return None

    @model_validator(mode="after")
    def _custom_fields_name_known_clusters(self) -> Self:
        for name, field in self.custom_fields.items():
            for cluster in field.from_cluster:
                if self.clusters and cluster not in self.clusters:
                    raise ValueError(
                        f"custom_fields.{name}.from_cluster.{cluster}: there is no such cluster. "
                        f"Use one of {', '.join(self.clusters)}"
                    )
        return self
