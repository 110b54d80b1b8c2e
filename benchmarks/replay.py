"""Real squeue output, repeated under new numbers. Submitting 100,000 jobs would take many minutes."""

import re
import shlex
import tempfile
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from adapters.schedulers.slurm import Slurm
from adapters.schedulers.slurm.jobs import KEYS, QueueReader

MARK, ROW_MARK = "\x01", "\x02"
_PRIORITY = re.compile(rb"^((?:[^|]*\|){%d})\d+" % KEYS.index("PriorityLong"), re.MULTILINE)

# The gateway picks new separators for each command: they end the last two columns of its format.
# The stand-in's process id serves as every job's priority, so that no row is the same as in the last listing.
_SQUEUE = """#!/bin/sh
case $* in *--Format=*) ;; *) exec squeue "$@" ;; esac
for format; do :; done
row_mark=${{format##*:}}
format=${{format%,*}}
exec perl -e '($mark, $row_mark) = splice @ARGV, 1; $/ = \\65536;
  while (<>) {{ s/\\x01/$mark/g; s/\\x02/$row_mark/g; s/\\x03/$$/g; print }}' {rows} "${{format##*:}}" "$row_mark"
"""


def repeated_rows(testbed, count):
    """What squeue prints for the gateway's columns, with MARK and ROW_MARK as the separators."""
    variables = (f"{name}={value}" for name, value in Slurm.environment.items())
    columns = f"--Format={QueueReader(MARK, ROW_MARK).format}"
    rows = testbed.run("env", *variables, "squeue", "--noheader", "--noconvert", "--sort=i", columns).split("\n")
    rests = cycle(row.split("|", 2)[2] for row in rows)
    return "".join(f"{number}|{number}|{next(rests)}\n" for number in range(1, count + 1)).encode()


@contextmanager
def squeue_of(testbed, count):
    """Gives the path of a command that lists so many jobs, each of which has changed since its last run."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows").write_bytes(_PRIORITY.sub(b"\\1\x03", repeated_rows(testbed, count)))
        (folder / "squeue").write_text(_SQUEUE.format(rows=shlex.quote(str(folder / "rows"))))
        for path in (folder, *folder.iterdir()):
            path.chmod(0o755)
        yield str(folder / "squeue")
