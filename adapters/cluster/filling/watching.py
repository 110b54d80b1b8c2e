"""The history of a cluster with no accounting of its own: no more than the queue keeps, and the gateway saw end."""

from collections.abc import Sequence

from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.filling.spans import Span, gaps, share_covered
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.model.labels import write_time
from adapters.schedulers.protocol import Capability, Site

LONGEST_PERIOD_SECONDS = 60
SHORTEST_PERIOD_SECONDS = 1
NAMED_GAPS = 3


def period(fetcher: JobFetcher, site: Site) -> float:
    """How often `follow_history` looks: well within the time that the queue keeps a finished job."""
    if fetcher.has_accounting(site):
        return LONGEST_PERIOD_SECONDS
    settings = fetcher.settings
    shortest = max(settings.cache_seconds, settings.min_refresh_seconds, SHORTEST_PERIOD_SECONDS)
    return max(shortest, min(site.keeps_ended_seconds / 4, LONGEST_PERIOD_SECONDS))


def longest_pause(fetcher: JobFetcher, site: Site) -> float:
    """If two looks at the queue are further apart than this, the time between them is a gap."""
    return 2 * period(fetcher, site) + fetcher.settings.timeout_seconds / 3


def _watched(fetcher: JobFetcher, site: Site, stretches: Sequence[Stretch]) -> list[Span]:
    now = fetcher.cluster_clock.now()
    spans: list[Span] = [(each.since, each.until) for each in stretches]
    if Capability.HISTORY in site.capabilities:
        spans.append((now - site.keeps_ended_seconds, now))
    elif spans and now - (last_look := max(end for _, end in spans)) <= longest_pause(fetcher, site):
        spans.append((last_look, now))
    return spans


def missed(fetcher: JobFetcher, site: Site, stretches: Sequence[Stretch], since: float, until: float) -> list[Span]:
    """The times in a window at which no gateway was watching."""
    return gaps(since, until, _watched(fetcher, site, stretches))


def named(times: Sequence[Span]) -> str:
    latest = ", ".join(f"from {_moment(start)} to {_moment(end)}" for start, end in times[::-1][:NAMED_GAPS])
    more = f", and at {len(times) - NAMED_GAPS} earlier times" if len(times) > NAMED_GAPS else ""
    return f"No gateway was watching {latest}{more}: jobs that ended then may be missing."


def described(
    fetcher: JobFetcher, site: Site, stretches: Sequence[Stretch], since: float, until: float
) -> tuple[float | None, str]:
    """How much of a window such a history covers, and a note that says what it is."""
    spans = _watched(fetcher, site, stretches)
    if Capability.HISTORY in site.capabilities:
        note = "This history has only the jobs that the queue still keeps, or kept when the gateway read it."
    else:
        note = "This cluster has no accounting, so its history has only the jobs that the gateway saw end."
    if times := gaps(since, until, spans):
        note += f" {named(times)}"
    return share_covered(since, until, spans) if fetcher.settings.follow_history else None, note


def _moment(seconds: float) -> str:
    return write_time(max(seconds, 0))
