"""The `#PBS` lines at the top of a script."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from adapters.model.problem import bad_input

PREFIX = "#PBS"
MAX_BYTES = 1 << 16

_LINE = re.compile(r"^.*", re.MULTILINE)
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S)+""", re.ASCII)
_QUOTING = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")


@dataclass(frozen=True, slots=True)
class Directives:
    lines: list[str]
    options: list[tuple[str, str]]
    """Each option's letter and value, in order."""

    def get(self, letter: str) -> str | None:
        return dict(self.options).get(letter)

    def setting(self, letter: str, name: str) -> str | None:
        """The last `name=value` of an option such as -l or -W."""
        return next(reversed(self._settings(letter, name)), None)

    def first_setting(self, letter: str, name: str) -> str | None:
        """Of two directives for one resource, OpenPBS's qsub keeps the first."""
        return next(iter(self._settings(letter, name)), None)

    def _settings(self, letter: str, name: str) -> list[str]:
        pairs = (each.partition("=") for key, value in self.options if key == letter for each in value.split(","))
        return [value.strip() for key, _, value in pairs if key.strip() == name]


def read_directives(script: str, flags: str, native_arguments: Sequence[str] = ()) -> Directives:
    """`flags` are the letters of the options that take no value. `-C` among the arguments changes the prefix."""
    prefix = dict(_options(native_arguments, flags)).get("C", PREFIX)
    lines = list(_lines(script, prefix)) if prefix else []
    return Directives(lines, [each for line in lines for each in _options(_words(line.removeprefix(prefix)), flags)])


def read_arguments(arguments: Sequence[str], flags: str) -> Directives:
    """qsub's arguments, which it reads as it does a directive's words."""
    return Directives([], list(_options(arguments, flags)))


def _options(words: Sequence[str], flags: str) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        letters = word[1:] if word.startswith("-") else ""
        for at, letter in enumerate(letters, 1):
            if letter not in flags:
                yield letter, letters[at:] or next(rest, "")
                break
            yield letter, ""


def _lines(script: str, prefix: str) -> Iterator[str]:
    """As qsub reads them: up to the first command, with a backslash joining a line to the next."""
    lines = (match[0] for match in _LINE.finditer(script))
    room = MAX_BYTES
    for line in lines:
        text = line.strip()
        if text.startswith(prefix):
            pieces = [text]
            while pieces[-1].endswith("\\"):
                pieces[-1:] = pieces[-1][:-1], next(lines, "")
            text = "".join(pieces)
            room -= len(text.encode())
            if room < 0:
                raise bad_input("input.script", f"The script's {PREFIX} lines pass {MAX_BYTES} bytes. Shorten them.")
            yield text
        elif text and not text.startswith("#") and not line.startswith(":"):
            return


def _words(text: str) -> list[str]:
    """Neither qsub knows comments: after a `#`, OpenPBS refuses the line and Torque obeys any further options."""
    return [_QUOTING.sub(lambda match: match[1] or match[2] or match[3] or "", word) for word in _WORD.findall(text)]
