"""`hpcql archive status`."""

import asyncio
from collections.abc import Collection, Iterator

from adapters.cluster.fleet import ArchiveStatus, Holding, Stretch
from gateway.cli.archive_opening import lasting_archive
from gateway.common.logs import configure_logs
from gateway.common.wording import counted, local_time
from gateway.settings import Settings


def print_status(settings: Settings) -> None:
    async def read() -> ArchiveStatus:
        async with lasting_archive(settings) as archive:
            return await archive.status()

    configure_logs("error", "text")
    print(*status_lines(asyncio.run(read()), settings.clusters), sep="\n")


def status_lines(status: ArchiveStatus, clusters: Collection[str]) -> Iterator[str]:
    yield f"{status.place}: {status.size_bytes / 1e6:,.1f} MB"
    for holding in status.holdings:
        reader = f", as {holding.reader} sees it" if holding.reader else ""
        ends = ""
        if holding.first_end is not None and holding.last_end is not None:
            ends = f", which ended from {local_time(holding.first_end)} to {local_time(holding.last_end)}"
        yield f"\n{holding.cluster}{reader}: {counted(holding.job_count, 'job')}{ends}"
        for since, until, words in sorted(_periods(holding)):
            yield f"  {local_time(since)} to {local_time(until)}  {words}"
        if not holding.stretches:
            yield "  No stretch of time is covered."
    held = {holding.cluster for holding in status.holdings}
    yield from (f"\n{cluster}: nothing yet" for cluster in clusters if cluster not in held)


def _periods(holding: Holding) -> Iterator[tuple[float, float, str]]:
    """The stretches that accounting covers for all users, any other stretch outside those, and the gaps."""
    full = [each for each in holding.stretches if each.owner is None and not each.watched]
    for stretch in holding.stretches:
        if stretch in full or not any(each.since <= stretch.since and stretch.until <= each.until for each in full):
            yield stretch.since, stretch.until, _words(stretch)
    reached = None
    for stretch in (each for each in holding.stretches if each.owner is None):
        if reached is not None and stretch.since > reached:
            yield reached, stretch.since, "gap"
        reached = max(reached or stretch.until, stretch.until)


def _words(stretch: Stretch) -> str:
    words = "only the jobs that the gateway saw end" if stretch.watched else "covered"
    if stretch.owner is not None:
        words += f" for {stretch.owner} alone"
    if stretch.unreadable:
        words += f", but for {counted(stretch.unreadable, 'unreadable record')}: `fill --again` tries once more"
    return words
