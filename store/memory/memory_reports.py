"""Memory files and their versions, as callers receive them."""

from datetime import datetime
from typing import Annotated

import msgspec
import sqlalchemy as sa

from store.access import access_log
from store.db.statements import Query, among, columns, param
from store.db.tables.memory import MemoryVersion
from store.memory import memory
from store.memory.memory import File, FolderKey
from store.records import clock, ids, paging
from store.records.callers import Caller, User
from store.records.paging import Page, Paging
from store.records.store import Store

_MAX_VERSIONS = 100  # In a page, since each comes with the file's whole text.

_number = columns(MemoryVersion).number
_AFTER = memory.VERSIONS.where(_number > param("after")).order_by(_number).limit(param("limit"))
_ALL = Query(_AFTER)
_OF_FILES = Query(_AFTER.where(among(columns(MemoryVersion).file, "files")))
_WRITERS = Query(
    sa.select(columns(MemoryVersion).writer).where(
        *(columns(MemoryVersion)[name] == param(name) for name in FolderKey._fields),
        among(_number, "numbers"),
    )
)


class MemoryQuery(Paging, kw_only=True):
    """Give `user` for that user's folder, or `conversation_id` for the one that it uses."""

    user: User | None = None
    conversation_id: str | None = None
    path: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")] | None = None


class MemoryFile(msgspec.Struct):
    path: str
    version: int  # Counts the writes to the whole folder.
    command: str
    text: str | None  # None where this version removed the file.
    conversation_id: str  # The one that wrote this version.
    created_at: datetime


async def files(
    store: Store, caller: Caller, key: FolderKey, query: MemoryQuery
) -> Page[MemoryFile]:
    after = query.position(str, "")
    found = sorted(await memory.current(store.database, key), key=lambda file: file.path)
    found = [file for file in found if file.path > after and query.path in (None, file.path)]
    shown = found[: query.limit]
    next_page = paging.token(shown[-1].path) if len(found) > len(shown) else None
    return Page(await _log_and_report(store, caller, key, shown), next_page)


async def versions(
    store: Store, caller: Caller, key: FolderKey, query: MemoryQuery
) -> Page[MemoryFile]:
    limit, after = min(query.limit, _MAX_VERSIONS), query.position(paging.Number, 0)
    statement = _ALL if query.path is None else _OF_FILES
    files = [] if query.path is None else await memory.files_named(store.database, key, query.path)
    found = await memory.read(
        store.database, key, statement, after=after, limit=limit + 1, files=files
    )
    next_page = paging.token(found[limit - 1].row.number) if len(found) > limit else None
    return Page(await _log_and_report(store, caller, key, found[:limit]), next_page)


async def _log_and_report(
    store: Store, caller: Caller, key: FolderKey, shown: list[File]
) -> list[MemoryFile]:
    """Log the read, under each conversation that wrote a path or a piece of the text."""
    numbers = {piece.version for file in shown for piece in file.pieces}
    numbers.update(number for file in shown for number in (file.row.number, file.row.file))
    writers = await store.database.fetch(_WRITERS, **key._asdict(), numbers=list(numbers))
    await access_log.record(
        store,
        caller,
        "read_memory",
        {},
        conversation=key.conversation,
        user=key.user,
        disclosed=(row[0] for row in writers),
    )
    return [_report(file) for file in shown]


def _report(file: File) -> MemoryFile:
    row = file.row
    return MemoryFile(
        path=file.path,
        version=row.number,
        command=row.command,
        text=None if row.pieces is None else file.text,
        conversation_id=ids.conversation_id(row.writer),
        created_at=clock.shown(row.created_at),
    )
