"""All that a scheduler's plug-in may import. Names are added here, and never removed or given another meaning.

It must not import the registry, which imports the plug-ins.
"""

from adapters.model.command import Reply
from adapters.model.details import Consumption, FailureClues, Priority, PriorityFactor, ReachedLimit, Step
from adapters.model.indices import Indices
from adapters.model.inventory import (
    Account,
    Allocation,
    ComputeNode,
    GpuCount,
    License,
    NodeState,
    Queue,
    QueueShare,
    Reservation,
)
from adapters.model.job import (
    INDEX_SLOT,
    Job,
    JobOutcome,
    JobRef,
    JobRun,
    JobState,
    Listing,
    OutputStream,
    Quirks,
    Reason,
    ReasonCode,
)
from adapters.model.labels import duration_labels, plain_labels, size_labels, time_labels
from adapters.model.limits import JobRequest, Limits, SubmitTarget
from adapters.model.native import SEPARATOR, NativeField, NativeSpec, Record, ValueType
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input, unreadable, unsupported
from adapters.model.settings import Table
from adapters.model.spec import Action, DependencyCondition, JobAction, JobSpec, Target
from adapters.schedulers.common.reasons import reason
from adapters.schedulers.common.refusals import rejected, unexplained
from adapters.schedulers.common.units import batches
from adapters.schedulers.common.wrapper import unwrap, wrap
from adapters.schedulers.mask import Mask, RecordingRules, blank, blank_except
from adapters.schedulers.protocol import Capability, Run, Scheduler, Site, SubmitPlan, SubmitReply, Verdict

__all__ = [  # noqa: RUF022
    "Scheduler", "Table", "Site", "Capability", "Quirks", "Run", "Reply", "batches",
    "Job", "JobRef", "JobRun", "JobState", "JobOutcome", "Listing", "OutputStream", "Reason", "ReasonCode", "reason",
    "Indices", "INDEX_SLOT", "SEPARATOR",
    "NativeSpec", "NativeField", "ValueType", "Record", "plain_labels", "time_labels", "size_labels", "duration_labels",
    "JobSpec", "DependencyCondition", "SubmitPlan", "SubmitReply", "Verdict", "wrap", "rejected", "unexplained",
    "Priority", "PriorityFactor", "ReachedLimit", "Step", "Consumption", "FailureClues", "unwrap",
    "Action", "JobAction", "Target",
    "Queue", "ComputeNode", "NodeState", "Account",
    "GpuCount", "QueueShare", "Allocation", "Reservation", "License", "Limits", "SubmitTarget", "JobRequest",
    "Problem", "ProblemCode", "ProblemError", "bad_input", "unsupported", "unreadable",
    "RecordingRules", "Mask", "blank", "blank_except",
]  # fmt: skip
