"""The model's enums, as the schema names and describes them."""

from adapters.cluster.fleet import ArrayMode, EventKind, GroupField, OrderField, SubmitStatus
from adapters.model.inventory import NodeState
from adapters.model.job import JobOutcome, JobState, OutputStream, ReasonCode
from adapters.model.problem import ProblemCode
from adapters.model.spec import DependencyCondition, JobAction
from adapters.model.viewer import Scope
from adapters.schedulers.common.reasons import EXPLANATIONS
from adapters.schedulers.protocol import Capability
from schema.declare import publish

publish(
    JobState,
    "JobState",
    "Where a job is in its life. Only FINISHED is final, and it takes evidence: time passing, or a failed command, is "
    "never evidence. Sorts in the order below.",
    SUBMITTED="Accepted by the scheduler, but not yet shown by it.",
    QUEUED="Will start by itself. That includes waiting for a dependency or a start time.",
    HELD="Held until someone releases it.",
    BLOCKED="Cannot start until someone mends or cancels it: Grid Engine's Eqw, a dependency that can never be met.",
    RUNNING="Has its resources and is running.",
    SUSPENDED="Started, and stopped for now.",
    COMPLETING="Ending; or gone from the queue, with accounting not yet caught up.",
    FINISHED="Ended for good, unless someone requeues it. `outcome` says how.",
    UNKNOWN="The scheduler has lost touch with it, or used a word that the gateway does not know: see `nativeState`.",
)
publish(
    JobOutcome,
    "JobOutcome",
    "How a job ended.",
    SUCCEEDED="It exited with 0.",
    FAILED="It exited with another code, died of a signal, or could not be started.",
    CANCELLED="Someone cancelled it, or the scheduler dropped it.",
    TIMED_OUT="It reached its time limit.",
    OUT_OF_MEMORY="It passed its memory limit.",
    NODE_FAILED="A node failed under it.",
    PREEMPTED="It was ended to make room for another job.",
    UNKNOWN="It is certainly gone, and nothing records how it ended. This may become known later.",
)
publish(ReasonCode, "ReasonCode", "Why a job waits.", **{code.name: text for code, text in EXPLANATIONS.items()})
publish(
    JobAction,
    "JobAction",
    "Something that can be done to a job.",
    **{action.name: f"`{action.name.lower()}Jobs`." for action in JobAction},
)
publish(
    OutputStream, "OutputStream", "One of a job's output files.", STDOUT="Standard output.", STDERR="Standard error."
)
publish(
    ArrayMode,
    "ArrayMode",
    "How arrays appear in a list. Filters, counts and groups apply to rows.",
    COLLAPSED="One row an array: its parent.",
    EXPANDED="One row a task, and no parents.",
)
publish(
    OrderField,
    "JobOrderField",
    "What a list is sorted by. Text sorts without regard to letter case.",
    ID="The id, its numbers compared as numbers.",
    CLUSTER="The cluster's id.",
    NAME="`name`.",
    OWNER="`owner`.",
    ACCOUNT="`account`.",
    QUEUE="`queue`.",
    STATE="`state`, in the order of its values.",
    SUBMITTED_AT="`submittedAt`.",
    STARTED_AT="`startedAt`.",
    FINISHED_AT="`finishedAt`.",
    ELAPSED="`elapsedSeconds`.",
    CPUS="`cpus`.",
    GPUS="`gpus`.",
    MEMORY="`memoryBytes`.",
    PEAK_MEMORY="`peakMemoryBytes`.",
    NODE_COUNT="`nodeCount`.",
    TIME_LIMIT="`timeLimitSeconds`.",
    WAIT="`waitSeconds`.",
    CPU_HOURS="`usage.cpuHours`.",
    GPU_HOURS="`usage.gpuHours`.",
    IDLE_CPU_HOURS="`usage.idleCpuHours`.",
    CPU_EFFICIENCY="`usage.cpuEfficiency`.",
    MEMORY_EFFICIENCY="`usage.memoryEfficiency`.",
)
publish(
    GroupField,
    "JobGroupField",
    "What jobs are grouped by.",
    CLUSTER="The cluster's id.",
    STATE="`state`.",
    OUTCOME="`outcome`.",
    REASON="`reason.code`.",
    OWNER="`owner`.",
    ACCOUNT="`account`.",
    QUEUE="`queue`.",
)
publish(
    ProblemCode,
    "ProblemCode",
    "The kind of a failure.",
    UNAUTHENTICATED="The token is missing, wrong or expired.",
    FORBIDDEN="The viewer may not do this.",
    BAD_INPUT="An input is not valid: see `field`.",
    LIMIT_EXCEEDED="The request is past one of the gateway's limits. In `warnings`, the job is past the cluster's.",
    NOT_FOUND="The scheduler answered, and knows no such job; or the viewer may not see it.",
    WRONG_STATE="The job's state does not allow this. In `warnings`, its queue is stopped.",
    CONFLICT="The same idempotency key came with a different job. The payload's `job` is the earlier one.",
    REJECTED="The scheduler refused: no such queue, over a limit, no allocation.",
    UNSUPPORTED="This cluster cannot do it, such as history where accounting is off.",
    CLUSTER_UNREACHABLE="SSH failed: network, host key or login.",
    SCHEDULER_UNAVAILABLE="SSH worked, but the scheduler's server is down or busy.",
    COMMAND_FAILED="A command is missing, or failed in a way that is not recognised.",
    UNREADABLE_OUTPUT="Output, or some records of it, could not be read. Readable records still come.",
    TIMEOUT="No answer came before the deadline.",
    STATE_UNAVAILABLE="The gateway cannot reach or write its own stored state, or is stopping.",
    DELIVERY_FAILED="A webhook's receiver could not be reached, or did not answer with a status of 2xx.",
    INTERNAL="A fault in the gateway. Its log has the cause, under the request id in the message.",
)
publish(
    DependencyCondition,
    "DependencyCondition",
    "What must happen to another job first.",
    STARTED="It has started.",
    SUCCEEDED="It has succeeded.",
    FAILED="It has finished, and not succeeded.",
    FINISHED="It has finished, in any way.",
)
publish(
    SubmitStatus,
    "SubmitStatus",
    "Whether a submission made a job.",
    ACCEPTED="The scheduler has the job.",
    NOT_SUBMITTED="This request certainly made no job.",
    UNCONFIRMED="There may be a job: the reply was lost. `submission` finds out. So does sending the key again, which "
    "submits only on proof that the first try never reached the scheduler.",
)
publish(
    EventKind,
    "JobEventKind",
    "What an event tells.",
    CURRENT="A job as it stood when the subscription began, or when its cluster first answered.",
    SYNCED="Every cluster has given its present jobs, or has failed to.",
    CHANGED="A job is new, has changed, or has finished.",
    REMOVED="A job no longer matches the filter. Its last event unless it matches again.",
    MISSING="No such job: one of `ids`, or one that its cluster no longer knows since its settings were changed.",
    SOURCE="A cluster has failed or is back, or has been removed (NOT_FOUND) or added. The stream goes on.",
)
publish(
    Capability,
    "Capability",
    "Something that not every cluster can do.",
    SUBMIT="`submitJob`.",
    HISTORY="`jobHistory`, and looking up jobs that have left the queue.",
    ACCOUNTS="`Cluster.accounts`.",
    REQUEUE="`requeueJobs`.",
    SIGNAL="`signalJobs`.",
    UPDATE="`updateJobs`.",
    OUTPUT="`Job.output` and `jobOutput`.",
    LIMITS="`Cluster.submitTargets`, `Queue.limits`, and the `warnings` of a preview or a submission.",
    FAIR_SHARE="`Account.fairShare`.",
    RESERVATIONS="`Cluster.reservations`.",
    PRIORITIES="`Waiting.priorityFactors`.",
    STEPS="`Job.steps`.",
    LIVE_USAGE="`Job.liveUsage`.",
    SCRIPT="`Job.script`.",
    CANCEL_IF_NEVER_MET="`SubmitJobInput.cancelIfNeverMet`.",
    ARRAY_INDICES="`ArrayInput.indices` and `onlyFailedTasks`, where the indices are not evenly spaced.",
    RESUBMIT="`resubmitJob`.",
)
publish(
    NodeState,
    "NodeState",
    "Whether a node can take work.",
    IDLE="Up, and running nothing.",
    PARTLY_USED="Running jobs, with room for more.",
    FULL="Running jobs, with no room for more.",
    DRAINING="Taking no new jobs.",
    DOWN="Out of service.",
    UNKNOWN="In a state that the gateway does not know: see `nativeState`.",
)
publish(
    Scope,
    "Scope",
    "What a token allows.",
    READ="See one's own jobs, and the clusters.",
    READ_ALL="See everyone's jobs, but not their output or their private attributes (see NativeJob).",
    WRITE="Submit, and act on one's own jobs. As good as a shell on the account that the jobs run under.",
    ADMIN="Everything, on every job, as far as the cluster lets the gateway's account.",
    READ_ACCOUNTS="As READ_ALL, but only for the jobs that are charged to the token's accounts.",
    READ_OUTPUT="With READ_ALL or READ_ACCOUNTS, also read those jobs' output and `failure`. It allows no action.",
    ACT_FOR="Name a user in the header `Hpcql-User`, or as `user` in `connection_init`. The request is then that "
    "user's, with the token's other scopes. ADMIN does not include it.",
)
