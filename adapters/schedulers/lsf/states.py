"""What LSF's states, pending reasons and termination reasons mean."""

import re
from functools import lru_cache

from adapters.model.job import JobOutcome, JobState, Reason, ReasonCode
from adapters.schedulers.common.reasons import reason

STATES = {
    "PEND": JobState.QUEUED,
    "WAIT": JobState.QUEUED,
    "PROV": JobState.QUEUED,
    "PSUSP": JobState.HELD,
    "RUN": JobState.RUNNING,
    "USUSP": JobState.SUSPENDED,
    "SSUSP": JobState.SUSPENDED,
    "DONE": JobState.FINISHED,
    "EXIT": JobState.FINISHED,
    "UNKWN": JobState.UNKNOWN,
    "ZOMBI": JobState.UNKNOWN,
}

# Any other reason, such as TERM_PROCESSLIMIT, is a failure.
OUTCOMES = {
    "TERM_OWNER": JobOutcome.CANCELLED,
    "TERM_ADMIN": JobOutcome.CANCELLED,
    "TERM_FORCE_OWNER": JobOutcome.CANCELLED,
    "TERM_FORCE_ADMIN": JobOutcome.CANCELLED,
    "TERM_BUCKET_KILL": JobOutcome.CANCELLED,
    "TERM_ORPHAN_SYSTEM": JobOutcome.CANCELLED,
    "TERM_RUNLIMIT": JobOutcome.TIMED_OUT,
    "TERM_CPULIMIT": JobOutcome.TIMED_OUT,
    "TERM_DEADLINE": JobOutcome.TIMED_OUT,
    "TERM_WINDOW": JobOutcome.TIMED_OUT,
    "TERM_MEMLIMIT": JobOutcome.OUT_OF_MEMORY,
    "TERM_SWAP": JobOutcome.OUT_OF_MEMORY,
    "TERM_PREEMPT": JobOutcome.PREEMPTED,
    "TERM_RC": JobOutcome.PREEMPTED,
    "TERM_ZOMBIE": JobOutcome.NODE_FAILED,
    "TERM_REMOVE_HUNG_JOB": JobOutcome.NODE_FAILED,
}

# The job's host was lost, or its script never began: whatever status LSF shows is not the script's.
WITHOUT_STATUS = ("TERM_ZOMBIE", "TERM_REMOVE_HUNG_JOB", "TERM_PRE_EXEC_FAIL", "TERM_CWD_NOTEXIST")

NEVER_SATISFIED = "invalid or never satisfied"

_STATE_REASONS = {
    "WAIT": reason(ReasonCode.OTHER, None, "It is part of a chunk of jobs, and waits for the ones before it."),
    "PROV": reason(ReasonCode.NODES_UNAVAILABLE, None, "Its host is being woken from power saving."),
}
_NOT_YET_CONSIDERED = "The scheduler has not yet looked for a place for it."

# LSF lists a reason for each group of hosts. The first pattern here that any of them matches decides.
_REASONS = tuple(
    (re.compile(pattern, re.IGNORECASE), code, explanation)
    for pattern, code, explanation in (
        (NEVER_SATISFIED, ReasonCode.DEPENDENCY, "It depends on a condition that can no longer be met."),
        ("dependency condition", ReasonCode.DEPENDENCY, None),
        ("specified start time", ReasonCode.START_TIME, None),
        ("suspended by .{0,30}while pending", ReasonCode.HELD, None),
        ("waiting for (re-?)?scheduling|has been requeued", ReasonCode.OTHER, _NOT_YET_CONSIDERED),
        ("queue is inactivated|run window", ReasonCode.QUEUE_UNAVAILABLE, None),
        ("advance reservation", ReasonCode.RESERVATION, None),
        ("licen[cs]e", ReasonCode.LICENSES, None),
        ("pre-exec|unable to (access|set|determine|open)|initialization failed", ReasonCode.ERROR, None),
        ("(queue|user|group|array|project).{0,60}limit|resource limit|per-user job slots", ReasonCode.LIMIT, None),
        ("priority", ReasonCode.PRIORITY, None),
        ("not enough|requirements?.{0,60}not satisfied|slot limit|threshold|exclusive", ReasonCode.RESOURCES, None),
        ("no suitable hosts", ReasonCode.RESOURCES, None),
        ("closed|locked|unavailable|unreachable|unable to reach", ReasonCode.NODES_UNAVAILABLE, None),
    )
)


@lru_cache(maxsize=4096)
def waiting_reason(stat: str, text: str) -> Reason | None:
    if stat == "PSUSP":
        return reason(ReasonCode.HELD, text or None)
    if not text:
        return _STATE_REASONS.get(stat)
    for pattern, code, explanation in _REASONS:
        if pattern.search(text):
            return reason(code, text, explanation)
    return reason(ReasonCode.OTHER, text)


def will_run_again(exit_reason: str) -> bool:
    """Between a requeue's kill and PEND, a job shows as ended."""
    return exit_reason.startswith("TERM_REQUEUE")


def termination_keyword(exit_reason: str) -> str | None:
    """From `TERM_OWNER: job killed by owner`. None where LSF gives no reason."""
    keyword = exit_reason.partition(":")[0].strip()
    return keyword if keyword.startswith("TERM_") and keyword != "TERM_UNKNOWN" else None


def outcome(stat: str, exit_reason: str, *, has_status: bool) -> JobOutcome:
    """`has_status` is whether an exit code or a signal is known."""
    if stat == "DONE":
        return JobOutcome.SUCCEEDED
    if keyword := termination_keyword(exit_reason):
        return OUTCOMES.get(keyword, JobOutcome.FAILED)
    return JobOutcome.FAILED if has_status else JobOutcome.UNKNOWN
