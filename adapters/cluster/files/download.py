"""Reads a file of any size in pieces, each with a command of its own on the connections that are kept for downloads.

A piece is asked for only when the client has room for it. So a slow client holds no shell and no remote process, and
the gateway holds two pieces at most: the one being sent, and the next.
"""

import asyncio
import hashlib
import posixpath
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass

from adapters.cluster.commands.runner import Runner
from adapters.cluster.files import commands, paths
from adapters.cluster.files.commands import Piece, Read
from adapters.model.problem import Problem, ProblemCode, ProblemError

SMALLEST_PIECE_BYTES = 256 << 10
LARGEST_PIECE_BYTES = 4 << 20
PIECE_SECONDS = 1
"""Pieces grow while they take less than this, and shrink otherwise, so that a slow network is no time-out."""
SAMPLE_BYTES = 4 << 10
"""How much is read again, in each of two places, to tell a file that has grown from one that was written anew."""

GetRunner = Callable[[], Awaitable[Runner]]
"""Asked for each piece, since a reload may replace the cluster. It raises if the download may not go on."""

_MISSING = Problem(ProblemCode.NOT_FOUND, "The file is not there any more. List its folder again.")
_CHANGED = Problem(ProblemCode.CONFLICT, "The file changed while it was read. Download it when the job has written it.")


@dataclass(frozen=True, slots=True)
class Download:
    """The bytes that one file had when it was opened. It may grow meanwhile."""

    _runner: GetRunner
    _work_dir: str
    _path: str
    _opened: Piece

    @classmethod
    async def open(cls, runner: GetRunner, work_dir: str, path: str) -> "Download":
        (piece,) = await _read(await runner(), Read(work_dir, path, 0, SAMPLE_BYTES))
        return cls(runner, work_dir, path, piece)

    @property
    def size(self) -> int:
        return self._opened.file_size

    @property
    def name(self) -> str:
        return paths.to_bytes(posixpath.basename(self._path)).decode(errors="replace")

    @property
    def tag(self) -> str:
        """The same on every replica, for as long as the file stays as it is."""
        return hashlib.sha256(self._opened.version).hexdigest()[:32]

    async def pieces(self, start: int, stop: int) -> AsyncGenerator[memoryview, None]:
        """Raises in place of the first piece that comes after a change, unless the file has only grown."""
        if start >= stop:
            return
        reading = asyncio.create_task(self._timed_piece(start, min(SMALLEST_PIECE_BYTES, stop - start), b""))
        try:
            while start < stop:
                data, seconds = await reading
                if (start := start + len(data)) < stop:
                    length = len(data) * 2 if seconds < PIECE_SECONDS else len(data) // 2
                    length = min(max(length, SMALLEST_PIECE_BYTES), LARGEST_PIECE_BYTES, stop - start)
                    reading = asyncio.create_task(self._timed_piece(start, length, bytes(data[-SAMPLE_BYTES:])))
                yield data
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _timed_piece(self, offset: int, length: int, last_bytes: bytes) -> tuple[memoryview, float]:
        """`last_bytes` are those that were read just before `offset`."""
        began = time.monotonic()
        (piece,) = await _read(await self._runner(), Read(self._work_dir, self._path, offset, length))
        seconds = time.monotonic() - began
        if piece.inode != self._opened.inode or len(piece.data) != length:
            raise ProblemError(_CHANGED)
        is_unchanged = piece.is_steady and piece.version == self._opened.version
        if not is_unchanged and not await self._has_only_grown(offset, last_bytes):
            raise ProblemError(_CHANGED)
        return piece.data, seconds

    async def _has_only_grown(self, offset: int, last_bytes: bytes) -> bool:
        """A file that `>` has emptied keeps its inode and may soon be longer than it was, so its size is no proof."""
        samples = (0, self._opened.data), (offset - len(last_bytes), last_bytes)
        run = await self._runner()
        again = await _read(run, *(Read(self._work_dir, self._path, at, len(data)) for at, data in samples))
        return all(
            piece.inode == self._opened.inode and piece.file_size > self.size and piece.data == data
            for piece, (_, data) in zip(again, samples, strict=True)
        )


async def _read(run: Runner, *questions: Read) -> list[Piece]:
    try:
        answers = await commands.ask(run, list(questions))
    except ProblemError as error:
        if error.problem.code is not ProblemCode.CLUSTER_UNREACHABLE:
            raise
        # One dropped connection should not cost the gigabytes that came before it.
        answers = await commands.ask(run, list(questions))
    pieces = []
    for answer in map(answers.get, questions):
        if not isinstance(answer, Piece):
            raise ProblemError(answer if isinstance(answer, Problem) else _MISSING)
        pieces.append(answer)
    return pieces
