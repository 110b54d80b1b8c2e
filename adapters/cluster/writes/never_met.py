"""Cancels a job with `cancelIfNeverMet` whose dependency had already failed when it was submitted.

No scheduler can be trusted with a dependency on a job that has ended: some refuse it, some wait for ever, and some run
the job. So it is submitted held, and cancelled before its key counts as accepted. A pipeline thus has the same jobs and
ends whether its steps were sent before or after their parents ended.
"""

from dataclasses import replace

from msgspec import structs

from adapters.cluster.cluster import Cluster
from adapters.cluster.jobs.records import Submission
from adapters.cluster.writes import actions, audit, placeholder
from adapters.model.problem import ProblemError
from adapters.model.spec import Action, JobAction
from adapters.model.viewer import Scope, Viewer


async def cancel(cluster: Cluster, native_id: str, record: Submission) -> None:
    """Acts as the job's submitter, whichever request has found its id. Raises unless the job is then over."""
    owner = record.origin.owner
    is_login_user = owner == cluster.access.login_user
    viewer = Viewer(record.viewer, None if is_login_user else owner, frozenset({Scope.WRITE}), is_login_user)
    await cluster.sessions.find(viewer, [native_id], fresh=True)
    if placeholder.is_id_reused(cluster, await cluster.sessions.of(viewer), native_id, record.origin):
        return
    action, result = Action(JobAction.CANCEL), actions.IdResult(f"{cluster.id}:{native_id}")
    await actions.act(cluster, viewer, action, [result])
    portal = Viewer(record.portal, None, frozenset()) if record.portal else None
    audit.acted(replace(viewer, user=record.user, portal=portal), action, [result])
    if problem := result.problem:
        message = f"{result.job_id} is held, since its dependency can never be met, and could not be cancelled yet."
        raise ProblemError(structs.replace(problem, message=f"{message} {problem.message}"))
