"""Ask about a phrase: where it was written, which calls had it in view, and where it left."""

import msgspec
from starlette.responses import Response

from store.audit import phrase_questions, questions
from store.audit.call_views import headline_omits_some
from store.audit.phrase_questions import PhraseQuery
from store.audit.scans import ScanPage, ScanQuery
from store.console.routing import PageContext, page
from store.conversations.conversations import summary
from store.records.callers import User
from store.records.paging import Paging
from store.records.periods import DateOrTime


class AskQuery(Paging, kw_only=True):
    phrase: str = ""


class ScanFilters(AskQuery, kw_only=True):
    user: User | None = None
    since: DateOrTime | None = None
    until: DateOrTime | None = None


@page("GET", "/conversations/{conversation_id}/ask", has_form=True)
async def ask_conversation(ctx: PageContext, conversation_id: str, query: AskQuery) -> Response:
    snapshot = await ctx.conversation(conversation_id)
    history = None
    if query.phrase and not ctx.refused:
        asked = PhraseQuery(phrase=query.phrase, limit=query.limit, page=query.page)
        history = await phrase_questions.in_conversation(snapshot, asked)
        await ctx.log("ask", snapshot, phrase=query.phrase)
    return ctx.render(
        "ask.html",
        conversation=summary(snapshot.row),
        query=query,
        history=history,
        lists_transitions=history and headline_omits_some(history.transitions),
    )


@page("GET", "/ask", has_form=True)
async def scan_phrase(ctx: PageContext, query: ScanFilters) -> Response:
    found = await scan(ctx, query) if query.phrase and not ctx.refused else None
    response = ctx.render("scan.html", query=query, found=found)
    if found and found.next_page and not found.data:  # With nothing to show, it goes on by itself.
        following = ctx.frame["address"].with_query(page=found.next_page)
        response.headers["refresh"] = f"0; url={following}"
    return response


async def scan(ctx: PageContext, query: ScanFilters) -> ScanPage:
    return await questions.scan(ctx.store, ctx.caller, ScanQuery(**msgspec.structs.asdict(query)))
