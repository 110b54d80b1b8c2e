"""Chooses how long a stretch to read, so that each read has about as many jobs whatever the site."""

import math
from collections import deque

from adapters.model.problem import Problem, ProblemCode
from adapters.model.units import DAY_SECONDS

WANTED_ROWS = 20_000
WANTED_ROWS_OF_A_SCAN = 50_000
"""Where each read scans all of accounting, fewer reads are worth more memory."""
NARROWEST_SECONDS = 60
WIDEST_SECONDS = 92 * DAY_SECONDS
MOST_GROWTH = 4
AVERAGED_READS = 5
"""A quiet weekend must not widen the stretch that has the week before it."""
MOST_TIMEOUTS = 3
"""After this many in a row, it is accounting that is at fault, and not the width."""
QUICK_SECONDS = 900
"""A stretch this short does not time out for its width."""


class Width:
    def __init__(self, timeout_seconds: float, *, scans_all: bool, for_everyone: bool) -> None:
        self.seconds: float = DAY_SECONDS * (7 if scans_all else 1) * (1 if for_everyone else MOST_GROWTH)
        self._wanted_rows = WANTED_ROWS_OF_A_SCAN if scans_all else WANTED_ROWS
        # A scan takes as long whatever its width.
        self._wanted_seconds = math.inf if scans_all else timeout_seconds / 2
        self._ceiling: float = WIDEST_SECONDS
        self._timeouts = 0
        self._reads: deque[tuple[float, int]] = deque(maxlen=AVERAGED_READS)

    def note_read(self, width: float, rows: int, seconds: float) -> None:
        """Slowness only stops growth: it may be the same for any width."""
        self._timeouts = 0
        self._ceiling = min(self._ceiling * 1.1, WIDEST_SECONDS)
        if width > self.seconds / 2:
            self._reads.append((width, rows))
        if rows > self._wanted_rows:
            # A burst of jobs in a short stretch says little about the days before it.
            self.seconds = max(width * self._wanted_rows / rows, self.seconds / MOST_GROWTH, NARROWEST_SECONDS)
        else:
            usual_rows = width * sum(each for _, each in self._reads) / (sum(each for each, _ in self._reads) or 1)
            growth = min(
                self._wanted_rows / max(rows, usual_rows, 1), self._wanted_seconds / max(seconds, 1e-6), MOST_GROWTH
            )
            self.seconds = min(max(self.seconds, width * growth), self._ceiling)

    def can_halve(self, width: float) -> bool:
        return min(self.seconds, width) >= 2 * NARROWEST_SECONDS

    def halve(self, width: float, problem: Problem) -> bool:
        """Returns whether a narrower read may succeed where this one failed."""
        is_refused = problem.code is ProblemCode.LIMIT_EXCEEDED
        has_timed_out = problem.code is ProblemCode.TIMEOUT and width > QUICK_SECONDS
        if not (is_refused or has_timed_out) or not self.can_halve(width):
            return False
        self.seconds = self._ceiling = min(self.seconds, width) / 2
        self._timeouts += has_timed_out
        return is_refused or self._timeouts < MOST_TIMEOUTS
