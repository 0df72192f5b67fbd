"""The feed of events, and the webhooks that deliver it."""

from store.api.routing import READERS, RequestContext, route
from store.events import feed
from store.events.feed import FeedPage, FeedQuery


@route("GET", "/v1/events", READERS, logged_as=None)
async def list_events(ctx: RequestContext, query: FeedQuery) -> FeedPage:
    """Read the tenant's events, oldest first. Give `next_after` as `after` to go on.

    An app key gets only the events of conversations, and not those of the access log.
    """
    return await feed.read(ctx.store, ctx.caller, query)
