"""Output paths. squeue leaves their placeholders in, and scontrol fills in only some."""

import posixpath
import re

from adapters.model.job import Job

DEFAULT_OUTPUT = "slurm-%j.out"
DEFAULT_TASK_OUTPUT = "slurm-%A_%a.out"

_PLACEHOLDER = re.compile(r"%%|%(\d{0,9})([AabJjNnrSstux])", re.ASCII)
_WIDEST = 10
# What slurmstepd writes for `%a` in a job that is no task.
_NO_INDEX = 4294967294


def set_patterns(job: Job, stdout: str, stderr: str, made_up: str) -> None:
    """`made_up` is what squeue before 24.05 prints for a job with no path of its own: wrong for a task."""
    if stdout == made_up or not stdout or stdout == "(null)":
        job.stdout_pattern = DEFAULT_OUTPUT if job.array_id is None else DEFAULT_TASK_OUTPUT
    else:
        job.stdout_pattern = stdout
    job.stderr_pattern = job.stdout_pattern if stderr == stdout or not stderr or stderr == "(null)" else stderr


def literal_backslashes(path: str) -> str:
    return path.replace("\\", "\\\\")


def expand(pattern: str, job: Job) -> str | None:
    if "\\" in pattern:
        # A backslash anywhere turns all placeholders off, and is itself removed.
        path = re.sub(r"\\(\\?)", r"\1", pattern)
    else:
        try:
            path = _PLACEHOLDER.sub(lambda match: _filled(match, job), pattern)
        except LookupError:
            return None
    if path.startswith("/"):
        return path
    return posixpath.join(job.work_dir, path) if job.work_dir else None


def _filled(match: re.Match[str], job: Job) -> str:
    if match[0] == "%%":
        return "%"
    value = _value(match[2], job)
    if value is None:
        raise LookupError(match[0])
    return value if isinstance(value, str) else str(value).zfill(min(int(match[1] or 0), _WIDEST))


def _value(letter: str, job: Job) -> int | str | None:
    index = _NO_INDEX if job.array_id is None else job.array_index
    values = {
        "A": int(job.array_id) if job.array_id else _raw_id(job),
        "a": index,
        "b": None if index is None else index % 10,
        "J": _raw_id(job),
        "j": _raw_id(job),
        "N": _batch_host(job),
        "n": 0,
        "r": job.restart_count,
        "s": "batch",
        "t": 0,
        "u": job.owner,
        "x": job.name,
    }
    return values.get(letter)


def _raw_id(job: Job) -> int | None:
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
