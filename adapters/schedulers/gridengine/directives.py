"""A script's `#$` lines."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?([A-Za-z_]\w*)""")
_WITHOUT_VALUE = frozenset({"-h", "-cwd"})


@dataclass(frozen=True)
class Directives:
    lines: list[list[str]]

    @classmethod
    def of(cls, script: str) -> "Directives":
        """Grid Engine takes them from anywhere in a script. Those in a here-document are meant for another job."""
        lines = script.split("\n")
        last_seen = {line.lstrip("\t"): at for at, line in enumerate(lines)}
        found = []
        terminator = None
        for at, line in enumerate(lines):
            if terminator is not None:
                terminator = None if line.lstrip("\t") == terminator else terminator
            elif line.startswith("#$"):
                found.append(_WORD.findall(line[2:].partition("#")[0]))
            elif not line.lstrip().startswith("#") and (match := _HERE_DOCUMENT.search(line)):
                terminator = match[1] if last_seen.get(match[1], 0) > at else None
        return cls(found)

    def has(self, option: str) -> bool:
        return any(option in words for words in self.lines)

    def value(self, option: str) -> str | None:
        """The last one given."""
        values = [after for words in self.lines for word, after in pairwise(words) if word == option]
        return values[-1].strip("\"'") if values else None

    def slots(self) -> str | None:
        """What `-pe NAME SLOTS` asks for."""
        found = [slots for words in self.lines for word, slots in zip(words, words[2:], strict=False) if word == "-pe"]
        return found[-1] if found else None

    def without(self, options: Collection[str]) -> "Directives":
        kept = []
        for line in self.lines:
            words, rest = [], iter(line)
            for word in rest:
                if word not in options:
                    words.append(word)
                elif word not in _WITHOUT_VALUE:
                    next(rest, None)
            kept.append(words)
        return Directives(kept)

    def text(self) -> list[str]:
        return [" ".join(["#$", *words]) for words in self.lines if words]
