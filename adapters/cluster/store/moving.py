"""Copies an SQLite file's state into another store."""

import sys
from dataclasses import dataclass

from adapters.cluster.store.protocol import Store
from adapters.cluster.store.sqlite import SqliteStore

AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class Moved:
    submissions: int
    jobs: int
    webhooks: int
    clashes: int
    """Keys that the target already had for another submission. The target keeps its own."""


async def move(source: SqliteStore, target: Store) -> Moved:
    """Leaves the source as it is, and may be run again."""
    submissions, jobs = await source.everything()
    for cluster, some in jobs.items():
        await target.save_jobs(cluster, some)
    clashes = 0
    for each in submissions:
        if not await target.swap_submission(None, each):
            there = await target.submission(each.viewer, each.key)
            clashes += there is not None and there.origin.marker != each.origin.marker
    for name, value in (await source.all_secrets()).items():
        await target.secret(name, value)
    for cluster, user in await source.all_admitted():
        await target.set_admitted(cluster, user, is_admitted=True)
    webhooks = await source.webhooks.get(await source.webhooks.ids())
    for stored in webhooks:
        hook = stored.webhook
        await target.webhooks.add(hook, stored.cursor, sys.maxsize)
        pending = await source.webhooks.earliest(hook.id, sys.maxsize)
        for at in range(0, len(pending), AT_ONCE):
            await target.webhooks.queue(hook.id, pending[at : at + AT_ONCE], stored.cursor)
        await target.webhooks.settle(hook.id, stored.health)
    return Moved(len(submissions) - clashes, sum(map(len, jobs.values())), len(webhooks), clashes)
