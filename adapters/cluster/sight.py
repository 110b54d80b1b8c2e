"""The one place that decides what a viewer sees of a job."""

from dataclasses import dataclass

from msgspec import structs

from adapters.model.job import Job
from adapters.model.native import Record
from adapters.model.viewer import Scope, Viewer


@dataclass(frozen=True, slots=True)
class Sight:
    """A viewer on one cluster."""

    user: str | None
    sees_others: bool
    is_admin: bool
    writes: bool

    @classmethod
    def of(cls, viewer: Viewer, login_account: str) -> "Sight":
        user = login_account if viewer.is_login_account else viewer.user
        return cls(user, viewer.can(Scope.READ_ALL), viewer.can(Scope.ADMIN), viewer.can(Scope.WRITE))

    def owns(self, job: Job) -> bool:
        return self.user is not None and job.owner == self.user

    def view(self, job: Job | None) -> Job | None:
        """The job as this viewer sees it, or None. Every row passes here before it leaves the cluster layer."""
        if job is None or self.is_admin or (job.owner == self.user and self.user is not None):
            return job
        return public(job) if self.sees_others else None


def public(job: Job) -> Job:
    """An array's `tasks` are left as they are: each passes `Sight.view` on its own way out."""
    record = job.record
    return structs.replace(
        job,
        record=record and Record(record.scheduler, record.keys, record.packed_values, True),
        name=None if job.name_is_private else job.name,
    )
