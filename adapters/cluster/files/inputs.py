"""Checks the files that come with a submission, and writes them under its `work_dir`."""

import asyncio
import binascii
import hashlib
import secrets
from pathlib import PurePosixPath

from msgspec import structs

from adapters.cluster.commands import receipts
from adapters.cluster.commands.runner import Runner
from adapters.cluster.files import paths
from adapters.cluster.files.shell import LOCATE
from adapters.model.files import InputFile
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input, over_limit
from adapters.model.spec import JobSpec

MAX_FILES = 100
MAX_BYTES = 4 << 20
"""In base64, and beside the longest script, this fits the default `max_body_bytes`."""

NO_FOLDER = Problem(
    ProblemCode.BAD_INPUT,
    "`input.workDir` is not a folder that the user can enter. Make it first, set `createWorkDir`, or name another.",
    "input.workDir",
)

_FIELD = "input.files"
_TOO_BIG = f"`{_FIELD}` holds at most {MAX_BYTES:,} bytes in all. Copy larger inputs to the cluster in another way."

# Three passes: check every file, write each under a hidden name beside its place, and then give each its name. So a
# conflict or a full disk changes no file. `ln` fails if the name has been taken meanwhile, where `mv` would replace it.
# Once the receipt exists, another try has written the files and its job may be changing them, so this one leaves them.
_SCRIPT = (
    LOCATE
    + r"""
folder=$1 create=$2 receipt=$3 hidden=./.hpcql-$4 size=$5; shift 5
case $receipt in "" | /*) ;; *) receipt=$HOME/$receipt ;; esac
stop() { [ -d "$receipt" ] && echo ok || echo "$@"; exit 0; }
each() {
  step=$1 at=0 from=1; shift
  while [ $# -gt 0 ]; do "$step" "$1" "$2" "$3" "$4"; at=$((at + 1)) from=$((from + $2)); shift 4; done
}
content() { [ "$1" = 0 ] || tail -c "+$from" "$spool" 2>/dev/null | head -c "$1"; }
same() { [ -f "$name" ] && content "$1" | cmp -s - "$name"; }
check() {
  if locate "$1"; then
    [ -f "$name" ] || stop irregular $at
    same "$2" && return
    [ -n "$4" ] || { [ -r "$name" ] && stop differs $at; stop denied $at; }
  elif [ "$found" != missing ]; then stop "$found" $at
  fi
  [ -w . ] || stop denied $at
}
write() {
  locate "$1" make && same "$2" && { [ -z "$3" ] || [ -x "$name" ] || chmod +x "$name" || stop failed $at; return; }
  [ "$found" = there ] || [ "$found" = missing ] || stop "$found" $at
  mode=
  [ "$found" = missing ] || mode=$(stat -c %a "$name" 2>/dev/null || stat -f %Lp "$name") || stop failed $at
  ([ -z "$mode" ] || umask 077; content "$2" >"$hidden-$at") && [ $(wc -c <"$hidden-$at") -eq "$2" ] || stop failed $at
  [ -z "$mode" ] || chmod "$mode" "$hidden-$at" || stop failed $at
  [ -z "$3" ] || chmod +x "$hidden-$at" || stop failed $at
}
place() {
  locate "$1" || [ "$found" = missing ] || stop "$found" $at
  [ -f "$hidden-$at" ] || { [ -f "$name" ] && return; stop failed $at; }
  [ ! -d "$name" ] || stop irregular $at
  if [ -z "$4" ]; then
    ln "$hidden-$at" "$name" 2>/dev/null && { rm -f "$hidden-$at"; return; }
    [ ! -e "$name" ] || { same "$2" || stop differs $at; rm -f "$hidden-$at"; return; }
  fi
  mv -f "$hidden-$at" "$name" || stop failed $at
}
remove() { locate "$1"; [ ! -f "$hidden-$at" ] || rm -f "$hidden-$at"; }
[ ! -d "$receipt" ] || stop ok
if [ "$size" != 0 ]; then
  spool=$(mktemp "${TMPDIR:-/tmp}/hpcql.XXXXXXXX" || mktemp "$HOME/.hpcql.XXXXXXXX") || stop spool
  trap 'rm -f "$spool"' EXIT
  trap 'exit 1' HUP PIPE TERM
  cat >"$spool" && [ $(wc -c <"$spool") -eq "$size" ] || stop spool
fi
if enter "$folder"; then up=$folder; each check "$@"
elif [ -z "$create" ]; then stop nofolder
elif [ "$found" != missing ] || [ ! -w "$up" ]; then stop unmade
fi
[ -n "$receipt" ] || stop ok ${#up}
mkdir -p "$folder" && enter "$folder" || stop unmade
trap : HUP PIPE TERM
(each write "$@"; [ ! -d "$receipt" ] || stop ok; each place "$@"; echo ok)
each remove "$@"
"""
)

_REFUSALS = {
    "differs": (ProblemCode.CONFLICT, "{} exists with other bytes. Set `overwrite`, or use another `workDir`."),
    "irregular": (ProblemCode.CONFLICT, "{} exists, and is not a regular file. Remove it, or use another path."),
    "blocked": (ProblemCode.CONFLICT, "{} needs a folder where there is a file. Remove that, or use another path."),
    "outside": (ProblemCode.FORBIDDEN, "{} leads out of `workDir` by a link. Remove the link, or use another path."),
    "loop": (ProblemCode.BAD_INPUT, "{} leads into a loop of links. Remove them, or use another path."),
    "denied": (ProblemCode.FORBIDDEN, "The user has no permission to write {}. Use another path or `workDir`."),
    "failed": (ProblemCode.COMMAND_FAILED, "{} could not be written. Free some space or quota in `workDir`."),
}


def checked(files: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
    """The files in order of path, each with its path as the cluster has it, and its digest."""
    if len(files) > MAX_FILES:
        raise over_limit(f"`{_FIELD}` has at most {MAX_FILES} entries. Send one archive, and unpack it.", _FIELD)
    by_path: dict[str, InputFile] = {}
    size = 0
    for file in files:
        path = paths.checked(file.path, _FIELD)
        if file.path.rpartition("/")[2] in ("", "."):
            raise bad_input(_FIELD, f"A path in `{_FIELD}` is empty or names a folder. End it with a file's name.")
        if path in by_path:
            raise bad_input(_FIELD, f"`{_FIELD}` names {_quoted(path)} twice. Keep one.")
        content = _content(file)
        if (size := size + len(content)) > MAX_BYTES:
            raise over_limit(_TOO_BIG, _FIELD)
        by_path[path] = structs.replace(file, path=path, digest=hashlib.sha256(content).hexdigest())
    for path in by_path:
        if any(other.startswith(f"{path}/") for other in by_path):
            raise bad_input(_FIELD, f"`{_FIELD}` has {_quoted(path)} as both a file and a folder. Rename one.")
    return tuple(by_path[path] for path in sorted(by_path))


def fingerprinted(files: tuple[InputFile, ...]) -> tuple[InputFile, ...]:
    """Checked files as a key stands for them. This form must never change."""
    return tuple(structs.replace(each, path=paths.shown(each.path), text=None, base64=None) for each in files)


async def write(run: Runner, spec: JobSpec, marker: str) -> None:
    """Makes the folder and writes the files of the submission with this marker, or raises."""
    if spec.files or spec.create_work_dir:
        await _send(run, spec, f"{receipts.folder_of(run)}/{marker}")


async def rehearse(run: Runner, spec: JobSpec) -> JobSpec:
    """Raises what `write` would, as far as that can be told without writing, and if the folder cannot be entered.

    Returns the job with a folder that exists in place of each that `write` would make, since a scheduler's test mode
    may look for them (HTCondor 23.9 does).
    """
    assert spec.work_dir is not None
    existing = paths.from_bytes(paths.to_bytes(spec.work_dir)[: int(await _send(run, spec, receipt=""))])
    made = {PurePosixPath(spec.work_dir, folder) for file in spec.files for folder in PurePosixPath(file.path).parents}
    if existing != spec.work_dir:
        made.add(PurePosixPath(spec.work_dir))

    def moved(output: str | None) -> str | None:
        path = PurePosixPath(output or "")
        return str(PurePosixPath(existing, path.name)) if path.parent in made else output

    return structs.replace(
        spec, work_dir=existing, stdout_path=moved(spec.stdout_path), stderr_path=moved(spec.stderr_path)
    )


async def _send(run: Runner, spec: JobSpec, receipt: str) -> str:
    """With no `receipt` it only checks, and returns how many bytes of `work_dir` name a folder that exists."""
    assert spec.work_dir is not None
    contents = await asyncio.to_thread(lambda: [_content(file) for file in spec.files])
    stdin = b"".join(contents)
    argv = [spec.work_dir, _flag(spec.create_work_dir), receipt, secrets.token_hex(8), str(len(stdin))]
    for file, content in zip(spec.files, contents, strict=True):
        argv += [file.path, str(len(content)), _flag(file.executable), _flag(file.overwrite)]
    reply = await run.send(
        ("/bin/sh", "-c", _SCRIPT, "hpcql", *argv), stdin, {}, name="inputs" if receipt else "folder"
    )
    word, _, at = reply.text.strip().partition(" ")
    if word == "ok":
        return at
    if word == "nofolder":
        raise ProblemError(NO_FOLDER)
    if word == "unmade":
        message = "`input.workDir` could not be made or entered. Name a place where the user may write."
        raise ProblemError(reply.problem(ProblemCode.BAD_INPUT, message, "input.workDir"))
    if word not in _REFUSALS:
        message = "The input files could not be stored on the cluster. Make room in $TMPDIR or /tmp there."
        raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, message, _FIELD))
    code, message = _REFUSALS[word]
    stderr = reply.problem(code, "").stderr
    raise ProblemError(Problem(code, message.format(_quoted(spec.files[int(at)].path)), _FIELD, stderr=stderr))


def _content(file: InputFile) -> bytes:
    if (file.text is None) == (file.base64 is None):
        raise bad_input(_FIELD, f"Each entry of `{_FIELD}` has exactly one of `text` and `base64`.")
    # With its line breaks, base64 is less than twice as long as its bytes.
    if len(file.text or file.base64 or "") > 2 * MAX_BYTES:
        raise over_limit(_TOO_BIG, _FIELD)
    try:
        if file.text is not None:
            return file.text.encode()
        return binascii.a2b_base64((file.base64 or "").encode("ascii").translate(None, b"\r\n"), strict_mode=True)
    except ValueError:
        what = "`base64` is not standard base64 with padding" if file.text is None else "`text` holds half a character"
        raise bad_input(_FIELD, f"In `{_FIELD}`, a file's {what}. Encode its bytes again, as `base64`.") from None


def _flag(is_set: bool | None) -> str:
    return "yes" if is_set else ""


def _quoted(path: str) -> str:
    return f"`{paths.shown(path)}`"
