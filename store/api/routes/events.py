"""The feed of events, and the webhooks that deliver it."""

from store.api.routing import ADMINS, AUDITORS, READERS, RequestContext, route
from store.events import feed, webhooks
from store.events.feed import FeedPage, FeedQuery
from store.events.webhooks import (
    CreatedWebhook,
    DeletedWebhook,
    NewWebhook,
    WebhookList,
    WebhookReport,
)


@route("GET", "/v1/events", READERS, logged_as=None)
async def list_events(ctx: RequestContext, query: FeedQuery) -> FeedPage:
    """Read the tenant's events, oldest first. Give `next_after` as `after` to go on.

    An app key gets only the events of conversations, and not those of the access log.
    """
    return await feed.read(ctx.store, ctx.caller, query)


@route("POST", "/v1/webhooks", ADMINS, repeatable=False)
async def create_webhook(ctx: RequestContext, body: NewWebhook) -> CreatedWebhook:
    """Have the feed sent to an address. The secret is shown only in this answer."""
    return await webhooks.create(ctx.store, ctx.caller, body)


@route("GET", "/v1/webhooks", AUDITORS)
async def list_webhooks(ctx: RequestContext) -> WebhookList:
    """List the webhooks, oldest first, with how their deliveries stand."""
    return await webhooks.of_tenant(ctx.store, ctx.caller)


@route("GET", "/v1/webhooks/{webhook_id}", AUDITORS)
async def get_webhook(ctx: RequestContext, webhook_id: str) -> WebhookReport:
    """Read how a webhook's deliveries stand."""
    return await webhooks.get(ctx.store, ctx.caller, webhook_id)


@route("POST", "/v1/webhooks/{webhook_id}/retry", ADMINS, repeatable=False)
async def retry_webhook(ctx: RequestContext, webhook_id: str) -> WebhookReport:
    """Have a failing or stopped webhook tried again now."""
    return await webhooks.retry(ctx.store, ctx.caller, webhook_id)


@route("DELETE", "/v1/webhooks/{webhook_id}", ADMINS)
async def delete_webhook(ctx: RequestContext, webhook_id: str) -> DeletedWebhook:
    """Delete a webhook. Its events stay in the feed."""
    return await webhooks.remove(ctx.store, ctx.caller, webhook_id)
