"""Who changed the prompt: each version of a conversation's settings."""

from starlette.responses import Response

from store.console import diffs
from store.console.routing import PageContext, page
from store.conversations import settings_history
from store.conversations.conversations import summary
from store.conversations.settings_history import SettingsQuery
from store.records.paging import Limit, Paging


class VersionsQuery(Paging, kw_only=True):
    limit: Limit = 20


@page("GET", "/conversations/{conversation_id}/settings")
async def show_settings(ctx: PageContext, conversation_id: str, query: VersionsQuery) -> Response:
    snapshot = await ctx.conversation(conversation_id)
    asked = SettingsQuery(order="desc", limit=query.limit, page=query.page)
    return ctx.render(
        "settings.html",
        conversation=summary(snapshot.row),
        found=await settings_history.page(snapshot, asked),
        latest=snapshot.row.settings,
        diff_lines=diffs.lines,
        names=await ctx.actor_names(),
    )
