"""The text of `qstat -f` and `pbsnodes -a`: a heading, indented `key = value` lines, and an empty line."""

import re

from adapters.model.problem import unreadable
from adapters.schedulers.common.layouts import Entries

ENTRY = re.compile(r"^ {4,5}([A-Za-z_][\w.:-]*) = (.*)", re.MULTILINE | re.ASCII)


def read_entries(body: str) -> Entries:
    """The lines under one heading."""
    entries: Entries = ENTRY.findall(body)
    if len(entries) == body.count("\n") + 1:
        return entries
    # Without -w, qstat folds a long value in mid-word, with a newline and a tab.
    pieces: list[tuple[str, list[str]]] = []
    for line in body.split("\n"):
        if match := ENTRY.match(line):
            pieces.append((match[1], [match[2]]))
        elif pieces:
            pieces[-1][1].append(line[1:] if line.startswith("\t") else line.lstrip(" "))
    return [(key, "".join(parts)) for key, parts in pieces]


def read_blocks(text: str, heading: str, command: str) -> list[tuple[str, Entries]]:
    """Each block's name and entries. Raises where there is text but no block."""
    parts = re.split(rf"^{heading}(\S+)\n(?= {{4}})", text, flags=re.MULTILINE)
    if len(parts) == 1 and text.strip():
        raise unreadable(f"The output of {command} is not in a known form. Run it by hand to see what it prints.")
    return [(name, read_entries(body.rstrip("\n"))) for name, body in zip(parts[1::2], parts[2::2], strict=True)]
