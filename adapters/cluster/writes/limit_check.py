"""Warns of a job that would wait for ever, and names the limit behind a refusal.

Both come after the scheduler has answered, so that reading limits never fails a submission.
"""

import asyncio
import re
from dataclasses import dataclass

from msgspec import structs

from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.allowance import current_allowance
from adapters.cluster.concurrency.threads import Threads
from adapters.cluster.internal_errors import as_problem
from adapters.cluster.writes import indentation
from adapters.cluster.writes.breaches import Breach, breaches
from adapters.model.limits import JobRequest
from adapters.model.problem import Problem, ProblemCode
from adapters.model.spec import JobSpec
from adapters.model.viewer import Viewer

PATIENCE_SECONDS = 2.0
"""How long a submission's answer waits for the limits. The read goes on, and serves the next submission."""

_THREADS = Threads("limits")
_LATE = Problem(ProblemCode.TIMEOUT, "Reading them takes too long. Try `previewJob` in a moment.")


@dataclass(frozen=True, slots=True)
class LimitCheck:
    """One job, whose input has been checked, on its way to one cluster."""

    cluster: Cluster
    viewer: Viewer
    spec: JobSpec
    request_id: str
    is_preview: bool = False
    """A preview has nothing to hold up, and waits for the limits as any query does."""

    async def warnings(self) -> list[Problem]:
        """Never raises. If the limits could not be read, the one warning says so, and has no field."""
        found = await self._find()
        if isinstance(found, Problem):
            message = f"The job was not compared with the cluster's limits. {found.message}"
            return [structs.replace(found, message=message, field=None).on(self.cluster.id)]
        request, all_breaches = found
        return [Problem(each.code, _warning(each), _field(request, each)).on(self.cluster.id) for each in all_breaches]

    async def explained(self, refusal: Problem) -> Problem:
        """The scheduler's refusal, with the field and the limit if it is about a limit that the job does pass."""
        scheduler = self.cluster.runners.scheduler
        is_for_limit = scheduler and re.search(scheduler.limit_refusal, refusal.message)
        if refusal.code is not ProblemCode.REJECTED or not is_for_limit:
            return refusal
        found = await self._find(is_refused=True)
        if isinstance(found, Problem):
            return refusal
        request, all_breaches = found
        # No scheduler refuses a job because its queue is stopped.
        causes = [each for each in all_breaches if each.code is not ProblemCode.WRONG_STATE]
        if not (causes := [each for each in causes if refusal.field in (None, each.input)]):
            return refusal
        message = " ".join([refusal.message, *(each.fact for each in causes), causes[0].remedy])
        return structs.replace(refusal, message=message, field=_field(request, causes[0]))

    async def _find(self, *, is_refused: bool = False) -> tuple[JobRequest, list[Breach]] | Problem:
        # A request that is out of commands would lose its whole answer, and with it the job's id.
        token = current_allowance.set(None)
        seconds = self.cluster.settings.deadline_seconds if self.is_preview else PATIENCE_SECONDS
        try:
            async with asyncio.timeout(seconds):
                session = await self.cluster.sessions.of(self.viewer)
                targets = await session.inventory.submit_targets(self.cluster.access.acting_user(self.viewer))
                if targets is None:
                    return JobRequest(), []
                queues = await session.inventory.queues()

            def compare() -> tuple[JobRequest, list[Breach]]:
                script = indentation.unindent(self.spec.script, session.scheduler.unindented_directive)
                request = session.scheduler.job_request(structs.replace(self.spec, script=script))
                return request, breaches(request, targets, queues, is_refused=is_refused)

            async with asyncio.timeout(self.cluster.settings.deadline_seconds):
                return await _THREADS.run(self.viewer, compare)
        except TimeoutError:
            return _LATE
        except Exception as error:
            return as_problem(error, self.request_id)
        finally:
            current_allowance.reset(token)


def _warning(breach: Breach) -> str:
    # A queue may be stopped only for the moment, such as outside its hours.
    outcome = "would wait until it does" if breach.code is ProblemCode.WRONG_STATE else "would not start"
    return f"{breach.fact} The job {outcome}. {breach.remedy}"


def _field(request: JobRequest, breach: Breach) -> str:
    return request.set_by.get(breach.input, breach.input)
