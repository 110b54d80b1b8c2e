"""Where a job's output goes."""

import re

from adapters.model.job import Job, OutputStream

_PLACEHOLDER = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID|\$)")


def working_folder(cwd: str | None, home: str | None) -> str | None:
    return _absolute(cwd, home, home) if cwd else home


def output_patterns(
    stdout: str | None, stderr: str | None, *, work_dir: str | None, home: str | None, merged: bool, is_array: bool
) -> tuple[str | None, str | None]:
    """From the values of `-o` and `-e`. An empty one stands for a path that cannot be told."""
    numbers = "$JOB_ID.$TASK_ID" if is_array else "$JOB_ID"
    stdout = _absolute(f"$JOB_NAME.o{numbers}" if stdout is None else stdout, work_dir, home)
    return stdout, stdout if merged else _absolute(
        f"$JOB_NAME.e{numbers}" if stderr is None else stderr, work_dir, home
    )


def _absolute(path: str, folder: str | None, home: str | None) -> str | None:
    if not path:
        return None
    if path[0] == "~" and path[1:2] in ("", "/"):
        path = "$HOME" + path[1:]
    if "$HOME" in path:
        if home is None:
            return None
        path = path.replace("$HOME", home)
    if path[:1] == "/":
        return path
    if folder is None or path[:1] == "~":
        return None
    return folder + path if folder[-1:] in ("", "/") else f"{folder}/{path}"


def expand_path(pattern: str, job: Job) -> str | None:
    task = "0" if job.array_id is None else None if job.array_index is None else str(job.array_index)
    values = {
        "USER": job.owner,
        "JOB_ID": job.number,
        "JOB_NAME": job.name,
        "HOSTNAME": job.node_names[0] if job.node_names and not job.is_parent else None,
        "TASK_ID": task,
        "$": "$",
    }
    if not pattern.startswith("/") or not all(values.get(name) for name in _PLACEHOLDER.findall(pattern)):
        return None
    return _PLACEHOLDER.sub(lambda match: values[match[1]] or "", pattern)


def default_output_name(job: Job, stream: OutputStream) -> str | None:
    if job.name is None or (job.array_id is not None and job.array_index is None):
        return None
    merged = job.record is not None and job.record.get("JB_merge_stderr") == "true"
    letter = "o" if stream is OutputStream.STDOUT or merged else "e"
    return f"{job.name}.{letter}{job.number}" + ("" if job.array_index is None else f".{job.array_index}")
