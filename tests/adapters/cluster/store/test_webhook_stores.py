"""One suite over both stores' webhooks and secrets."""

import asyncio
from contextlib import suppress

from msgspec import structs

from adapters.cluster.store.webhooks import SETTLED_SECONDS, Health
from tests.adapters.cluster.store.test_stores import opened
from tests.adapters.cluster.store.webhook_samples import HEALTH, RETRIED, WEBHOOK, assert_filled, delivery, fill
from tests.stage import FakeClock


async def test_replicas_agree_on_each_secret(url):
    async with opened(url) as one, opened(url) as other:
        (secret,) = set(await asyncio.gather(*(each.secret("links") for each in (one, other) * 5)))
        assert (len(secret), secret == await one.secret("another")) == (32, False)
        assert [await other.has_secret(name) for name in ("another", "unknown")] == [True, False]


async def test_of_many_webhooks_made_at_once_only_the_limit_are_stored(url):
    async with opened(url) as one, opened(url) as other:
        hooks = [structs.replace(WEBHOOK, id=str(at)) for at in range(10)]
        added = await asyncio.gather(*((one, other)[at % 2].webhooks.add(hooks[at], "c", 3) for at in range(10)))
        assert added.count(True) == len(await one.webhooks.ids()) == 3
        assert await one.webhooks.add(hooks[added.index(True)], "c", 3)


async def test_a_delivery_is_queued_once_until_its_id_is_forgotten(url):
    async with opened(url, clock := FakeClock()) as store:
        await fill(store)
        await store.webhooks.queue("wh_1", [delivery("done"), delivery("retried")], "second")
        await store.webhooks.settle("wh_1", HEALTH, postponed=[delivery("done")])
        await assert_filled(store)
        assert await store.webhooks.earliest("wh_1", 1) == [delivery("new", 2)]
        clock.advance(SETTLED_SECONDS + 1)
        assert await store.webhooks.settle("wh_1", HEALTH, ["new"]) == 1
        assert await store.webhooks.queue("wh_1", [delivery("done"), delivery("new")], "third") == 2


async def test_nothing_is_left_of_a_removed_webhook_or_written_for_it_later(url, request):
    async with opened(url) as store:
        await fill(store)
        assert [await store.webhooks.remove("wh_1") for _ in range(2)] == [True, False]
        assert await store.webhooks.queue("wh_1", [delivery("late")], "third") == 0
        assert await store.webhooks.settle("wh_1", Health(), ["new"], [RETRIED]) == 0
        assert await store.webhooks.get(["wh_1"]) == await store.webhooks.ids("user:alice") == []
        if url.startswith("redis"):
            assert sorted(request.getfixturevalue("redis").client.keys()) == [b"hpcql:format", b"hpcql:secrets"]
        else:
            assert not [line for line in store._db.iterdump() if "wh_1" in line]


async def test_the_lease_has_one_holder_until_it_is_given_up_or_runs_out(url):
    async with opened(url) as store:
        hold = store.webhooks.hold_lease
        assert [await hold(name, 600) for name in "aba"] == [True, False, True]
        await hold("b", 0)
        assert not await hold("b", 600)
        await hold("a", 0)
        assert await hold("b", 0.01)
        async with asyncio.timeout(30):
            while not await hold("a", 600):  # noqa: ASYNC110
                await asyncio.sleep(0.01)


async def test_a_cancellation_that_the_redis_client_swallows_still_ends_the_task(redis):
    async def swallow():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    async with opened(redis.url) as store:
        await asyncio.wait([task := asyncio.create_task(store._run(swallow))])
    assert task.cancelled()
