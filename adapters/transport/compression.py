"""Decides whether the cluster compresses its replies, and inflates them as they arrive.

The cluster runs gzip. SSH's own compression must be chosen before the login, when nothing is known of the link, and
cannot be had where sshd refuses it or where the user's ControlMaster was started without it.
"""

import zlib
from collections import deque

from adapters.model.command import Stream
from adapters.transport.settings import Compression

FAR_SECONDS = 0.005
"""A link with a shorter round trip is taken for a local network, where compressing costs more time than it saves."""
ROUND_TRIPS_KEPT = 16
PIECE_BYTES = 1 << 18
"""The most that is inflated at once. gzip can pack a thousand bytes into one."""

_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class Link:
    """What is known of the way to one cluster."""

    def __init__(self, compression: Compression) -> None:
        self._compression = compression
        self._round_trips: deque[float] = deque(maxlen=ROUND_TRIPS_KEPT)

    def note_round_trip(self, seconds: float) -> None:
        self._round_trips.append(seconds)

    @property
    def should_compress(self) -> bool:
        """A busy machine or connection lengthens some round trips, so the shortest of the recent ones counts."""
        if self._compression != "auto":
            return self._compression == "always"
        return min(self._round_trips, default=0) >= FAR_SECONDS


class Inflater:
    """Inflates a series of gzip files into `sink`. `feed` raises zlib.error for anything else."""

    def __init__(self, sink: Stream) -> None:
        self.is_complete = True
        """Whether the input so far ends where a file does, whose checksum has then been checked."""
        self._sink = sink
        self._file = zlib.decompressobj(_GZIP_FORMAT)

    def feed(self, data: bytes) -> None:
        while True:
            piece = self._file.decompress(data, PIECE_BYTES)
            if not (data or piece):
                return
            self.is_complete = self._file.eof
            if self._file.eof:
                data, self._file = self._file.unused_data, zlib.decompressobj(_GZIP_FORMAT)
            else:
                data = self._file.unconsumed_tail
            if piece:
                self._sink(piece)
