"""Giving a conversation its user afterwards."""

from store.api.routing import ADMINS, RequestContext, route
from store.api.schemas import Input
from store.conversations import conversations
from store.conversations.conversations import ConversationReport
from store.ingest import owners
from store.records import ids
from store.records.callers import User


class UserAssignment(Input):
    user: User


@route("POST", "/v1/conversations/{conversation_id}/user", ADMINS, repeatable=False)
async def assign_user(
    ctx: RequestContext, conversation_id: str, body: UserAssignment
) -> ConversationReport:
    """Give a conversation that has no user, and its children, their user. It cannot be undone."""
    await owners.assign(ctx.store, ctx.caller, ids.parse_conversation(conversation_id), body.user)
    return await conversations.report(await ctx.conversation(conversation_id))
