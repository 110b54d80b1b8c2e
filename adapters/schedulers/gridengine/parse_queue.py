"""Reads `qstat -xml`: a row for each job, each started task and each range of waiting tasks."""

import re
from collections import defaultdict
from functools import lru_cache

from msgspec import Struct

from adapters.model.command import Reply
from adapters.model.native import SEPARATOR, Record
from adapters.schedulers.common.layouts import Flat, Keys, picking, taking
from adapters.schedulers.common.xml import ElementStream
from adapters.schedulers.gridengine.errors import failure

MISWRITTEN_LESS_THAN = "%lt;"
"""How Son of Grid Engine 8.1.9 escapes `<`."""

_NUMBER = re.compile(rb"<JB_job_number>\s*(\d{1,10})\s*<")
_REQUESTS = frozenset({"hard_request", "soft_request", "def_hard_request", "master_hard_request", "slave_hard_request"})
# The scheduler works these out anew on each run, so they do not show that a job has changed.
_DRIFTING = frozenset(
    {"JAT_prio", "JAT_ntix", "JB_nppri", "JB_nurg", "JB_urg", "JB_wtcontr", "JB_dlcontr", "JAT_share"}
    | {"tickets", "otickets", "ftickets", "stickets"}
)


class Row(Struct, gc=False):
    number: str
    tasks: str | None
    state: str
    owner: str | None
    record: Record
    stamp: int
    """Differs once the row has changed."""
    is_parallel: bool
    has_predecessors: bool


class _Places:
    """Where the values are in rows that have these keys."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        """One tuple for all such rows."""
        wanted = ("JB_job_number", "state", "tasks", "queue_name", "master", "JB_owner", "granted_pe")
        self.own = picking(keys, wanted)
        self.steady = taking([at for at, key in enumerate(keys) if key not in _DRIFTING])
        self.keys_hash = hash(tuple(key for key in keys if key not in _DRIFTING))
        self.has_predecessors = "predecessor_jobs" in keys or "ad_predecessor_jobs" in keys
        # An element's attributes follow it.
        latest, requests, names = {}, [], []
        for at, key in enumerate(keys):
            latest[key] = at
            tag, _, attribute = key.partition(".")
            if attribute == "name" and tag in _REQUESTS and tag in latest:
                requests.append(latest.pop(tag))
                names.append(at)
        end = len(keys) - sum(key.startswith("job_list.") for key in keys)
        self.request_names = taking(names) if names else None
        self.with_requests = taking([*range(end), *requests, *range(end, len(keys))])
        self._parts = keys[:end], [keys[at] for at in requests], keys[end:]

    def keys_with_requests(self, names: Keys) -> Keys:
        """Each request is repeated under its name, as in `hard_request.h_rt`."""
        before, tags, after = self._parts
        named = (f"{tag}.{name}" for tag, name in zip(tags, names, strict=True))
        return (*before, *named, *after)


_places = lru_cache(maxsize=1024)(_Places)
_keys_with_requests = lru_cache(maxsize=1024)(_Places.keys_with_requests)


def repeated(record: Record, key: str) -> list[str]:
    values = record.packed_values.split(SEPARATOR)
    return [value for name, value in zip(record.keys, values, strict=False) if name == key]


def legible_number(text: bytes) -> str | None:
    match = _NUMBER.search(text)
    return match[1].decode() if match else None


class ListReader:
    """`feed` it stdout, then call `finish`."""

    def __init__(self) -> None:
        self.unreadable: list[str | None] = []
        self.places: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
        """The queue instances of each started job and task, each once, the master's first."""
        self._rows: dict[tuple[str, str | None], Row] = {}
        self._jobs = ElementStream("job_list", self._take, self._reject)
        # With `-f` in the user's .sge_qstat, a job stands inside each of its queues and does not name them.
        self._queues = ElementStream("Queue-List", self._take_queue, lambda _: None)

    @property
    def rows(self) -> list[Row]:
        return list(self._rows.values())

    def feed(self, data: bytes) -> None:
        self._jobs.feed(data)
        if len(self._jobs.head) < 1024 or b"<Queue-List>" in self._jobs.head[:1024]:
            self._queues.feed(data)

    def finish(self, reply: Reply) -> "ListReader":
        self._jobs.close()
        if reply.exit_code or not self._jobs.ends_with("job_info"):
            raise failure("qstat", reply)
        return self

    def _take(self, flat: Flat) -> None:
        places, values = _places(flat[0]), flat[1]
        number, state, tasks, place, master, owner, granted = places.own((*values, None))
        legible = number and number.isascii() and number.isdigit()
        if not legible or not state:
            self.unreadable.append(number if legible else None)
            return
        key = number, tasks or None
        if place:
            if master == "MASTER":
                self.places[key] = {place: None, **self.places[key]}
            self.places[key][place] = None
        if key in self._rows:
            return
        stamp = places.keys_hash + hash(places.steady(values))
        keys = places.keys
        if places.request_names:
            keys, values = _keys_with_requests(places, places.request_names(values)), places.with_requests(values)
        record = Record("gridengine", keys, SEPARATOR.join(values).replace(MISWRITTEN_LESS_THAN, "<"))
        is_parallel = granted not in (None, "1")
        self._rows[key] = Row(number, tasks or None, state, owner, record, stamp, is_parallel, places.has_predecessors)

    def _take_queue(self, queue: Flat) -> None:
        name, jobs = None, list[tuple[str, str | None]]()
        for key, value in zip(*queue, strict=True):
            if key == "name":
                name = name or value
            elif key == "job_list.JB_job_number":
                jobs.append((value, None))
            elif key == "job_list.tasks" and jobs:
                jobs[-1] = jobs[-1][0], value or None
        if name:
            for job in jobs:
                self.places[job][name] = None

    def _reject(self, text: bytes) -> None:
        self.unreadable.append(legible_number(text))
