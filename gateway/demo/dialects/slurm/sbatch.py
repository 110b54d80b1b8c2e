"""sbatch, with its script on stdin."""

import posixpath
import re
from collections.abc import Sequence

from adapters.schedulers.common.units import parse_size, round_up
from gateway.demo.batch.job import Dependency, Request
from gateway.demo.batch.queue import BatchQueue
from gateway.demo.batch.site import MAX_ARRAY_TASKS, MIB, Fault
from gateway.demo.dialect import AFTER_WORDS, Answer, Call, RefusalError, RejectionError
from gateway.demo.dialects.slurm import policy, words
from gateway.demo.options import OptionError, Options, directive_words, parse_options, read_span

_OPTIONS = {
    **dict.fromkeys(("--parsable", "--test-only", "--hold -H", "--requeue", "--no-requeue", "--exclusive"), 0),
    "--quiet -Q": 0,
    **dict.fromkeys(("--job-name -J", "--partition -p", "--account -A", "--qos -q", "--reservation", "--comment"), 1),
    **dict.fromkeys(("--chdir -D", "--output -o", "--error -e", "--mail-user", "--mail-type", "--export"), 1),
    **dict.fromkeys(("--nodes -N", "--ntasks -n", "--ntasks-per-node", "--cpus-per-task -c", "--constraint -C"), 1),
    **dict.fromkeys(("--mem", "--mem-per-cpu", "--gres", "--gpus -G", "--gpus-per-node", "--nice", "--mincpus"), 1),
    **dict.fromkeys(("--time -t", "--begin -b", "--array -a", "--dependency -d", "--kill-on-invalid-dep"), 1),
}
_BAD_ARRAY = "Invalid job array specification"
_REFUSALS = {
    Fault.UNKNOWN_QUEUE: "Invalid partition name specified",
    Fault.CLOSED_QUEUE: "Required partition not available (inactive or drain)",
    Fault.UNKNOWN_ACCOUNT: "Invalid account or account/partition combination specified",
    Fault.NO_SUCH_NODES: "Requested node configuration is not available",
    Fault.ARRAY_TOO_LARGE: _BAD_ARRAY,
}
_MINUTES = re.compile(r"(?:(\d{1,5})-(\d{1,5})(?::(\d{1,5}))?(?::(\d{1,5}))?|(?:(?:(\d{1,5}):)?(\d{1,9}):)?(\d{1,9}))")


def sbatch(call: Call) -> Answer:
    try:
        options = parse_options(call.arguments, _OPTIONS, getopt=True)
        directives = parse_options(directive_words(call.stdin, "#SBATCH"), _OPTIONS, getopt=True)
    except OptionError as error:
        raise RefusalError(f"sbatch: unrecognized option '{error.option}'", 255) from None
    if directives.operands:
        raise RefusalError(f"sbatch: error: Invalid directive found in batch script: {directives.operands[0]}", 255)
    if not call.stdin.startswith(b"#!"):
        raise RefusalError("sbatch: error: This does not look like a batch script.  The first")
    options = options.over(directives)
    try:
        request = _request(call, options)
        for fault in call.site.faults(request):
            if fault in _REFUSALS:
                raise RejectionError(_REFUSALS[fault])
        policy.check_qos(options.get("--qos") or "normal", request)
    except RejectionError as error:
        lead = "allocation failure" if "--test-only" in options else "sbatch: error: Batch job submission failed"
        raise RefusalError(f"{lead}: {error}") from None
    if "--test-only" in options:
        start = words.moment(call, max(request.start_after or 0, call.now), "")
        place = f"using {request.cpus} processors on nodes {next(iter(call.site.nodes))} in partition {request.queue}"
        return Answer(stderr=f"sbatch: Job {call.batch.next_number} to start at {start} {place}\n")
    number = call.batch.submit(request).number
    return Answer(f"{number}\n" if "--parsable" in options else f"Submitted batch job {number}\n")


def time_limit(text: str) -> int | None:
    """Seconds, rounded up to a minute, from `MIN`, `MIN:SEC`, `H:MIN:SEC` or `DAYS-H[:MIN[:SEC]]`. 0 is no limit."""
    match = _MINUTES.fullmatch(text)
    if match is None:
        raise RefusalError("sbatch: error: Invalid --time specification", 255)
    days, hours, minutes, seconds, plain_hours, plain_minutes, last = (int(each or 0) for each in match.groups())
    total = (days * 24 + hours + plain_hours) * 3600 + (minutes + plain_minutes) * 60 + seconds
    return round_up(total + (last if ":" in text else last * 60), 60) * 60 or None


def _request(call: Call, options: Options) -> Request:
    site = call.site
    queue = options.get("--partition") or site.default_queue.name
    most_time = site.queues[queue].max_time if queue in site.queues else None
    if options.get("--reservation") in policy.reservations(call.batch):
        raise RejectionError("Access denied to requested reservation")
    if "--reservation" in options:
        raise RejectionError("Requested reservation is invalid")
    nodes = _count(options, "--nodes")
    tasks = max(_count(options, "--ntasks-per-node"), round_up(_count(options, "--ntasks"), nodes))
    cpus = tasks * _count(options, "--cpus-per-task")
    work_dir = posixpath.join(call.cwd, options.get("--chdir") or "").rstrip("/") or "/"
    stdout, stderr = (path and posixpath.join(work_dir, path) for path in map(options.get, ("--output", "--error")))
    spans, _, throttle = (options.get("--array") or "").partition("%")
    choices = [name for name, _ in options.given if name in ("--requeue", "--no-requeue")]
    return Request(
        name=options.get("--job-name") or "sbatch",
        owner=site.user,
        queue=queue,
        work_dir=work_dir,
        account=options.get("--account") or site.accounts[0],
        comment=options.get("--comment"),
        script=call.stdin,
        stdout=stdout,
        stderr=stderr,
        time_limit=time_limit(limit) if (limit := options.get("--time")) else most_time,
        node_count=nodes,
        cpus_per_node=cpus,
        gpus_per_node=_gpus(call.batch, options),
        memory_per_node=_memory(options, cpus),
        hold="--hold" in options,
        rerunnable=choices[-1:] != ["--no-requeue"],
        start_after=_begin(options.get("--begin")),
        indices=_indices(spans) if spans else None,
        max_running=int(throttle) if throttle.isdecimal() else None,
        dependencies=_dependencies(options.get("--dependency")),
        cancel_if_never_met=options.get("--kill-on-invalid-dep") == "yes",
        own={
            "qos": options.get("--qos") or "normal",
            "tasks_per_node": tasks,
            "constraint": options.get("--constraint"),
            "submitted_in": call.cwd,
            "submit_line": " ".join(["sbatch", *call.arguments]),
        },
    )


def _count(options: Options, name: str) -> int:
    text = options.get(name) or "1"
    if not re.fullmatch(r"[1-9]\d{0,9}", text):
        raise RefusalError(f'sbatch: error: Invalid numeric value "{text}" for {name}.', 255)
    return int(text)


def _memory(options: Options, cpus: int) -> int | None:
    whole, each = options.get("--mem"), options.get("--mem-per-cpu")
    if whole and each:
        raise RefusalError("sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
    amount = parse_size(whole or each or "0", MIB)
    if amount is None:
        raise RefusalError("sbatch: error: Invalid --mem specification", 255)
    return amount * (cpus if each else 1) or None


def _gpus(batch: BatchQueue, options: Options) -> int:
    counted = options.get("--gpus-per-node") or options.get("--gpus")
    gres = options.get("--gres") or (counted and f"gpu:{counted}")
    if not gres:
        return 0
    match = re.fullmatch(r"gpu(?::([a-z]\w*))?(?::(\d{1,9}))?", gres)
    if match is None:
        raise RefusalError("sbatch: error: Invalid generic resource (gres) specification")
    if match[1] and all(node.gpu_type != match[1] for node in batch.site.nodes.values()):
        raise RejectionError(_REFUSALS[Fault.NO_SUCH_NODES])
    return int(match[2] or 1)


def _begin(text: str | None) -> float | None:
    if text in (None, "now"):
        return None
    if match := re.fullmatch(r"uts(\d{7,12})", text or ""):
        return float(match[1])
    raise RefusalError("sbatch: error: Invalid --begin specification", 255)


def _indices(spans: str) -> Sequence[int]:
    indices: set[int] = set()
    for span in map(read_span, spans.split(",")):
        if span is None or span.stop - 1 > MAX_ARRAY_TASKS:
            raise RejectionError(_BAD_ARRAY)
        indices.update(span)
    return sorted(indices)


def _dependencies(text: str | None) -> tuple[Dependency, ...]:
    conditions = {word: condition for condition, word in AFTER_WORDS.items()}
    found = []
    for word, *job_ids in (entry.split(":") for entry in (text.split(",") if text else ())):
        for job_id in job_ids or [""]:
            match = re.fullmatch(r"(\d{1,10})(?:_(\d{1,9}))?", job_id)
            if match is None or word not in conditions:
                raise RejectionError("Job dependency problem")
            found.append(Dependency(int(match[1]), conditions[word], int(match[2]) if match[2] else None))
    return tuple(found)
