"""Webhooks of a portal's users, of a PI, and on a cluster that is kept to a group."""

import logging

import msgspec
import pytest

from adapters.cluster.commands.unix_users import REFRESH_SECONDS
from adapters.model.viewer import Scope, SignIn, Viewer
from tests.adapters.cluster.directory import Directory
from tests.adapters.cluster.webhooks.hooked import TOKENS, reply, until

PORTAL = {"name": "portal", "scopes": ["act_for", "read"]}


def cluster(**more):
    return {"clusters": {"a": {"scheduler": "slurm", "cache_seconds": 0, "min_refresh_seconds": 0, **more}}}


@pytest.mark.parametrize("later", [{}, {"portal": {**PORTAL, "scopes": ["admin"]}}], ids=["withdrawn", "no act_for"])
async def test_a_portals_webhook_is_its_users_and_stops_with_the_portals_right(site, receiver, later, caplog):
    caplog.set_level(logging.INFO, "hpcql.audit")
    async with site.gateway({**TOKENS, "portal": PORTAL}) as gateway:
        carol = await gateway.backend.sign_in({"headers": [(b"hpcql-user", b"carol")]}, "Bearer portal")
        made = await gateway.create(receiver.url, carol)
        assert [each["id"] for each in await gateway.webhooks("carol")] == [made["id"]]
        assert await gateway.webhooks("portal") == []
    (line,) = [each.fields for each in caplog.records if each.name == "hpcql.audit"]
    assert (line["viewer"], line["user"], line["portal"]) == ("user:carol", "carol", "token:portal")
    site.end(1)
    site.end(2, owner="carol")
    async with site.gateway({**TOKENS, "portal": PORTAL}):
        await receiver.takes("a:2")
    assert {post.job_id for post in receiver.posts} == {"a:2"}
    async with site.gateway({**TOKENS, **later}) as gateway:
        await until(gateway.is_paused)


async def test_a_pis_webhook_tells_of_the_accounts_that_the_token_has_now(site, receiver):
    def tokens(account):
        return {**TOKENS, "pi": {"user": "pat", "scopes": ["read_accounts"], "accounts": [account]}}

    async with site.gateway(tokens("physics")) as gateway:
        await gateway.create(receiver.url, "pi")
    site.end(1, account="physics")
    site.end(2, account="biology")
    async with site.gateway(tokens("biology")):
        await receiver.takes("a:2")
    assert {post.job_id for post in receiver.posts} == {"a:2"}


async def test_what_is_pending_is_dropped_when_its_maker_leaves_the_clusters_group(site, receiver, tmp_path):
    directory = Directory(tmp_path)
    directory.put("carol", "physics")
    receiver.answer = lambda post: reply(503)
    async with site.gateway(more=cluster(env=directory.env, access={"groups": ["physics"]})) as gateway:
        await gateway.create(receiver.url, "carol")
        site.end(1, owner="carol")
        await until(lambda: receiver.posts)
        directory.put("carol")
        site.clock.advance(REFRESH_SECONDS)
        await until(lambda: gateway.fleet.webhooks.dispatcher.results["dropped"])
        await gateway.first_where(lambda webhook: webhook["pendingCount"] == 0)


def test_a_viewer_as_earlier_releases_stored_it_still_opens():
    stored = {
        "identity": "user:ada",
        "user": "ada",
        "scopes": ["read"],
        "is_login_user": False,
        "expires_at": None,
        "sign_in": {"kind": "token", "id": "0f", "groups": []},
    }
    for codec in (msgspec.json, msgspec.msgpack):
        viewer = codec.decode(codec.encode(stored), type=Viewer)
        assert viewer == Viewer("user:ada", "ada", frozenset({Scope.READ}))
        assert (viewer.sign_in, viewer.portal) == (SignIn("token", "0f"), None)
