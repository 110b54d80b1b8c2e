"""The checks on a submission or a change that hold for every scheduler."""

import posixpath
import re
from collections.abc import Collection, Sequence

from msgspec import UNSET, structs
from pydantic.alias_generators import to_camel

from adapters.cluster.files import inputs
from adapters.model.indices import Indices
from adapters.model.problem import bad_input, over_limit, unsupported
from adapters.model.spec import ArraySpec, JobChanges, JobSpec
from adapters.model.text import NOT_TEXT
from adapters.schedulers.protocol import Capability

MAX_KEY_CHARACTERS = 255
MAX_TAGS = 50
MAX_TAG_CHARACTERS = 255
MAX_ADDRESSES = 50
MAX_ADDRESS_CHARACTERS = 255
MAX_LINE_CHARACTERS = 4096
MAX_LIST_ENTRIES = 10_000
MAX_DEPENDENCIES = 1000
MAX_VALUE_BYTES = 128 * 1024 - 1
"""Linux starts no program that has a longer argument or variable."""
MAX_NATIVE_ARGUMENTS_BYTES = 64 * 1024

SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM"),
    *("TERM", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "WINCH"),
)

_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LINES = ("name", "queue", "account", "qos", "reservation", "gpu_type", "work_dir", "stdout_path", "stderr_path")
_COUNTS = (
    *("time_limit_seconds", "node_count", "cpus_per_node", "tasks_per_node"),
    *("memory_per_node_bytes", "gpus_per_node"),
)
_NOT_OPTIONS = ("script", "work_dir_is_default", "create_work_dir", "files", "cancel_if_never_met")
COMMON_OPTIONS = ("cluster", "script", "idempotencyKey", "tags", "createWorkDir", "files")


def check_line(text: str, field: str, most: int = MAX_LINE_CHARACTERS) -> None:
    if not text.strip():
        raise bad_input(field, f"`{field}` is empty. Give it a value, or leave it out.")
    if len(text) > most:
        raise over_limit(f"`{field}` is at most {most:,} characters.", field)
    if _CONTROL.search(text):
        raise bad_input(field, f"`{field}` holds a line break or another control character. Remove it.")


def check_key(key: str, field: str) -> None:
    check_line(key, field, MAX_KEY_CHARACTERS)


def _check_text(text: str, field: str) -> None:
    if NOT_TEXT.search(text):
        raise bad_input(field, f"`{field}` holds a NUL or half a character, which no program can be given. Remove it.")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise over_limit(f"A value in `{field}` is at most {MAX_VALUE_BYTES:,} bytes. Put it in a file.", field)


def _check_length(entries: Sequence[object], field: str, most: int) -> None:
    if len(entries) > most:
        raise over_limit(f"`{field}` has at most {most:,} entries.", field)


def _check_positive(number: int | None, field: str) -> None:
    if number is not None and number <= 0:
        raise bad_input(field, f"`{field}` must be above 0. Leave it out for the site's default.")


def check_tags(tags: Sequence[str]) -> None:
    _check_length(tags, "input.tags", MAX_TAGS)
    for tag in tags:
        check_line(tag, "input.tags", MAX_TAG_CHARACTERS)


def _clean_script(script: str, most_bytes: int) -> str:
    if NOT_TEXT.search(script):
        raise bad_input("input.script", "The script holds a NUL, as a file saved as UTF-16 does. Save it as UTF-8.")
    if len(script.encode()) > most_bytes:
        raise over_limit(f"The script is over {most_bytes:,} bytes (limits.max_script_bytes).", "input.script")
    if "\n" not in script.rstrip("\n"):
        script = script.replace("\r\n", "\n").replace("\r", "\n")
    # A BOM can begin any line, where files were pasted together.
    script = "\n".join(line.rstrip("\r").lstrip("\ufeff") for line in script.split("\n"))
    if not script.strip():
        raise bad_input("input.script", "The script is empty. Give the text of the script, not a path to it.")
    return script if script.endswith("\n") else script + "\n"


def checked(spec: JobSpec, most_script_bytes: int) -> JobSpec:
    """Checks every option, and returns the spec with its script made a Unix text file."""
    for name in _LINES:
        if (text := getattr(spec, name)) is not None:
            check_line(text, f"input.{to_camel(name)}")
    for name in _COUNTS:
        _check_positive(getattr(spec, name), f"input.{to_camel(name)}")
    if spec.cpus_per_node and spec.tasks_per_node and spec.cpus_per_node % spec.tasks_per_node:
        raise bad_input("input.tasksPerNode", "`input.tasksPerNode` must divide `cpusPerNode` evenly.")
    _check_values(spec)
    _check_length((*spec.dependencies, *spec.key_dependencies), "input.dependencies", MAX_DEPENDENCIES)
    if spec.array:
        spec = structs.replace(spec, array=_checked_array(spec.array))
    if email := spec.email:
        if not email.to:
            raise bad_input("input.email.to", "`input.email.to` is empty. Give an address, or leave `email` out.")
        _check_length(email.to, "input.email.to", MAX_ADDRESSES)
        for address in email.to:
            check_line(address, "input.email.to", MAX_ADDRESS_CHARACTERS)
            if not re.fullmatch(r"[\w+][\w.+%=@-]*", address):
                raise bad_input("input.email.to", "Each entry of `input.email.to` is one bare address.")
    spec = structs.replace(spec, create_work_dir=spec.create_work_dir or None, files=inputs.checked(spec.files))
    return structs.replace(spec, script=_clean_script(spec.script, most_script_bytes))


def _checked_array(array: ArraySpec) -> ArraySpec:
    _check_positive(array.max_running, "input.array.maxRunning")
    if array.listed is not UNSET:
        _check_length(array.listed, "input.array.indices", MAX_LIST_ENTRIES)
        if not array.listed or min(array.listed) < 0:
            raise bad_input("input.array.indices", "`input.array.indices` needs one index or more, none negative.")
        return ArraySpec.of(Indices.of(array.listed), array.max_running)
    _check_positive(array.step, "input.array.step")
    if array.start < 0:
        raise bad_input("input.array.start", "`input.array.start` cannot be negative.")
    if array.end < array.start:
        raise bad_input("input.array.end", "`input.array.end` cannot be less than `start`.")
    return array


def fingerprinted(spec: JobSpec) -> JobSpec:
    """A checked spec in the form that stored fingerprints were made from. This form must never change."""
    spec = structs.replace(spec, files=inputs.fingerprinted(spec.files))
    script = spec.script.lstrip()
    return structs.replace(spec, script=script) if script.startswith("#!") else spec


def _check_values(spec: JobSpec) -> None:
    for field, values in (("input.arguments", spec.arguments), ("input.nativeArguments", spec.native_arguments)):
        _check_length(values, field, MAX_LIST_ENTRIES)
        for value in values:
            _check_text(value, field)
    if sum(len(value.encode()) + 1 for value in spec.native_arguments) > MAX_NATIVE_ARGUMENTS_BYTES:
        message = f"`input.nativeArguments` is at most {MAX_NATIVE_ARGUMENTS_BYTES:,} bytes. Use directives."
        raise over_limit(message, "input.nativeArguments")
    _check_length(spec.environment, "input.environment", MAX_LIST_ENTRIES)
    for name, value in spec.environment:
        if not _VARIABLE.fullmatch(name):
            message = "A name in `input.environment` may hold only letters, digits and `_`, and no digit first."
            raise bad_input("input.environment", message)
        _check_text(f"{name}={value}", "input.environment")
    if len(dict(spec.environment)) < len(spec.environment):
        raise bad_input("input.environment", "`input.environment` names a variable twice. Keep one.")


def check_capabilities(spec: JobSpec, capabilities: Collection[Capability]) -> None:
    if spec.cancel_if_never_met and Capability.CANCEL_IF_NEVER_MET not in capabilities:
        raise unsupported(
            "This cluster's scheduler cannot cancel a job whose dependency has failed. Leave `cancelIfNeverMet` out, "
            "wait with `when: FINISHED`, and let the script check whether it is needed.",
            "input.cancelIfNeverMet",
        )
    if spec.array and spec.array.listed and Capability.ARRAY_INDICES not in capabilities:
        raise unsupported(
            "This cluster takes only evenly spaced indices. Submit an array for each such run of them, or number the "
            "tasks from 1 and pass the list in `arguments`.",
            "input.array.indices",
        )


def check_supported(spec: JobSpec, options: Collection[str]) -> None:
    """Refuses an option that the adapter would drop. Adapters refuse most themselves, and name the alternative."""
    for name in spec.__struct_fields__:
        is_given = getattr(spec, name) not in (None, (), False) and not (
            name == "work_dir" and spec.work_dir_is_default
        )
        if is_given and name not in _NOT_OPTIONS and to_camel(name) not in options:
            message = f"This cluster cannot honour `{to_camel(name)}`. Leave it out, or use `nativeArguments`."
            raise unsupported(message, f"input.{to_camel(name)}")


def with_absolute_paths(spec: JobSpec, home: str) -> JobSpec:
    def absolute(path: str, start: str) -> str:
        return home + path[1:] if path == "~" or path.startswith("~/") else posixpath.join(start, path)

    work_dir = absolute(spec.work_dir, home) if spec.work_dir else home
    return structs.replace(
        spec,
        work_dir=work_dir,
        # A directive must not start the job away from its input files.
        work_dir_is_default=spec.work_dir is None and not spec.files,
        stdout_path=spec.stdout_path and absolute(spec.stdout_path, work_dir),
        stderr_path=spec.stderr_path and absolute(spec.stderr_path, work_dir),
    )


def check_changes(changes: JobChanges) -> None:
    if changes == JobChanges():
        raise bad_input("changes", "`changes` is empty. Give a name, a queue, an account or a time limit.")
    for name in ("name", "queue", "account"):
        if (text := getattr(changes, name)) is not None:
            check_line(text, f"changes.{name}")
    _check_positive(changes.time_limit_seconds, "changes.timeLimitSeconds")


def signal_name(text: str) -> str:
    name = text.strip().upper().removeprefix("SIG")
    if name not in SIGNALS:
        raise bad_input("signal", f"`signal` is the name of a signal: one of {', '.join(SIGNALS)}.")
    return name
