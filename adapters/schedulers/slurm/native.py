"""`SlurmJob`: the typed fields, and what other users may see."""

from collections.abc import Callable

from adapters.model.native import NativeSpec, ValueType
from adapters.schedulers.common.native import FieldsOf
from adapters.schedulers.common.units import MIB, parse_duration, parse_size
from adapters.schedulers.slurm import values
from adapters.schedulers.slurm.labels import LABELS
from adapters.schedulers.slurm.states import is_fixed_word
from adapters.schedulers.slurm.values import UNSET

_PUBLIC = frozenset(
    {
        *("JobArrayID", "JobID", "Name", "State", "Reason", "UserName", "UserID", "GroupID", "Account", "Partition"),
        *("QOS", "Reservation", "WCKey", "Cluster", "Comment", "admin_comment", "PriorityLong", "Nice", "Dependency"),
        *("SubmitTime", "EligibleTime", "StartTime", "EndTime", "Deadline", "TimeLimit", "TimeUsed", "Suspended"),
        *("NumCPUs", "NumNodes", "NumTasks", "cpus-per-task", "MinMemory", "ReqMem", "Feature", "Licenses", "ReqTRES"),
        *("tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "NodeList", "SchedNodes", "BatchHost"),
        *("AllocNodes", "BatchFlag", "Requeue", "RestartCnt", "exit_code", "DerivedEC", "Flags", "WorkDir", "STDOUT"),
        *("STDERR", "TotalCPU", "UserCPU", "SystemCPU", "CPUTimeRAW", "ConsumedEnergyRaw", "MaxRSS", "MaxVMSize"),
        *("MaxDiskRead", "MaxDiskWrite", "TRESUsageInTot", "tres-per-socket", "Sockets", "SLUID"),
    }
)
_CHOSEN_BY_PEOPLE = frozenset(
    {"Comment", "admin_comment", "Command", "Feature"}
    | {"Account", "Partition", "QOS", "Reservation", "WCKey", "UserName"}
)


def _is_unset(key: str, value: str) -> bool:
    """A job may be named `None` or `N/A`, and so may its comment."""
    if value in UNSET:
        return not value or (key != "Name" and (value == "(null)" or key not in _CHOSEN_BY_PEOPLE))
    return bool(values.MARKER.fullmatch(value)) if key == "Comment" else key == "Sockets" and value == "*"


def _after(sign: str) -> Callable[[str], str | None]:
    return lambda job_id: job_id.partition(sign)[2].strip("[]") or None


def _before(sign: str) -> Callable[[str], str | None]:
    return lambda job_id: job_id.partition(sign)[0] if sign in job_id else None


_text = FieldsOf(ValueType.STRING)
_count = FieldsOf(ValueType.INT, int)
_amount = FieldsOf(ValueType.BIG_INT, int)
_time = FieldsOf(ValueType.DATE_TIME, values.moment)
_flag = FieldsOf(ValueType.BOOLEAN, lambda value: int(value) != 0)

NATIVE = NativeSpec(
    "SlurmJob",
    "A job as squeue or sacct reports it. Accounting lacks some of the queue's fields, and only it has those of usage.",
    (
        _text("jobId", "JobID", "The raw id: each task of an array and each part of a heterogeneous job has its own."),
        _text("arrayJobId", "JobArrayID", "The number of the array that it belongs to.", _before("_")),
        _text("arrayTaskId", "JobArrayID", "Its index, or the waiting indices, such as `8-100%2`.", _after("_")),
        _text("hetJobId", "JobArrayID", "The number of the heterogeneous job that it is part of.", _before("+")),
        _count("hetJobOffset", "JobArrayID", "Which part it is, from 0.", lambda job_id: int(job_id.partition("+")[2])),
        _text("jobName", "Name", "Its name."),
        _text("jobState", "State", "Such as PENDING or OUT_OF_MEMORY.", lambda state: state.partition(" ")[0]),
        _text("reason", "Reason", "Why it waits or failed. In accounting, the last reason that it waited for."),
        _text("userName", "UserName", "Its owner."),
        _text("userId", "UserID", "Its owner's numeric id."),
        _text("groupId", "GroupID", "The numeric id of the group that it runs as."),
        _text("account", "Account", "The account that it is charged to."),
        _text("partition", "Partition", "Its partition, or while it waits all that it may use."),
        _text("qos", "QOS", "Its quality of service."),
        _text("reservation", "Reservation", "The reservation that it runs in."),
        _text("wcKey", "WCKey", "Its workload characterization key."),
        _text("comment", "Comment", "Its owner's comment."),
        _text("adminComment", "admin_comment", "The comment of the cluster's staff."),
        _amount("priorityLong", "PriorityLong", "Its priority. A held job has 0."),
        _count("nice", "Nice", "How far its priority was lowered on request."),
        _text("dependency", "Dependency", "The dependencies that are not met yet."),
        _time("submitTime", "SubmitTime", "When it was submitted, or last requeued."),
        _time("eligible", "EligibleTime", "From when it was allowed to start."),
        _time("startTime", "StartTime", "When it started, or is expected to."),
        _time("endTime", "EndTime", "When it ended, or will reach its time limit."),
        _time("deadline", "Deadline", "By when it must have ended."),
        _amount("timeLimit", "TimeLimit", "Its time limit in seconds. Null where it has none.", parse_duration),
        _amount("timeUsed", "TimeUsed", "The seconds for which it has run.", parse_duration),
        _count("numCpus", "NumCPUs", "The CPUs that it asked for or was given."),
        _count("numNodes", "NumNodes", "The nodes that it asked for or was given."),
        _count("numTasks", "NumTasks", "The tasks, such as MPI ranks, that it asked for."),
        _count("cpusPerTask", "cpus-per-task", "The CPUs for each task."),
        _amount("minMemory", "MinMemory", "The bytes asked for, for each node or CPU.", lambda v: parse_size(v, MIB)),
        _text("features", "Feature", "The features that its nodes must have."),
        _text("licenses", "Licenses", "The licences that it needs."),
        _text("tresAlloc", "tres-alloc", "All its resources, such as `cpu=4,mem=8G`. While it waits, its request."),
        _text("reqTres", "ReqTRES", "All the resources that it asked for."),
        _text("tresPerNode", "tres-per-node", "The generic resources asked for on each node."),
        _text("tresPerJob", "tres-per-job", "The generic resources asked for in all."),
        _text("tresPerTask", "tres-per-task", "The resources asked for by each task."),
        _text("nodeList", "NodeList", "Its nodes, such as `em[021,119-121]`."),
        _text("schedNodes", "SchedNodes", "The nodes that it is expected to start on."),
        _text("batchHost", "BatchHost", "The node that runs its script."),
        _text("allocNode", "AllocNodes", "The host that it was submitted from."),
        _flag("batchFlag", "BatchFlag", "Whether it runs a batch script."),
        _flag("requeue", "Requeue", "Whether it may be run again."),
        _count("restarts", "RestartCnt", "How often it was requeued."),
        _count("exitCode", "exit_code", "Its script's exit code.", lambda status: values.exit_status(status)[0]),
        _count("derivedExitCode", "DerivedEC", "Its steps' highest exit code.", lambda v: values.exit_status(v)[0]),
        _text("command", "Command", "The script or command that it runs."),
        _text("submitLine", "SubmitLine", "The command line that submitted it."),
        _text("workDir", "WorkDir", "The folder that it starts in."),
        _text("stdOut", "STDOUT", "Its output file, with any placeholders."),
        _text("stdErr", "STDERR", "Its error file, with any placeholders."),
        _amount("totalCpu", "TotalCPU", "The CPU seconds that its steps used.", parse_duration),
        _amount("userCpu", "UserCPU", "The CPU seconds spent in its own code.", parse_duration),
        _amount("systemCpu", "SystemCPU", "The CPU seconds spent in the kernel.", parse_duration),
        _amount("cpuTimeRaw", "CPUTimeRAW", "Its run time multiplied by its CPUs, in seconds."),
        _amount("maxRss", "MaxRSS", "The most bytes of memory that any one task held.", parse_size),
        _amount("maxVmSize", "MaxVMSize", "The most bytes of virtual memory that any one task had.", parse_size),
        _amount("maxDiskRead", "MaxDiskRead", "The most bytes that any one task read.", parse_size),
        _amount("maxDiskWrite", "MaxDiskWrite", "The most bytes that any one task wrote.", parse_size),
        _amount(
            "consumedEnergyRaw", "ConsumedEnergyRaw", "The joules that its nodes used, where the site measures it."
        ),
    ),
    is_public=_PUBLIC.__contains__,
    is_unset=_is_unset,
    parse_time=values.moment,
    labels=LABELS,
    name_keys=frozenset({"Name"}),
    reason_key="Reason",
    is_fixed_reason=is_fixed_word,
)
