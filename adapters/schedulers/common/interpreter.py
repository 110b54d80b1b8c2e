"""What a script's `#!` line asks for."""

import posixpath
from dataclasses import dataclass
from itertools import dropwhile

BOURNE_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh"})
C_SHELLS = frozenset({"csh", "tcsh"})


@dataclass(frozen=True, slots=True)
class Interpreter:
    words: tuple[str, ...]
    """As the kernel splits the line: the program, and all the rest as one argument."""

    @classmethod
    def of(cls, script: str) -> "Interpreter | None":
        first_line = script.partition("\n")[0]
        words = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
        return cls(tuple(words)) if words else None

    @property
    def name(self) -> str:
        """Such as `bash`, for `/bin/bash -l` and for `/usr/bin/env bash`."""
        names = (posixpath.basename(word) for word in " ".join(self.words).split() if not word.startswith("-"))
        return next((name for name in names if name != "env"), "env")

    @property
    def is_shell(self) -> bool:
        return self.name in BOURNE_SHELLS | C_SHELLS

    @property
    def path(self) -> str | None:
        """None where `env` or PATH finds the program."""
        program = self.words[0]
        return program if program.startswith("/") and posixpath.basename(program) == self.name else None

    @property
    def options(self) -> list[str]:
        """The words after the program's name."""
        words, name = " ".join(self.words).split(), self.name
        return list(dropwhile(lambda word: posixpath.basename(word) != name, words))[1:]

    @property
    def wants_login(self) -> bool:
        options = self.options
        return any(each == "--login" or (each[:1] == "-" and each[1:].isalpha() and "l" in each) for each in options)

    @property
    def changes_the_run(self) -> bool:
        """Whether a shell has options such as `-e` or `-x`, and not only those that choose its start-up files."""
        harmless = {"-", "--", "-l", "--login", *(["-f"] if self.name in C_SHELLS else [])}
        return self.is_shell and not harmless.issuperset(self.options)
