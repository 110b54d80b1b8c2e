"""What a job's status, its hold code and the reasons in its ad mean."""

import re
from functools import lru_cache

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes
from adapters.schedulers.htcondor.values import Ad, amount, count, moment, text

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING_OUTPUT, SUSPENDED = range(1, 8)
NAMES = {
    IDLE: "Idle",
    RUNNING: "Running",
    REMOVED: "Removed",
    COMPLETED: "Completed",
    HELD: "Held",
    TRANSFERRING_OUTPUT: "TransferringOutput",
    SUSPENDED: "Suspended",
}
STATES = {
    "Idle": api.JobState.QUEUED,
    "Running": api.JobState.RUNNING,
    "Removed": api.JobState.COMPLETING,
    "Completed": api.JobState.FINISHED,
    "Held": api.JobState.HELD,
    "TransferringOutput": api.JobState.RUNNING,
    "Suspended": api.JobState.SUSPENDED,
}
"""In the queue. A removed job is FINISHED once it is in the history, and a held one may be BLOCKED."""

_Code = api.ReasonCode
_ASKED_FOR_HOLDS = (1, 15)
_SPOOLING, _OUT_OF_RESOURCES, _TIME_HOLDS = 16, 34, (46, 47)
_HOLDS = {
    code: (reason, sentence)
    for codes, reason, sentence in (
        ((3, 5), _Code.ERROR, "Its own policy, such as periodic_hold, has put it on hold."),
        ((4,), _Code.ERROR, "Its credentials cannot be used."),
        ((6,), _Code.ERROR, "Its command could not be run."),
        ((7, 9), _Code.ERROR, "Its output or error file could not be opened."),
        ((8, 10), _Code.ERROR, "Its input file could not be opened."),
        ((12,), _Code.ERROR, "Its output files could not be transferred."),
        ((13,), _Code.ERROR, "Its input files could not be transferred."),
        ((14,), _Code.ERROR, "Its working folder could not be entered."),
        ((20,), _Code.ERROR, "It missed the time at which it was to start."),
        ((21,), _Code.ERROR, "The machine that ran it has put it on hold."),
        ((22,), _Code.ERROR, "Its event log could not be opened."),
        ((26, 27), _Code.ERROR, "The site's policy has put it on hold."),
        ((32, 33), _Code.LIMIT, "Its files are larger than may be transferred."),
        ((_OUT_OF_RESOURCES,), _Code.LIMIT, "It used more memory or disk than it asked for."),
        ((35, 45), _Code.ERROR, "Its container could not be started."),
        (_TIME_HOLDS, _Code.LIMIT, "It ran for longer than it was allowed to."),
    )
    for code in codes
}
_REJECTIONS = {
    "no match found": (_Code.RESOURCES, "No machine that meets its requirements has room for it."),
    "PREEMPTION_REQUIREMENTS == False": (_Code.RESOURCES, None),
    "insufficient priority": (_Code.PRIORITY, "Users with a better priority hold the machines that it needs."),
    "submitter limit exceeded": (_Code.PRIORITY, "Its owner's jobs already hold their fair share of the pool."),
    "group quota exceeded": (_Code.LIMIT, "Its accounting group has used up its quota."),
}
"""By `LastRejMatchReason`: why the negotiator last found the job no slot."""
_CONCURRENCY_LIMIT = re.compile(r"concurrency limit (.+) reached")
_FIXED_REASONS = frozenset(
    (*_REJECTIONS, "submitted on hold at user's request", "Spooling input data files", "max_materialize", "max_idle")
)
_BY_USER = re.compile(r"\(by user ([^()\s]+)\)$")

is_fixed_reason = _FIXED_REASONS.__contains__


def held(ad: Ad) -> tuple[api.JobState, api.Reason]:
    """HTCondor holds a job when someone asks it to, and also for any error."""
    code, words = count(ad, "HoldReasonCode"), text(ad, "HoldReason")
    if code in _ASKED_FOR_HOLDS:
        return api.JobState.HELD, api.reason(_Code.HELD, words)
    if code == _SPOOLING:
        return api.JobState.QUEUED, api.reason(_Code.OTHER, words, "Its input files are being copied to the schedd.")
    reason, sentence = _HOLDS.get(code or 0, (_Code.ERROR, "An error has put it on hold."))
    return api.JobState.BLOCKED, api.reason(reason, words, f"{sentence} Mend the cause and release it, or cancel it.")


def why_idle(ad: Ad, now: float) -> api.Reason | None:
    if "DeferralTime" in ad and (amount(ad, "DeferralTime") or 0) > (moment(ad, "ServerTime") or now):
        return api.reason(_Code.START_TIME)
    words = (text(ad, "LastRejMatchReason") or "").strip()
    # The attribute stays in the ad through a run or a hold.
    if not words or (moment(ad, "LastRejMatchTime") or 0) < (moment(ad, "EnteredCurrentStatus") or 0):
        return None
    return _rejection(words)


@lru_cache(maxsize=1024)
def _rejection(words: str) -> api.Reason:
    if _CONCURRENCY_LIMIT.fullmatch(words):
        return api.reason(_Code.LIMIT, words, "A concurrency limit that it names has been reached.")
    code, sentence = _REJECTIONS.get(words, (_Code.OTHER, None))
    return api.reason(code, words, sentence)


def concurrency_limit(words: str) -> str | None:
    return match[1] if (match := _CONCURRENCY_LIMIT.fullmatch(words)) else None


def removed_by(reason: str | None) -> str | None:
    """The schedd adds who asked to any reason that a person gives. None if a policy removed the job."""
    return match[1] if (match := _BY_USER.search(reason or "")) else None


def exit_of(ad: Ad) -> tuple[api.JobOutcome, int | None, int | None]:
    """The outcome, exit code and signal of a job that is Completed, which only says that its process ended."""
    if ad.get("ExitBySignal") is True:
        return api.JobOutcome.FAILED, None, count(ad, "ExitSignal")
    if (code := count(ad, "ExitCode")) is None:
        return api.JobOutcome.UNKNOWN, None, None
    return api.JobOutcome.FAILED if code else api.JobOutcome.SUCCEEDED, code, None


def outcome_of_removal(ad: Ad) -> api.JobOutcome:
    reason = text(ad, "RemoveReason")
    if reason is None or removed_by(reason):
        return api.JobOutcome.CANCELLED
    if count(ad, "LastJobStatus") != HELD:
        return api.JobOutcome.TIMED_OUT if attributes.TIME_LIMIT in reason else api.JobOutcome.CANCELLED
    # Passing one of HTCondor's own limits only holds a job, and a policy may then remove it.
    code = count(ad, "LastHoldReasonCode")
    if code == _OUT_OF_RESOURCES and "memory" in (text(ad, "LastHoldReason") or "").lower():
        return api.JobOutcome.OUT_OF_MEMORY
    return api.JobOutcome.TIMED_OUT if code in _TIME_HOLDS else api.JobOutcome.CANCELLED
