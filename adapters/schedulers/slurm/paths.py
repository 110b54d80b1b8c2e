"""Output paths. squeue leaves their placeholders in, and scontrol fills in only some."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from adapters.model.job import Job
from adapters.schedulers.slurm.client import Release

DEFAULT_OUTPUT = "slurm-%j.out"
DEFAULT_TASK_OUTPUT = "slurm-%A_%a.out"
REWRITTEN_IN = (25, 11)
"""From this release on, `%N` is Slurm's name for the node. Before, it is the machine's own."""

_PLACEHOLDER = re.compile(r"%%|%(\d{0,9})([A-Za-z])", re.ASCII)
_LATER_LETTERS = {"b": (24, 11), "r": REWRITTEN_IN, "S": REWRITTEN_IN}
_WIDEST = 10
# What slurmstepd writes for `%a` in a job that is no task.
_NO_INDEX = 4294967294


def set_patterns(job: Job, stdout: str, stderr: str, work_dir: str, raw_id: str) -> None:
    default = DEFAULT_OUTPUT if job.array_id is None else DEFAULT_TASK_OUTPUT
    # squeue makes a path up for a job with none. Before 24.05 it is wrong for a task, and its folder is no pattern.
    is_made_up = stdout in (f"{work_dir}/slurm-{raw_id}.out", f"{work_dir}/{default}", "", "(null)")
    job.stdout_pattern = default if is_made_up else stdout
    job.stderr_pattern = job.stdout_pattern if stderr == stdout or not stderr or stderr == "(null)" else stderr


def literal_backslashes(path: str) -> str:
    return path.replace("\\", "\\\\")


@dataclass(frozen=True, slots=True)
class Placeholders:
    """Fills them in as one cluster's Slurm does."""

    release: Release = ()
    host_names: Mapping[str, str] = field(default_factory=dict)
    """What `%N` stands for, on the nodes where that is not the node's name."""

    def expand(self, pattern: str, job: Job) -> str | None:
        if "\\" in pattern:
            # A backslash anywhere turns all placeholders off, and is itself removed. Two used to leave one.
            path = re.sub(r"\\(\\?)", "" if self.release >= REWRITTEN_IN else r"\1", pattern)
        else:
            try:
                path = _PLACEHOLDER.sub(lambda match: self._filled(match, job), pattern)
            except LookupError:
                return None
        if path.startswith("/"):
            return path
        return posixpath.join(job.work_dir, path) if job.work_dir else None

    def _filled(self, match: re.Match[str], job: Job) -> str:
        if match[0] == "%%":
            return "%"
        width, letter = match.groups()
        values = self._values(job)
        if letter not in values or self.release < _LATER_LETTERS.get(letter, ()):
            # Of an unknown placeholder with a width, slurmstepd used to keep only the last digit and the letter.
            return match[0][-2:] if width and self.release < REWRITTEN_IN else match[0]
        if (value := values[letter]) is None:
            raise LookupError(match[0])
        return value if isinstance(value, str) else str(value).zfill(min(int(width or 0), _WIDEST))

    def _values(self, job: Job) -> dict[str, int | str | None]:
        index = _NO_INDEX if job.array_id is None else job.array_index
        node = _batch_host(job)
        return {
            "A": int(job.array_id) if job.array_id else _raw_id_if_given(job),
            "a": index,
            "b": None if index is None else index % 10,
            "J": _raw_id_if_given(job),
            "j": _raw_id_if_given(job),
            "N": node and self.host_names.get(node, node),
            "n": 0,
            "r": job.restart_count,
            # A waiting task shares its range's, until it gets one of its own.
            "S": job.record.get("SLUID") or None if job.record and _raw_id_if_given(job) else None,
            "s": "batch",
            "t": 0,
            "u": job.owner,
            "x": job.name,
        }


def _raw_id_if_given(job: Job) -> int | None:
    """A task gets its raw id when it leaves its range."""
    if job.array_id is None or job.alias:
        return int(job.alias or job.number)
    is_last_task = job.record is not None and job.record.get("JobArrayID") == job.native_id
    return int(job.number) if is_last_task else None


def _batch_host(job: Job) -> str | None:
    if not job.node_names:
        return None
    host = job.record.get("BatchHost") if job.record else None
    return host if host in job.node_names else job.node_names[0]
