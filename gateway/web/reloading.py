"""Reloads the settings of a running gateway: all of them that can be, or none."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from adapters.cluster.fleet import ClusterPlan
from adapters.model.problem import ProblemError
from adapters.transport.worker import in_background
from gateway.auth.authenticator import Authenticator
from gateway.common.errors import StartupError
from gateway.settings import Settings
from gateway.settings.reloading import reloaded
from gateway.web.backend import Backend

log = logging.getLogger(__name__)

READ_SECONDS = 60

Load = Callable[[], Settings]
"""Reads the settings. It may block, and raises StartupError."""


class Reloader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._one_at_a_time = asyncio.Lock()

    async def reload(self, load: Load) -> list[str]:
        """Returns the keys that need a restart. Raises StartupError, which it has logged, if it changed nothing."""
        backend = self._backend
        async with self._one_at_a_time:
            try:
                settings, kept, authenticator, plan = await self._prepared(load)
            except StartupError as error:
                backend.metrics.count_reload(has_succeeded=False)
                log.error("The settings were not reloaded, and nothing has changed: %s", error)
                raise
            before = backend.settings
            backend.adopt(settings, authenticator, plan)
            backend.metrics.count_reload(has_succeeded=True, keys_for_restart=len(kept))
        fields = {
            "clusters_added": plan.added,
            "clusters_removed": plan.removed,
            "clusters_reconnected": plan.replaced,
            "tables_changed": [name for name, table in settings if table != getattr(before, name)],
        }
        log.info("Reloaded the settings.", extra={"fields": {name: each for name, each in fields.items() if each}})
        if kept:
            log.warning("These keys keep their old values until the gateway is restarted: %s.", ", ".join(kept))
        if before.auth != settings.auth and (warning := backend.sign_in_warning):
            log.warning("%s", warning)
        return kept

    async def _prepared(self, load: Load) -> tuple[Settings, list[str], Authenticator, ClusterPlan]:
        try:
            # A thread of its own, since a file on a stuck mount must not keep the process from exiting.
            async with asyncio.timeout(READ_SECONDS):
                prepared = await asyncio.wrap_future(in_background(partial(self._prepare, load)))
        except TimeoutError:
            message = f"Reading them, and the files that they name, took over {READ_SECONDS} s. Check the disk."
            raise StartupError(message) from None
        except (ProblemError, ValueError) as error:
            raise StartupError(str(error)) from None
        except StartupError:
            raise
        except Exception as error:
            log.exception("Reading the settings failed unexpectedly.")
            raise StartupError("They could not be read. The gateway's log has the cause.") from error
        if self._backend.stopping.is_set():
            raise StartupError("The gateway is stopping.")
        return prepared

    def _prepare(self, load: Load) -> tuple[Settings, list[str], Authenticator, ClusterPlan]:
        """All that can block or fail. It changes nothing."""
        backend = self._backend
        settings, kept = reloaded(backend.settings, load())
        return settings, kept, backend.next_authenticator(settings), backend.fleet.plan_reload(settings.clusters)
