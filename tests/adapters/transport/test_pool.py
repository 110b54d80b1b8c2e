import asyncio
from collections import Counter
from contextlib import aclosing

from adapters.model.command import Command
from adapters.transport.compression import Link
from adapters.transport.local import LocalDialer
from adapters.transport.pool import Limits, Pool
from adapters.transport.shell import ShellSetup


class CountingDialer(LocalDialer):
    def __init__(self):
        self.logins = []

    async def dial(self, user):
        self.logins.append(user)
        return await super().dial(user)


async def test_a_crowd_of_users_is_served_within_the_cap_and_does_not_hold_up_the_login_user(scratch):
    dialer, served, command = CountingDialer(), [], Command(("true",))
    pool = Pool(dialer, Limits(2, 2, 4, 60), ShellSetup(), "portal")

    async def serve(user):
        async with pool.lend(user, user) as shell:
            assert pool.connection_count <= 4
            await shell.prepare(command, 30, 30, Link("never"))
            await shell.run(command, 30, None)
        served.append(user)

    try:
        await serve("portal")
        crowd = [f"user{number}" for number in range(50)]
        await asyncio.gather(*map(serve, crowd), serve("portal"))
        await serve("portal")
    finally:
        await pool.close()
    assert sorted(dialer.logins) == sorted(["portal", *crowd])
    assert served.index("portal", 1) < 25


class Borrowers:
    """Callers who keep their shells, as commands on a stuck file system do."""

    def __init__(self, limits):
        self.pool, self.holding, self._tasks = Pool(LocalDialer(), limits, ShellSetup(), "portal"), [], []

    async def _keep(self, login, asker):
        async with self.pool.lend(login, login, asker):
            self.holding.append(asker)
            await asyncio.Event().wait()

    async def add(self, login, asker, count, *, until):
        self._tasks += [asyncio.create_task(self._keep(login, asker)) for _ in range(count)]
        async with asyncio.timeout(60):
            while self.holding.count(asker) < until:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    async def aclose(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self.pool.close()


async def test_one_viewer_leaves_a_shell_for_the_next_and_all_leave_some_for_shared_reads(scratch):
    async with aclosing(Borrowers(Limits(5, 2, 32, 60))) as borrowers:
        await borrowers.add("portal", "alice", 20, until=7)
        await borrowers.add("portal", "bob", 20, until=1)
        await borrowers.add("portal", "carol", 20, until=0)
        await borrowers.add("portal", None, 2, until=2)
        assert Counter(borrowers.holding) == {"alice": 7, "bob": 1, None: 2}


async def test_one_user_leaves_a_connection_for_the_next(scratch):
    async with aclosing(Borrowers(Limits(2, 3, 3, 60))) as borrowers:
        await borrowers.add("portal", None, 1, until=1)
        await borrowers.add("alice", "alice", 20, until=2)
        await borrowers.add("bob", "bob", 1, until=1)
        assert Counter(borrowers.holding) == {None: 1, "alice": 2, "bob": 1}
