"""Reads the file that gives a provider's identities their Unix users, one to a line."""

import logging
import re
import string
import unicodedata
from pathlib import Path

from adapters.model.users import USER_NAME_RULE, is_user_name
from gateway.common.errors import StartupError

log = logging.getLogger(__name__)

MAX_FILE_CHARACTERS = 16 << 20
MAX_LINE_CHARACTERS = 2000
MISTAKES_SHOWN = 20

_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# A grid-mapfile writes a quote inside quotes as \", and a spreadsheet as "".
_FIELD = re.compile(r'"((?:\\"|""|[^"])*+)"(?![^\s,;])|(#.*)|([^\s,;]+)')
_IDENTITY = r'"?(?:identity|id|oid|sub|subject|dn|eppn|upn|e-?mail|claim|name|(?:preferred_)?username)"?'
_USER = r'"?(?:unix|local|linux)?[ _-]?(?:user[ _-]?(?:name)?|account|login)"?'
_HEADINGS = re.compile(rf"{_IDENTITY} ?([,;\t ])\s*{_USER}", re.IGNORECASE)
_REVERSED_HEADINGS = re.compile(rf"{_USER} ?([,;\t ])\s*{_IDENTITY}", re.IGNORECASE)
_QUOTES = '"\u2018\u2019\u201c\u201d\u201e\u00ab'


def folded(name: str) -> str:
    """Only A to Z: Unicode's rules would make the Kelvin sign a `k`, and so let one name pass for another."""
    return name.translate(_LOWER_CASE)


def read_user_map(file: Path, *, fold_case: bool) -> dict[str, str]:
    """The users, by identity. Raises StartupError, which names each line at fault."""
    users: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    mistakes: list[str] = []
    separator, is_reversed = "\t", False
    for number, line in enumerate(_read(file).split("\n"), 1):
        try:
            if not line or not (fields := _fields(line, separator)):
                continue
            row = re.sub(" +", " ", line.strip(" \t,;"))
            if headings := _HEADINGS.fullmatch(row) or _REVERSED_HEADINGS.fullmatch(row):
                if users:
                    raise ValueError("these are headings, but lines come before them. Start a title with #")
                separator, is_reversed = headings[1].strip() or "\t", headings.re is _REVERSED_HEADINGS
                continue
            identity, user = _entry(fields[::-1] if is_reversed else fields)
            identity = folded(identity) if fold_case else identity
            first_line = first_lines.setdefault(identity, number)
            if users.setdefault(identity, user) != user:
                raise ValueError(f"line {first_line} gives {identity!r} another user, {users[identity]}. Remove one")
        except ValueError as error:
            mistakes.append(f"{file}, line {number}: {error}.")
            if len(mistakes) == MISTAKES_SHOWN:
                break
    if mistakes:
        raise StartupError("\n".join(mistakes))
    if not users:
        log.warning("The user map %s names nobody.", file)
    return users


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise StartupError(f"{file}: {error.strerror}. Set user_map to a file that the gateway can read.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise StartupError(f"{file}: this is not UTF-8 text. Save the user map with the encoding UTF-8.")
    if len(text) > MAX_FILE_CHARACTERS:
        raise StartupError(f"{file}: this is over {MAX_FILE_CHARACTERS >> 20} MiB. Cover most users by user_pattern.")
    return text


def _fields(line: str, separator: str) -> list[str]:
    if len(line) > MAX_LINE_CHARACTERS:
        raise ValueError(f"this is over {MAX_LINE_CHARACTERS:,} characters long. Write one identity to a line")
    cells = [cell.strip() for cell in line.split(separator) if cell.strip()]
    # A spreadsheet quotes a cell only if it holds the separator, which the headings show.
    is_bare = not re.search(f"[#{_QUOTES}]|^\\s*'", line)
    if len(cells) == 2 and is_bare and not cells[0].endswith((",", ";")) and any(map(is_user_name, cells)):
        return cells
    fields = []
    for quoted, comment, bare in _FIELD.findall(line):
        if bare and bare[0] in f"'{_QUOTES}":
            raise ValueError('a quote is not closed, or is not a plain one. Write "IDENTITY" USER')
        if not comment and (field := bare or re.sub(r'\\"|""', '"', quoted).strip()):
            fields.append(field)
    return fields


def _entry(fields: list[str]) -> tuple[str, str]:
    if len(fields) == 1:
        raise ValueError(f"{fields[0]!r} stands alone. Write an identity, a blank and a Unix user")
    if len(fields) > 2:
        raise ValueError(
            f"there are {len(fields)} fields, so it is unclear which user {fields[0]!r} has. Give one user, put an "
            'identity that has blanks or commas in "quotes", and start a comment with #'
        )
    identity, user = fields
    if hidden := next((each for each in identity + user if not each.isprintable()), None):
        name = unicodedata.name(hidden, "control character").lower()
        raise ValueError(f"there is a {name} (U+{ord(hidden):04X}). Remove it, or type a plain one")
    # Not mended here, since a claim is compared as it comes, and normalising turns the Kelvin sign into a K.
    if not unicodedata.is_normalized("NFC", identity):
        raise ValueError(f"{identity!a} is not in Unicode's usual form, NFC, so it would not match. Type it again")
    if not is_user_name(user):
        raise ValueError(f"{user!r} is not the name of a Unix user. After the identity, give one of {USER_NAME_RULE}")
    return identity, user
