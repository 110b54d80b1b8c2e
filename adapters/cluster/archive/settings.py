"""The table `[archive]`."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator

from adapters.model.settings import Table, from_settings_folder

DUCKDB = "duckdb:///"
TEMPORARY = f"{DUCKDB}:memory:"


class ArchiveSettings(Table):
    url: Annotated[str | None, Field(repr=False)] = None
    """Where finished jobs are kept: `duckdb:///PATH`, or `postgresql://USER:PASSWORD@HOST/DATABASE` for replicas to
    share. `duckdb:///:memory:` is a temporary archive. By default, `archive.duckdb` beside the SQLite state file."""
    keep_days: Annotated[int, Field(ge=1, le=36_500)] = 800
    """How long after its end a job is kept."""
    private_attributes: bool = True
    """`false` stores only what other users may see of a job, so its owner finds no more than that in history."""

    @field_validator("url")
    @classmethod
    def _is_an_archive(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is None or url == TEMPORARY:
            return url
        if url.startswith(("postgresql://", "postgres://")):
            if not _is_unambiguous(url):
                raise ValueError(
                    'give "postgresql://USER:PASSWORD@HOST:PORT/DATABASE", with each @, /, ?, # or % of the password '
                    "percent-encoded, such as %40 for @"
                )
            return url
        if not url.startswith(DUCKDB) or url == DUCKDB:
            raise ValueError(
                'give "duckdb:///relative/path", "duckdb:////absolute/path" or "postgresql://USER@HOST/DATABASE"'
            )
        return f"{DUCKDB}{from_settings_folder(Path(url.removeprefix(DUCKDB)), info)}"


def _is_unambiguous(url: str) -> bool:
    """With a bare @ or / in the password, part of it would be taken for the host, and be quoted in errors."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.netloc.count("@") <= 1 and "@" not in parts.path + parts.query + parts.fragment
