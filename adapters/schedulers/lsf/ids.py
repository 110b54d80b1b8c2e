"""Job ids: `12`, and an array's task `12[7]`."""

import re

from adapters.model.job import JobRef
from adapters.schedulers.lsf.values import Fields

LARGEST_ID = 2**31 - 1

_ID = re.compile(r"(\d{1,10})(?:\[(\d{1,10})\])?", re.ASCII)


def job_ref(text: str) -> JobRef | None:
    match = _ID.fullmatch(text)
    if match is None:
        return None
    number, index = int(match[1]), int(match[2]) if match[2] else None
    # To bkill and its kin, 0 means all of the user's jobs.
    if not 0 < number <= LARGEST_ID or (index is not None and not 0 < index <= LARGEST_ID):
        return None
    plain = match[1].lstrip("0")
    return JobRef(native_id(plain, index) if index else plain, plain, index)


def native_id(number: str, index: int | str | None) -> str:
    return f"{number}[{index}]" if index and index != "0" else number


def id_of(fields: Fields) -> str:
    return native_id(fields.get("JOBID", ""), fields.get("JOBINDEX"))
