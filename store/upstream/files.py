"""What OnRecord itself asks of the Files API: uploading, copying a tool's output, and deleting."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote

import aiohttp

from store.context import wire
from store.context.headers import API_VERSION, VERSION, WORKSPACE
from store.context.lenient import as_text
from store.context.requests import unsupported
from store.context.wire import Json
from store.db import Database, KeyTaken, Stale
from store.db.statements import changed, update
from store.db.tables.files import FileRow, FileState
from store.errors import Erased, InvalidInput, OnRecordError, Unavailable, UpstreamError
from store.files import content, files
from store.files.content import FileWriter
from store.records import clock
from store.records.callers import WORKER, Caller
from store.records.store import Store
from store.upstream.client import Outgoing, Upstream
from store.upstream.http import Response, StreamedBody, is_success

logger = logging.getLogger("onrecord.files")

FILES = "/v1/files"
RETRY_SECONDS = 60
_SHORT_SECONDS = 10
_OUTAGE_SECONDS = 0.2  # Between tries while the database is away.
_AFTER_EXPIRY_SECONDS = 6 * 3600  # Between looks at an expired file that is still described.
_UNANSWERED = (502, 504)  # A proxy's statuses, which do not say what the API did.


class UploadForm(NamedTuple):
    """An upload without the file's bytes. A head is a part's header lines."""

    fields: Sequence[tuple[bytes, bytes]]  # Each other part's head and value.
    head: bytes
    filename: str
    mime_type: str


def path_of(file_id: str) -> str:
    return f"{FILES}/{quote(file_id, safe='')}"


async def check_platform(store: Store, tenant: int) -> None:
    platform = (await store.tenants.get(tenant)).endpoint.platform
    if not platform.has("files"):
        message = f"{unsupported.lacking(platform, 'files')} Send the content in the message."
        raise InvalidInput(message, code=unsupported.CODE)


async def upload(
    upstream: Upstream, caller: Caller, writer: FileWriter, form: UploadForm, request: Outgoing
) -> tuple[Response, bytes]:
    """Send a stored upload to the model API, and record its answer before giving it."""
    store, database = upstream.store, upstream.store.database
    row = await writer.finish(form.filename, form.mime_type)
    deadline = clock.after(store.config.gateway_deadline_seconds, clock.now())
    row = changed(row, state=FileState.SENDING, upstream="unknown", due_at=deadline)
    await writer.move(row)
    boundary = secrets.token_hex(16).encode()
    opening = b"".join(b"--%b\r\n%b\r\n%b\r\n" % (boundary, *each) for each in form.fields)
    opening += b"--%b\r\n%b\r\n" % (boundary, form.head)
    closing = b"\r\n--%b--\r\n" % boundary
    is_sent = False

    async def parts(*, sends: bool) -> AsyncIterator[bytes]:
        nonlocal is_sent
        yield opening
        async for part in content.read(database, row):
            yield part
        is_sent = sends
        yield closing

    kind = {"content-type": f"multipart/form-data; boundary={boundary.decode()}"}
    body = StreamedBody(
        len(opening) + writer.size + len(closing), parts(sends=True), parts(sends=False)
    )
    try:
        with faults():
            sending = request._replace(body=body, headers={**request.headers, **kind})
            response = await upstream.open(caller.tenant, sending)
            answer = await response.read()
            metadata = _metadata(answer) if is_success(response) else {}
    except OnRecordError:
        if is_sent:
            await files.put_on_record(database, caller, row, {})
        else:
            await content.discard(database, row)
        raise
    if not metadata and response.status not in _UNANSWERED:
        await content.discard(database, row)
    elif not await _keep_answer(database, caller, row, metadata) and metadata:
        await _delete_late(upstream, row, metadata["id"])
        raise content.erased_meanwhile()
    return response, answer


async def describe(upstream: Upstream, row: FileRow) -> Json | None:
    """The model API's metadata of a file. None if it has no such file."""
    await check_platform(upstream.store, row.tenant)
    with faults():
        response = await upstream.open(row.tenant, _about(row))
        answer = await response.read()
        return _metadata(answer) if _exists(response) else None


async def copy(upstream: Upstream, row: FileRow) -> None:
    """Put a file that a tool created on record, unless another copy or an erasure comes first."""
    with suppress(Erased):
        await _copy(upstream, row)


async def _copy(upstream: Upstream, row: FileRow) -> None:
    database = upstream.store.database
    if (metadata := await describe(upstream, row)) is None:
        await files.note_gone(database, WORKER, row, "not_found")
        return
    if metadata.get("downloadable") is False:
        if row.due_at is not None:
            with suppress(Stale):
                await database.commit([], files.moved(row, changed(row, due_at=None)))
        return
    writer = FileWriter(upstream.store, row)
    with faults():
        request = _about(row)._replace(path=f"{path_of(row.file_id)}/content")
        async with await upstream.open(row.tenant, request) as response:
            if not _exists(response):
                await files.note_gone(database, WORKER, row, "not_found")
                return
            async for chunk in response.content.iter_any():
                await writer.write(chunk)
    if writer.size != metadata.get("size_bytes", writer.size):
        raise UpstreamError("The model API sent only a part of a file.")
    await files.put_on_record(database, WORKER, await writer.finish(), metadata)


async def delete(upstream: Upstream, row: FileRow) -> None:
    """Delete an erased file from the model API. Raises if that is still to do."""
    await check_platform(upstream.store, row.tenant)  # The tenant may have moved since.
    with faults():
        request = _about(row)._replace(method="DELETE", silent_seconds=_SHORT_SECONDS)
        async with await upstream.open(row.tenant, request) as response:
            how: files.UpstreamCopy = "deleted" if _exists(response) else "not_found"
    await files.note_gone(upstream.store.database, WORKER, row, how)


async def attend_to_due(upstream: Upstream) -> None:
    """Copy what tools created, delete what was erased, note expiries, and close lost uploads."""
    database = upstream.store.database
    for found in await files.due(database):
        if (row := await files.postpone(database, found, RETRY_SECONDS)) is None:
            continue
        try:
            match row.state:
                case FileState.RECEIVING:
                    await content.discard(database, row)
                case FileState.SENDING:
                    await files.put_on_record(database, WORKER, row, {})
                case FileState.CREATED:
                    await copy(upstream, row)
                case FileState.STORED:
                    await _note_expiry(upstream, row)
                case FileState.ERASED:
                    await delete(upstream, row)
        except OnRecordError as error:
            logger.warning("The file %s has to wait: %s", row.file_id, error)


@contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientError as error:
        raise UpstreamError(f"The Files API gave no usable answer: {error}") from None


async def _keep_answer(
    database: Database, caller: Caller, row: FileRow, metadata: Json
) -> FileRow | None:
    """Put an upload on record, waiting out an outage: without its id, nobody could delete it."""
    while True:
        try:
            return await files.put_on_record(database, caller, row, metadata)
        except Unavailable as error:
            if isinstance(error.__cause__, KeyTaken):  # No outage, so waiting would not end.
                raise
        await asyncio.sleep(_OUTAGE_SECONDS)


async def _note_expiry(upstream: Upstream, row: FileRow) -> None:
    database = upstream.store.database
    if await describe(upstream, row) is None:
        await files.note_gone(database, WORKER, row, "not_found")
    else:
        await files.postpone(database, row, _AFTER_EXPIRY_SECONDS)


async def _delete_late(upstream: Upstream, sent: FileRow, file_id: str) -> None:
    """Delete a file whose id arrived after it was erased or given up."""
    database = upstream.store.database
    row = await database.get(FileRow, key_id=sent.key_id) or sent  # A failover may have lost it.
    named = changed(row, file_id=file_id, upstream="present", due_at=clock.now())
    if row.state == FileState.ERASED:
        await database.commit([update(row, named)])  # So that a worker goes on trying.
    await delete(upstream, named)


def _about(row: FileRow) -> Outgoing:
    headers: Mapping[str, str] = {WORKSPACE: row.workspace} if row.workspace else {}
    return Outgoing(path_of(row.file_id), None, {VERSION: API_VERSION, **headers})


def _exists(response: Response) -> bool:
    if is_success(response) or response.status in (404, 410):
        return is_success(response)
    raise UpstreamError(f"The Files API answered {response.status}.")


def _metadata(answer: bytes) -> Json:
    try:
        metadata = wire.decode_object(answer, "response")
    except InvalidInput:
        metadata = {}
    if not as_text(metadata.get("id")):
        raise UpstreamError("The Files API's answer holds no file id.")
    return metadata
