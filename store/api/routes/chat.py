"""Search, branches and forks."""

from typing import Annotated

import msgspec

from store.access import disclosures
from store.api.display_form import DisplayConversation
from store.api.routing import READERS, USERS, WRITERS, RequestContext, route
from store.api.schemas import Input
from store.conversations import branches, conversations, forks
from store.conversations.branches import Branching, BranchQuery
from store.conversations.conversations import ConversationReport, Metadata, Title
from store.pins import following
from store.records import ids
from store.records.change import Change
from store.records.paging import Page
from store.search import search
from store.search.search import Hit, SearchQuery


class NewFork(Input):
    """The title and the metadata are the origin's unless they are given."""

    message_id: (
        Annotated[str, msgspec.Meta(description="The last message to copy. Default: the head.")]
        | None
    ) = None
    title: Title | None = None
    metadata: Metadata | None = None


@route("GET", "/v1/search", READERS | USERS)
async def search_messages(ctx: RequestContext, query: SearchQuery) -> Page[Hit]:
    """Find messages in which the user or the assistant said all the words of `q`."""
    ctx.allow_users(query, "q", "conversation_id", "distinct", "limit", "page")
    return await search.messages(ctx.store, ctx.caller, query)


@route("GET", "/v1/conversations/{conversation_id}/branches", READERS | USERS)
async def list_branches(
    ctx: RequestContext, conversation_id: str, query: BranchQuery
) -> Page[Branching]:
    """List each message that has several children, with the newest leaf under each child."""
    return await branches.page(await ctx.conversation(conversation_id), query)


@route(
    "POST",
    "/v1/conversations/{conversation_id}/fork",
    WRITERS | USERS,
    logged_as=disclosures.READ_TRANSCRIPT,
)
async def fork_conversation(
    ctx: RequestContext, conversation_id: str, body: NewFork
) -> ConversationReport | DisplayConversation:
    """Copy the transcript up to a message into a new conversation."""
    ctx.allow_users(body, "message_id", "title")

    async def fork(change: Change) -> int:
        origin = await ctx.conversation(conversation_id)
        at = body.message_id
        head = origin.row.head if at is None else ids.parse_message(origin.id, at)
        await forks.fork(change, origin, head)
        await following.to_fork(change, origin, head)
        conversations.describe(change, title=body.title, metadata=body.metadata)
        return change.id

    made = await ctx.store.create(ctx.caller, fork)
    disclosures.opened(made)
    return await ctx.report(ids.conversation_id(made))
