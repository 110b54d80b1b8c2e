"""A script's `#BSUB` lines. bsub reads them anywhere in the script, not only at its top (OpenLava 4.0)."""

import re
from collections.abc import Collection, Iterable

Option = tuple[str, ...]
"""A flag and its values."""

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*BSUB[ \t]*(-(?:.*\\\n)*.*)", re.MULTILINE)
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|(\S+)""")


def read_directives(script: str) -> list[Option]:
    return [option for line in _DIRECTIVE.findall(script) for option, _ in _read_line(line)]


def group_arguments(arguments: Iterable[str]) -> list[Option]:
    options: list[list[str]] = []
    for argument in arguments:
        if not options or _is_flag(argument):
            options.append([])
        options[-1].append(argument)
    return [tuple(option) for option in options]


def without(script: str, flags: Collection[str]) -> str:
    """The script with these options taken out of its directives, and every line where it was."""

    def rewrite(match: re.Match[str]) -> str:
        options = _read_line(match[1])
        kept = [text for option, text in options if option[0] not in flags]
        if len(kept) == len(options):
            return match[0]
        return ("#BSUB " + " ".join(kept) if kept else "#") + "\n#" * match[0].count("\n")

    return _DIRECTIVE.sub(rewrite, script)


def directive_lines(script: str) -> list[str]:
    return [match[0] for match in _DIRECTIVE.finditer(script)]


def _is_flag(word: str) -> bool:
    return word[:1] == "-" and word[1:2].isalpha()


def _read_line(line: str) -> list[tuple[Option, str]]:
    """Each option, and its text as written."""
    options: list[list[re.Match[str]]] = []
    for word in _WORD.finditer(line.replace("\\\n", "")):
        if word[0].startswith("#"):
            break
        if not options or _is_flag(word[0]):
            options.append([])
        options[-1].append(word)
    return [
        (tuple(word[1] or word[2] or word[3] or "" for word in words), " ".join(word[0] for word in words))
        for words in options
    ]
