"""What a job asks PBS for."""

from msgspec import structs

from adapters.model.limits import JobRequest
from adapters.model.spec import JobSpec
from adapters.schedulers.common.request import Written, merged
from adapters.schedulers.pbs.submit import FLAGS
from adapters.schedulers.pbsfamily import values
from adapters.schedulers.pbsfamily.directives import Directives, read_arguments, read_directives

_AMOUNTS = {
    "ncpus": ("cpus", "cpus_per_node", values.integer),
    "ngpus": ("gpus", "gpus_per_node", values.integer),
    "mem": ("memory_bytes", "memory_per_node_bytes", values.size),
}


def job_request(spec: JobSpec) -> JobRequest:
    directives = read_directives(spec.script, FLAGS, spec.native_arguments)
    request = merged(spec, _read(directives), _read(read_arguments(spec.native_arguments, FLAGS)))
    # A reservation is a queue of its own. A node's GPUs may answer to more types than the one that is read.
    queues = (spec.reservation.partition(".")[0],) if spec.reservation else request.queues
    return structs.replace(request, queues=queues, gpu_type=None)


def _read(given: Directives) -> Written:
    queue = given.get("q")
    found: dict[str, object] = {
        "queues": queue and (queue,),
        "time_limit_seconds": values.duration(given.first_setting("l", "walltime")),
    }
    chunks = [_chunk(each) for each in (given.first_setting("l", "select") or "").split("+") if each]
    # Several chunks may share a node, unless they are scattered.
    if "scatter" in (given.first_setting("l", "place") or "").split(":"):
        found["node_count"] = sum(count for count, _ in chunks)
    for name, (total, on_a_node, read) in _AMOUNTS.items():
        amounts = [(count, read(asked.get(name)) or 0) for count, asked in chunks]
        found[total] = sum(count * amount for count, amount in amounts) or read(given.first_setting("l", name))
        found[on_a_node] = max((amount for _, amount in amounts), default=None)
    return found


def _chunk(text: str) -> tuple[int, dict[str, str]]:
    """From `2:ncpus=4:mem=1gb`."""
    parts = text.split(":")
    return values.integer(parts[0]) or 1, dict(part.partition("=")[::2] for part in parts)
