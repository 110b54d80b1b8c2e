"""What the gateway stores. Field names are the stored format, `Job`'s too: add fields, but never rename one."""

import math
from enum import Enum
from operator import attrgetter

from msgspec import Struct, structs

from adapters.model.indices import Indices
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem
from adapters.model.units import DAY_SECONDS

KEY_LIFE_SECONDS = 7 * DAY_SECONDS
JOB_LIFE_SECONDS = 30 * DAY_SECONDS
"""How long a job is stored after it has ended or left the queue."""
UNCHECKED_JOB_LIFE_SECONDS = 365 * DAY_SECONDS
"""The same for a job that may still be queued, though the gateway was off or could not ask."""
KEPT_EARLIER_JOBS = 3

_NOT_LISTED = (JobState.SUBMITTED, JobState.UNKNOWN, JobState.FINISHED)
_STATUS = attrgetter(
    "native_id", "array_indices", "state", "outcome", "exit_code", "exit_signal", "stdout_pattern", "earlier_runs"
)


class SubmitDetails(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a submission asked for, as far as the scheduler or its accounting may forget it."""

    marker: str
    owner: str
    at: float
    """By the gateway's clock."""
    tags: tuple[str, ...] = ()
    name: str | None = None
    queue: str | None = None
    account: str | None = None
    work_dir: str | None = None
    stdout_pattern: str | None = None
    stderr_pattern: str | None = None
    indices: Indices | None = None
    max_running: int | None = None


class Cancel(Struct, frozen=True, omit_defaults=True):
    """A cancel that the scheduler accepted from the gateway, at the cluster's time `at`."""

    at: float
    native_ids: tuple[str, ...] = ()
    tasks: Indices = Indices()


class StoredJob(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job that the gateway submitted or cancelled. The store has one for each job number."""

    number: str
    since: float
    """When it was first stored, by the cluster's clock. Of two jobs with one number, the later one is kept."""
    rows: tuple[Job, ...]
    """Its last known plain, task and range rows, without their records."""
    observed_at: float
    """When the read that gave `rows` began, by the cluster's clock. It orders versions of this job."""
    origin: SubmitDetails | None = None
    cancels: tuple[Cancel, ...] = ()
    withdrawals: tuple[Cancel, ...] = ()
    """Jobs and tasks whose earlier cancels no longer count: they were requeued, or the cancel had no effect."""
    cancels_void_until: float = 0
    """No earlier cancel counts. Only releases up to 0.1.1 set it."""
    earlier: "tuple[StoredJob, ...]" = ()
    """The gateway's last few jobs that had this number before, for history."""

    @property
    def is_open(self) -> bool:
        return any(row.state is not JobState.FINISHED for row in self.rows)

    @property
    def ended_at(self) -> float:
        return max((row.finished_at or row.missing_since or self.observed_at for row in self.rows), default=0)

    @property
    def expires_at(self) -> float:
        """For an unfinished job. A finished one expires JOB_LIFE_SECONDS after `ended_at`."""
        has_left = all(row.missing_since or row.state is JobState.FINISHED for row in self.rows)
        return max(self.since, self.observed_at) + (JOB_LIFE_SECONDS if has_left else UNCHECKED_JOB_LIFE_SECONDS)

    @property
    def known_rows(self) -> tuple[Job, ...]:
        """`rows`, with what `is_same_job` needs and releases up to 0.1.1 did not store in them."""
        details = self.origin
        if details is None or all(row.marker is not None for row in self.rows):
            return self.rows
        return tuple(
            structs.replace(
                row, marker=details.marker, accepted_at=details.at if row.submitted_at == details.at else None
            )
            for row in self.rows
        )

    def cancels_in_force(self) -> list[Cancel]:
        """Each cancel, less the jobs and tasks for which it was later withdrawn."""
        cancels = []
        for cancel in self.cancels:
            for later in (each for each in self.withdrawals if each.at >= cancel.at):
                native_ids = tuple(each for each in cancel.native_ids if each not in later.native_ids)
                cancel = Cancel(cancel.at, native_ids, cancel.tasks - later.tasks)
            cancels.append(cancel)
        return cancels

    def is_current(self, newer: "StoredJob") -> bool:
        """Whether `newer` is not worth a write. A job in the queue is written daily, so that it is not pruned."""
        is_queued = any(row.state not in _NOT_LISTED and not row.missing_since for row in newer.rows)
        is_due = is_queued and newer.observed_at - self.observed_at > DAY_SECONDS
        return not is_due and set(map(_STATUS, self.rows)) == set(map(_STATUS, newer.rows))

    def is_version_of(self, other: "StoredJob") -> bool:
        return self.since == other.since or (self.origin is not None and self.origin == other.origin)

    def successor(self) -> "StoredJob":
        """An empty record for the number's next job. It outranks this one alone, in case that job is ours too."""
        since = math.nextafter(self.since, math.inf)
        return self.merged(StoredJob(number=self.number, since=since, rows=(), observed_at=0))

    def merged(self, other: "StoredJob") -> "StoredJob":
        """Merges two writers' records of one number, in either order, losing nothing of either."""
        if not self.is_version_of(other):
            earlier = {each.since: each for each in (*self.earlier, *other.earlier)}
            old, new = (self, other) if self.since < other.since else (other, self)
            if old.origin or old.cancels:
                earlier.setdefault(old.since, structs.replace(old, earlier=()))
            return structs.replace(new, earlier=tuple(earlier[at] for at in sorted(earlier)[-KEPT_EARLIER_JOBS:]))
        void_until = max(self.cancels_void_until, other.cancels_void_until)
        cancels = sorted({*self.cancels, *other.cancels}, key=lambda cancel: cancel.at)
        return structs.replace(
            self if self.observed_at > other.observed_at else other,
            cancels=tuple(cancel for cancel in cancels if cancel.at > void_until),
            withdrawals=tuple(sorted({*self.withdrawals, *other.withdrawals}, key=lambda each: each.at)),
            cancels_void_until=void_until,
            earlier=max(self.earlier, other.earlier, key=len),
        )


class SubmitStatus(Enum):
    ACCEPTED = "ACCEPTED"
    NOT_SUBMITTED = "NOT_SUBMITTED"
    UNCONFIRMED = "UNCONFIRMED"


class Failure(Struct, frozen=True, omit_defaults=True):
    """How a submit command ended that gave no id, and may have made a job all the same. See `SubmitReply`."""

    seen_at: float
    """When the gateway first saw that it had ended."""
    problem: Problem
    refusal: Problem | None = None
    printed_ids: tuple[str, ...] = ()
    ran: tuple[int, int] | None = None
    """When the command began and ended, by the cluster's clock, if its receipt says."""


class Submission(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One viewer's use of one idempotency key. It is stored before anything is sent to the cluster."""

    viewer: str
    user: str | None = None
    portal: str | None = None
    """The identity of the portal that acted for the viewer, for the audit."""
    key: str
    fingerprint: str
    cluster: str
    origin: SubmitDetails
    status: SubmitStatus
    tries: int = 1
    """How many requests have set out to submit under this marker. The receipt lets only one of them through."""
    sending_until: float = 0
    """Until then a try may still be on its way."""
    native_id: str | None = None
    problem: Problem | None = None
    messages: tuple[str, ...] = ()
    has_environment: bool = True
    """Releases up to 0.1.1 did not store this, so their submissions may have had one."""
    failure: Failure | None = None
    is_never_met: bool = False
    """Its dependency had already failed, so its job is sent held, and must be cancelled before the key is accepted."""

    @property
    def expires_at(self) -> float:
        return self.origin.at + KEY_LIFE_SECONDS
