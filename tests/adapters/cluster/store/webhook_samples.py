"""One of each thing that format version 2 adds. The samples `version-2.*` hold what `fill` wrote."""

from msgspec import structs

from adapters.cluster.store.webhooks import Delivery, Health, StoredWebhook, Webhook
from adapters.model.job import Job, JobOutcome, JobState
from adapters.model.problem import Problem, ProblemCode
from adapters.model.viewer import Scope, SignIn, Viewer

SECRET = bytes(range(32))
WEBHOOK = Webhook(
    id="wh_1",
    maker=Viewer("user:alice", "alice", frozenset({Scope.READ}), sign_in=SignIn("oidc", "p", ("staff",))),
    url="https://portal.example.org/hooks/",
    secret="whsec_AAAA",
    filter='{"tags":["t"]}',
    states=(JobState.FINISHED,),
    arrays="COLLAPSED",
    fields="id",
    created_at=1_800_000_000,
    expires_at=1_900_000_000,
)
PORTALS_USER = Viewer(
    "user:pat",
    "pat",
    frozenset({Scope.READ_ACCOUNTS, Scope.READ_OUTPUT}),
    accounts=frozenset({"physics"}),
    portal=Viewer("token:portal", None, frozenset({Scope.ACT_FOR}), sign_in=SignIn("token", "0f")),
)
"""The maker of the webhook in the samples `version-3.*`."""
HEALTH = Health(last_delivered_at=5, failures=1, paused_until=9, failure=Problem(ProblemCode.DELIVERY_FAILED, "500"))
JOB = Job(number="1", native_id="1", cluster="a", state=JobState.FINISHED, outcome=JobOutcome.FAILED, tags=("t",))


def delivery(name, due_at=1):
    return Delivery(id=name, job=JOB, previous_state=JobState.RUNNING, queued_at=1, due_at=due_at)


RETRIED = structs.replace(delivery("retried", 9), tries=1)


async def fill(store):
    await store.secret("links", SECRET)
    await store.webhooks.add(WEBHOOK, "first", 1)
    await store.webhooks.queue("wh_1", [delivery("done"), delivery("retried"), delivery("new", 2)], "second")
    await store.webhooks.settle("wh_1", HEALTH, ["done"], [RETRIED])


async def assert_filled(store):
    assert await store.secret("links") == SECRET
    assert await store.webhooks.ids() == await store.webhooks.ids("user:alice") == ["wh_1"]
    (stored,) = await store.webhooks.get(["wh_1", "wh_2"])
    assert stored == StoredWebhook(WEBHOOK, "second", HEALTH, 2)
    assert stored.webhook.maker.sign_in == WEBHOOK.maker.sign_in
    assert await store.webhooks.earliest("wh_1", 5) == [delivery("new", 2), RETRIED]
