"""Webhooks of a gateway whose settings are reloaded."""

from unittest.mock import patch

from adapters.schedulers.registry import SCHEDULERS
from gateway.common.tokens import digest
from gateway.settings.auth import AuthSettings
from gateway.web.reloading import Reloader
from tests.adapters.cluster.webhooks.hooked import TOKENS, until
from tests.stage import Scene, _scripted, job


async def reload(gateway, tokens=TOKENS, **cluster):
    settings = gateway.backend.settings
    auth = AuthSettings(tokens=[{"sha256": digest(token), **block} for token, block in tokens.items()])
    clusters = {"a": settings.clusters["a"].model_copy(update=cluster)}
    await Reloader(gateway.backend).reload(lambda: settings.model_copy(update={"auth": auth, "clusters": clusters}))


async def test_a_withdrawn_tokens_webhook_stops_and_goes_on_if_the_token_comes_back(site, receiver):
    async with site.gateway() as gateway:
        await gateway.create(receiver.url)
        await until(lambda: gateway.is_sending)
        await reload(gateway, {"admin": TOKENS["admin"]})
        site.end(1)
        await until(gateway.is_paused)
        assert (gateway.is_sending, receiver.posts) == (False, [])
        await reload(gateway)
        await receiver.takes("a:1")


async def test_a_cluster_that_is_removed_is_no_problem_of_a_webhook_for_all(site, receiver):
    quick = {"scheduler": "slurm", "cache_seconds": 0, "min_refresh_seconds": 0}
    with patch.dict(SCHEDULERS, {"slurm": _scripted({"a": site.scene, "b": Scene()}, site.clock)}):
        async with site.gateway(more={"clusters": {"a": quick, "b": quick}}) as gateway:
            await gateway.create(receiver.url, states=["QUEUED"])
            await until(lambda: gateway.fleet.statistics()["b"].subscribers)
            await reload(gateway)
            site.scene.queue = [job(1, submitted_at=site.clock.true_time())]
            await receiver.takes("a:1")
            assert (await gateway.webhooks())[0]["lastProblem"] is None


async def test_a_narrowed_tokens_webhook_sends_only_what_it_may_see_now_on_a_replaced_cluster_too(site, receiver):
    async with site.gateway() as gateway:
        await gateway.create(receiver.url)
        site.end(1, owner="dave")
        await receiver.takes("a:1")
        narrowed = {**TOKENS, "owner": {**TOKENS["owner"], "scopes": ["read"]}}
        await reload(gateway, narrowed)
        site.end(2, owner="dave")
        site.end(3)
        await receiver.takes("a:3")
        await reload(gateway, narrowed, inventory_cache_seconds=7)
        site.end(4)
        await receiver.takes("a:4")
        assert "a:2" not in [post.job_id for post in receiver.posts]
