"""What `scontrol show`, sacctmgr and sinfo say of the cluster."""

from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import MIB, Node
from gateway.demo.dialect import Answer, Call, RefusalError
from gateway.demo.dialects.slurm import policy, words
from gateway.demo.dialects.slurm.records import options_of

_PARTITION_STATES = {(True, True): "UP", (True, False): "DOWN", (False, True): "DRAIN", (False, False): "INACTIVE"}


def sacctmgr(call: Call) -> Answer:
    match options_of(call, {"--noheader -n": 0, "--parsable2 -P": 0}).operands:
        case ["show", "associations", _, _, "format=Account,QOS"]:
            return Answer("".join(f"{account}|{policy.qos_of(account)}\n" for account in call.site.accounts))
        case ["show", "associations", _, _, "format=Account,Partition,QOS,DefaultQOS"]:
            return Answer("".join(f"{account}||{policy.qos_of(account)}|normal\n" for account in call.site.accounts))
        case ["show", "users", _, _, "format=DefaultAccount"]:
            return Answer(f"{call.site.accounts[0]}\n")
        case ["show", "qos", columns] if columns.startswith("format="):
            return Answer(policy.qos_table(columns.removeprefix("format=").split(",")))
    raise RefusalError(f"Unknown option: {' '.join(call.arguments)}")


def sinfo(call: Call) -> Answer:
    options = options_of(call, {"--noheader -h": 0, "--all -a": 0, "--Node -N": 0, "--format -o": 1})
    line = options.get("--format") or "%N"
    return Answer("".join(line.replace("%N", name).replace("%n", name) + "\n" for name in call.site.nodes))


def _config(batch: BatchQueue) -> str:
    settings = {
        "AccountingStorageEnforce": "associations,limits,qos",
        "AccountingStorageTRES": "cpu,mem,energy,node,billing,fs/disk,vmem,pages,gres/gpu",
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStoreFlags": "job_comment,job_script",
        "ClusterName": batch.site.name,
        "JobAcctGatherType": "jobacct_gather/linux",
        "MinJobAge": f"{batch.quirks.keep_finished:.0f} sec",
        "PriorityType": "priority/multifactor",
        "PriorityWeightAge": 1000,
        "PriorityWeightFairShare": 10000,
        "PriorityWeightJobSize": 1000,
        "PrivateData": "none",
        "SlurmUser": "slurm(64030)",
        "SLURM_VERSION": words.VERSION,
    }
    return "".join(f"{key:23} = {value}\n" for key, value in settings.items())


def _partitions(batch: BatchQueue) -> str:
    nodes = batch.site.nodes
    return "".join(
        f"PartitionName={queue.name} AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL "
        f"Default={'YES' if queue.is_default else 'NO'} QoS=N/A DefaultTime=NONE MaxNodes=UNLIMITED "
        f"MaxTime={words.long_duration(queue.max_time)} Nodes={words.node_list(tuple(nodes))} "
        f"State={_PARTITION_STATES[queue.accepts_jobs, queue.starts_jobs]} "
        f"TotalCPUs={sum(node.cpus for node in nodes.values())} TotalNodes={len(nodes)}\n"
        for queue in batch.site.queues.values()
    )


def _nodes(batch: BatchQueue) -> str:
    return "".join(_node(node, ",".join(batch.site.queues)) for node in batch.site.nodes.values())


def _node(node: Node, partitions: str) -> str:
    load = "IDLE" if not node.cpus_in_use else "ALLOCATED" if node.cpus_in_use == node.cpus else "MIXED"
    state = "DOWN+NOT_RESPONDING" if node.down else f"{load}+DRAIN" if node.draining else load
    gpu, features = f"gpu:{node.gpu_type}", ",".join(node.features)
    gres = f"Gres={gpu}:{node.gpus} GresDrain=N/A GresUsed={gpu}:{node.gpus_in_use}" if node.gpus else "Gres=(null)"
    return (
        f"NodeName={node.name} Arch=x86_64 CPUAlloc={node.cpus_in_use} CPUEfctv={node.cpus} CPUTot={node.cpus} "
        f"AvailableFeatures={features} ActiveFeatures={features} {gres} Version={words.VERSION} "
        f"RealMemory={node.memory // MIB} AllocMem={node.memory_in_use // MIB} State={state} "
        f"Partitions={partitions}\n"
    )


SUBJECTS = {"config": _config, "partitions": _partitions, "nodes": _nodes}
