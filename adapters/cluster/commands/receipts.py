"""Submits through a receipt on the cluster, so that a lost reply can be read again and a retry runs nothing twice.

A receipt is a folder named after the submission's marker. Whoever makes it runs the submit command, and writes the exit
code last, by rename. A folder with no exit code is a submission under way, or one whose host died.

Beside it, the file MARKER.job keeps the submission itself for longer, for `resubmitJob`.
"""

import re
from dataclasses import dataclass
from enum import Enum

from adapters.cluster.commands.runner import Runner
from adapters.cluster.jobs.records import KEY_LIFE_SECONDS
from adapters.model.command import Reply
from adapters.model.problem import ProblemCode, ProblemError
from adapters.model.units import DAY_SECONDS
from adapters.schedulers.protocol import SubmitPlan
from adapters.transport.script import FULL_ENV_SH

KEPT_DAYS = KEY_LIFE_SECONDS // DAY_SECONDS + 1
JOBS_KEPT_DAYS = 30

# Assigning to a variable that the profile exports would change it for the job, so every name has our prefix.
_PRELUDE = """
hpcql_root=$1; case $hpcql_root in /*) ;; *) hpcql_root=$HOME/$hpcql_root ;; esac
hpcql_receipt=$hpcql_root/$2; shift 2
report() {
  if [ -s "$hpcql_receipt/code" ]; then
    echo $(cat "$hpcql_receipt/code" "$hpcql_receipt/times" 2>/dev/null)
    cat "$hpcql_receipt/out"; cat "$hpcql_receipt/err" >&2
  elif [ -d "$hpcql_receipt" ]; then echo open
  else echo "$1"
  fi
  exit 0
}
finish() { echo "$1" >"$hpcql_receipt/code.new" && mv "$hpcql_receipt/code.new" "$hpcql_receipt/code"; }
"""

# A job inherits the submit command's umask, so the receipts' own is set only in subshells.
_MAKE_ROOT = '(umask 077; mkdir -p "$hpcql_root") || report unwritable'

# Stdin is one line to keep, which may be empty, and then the script. The subshell makes only private files.
_SPLIT = """
(umask 077; tail -n +2 "$hpcql_spool" >"$hpcql_spool.run" && { [ -z "$hpcql_keeps" ] ||
  { head -n 1 "$hpcql_spool" >"$hpcql_spool.job" && mv -f "$hpcql_spool.job" "$hpcql_receipt.job"; }; }) ||
  report unwritable"""

# A site's wrapper may fail and leave a process behind that submits later. So a command that failed has not ended until
# all that it started have closed the pipe which they inherit as descriptor 7.
_SUBMIT = (
    _PRELUDE
    + _MAKE_ROOT
    + """
trap '' HUP PIPE
hpcql_size=$1 hpcql_keeps=$2 hpcql_folder=$3 hpcql_date=$4; shift 4
hpcql_spool=$(mktemp "$hpcql_root/spool.XXXXXXXX") || report unwritable
trap 'rm -f "$hpcql_spool" "$hpcql_spool.run" "$hpcql_spool.job"' EXIT
cat >"$hpcql_spool" && [ $(wc -c <"$hpcql_spool") -eq "$hpcql_size" ] || report unwritable
cd "$hpcql_folder" || report nofolder"""
    + _SPLIT
    + """
if mkdir -m 700 "$hpcql_receipt" 2>/dev/null; then
  if true >"$hpcql_receipt/out" && true >"$hpcql_receipt/err"; then
    hpcql_began=$("$hpcql_date" +%s 2>/dev/null)
    hpcql_code=$({ "$@" 7>&1 <"$hpcql_spool.run" >"$hpcql_receipt/out" 2>"$hpcql_receipt/err"; echo $?; } |
      { read -r hpcql_code; [ "$hpcql_code" = 0 ] || cat >/dev/null; echo "$hpcql_code"; })
    [ -n "$hpcql_code" ] || report open
    [ "$hpcql_code" = 0 ] || echo $hpcql_began $("$hpcql_date" +%s 2>/dev/null) 2>/dev/null >"$hpcql_receipt/times"
  else
    rm -rf "$hpcql_receipt"; report unwritable
  fi
  # With the disk full the code cannot be kept, but this reply can still carry it.
  finish $hpcql_code || { echo $hpcql_code; cat "$hpcql_receipt/out"; cat "$hpcql_receipt/err" >&2; exit 0; }
fi
report unwritable
"""
)

_READ = _PRELUDE + "report none"

_NOT_KEPT = 3
_READ_KEPT = _PRELUDE + f'[ -f "$hpcql_receipt.job" ] || exit {_NOT_KEPT}; exec cat "$hpcql_receipt.job"'

_VOID = (
    _PRELUDE
    + _MAKE_ROOT
    + """
mkdir -m 700 "$hpcql_receipt" 2>/dev/null && true >"$hpcql_receipt/out" && true >"$hpcql_receipt/err" && finish void
report unwritable
"""
)

# This removes only names that the gateway makes, in case receipts_dir is a folder that holds other things too.
_MARKER = "[0-9a-f]" * 32
_PRUNE = (
    _PRELUDE
    + f"""
cd "$hpcql_root" && find . ! -name . -prune -mtime +{KEPT_DAYS} \\
  \\( -name 'spool.????????' -o -name 'spool.????????.run' -o -name 'spool.????????.job' -o -name '{_MARKER}' \\
  -o -name '{_MARKER}.job' -mtime +{JOBS_KEPT_DAYS - 1} \\) -exec rm -rf {{}} +
"""
)


class Report(Enum):
    """The first word that a receipt's script prints. For DONE, that is the submit command's exit code."""

    DONE = "done"
    OPEN = "open"
    """The submit command was begun, and has not been seen to end."""
    NONE = "none"
    VOID = "void"
    """Nothing was submitted under this marker, and now nothing can be."""
    UNWRITABLE = "unwritable"
    NO_FOLDER = "nofolder"


@dataclass(frozen=True, slots=True)
class Receipt:
    report: Report
    reply: Reply
    """With DONE, the submit command's own reply. Otherwise the script's."""
    ran: tuple[int, int] | None = None
    """When a command that failed began and ended, by the cluster's clock. Older receipts lack this."""


async def submit(run: Runner, marker: str, plan: SubmitPlan, work_dir: str, kept: bytes = b"") -> Receipt:
    """`kept` is one line for `read_kept`. If it cannot be written, nothing is submitted."""
    stdin = b"\n".join((kept, plan.script))
    submit_command = (*plan.launcher, run.path(plan.argv[0]), *plan.argv[1:])
    argv = (str(len(stdin)), "yes" if kept else "", work_dir, run.path("date"), *submit_command)
    command = (*_script(run, _SUBMIT, marker, FULL_ENV_SH), *argv)
    unset = run.scheduler.submit_unset
    reply = await run.send(command, stdin, plan.env, name=plan.argv[0], outlives_caller=True, unset=unset)
    return _parse(reply)


async def read(run: Runner, marker: str, *, void_if_none: bool) -> Receipt:
    return _parse(await run.send(_script(run, _VOID if void_if_none else _READ, marker), b"", {}, name="receipt"))


async def read_kept(run: Runner, marker: str) -> bytes | None:
    reply = await run.send(_script(run, _READ_KEPT, marker), b"", {}, name="receipt")
    if reply.exit_code not in (0, _NOT_KEPT):
        message = f"The job's kept submission could not be read in {run.settings.receipts_dir}. Check its permissions."
        raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, message))
    return None if reply.exit_code else reply.stdout


async def prune(run: Runner) -> None:
    await run.send(_script(run, _PRUNE, ""), b"", {}, name="receipt")


def folder_of(run: Runner) -> str:
    """Where the receipts are. A relative path begins at the user's home."""
    return run.settings.receipts_dir.removeprefix("~/")


def _script(run: Runner, text: str, marker: str, shell: str = "/bin/sh") -> tuple[str, ...]:
    return shell, "-c", text, "hpcql", folder_of(run), marker


def _parse(reply: Reply) -> Receipt:
    head, _, stdout = reply.stdout.partition(b"\n")
    word, _, times = head.partition(b" ")
    if reply.exit_code == 0 and word.isdigit():
        ran = re.fullmatch(rb"(\d+) (\d+)", times)
        return Receipt(Report.DONE, Reply(int(word), stdout, reply.stderr), ran and (int(ran[1]), int(ran[2])))
    try:
        return Receipt(Report(head.decode()), reply)
    except ValueError:
        message = "The submission's receipt could not be read. Ask `submission` how it stands."
        raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, message)) from None
