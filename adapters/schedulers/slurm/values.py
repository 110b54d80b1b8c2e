"""Reads single values. Most repeat from job to job, so their readings are cached."""

import re
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from adapters.model.job import Job, JobOutcome
from adapters.schedulers.units import MIB, parse_duration, parse_size

UNSET = frozenset({"", "(null)", "N/A", "n/a", "None", "NONE", "Unknown", "None assigned"})

_MOST_HOSTS = 1 << 18
_LARGEST_SIGNAL = 64
_HOST_PATTERN = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_HOST_NUMBERS = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::(?!\d+(?:[,(]|$))[^:=,(]+)*(?:[:=](\d{1,9}))?(?=[,(]|$)", re.ASCII)
_DEPENDENCY = re.compile(r"after\w*:(\d+(?:_\d+)?)", re.ASCII)


class Resources(NamedTuple):
    cpus: int | None
    node_count: int | None
    memory_bytes: int | None
    gpus: int | None


@lru_cache(maxsize=4096)
def text(value: str) -> str | None:
    """For values that many jobs share: the cache hands all of them one string."""
    return None if value in ("", "(null)") else value


@lru_cache(maxsize=4096)
def count(value: str) -> int | None:
    return int(value) if value.isdecimal() and len(value) < 11 else None


@lru_cache(maxsize=4096)
def moment(value: str) -> float | None:
    return float(value) or None if value.isdecimal() and len(value) < 12 else None


duration = lru_cache(maxsize=4096)(parse_duration)


@lru_cache(maxsize=4096)
def time_limit(value: str) -> tuple[int | None, bool | None]:
    """The seconds, and whether it is unlimited. `NOT_SET` and `Partition_Limit` tell neither."""
    if value in ("UNLIMITED", "INFINITE"):
        return None, True
    seconds = parse_duration(value)
    return seconds, None if seconds is None else False


@lru_cache(maxsize=4096)
def resources(tres: str) -> Resources:
    """From a list such as `cpu=4,mem=8G,node=1,gres/gpu=1,gres/gpu:a100=1`, whose last two entries are one GPU."""
    amounts = tres_amounts(tres)
    gpus = count(amounts.get("gres/gpu", ""))
    if gpus is None:
        gpus = sum(count(amount) or 0 for name, amount in amounts.items() if name.startswith("gres/gpu:")) or None
    memory = parse_size(amounts.get("mem", ""), MIB) or None
    return Resources(count(amounts.get("cpu", "")), count(amounts.get("node", "")), memory, gpus)


def tres_amounts(tres: str) -> dict[str, str]:
    return {name: amount for name, _, amount in (entry.partition("=") for entry in tres.split(","))}


@lru_cache(maxsize=4096)
def gres_gpus(gres: str) -> int:
    """The GPUs in `gpu:2`, `gres:gpu:a100:2` (21.08), `gres/gpu=2` (23.11) or a node's `gpu:a:2(S:0),gpu:b:2`."""
    return sum(int(amount or 1) for amount in _GPUS.findall(gres))


@lru_cache(maxsize=4096)
def dependencies(value: str) -> tuple[str, ...]:
    """From `afterok:12(unfulfilled),afterany:13_*(unfulfilled)`. Slurm removes an entry once it is met."""
    return tuple(dict.fromkeys(_DEPENDENCY.findall(value)))


@lru_cache(maxsize=4096)
def hosts(value: str) -> tuple[str, ...] | None:
    """Writes out `em[021,119-121],r[1-2]n[1-4]`. None if it is no such list."""
    if value in UNSET:
        return ()
    patterns = _HOST_PATTERN.findall(value)
    if ",".join(patterns) != value:
        return None
    names: list[str] = []
    for pattern in patterns:
        pieces = re.split(r"[\[\]]", pattern)
        choices = [_host_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        if not 0 < prod(map(len, choices)) <= _MOST_HOSTS - len(names):
            return None
        names += map("".join, product(*choices))
    return tuple(dict.fromkeys(names))


def _host_numbers(spans: str) -> list[str]:
    numbers: list[str] = []
    for span in spans.split(","):
        match = _HOST_NUMBERS.fullmatch(span)
        if match is None or int(match[2] or match[1]) - int(match[1]) > _MOST_HOSTS - len(numbers):
            return []
        numbers += (str(each).zfill(len(match[1])) for each in range(int(match[1]), int(match[2] or match[1]) + 1))
    return numbers


@lru_cache(maxsize=1024)
def exit_status(value: str) -> tuple[int | None, int | None]:
    """The code or the signal, from sacct's `3:0` or from the raw wait status that older squeues print (768)."""
    first, colon, second = value.partition(":")
    code, signal = count(first), count(second)
    if code is not None and not colon:
        code, signal = divmod(code & 0xFF7F, 256) if code <= 0xFFFF else (None, None)
    if code is None or signal is None:
        return None, None
    # `0:125` is Slurm's own mark for a job that ran out of memory, and no signal.
    return (code, None) if signal == 0 else (None, signal if signal <= _LARGEST_SIGNAL else None)


def set_exit(job: Job, value: str) -> None:
    """Slurm writes `0:0` for a job that it stopped itself, which is not the script's exit code."""
    code, job.exit_signal = exit_status(value)
    job.exit_code = code if code or job.outcome is JobOutcome.SUCCEEDED else None
