"""Reads command lines and scripts' directives, in each of the schedulers' styles."""

import os
import re
import shlex
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class OptionError(Exception):
    def __init__(self, option: str, *, lacks_value: bool = False) -> None:
        super().__init__(f"option {option} needs a value" if lacks_value else f"unknown option {option}")
        self.option = option
        self.lacks_value = lacks_value


@dataclass(frozen=True, slots=True)
class Options:
    given: list[tuple[str, str]] = field(default_factory=list)
    """In order, each under its first spelling. A flag's value is empty; several values are joined by a space."""
    operands: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return any(name == each for each, _ in self.given)

    def all(self, name: str) -> list[str]:
        return [value for each, value in self.given if each == name]

    def get(self, name: str) -> str | None:
        """The last one wins."""
        return next(reversed(self.all(name)), None)

    def pairs(self, name: str) -> dict[str, str]:
        """Of an option that takes `KEY=VALUE,KEY=VALUE`, perhaps several times."""
        return dict(pair.partition("=")[::2] for each in self.all(name) for pair in each.split(","))

    def over(self, weaker: "Options") -> "Options":
        """A command line over a script's directives."""
        return Options(weaker.given + self.given, self.operands)


def parse_options(
    words: Sequence[str], known: Mapping[str, int], *, getopt: bool = False, mixed: bool = False
) -> Options:
    """`known` gives each option's spellings and number of values, as in `{"--output -o": 1, "-pe": 2, "-h": 0}`.

    `getopt` also takes `-fx`, `-oFILE` and `--output=FILE`. `mixed` lets options follow operands.
    """
    table = {spelling: (names.split()[0], count) for names, count in known.items() for spelling in names.split()}
    options, rest = Options(), deque(words)
    while rest:
        word = rest.popleft()
        if getopt and word == "--":
            break
        if word == "-" or not word.startswith("-"):
            options.operands.append(word)
            if mixed:
                continue
            break
        attached = None
        if getopt and word.startswith("--") and "=" in word:
            word, attached = word.split("=", 1)
        elif getopt and word not in table and not word.startswith("--"):
            word, attached = word[:2], word[2:] or None
        if word not in table:
            raise OptionError(word)
        name, count = table[word]
        if attached is not None and not count and not word.startswith("--"):
            rest.appendleft(f"-{attached}")
            attached = None
        values = [] if attached is None else [attached]
        if len(values) + len(rest) < count:
            raise OptionError(word, lacks_value=True)
        values += [rest.popleft() for _ in range(count - len(values))]
        options.given.append((name, " ".join(values)))
    options.operands.extend(rest)
    return options


def read_span(text: str) -> range | None:
    """An array's indices from `FIRST[-LAST[:STEP]]`. None if the text is anything else, or LAST is below FIRST."""
    match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", text, re.ASCII)
    if match is None:
        return None
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) or None


def directive_words(script: bytes, prefix: str, *, anywhere: bool = False) -> list[str]:
    """The words of the lines that start with `prefix`: up to the first command, or `anywhere` in the script."""
    words = []
    for line in os.fsdecode(script).split("\n"):
        if line.startswith(prefix):
            try:
                words += shlex.split(line.removeprefix(prefix), comments=True)
            except ValueError:
                raise OptionError(line) from None
        elif not anywhere and line.strip() and not line.lstrip().startswith("#"):
            break
    return words
