"""Webhooks: how their deliveries stand, and trying one again."""

from starlette.responses import Response

from store.api.routing import ADMINS
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.events import webhooks


@page("GET", "/webhooks")
async def show_webhooks(ctx: PageContext) -> Response:
    found = await webhooks.of_tenant(ctx.store, ctx.caller)
    return ctx.render("webhooks.html", webhooks=found.data)


@page("POST", "/webhooks/{webhook_id}/retry", ADMINS)
async def retry_webhook(ctx: PageContext, webhook_id: str) -> Response:
    await webhooks.retry(ctx.store, ctx.caller, webhook_id)
    return redirect(link("webhooks"))
