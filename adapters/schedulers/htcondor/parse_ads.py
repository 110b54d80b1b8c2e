"""Reads what `-json` prints: a list of ads, each of which opens and closes on a line of its own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from adapters.schedulers import api
from adapters.schedulers.htcondor.values import Ad

_CLUSTER = re.compile(r'^  "ClusterId": ([1-9]\d{0,9}),?$', re.MULTILINE | re.ASCII)
_OPENING = b"\n{\n"
# One call on megabytes of text would hold the GIL, and so the event loop, for too long.
_PART_BYTES = 1 << 16


@dataclass(slots=True)
class Ads:
    ads: list[Ad] = field(default_factory=list)
    unreadable: list[str | None] = field(default_factory=list)
    """As in `Listing`."""


class AdStream:
    """Hands over a reply's ads as they arrive. `feed` it stdout, then call `finish`. A damaged ad costs no other."""

    def __init__(self, command: str, take: Callable[[list[Ad]], None]) -> None:
        self._command, self._take = command, take
        self._unreadable: list[str | None] = []
        self._pending = bytearray()
        self._first_byte = b""

    def feed(self, data: bytes) -> None:
        if not self._first_byte:
            data = data.lstrip()
            self._first_byte, data = data[:1], data[1:]
        for at in range(0, len(data) if self._first_byte == b"[" else 0, _PART_BYTES):
            searched = max(len(self._pending) - len(_OPENING), 0)
            self._pending += data[at : at + _PART_BYTES]
            if (last := self._pending.rfind(_OPENING, searched)) > 0:
                self._read(bytes(self._pending[:last]))
                del self._pending[:last]

    def finish(self) -> list[str | None]:
        """Returns what could not be read, as in `Listing`. Raises if the list is not whole."""
        rest = bytes(self._pending.rstrip())
        if rest.endswith(b"\n]"):
            self._read(rest[:-1])
        # condor_q and condor_status print no brackets around no ads (23.9).
        elif self._first_byte:
            raise api.unreadable(
                f"{self._command} did not print a whole list in JSON. "
                "Check whether the site has replaced it with a script."
            )
        return self._unreadable

    def _read(self, part: bytes) -> None:
        # HTCondor escapes a slash only where it marks an expression. The blank keeps the length, which is quicker.
        part = part.replace(b'"\\/Expr(', b' "\\u0000')
        if (ads := _read_at_once(part)) is None:
            # Bytes that are not UTF-8 pass through HTCondor unchanged.
            found = _read_one_by_one(part.decode(errors="replace"))
            ads = found.ads
            self._unreadable += found.unreadable
        self._take(ads)


def read_ads(command: str, stdout: bytes) -> Ads:
    ads: list[Ad] = []
    stream = AdStream(command, ads.extend)
    stream.feed(stdout)
    unreadable = stream.finish()
    return Ads(ads, unreadable)


def _read_at_once(part: bytes) -> list[Ad] | None:
    """None unless it has only ads, and all are well formed."""
    try:
        ads: list[Ad] = orjson.loads(b"[%b]" % part.rstrip(b",\n"))
    except orjson.JSONDecodeError:
        return None
    return ads if all(ads) and set(map(type, ads)) == {dict} else None


def _read_one_by_one(text: str) -> Ads:
    found = Ads()
    before_first, *pieces = text.split(_OPENING.decode())
    _note_stray_lines(before_first, found)
    for piece in pieces:
        body, end, after = f"\n{piece}".partition("\n}")
        try:
            found.ads.append(orjson.loads(f"{{{body}{end}"))
        except orjson.JSONDecodeError:
            found.unreadable.append(match[1] if (match := _CLUSTER.search(body)) else None)
        _note_stray_lines(after, found)
    return found


def _note_stray_lines(between_ads: str, found: Ads) -> None:
    """condor_history prints a warning in the place of an ad that its file has damaged."""
    if between_ads.strip(",\n"):
        found.unreadable += [None for line in between_ads.split("\n") if line.strip(", \t{}")]
