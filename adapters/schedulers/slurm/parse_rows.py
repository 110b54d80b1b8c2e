"""Cuts a command's output into rows while it arrives."""

import re
import secrets
from abc import ABC, abstractmethod

from adapters.model.job import Listing
from adapters.model.native import SEPARATOR
from adapters.schedulers.slurm.ids import legible_number

MARK = re.compile(r"~[\w-]+", re.ASCII)
# A piece can have megabytes. One call on so much text would hold the GIL, and so the event loop, for tens of ms.
_PART_BYTES = 1 << 16


def new_mark() -> str:
    """A separator that no job can imitate, since it is new for each command. It cannot overlap itself."""
    return "~" + secrets.token_urlsafe(5)


class RowReader(ABC):
    """Hands `take` each row, with SEPARATOR in the place of `mark`. A row that it cannot take is reported."""

    def __init__(self, mark: str, row_end: str) -> None:
        self.mark = mark
        self.listing = Listing()
        self._row_end = row_end.encode()
        self._marked_row_end = row_end.replace(mark, SEPARATOR)
        self._rest = bytearray()

    @abstractmethod
    def take(self, row: str) -> None:
        """Raises ValueError for a row that makes no sense."""

    def feed(self, piece: bytes) -> None:
        for start in range(0, len(piece), _PART_BYTES):
            self._feed_part(piece[start : start + _PART_BYTES])

    def _feed_part(self, piece: bytes) -> None:
        searched = max(len(self._rest) - len(self._row_end), 0)
        self._rest += piece
        end = self._rest.rfind(self._row_end, searched)
        if end < 0:
            return
        text = self._rest[:end].decode(errors="replace").replace(SEPARATOR, "\ufffd").replace(self.mark, SEPARATOR)
        del self._rest[: end + len(self._row_end)]
        take = self.take
        for row in _without_heading(text).split(self._marked_row_end):
            try:
                take(row)
            except ValueError:
                self.listing.unreadable.append(legible_number(row))

    def finish(self) -> Listing:
        rest = _without_heading(self._rest.decode(errors="replace").replace(self.mark, SEPARATOR))
        if rest.strip():
            self.listing.unreadable.append(legible_number(rest))
        return self.listing


def _without_heading(text: str) -> str:
    """With `-M`, squeue begins with the cluster's name, in some releases even under `--noheader`."""
    return (
        text.partition("\n")[2] if text.startswith("CLUSTER: ") and SEPARATOR not in text.partition("\n")[0] else text
    )
