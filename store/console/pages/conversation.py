"""One conversation: its context map, its transcript, and one block with the calls that saw it."""

import base64
from itertools import islice

import msgspec
from starlette.responses import Response

from store.audit import block_history
from store.audit.block_history import HistoryQuery
from store.audit.call_views import headline_omits_some
from store.calls.calls import last_turn_call
from store.console import attachments, content, context_map, formats, transcript_page
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.console.transcript_page import TranscriptPageQuery
from store.console.zoom import Zoom
from store.context import file_ids, text
from store.context.view import Sent
from store.conversations import transcript
from store.conversations.conversations import summary
from store.errors import Erased, NotFound
from store.files import content as file_content
from store.files import files, given
from store.files.given import GivenFile
from store.pins.pins import listed as listed_pins
from store.pins.pins import report as pin_report
from store.records import ids
from store.records.paging import Number
from store.records.snapshot import Snapshot

PAGE_CHARACTERS = 200_000
_MAX_PINS = 1000
_MAX_IMAGES = 20
_MAX_IMAGE_BYTES = 5 << 20
_LEAD = 1000  # Characters that are shown before a phrase.


class BlockQuery(HistoryQuery, kw_only=True):
    start: Number | None = None  # In the block's text. By default, near the phrase.
    phrase: str = ""


class PdfQuery(msgspec.Struct):
    index: Number = 0
    number: Number = 0  # Among the block's PDFs.
    by_id: bool = False  # Then `number` counts the files that the block refers to.


@page("GET", "/conversations/{conversation_id}", has_form=True)
async def show_map(ctx: PageContext, conversation_id: str, query: Zoom) -> Response:
    try:
        snapshot = await ctx.conversation(conversation_id)
    except Erased:
        return redirect(link("evidence", conversation=conversation_id))
    await ctx.log("read_view", snapshot, page="context map")
    pins = await listed_pins(snapshot, 0, _MAX_PINS + 1)
    return ctx.render(
        "map.html",
        conversation=summary(snapshot.row),
        row=snapshot.row,
        latest_call=ids.call_id(snapshot.id, last_turn_call(snapshot.row) or 1),
        map=await context_map.draw(snapshot, query, pins),
        pins=[pin_report(snapshot.id, pin) for pin in pins[:_MAX_PINS]],
        has_more_pins=len(pins) > _MAX_PINS,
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
    pieces = content.shown_blocks(
        (await given.with_texts(snapshot, message)).raw, {}, message.facts.role, node.span.origin
    )
    sent = Sent(message_id, message.raw, message.facts)
    named = [
        each for each in await given.in_messages(snapshot, [sent]) if each.index == query.index
    ]
    if query.start is None:
        place = pieces[query.index].place_of(query.phrase) if blocks else 0
        query.start = place - _LEAD if place + len(query.phrase) > PAGE_CHARACTERS else 0
    return ctx.render(
        "block.html",
        conversation=summary(snapshot.row),
        message=transcript.report(snapshot, node, message),
        pieces=pieces,
        pdf_sizes=list(map(len, content.pdfs(block))),
        images=[*islice(content.images(block), _MAX_IMAGES), *await _file_images(snapshot, named)],
        files=named,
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
    blocks = text.blocks_of(message.raw)[query.index : query.index + 1]
    stem = f"{message_id}-{query.index + 1}-{query.number + 1}"
    if query.by_id:
        named = [file_id for block in blocks for _, file_id, _ in file_ids.in_block(block)]
        rows = await files.find(snapshot.database, snapshot.row.tenant, named[query.number :][:1])
        for row in rows.values():
            if (report := files.report(row)).content == "on_record":
                await ctx.log("read_file", snapshot, id=row.file_id, part="content")
                name = stem + files.safe_extension(report.mime_type or "")
                return attachments.download(file_content.read(snapshot.database, row), name)
        raise NotFound("That block refers to no such file on record.")
    found = content.pdfs(blocks)
    if query.number >= len(found):
        raise NotFound("That block holds no such PDF.")
    await ctx.log("read_transcript", snapshot, message=message_id, index=query.index)
    return attachments.download(found[query.number], f"{stem}.pdf", "application/pdf")


async def _file_images(snapshot: Snapshot, named: list[GivenFile]) -> list[str]:
    """A data URL for each of these files that is a bitmap on record."""
    found = []
    for each in named[:_MAX_IMAGES]:
        if each.mime_type in content.IMAGES and (each.size_bytes or 0) <= _MAX_IMAGE_BYTES:
            row = await files.get(snapshot.database, snapshot.row.tenant, each.file_id or "")
            data = b"".join([part async for part in file_content.read(snapshot.database, row)])
            found.append(f"data:{each.mime_type};base64,{base64.b64encode(data).decode()}")
    return found
