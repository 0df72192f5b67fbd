"""One conversation: its context map, its transcript, and one block with the calls that saw it."""

from itertools import islice

import msgspec
from starlette.responses import Response

from store.audit import block_history
from store.audit.block_history import HistoryQuery
from store.audit.call_views import headline_omits_some
from store.console import content, context_map, formats
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.console.zoom import Zoom
from store.context import ranges, text
from store.conversations import transcript
from store.conversations.conversations import summary
from store.errors import Erased
from store.records import ids
from store.records.paging import Number

PAGE_MESSAGES = 100
PAGE_CHARACTERS = 200_000
_MAX_IMAGES = 20


class BlockQuery(HistoryQuery, kw_only=True):
    start: Number = 0  # In the block's text.
    phrase: str = ""


class TranscriptPageQuery(msgspec.Struct):
    start: Number = 0


@page("GET", "/conversations/{conversation_id}")
async def show_map(ctx: PageContext, conversation_id: str, query: Zoom) -> Response:
    try:
        snapshot = await ctx.conversation(conversation_id)
    except Erased:
        return redirect(link("evidence", conversation=conversation_id))
    await ctx.log("read_view", snapshot, page="context map")
    return ctx.render(
        "map.html",
        conversation=summary(snapshot.row),
        row=snapshot.row,
        latest_call=ids.call_id(snapshot.id, snapshot.row.calls),
        map=await context_map.draw(snapshot, query),
    )


@page("GET", "/conversations/{conversation_id}/transcript")
async def show_transcript(
    ctx: PageContext, conversation_id: str, query: TranscriptPageQuery
) -> Response:
    snapshot = await ctx.conversation(conversation_id)
    await ctx.log("read_transcript", snapshot)
    numbers = ranges.expand(await transcript.path(snapshot, snapshot.row.head))
    shown = numbers[query.start : query.start + PAGE_MESSAGES]
    tools: dict[str, str] = {}
    messages = [
        (transcript.report(snapshot, node, message), content.shown_blocks(message.raw, tools))
        async for node, message in transcript.scan(snapshot, shown)
    ]
    return ctx.render(
        "transcript.html",
        conversation=summary(snapshot.row),
        messages=messages,
        start=query.start,
        size=PAGE_MESSAGES,
        total=len(numbers),
    )


@page("GET", "/messages/{message_id}")
async def show_block(ctx: PageContext, message_id: str, query: BlockQuery) -> Response:
    snapshot, number = await ctx.store.read_part(ctx.caller, "msg", message_id)
    (node,) = await snapshot.nodes([number])
    (message,) = await snapshot.messages([node], keep=False)
    await ctx.log("ask", snapshot, message=message_id, index=query.index)
    blocks = text.blocks_of(message.raw)
    history = block = None
    if blocks:
        history = await block_history.history(snapshot, number, query)
        block = blocks[query.index]
    return ctx.render(
        "block.html",
        conversation=summary(snapshot.row),
        message=transcript.report(snapshot, node, message),
        pieces=content.shown_blocks(message.raw, {}),
        images=list(islice(content.images(block), _MAX_IMAGES)),
        source=formats.indented(block),
        history=history,
        lists_transitions=history and headline_omits_some(history.transitions),
        query=query,
        size=PAGE_CHARACTERS,
    )
