"""A command to run on a cluster, and what it answered."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from adapters.model.problem import Problem, ProblemCode

STDERR_SHOWN_CHARACTERS = 2000
MAX_OUTPUT_BYTES = 1 << 30

Stream = Callable[[bytes], None]
"""Receives each piece of stdout as it arrives, in order, off the event loop. If it raises, the command fails."""


@dataclass(frozen=True, slots=True)
class Command:
    """Runs in the user's home folder. `unset` and then `env` apply after the login profile has run."""

    argv: tuple[str, ...]
    stdin: bytes = b""
    env: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    """Names of variables to remove. One that ends in `*` is a prefix."""
    timeout_seconds: float = 30
    max_output_bytes: int = MAX_OUTPUT_BYTES
    outlives_caller: bool = False
    """Once started, it is not stopped when the deadline passes or the connection drops: for submissions."""
    name: str | None = None
    """The command's name in messages, for when `argv[0]` is only a shell that wraps it."""
    asker: str | None = None
    """Whose share of the shell pool it uses. None for a read that serves everyone: some shells are kept for those."""
    is_bulk: bool = False
    """It is part of a download, and so runs on connections of its own, where it holds up no other kind of command."""
    is_repeatable: bool = False
    """It changes nothing. So it starts as soon as it arrives, and is sent again if no word of its start comes back."""


@dataclass(frozen=True, slots=True)
class Reply:
    exit_code: int
    stdout: bytes = b""
    """Empty if the output went to a Stream."""
    stderr: bytes = b""

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def error_text(self) -> str:
        return self.stderr.decode(errors="replace")

    def problem(self, code: ProblemCode, message: str, field: str | None = None) -> Problem:
        """A problem that carries this reply's exit code and stderr."""
        stderr = self.error_text.strip()[:STDERR_SHOWN_CHARACTERS]
        return Problem(code, message, field, self.exit_code, stderr or None)
