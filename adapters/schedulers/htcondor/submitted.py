"""What is known of a job from its submission, and its native record. What jobs have in common is read once."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import orjson
from msgspec.structs import replace

from adapters.schedulers import api
from adapters.schedulers.htcondor import attributes, runs
from adapters.schedulers.htcondor.values import Ad, all_written, count, moment, text

_NOT_IN_RECORD = frozenset((attributes.MARKER, attributes.INDICES, "ServerTime"))
_TIME_LIMITS = (attributes.TIME_LIMIT, "AllowedExecuteDuration", "AllowedJobDuration")
# These differ between jobs that are otherwise alike, and have these types unless an owner has edited them.
_OWN: dict[str, type] = {
    **dict.fromkeys(("GlobalJobId", "JobBatchName", "DAGNodeName", "Owner", "AcctGroupUser"), str),
    **dict.fromkeys(("Args", "Arguments", "Iwd", "Out", "Err"), str),
    **dict.fromkeys(("ClusterId", "ProcId", attributes.INDEX, "DiskUsage", "ImageSize"), int),
    **dict.fromkeys(("QDate", "EnteredCurrentStatus", "LastRejMatchTime"), int),
}
_MOST_KEPT = 1024


class Alike:
    """Reads the ads that have these attributes."""

    def __init__(self, *names: str) -> None:
        self._keys = tuple(sorted(set(names) - _NOT_IN_RECORD))
        self._common_keys = [key for key in self._keys if key not in _OWN]
        own_keys = [key for key in self._keys if key in _OWN]
        places = {key: at for at, key in enumerate(self._common_keys + own_keys)}
        self._common, self._own = _taking(self._common_keys), _taking(own_keys)
        self._own_types = [_OWN[key] for key in own_keys]
        self._in_order = _taking([places[key] for key in self._keys])
        self._known: dict[bytes | None, tuple[api.Job, str]] = {}

    def read(self, ad: Ad, number: str, native_id: str) -> api.Job:
        common, own = self._common(ad), self._own(ad)
        try:
            # Python takes 0, 0.0 and false for one key, and cannot hash a list.
            key = orjson.dumps(common)
        except orjson.JSONEncodeError:
            key = None
        model, form = self._known.get(key) or self._read_common(key, common)
        packed = form % own if [*map(type, own)] == self._own_types else ""
        text_of: Callable[[str], str | None] = ad.get
        # An expression has one more of these characters.
        if not packed or packed.count(api.SEPARATOR) >= len(self._keys):
            packed, text_of = form % tuple(all_written(own)), partial(text, ad)
        job = replace(model)
        job.number, job.native_id, job.submitted_at = number, native_id, moment(ad, "QDate")
        job.name, job.owner = text_of("JobBatchName") or None, text_of("Owner") or None
        job.submit_host = (text_of("GlobalJobId") or "").partition("#")[0].rpartition("@")[2] or None
        job.work_dir = folder = text_of("Iwd") or None
        job.stdout_pattern, job.stderr_pattern = _path(folder, text_of("Out")), _path(folder, text_of("Err"))
        if attributes.MARKER in ad:
            job.marker = text(ad, attributes.MARKER) or ""
        job.record = api.Record("htcondor", self._keys, packed)
        return job

    def _read_common(self, key: bytes | None, common: Sequence[object]) -> tuple[api.Job, str]:
        """A job to copy, and its record's values with `%s` for each of a job's own."""
        texts = [each.replace("%", "%%") for each in all_written(common)] + ["%s"] * len(self._own_types)
        known = _model(dict(zip(self._common_keys, common, strict=True))), api.SEPARATOR.join(self._in_order(texts))
        if len(self._known) >= _MOST_KEPT:
            self._known.clear()
        if key is not None:
            self._known[key] = known
        return known


def _taking(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """As `itemgetter`, which gives no tuple for fewer than two keys."""
    return itemgetter(*keys) if len(keys) > 1 else lambda values: tuple(values[key] for key in keys)


def _path(folder: str | None, path: str | None) -> str | None:
    return posixpath.join(folder, path) if folder and path and path[0] != "/" else path or None


def _model(ad: Ad) -> api.Job:
    """A job to copy."""
    most_running = count(ad, "JobMaterializeLimit")
    return api.Job(
        number="",
        native_id="",
        state=api.JobState.QUEUED,
        marker="",
        account=text(ad, "AcctGroup"),
        time_limit_seconds=min(filter(None, [count(ad, key) for key in _TIME_LIMITS if key in ad]), default=None),
        cpus=runs.cpus(ad, has_slot=False),
        gpus=runs.gpus(ad, has_slot=False),
        node_count=runs.node_count(ad),
        memory_bytes=runs.memory_bytes(ad, "RequestMemory"),
        node_names=(),
        depends_on=(),
        # A factory with only `max_idle` has the largest integer here.
        array_max_running=most_running if most_running and most_running < 2**31 - 1 else None,
    )
