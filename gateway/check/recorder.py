"""A transport that records each reply. It saves only masked text, and never a command's input or variables."""

import json
import platform
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from adapters.model.command import Command, Reply, Stream
from adapters.model.problem import ProblemCode, ProblemError, bad_input
from adapters.schedulers.mask import Mask, RecordingRules
from adapters.schedulers.registry import SCHEDULERS
from adapters.transport.protocol import Transport
from gateway.check.report import Finding
from gateway.common.errors import StartupError
from gateway.common.wording import counted


@dataclass(slots=True)
class _Exchange:
    argv: tuple[str, ...]
    may_hold_jobs: bool
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytes = b""
    exit_code: int | None = None
    problem: ProblemCode | None = None


def prepare_folder(folder: Path) -> None:
    """Makes the folder. It must be empty, so that passing it on gives away nothing else."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise StartupError(f"--record: {folder} is not empty. Name a new folder.")
    except OSError as error:
        raise StartupError(f"--record: {folder} cannot be used: {error.strerror}. Name a new folder.") from None


class Recorder:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._exchanges: list[_Exchange] = []
        self._may_hold_jobs = True

    @property
    def login_user(self) -> str:
        return self._transport.login_user

    @property
    def where(self) -> str:
        return self._transport.where

    @property
    def connection_count(self) -> int:
        return self._transport.connection_count

    async def close(self) -> None:
        await self._transport.close()

    @contextmanager
    def no_jobs_printed(self) -> Iterator[None]:
        """Marks the commands run in the block as printing no job's record, so that their replies keep their numbers."""
        self._may_hold_jobs = False
        try:
            yield
        finally:
            self._may_hold_jobs = True

    async def run(self, command: Command, *, user: str | None = None, stream: Stream | None = None) -> Reply:
        exchange = _Exchange(command.argv, self._may_hold_jobs)
        self._exchanges.append(exchange)

        def copy(piece: bytes) -> None:
            exchange.stdout += piece
            if stream:
                stream(piece)

        try:
            reply = await self._transport.run(command, user=user, stream=copy if stream else None)
        except ProblemError as error:
            exchange.problem = error.problem.code
            raise
        exchange.stdout += reply.stdout
        exchange.stderr, exchange.exit_code = reply.stderr, reply.exit_code
        return reply

    def save(self, folder: Path, kind: str | None, findings: Sequence[Finding]) -> str:
        """Returns a line for the report. The findings' texts are not saved, since they name hosts and quote stderr."""
        mask = mask_for(kind)
        try:
            folder.mkdir()
            index = {
                "hpcql": version("hpcql"),
                "python": platform.python_version(),
                "scheduler": kind,
                "steps": [
                    {"step": each.step, "verdict": each.verdict.value, "code": each.problem and each.problem.code.value}
                    for each in findings
                ],
                "commands": [_save(folder, at, each, mask) for at, each in enumerate(self._exchanges, 1)],
            }
            (folder / "index.json").write_text(json.dumps(index, indent=2) + "\n")
        except OSError as error:
            raise bad_input("record", f"{folder} cannot be written: {error.strerror}. Name another folder.") from None
        return f"{counted(len(self._exchanges), 'command')} in {folder}"


def mask_for(kind: str | None) -> Mask:
    if kind is not None:
        scheduler = SCHEDULERS[kind]
        return Mask(scheduler.recording, scheduler.native, scheduler.commands)
    # No scheduler was detected, so any of them may have answered.
    words = [word for each in SCHEDULERS.values() for word in (*each.recording.words, *each.commands)]
    return Mask(RecordingRules(), None, words)


def _save(folder: Path, number: int, exchange: _Exchange, mask: Mask) -> dict[str, object]:
    argv = (posixpath.basename(exchange.argv[0]), *exchange.argv[1:])
    stdout, stderr = (each.decode(errors="surrogateescape") for each in (exchange.stdout, exchange.stderr))
    texts = {
        "stdout": mask.jobs(argv, stdout) if exchange.may_hold_jobs else mask.with_numbers(stdout),
        "stderr": mask.without_numbers(stderr) if exchange.may_hold_jobs else mask.with_numbers(stderr),
    }
    arguments = mask.arguments(argv)
    stem = f"{number:03}-{re.sub('[^A-Za-z]', '', arguments[0])[:20]}"
    files = {name: f"{stem}.{name}" for name, text in texts.items() if text}
    for name, file in files.items():
        (folder / file).write_bytes(texts[name].encode(errors="surrogateescape"))
    problem = exchange.problem and exchange.problem.value
    return {"argv": arguments, "exit_code": exchange.exit_code, "problem": problem, **files}
