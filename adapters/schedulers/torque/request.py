"""What a job asks Torque for."""

from adapters.model.limits import JobRequest
from adapters.model.spec import JobSpec
from adapters.schedulers.common.request import Written, merged
from adapters.schedulers.pbsfamily import values
from adapters.schedulers.pbsfamily.directives import Directives, read_arguments, read_directives
from adapters.schedulers.torque.resources import requested
from adapters.schedulers.torque.submit import FLAGS


def job_request(spec: JobSpec) -> JobRequest:
    directives = read_directives(spec.script, FLAGS, spec.native_arguments)
    return merged(spec, _read(directives), _read(read_arguments(spec.native_arguments, FLAGS)))


def _read(given: Directives) -> Written:
    queue, nodes = given.get("q"), given.setting("l", "nodes")
    found: dict[str, object] = {
        "queues": queue and (queue,),
        "time_limit_seconds": values.duration(given.setting("l", "walltime")),
        "memory_bytes": values.size(given.setting("l", "mem")),
    }
    if nodes:
        # Each part is such as `2:ppn=4:gpus=1`.
        parts = [(values.integer(each.partition(":")[0]) or 1, requested(each)) for each in nodes.split("+")]
        found |= requested(nodes)._asdict()
        found["node_count"] = sum(count for count, _ in parts)
        found["cpus_per_node"] = max(asked.cpus // count for count, asked in parts)
        found["gpus_per_node"] = max((asked.gpus or 0) // count for count, asked in parts)
    return found
