"""Slurm's words for a job's state."""

from adapters.model.job import JobOutcome, JobState

OUTCOMES = {
    "COMPLETED": JobOutcome.SUCCEEDED,
    "FAILED": JobOutcome.FAILED,
    "CANCELLED": JobOutcome.CANCELLED,
    "TIMEOUT": JobOutcome.TIMED_OUT,
    "DEADLINE": JobOutcome.TIMED_OUT,
    "OUT_OF_MEMORY": JobOutcome.OUT_OF_MEMORY,
    "NODE_FAIL": JobOutcome.NODE_FAILED,
    "BOOT_FAIL": JobOutcome.NODE_FAILED,
    "PREEMPTED": JobOutcome.PREEMPTED,
}

# REVOKED is left out, and so UNKNOWN: the job lives on in another cluster of a federation.
STATES = {
    "PENDING": JobState.QUEUED,
    "REQUEUED": JobState.QUEUED,
    "REQUEUE_FED": JobState.QUEUED,
    "EXPEDITING": JobState.QUEUED,
    "REQUEUE_HOLD": JobState.HELD,
    "RESV_DEL_HOLD": JobState.HELD,
    "SPECIAL_EXIT": JobState.HELD,
    "RUNNING": JobState.RUNNING,
    "CONFIGURING": JobState.RUNNING,
    "RESIZING": JobState.RUNNING,
    "SIGNALING": JobState.RUNNING,
    "SUSPENDED": JobState.SUSPENDED,
    "STOPPED": JobState.SUSPENDED,
    "COMPLETING": JobState.COMPLETING,
    "STAGE_OUT": JobState.COMPLETING,
    **dict.fromkeys(OUTCOMES, JobState.FINISHED),
}
