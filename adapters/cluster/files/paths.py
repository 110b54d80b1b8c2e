"""Paths from a job's folder: as clients write them, and as the cluster has them.

A name on the cluster is any bytes, held here with `surrogateescape`. JSON cannot carry those that are not UTF-8, so a
client sees each such byte as one private-use character, U+EF80 to U+EFFF, and can send the path back as it is.
"""

import re

from adapters.model.problem import bad_input, over_limit
from adapters.model.text import NOT_TEXT

MAX_PATH_BYTES = 4095
MAX_NAME_BYTES = 255

_STAND_INS = 0xEF00
# A name that really holds a stand-in is shown by its bytes too, so that no two names look the same.
_NOT_SHOWN = re.compile("[\udc80-\udcff\uef80-\uefff]")
_TO_BYTES = {_STAND_INS + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}


def to_bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def from_bytes(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def shown(path: str) -> str:
    return _NOT_SHOWN.sub(lambda found: "".join(chr(_STAND_INS + byte) for byte in to_bytes(found[0])), path)


def checked(given: str, field: str) -> str:
    """A client's path as the cluster has it, with no empty or `.` parts. The folder itself is `.`."""
    if NOT_TEXT.search(given):
        raise bad_input(field, f"A path in `{field}` holds a NUL or half a character, which no file's name can.")
    if len(given) > MAX_PATH_BYTES or len(path := to_bytes(given.translate(_TO_BYTES))) > MAX_PATH_BYTES:
        raise over_limit(f"A path in `{field}` is at most {MAX_PATH_BYTES:,} bytes.", field)
    names = [name for name in path.split(b"/") if name not in (b"", b".")]
    if path.startswith(b"/") or b".." in names:
        raise bad_input(
            field, f"A path in `{field}` begins at `workDir` and stays in it. Leave out `..` and a first `/`."
        )
    if any(len(name) > MAX_NAME_BYTES for name in names):
        raise over_limit(f"A file's or folder's name in `{field}` is at most {MAX_NAME_BYTES} bytes.", field)
    return from_bytes(b"/".join(names)) or "."
