r"""Writes the POSIX sh that runs on the cluster. `login_environment` has the parts that only bash runs.

The gateway and a shell alternate, so that the shell never reads ahead into input that is not shell code:

    gateway  defines the command          shell  marks `begin`
    gateway  sends the deadline           shell  runs the command, and marks its exit code
    gateway  sends an empty line, which cancels the watchdog

Nothing runs until the deadline has arrived. A command that is safe to repeat has it in its definition, which saves a
round trip. A long stdin follows the definition, when the shell has marked `spool`.

A mark is `\036`, a random marker, a word and a newline, on both streams. Descriptor 7 reads from the gateway, and 5
from a spooled stdin. No variable here is exported to a command.
"""

import math
import re
from collections.abc import Iterable, Mapping

from adapters.model.command import Command
from adapters.transport import login_environment
from adapters.transport.quoting import quote

SHELL = ("/bin/sh", "-s")
FULL_ENV_SH = "hpcql_sh"
"""A command name for a POSIX shell that passes on the whole environment, which dash does not."""
MARK = b"\036"
INLINE_STDIN_BYTES = 8192
"""Longer input is spooled to a file, because bash reads its script from a pipe a byte at a time."""
HELD_OUTPUT_BYTES = 16 << 20
"""The most that a command which outlives its caller may print, since the cluster holds it in memory."""
GZIP_PIECE_BYTES = 256 << 10
GZIP_COMMANDS = (f"split -a 6 -b {GZIP_PIECE_BYTES} --filter='exec gzip'", "gzip")
"""The first that works compresses replies. gzip 1.12 writes nothing until it has 256 KiB of output, which is most of a
long listing, so GNU's split starts one for each piece."""
GZIP_FOLLOWS = "gzip"
"""The word in place of `begin`, if stdout will be compressed."""
GZIP_FAILED = "gzip-failed"
"""Stands beside the exit code in the last mark."""
SPOOL_FAILED = "spool-failed"
"""The word in place of `begin`, if a long stdin could not be stored."""

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_EXPORTED = re.compile(rb"^(?:export|declare -x) ([A-Za-z_][A-Za-z0-9_]*)", re.MULTILINE)
_PRINTF_TEXT = [chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\%'-" else f"\\{byte:03o}" for byte in range(256)]

_MARK = r"""
hpcql_mark() { printf '\036%s%s\n' "$hpcql_marker" "$1"; printf '\036%s%s\n' "$hpcql_marker" "$1" >&2; }
"""

# The watchdog kills the shell and its descendants when the time is up, or descriptor 7 ends without a line. It walks
# the process tree because a shell with no terminal cannot make process groups, and under sudo does not lead its own.
_WATCHDOG = r"""
hpcql_watchdog() {
  PATH=/usr/bin:/bin:$PATH
  sleep "$1" 7<&- &
  timer=$!
  { read -r line; read_code=$?; kill -s KILL "$timer"; exit "$read_code"; } <&7 &
  wait "$timer" || ! wait "$!" || exit
  tree=$({ ps -A -o pid= -o ppid= || grep '^PPid:' /proc/[0-9]*/status | tr -c '0-9\n' ' '; } | awk -v top=$$ '
    function walk(pid, left, each) { print pid; for (left = split(below[pid], each); left; left--) walk(each[left]) }
    $1 != $2 { below[$2] = below[$2] " " $1 }
    END { walk(top) }')
  (kill -s TERM $tree; sleep 1; kill -s KILL $tree) 7<&-
  exit
}
"""

# A command runs in the foreground, because one in the background would pass an ignored SIGINT on to its jobs.
# One that outlives its caller writes to `tail`, which reads everything before it writes: a connection that is lost or
# stalled can then neither send it SIGPIPE nor hold it up.
_FUNCTIONS = r"""
unset TMOUT
hpcql_tool() (PATH=/usr/bin:/bin:$PATH; exec "$@")
hpcql_sh() { [ -z "${BASH_VERSION-}" ] || exec "$BASH" --norc -p "$@"; exec /bin/sh "$@"; }
hpcql_drain() { hpcql_tool tail -c "$1" || hpcql_tool cat >/dev/null; }
hpcql_begin() { hpcql_mark "$1"; [ -n "$hpcql_seconds" ] || read -r hpcql_seconds || exit; }
hpcql_end() { exec 5<&-; unset -f hpcql_command; hpcql_mark "$1"; }
hpcql_watched() {
  hpcql_begin begin
  hpcql_watchdog "$hpcql_seconds" >/dev/null 2>&1 5<&- &
  hpcql_command
  hpcql_end "$?"
  wait
}
hpcql_outliving() {
  hpcql_begin begin
  { hpcql_code=$(
    { { { hpcql_command 2>&1 >&4; echo "$?" >&6; } | hpcql_drain "$1" >&2; } 4>&1 | hpcql_drain "$1" >&3; } 6>&1
  ); } 3>&1
  hpcql_end "$hpcql_code"
}
hpcql_spool() {
  hpcql_mark spool
  hpcql_file=$(hpcql_tool mktemp "${TMPDIR:-/tmp}/hpcql.XXXXXXXX" || hpcql_tool mktemp "$HOME/.hpcql.XXXXXXXX") &&
    exec 4>"$hpcql_file" 5<"$hpcql_file" && hpcql_tool rm -f "$hpcql_file" &&
    hpcql_tool head -c "$1" >&4 || { hpcql_mark "$2"; hpcql_tool cat >/dev/null; exit; }
  exec 4>&-
}
"""

# A shell looks for gzip when it first needs it, and does without if there is none. split runs its filter with $SHELL,
# and gzip takes options from $GZIP. A pipeline's exit code is its last command's, so the first one's goes round gzip
# on descriptor 6.
_COMPRESSION = r"""
unset hpcql_gzip_command
hpcql_gzip() (unset GZIP; export SHELL=/bin/sh; eval "hpcql_tool $1") 3>&- 4>&- 5<&- 6>&- 7<&-
hpcql_find_gzip() {{
  for hpcql_each in {commands}; do
    echo | hpcql_gzip "$hpcql_each" >/dev/null 2>&1 && {{ echo "$hpcql_each"; return; }}
  done
}}
hpcql_compressed() {{
  [ -n "${{hpcql_gzip_command=$(hpcql_find_gzip)}}" ] || {{ hpcql_watched; return; }}
  hpcql_begin {follows}
  hpcql_watchdog "$hpcql_seconds" >/dev/null 2>&1 5<&- &
  {{ hpcql_code=$(
    {{ {{ hpcql_command; printf %s "$?" >&6; }} | hpcql_gzip "$hpcql_gzip_command" >&3 || printf {failed}; }} 6>&1
  ); }} 3>&1
  hpcql_end "$hpcql_code"
  wait
}}
"""

# Runs in a login shell, whose options, aliases and traps the `exec` then leaves behind. Its text comes in a variable,
# which `ps` shows to no one else. A line to descriptor 8 cancels the start-up watchdog.
_AFTER_PROFILE = r"""
set +aeuvx
unset hpcql_start
{mark}
hpcql_marker={marker}
[ -z "${{BASH_VERSION-}}" ] || eval {adopt_own_login}
unset hpcql_shell
hpcql_mark profile
{exports}
eval {setup} 7<&- 8<&-
hpcql_code=$?
set +aeuvx
hpcql_mark "$hpcql_code"
echo >&8
unset hpcql_marker hpcql_code
unset -f hpcql_mark
trap - HUP INT QUIT PIPE ALRM TERM USR1 USR2 TSTP TTIN TTOU
cd 2>/dev/null || cd /
exec <&7 8<&-
[ -z "${{BASH_VERSION-}}" ] || eval {exec_shell}
exec /bin/sh -s
"""

# The start-up watchdog ignores a lost connection: a profile killed half-way can leave a lock behind, as pyenv's does.
_START = r"""{{
{functions}
hpcql_marker={marker}
hpcql_mark hello
cd 2>/dev/null || cd /
exec 7<&0
unset SUDO_COMMAND SUDO_USER SUDO_UID SUDO_GID SUDO_HOME
if command -v bash >/dev/null; then set -- bash --norc -pc {start_bash} bash $$
else set -- /bin/sh -l -c 'eval "$hpcql_start"'
fi
exec 6>&1
{{
  hpcql_start={after_profile} hpcql_shell=${{SHELL-}} "$@" 8>&1 >&6 6>&- </dev/null
  echo
  hpcql_mark ended >&6
}} | hpcql_watchdog {seconds} 7<&0 >/dev/null 2>&1 6>&-
exit
}}
"""


def start(marker: str, seconds: int, setup: str | None, env: Mapping[str, str], extra_path: str | None) -> bytes:
    """The start-up script. It marks `hello`, `profile` and `setup`'s exit code, or `ended` if the login shell exits."""
    path = f'export PATH="$PATH":{quote([extra_path])}; ' if extra_path else ""
    after_profile = _AFTER_PROFILE.format(
        mark=_MARK,
        marker=marker,
        adopt_own_login=quote([login_environment.ADOPT_OWN_LOGIN]),
        exports=path + _exports(env),
        setup=quote([(setup or ":").replace("\r\n", "\n")]),
        exec_shell=quote([login_environment.EXEC_SHELL]),
    )
    text = _START.format(
        functions=_MARK + _WATCHDOG,
        marker=marker,
        seconds=seconds,
        start_bash=quote([login_environment.START]),
        after_profile=quote([after_profile]),
    )
    return _encode(text)


def define_functions(marker: str) -> bytes:
    """A script that defines the shell's functions, marks `begin`, lists the exported variables, and marks 0."""
    compression = _COMPRESSION.format(commands=quote(GZIP_COMMANDS), follows=GZIP_FOLLOWS, failed=GZIP_FAILED)
    functions = _MARK + _WATCHDOG + _FUNCTIONS + compression
    return _encode(f"{{{functions}hpcql_marker={marker}; hpcql_mark begin; export -p; hpcql_mark 0; }}\n")


def exported_names(listing: bytes) -> frozenset[str]:
    return frozenset(name.decode() for name in _EXPORTED.findall(listing))


def is_spooled(command: Command) -> bool:
    return len(command.stdin) > INLINE_STDIN_BYTES


def starts_at_once(command: Command) -> bool:
    """Whether it runs as soon as it is defined. One with a long stdin does not, since its deadline would be stale."""
    return command.is_repeatable and not is_spooled(command)


def deadline(seconds: float) -> str:
    """The remote deadline is a second later than ours, so that it is the gateway that reports the time-out."""
    return str(math.ceil(seconds) + 1)


def max_output_bytes(command: Command) -> int:
    return min(command.max_output_bytes, HELD_OUTPUT_BYTES) if command.outlives_caller else command.max_output_bytes


def check(command: Command) -> None:
    """Raises ValueError if the command's name, arguments or variables cannot be written as shell text."""
    if not command.argv or command.argv[0].startswith("-"):
        raise ValueError("a command needs a name that does not start with -")
    _encode(_exports(command.env) + quote(command.argv))


def define(marker: str, command: Command, exported: Iterable[str], seconds: float, *, compress: bool) -> bytes:
    """A script that defines the command, marks `begin`, and runs the command once it has the deadline.

    For a long stdin it first marks `spool` and stores that many bytes. If it cannot, it says so and runs nothing.
    """
    prefixes = tuple(name[:-1] for name in command.unset if name.endswith("*"))
    names = [name for name in exported if name in command.unset or name.startswith(prefixes)]
    unset = f"unset {quote(names)}; " if names else ""
    if is_spooled(command):
        feed, source = "", "<&5"
    elif command.stdin:
        feed, source = f"printf '{''.join(_PRINTF_TEXT[byte] for byte in command.stdin)}' | ", ""
    else:
        feed, source = "", "</dev/null"
    run = quote(command.argv) if command.argv[0] == FULL_ENV_SH else f"exec {quote(command.argv)}"
    body = f"{feed}({unset}{_exports(command.env)}{run}) {source} 3>&- 4>&- 5<&- 6>&- 7<&-"
    if command.outlives_caller:
        how = f"hpcql_outliving {max_output_bytes(command) + 1}"
    else:
        how = "hpcql_compressed" if compress else "hpcql_watched"
    spool = f"hpcql_spool {len(command.stdin)} {SPOOL_FAILED}; " if is_spooled(command) else ""
    variables = f"hpcql_marker={marker} hpcql_seconds={deadline(seconds) if starts_at_once(command) else ''}"
    return _encode(f"{{ {variables}; hpcql_command() {{ {body}; }}; {spool}{how}; }}\n")


def _exports(env: Mapping[str, str]) -> str:
    if not all(_VARIABLE.fullmatch(name) for name in env):
        raise ValueError("a variable's name must be letters, digits and _, and not start with a digit")
    return f"export {quote(f'{name}={value}' for name, value in env.items())}; " if env else ""


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError("an argument or variable holds half of a surrogate pair, which is not text") from None
