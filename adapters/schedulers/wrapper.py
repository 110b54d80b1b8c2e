"""A /bin/sh script that runs the client's script with its arguments and variables intact.

The schedulers' own options cut values at commas and newlines or mangle backslashes, and Grid Engine ignores `#!` and
obeys `#$` anywhere in a file. So all of the client's text travels as printf escapes, which no scheduler looks into.
"""

import re
from collections.abc import Iterable

from adapters.model.spec import JobSpec

_ESCAPED = re.compile(rb"[^A-Za-z0-9 _./:=+,]")
# Some schedulers read a script in lines of a fixed length.
_BYTES_A_LINE = 200
_STAY = ["trap : HUP INT QUIT TERM USR1 USR2", '"$@"; hpcql_status=$?; rm -f "$hpcql_script"; exit $hpcql_status']


def wrap(spec: JobSpec, directives: Iterable[str], *, change_folder: bool = False, stay: bool = False) -> bytes:
    """`directives` are whole lines, put at the top. `change_folder` is for a scheduler with no option for it.

    `stay` keeps this shell until the script ends, for a scheduler that signals every process of a job itself and ends
    by killing the watcher outright (Torque 6.1).
    """
    lines = ["#!/bin/sh", *directives]
    lines += [
        'hpcql_script=$(mktemp "${TMPDIR:-/tmp}/hpcql.XXXXXXXX" 2>/dev/null || mktemp "$HOME/.hpcql.XXXXXXXX")',
        f'{_printer(spec.script)} >"$hpcql_script" || exit 1',
        # A watcher removes the file, so that the script can take this shell's place and get its signals and exit code.
        # It is detached, since some schedulers wait for a job's children; a scheduler that kills it sends TERM first.
        "( (trap '' HUP INT QUIT USR1 USR2; trap 'rm -f \"$hpcql_script\"; exit' TERM",
        '  while kill -0 $$; do sleep 1 & wait $!; done; rm -f "$hpcql_script") & ) </dev/null >/dev/null 2>&1',
    ]
    if change_folder and spec.work_dir is not None:
        lines += [_assignment(spec.work_dir), 'cd "${hpcql_value%.}" || exit 1']
    lines.append("set --")
    for word in _interpreter(spec.script):
        lines += [_assignment(word), 'set -- "$@" "${hpcql_value%.}"']
    lines.append('set -- "$@" "$hpcql_script"')
    for argument in spec.arguments:
        lines += [_assignment(argument), 'set -- "$@" "${hpcql_value%.}"']
    for name, value in spec.environment:
        lines += [_assignment(value), f'export {name}="${{hpcql_value%.}}"']
    lines += _STAY if stay else ['exec "$@"']
    return "\n".join(lines).encode() + b"\n"


def _interpreter(script: str) -> list[str]:
    """The `#!` line as the kernel splits it. Naming the interpreter also works where /tmp is mounted noexec."""
    first_line = script.partition("\n")[0]
    words = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    return words or ["/bin/sh"]


def _assignment(text: str) -> str:
    # The full stop keeps the shell from dropping newlines at the end.
    return f"hpcql_value=$({_printer(text + '.')})"


def _printer(text: str) -> str:
    data = text.encode()
    pieces = (data[at : at + _BYTES_A_LINE] for at in range(0, len(data), _BYTES_A_LINE))
    escaped = (_ESCAPED.sub(lambda match: b"\\%03o" % match[0][0], piece).decode() for piece in pieces)
    return "{ " + "\n".join(f"printf '{piece}'" for piece in escaped) + "; }"
