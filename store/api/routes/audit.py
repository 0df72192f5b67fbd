"""Audit questions: which calls saw a block or a phrase, and what one call saw."""

import msgspec

from store.api.routing import READERS, RequestContext, route
from store.audit import questions
from store.audit.block_history import BlockHistory, HistoryQuery
from store.audit.measurement import measuring
from store.audit.phrase_questions import CallAnswer, PhraseHistory, PhraseQuery
from store.audit.questions import ChangesQuery
from store.audit.scans import ScanPage, ScanQuery
from store.audit.view_changes import Changes
from store.calls.views import ViewReport
from store.records import ids
from store.records.paging import Number


class OnePhrase(msgspec.Struct, rename={"number": "pass"}):
    phrase: str
    number: Number | None = None


@route("GET", "/v1/conversations/{conversation_id}/messages/{message_id}/history", READERS)
async def get_block_history(
    ctx: RequestContext, conversation_id: str, message_id: str, query: HistoryQuery
) -> BlockHistory:
    """Read which calls saw a block, when it left, why, and which summary replaced it."""
    ids.parse_message(ids.parse_conversation(conversation_id), message_id)
    return await questions.about_block(ctx.store, ctx.caller, message_id, query)


@route("GET", "/v1/calls/{call_id}/ask", READERS)
async def ask_call(ctx: RequestContext, call_id: str, query: OnePhrase) -> CallAnswer:
    """Ask whether the model had a phrase in front of it during a call."""
    return await questions.about_call(ctx.store, ctx.caller, call_id, query.phrase, query.number)


@route("GET", "/v1/conversations/{conversation_id}/ask", READERS)
async def ask_conversation(
    ctx: RequestContext, conversation_id: str, query: PhraseQuery
) -> PhraseHistory:
    """Ask which calls had a phrase in view, and where it left."""
    return await questions.about_conversation(ctx.store, ctx.caller, conversation_id, query)


@route("GET", "/v1/calls/{call_id}/changes", READERS)
async def get_changes(ctx: RequestContext, call_id: str, query: ChangesQuery) -> Changes:
    """Read what came into view, and what left it, since another call of the conversation."""
    return await questions.about_changes(ctx.store, ctx.caller, call_id, query)


@route("GET", "/v1/scan", READERS)
async def scan(ctx: RequestContext, query: ScanQuery) -> ScanPage:
    """Find a phrase in all that is stored for the tenant, a user or a period."""
    return await questions.scan(ctx.store, ctx.caller, query)


@route("POST", "/v1/calls/{call_id}/measure", READERS)
async def measure_call(ctx: RequestContext, call_id: str) -> ViewReport:
    """Find out by token counts which tool results were cleared, then give the view."""
    return await measuring.measure(ctx.store, ctx.service.upstream, ctx.caller, call_id)
