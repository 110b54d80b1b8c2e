"""What a section of the benchmark finds."""

import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    measured: str
    target: str
    is_met: bool


@dataclass(frozen=True)
class Race:
    """Median seconds for the same work, by way of doing it."""

    title: str
    seconds: dict[str, float]


def check(condition, what):
    if not condition:
        raise SystemExit(f"The benchmark stopped, since this does not hold: {what}.")


def interleaved(ways, rounds):
    """Each way's median seconds, and its last answer. They take turns, and the first round only warms them up."""
    times, answers = {name: [] for name in ways}, {}
    for _ in range(rounds + 1):
        for name, way in ways.items():
            began = time.perf_counter()
            answer = way()
            times[name].append(time.perf_counter() - began)
            answers[name] = answer
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}, answers


def milliseconds(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.03 else 0}f} ms"


def table(figures):
    rows = [f"| {each.work} | {each.measured} | {each.target} | {'yes' if each.is_met else 'NO'} |" for each in figures]
    return "\n".join(["| Work | Measured | Target | Met |", "| --- | --- | --- | --- |", *rows])
