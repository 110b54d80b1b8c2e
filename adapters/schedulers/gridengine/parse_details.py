"""Reads `qstat -xml -j`.

With ids, it alone has a job's account, folder and paths, and a running job's submit time. With none, it has the
messages of the scheduler's last run, which say why jobs wait.
"""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec import Struct

from adapters.model.command import Reply
from adapters.model.indices import Indices
from adapters.model.job import Reason, ReasonCode
from adapters.model.native import SEPARATOR, Record
from adapters.model.problem import ProblemError
from adapters.schedulers.common import xml
from adapters.schedulers.common.layouts import Entries, Flat, Keys, picking, taking
from adapters.schedulers.common.reasons import reason
from adapters.schedulers.common.units import parse_indices, shared
from adapters.schedulers.gridengine.errors import is_unavailable, unavailable
from adapters.schedulers.gridengine.parse_queue import MISWRITTEN_LESS_THAN, legible_number
from adapters.schedulers.gridengine.paths import output_patterns, working_folder
from adapters.schedulers.gridengine.values import parse_count, parse_float, parse_time

MARKER = "hpcql_marker"

_JOB_START = b"<JB_job_number>"
_JOBS_END = b"</djob_info>"
_PERCENT = ord("%")
_WRAPPER_END = re.compile(rb"</element>\s*(?:<element>\s*)?\Z")
_FIELD_TAG = re.compile(r"[A-Z]+_")
_HOME, _HOST = "__SGE_PREFIX__O_HOME", "__SGE_PREFIX__O_HOST"
_TASKS = "JB_ja_tasks"
_USAGE = f"{_TASKS}.JAT_scaled_usage_list"
_NEXT_TASK = f"{_TASKS} next"
"""A key of our own, which stands before each task's entries."""
_BINARY_TYPE, _ARRAY_TYPE = 0x40, 0x80
# CE_consumable: JOB, and the HOST of Univa and Open Cluster Scheduler. Other requests count once for each slot.
_PER_JOB, _PER_HOST = "2", "3"
# Open Cluster Scheduler 9 has the second.
_OLD_REQUESTS, _SCOPED_REQUESTS = "JB_hard_resource_list", "JB_request_set_list.JRS_hard_resource_list"

# The scheduler gives a job a message for each queue that it tried. The earlier in this table, the more one says.
_CAUSES = tuple(
    (re.compile(words, re.IGNORECASE), code)
    for words, code in (
        (r"user limitations|exceeds? limit|exceeding limit|dynamical limit|max_aj_instances", ReasonCode.LIMIT),
        (r"reservation is in error", ReasonCode.RESERVATION),
        (r"resource requirements|resources requested|slots|load alarm|overloaded|is full", ReasonCode.RESOURCES),
        (r"calendar|is disabled|is suspended", ReasonCode.QUEUE_UNAVAILABLE),
        (r"temporarily not available|host cleanup", ReasonCode.NODES_UNAVAILABLE),
        (r"advance reservation", ReasonCode.RESERVATION),
        (r"^(?!.*hard queue list)", ReasonCode.OTHER),
        (r"", ReasonCode.OTHER),
    )
)
# The job's own state says these, and is newer.
_SAID_BY_STATE = re.compile(r"error state$|hold state|job dependencies|execution time not reached")
_DROPPED = re.compile(r'queue instance "([^@"]+)')
# If this is all that is said of a job, every host of the queue that it asked for was dropped beforehand.
_ONLY_OTHER_QUEUES = "not contained in its hard queue list"
_ALL_DROPPED = "All queues dropped"


class Task(Struct, frozen=True, gc=False):
    """What is known of a task once it has been started. A plain job has the task 1."""

    record: Record
    started_at: float | None
    peak_memory_bytes: int | None
    error: str | None


class Details(Struct, frozen=True, gc=False):
    record: Record | None = None
    owner: str | None = None
    account: str | None = None
    submitted_at: float | None = None
    start_after: float | None = None
    submit_host: str | None = None
    work_dir: str | None = None
    stdout_pattern: str | None = None
    stderr_pattern: str | None = None
    array_indices: Indices | None = None
    array_max_running: int | None = None
    per_job_resources: tuple[str, ...] = ()
    per_host_resources: tuple[str, ...] = ()
    is_binary: bool = False
    """Submitted with `-b y`."""
    command: str | None = None
    marker: str | None = None
    tasks: dict[int, Task] | None = None


class DetailsReader:
    """`feed` it stdout, then call `finish`, for each command.

    Jobs are cut apart at their first tag, since what wraps them differs by version and nests in itself.
    """

    def __init__(self, wanted: Container[str] | None = None) -> None:
        self.details: dict[str, Details] = {}
        self.is_complete = True
        """False if a job may be missing that the scheduler has."""
        self._wanted = wanted
        self._pending = bytearray()
        self._head = b""
        self._ended = False

    def feed(self, data: bytes) -> None:
        self._head += data[: 1024 - len(self._head)]
        if self._ended:
            return
        searched = max(len(self._pending) - len(_JOB_START), 0)
        self._pending += data
        last = self._pending.rfind(_JOB_START, searched)
        end = self._pending.find(_JOBS_END, max(last, searched))
        self._ended = end >= 0
        end = end if self._ended else last
        if end > 0:
            for text in bytes(self._pending[:end]).split(_JOB_START)[1:]:
                self._take(_JOB_START + text)
            del self._pending[:end]

    def finish(self, reply: Reply) -> "DetailsReader":
        answered = self._ended or b"<unknown_jobs" in self._head
        if not answered and is_unavailable(reply.error_text + self._head.decode(errors="replace")):
            raise ProblemError(unavailable("qstat", reply))
        self.is_complete &= answered
        self._pending, self._head, self._ended = bytearray(), b"", False
        return self

    def _take(self, text: bytes) -> None:
        number = legible_number(text)
        if number is not None and self._wanted is not None and number not in self._wanted:
            return
        if _PERCENT in text:
            text = text.replace(MISWRITTEN_LESS_THAN.encode(), b"&lt;")
        if number is not None and (flat := _LAYOUTS.match(text) or _LAYOUTS.parse(text)):
            self.details[number] = _details(flat)
        else:
            self.is_complete = False


def _entries(text: bytes) -> Entries | None:
    """The job's own entries, and then those of each task."""
    if wrapper := _WRAPPER_END.search(text, max(len(text) - 128, 0)):
        text = text[: wrapper.start()]
    entries: Entries = []
    of_tasks: Entries = []
    for element in xml.parse_if_possible(text):
        if element.tag != _TASKS:
            _flatten(element, str(element.tag), entries)
            continue
        for task in [element] if element.find("JAT_task_number") is not None else element:
            of_tasks += _flatten(task, _TASKS, [(_NEXT_TASK, "")])
    return entries + of_tasks or None


_LAYOUTS = xml.XmlLayouts(_entries)


def _flatten(element: xml.Element, key: str, entries: Entries) -> Entries:
    """As `xml.flatten`, less the wrappers of list items (`element`, `ulong_sublist`), which differ by version."""
    if not len(element):
        entries.append((key, element.text or ""))
    for child in element:
        tag = str(child.tag)
        if not len(child):
            entries.append((f"{key}.{tag}", child.text or ""))
        else:
            _flatten(child, f"{key}.{tag}" if _FIELD_TAG.match(tag) else key, entries)
    return entries


class _Named:
    """A list of items, each a name and then a value. An item may lack its value, and is then left out."""

    def __init__(self, keys: Keys, name_key: str, value_key: str) -> None:
        names, values, name_at = [], [], None
        for at, key in enumerate(keys):
            if key == name_key:
                name_at = at
            elif key == value_key and name_at is not None:
                names.append(name_at)
                values.append(at)
        self.names, self._values = taking(names), taking(values)
        self.is_present = bool(names)

    def of(self, values: Sequence[str]) -> dict[str, str]:
        return dict(zip(self.names(values), self._values(values)))  # noqa: B905


class _Path:
    """The list of `-o` or `-e`."""

    def __init__(self, keys: Keys, tag: str) -> None:
        self._paths, self._hosts = (
            [at for at, key in enumerate(keys) if key.startswith(f"{tag}.") and key.endswith(part)]
            for part in (".PN_path", ".PN_host")
        )

    def of(self, values: Sequence[str]) -> str | None:
        """The path for hosts that have none of their own; empty where each path is for one host."""
        if not self._hosts or not self._paths:
            return values[self._paths[0]] if self._paths else None
        return next((values[at] for at, host in zip(self._paths, self._hosts, strict=False) if not values[host]), "")


class _JobPlaces:
    """Where the values are in jobs that have these keys."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        """One tuple for all such jobs."""
        wanted = ("JB_owner", "JB_account", "JB_submission_time", "JB_execution_time", "JB_cwd", "JB_merge_stderr")
        self.own = picking(keys, (*wanted, "JB_type", "JB_is_array", "JB_ja_task_concurrency", "JB_script_file"))
        self.range = picking(keys, [f"JB_ja_structure.RN_{part}" for part in ("min", "max", "step")])
        self.variables = _Named(keys, "JB_env_list.VA_variable", "JB_env_list.VA_value")
        self.context = _Named(keys, "JB_context.VA_variable", "JB_context.VA_value")
        requests = _SCOPED_REQUESTS if f"{_SCOPED_REQUESTS}.CE_name" in keys else _OLD_REQUESTS
        self.counted = _Named(keys, f"{requests}.CE_name", f"{requests}.CE_consumable")
        self.stdout, self.stderr = _Path(keys, "JB_stdout_path_list"), _Path(keys, "JB_stderr_path_list")


class _TaskPlaces:
    """Where the values are in tasks that have these keys."""

    def __init__(self, keys: Keys) -> None:
        wanted = ("JAT_task_number", "JAT_start_time", "JAT_message_list.QIM_message")
        self.own = picking(keys, [f"{_TASKS}.{key}" for key in wanted])
        self.usage = _Named(keys, f"{_USAGE}.UA_name", f"{_USAGE}.UA_value")


_job_places, _task_places = lru_cache(maxsize=1024)(_JobPlaces), lru_cache(maxsize=1024)(_TaskPlaces)


def _details(flat: Flat) -> Details:
    keys, values = flat
    tasks = None
    if keys[-1].startswith(_TASKS) and _NEXT_TASK in keys:
        end = keys.index(_NEXT_TASK)
        keys, values, tasks = keys[:end], values[:end], _tasks(keys, values, end)
    places, padded = _job_places(keys), (*values, None)
    owner, account, submitted, start_after, cwd, merged, flags, array_flag, most_running, script = places.own(padded)
    variables = places.variables.of(values)
    home = variables.get(_HOME)
    work_dir = working_folder(cwd, home)
    job_type = parse_count(flags) or 0
    is_array, is_binary = array_flag == "true" or bool(job_type & _ARRAY_TYPE), bool(job_type & _BINARY_TYPE)
    stdout, stderr = output_patterns(
        places.stdout.of(values),
        places.stderr.of(values),
        work_dir=work_dir,
        home=home,
        merged=merged == "true",
        is_array=is_array,
    )
    per_job: Keys = ()
    per_host: Keys = ()
    if places.counted.is_present:
        counted = places.counted.of(values).items()
        per_job = tuple([name for name, kind in counted if kind == _PER_JOB])
        per_host = tuple([name for name, kind in counted if kind == _PER_HOST])
    if places.context.is_present:
        record, marker = _with_context(keys, values, places.context.of(values))
    else:
        record, marker = Record("gridengine", places.keys, SEPARATOR.join(values)), ""
    return Details(
        record=record,
        owner=shared(owner),
        account=shared(account),
        submitted_at=parse_time(submitted),
        start_after=parse_time(start_after),
        submit_host=shared(variables.get(_HOST)),
        work_dir=shared(work_dir),
        stdout_pattern=shared(stdout),
        stderr_pattern=shared(stderr),
        array_indices=parse_indices("{}-{}:{}".format(*places.range(padded))) if is_array else None,
        array_max_running=parse_count(most_running) or None,
        per_job_resources=per_job,
        per_host_resources=per_host,
        is_binary=is_binary,
        command=script if is_binary else None,
        marker=marker,
        tasks=tasks or None,
    )


def _with_context(keys: Keys, values: Sequence[str], context: dict[str, str]) -> tuple[Record, str]:
    """The record, with the context by name too and without our marker; and that marker."""
    entries = list(zip(keys, values, strict=True))
    if marker := context.pop(MARKER, ""):
        entries = [each for each in entries if not (each[1] in (MARKER, marker) and each[0].startswith("JB_context."))]
    return Record.of("gridengine", entries + [(f"JB_context.{name}", value) for name, value in context.items()]), marker


def _tasks(keys: Keys, values: Sequence[str], at: int) -> dict[int, Task]:
    """`at` is where the first one begins."""
    tasks, ended_keys = {}, (*keys, _NEXT_TASK)
    while at < len(keys):
        start, at = at + 1, ended_keys.index(_NEXT_TASK, at + 1)
        own_keys, own_values = keys[start:at], values[start:at]
        places = _task_places(own_keys)
        number, started, error = places.own((*own_values, None))
        if (index := parse_count(number)) is not None:
            usage = places.usage.of(own_values)
            packed = SEPARATOR.join((*own_values, *usage.values()))
            record = Record("gridengine", _keys_with_usage(own_keys, tuple(usage)), packed)
            tasks[index] = Task(record, parse_time(started), int(parse_float(usage.get("maxvmem")) or 0) or None, error)
    return tasks


@lru_cache(maxsize=1024)
def _keys_with_usage(keys: Keys, names: Keys) -> Keys:
    return (*keys, *(f"{_USAGE}.{name}" for name in names))


@dataclass(frozen=True)
class Messages:
    by_job: dict[str, Reason] = field(default_factory=dict)
    by_queue: dict[str, Reason] = field(default_factory=dict)
    """Why some of a queue's hosts were left out of the run. The most telling comes first."""
    all_dropped: bool = False
    is_switched_off: bool = False

    def why(self, number: str, queues: Iterable[str]) -> Reason | None:
        own = self.by_job.get(number)
        if own is None and not self.all_dropped:
            return None
        of_queue = next((self.by_queue[name] for name in queues if name in self.by_queue), None)
        if own is None:
            return of_queue or next(iter(self.by_queue.values()), None)
        if _ONLY_OTHER_QUEUES in (own.native_text or ""):
            return of_queue or own
        return own


def read_messages(reply: Reply) -> Messages:
    """A reply that cannot be read leaves the reasons null, as on a site that does not collect them."""
    roots = xml.parse_if_possible(reply.stdout)
    general: list[str] = []
    about_jobs: list[tuple[str, xml.Element]] = []
    for message in (each for root in roots for each in root.iter("MES_message")):
        jobs = next(message.itersiblings("MES_job_number_list", preceding=True), None)
        if jobs is None or not len(jobs):
            general.append(message.text or "")
        elif not _SAID_BY_STATE.search(message.text or ""):
            about_jobs.append((message.text or "", jobs))
    by_job: dict[str, Reason] = {}
    for text, jobs in sorted(about_jobs, key=lambda each: _rank(each[0])):
        why = _reason(text)
        for number in jobs.iter("ULNG_value"):
            by_job.setdefault(number.text or "", why)
    by_queue: dict[str, Reason] = {}
    for text in sorted(general, key=_rank):
        if match := _DROPPED.match(text):
            by_queue.setdefault(match[1], _reason(text))
    return Messages(
        by_job,
        by_queue,
        any(text.startswith(_ALL_DROPPED) for text in general),
        any("information is turned off" in text for text in general),
    )


def _rank(text: str) -> int:
    return next(at for at, (words, _) in enumerate(_CAUSES) if words.search(text))


def _reason(text: str) -> Reason:
    return reason(_CAUSES[_rank(text)][1], text.strip())
