"""A script's `#SBATCH` lines, read as sbatch reads them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_PREFIX = "#SBATCH"
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'#\\])+""")
_QUOTING = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""")
_LETTERS = {
    "a": "array",
    "D": "chdir",
    "e": "error",
    "G": "gpus",
    "H": "hold",
    "h": "help",
    "M": "clusters",
    "n": "ntasks",
    "o": "output",
    "Q": "quiet",
    "V": "version",
    "W": "wait",
}
# sbatch takes any beginning of a long option that is not ambiguous.
_LONG_NAMES = (*_LETTERS.values(), "comment", "gres", "mem", "mem-per-cpu", "mem-per-gpu", "test-only", "usage", "wrap")


class Option(NamedTuple):
    name: str
    """The long name. Empty for a word that is neither an option nor its value."""
    value: str | None
    positions: range
    """Of its words."""


def options(words: Sequence[str]) -> Iterator[Option]:
    at = 0
    while at < len(words):
        word, first = words[at], at
        at += 1
        if not word.startswith("-") or word in ("-", "--"):
            yield Option("", word, range(first, at))
            continue
        if word.startswith("--"):
            name, equals, attached = word[2:].partition("=")
            longer = [each for each in _LONG_NAMES if each.startswith(name)]
            name, value = longer[0] if len(longer) == 1 else name, attached if equals else None
        else:
            name, value = _LETTERS.get(word[1], word[1]), word[2:] or None
        if value is None and at < len(words) and not words[at].startswith("-") and words[at] != ":":
            value = words[at]
            at += 1
        yield Option(name, value, range(first, at))


class Script:
    """Only the directives before any `#SBATCH hetjob` count here: sbatch's arguments apply to the first part."""

    def __init__(self, text: str) -> None:
        # sbatch refuses a script with no interpreter line.
        self._lines = (text if text.startswith("#!") else f"#!/bin/sh\n{text}").split("\n")
        is_code = (bool(line.strip()) and not line.lstrip().startswith("#") for line in self._lines)
        self._head_length = next((at for at, code in enumerate(is_code) if code), len(self._lines))

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    @property
    def head(self) -> list[str]:
        """The comments before the first command, where sbatch and burst buffers look for directives."""
        return self._lines[1 : self._head_length]

    def options(self) -> list[Option]:
        return [option for _, words in self._directives() for option in options(_unquoted(words))]

    def drop(self, names: Iterable[str]) -> None:
        """For options that sbatch would combine with an argument, or refuse beside it. Line numbers stay."""
        unwanted = set(names)
        for at, words in self._directives():
            dropped = {
                each for option in options(_unquoted(words)) if option.name in unwanted for each in option.positions
            }
            if dropped:
                kept = [word for position, word in enumerate(words) if position not in dropped]
                self._lines[at] = " ".join([_PREFIX, *kept]) if kept else "#"

    def annotate(self, note: str) -> None:
        at = next((at for at, _ in self._directives()), None)
        if at is None:
            self._lines.insert(1, f"# {note}")
            self._head_length += 1
        else:
            self._lines[at] += f"  # {note}"

    def _directives(self) -> Iterator[tuple[int, list[str]]]:
        for at, line in enumerate(self._lines[: self._head_length]):
            if line.startswith(_PREFIX):
                words = _words(line[len(_PREFIX) :])
                if words and words[0].lower() in ("hetjob", "packjob"):
                    return
                yield at, words


def _words(line: str) -> list[str]:
    """Up to a `#` outside quotes, with the quotes left in."""
    words: list[str] = []
    at = 0
    while True:
        while at < len(line) and line[at].isspace():
            at += 1
        match = _WORD.match(line, at)
        if match is None:
            return words
        words.append(match[0])
        at = match.end()


def _unquoted(words: list[str]) -> list[str]:
    return [_QUOTING.sub(lambda m: m[1] or re.sub(r"\\(.)", r"\1", m[2] or m[3] or ""), word) for word in words]
