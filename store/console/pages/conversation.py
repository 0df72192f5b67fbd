"""One conversation: its context map, its transcript, and one block with the calls that saw it."""

from itertools import islice

import msgspec
from starlette.responses import Response

from store.audit import block_history
from store.audit.block_history import HistoryQuery
from store.audit.call_views import headline_omits_some
from store.console import attachments, content, context_map, formats, transcript_page
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.console.transcript_page import TranscriptPageQuery
from store.console.zoom import Zoom
from store.context import text
from store.conversations import transcript
from store.conversations.conversations import summary
from store.errors import Erased, NotFound
from store.records import ids
from store.records.paging import Number

PAGE_CHARACTERS = 200_000
_MAX_IMAGES = 20
_LEAD = 1000  # Characters that are shown before a phrase.


class BlockQuery(HistoryQuery, kw_only=True):
    start: Number | None = None  # In the block's text. By default, near the phrase.
    phrase: str = ""


class PdfQuery(msgspec.Struct):
    index: Number = 0
    number: Number = 0  # Among the block's PDFs.


@page("GET", "/conversations/{conversation_id}", has_form=True)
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


@page("GET", "/conversations/{conversation_id}/transcript", has_form=True)
async def show_transcript(
    ctx: PageContext, conversation_id: str, query: TranscriptPageQuery
) -> Response:
    snapshot = await ctx.conversation(conversation_id)
    await ctx.log("read_transcript", snapshot)
    shown = await transcript_page.read(snapshot, query)
    return ctx.render(
        "transcript.html", conversation=summary(snapshot.row), query=query, shown=shown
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
    pieces = content.shown_blocks(message.raw, {}, message.facts.role, node.span.origin)
    if query.start is None:
        place = pieces[query.index].place_of(query.phrase) if blocks else 0
        query.start = place - _LEAD if place + len(query.phrase) > PAGE_CHARACTERS else 0
    return ctx.render(
        "block.html",
        conversation=summary(snapshot.row),
        message=transcript.report(snapshot, node, message),
        pieces=pieces,
        pdf_sizes=list(map(len, content.pdfs(block))),
        images=list(islice(content.images(block), _MAX_IMAGES)),
        source=formats.indented(block),
        history=history,
        lists_transitions=history and headline_omits_some(history.transitions),
        query=query,
        size=PAGE_CHARACTERS,
    )


@page("GET", "/messages/{message_id}/file")
async def download_pdf(ctx: PageContext, message_id: str, query: PdfQuery) -> Response:
    snapshot, number = await ctx.store.read_part(ctx.caller, "msg", message_id)
    (message,) = await snapshot.messages(await snapshot.nodes([number]), keep=False)
    found = content.pdfs(text.blocks_of(message.raw)[query.index : query.index + 1])
    if query.number >= len(found):
        raise NotFound("That block holds no such PDF.")
    await ctx.log("read_transcript", snapshot, message=message_id, index=query.index)
    name = f"{message_id}-{query.index + 1}-{query.number + 1}.pdf"
    return attachments.download(found[query.number], name, "application/pdf")
