"""Reads `qstat -fw` as it arrives."""

import re

from msgspec import structs

from adapters.model.indices import Indices
from adapters.model.job import WAITING, Job, JobState, Listing, ReasonCode
from adapters.model.problem import unreadable
from adapters.schedulers.common.layouts import Entries, Layouts
from adapters.schedulers.common.reasons import reason
from adapters.schedulers.pbs.jobs import read_job
from adapters.schedulers.pbsfamily import ids, values
from adapters.schedulers.pbsfamily.parse_blocks import read_entries

HEADING = b"Job Id: "
# No value can hold an empty line: -w writes a newline as \n.
_BOUNDARY = b"\n\n" + HEADING
_BYTES_AT_ONCE = 1 << 16
# The qstat of OpenPBS 23.06 writes each byte above 127 as ^ and that byte plus 64, which can be a newline.
_GARBLED_CHARACTER = re.compile(rb"\^[\x02-\x34](?:\^[\xc0-\xff]){1,3}")


def _entries(block: bytes) -> Entries:
    """From what follows the heading."""
    native_id, _, body = block.decode(errors="replace").partition("\n")
    return [("Job_Id", native_id), *read_entries(body)]


_LAYOUTS = Layouts(_entries, r"(?:\A|\n +\S+ = )(.*)", ("\n",), b"\n", b"\0")


class JobReader:
    """Gathers the rows of one or more commands. `feed` is a command's Stream, and `end_reply` follows each."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._jobs: dict[str, Job] = {}
        self._arrays: dict[str, tuple[Job, Indices]] = {}
        self._unreadable: list[str | None] = []

    def feed(self, data: bytes) -> None:
        for at in range(0, len(data), _BYTES_AT_ONCE):
            searched = max(len(self._pending) - len(_BOUNDARY), 0)
            self._pending += data[at : at + _BYTES_AT_ONCE]
            last = self._pending.rfind(_BOUNDARY, searched)
            if last >= 0:
                self._read(bytes(self._pending[:last]))
                del self._pending[: last + 2]

    def end_reply(self) -> None:
        rest, self._pending = bytes(self._pending), bytearray()
        if not rest.strip():
            return
        if HEADING not in rest:
            raise unreadable("The output of qstat -fw is not a list of jobs. Run it by hand to see what it prints.")
        if rest.endswith(b"\n\n"):
            self._read(rest.rstrip(b"\n"))
        else:
            self._reject(rest.partition(HEADING)[2].partition(b"\n")[0].decode(errors="replace"))

    def started_subjobs(self) -> list[str]:
        """Operands such as `12[1-40]`, for the subjobs that the arrays read so far do not count as waiting."""
        return [
            f"{parent.number}[{first}{f'-{last}' * (last > first)}{f':{step}' * (last > first and step > 1)}]"
            for parent, waiting in self._arrays.values()
            for first, last, step in ((parent.array_indices or Indices()) - waiting).spans
        ]

    def listing(self) -> Listing:
        jobs = list(self._jobs.values())
        listed: dict[str, list[int]] = {}
        for job in jobs:
            if job.array_id is not None and job.array_index is not None:
                listed.setdefault(job.array_id, []).append(job.array_index)
        for array_id, (parent, waiting) in self._arrays.items():
            if waiting := waiting - Indices.of(listed.get(array_id, ())):
                jobs.append(_waiting_range(parent, waiting, self._running(array_id, listed.get(array_id, []))))
        return Listing(list(map(self._under_its_parent, jobs)) if self._arrays else jobs, self._unreadable)

    def _running(self, array_id: str, indices: list[int]) -> int:
        template = ids.task_template(array_id)
        tasks = (self._jobs.get(template.format(index)) for index in indices)
        return sum(task is not None and task.state is JobState.RUNNING for task in tasks)

    def _under_its_parent(self, job: Job) -> Job:
        """A waiting subjob says Q whatever its parent waits for."""
        if job.array_index is None or job.native_state != "Q" or job.array_id not in self._arrays:
            return job
        parent = self._arrays[job.array_id][0]
        if parent.state not in WAITING:
            return job
        return structs.replace(job, state=parent.state, reason=parent.reason, depends_on=parent.depends_on)

    def _read(self, data: bytes) -> None:
        try:
            data.decode()
        except UnicodeDecodeError:
            data = _GARBLED_CHARACTER.sub(_restored, data)
        first, *blocks = data.split(_BOUNDARY)
        # A site's own qstat may print a notice first.
        _, heading, first = (b"\n" + first).partition(b"\n" + HEADING)
        for block in [first, *blocks] if heading else blocks:
            flat = _LAYOUTS.match(block) or _LAYOUTS.parse(block)
            job = read_job(flat) if flat else None
            if job is None:
                self._reject(block.partition(b"\n")[0].decode(errors="replace"))
            elif job.array_id is None:
                self._jobs[job.native_id] = job
            else:
                self._take_from_array(job)

    def _take_from_array(self, job: Job) -> None:
        if job.is_parent and job.record is not None:
            waiting = values.indices(job.record.get("array_indices_remaining"))
            self._arrays[job.native_id] = (job, waiting if waiting and job.outcome is None else Indices())
        elif job.native_state == "Q" and job.array_index is not None and job.array_id in self._arrays:
            # With -t, qstat makes up a copy of the parent for each waiting subjob. The range stands for those.
            is_copy = job.record is not None and "array_index" not in job.record.keys
            if is_copy and job.array_index in self._arrays[job.array_id][1]:
                return
        self._jobs[job.native_id] = job

    def _reject(self, native_id: str) -> None:
        job_id = ids.split(native_id)
        self._unreadable.append(job_id.number if job_id else None)


def _waiting_range(parent: Job, waiting: Indices, running: int) -> Job:
    row = structs.replace(parent, native_id=ids.task_template(parent.native_id), array_indices=waiting)
    if parent.state in WAITING:
        return row
    at_limit = parent.array_max_running is not None and running >= parent.array_max_running
    why = reason(ReasonCode.LIMIT, None, "As many tasks are running as the array allows.") if at_limit else None
    return structs.replace(row, state=JobState.QUEUED, native_state="Q", reason=why, started_at=None, depends_on=())


def _restored(match: re.Match[bytes]) -> bytes:
    return bytes((byte - 64) % 256 for byte in match[0][1::2])
