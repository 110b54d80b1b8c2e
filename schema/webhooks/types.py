"""The types of webhooks, and what their query and mutations do."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import strawberry

from adapters.cluster.fleet import ArrayMode, StoredWebhook, WebhookRequest, audit_webhook
from adapters.model.job import JobState
from adapters.model.problem import ProblemError, bad_input
from schema.context import Context
from schema.declare import option, plain
from schema.lists.filters import JobFilter
from schema.problem import Problem
from schema.scalars import DateTime


@strawberry.input(description="Where to send news of which jobs.")
class WebhookInput:
    url: str = strawberry.field(description="The receiver. It must lie under one of the site's `allowed_urls`.")
    filter: JobFilter | None = option("Which jobs. By default, all that the viewer may see.")
    states: list[JobState] = strawberry.field(
        description="A delivery is sent when a job reaches one of these. No FINISHED is missed. Another state is, if "
        "it passes between two polls or while no gateway runs.",
        default_factory=lambda: [JobState.FINISHED],
    )
    arrays: ArrayMode = strawberry.field(
        description="Whether an array is told as one job, or task by task.", default=ArrayMode.COLLAPSED
    )
    fields: str = strawberry.field(
        description="What the body's `data.job` holds: a selection on Job of at most 2,000 characters, with no braces "
        "around it, such as `id outcome usage { cpuHours }`.",
        default="id name state outcome exitCode tags",
    )
    expires_at: DateTime | None = option("When the webhook ends. By default in 30 days, or as late as the site allows.")


@strawberry.type(description="A standing order to POST news of jobs to a URL.")
class Webhook:
    id: strawberry.ID = plain("For `deleteWebhook`. Each body has it too.", lambda each, _: each.webhook.id)
    url: str = plain("Its receiver.", lambda each, _: each.webhook.url)
    maker: str = plain("Who made it, as the audit log names them.", lambda each, _: each.webhook.maker.identity)
    states: list[JobState] = plain("The states that it tells of.", lambda each, _: each.webhook.states)
    fields: str = plain("What each body's `data.job` holds.", lambda each, _: each.webhook.fields)
    created_at: DateTime = plain("When it was made.", lambda each, _: each.webhook.created_at)
    expires_at: DateTime = plain(
        "When it ends, with all that is still pending.", lambda each, _: each.webhook.expires_at
    )
    pending_count: int = plain("The deliveries that its receiver has yet to take.", lambda each, _: each.pending)
    last_delivered_at: DateTime | None = plain(
        "When its receiver last took one.", lambda each, _: each.health.last_delivered_at
    )
    last_problem: Problem | None = plain(
        "Why the last try failed; or else why jobs cannot be followed at present; or else the last cause for which "
        "something may have gone untold.",
        lambda each, _: each.health.problem,
    )


@strawberry.type(description="What became of a webhook's creation or deletion.")
class WebhookPayload:
    webhook: Webhook | None = plain("The webhook that was made, or the deleted one as it last stood.")
    secret: str | None = plain(
        "Only from `createWebhook`, and never shown again. Give it to a Standard Webhooks library to verify deliveries."
    )
    problem: Problem | None = plain("Why nothing was done.")


async def create_webhook(context: Context, given: WebhookInput) -> WebhookPayload:
    fleet, viewer, queries = context.fleet, context.viewer, context.webhook_queries
    assert queries is not None

    async def create() -> StoredWebhook:
        fleet.require_webhook_url(viewer, given.url)
        if not (states := list(dict.fromkeys(given.states))):
            raise bad_input("input.states", "`input.states` is empty. Name a state, or leave it out for FINISHED.")
        text = queries.filter_text(given.filter, states, context)
        await queries.selection(given.fields, viewer)
        request = WebhookRequest(given.url, text, tuple(states), given.arrays, given.fields, given.expires_at)
        return await fleet.create_webhook(viewer, request)

    stored, problem = await _carry_out(context, "create_webhook", create)
    return WebhookPayload(webhook=stored, secret=stored.webhook.secret if stored else None, problem=problem)


async def delete_webhook(context: Context, webhook_id: str) -> WebhookPayload:
    delete = partial(context.fleet.delete_webhook, context.viewer, webhook_id)
    stored, problem = await _carry_out(context, "delete_webhook", delete)
    return WebhookPayload(webhook=stored, secret=None, problem=problem)


async def _carry_out(
    context: Context, action: str, work: Callable[[], Coroutine[Any, Any, StoredWebhook]]
) -> tuple[Any, Any]:
    """The webhook, or the problem."""
    try:
        if context.mutation_refusal:
            raise ProblemError(context.mutation_refusal)
        return await context.mutator.to_its_end(work()), None
    except ProblemError as error:
        audit_webhook(context.viewer, action, error.problem.code.value)
        return None, error.problem
