"""The part of a job's row that both schedulers give under the same names."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from adapters.model.job import WAITING, Job, JobState, Reason, ReasonCode
from adapters.model.native import SEPARATOR, Record
from adapters.schedulers.common.layouts import Flat, Keys, picking, taking
from adapters.schedulers.common.reasons import reason
from adapters.schedulers.common.units import shared
from adapters.schedulers.pbsfamily import ids, values

Attributes = Mapping[str, str]

_OWN = ("Job_Id", "Job_Name", "Job_Owner", "ctime", "Output_Path", "Error_Path", "Variable_List", "init_work_dir")
# These differ between jobs that wait alike. `describe` is not given them for a waiting job.
_NOT_SHARED = frozenset(_OWN) | {
    *("mtime", "qtime", "etime", "eligible_time", "queue_rank", "euser", "egroup", "hashname", "Mail_Users"),
    *("Submit_arguments", "submit_args", "array_index", "job_array_id"),
}
_SIGNAL_OFFSET = 256
_MARKER_START = "PBS_O_MAIL=/dev/null/hpcql-"
_MARKER = re.compile(_MARKER_START + "([0-9a-f]{32})")
# In Torque, `12[][3]` is any three elements of the array.
_COUNT = re.compile(r"\[\]\[\d+\]")

# The first that matches wins. The words are those of both schedulers' own pbs_sched.
_COMMENT_WORDS = (
    (ReasonCode.LICENSES, ("license",)),
    (ReasonCode.QUEUE_UNAVAILABLE, ("queue not started", "not an execution queue", "configured to be ignored")),
    (ReasonCode.QUEUE_UNAVAILABLE, ("primetime", "will cross into")),
    (ReasonCode.LIMIT, ("limit", "would exceed", "token usage", "mission share")),
    (ReasonCode.PRIORITY, ("top job", "strict", "starving", "backfill job", "fairshare", "job_sort_formula")),
    (ReasonCode.RESERVATION, ("reservation", "dedicated time")),
    (ReasonCode.RESOURCES, ("state: job-", "state: resv-", "state: busy")),
    (ReasonCode.NODES_UNAVAILABLE, ("ineligible state", "nodes not available")),
    (ReasonCode.RESOURCES, ("insufficient", "not enough", "no available", "too few", "too loaded", "in use")),
    (ReasonCode.RESOURCES, ("can't fit", "won't fit", "preempt enough", "temporarily unavailable")),
    (ReasonCode.ERROR, ("error",)),
)


class _Places:
    """Where the values are in records that have these keys."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        """One tuple for all such records."""
        # Of a key that is repeated, the first counts: the scheduler writes a job's owner before any user's text.
        self.own = picking(keys, (*_OWN, "job_state", "Join_Path"), first=True)
        self.shared = taking([at for at, key in enumerate(keys) if key not in _NOT_SHARED])
        self.shared_keys = self.shared(keys)


_places = lru_cache(maxsize=1024)(_Places)


class RowReader:
    """Makes a job of a record. Jobs that wait alike are described once, and copied."""

    def __init__(self, kind: str, states: Mapping[str, JobState], describe: Callable[[Job, Attributes], None]) -> None:
        """`describe` adds what the two schedulers write differently."""
        self._kind, self._states, self._describe = kind, states, describe
        self._waiting_letters = {letter for letter, state in states.items() if state in WAITING}
        self._waiting = lru_cache(maxsize=4096)(self._waiting_job)

    def read(self, flat: Flat) -> Job | None:
        """None for a record with no id or no state."""
        keys, texts = flat
        places = _places(keys)
        native_id, name, owner, created, stdout, stderr, variables, folder, letter, joined = places.own((*texts, None))
        job_id = ids.split(native_id or "")
        if job_id is None or not letter:
            return None
        array_id = shared(job_id.array_id) if job_id.in_array else None
        if letter in self._waiting_letters and array_id != native_id:
            job = replace(self._waiting(places, SEPARATOR.join(places.shared(texts))))
            job.native_id, job.array_id, job.array_index = native_id, array_id, job_id.task
        else:
            job = self._job(keys, texts, native_id, array_id, job_id.task)
        job.number, job.name = job_id.number, name or None
        # Only a job's owner and the managers are shown its variables.
        if variables is not None:
            marker = _MARKER.search(variables) if _MARKER_START in variables else None
            job.marker, folder = marker[1] if marker else "", folder or values.submit_folder(variables)
        job.owner = _user(owner)
        job.submitted_at = values.moment(created)
        job.work_dir = intern(folder) if folder else None
        job.stdout_pattern = values.path(stderr if joined == "eo" else stdout)
        job.stderr_pattern = values.path(stdout if joined == "oe" else stderr)
        job.record = Record(self._kind, places.keys, SEPARATOR.join(texts))
        return job

    def _waiting_job(self, places: _Places, packed: str) -> Job:
        return self._job(places.shared_keys, packed.split(SEPARATOR), "", None, None)

    def _job(
        self, keys: Sequence[str], texts: Sequence[str], native_id: str, array_id: str | None, index: int | None
    ) -> Job:
        # Reversed, so that the first of a repeated key counts here too.
        attributes = dict(zip(keys[::-1], texts[::-1], strict=True))
        get = attributes.get
        letter, walltime = attributes["job_state"], get("Resource_List.walltime")
        job = Job(
            number="",
            native_id=native_id,
            state=self._states.get(letter) or JobState.UNKNOWN,
            native_state=letter,
            account=shared(get("Account_Name")),
            queue=shared(get("queue")),
            time_limit_seconds=values.short_duration(walltime),
            time_unlimited=walltime is None,
            memory_bytes=values.size(get("Resource_List.mem")),
            node_count=values.integer(get("Resource_List.nodect")),
            node_names=(),
            array_id=array_id,
            array_index=index,
        )
        self._describe(job, attributes)
        return job


@lru_cache(maxsize=4096)
def _user(owner: str | None) -> str | None:
    """From `user@host`. A user's name may have an @ of its own."""
    return shared(owner and owner.rsplit("@", 1)[0])


def add_usage(job: Job, attributes: Attributes) -> None:
    job.elapsed_seconds = values.short_duration(attributes.get("resources_used.walltime"))
    job.cpu_seconds = values.duration(attributes.get("resources_used.cput"))
    # A job that ends before its first sample reports 0kb.
    job.peak_memory_bytes = values.size(attributes.get("resources_used.mem")) or None


def add_exit(job: Job, status: int | None) -> None:
    """A negative status is the scheduler's own code, and one above 256 is the signal that ended the job's shell."""
    if status is not None and status > _SIGNAL_OFFSET:
        job.exit_signal = status - _SIGNAL_OFFSET
    elif status is not None and 0 <= status < _SIGNAL_OFFSET:
        job.exit_code = status


def awaited(depend: str | None) -> list[tuple[str, str]]:
    """The condition and the id of each job in `afterok:1.s@s:2.s@s,beforeok:3.s@s` that this one waits for."""
    found = []
    for clause in depend.split(",") if depend else ():
        condition, *others = clause.split(":")
        if condition.startswith("after"):
            named = (_COUNT.sub("[]", each.partition("@")[0]) for each in others)
            found += [(condition, each) for each in named if ids.split(each)]
    return found


def add_dependencies(job: Job, attributes: Attributes) -> None:
    depend = attributes.get("depend")
    job.depends_on = tuple(dict.fromkeys(each for _, each in awaited(depend))) if depend else ()


@lru_cache(maxsize=4096)
def queued_reason(comment: str | None) -> Reason | None:
    """Other comments are left over from an earlier state."""
    if comment is None or not comment.startswith(("Not Running", "Can Never Run")):
        return None
    lowered = comment.lower()
    code = next((code for code, words in _COMMENT_WORDS if any(word in lowered for word in words)), ReasonCode.OTHER)
    return reason(code, comment)


def hold_reason(code: ReasonCode, holds: str, explanation: str | None = None) -> Reason:
    return reason(code, f"Hold_Types = {holds}" if holds else None, explanation)


def is_hold_text(text: str) -> bool:
    """Whether it is the native text that `hold_reason` makes: no more than the letters of holds."""
    letters = text.removeprefix("Hold_Types = ")
    return letters != text and set(letters) <= set("uospaln")


def held_reason(holds: str) -> Reason:
    by_site = None if "u" in holds or not holds else "The site has held it, and only the site can release it."
    return hold_reason(ReasonCode.HELD, holds, by_site)
