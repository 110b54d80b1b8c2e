"""The period that holds a time, as SQL. It follows the zone's rules as Python has them: an engine's may be older."""

from itertools import pairwise

from adapters.cluster.archive.queries.reading import Reading
from adapters.cluster.lists.periods import Periods
from adapters.model.units import DAY_SECONDS

SHORT_SPAN_SECONDS = 1000 * DAY_SECONDS

_Run = tuple[int, int]
"""The first of some periods that begin at equal steps, and the step. It is 0 for a period that stands alone."""


def start_of_period(reading: Reading, periods: Periods, moment: str, rows: str) -> str:
    """SQL for `periods.start(moment)`, which holds for the rows that meet the condition `rows`."""
    # PostgreSQL has an index on `ended_at`, which is the finish of each job whose finish is neither null nor 0.
    bounded = "ended_at" if (moment, reading.dialect) == ("finished_at", "postgresql") else moment
    ((first, last),) = reading.rows(f"SELECT min({bounded}), max({bounded}) FROM jobs WHERE {rows}")
    if first is None:
        return "CAST(NULL AS FLOAT8)"
    if last - first <= SHORT_SPAN_SECONDS:
        starts = {*periods.starts(first, last)}
    else:
        # One job with a time of 0 must not cost a list of every hour since 1970.
        starts = set()
        for (day,) in reading.rows(f"SELECT DISTINCT floor({moment} / {DAY_SECONDS}) FROM jobs WHERE {rows}"):
            reading.raise_if_stopped()
            starts.update(() if day is None else periods.starts(day * DAY_SECONDS, (day + 1) * DAY_SECONDS - 1))
    steps = {later - earlier for earlier, later in pairwise(sorted(starts))}
    if bounded == moment and len(steps) == 1 and min(starts) <= first and last < max(starts) + min(steps):
        # Where no clock changes, a division is enough, which takes a tenth off the time.
        return _choice([(min(starts), min(steps))], moment)
    runs = _runs(sorted({periods.start(0), *starts}))
    return f"CASE WHEN {moment} IS NOT NULL THEN {_choice(runs, moment)} END"


def _runs(starts: list[int]) -> list[_Run]:
    """The first and the last period stand alone, since a time out of bounds counts in them."""
    runs = [(starts[0], 0)]
    for start, following in pairwise(starts[1:]):
        if following - start != runs[-1][1]:
            runs.append((start, following - start))
    return [*runs, (starts[-1], 0)]


def _choice(runs: list[_Run], moment: str) -> str:
    """Finds the run by halving, and the period within it by division: far quicker than a join with all periods."""
    if len(runs) == 1:
        start, step = runs[0]
        return f"{start} + {step} * floor(({moment} - ({start})) / {step})" if step else str(start)
    earlier, later = runs[: len(runs) // 2], runs[len(runs) // 2 :]
    return f"CASE WHEN {moment} < {later[0][0]} THEN {_choice(earlier, moment)} ELSE {_choice(later, moment)} END"
