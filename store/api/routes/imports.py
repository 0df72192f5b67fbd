"""Importing histories and logged calls."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from typing import BinaryIO

import msgspec
from starlette.responses import Response, StreamingResponse

from store.api.routing import WRITERS, RequestContext, json_response, route
from store.context import wire
from store.context.responses import sse
from store.context.responses.exchange import error_body
from store.errors import InvalidInput, OnRecordError, TooLarge
from store.ingest.destination import Destination
from store.ingest.importer import Importer, ImportReport
from store.ingest.unpacking import PlainFile, Unpacker
from store.records.temporary_files import encrypted_file
from store.startup import scratch_destination

MAX_UPLOAD_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 8 << 30
_PROGRESS_SECONDS = 0.5
_FILE = {"application/json": {}, "application/x-ndjson": {"type": "string"}}
_EVENTS = {"text/event-stream": "With `stream`: `progress` events, then `report` or `error`."}


class ImportQuery(msgspec.Struct):
    user: str = ""
    conversation: str = ""
    dry_run: bool = False
    stream: bool = False


@route(
    "POST",
    "/v1/imports",
    WRITERS,
    answer=ImportReport,
    other_media=_EVENTS,
    raw_body=_FILE,
    repeatable=False,
)
async def import_file(ctx: RequestContext, query: ImportQuery) -> Response:
    """Import the body: a file of histories or logged calls, which may be compressed or an archive.

    What has been imported before is skipped. Bad lines are listed, and the rest is imported.
    """
    into = Destination(ctx.store, ctx.caller, query.user, query.conversation)
    async with AsyncExitStack() as stack:
        file = stack.enter_context(encrypted_file())
        await _receive(ctx, file)
        if query.dry_run:
            into = await stack.enter_async_context(scratch_destination(into))
        importer, files = Importer(into), Unpacker(MAX_UNPACKED_BYTES).file(file, "")
        if query.stream:
            events = _events(importer, files, stack.pop_all())
            return StreamingResponse(events, media_type="text/event-stream")
        async for _ in importer.run(files):
            pass
    report = importer.report
    has_result = report.messages or report.calls or report.conversation_ids
    if report.bad_lines and not (has_result or report.already_imported):
        first = report.bad_lines[0]
        place = f"{first.file}, line {first.line}" if first.file else f"line {first.line}"
        raise InvalidInput(f"Nothing was imported: {place}: {first.message}")
    return json_response(wire.encode(report))


async def _receive(ctx: RequestContext, file: BinaryIO) -> None:
    too_large = TooLarge(
        f"An upload has at most {MAX_UPLOAD_BYTES:,} bytes. Split it, or use `onrecord import`."
    )
    if int(ctx.request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    size = 0
    async for chunk in ctx.request.stream():
        if (size := size + file.write(chunk)) > MAX_UPLOAD_BYTES:
            raise too_large
    file.seek(0)


async def _events(
    importer: Importer, files: Iterator[PlainFile], closing: AsyncExitStack
) -> AsyncIterator[bytes]:
    shown = 0.0
    async with closing:
        try:
            async for progress in importer.run(files):
                if time.monotonic() - shown > _PROGRESS_SECONDS:
                    shown = time.monotonic()
                    yield sse.frame("progress", progress)
            yield sse.frame("report", importer.report)
        except OnRecordError as error:
            yield sse.frame("error", msgspec.Raw(error_body(error.kind, str(error))))
