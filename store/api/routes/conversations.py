"""Conversations and their messages."""

from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from store.access import disclosures
from store.access.disclosures import READ_TRANSCRIPT
from store.api import display_form
from store.api.display_form import DisplayConversation, DisplayMessage
from store.api.routing import READERS, USERS, WRITERS, RequestContext, route
from store.api.schemas import Form, Input, RawMessage, RawSettings
from store.context.settings import Notice, Options
from store.conversations import conversations, family, listing, settings_history, transcript
from store.conversations.conversations import (
    ConversationReport,
    ConversationSummary,
    Metadata,
    Title,
)
from store.conversations.listing import ListQuery
from store.conversations.settings_history import SettingsQuery, SettingsReport
from store.conversations.transcript import MessageReport, TranscriptQuery
from store.errors import Forbidden, InvalidInput
from store.records import ids
from store.records.callers import User
from store.records.change import Change
from store.records.paging import Page
from store.runs import pending_calls, resume, runs
from store.runs.resume import Context


class NewConversation(Input):
    """A key must give `settings`. A user token has its own, and gives `title` and `messages`."""

    settings: RawSettings = msgspec.field(default_factory=msgspec.Raw)
    user: User | None = None
    parent_conversation_id: str | None = None
    title: Title | None = None
    metadata: Metadata | None = None
    options: Options | None = None
    messages: list[RawMessage] = []


class ConversationUpdate(Input):
    """Each field that is given replaces the old value whole."""

    settings: RawSettings = msgspec.field(default_factory=msgspec.Raw)
    options: Options | None = None
    title: Title | None = None
    metadata: Metadata | None = None
    hidden: bool | None = None
    head: str | UnsetType = UNSET


class NewMessages(Input):
    messages: list[RawMessage] = []
    expected_head: str | None = None
    parent_id: str | None = None
    close_tool_calls: bool = False


class MessagesQuery(TranscriptQuery, kw_only=True):
    form: Form = "full"


class Appended(msgspec.Struct):
    head: str | None
    data: Annotated[list[MessageReport], msgspec.Meta(description="The messages that were added.")]


@route("POST", "/v1/conversations", WRITERS | USERS)
async def create_conversation(
    ctx: RequestContext, body: NewConversation
) -> ConversationReport | DisplayConversation:
    """Create a conversation, with any history that it starts from."""
    ctx.allow_users(body, "user", "title", "messages")
    if ctx.is_user and body.user not in (None, ctx.caller.user):
        raise Forbidden("user: a user token creates conversations for its own user alone.")
    if not (ctx.is_user or body.settings):
        raise InvalidInput("settings: is required, with at least `model` and `max_tokens`.")
    bodies = await ctx.read_messages(body.messages)
    made: set[int] = set()

    async def create(change: Change) -> tuple[int, list[Notice]]:
        made.add(change.id)
        change.row.user = ctx.caller.user or body.user or ""
        if body.parent_conversation_id is not None:
            parent = await ctx.conversation(body.parent_conversation_id)
            await family.set_parent(change, parent.row)
        conversations.describe(change, title=body.title, metadata=body.metadata)
        notices = []
        if ctx.is_user:
            await conversations.use_token_settings(change)
        else:
            notices = await conversations.configure(change, bytes(body.settings), body.options)
        await conversations.append(change, bodies)
        return change.id, notices

    conversation, notices = await ctx.store.create(ctx.caller, create)
    if conversation not in made:  # A repeated request is shown the conversation as it is now.
        disclosures.opened(conversation)
    return await ctx.report(ids.conversation_id(conversation), notices)


@route("GET", "/v1/conversations", READERS | USERS)
async def list_conversations(
    ctx: RequestContext, query: ListQuery
) -> Page[ConversationSummary] | Page[DisplayConversation]:
    """List conversations, most recently changed first."""
    ctx.allow_users(
        query, "limit", "page", "user", "hidden", "since", "until", "parent_conversation_id"
    )
    page = await listing.page(ctx.store, ctx.caller, query)
    if ctx.is_user:
        return Page([display_form.conversation(each) for each in page.data], page.next_page)
    return page


@route("GET", "/v1/conversations/{conversation_id}", READERS | USERS)
async def get_conversation(
    ctx: RequestContext, conversation_id: str
) -> ConversationReport | DisplayConversation:
    """Read a conversation's settings and details."""
    return await ctx.report(conversation_id)


@route("PATCH", "/v1/conversations/{conversation_id}", WRITERS | USERS)
async def update_conversation(
    ctx: RequestContext, conversation_id: str, body: ConversationUpdate
) -> ConversationReport | DisplayConversation:
    """Change the settings (as a new version), the details or the branch, or hide or restore."""
    ctx.allow_users(body, "title", "hidden", "head")

    async def update(change: Change) -> list[Notice]:
        conversations.describe(change, title=body.title, metadata=body.metadata)
        if body.hidden is not None:
            conversations.hide(change, body.hidden)
        if body.head is not UNSET:
            await conversations.switch(change, ids.parse_message(change.id, body.head))
            await runs.schedule(change)  # A run may have been waiting for this.
        if body.settings or body.options:
            notices = await conversations.configure(change, bytes(body.settings), body.options)
            await pending_calls.note_waiting(change)  # Other tools may need approval now.
            return notices
        return []

    notices = await ctx.change(conversation_id, update)
    return await ctx.report(conversation_id, notices)


@route("DELETE", "/v1/conversations/{conversation_id}", WRITERS | USERS)
async def hide_conversation(
    ctx: RequestContext, conversation_id: str
) -> ConversationReport | DisplayConversation:
    """Hide a conversation from lists. Nothing is erased."""
    return await update_conversation(ctx, conversation_id, ConversationUpdate(hidden=True))


@route("POST", "/v1/conversations/{conversation_id}/messages", WRITERS, logged_as=None)
async def append_messages(ctx: RequestContext, conversation_id: str, body: NewMessages) -> Appended:
    """Add messages without calling the model."""
    bodies = await ctx.read_messages(body.messages)

    async def append(change: Change) -> tuple[int, list[int]]:
        numbers = await conversations.append(
            change,
            bodies,
            expected_head=body.expected_head,
            parent_id=body.parent_id,
            close_tool_calls=body.close_tool_calls,
        )
        await runs.schedule(change)  # A run may have been waiting for this.
        return change.row.head, numbers

    head, numbers = await ctx.change(conversation_id, append)
    snapshot = await ctx.conversation(conversation_id)
    added = await transcript.reports(snapshot, numbers)
    return Appended(ids.optional_message_id(snapshot.id, head), added)


@route(
    "GET",
    "/v1/conversations/{conversation_id}/messages",
    READERS | USERS,
    logged_as=READ_TRANSCRIPT,
)
async def list_messages(
    ctx: RequestContext, conversation_id: str, query: MessagesQuery
) -> Page[MessageReport] | Page[DisplayMessage]:
    """Read the transcript, oldest first. `head` chooses another branch.

    The display form leaves out messages with nothing to show, so a page may be short or empty and
    still have a `next_page`.
    """
    snapshot = await ctx.conversation(conversation_id)
    page = await transcript.page(snapshot, query)
    if ctx.is_display(query.form):
        return Page(await display_form.messages(snapshot, ctx.caller, page.data), page.next_page)
    return page


@route("GET", "/v1/conversations/{conversation_id}/context", READERS, logged_as=READ_TRANSCRIPT)
async def get_context(ctx: RequestContext, conversation_id: str) -> Context:
    """Read all that resuming needs: the next request, pending tool calls and the active run."""
    snapshot = await ctx.conversation(conversation_id)
    await ctx.service.upstream.learn_about(snapshot.row.tenant, snapshot.row.model)
    return await resume.context(snapshot)


@route("GET", "/v1/conversations/{conversation_id}/settings", READERS)
async def list_settings(
    ctx: RequestContext, conversation_id: str, query: SettingsQuery
) -> Page[SettingsReport]:
    """List each version of the settings, with who made it, when, and what it changed."""
    return await settings_history.page(await ctx.conversation(conversation_id), query)
