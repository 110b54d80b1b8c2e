"""Prints each step as it ends. A terminal also gets colour, and a spinner for the step under way."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from adapters.model.problem import Problem, ProblemError
from gateway.common.wording import counted, without_cluster

_VERDICT_WIDTH, _STEP_WIDTH = 5, 12
_INDENT = " " * (2 + _VERDICT_WIDTH + _STEP_WIDTH)
_STDERR_LINES = 8
_SLOW_SECONDS = 1


class Verdict(Enum):
    OK = "ok"
    WARNING = "warn"
    FAILED = "FAIL"
    SKIPPED = "skip"


_STYLES = {Verdict.OK: "green", Verdict.WARNING: "yellow", Verdict.FAILED: "bold red", Verdict.SKIPPED: "dim"}


@dataclass(slots=True)
class Finding:
    step: str
    verdict: Verdict = Verdict.OK
    text: str = ""
    """What the step found. For a warning or a failure, it ends with the remedy."""
    problem: Problem | None = None

    def warn(self, text: str) -> None:
        self.verdict, self.text = Verdict.WARNING, text

    def fail(self, text: str, problem: Problem | None = None) -> None:
        self.verdict, self.text, self.problem = Verdict.FAILED, text, problem

    def fail_with(self, problem: Problem) -> None:
        self.fail(without_cluster(problem), problem)

    @property
    def has_failed(self) -> bool:
        return self.verdict is Verdict.FAILED


class Report:
    def __init__(self) -> None:
        # Lines are never broken, so that a host key can be copied and a message found with grep.
        self._console = Console(soft_wrap=True, highlight=False)
        self._spinner = Spinner("line")
        self._counts: Counter[Verdict] = Counter()
        self.section: list[Finding] = []
        """The findings under the last heading."""

    @property
    def has_failed(self) -> bool:
        return self._counts[Verdict.FAILED] > 0

    def heading(self, title: str) -> None:
        self.section = []
        self._console.print(Text("\n" * bool(self._counts) + _without_controls(title), "bold"))

    def note(self, text: str) -> None:
        self._console.print(Text(f"\n{_without_controls(text)}"))

    def add(self, finding: Finding) -> None:
        self.section.append(finding)
        self._counts[finding.verdict] += 1
        lines = finding.text.split("\n")
        if finding.problem and finding.problem.stderr:
            lines += [f"stderr: {line}" for line in finding.problem.stderr.splitlines()[-_STDERR_LINES:]]
        verdict = Text(finding.verdict.value.ljust(_VERDICT_WIDTH), _STYLES[finding.verdict])
        text = f"\n{_INDENT}".join(map(_without_controls, lines))
        self._console.print(Text.assemble("  ", verdict, finding.step.ljust(_STEP_WIDTH), text))

    @contextmanager
    def busy(self, step: str, activity: str) -> Iterator[None]:
        self.progress(step, activity)
        if not self._console.is_interactive:
            yield
            return
        with Live(self._spinner, console=self._console, transient=True, refresh_per_second=8):
            yield

    def progress(self, step: str, activity: str) -> None:
        self._spinner.text = Text(
            f"{' ' * _VERDICT_WIDTH}{step.ljust(_STEP_WIDTH)}{_without_controls(activity)}", "dim"
        )

    @contextmanager
    def step(self, name: str, activity: str) -> Iterator[Finding]:
        """What the block raises becomes the step's failure, so that the check goes on and the replies are saved."""
        finding, began = Finding(name), time.monotonic()
        with self.busy(name, activity):
            try:
                yield finding
            except ProblemError as error:
                finding.fail_with(error.problem)
            except Exception as error:
                finding.fail(f"hpcql itself failed: {error!r:.300}. Please report it, with what --record DIR saves.")
        if finding.verdict is Verdict.OK and (seconds := time.monotonic() - began) >= _SLOW_SECONDS:
            finding.text += f" ({seconds:.1f} s)"
        self.add(finding)

    def summarize(self) -> None:
        failures, warnings = self._counts[Verdict.FAILED], self._counts[Verdict.WARNING]
        result = f"{counted(failures, 'step')} failed" if failures else "No step failed"
        self.note(f"{result}, with {counted(warnings, 'warning')}." if warnings else f"{result}.")


def _without_controls(line: str) -> str:
    """Replaces control characters, so that a cluster's output cannot send escape codes to the terminal."""
    return "".join(each if each.isprintable() else " " if each.isspace() else "?" for each in line)
