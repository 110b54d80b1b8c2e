"""The one place that decides what a viewer sees of a job."""

from dataclasses import dataclass
from functools import lru_cache

from msgspec import structs

from adapters.cluster.jobs.arrays import task_accounts
from adapters.model.job import Job, Reason
from adapters.model.native import Record
from adapters.schedulers.registry import SCHEDULERS


@dataclass(frozen=True, slots=True)
class Visibility:
    """What one viewer may see and do on one cluster."""

    user: str | None
    sees_others: bool
    is_admin: bool
    writes: bool
    accounts: frozenset[str] = frozenset()
    """For a viewer who does not see all others' jobs: the accounts of those that they do see."""
    reads_output: bool = False
    """Of every job that they see."""

    @property
    def sees_only_own(self) -> bool:
        return not (self.sees_others or self.is_admin or self.accounts)

    def sees(self, job: Job) -> bool:
        return self.sees_others or self.is_admin or self.owns(job) or self._is_in_accounts(job)

    def _is_in_accounts(self, job: Job) -> bool:
        """A parent's state, counts and usage come from all its tasks, so it is seen only if they all are."""
        return job.account in self.accounts and (not job.tasks or task_accounts(job) <= self.accounts)

    def owns(self, job: Job) -> bool:
        return self.user is not None and job.owner == self.user

    def redact(self, job: Job | None) -> Job | None:
        """The job as this viewer sees it, or None. Every row passes here before it leaves the cluster layer."""
        if job is None or self.is_admin or (job.owner == self.user and self.user is not None):
            return job
        return public(job) if self.sees_others or self._is_in_accounts(job) else None


def public(job: Job) -> Job:
    """The job as other users see it. An array's `tasks` are left whole, as each is redacted when it is served."""
    record, name, reason = job.record, job.name, job.reason
    if record is not None:
        record = Record(record.scheduler, record.keys, record.packed_values, True)
    if job.name_is_private:
        name, record = None, record and record.without(SCHEDULERS[record.scheduler].native.name_keys)
    if reason is not None and reason.native_text is not None:
        reason = _public_reason(reason, record and record.scheduler)
    return structs.replace(job, record=record, name=name, reason=reason)


@lru_cache(maxsize=4096)
def _public_reason(reason: Reason, scheduler: str | None) -> Reason:
    """A scheduler's free text, or that of a site's hook, may quote the job's command or environment."""
    is_fixed = scheduler is not None and SCHEDULERS[scheduler].native.is_fixed_reason(reason.native_text or "")
    return reason if is_fixed else Reason(reason.code, reason.explanation)
