"""How the commands of `hpcql archive` open the archive."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from adapters.cluster.fleet import Archive
from adapters.model.problem import ProblemError
from gateway.common.errors import StartupError
from gateway.settings import Settings


@asynccontextmanager
async def lasting_archive(settings: Settings) -> AsyncIterator[Archive]:
    """Unlike a gateway, a command has no use for a temporary archive in place of the real one."""
    if settings.has_temporary_archive:
        raise StartupError(
            "These settings give a temporary archive, which ends with its process. Set url under [archive]."
        )
    archive = Archive(settings.archive_settings, or_temporary=False)
    try:
        # Any question opens it. So a fault of the archive is told once, before a cluster is asked.
        await archive.coverage("", "")
        yield archive
    except ProblemError as error:
        raise StartupError(error.problem.message) from None
    finally:
        await archive.close()
