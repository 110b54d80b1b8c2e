"""Submits through a receipt on the cluster, so that a lost reply can be read again and a retry runs nothing twice.

A receipt is a folder named after the submission's marker. Whoever makes it runs the submit command, and writes the exit
code last, by rename. A folder with no exit code is a submission under way, or one whose host died.
"""

from dataclasses import dataclass
from enum import Enum

from adapters.cluster.memory import KEY_LIFE_SECONDS
from adapters.cluster.runner import Runner
from adapters.model.command import Reply
from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.protocol import SubmitPlan

KEPT_DAYS = KEY_LIFE_SECONDS // 86400 + 1

_PRELUDE = """
root=$1; case $root in /*) ;; *) root=$HOME/$root ;; esac
receipt=$root/$2; shift 2
report() {
  if [ -s "$receipt/code" ]; then
    cat "$receipt/code" "$receipt/out"; cat "$receipt/err" >&2
  elif [ -d "$receipt" ]; then echo open
  else echo "$1"
  fi
  exit 0
}
finish() { echo "$1" >"$receipt/code.new" && mv "$receipt/code.new" "$receipt/code"; }
# A job inherits the submit command's umask, so the receipts' own is set only in subshells.
(umask 077; mkdir -p "$root") || report unwritable
"""

_SUBMIT = (
    _PRELUDE
    + """
trap '' HUP PIPE
size=$1 folder=$2; shift 2
spool=$(mktemp "$root/spool.XXXXXXXX") || report unwritable
trap 'rm -f "$spool"' EXIT
cat >"$spool" && [ $(wc -c <"$spool") -eq "$size" ] || report unwritable
cd "$folder" || report nofolder
if mkdir -m 700 "$receipt" 2>/dev/null; then
  if true >"$receipt/out" && true >"$receipt/err"; then
    "$@" <"$spool" >"$receipt/out" 2>"$receipt/err"; code=$?
  else
    rm -rf "$receipt"; report unwritable
  fi
  # With the disk full the code cannot be kept, but this reply can still carry it.
  finish $code || { echo $code; cat "$receipt/out"; cat "$receipt/err" >&2; exit 0; }
fi
report unwritable
"""
)

_READ = _PRELUDE + "report none"

_VOID = (
    _PRELUDE
    + """
mkdir -m 700 "$receipt" 2>/dev/null && true >"$receipt/out" && true >"$receipt/err" && finish void
report unwritable
"""
)

# Only names of our own making, in case receipts_dir is a folder that holds other things too.
_PRUNE = (
    _PRELUDE
    + f"""
cd "$root" && find . ! -name . -prune -mtime +{KEPT_DAYS} \\( -name 'spool.????????' -o -name '{"[0-9a-f]" * 32}' \\) \\
  -exec rm -rf {{}} +
"""
)


class Standing(Enum):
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
    standing: Standing
    reply: Reply
    """With DONE, the submit command's own."""


async def submit(run: Runner, marker: str, plan: SubmitPlan, work_dir: str) -> Receipt:
    argv = (str(len(plan.script)), work_dir, run.path(plan.argv[0]), *plan.argv[1:])
    reply = await run.send(
        (*_script(run, _SUBMIT, marker), *argv), plan.script, plan.env, name=plan.argv[0], outlives_caller=True
    )
    return _parse(reply)


async def read(run: Runner, marker: str, *, void_if_none: bool) -> Receipt:
    return _parse(await run.send(_script(run, _VOID if void_if_none else _READ, marker), b"", {}, name="receipt"))


async def prune(run: Runner) -> None:
    await run.send(_script(run, _PRUNE, ""), b"", {}, name="receipt")


def _script(run: Runner, text: str, marker: str) -> tuple[str, ...]:
    return "/bin/sh", "-c", text, "hpcql", run.settings.receipts_dir.removeprefix("~/"), marker


def _parse(reply: Reply) -> Receipt:
    head, _, stdout = reply.stdout.partition(b"\n")
    if reply.exit_code == 0 and head.isdigit():
        return Receipt(Standing.DONE, Reply(int(head), stdout, reply.stderr))
    try:
        return Receipt(Standing(head.decode()), reply)
    except ValueError:
        message = "The submission's receipt could not be read. Ask `submission` how it stands."
        raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, message)) from None
