"""The steps that open the state store and the archive."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from adapters.cluster.archive.archive import Archive
from adapters.cluster.archive.engine import InUseError
from adapters.cluster.archive.settings import DUCKDB
from adapters.cluster.store import open_store
from adapters.cluster.store.sqlite import IN_MEMORY
from gateway.check.report import Finding, Report
from gateway.common.wording import counted
from gateway.settings.models import SQLITE, Settings


async def check_state(report: Report, url: str) -> None:
    with report.step("state", "opening the store") as step:
        file = url.removeprefix(SQLITE) if url.startswith(SQLITE) else None
        if file is None or file == IN_MEMORY or _can_open(step, Path(file), "SQLite", "state under [server]"):
            store = open_store(url)
            try:
                unconfirmed, weakness = await store.unconfirmed_submissions(), await store.durability_warning()
            finally:
                await store.close()
            step.text = f"SQLite in {file}" if file else f"Redis at {urlsplit(url).netloc.rpartition('@')[2]}"
            if unconfirmed:
                step.text += f", with {counted(len(unconfirmed), 'unconfirmed submission')}"
            if weakness:
                step.warn(weakness)


async def check_archive(report: Report, settings: Settings) -> None:
    with report.step("archive", "opening the archive") as step:
        url = settings.archive_settings.url or ""
        file = url.removeprefix(DUCKDB) if url.startswith(DUCKDB) else None
        if settings.has_temporary_archive:
            step.text = "DuckDB in a temporary folder"
            if warning := settings.archive_warning:
                step.warn(warning)
        elif file is None or _can_open(step, Path(file), "DuckDB", "url under [archive]"):
            archive = Archive(settings.archive_settings, or_temporary=False)
            try:
                status = await archive.status()
            except InUseError:
                step.text = f"DuckDB in {file}, which a running gateway or another process has open"
                return
            finally:
                await archive.close()
            jobs = counted(sum(each.job_count for each in status.holdings), "job")
            step.text = f"DuckDB in {file}, with {jobs}" if file else f"{status.place.removeprefix('in ')}, with {jobs}"


def _can_open(step: Finding, file: Path, engine: str, setting: str) -> bool:
    """Whether the file exists and is writable. The check makes none: under sudo it would belong to root."""
    folder = next(each for each in file.absolute().parents if os.access(each, os.F_OK))
    exists = os.access(file, os.F_OK)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        step.fail(f"{folder} is not a folder that this user can write to. Change that, or set {setting}.")
    elif exists and not os.access(file, os.W_OK):
        step.fail(f"This user cannot write to {file}. Run the check as the gateway's user, or change its owner.")
    elif not exists:
        step.text = f"{engine}; the gateway will make {file}"
    return exists and not step.has_failed
