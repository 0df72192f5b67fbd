"""Importing histories and logged calls."""

import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import BinaryIO

import msgspec
from starlette.responses import Response, StreamingResponse

from store.api.routing import WRITERS, RequestContext, json_response, route
from store.context import wire
from store.context.responses import sse
from store.context.responses.exchange import error_body
from store.errors import InvalidInput, OnRecordError, TooLarge
from store.ingest.importer import Importer, ImportReport

MAX_UPLOAD_BYTES = 1 << 30
_PROGRESS_SECONDS = 0.5
_FILE = {"application/json": {}, "application/x-ndjson": {"type": "string"}}
_EVENTS = {"text/event-stream": "With `stream`: `progress` events, then `report` or `error`."}


class ImportQuery(msgspec.Struct):
    user: str = ""
    conversation: str = ""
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
    """Import the body: messages, request bodies or logged calls, as JSON or JSON Lines.

    What has been imported before is skipped. Bad lines are listed, and the rest is imported.
    """
    importer = Importer(ctx.store, ctx.caller, query.user, query.conversation)
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        size = await _receive(ctx, file)
        if query.stream:
            events = _events(importer, file, size, stack.pop_all())
            return StreamingResponse(events, media_type="text/event-stream")
        async for _ in importer.read(file):
            pass
    report = importer.report
    if report.bad_lines and not (report.conversation_ids or report.already_imported):
        first = report.bad_lines[0]
        raise InvalidInput(f"Nothing was imported: line {first.line}: {first.message}")
    return json_response(wire.encode(report))


async def _receive(ctx: RequestContext, file: BinaryIO) -> int:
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
    return size


async def _events(
    importer: Importer, file: BinaryIO, size: int, closing: ExitStack
) -> AsyncIterator[bytes]:
    shown = 0.0
    with closing:
        try:
            async for done in importer.read(file):
                if time.monotonic() - shown > _PROGRESS_SECONDS:
                    shown = time.monotonic()
                    yield sse.frame("progress", {"bytes_read": done, "bytes": size})
            yield sse.frame("report", importer.report)
        except OnRecordError as error:
            yield sse.frame("error", msgspec.Raw(error_body(error.kind, str(error))))
