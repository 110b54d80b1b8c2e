"""Finds out which scheduler a cluster has, where the settings leave it out."""

import logging

from adapters.cluster.commands.runner import Runners
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.schedulers.protocol import Scheduler
from adapters.schedulers.registry import SCHEDULERS
from adapters.transport.protocol import TransportError

log = logging.getLogger(__name__)


async def detect(runners: Runners) -> type[Scheduler]:
    """The first scheduler that is installed. Those with a table in the settings are tried first, then the others."""
    for candidate in sorted(SCHEDULERS.values(), key=lambda each: each.kind not in runners.settings.model_fields_set):
        run = runners.for_reading(scheduler=candidate)
        try:
            is_installed = await candidate(run.settings.options(candidate.kind)).detect(run)
        except TransportError:
            raise
        except ProblemError as error:
            if error.problem.code is not ProblemCode.COMMAND_FAILED:
                raise
            continue
        if is_installed:
            log.info("%s: found %s on %s", run.cluster, candidate.title, run.transport.where)
            return candidate
    message = (
        f"No scheduler's commands were found on {run.transport.where}. Set bin_dir or setup under "
        f"[clusters.{run.cluster}]; or, if the cluster is elsewhere, name its login host with --ssh."
    )
    raise ProblemError(Problem(ProblemCode.COMMAND_FAILED, message))
