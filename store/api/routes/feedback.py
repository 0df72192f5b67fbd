"""Feedback on replies, and titles."""

from store.api.display_form import DisplayConversation, DisplayFeedback
from store.api.routing import READERS, USERS, WRITERS, RequestContext, route
from store.api.schemas import Input
from store.conversations import feedback_list, reactions
from store.conversations.conversations import ConversationReport
from store.conversations.feedback_list import FeedbackQuery
from store.conversations.reactions import Comment, Feedback, Rating
from store.records import ids
from store.records.paging import Page
from store.runs import titles


class NewFeedback(Input):
    """It replaces the reply's earlier feedback. A null `rating` takes that back."""

    message_id: str
    rating: Rating | None
    comment: Comment | None = None


@route("POST", "/v1/conversations/{conversation_id}/feedback", WRITERS | USERS, logged_as=None)
async def give_feedback(
    ctx: RequestContext, conversation_id: str, body: NewFeedback
) -> DisplayFeedback:
    """Rate a reply."""
    await ctx.change(
        conversation_id,
        lambda change: reactions.give_feedback(change, body.message_id, body.rating, body.comment),
    )
    return DisplayFeedback(body.rating, body.comment or None)


@route("GET", "/v1/feedback", READERS)
async def list_feedback(ctx: RequestContext, query: FeedbackQuery) -> Page[Feedback]:
    """List the feedback on replies, newest first, each with the call that wrote the reply."""
    return await feedback_list.page(ctx.store, ctx.caller, query)


@route("POST", "/v1/conversations/{conversation_id}/title", WRITERS | USERS)
async def write_title(
    ctx: RequestContext, conversation_id: str, body: Input
) -> ConversationReport | DisplayConversation:
    """Have a small model write the title. The call is recorded and billed like any other."""
    await titles.write(ctx.service.upstream, ctx.caller, ids.parse_conversation(conversation_id))
    return await ctx.report(conversation_id)
