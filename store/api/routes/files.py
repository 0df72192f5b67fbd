"""Files: Anthropic's Files API passed through, and what is on record of each file."""

from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from store.access import access_log
from store.api import file_listing, relay
from store.api.file_listing import FileList
from store.api.multipart import FormReader
from store.api.routes import gateway
from store.api.routing import READERS, WRITERS, RequestContext, json_response, read_fields, route
from store.context import wire
from store.context.headers import WORKSPACE
from store.context.wire import Json
from store.db.tables.files import FileRow, FileState
from store.errors import Erased, NotFound
from store.files import content, files
from store.files.content import FileWriter
from store.files.files import FileOwner, FileReport
from store.retention.files import erase_abandoned
from store.upstream import files as upstream_files
from store.upstream import http
from store.upstream.client import Outgoing
from store.upstream.files import FILES

_FILE = f"{FILES}/{{file_id}}"
_FORM = {
    "multipart/form-data": {
        "type": "object",
        "required": ["file"],
        "properties": {"file": {"type": "string", "format": "binary"}},
    }
}
_HEADERS = {
    "onrecord-user": "Who owns the file. It is erased with that user.",
    "onrecord-keep": "Whether the file outlasts its conversations. One without an owner does.",
}
_BYTES = {"application/octet-stream": "The file's bytes."}

_passed_route = partial(route, repeatable=False, logged_as=None, passes_query=True)


@_passed_route("POST", FILES, WRITERS, answer=Json, raw_body=_FORM, headers=_HEADERS)
async def upload_file(ctx: RequestContext) -> Response:
    """Put a file on record, then upload it to the model API."""
    headers = await _headers(ctx)
    given = [(name, text) for name in _HEADERS if (text := gateway.header_text(ctx, name))]
    owner = read_fields(given, FileOwner, "headers")
    if owner.keep is None:
        (await ctx.store.tenants.get(ctx.caller.tenant)).policy.check_user(owner.user or "")
    reader = FormReader(ctx.request)
    writer = await FileWriter.begin(ctx.store, ctx.caller.tenant, owner, headers.get(WORKSPACE, ""))
    request = Outgoing(gateway.with_query(ctx, FILES), None, headers)
    async with content.repeatable_unless_erased(ctx.store.database, writer.row):
        try:
            form = await reader.read(writer)
        except Exception:
            await content.discard(ctx.store.database, writer.row)
            raise
        sent = await upstream_files.upload(ctx.service.upstream, ctx.caller, writer, form, request)
    return relay.unstreamed(*sent)


@_passed_route("GET", FILES, WRITERS, answer=FileList)
async def list_files(ctx: RequestContext) -> Response:
    """List the tenant's own files, newest first. It takes the Files API's parameters."""
    headers = await _headers(ctx)
    if ctx.request.query_params.get("scope_id") and await _is_sole_tenant(ctx):
        return await _pass_on(ctx, Outgoing(gateway.with_query(ctx, FILES), None, headers))
    return json_response(wire.encode(await file_listing.page(ctx, headers.get(WORKSPACE, ""))))


@_passed_route("GET", _FILE, WRITERS, answer=Json)
async def get_file(ctx: RequestContext, file_id: str) -> Response:
    """Read what the model API says of a file."""
    _, request = await _reach(ctx, file_id)
    return await _pass_on(ctx, request)


@_passed_route("GET", f"{_FILE}/content", WRITERS, other_media=_BYTES)
async def download_file(ctx: RequestContext, file_id: str) -> Response:
    """Download a file that one of the model API's tools created."""
    row, request = await _reach(ctx, file_id, "/content")
    if row:
        await _log_read(ctx, row)
    with upstream_files.faults():
        answer = await ctx.service.upstream.open(ctx.caller.tenant, request)
        if not http.is_success(answer):
            return relay.unstreamed(answer, await answer.read())
    response = StreamingResponse(_chunks(answer), background=BackgroundTask(answer.wait_for_close))
    response.raw_headers += relay.relayed_headers(answer)
    return response


@_passed_route("DELETE", _FILE, WRITERS, answer=Json)
async def delete_file(ctx: RequestContext, file_id: str) -> Response:
    """Delete a file from the model API. It stays on record until it is erased."""
    row, request = await _reach(ctx, file_id)
    if row and row.state == FileState.CREATED:
        await upstream_files.copy(ctx.service.upstream, row)
    response = await _pass_on(ctx, request._replace(method="DELETE"))
    if row and (response.status_code < 300 or response.status_code == 404):
        how: files.UpstreamCopy = "not_found" if response.status_code == 404 else "deleted"
        await files.note_gone(ctx.store.database, ctx.caller, row, how)
        await erase_abandoned(ctx.store, row)
    return response


@route("GET", f"{_FILE}/record", READERS, logged_as=None)
async def get_file_record(ctx: RequestContext, file_id: str) -> FileReport:
    """Read what is on record of a file, even one that has been deleted or erased."""
    row = await files.get(ctx.store.database, ctx.caller.tenant, file_id)
    await _log_read(ctx, row, "report")
    return files.report(row)


@route("GET", f"{_FILE}/record/content", READERS, other_media=_BYTES, logged_as=None)
async def read_file_record(ctx: RequestContext, file_id: str) -> Response:
    """Download the bytes that are on record."""
    row = await files.get(ctx.store.database, ctx.caller.tenant, file_id)
    if row.state == FileState.ERASED:
        raise Erased(f"The file {file_id} has been erased.")
    if row.state != FileState.STORED:
        raise NotFound(f"The bytes of {file_id} have not been copied from the model API.")
    await _log_read(ctx, row)
    detail = files.detail(row)
    headers = {
        # Whoever uploaded it chose its name and type, so a browser must not run it.
        "content-disposition": f"attachment; filename*=UTF-8''{quote(detail.filename, safe='')}",
        "content-security-policy": "sandbox; default-src 'none'",
        "x-content-type-options": "nosniff",
        "content-length": str(detail.size_bytes),
    }
    parts = content.read(ctx.store.database, row)
    return StreamingResponse(parts, headers=headers, media_type="application/octet-stream")


async def _headers(ctx: RequestContext) -> dict[str, str]:
    await upstream_files.check_platform(ctx.store, ctx.caller.tenant)
    return await gateway.upstream_headers(ctx)


async def _reach(
    ctx: RequestContext, file_id: str, suffix: str = ""
) -> tuple[FileRow | None, Outgoing]:
    """The caller's file and a request about it. An id of nobody's passes if there is one tenant."""
    headers = await _headers(ctx)
    row = (await files.find(ctx.store.database, ctx.caller.tenant, [file_id])).get(file_id)
    passes = row.state != FileState.ERASED if row else await _is_sole_tenant(ctx)
    if not (passes and file_id.strip(".")):
        raise files.missing(file_id)
    path = gateway.with_query(ctx, upstream_files.path_of(file_id) + suffix)
    return row, Outgoing(path, None, headers)


async def _is_sole_tenant(ctx: RequestContext) -> bool:
    return len(await ctx.store.tenants.all()) == 1


async def _pass_on(ctx: RequestContext, request: Outgoing) -> Response:
    with upstream_files.faults():
        response = await ctx.service.upstream.open(ctx.caller.tenant, request)
        return relay.unstreamed(response, await response.read())


async def _chunks(response: http.Response) -> AsyncIterator[bytes]:
    async with response:
        async for chunk in response.content.iter_any():
            yield chunk


async def _log_read(ctx: RequestContext, row: FileRow, part: str = "content") -> None:
    detail = {"id": row.file_id, "part": part}
    await access_log.record(ctx.store, ctx.caller, "read_file", detail, user=row.user)
