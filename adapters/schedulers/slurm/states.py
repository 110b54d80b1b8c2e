"""Slurm's words for a job's state, and its reason codes, each with a uniform code and a sentence."""

import re
from functools import lru_cache

from adapters.model.job import JobOutcome, JobState, Reason, ReasonCode
from adapters.schedulers.common.reasons import EXPLANATIONS, reason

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

_NOT_LOOKED_AT = "Slurm has not yet worked out whether it can start."
_NO_FIT = "It is waiting for enough free nodes that lie close enough together in the network."
# What Slurm 26.05 says in place of `Resources` where the network's layout is the obstacle.
_TOPOLOGY = (
    *("No suitable topology unit found", "No suitable topology unit found for segment"),
    *("Required nodes lack available resources", "Required nodes do not fit topology"),
    *("Insufficient resources in topology unit", "No available nodes in topology"),
    "Weight-based selection could not satisfy request within topology unit",
    "Exceeded maximum node limit during topology allocation",
)
_TOO_OFTEN = "It was requeued as often as the site allows, and is held until it is released."

_SENTENCES: dict[ReasonCode, dict[str, str]] = {
    ReasonCode.RESOURCES: {
        "Resources": "It is next in line, and is waiting for enough CPUs, memory or GPUs to come free.",
        "BurstBufferResources": "It is waiting for space in the burst buffer.",
        "Constraints": "No nodes with the features that it asks for are free at present.",
        "MpiPortsBusy": "It is waiting for network ports for MPI to come free.",
        "NvidiaImexChannels": "It is waiting for an NVIDIA IMEX channel to come free.",
        "PowerNotAvail": "The cluster has too little electrical power to spare for it.",
        "PowerReserved": "The electrical power that it needs is set aside for other work.",
        **dict.fromkeys(_TOPOLOGY, _NO_FIT),
    },
    ReasonCode.PRIORITY: {"Priority": EXPLANATIONS[ReasonCode.PRIORITY]},
    ReasonCode.DEPENDENCY: {
        "Dependency": EXPLANATIONS[ReasonCode.DEPENDENCY],
        "DependencyNeverSatisfied": "A job that it depends on ended the wrong way, so it will never start.",
    },
    ReasonCode.START_TIME: {"BeginTime": EXPLANATIONS[ReasonCode.START_TIME]},
    ReasonCode.HELD: {
        "JobHeldUser": "It is held, and its owner can release it.",
        "JobHeldAdmin": "It is held, and only the cluster's staff can release it.",
        "JobHoldMaxRequeue": _TOO_OFTEN,
        "job requeued in held state": "It was put back in the queue on hold, and waits to be released.",
        "job requeued in special exit state": "It ended with an exit code that the site requeues on hold.",
    },
    ReasonCode.LIMIT: {
        "AccountingPolicy": "One of the site's limits on its account or QOS keeps it waiting.",
        "AssociationJobLimit": "Its owner has as many jobs under this account as the site allows.",
        "AssociationResourceLimit": "Its owner has reached a limit on resources under this account.",
        "AssociationTimeLimit": "Its owner has used up the time allowed under this account.",
        "AssocMaxJobsLimit": "Its owner is running as many jobs under this account as the site allows.",
        "AssocMaxSubmitJobLimit": "Its owner has submitted as many jobs under this account as the site allows.",
        "JobArrayTaskLimit": "Its array is already running as many tasks at once as it may.",
        "MaxMemPerLimit": "It asks for more memory for each CPU or node than its partition allows.",
        "MaxPoweredUpNodes": "Starting it would switch on more nodes than the site allows at once.",
        "PartitionConfig": "It asks for something that its partition's settings do not allow.",
        "PartitionNodeLimit": "It asks for more or fewer nodes than its partition can give at present.",
        "PartitionTimeLimit": "Its time limit is longer than its partition allows.",
        "QOSJobLimit": "Its QOS has as many jobs as the site allows.",
        "QOSResourceLimit": "Its QOS has reached a limit on resources.",
        "QOSTimeLimit": "Its QOS has used up the time allowed.",
        "QOSUsageThreshold": "Its account has used more of its fair share than this QOS allows.",
    },
    ReasonCode.QUEUE_UNAVAILABLE: {
        "PartitionDown": "Its partition is down, and starts no jobs at present.",
        "PartitionInactive": "Its partition is inactive, and neither takes nor starts jobs.",
    },
    ReasonCode.NODES_UNAVAILABLE: {
        "NodeDown": "A node that it needs is down.",
        "FrontEndDown": "None of the cluster's front-end nodes is up to launch it.",
        "ReqNodeNotAvail": "Nodes that it needs are down, reserved or set aside for maintenance.",
        "Nodes required for job are DOWN": "The nodes that it could use are down, drained or kept for other jobs.",
    },
    ReasonCode.RESERVATION: {
        "Reservation": "Its reservation has not begun, or has no room for it.",
        "ReservationDeleted": "Its reservation was deleted, so it needs another one or none.",
        "ReservationInvalid": "Its reservation can no longer be used, so it needs another one or none.",
    },
    ReasonCode.LICENSES: {"Licenses": EXPLANATIONS[ReasonCode.LICENSES]},
    ReasonCode.ERROR: {
        "AccountNotAllowed": "Its account may not use this partition.",
        "BadConstraints": "No set of nodes could ever give what it asks for.",
        "BlockFreeAction": "The block of nodes meant for it is being freed.",
        "BlockMaxError": "Too many nodes in the block meant for it have failed.",
        "BurstBufferOperation": "Preparing its burst buffer failed.",
        "DeadLine": "It can no longer finish before its deadline.",
        "GroupNotAllowed": "Its owner is in none of the groups that may use this partition.",
        "InactiveLimit": "Slurm gave up on it because the command that asked for it stopped answering.",
        "InvalidAccount": "Its account does not exist, or its owner may not use it.",
        "InvalidLicenses": "A licence that it asks for no longer exists, so it is held.",
        "InvalidQOS": "Its QOS does not exist, or its owner may not use it.",
        "JobLaunchFailure": "Slurm could not launch it, often because a folder or program is missing.",
        "NonZeroExitCode": "Its last run ended with an exit code other than zero.",
        "OutOfMemory": "Its last run used more memory than it had asked for.",
        "QOSNotAllowed": "Its QOS may not be used with this account or partition.",
        "RaisedSignal": "Its last run was ended by a signal.",
        "SystemFailure": "A fault in Slurm, a file system or the network stopped it.",
        "TimeLimit": "Its last run reached its time limit.",
        "launch failed requeued held": "It failed to launch on a node, and is held until it is released.",
        "launch failure limit exceeded requeued held": _TOO_OFTEN,
        "user env retrieval failed requeued held": "Its owner's login environment could not be loaded, so it is held.",
    },
    ReasonCode.OTHER: {
        "None": _NOT_LOOKED_AT,
        "WaitingForScheduling": _NOT_LOOKED_AT,
        "BurstBufferStageIn": "Its files are being copied into the burst buffer.",
        "Cleaning": "It was requeued, and its last run is still being cleared away.",
        "FedJobLock": "The clusters of the federation are agreeing which of them will run it.",
        "Prolog": "The site's set-up script for it is still running.",
        "SchedDefer": "The site has told Slurm to put off looking at new jobs.",
    },
}
_KNOWN = {word: (code, sentence) for code, sentences in _SENTENCES.items() for word, sentence in sentences.items()}
_NEEDS_MENDING = frozenset(
    {
        *("DependencyNeverSatisfied", "BadConstraints", "PartitionTimeLimit", "MaxMemPerLimit", "DeadLine"),
        *("AccountNotAllowed", "GroupNotAllowed", "QOSNotAllowed", "InvalidAccount", "InvalidQOS"),
    }
)

# Some 150 codes are made of whose limit it is, what is counted, and over what.
LIMIT_WORD = re.compile(
    r"(?P<whose>AssocGrp|AssocMax|QOSGrp|QOSMax|QOSMin|Max)(?P<what>[A-Za-z]+?)"
    r"(?P<time>RunMinutes|RunMins|Minutes)?(?:Per(?P<per>Job|Node|User|Account))?(?:Limit|NotSatisfied)?"
)
_COUNTED = {
    "bb": "burst buffer space",
    "billing": "billing units",
    "cpu": "CPUs",
    "energy": "energy",
    "gres": "GPUs or other generic resources",
    "jobs": "running jobs",
    "license": "licences",
    "mem": "memory",
    "memory": "memory",
    "node": "nodes",
    "submitjob": "submitted jobs",
    "submitjobs": "submitted jobs",
    "wall": "run time",
    "wallduration": "run time",
}
_SHARED_BY = {"User": "each user", "Account": "each account"}
# Sentences that Slurm has in place of a code. GroupNotAllowed and InvalidLicenses are our names: Slurm has none.
_IN_WORDS = {
    r"Reservation .*deleted$": "ReservationDeleted",
    r"Reservation ": "ReservationInvalid",
    r"Job is at or exceeds": "AccountingPolicy",
    r"Job's account not (permitted|known)": "AccountNotAllowed",
    r"Job's QOS not (permitted|known)": "QOSNotAllowed",
    r"uid \d+ not in group permitted": "GroupNotAllowed",
    r"License request .* is no longer valid": "InvalidLicenses",
    r"Unable to load job (batch script|environment)": "SystemFailure",
    r"burst_buffer/|Burst buffer \w+ error|Could not find burst|Error managing persistent": "BurstBufferOperation",
}
_MERGED = re.compile(r"(.*?)((?:,[A-Z][A-Za-z]+)+)", re.DOTALL)


@lru_cache(maxsize=4096)
def waiting(state: JobState, text: str, is_held: bool, has_dependency: bool) -> tuple[JobState, Reason]:
    """The state and reason of a job that has not started. Slurm holds a job by setting its priority to 0."""
    word = _word(text)
    native_text = None if text in ("", "None") else text
    code, sentence, needs_mending = _explain(word)
    if needs_mending:
        return JobState.BLOCKED, reason(code, native_text, sentence)
    if is_held or state is JobState.HELD or code is ReasonCode.HELD:
        if code in (ReasonCode.HELD, ReasonCode.ERROR) or word in ("ReservationDeleted", "ReservationInvalid"):
            return JobState.HELD, reason(code, native_text, sentence)
        return JobState.HELD, reason(ReasonCode.HELD, native_text)
    if has_dependency and native_text is None:
        return state, reason(ReasonCode.DEPENDENCY)
    return state, reason(code, native_text, sentence)


def is_fixed_word(text: str) -> bool:
    """Whether it is one of Slurm's codes and no more. Any other text may quote a job's data."""
    match = LIMIT_WORD.fullmatch(text)
    return text in _KNOWN or (match is not None and match["what"].lower() in _COUNTED)


@lru_cache(maxsize=4096)
def first_of_merged(text: str) -> str | None:
    """The range's own reason, where squeue has added those of tasks that it folded in: `Priority,JobHeldUser`."""
    match = _MERGED.fullmatch(text)
    return match[1] if match and all(_explain(word)[1] for word in match[2][1:].split(",")) else None


def _word(text: str) -> str:
    """Slurm adds details to some codes, and has sentences in place of others."""
    word = next((word for pattern, word in _IN_WORDS.items() if re.match(pattern, text)), None)
    return word or re.split(r"[,:]", text, maxsplit=1)[0]


def _explain(word: str) -> tuple[ReasonCode, str | None, bool]:
    if word in _KNOWN:
        return *_KNOWN[word], word in _NEEDS_MENDING
    match = LIMIT_WORD.fullmatch(word)
    if match is None:
        return ReasonCode.OTHER, None, False
    what = _COUNTED.get(match["what"].lower(), "a resource that the site counts")
    if match["time"]:
        what = f"minutes of {what}" if match["time"] == "Minutes" else f"minutes of {what} in running jobs"
    whose = "its account" if match["whose"].startswith("Assoc") else "its QOS"
    if match["whose"] == "QOSMin":
        return ReasonCode.LIMIT, f"Its request for {what} is below the least that its QOS takes.", True
    if match["per"] in ("Job", "Node"):
        return ReasonCode.LIMIT, f"Its request for {what} is above what {whose} allows a {match['per'].lower()}.", True
    sharers = _SHARED_BY.get(match["per"], "all jobs together")
    return ReasonCode.LIMIT, f"Starting it would pass the limit on {what} that {whose} sets for {sharers}.", False
