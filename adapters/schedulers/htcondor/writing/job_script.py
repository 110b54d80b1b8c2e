"""Keeps a job's script in a file. HTCondor takes only a path, and reads the file each time that the job starts.

Each schedd and login host has a folder of its own, since only the queue that a job is in can tell that it still waits.
"""

import re

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes
from adapters.schedulers.htcondor.client import of_factories_and_jobs

KEPT_DAYS = 8
"""A script is kept this long from its submission, and then for as long as its job is in the queue."""
NOT_SAVED = "hpcql: the script could not be saved"
IS_ARRAY = "hpcql: array"
"""A line of the reply. condor_submit answers for an array of one task as it does for a plain job."""

_MARKER = re.compile(r"\b[0-9a-f]{32}\b")
# With `getenv`, a job gets the variables that the profile exports, so these have our prefix.
_FIND_FOLDER = """hpcql_folder=$1/$(uname -n); shift
case $hpcql_folder in /*) ;; *) hpcql_folder=$HOME/$hpcql_folder ;; esac
"""
_LAUNCH = f"""{_FIND_FOLDER}hpcql_file=$hpcql_folder/$1 hpcql_note=$2 hpcql_submit=$3; shift 3
(umask 077; mkdir -p "$hpcql_folder" && cat >"$hpcql_file" && chmod 700 "$hpcql_file") || {{
  rm -f "$hpcql_file"; echo '{NOT_SAVED}' >&2; exit 1; }}
[ -z "$hpcql_note" ] || echo "$hpcql_note"
exec "$hpcql_submit" "executable=$hpcql_file" "$@" </dev/null
"""
_LIST_OLD = f"""{_FIND_FOLDER}cd "$hpcql_folder" 2>/dev/null || exit 0
find . ! -name . -prune -type f -mtime +{KEPT_DAYS - 1} | cut -c3-
"""
_REMOVE = _FIND_FOLDER + 'cd "$hpcql_folder" && rm -f "$@"'


def text(spec: api.JobSpec) -> bytes:
    # HTCondor holds a job whose script has no `#!`, and shows a job's arguments and variables to every user.
    if spec.script.startswith("#!") and not (spec.arguments or spec.environment):
        return spec.script.encode()
    # File transfer brings back every new file at the top of the scratch folder, which is also $TMPDIR.
    return api.wrap(spec, (), keep_arguments=True, script_folder='"$_CONDOR_SCRATCH_DIR/.hpcql"')


def folder_for(scripts_dir: str, schedd: str | None) -> str:
    return f"{scripts_dir}/{re.sub(r'[^A-Za-z0-9.@-]', '_', schedd or 'unnamed')}"


def launcher(folder: str, marker: str, *, is_array: bool) -> tuple[str, ...]:
    """Saves its stdin, and runs condor_submit with that file as the job's executable."""
    return *_shell(_LAUNCH, folder), marker, IS_ARRAY if is_array else ""


async def remove_old(run: api.Run, folder: str) -> None:
    old = set(filter(_MARKER.fullmatch, (await run(*_shell(_LIST_OLD, folder))).text.split("\n")))
    if not old:
        return
    # A factory may have no job in the queue between two of its tasks. A site's transform may drop the marker or wrap
    # the executable, and a job that was submitted by hand may name the file, so either one keeps it.
    old -= set(_MARKER.findall(await of_factories_and_jobs(run, "-af", attributes.MARKER, "Cmd")))
    for batch in api.batches(sorted(old)):
        await run(*_shell(_REMOVE, folder), *batch)


def _shell(script: str, folder: str) -> tuple[str, ...]:
    return "/bin/sh", "-c", script, "hpcql", folder.removeprefix("~/")
