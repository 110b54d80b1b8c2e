"""Signal handlers for start-up and clean-up. In between, the server has its own."""

import signal
import sys
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
INTERRUPTED = 128 + signal.SIGINT
"""The exit code of a command that a signal stopped before its end."""


def exit_on_signals(*, on_hangup: bool = True) -> None:
    """Makes a stop signal, or a closed terminal, raise SystemExit, so that what was set up is taken down."""
    for number in STOP_SIGNALS:
        signal.signal(number, _exit)
    # Under nohup SIGHUP is ignored, and must stay so.
    if on_hangup and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: signal.raise_signal(signal.SIGTERM))


def ignore_signals() -> None:
    """Keeps a second signal from interrupting the clean-up."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _exit(number: int, frame: FrameType | None) -> None:
    ignore_signals()
    sys.exit(128 + number)
