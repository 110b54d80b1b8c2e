"""State letters are flags that combine (`hRq`, `Eqw`, `dRr`), so they are read one by one."""

from functools import lru_cache

from adapters.model.job import JobState

# `P` is Univa's preempted job. `x` is a job that has ended and waits for its parallel tasks; `z` is a zombie.
_FLAGS = (
    ("dxz", JobState.COMPLETING),
    ("E", JobState.BLOCKED),
    ("sSTP", JobState.SUSPENDED),
    ("rt", JobState.RUNNING),
    ("h", JobState.HELD),
    ("qw", JobState.QUEUED),
)
_KNOWN = frozenset("R").union(*(letters for letters, _ in _FLAGS))


@lru_cache(maxsize=256)
def state_of(letters: str) -> JobState:
    """HELD here includes waiting for another job, which Grid Engine also calls a hold."""
    if not _KNOWN.issuperset(letters):
        return JobState.UNKNOWN
    return next((state for flags, state in _FLAGS if not set(flags).isdisjoint(letters)), JobState.UNKNOWN)


def has_started(letters: str) -> bool:
    return "q" not in letters and "w" not in letters
