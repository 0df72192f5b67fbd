"""Find conversations by user, date, model and text, and by what happened to their context."""

import re
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from starlette.responses import Response

from store.audit.scans import ScanPage
from store.console import forms
from store.console.pages import ask
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.conversations import feedback_list, listing
from store.conversations.conversations import ConversationSummary
from store.conversations.feedback_list import FeedbackQuery
from store.conversations.listing import ListQuery
from store.conversations.reactions import Feedback, Rating
from store.errors import InvalidInput
from store.records import ids, paging, periods
from store.records.callers import User
from store.records.paging import Limit, Page, Paging
from store.records.periods import DateOrTime
from store.retention import holds
from store.search import search
from store.usage import totals

_PAGE_OF = {"conv": "conversations", "call": "calls", "msg": "messages"}
_FEW = 200  # Conversations that can all be read while a person waits.
_ID = re.compile(r"(conv|call|msg)_[0-9a-f]{16}(_[0-9]+)?")


class Filters(Paging, kw_only=True):
    limit: Limit = 50
    user: User | None = None
    text: Annotated[str, msgspec.Meta(max_length=search.MAX_QUERY)] = ""
    model: User | None = None
    since: DateOrTime | None = None
    until: DateOrTime | None = None
    was_cleared: bool = False
    was_compacted: bool = False
    has_uncertain_blocks: bool = False
    feedback: Rating | Literal["any"] | None = None
    has_lost_pins: bool = False
    on_hold: bool = False
    ownerless: bool = False


@page("GET", "", has_form=True)
async def find(ctx: PageContext, query: Filters) -> Response:
    if ctx.refused:
        return ctx.render("find.html", query=query, is_filtered=True)
    if pasted := _ID.fullmatch(query.text):
        with forms.about("text"):
            conversation, _ = ids.parse(pasted[1], query.text)
            await ctx.store.read(ctx.caller, conversation, erased_too=True)
        return redirect(link(_PAGE_OF[pasted[1]], query.text))
    periods.read(query.since, query.until)  # The list itself takes them in either order.
    wanted = ListQuery(
        user=query.user,
        model=query.model,
        since=query.since,
        until=query.until,
        hidden=None,  # What a user deleted in the application is still on record.
        ownerless=query.ownerless,
        was_cleared=query.was_cleared,
        was_compacted=query.was_compacted,
        has_uncertain_blocks=query.has_uncertain_blocks,
        feedback=query.feedback,
        has_lost_pins=query.has_lost_pins,
        limit=query.limit,
        page=query.page,
    )
    extra = [holds.ON_HOLD] * query.on_hold
    hits, scanned = {}, None
    if query.text:
        matches = await search.conversations(ctx.store, ctx.caller, query.text, wanted, *extra)
        found = Page([each.conversation for each in matches.data], matches.next_page)
        hits = {each.conversation.id: each.hit for each in matches.data}
        if not (found.data or found.next_page or query.page):
            scanned = await _scan_if_few(ctx, query, wanted)
    else:
        found = await listing.page(ctx.store, ctx.caller, wanted, *extra)
    return ctx.render(
        "find.html",
        query=query,
        is_filtered=query != Filters(),
        found=found,
        hits=hits,
        scanned=scanned,
        rated=await _rated(ctx, query, found.data),
        held=await _ids_where(ctx, found.data, holds.ON_HOLD),
        partly_priced=await _ids_where(ctx, found.data, totals.PARTLY_PRICED),
    )


async def _rated(
    ctx: PageContext, query: Filters, listed: list[ConversationSummary]
) -> dict[str, list[Feedback]]:
    """The feedback that the filter asks for, by conversation."""
    found: dict[str, list[Feedback]] = {}
    if query.feedback:
        wanted = FeedbackQuery(rating=None if query.feedback == "any" else query.feedback)
        fetch = partial(feedback_list.page, ctx.store, ctx.caller, within=[c.id for c in listed])
        async for each in paging.pages(fetch, wanted):
            for given in each.data:
                found.setdefault(given.conversation_id, []).append(given)
    return found


async def _scan_if_few(ctx: PageContext, query: Filters, wanted: ListQuery) -> ScanPage | None:
    """Look in tool results and all else, if that is quick and a scan has the same filters."""
    shared: dict[str, Any] = {"user": query.user, "since": query.since, "until": query.until}
    if query != Filters(text=query.text, **shared):
        return None
    if await listing.has_more_than(ctx.store, ctx.caller, wanted, _FEW):
        return None
    try:
        return await ask.scan(ctx, ask.ScanFilters(phrase=query.text, **shared))
    except InvalidInput:  # The text has no words that a phrase could be made of.
        return None


async def _ids_where(
    ctx: PageContext, listed: list[ConversationSummary], condition: Any
) -> set[str]:
    """The ids of those that meet a condition."""
    found = await listing.named(ctx.store, ctx.caller, [each.id for each in listed], condition)
    return {each.id for each in found}
