"""How commands put numbers, times and problems to a person."""

from datetime import datetime

from adapters.model.problem import Problem


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M %Z}"


def without_cluster(problem: Problem) -> str:
    """Its message, for a place that already names the cluster."""
    return problem.message.removeprefix(f"{problem.cluster}: ")
