"""The `#PBS` lines at the top of a script."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from adapters.model.problem import bad_input

PREFIX = "#PBS"
MAX_BYTES = 1 << 16

_LINE = re.compile(r"^.*", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Directives:
    lines: list[str]
    options: list[tuple[str, str]]
    """Each option's letter and value, in order."""

    def get(self, letter: str) -> str | None:
        return dict(self.options).get(letter)

    def setting(self, letter: str, name: str) -> str | None:
        """One `name=value` of an option such as -l or -W."""
        pairs = (each.partition("=") for key, value in self.options if key == letter for each in value.split(","))
        return {key.strip(): value for key, _, value in pairs}.get(name)


def read_directives(script: str, flags: str) -> Directives:
    """`flags` are the letters of the options that take no value."""
    lines = list(_lines(script))
    return Directives(lines, [option for line in lines for option in options(_words(line), flags)])


def options(words: list[str], flags: str) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        letters = word[1:] if word.startswith("-") else ""
        for at, letter in enumerate(letters, 1):
            if letter not in flags:
                yield letter, letters[at:] or next(rest, "")
                break
            yield letter, ""


def _lines(script: str) -> Iterator[str]:
    """As qsub reads them: up to the first command, with a backslash joining a line to the next."""
    lines = (match[0] for match in _LINE.finditer(script))
    room = MAX_BYTES
    for line in lines:
        text = line.strip()
        if text.startswith(PREFIX):
            while text.endswith("\\") and len(text) <= room:
                text = text[:-1] + next(lines, "")
            room -= len(text.encode())
            if room < 0:
                raise bad_input("input.script", f"The script's {PREFIX} lines pass {MAX_BYTES} bytes. Shorten them.")
            yield text
        elif text and not text.startswith("#") and not line.startswith(":"):
            return


def _words(line: str) -> list[str]:
    try:
        return shlex.split(re.split(r"\s#", line.removeprefix(PREFIX))[0])
    except ValueError:
        # qsub is the judge of a line with a stray quote.
        return line.removeprefix(PREFIX).split()
