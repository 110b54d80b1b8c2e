"""`qsub`, and the values that it shares with `qalter`."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from adapters.model.spec import DependencyCondition
from gateway.demo.batch.job import Dependency, Request
from gateway.demo.batch.site import MAX_ARRAY_TASKS, Fault, Site
from gateway.demo.dialect import Answer, Call, RefusalError, RejectionError
from gateway.demo.dialects.gridengine.words import PARALLEL_ENVIRONMENTS, parse_date
from gateway.demo.options import OptionError, Options, directive_words, parse_options, read_span

_FLAGS = ("-terse", "-hard", "-h", "-cwd", "-V", "-notify")
_VALUED = ("-N", "-q", "-A", "-P", "-l", "-wd", "-o", "-e", "-j", "-r", "-a", "-t", "-tc", "-hold_jid", "-ar", "-ac")
_IGNORED = ("-b", "-M", "-m", "-p", "-js", "-R")
_OPTIONS = dict.fromkeys(_FLAGS, 0) | dict.fromkeys((*_VALUED, *_IGNORED, "-S", "-v", "-w"), 1) | {"-pe": 2}
_FORMATS = {
    "h_rt": r"\d{1,9}|\d{1,5}:\d\d?:\d\d?",
    "h_vmem": r"\d{1,15}[KMGkmg]?",
    "gpu": r"\d{1,4}",
    "gpu_type": r"\w+",
}


def qsub(call: Call) -> Answer:
    try:
        written = parse_options(directive_words(call.stdin, "#$", anywhere=True), _OPTIONS)
        options = parse_options(call.arguments, _OPTIONS).over(written)
        request = _request(call, options)
        if options.get("-w") == "v" and call.site.faults(request):
            raise RejectionError("verification: no suitable queues")
    except OptionError as error:
        raise RefusalError(f'qsub: invalid option argument "{error.option}"', 2) from None
    except RejectionError as error:
        raise RefusalError(f"Unable to run job: {error}\nExiting.") from None
    if options.get("-w") == "v":
        return Answer("verification: found suitable queue(s)\n")
    name = str(call.batch.submit(request).number)
    if isinstance(tasks := request.indices, range):
        name += f".{tasks.start}-{tasks.stop - 1}:{tasks.step}"
    kind = "job-array" if tasks else "job"
    return Answer(f"{name}\n" if "-terse" in options else f'Your {kind} {name} ("{request.name}") has been submitted\n')


def _request(call: Call, options: Options) -> Request:
    site = call.site
    if "-ar" in options:
        raise RejectionError(f"the advance reservation id {options.get('-ar')} is invalid")
    nodes, cpus = _slots(options.get("-pe"))
    folder = options.get("-wd") or (call.cwd if "-cwd" in options else site.home(site.user))
    awaited = [int(each) for ids in options.all("-hold_jid") for each in ids.split(",") if each.isdecimal()]
    throttle = options.get("-tc") or ""
    own = {"context": options.pairs("-ac"), "merged": _is_yes(options.get("-j")), "any_queue": "-q" not in options}
    own["shell"] = _without_host(options.get("-S"))
    fields: dict[str, Any] = {"name": "STDIN", "queue": site.default_queue.name, **changes(site, options, cpus, own)}
    request = Request(
        owner=site.user,
        work_dir=posixpath.join(call.cwd, folder),
        script=call.stdin,
        environment=(dict(call.env) if "-V" in options else {}) | options.pairs("-v"),
        stdout=_without_host(options.get("-o")),
        stderr=_without_host(options.get("-e")),
        node_count=nodes,
        cpus_per_node=cpus,
        hold="-h" in options,
        rerunnable=_is_yes(options.get("-r") or "y"),
        start_after=parse_date(call, options.get("-a")),
        indices=_tasks(options.get("-t")),
        max_running=int(throttle) if throttle.isdecimal() else None,
        dependencies=tuple(Dependency(number, DependencyCondition.FINISHED) for number in awaited),
        **fields,
    )
    if Fault.ARRAY_TOO_LARGE in site.faults(request):
        raise RejectionError(f"job rejected: you tried to submit a job with more than {MAX_ARRAY_TASKS} tasks")
    return request


def changes(site: Site, options: Options, cpus: int, own: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a request that `-N`, `-q`, `-A`, `-P` and `-l` set."""
    name, queue, project = options.get("-N"), options.get("-q"), options.get("-P")
    if name is not None and (name[:1].isdigit() or re.search(r"[^!-~]|[/:@\\*?]", name)):
        raise RejectionError(f'denied: "{name}" is not a valid object name')
    if queue is not None and queue not in site.queues:
        raise RejectionError(f'Job was rejected because job requests unknown queue "{queue}"')
    if project is not None and project not in site.accounts:
        raise RejectionError(f'job rejected: the requested project "{project}" does not exist')
    given = {"name": name, "queue": queue, "account": project, "comment": options.get("-A")}
    fields: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    fields["own"] = {**own, **({"any_queue": False} if queue else {})}
    if "-l" in options:
        requests = options.pairs("-l")
        for resource, value in requests.items():
            if resource not in _FORMATS:
                raise RejectionError(f'unknown resource "{resource}"')
            if not re.fullmatch(_FORMATS[resource], value, re.ASCII):
                raise RejectionError(f'denied: "{value}" is no value for the attribute "{resource}"')
        limit = sum(int(part) * 60**at for at, part in enumerate(reversed(requests.get("h_rt", "0").split(":"))))
        fields["time_limit"] = limit or None
        fields["memory_per_node"] = _bytes(requests.get("h_vmem", "0")) * cpus or None
        fields["gpus_per_node"] = int(requests.get("gpu", 0))
        fields["own"]["requests"] = requests | ({"h_rt": str(limit)} if limit else {})
    return fields


def _is_yes(text: str | None) -> bool:
    return (text or "").lower().startswith("y")


def _without_host(path: str | None) -> str | None:
    return path and path.split(":", 1)[-1]


def _bytes(text: str) -> int:
    if text.isdigit():
        return int(text)
    return int(int(text[:-1]) * (1000 if text[-1].islower() else 1024) ** (1 + "kmg".index(text[-1].lower())))


def _slots(given: str | None) -> tuple[int, int]:
    """Nodes, and slots on each."""
    if given is None:
        return 1, 1
    name, _, slots = given.partition(" ")
    if name not in PARALLEL_ENVIRONMENTS:
        raise RejectionError(f'job rejected: the requested parallel environment "{name}" does not exist')
    if not slots.isdecimal() or not int(slots):
        raise OptionError(slots)
    each = PARALLEL_ENVIRONMENTS[name] or int(slots)
    return -(-int(slots) // each), each


def _tasks(given: str | None) -> range | None:
    if given is None:
        return None
    if (span := read_span(given)) is None:
        raise OptionError(given)
    if not span.start:
        raise RejectionError("job rejected: 0 is an invalid task id")
    return span
