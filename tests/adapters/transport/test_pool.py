import asyncio

from adapters.model.command import Command
from adapters.transport.local import LocalDialer
from adapters.transport.pool import Limits, Pool
from adapters.transport.shell import Preparation


class CountingDialer(LocalDialer):
    def __init__(self):
        self.logins = []

    async def dial(self, account):
        self.logins.append(account)
        return await super().dial(account)


async def test_a_crowd_of_accounts_is_served_within_the_cap_and_does_not_hold_up_the_login_account(scratch):
    dialer, served, command = CountingDialer(), [], Command(("true",))
    pool = Pool(dialer, Limits(2, 2, 4, 60), Preparation(), "portal")

    async def serve(account):
        async with pool.lend(account, account) as shell:
            assert pool.connection_count <= 4
            await shell.prepare(command, 30)
            await shell.run(command, 30, None)
        served.append(account)

    try:
        await serve("portal")
        crowd = [f"user{number}" for number in range(50)]
        await asyncio.gather(*map(serve, crowd), serve("portal"))
        await serve("portal")
    finally:
        await pool.close()
    assert sorted(dialer.logins) == sorted(["portal", *crowd])
    assert served.index("portal", 1) < 25
