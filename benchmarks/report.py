"""What a section of the benchmark finds."""

import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    measured: str
    target: str = ""
    """Empty for a figure that is only there to be compared."""
    is_met: bool = True


@dataclass(frozen=True)
class Race:
    """Median seconds for the same work, by way of doing it."""

    title: str
    seconds: dict[str, float]


@dataclass(frozen=True)
class Spread:
    """One figure's value in each round. `f"{spread:.1f}"` gives "1.4 (1.3 to 1.6)": the median, and the middle 80%."""

    values: list[float]

    @property
    def median(self):
        return statistics.median(self.values)

    def __truediv__(self, other):
        """The ratio within each round, so that a slow spell of the machine counts on both sides."""
        return Spread([mine / theirs for mine, theirs in zip(self.values, other.values, strict=True)])

    def shown(self, written):
        """`written` turns one value into text, as `milliseconds` does."""
        low, *_, high = statistics.quantiles(self.values, n=10, method="inclusive")
        return f"{written(self.median)} ({written(low)} to {written(high)})"

    def __format__(self, layout):
        return self.shown(lambda value: format(value, layout))


def check(condition, what):
    if not condition:
        raise SystemExit(f"The benchmark stopped, since this does not hold: {what}.")


def in_turns(ways, rounds, clock=time.perf_counter, before_round=None):
    """Each way's seconds as a Spread, and its last answer. They take turns, after a round that only warms them up."""
    times, answers = {name: [] for name in ways}, {}
    for _ in range(rounds + 1):
        if before_round:
            before_round()
        for name, way in ways.items():
            began = clock()
            answer = way()
            times[name].append(clock() - began)
            answers[name] = answer
    return {name: Spread(seconds[1:]) for name, seconds in times.items()}, answers


def medians(seconds):
    return {name: each.median for name, each in seconds.items()}


def interleaved(ways, rounds):
    """As `in_turns`, with only each way's median."""
    seconds, answers = in_turns(ways, rounds)
    return medians(seconds), answers


def milliseconds(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.03 else 0}f} ms"


def table(figures):
    def verdict(figure):
        return figure.target and ("yes" if figure.is_met else "NO")

    rows = [f"| {each.work} | {each.measured} | {each.target} | {verdict(each)} |" for each in figures]
    return "\n".join(["| Work | Measured | Target | Met |", "| --- | --- | --- | --- |", *rows])
