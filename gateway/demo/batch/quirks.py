"""The ways in which one scheduler's queue behaves unlike another's."""

from dataclasses import dataclass
from signal import SIGTERM

from adapters.model.job import JobOutcome, ReasonCode


@dataclass(frozen=True, kw_only=True)
class Quirks:
    first_number: int = 1000
    tasks_take_numbers: bool = False
    """Each task of an array uses up a job number, and the last one takes the array's."""
    show_after: float = 0
    """Seconds until a new job is listed."""
    keep_finished: float = 300
    """Seconds for which a finished job stays listed."""
    accounting_lag: float = 0
    """Seconds until a finished task reaches accounting."""
    accounts_unstarted: bool = True
    """Whether accounting hears of a task that was cancelled while it waited."""
    failed_dependency_cancels: bool = False
    """A job whose dependency can never be met is cancelled, not left BLOCKED."""
    failed_start_blocks: bool = False
    """A task whose folder or output file cannot be opened is left BLOCKED, not FAILED."""
    cancel_signal: int = SIGTERM
    limit_signal: int = SIGTERM
    """Either is followed by SIGKILL if the script outlives it."""

    # What made-up jobs may show, beyond holds, start times, dependencies, a stopped queue and an array's throttle.
    queued_reasons: tuple[ReasonCode, ...] = (ReasonCode.RESOURCES, ReasonCode.PRIORITY, ReasonCode.LIMIT)
    blocked_reasons: tuple[ReasonCode, ...] = ()
    failures: tuple[JobOutcome, ...] = (JobOutcome.FAILED, JobOutcome.CANCELLED)
    """Any job may also succeed or time out."""
    loses_touch: bool = False
    """The scheduler has a word for a running job whose node does not answer: the state UNKNOWN."""
