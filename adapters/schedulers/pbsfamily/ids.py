"""Job ids: `12.server`, `12[].server` and `12[7].server`. A site may switch the server's name off."""

import re
from collections.abc import Iterable

from msgspec import Struct

from adapters.model.job import INDEX_SLOT, JobRef

_ID = re.compile(r"(\d{1,18})(\[(\d{0,9})\])?(?:\.([A-Za-z0-9_][A-Za-z0-9_.-]{0,254}))?", re.ASCII)


class JobId(Struct, frozen=True, gc=False):
    number: str
    in_array: bool
    task: int | None
    server: str | None

    @property
    def array_id(self) -> str | None:
        return f"{self.number}[]" + (f".{self.server}" if self.server else "") if self.in_array else None


def split(text: str) -> JobId | None:
    match = _ID.fullmatch(text)
    if match is None:
        return None
    number, brackets, index, server = match.groups()
    return JobId(number.lstrip("0") or "0", brackets is not None, int(index) if index else None, server)


def parse_ref(text: str) -> JobRef | None:
    parts = split(text)
    return None if parts is None else JobRef(text, parts.number, parts.task)


def same_job(asked: str, native_id: str) -> bool:
    """For ids of one number. The server's name may be left out, or cut at a dot."""
    wanted, found = split(asked), split(native_id.replace(INDEX_SLOT, ""))
    if wanted is None or found is None or (wanted.in_array and not found.in_array):
        return False
    if wanted.server is None or found.server is None:
        return True
    shorter, longer = sorted((wanted.server.lower() + ".", found.server.lower() + "."), key=len)
    return longer.startswith(shorter)


def task_template(array_id: str) -> str:
    return array_id.replace("[]", f"[{INDEX_SLOT}]")


def operands(refs: Iterable[JobRef]) -> list[str]:
    """Both spellings of each number, since qstat knows an array only with brackets and a plain job only without.

    The server's name is left out: qstat would connect to whichever host a client named there.
    """
    return [number + brackets for number in dict.fromkeys(ref.number for ref in refs) for brackets in ("", "[]")]
