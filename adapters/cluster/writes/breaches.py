"""Compares what a job asks for with where its user may submit, and says what would keep it from ever starting."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from adapters.model.inventory import Queue
from adapters.model.limits import JobRequest, Limits, SubmitTarget
from adapters.model.problem import ProblemCode
from adapters.model.units import DAY_SECONDS, HOUR_SECONDS


class Breach(NamedTuple):
    input: str
    """The input for what is at fault, whether or not a directive stood in for it."""
    fact: str
    remedy: str = "Ask for less, or choose another of `submitTargets`."
    code: ProblemCode = ProblemCode.LIMIT_EXCEEDED


def _counted(noun: str, suffix: str = "") -> Callable[[int], str]:
    return lambda count: f"{count:,} {noun}{'s' * (count != 1)}{suffix}"


def _duration(seconds: int) -> str:
    parts = {
        "day": seconds // DAY_SECONDS,
        "hour": seconds // HOUR_SECONDS % 24,
        "minute": seconds // 60 % 60,
        "second": seconds % 60,
    }
    return " ".join(_counted(unit)(count) for unit, count in parts.items() if count) or "no time"


def _memory(suffix: str = "") -> Callable[[int], str]:
    def words(size: int) -> str:
        """In the largest unit that is exact, so that two sizes that differ never look the same."""
        shift, unit = next(each for each in _SIZE_UNITS if size % (1 << each[0]) == 0)
        return f"{size >> shift:,} {unit} of memory{suffix}"

    return words


_SIZE_UNITS = ((30, "GiB"), (20, "MiB"), (10, "KiB"), (0, "bytes"))
_EACH = " on a node"
# The input, the amount in JobRequest, the limit in Limits, and how to write them.
_MAXIMA = (
    ("input.timeLimitSeconds", "time_limit_seconds", "max_time_seconds", _duration),
    ("input.nodeCount", "node_count", "max_nodes", _counted("node")),
    ("input.cpusPerNode", "cpus_per_node", "max_cpus_per_node", _counted("CPU", _EACH)),
    ("input.cpusPerNode", "cpus", "max_cpus", _counted("CPU")),
    ("input.gpusPerNode", "gpus_per_node", "max_gpus_per_node", _counted("GPU", _EACH)),
    ("input.gpusPerNode", "gpus", "max_gpus", _counted("GPU")),
    ("input.memoryPerNodeBytes", "memory_per_node_bytes", "max_memory_per_node_bytes", _memory(_EACH)),
    ("input.memoryPerNodeBytes", "memory_bytes", "max_memory_bytes", _memory()),
    ("input.array", "job_count", "max_submitted_jobs", _counted("job", " in the queue")),
)
_MINIMA = (
    ("input.nodeCount", "node_count", "min_nodes", _counted("node")),
    ("input.cpusPerNode", "cpus", "min_cpus", _counted("CPU")),
    ("input.gpusPerNode", "gpus", "min_gpus", _counted("GPU")),
)
_CHOOSE = "Choose another of `submitTargets`."


def breaches(
    request: JobRequest, targets: Sequence[SubmitTarget], queues: Sequence[Queue], *, is_refused: bool = False
) -> list[Breach]:
    """Nothing if any target that the job could go to would start it. Otherwise those of the one that is nearest.

    `is_refused`: it has been refused for some limit, so a minimum counts even if it might have been given more.
    """
    # A name that is not among the queues may be a pattern, or a queue that is new.
    if not set(request.queues) <= {each.name for each in queues}:
        return []
    in_queue = [
        each
        for each in targets
        if (each.queue is not None and each.queue.name in request.queues)
        or (not request.queues and (each.is_default_queue or request.is_filtered))
    ]
    # A site that does not enforce them takes any name. So a name that no target has rules out none.
    any_account = request.account is not None and all(each.account != request.account for each in targets)
    any_qos = request.qos is not None and all(each.qos != request.qos for each in targets)
    # A reservation brings its own queue, and opens queues and QOS that are no target.
    if request.has_reservation:
        offered = {each.queue.name for each in in_queue if each.queue}
        if not request.queues or not offered.issuperset(request.queues) or any_account or any_qos:
            return []

    def matches(asked: str | None, name: str | None, is_default: bool) -> bool:
        return is_default or request.is_filtered if asked is None else asked == name

    with_account = [
        each for each in in_queue if any_account or matches(request.account, each.account, each.is_default_account)
    ]
    if fitting := [each for each in with_account if any_qos or matches(request.qos, each.qos, each.is_default_qos)]:
        return _fewest(_first_for_each_input(_of_target(request, each, is_refused)) for each in fitting)
    named = [each.name for each in queues if (each.name in request.queues if request.queues else each.is_default)]
    if not named or request.has_reservation or any_account or any_qos:
        return []
    queue = f"The queue {' or '.join(named)}"
    if not in_queue:
        fault, fact = "input.queue", f"{queue} takes no jobs from this user."
    elif not with_account:
        fault, fact = "input.account", f"{queue} takes no jobs of {_named('account', request.account)}."
    else:
        fault, fact = "input.qos", f"{queue} takes no jobs of this account with {_named('QOS', request.qos)}."
    return [Breach(fault, fact, _CHOOSE, ProblemCode.FORBIDDEN)]


def _fewest(choices: Iterator[list[Breach]]) -> list[Breach]:
    """Stops at the first that has none, since a user may have thousands of targets."""
    fewest = next(choices)
    while fewest and (other := next(choices, None)) is not None:
        fewest = min(fewest, other, key=len)
    return fewest


def _named(kind: str, name: str | None) -> str:
    return f"the {kind} {name}" if name else f"the default {kind}"


def _first_for_each_input(found: Iterator[Breach]) -> list[Breach]:
    by_input: dict[str, Breach] = {}
    for each in found:
        by_input.setdefault(each.input, each)
    return list(by_input.values())


def _of_target(request: JobRequest, target: SubmitTarget, is_refused: bool) -> Iterator[Breach]:
    limits = target.limits
    # Too many nodes make every total too large, and that would only repeat the fault.
    has_too_many_nodes = limits.max_nodes is not None and (request.node_count or 0) > limits.max_nodes
    for field, amount, limit, words in _MAXIMA:
        if has_too_many_nodes and amount in ("cpus", "gpus", "memory_bytes"):
            continue
        asked, most = getattr(request, amount), getattr(limits, limit)
        if asked is not None and most is not None and asked > most:
            yield Breach(field, f"The job asks for {words(asked)}, but the limit is {words(most)}{_by(limits, limit)}.")
    for field, amount, limit, words in _MINIMA:
        counts = is_refused or (request.is_exact and amount not in limits.rounded_up)
        asked, least = getattr(request, amount), getattr(limits, limit)
        if counts and asked is not None and least is not None and asked < least:
            fact = f"The job asks for {words(asked)}, but the minimum is {words(least)}{_by(limits, limit)}."
            yield Breach(field, fact, "Ask for more, or choose another of `submitTargets`.")
    yield from _of_time(request, limits)
    if request.gpu_type and limits.max_gpus_by_type:
        words, most = _counted("GPU", f" of the type {request.gpu_type}"), limits.max_gpus_by_type.get(request.gpu_type)
        if most is None:
            fact = f"The queue has no GPU of that type, only {', '.join(limits.max_gpus_by_type)}."
            yield Breach("input.gpuType", fact, "Choose one of those, or another queue.")
        elif most < (request.gpus or 0) <= (limits.max_gpus or request.gpus or 0):
            fact = (
                f"The job asks for {words(request.gpus or 0)}, but the limit is {most}{_by(limits, request.gpu_type)}."
            )
            yield Breach("input.gpusPerNode", fact)
    if target.queue and target.queue.starts_jobs is False:
        fact = f"The queue {target.queue.name} does not start jobs at present."
        yield Breach("input.queue", fact, _CHOOSE, ProblemCode.WRONG_STATE)
    if limits.max_running_jobs == 0:
        yield Breach("input.queue", f"The limit is 0 running jobs{_by(limits, 'max_running_jobs')}.", _CHOOSE)


def _of_time(request: JobRequest, limits: Limits) -> Iterator[Breach]:
    default, most = limits.default_time_seconds, limits.max_time_seconds
    names_none = request.is_exact and request.time_limit_seconds is None
    if request.time_unlimited and most is not None:
        fact = f"The job asks for unlimited time, but the limit is {_duration(most)}{_by(limits, 'max_time_seconds')}."
        yield Breach("input.timeLimitSeconds", fact)
    elif names_none and limits.needs_time_limit:
        fact = "The job names no time limit, which it needs where the minutes of CPUs or nodes are limited."
        yield Breach("input.timeLimitSeconds", fact, "Give it a time limit.")
    elif names_none and default and most is not None and default > most:
        fact = (
            f"The job names no time limit and so gets {_duration(default)}, "
            f"but the limit is {_duration(most)}{_by(limits, 'max_time_seconds')}."
        )
        yield Breach("input.timeLimitSeconds", fact, "Give it a time limit.")
    if request.cpus and request.time_limit_seconds and limits.max_cpu_seconds is not None:
        most = limits.max_cpu_seconds // request.cpus
        if request.time_limit_seconds > most:
            fact = (
                f"The job asks for {_duration(request.time_limit_seconds)}, but with {_counted('CPU')(request.cpus)} "
                f"the limit is {_duration(most)}{_by(limits, 'max_cpu_seconds')}."
            )
            yield Breach("input.timeLimitSeconds", fact)


def _by(limits: Limits, name: str) -> str:
    return f" ({limits.origins[name]})" if name in limits.origins else ""
