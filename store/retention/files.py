"""Erasing files, here and at the model API.

A file goes with its owner, or with the last conversation that refers to it. An upload without an
owner may be the application's, so it stays until that deletes it. A hold or a minimum retention
period on its owner, or on any conversation that refers to it, keeps it.
"""

import logging
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from store.db import Database, retry_stale
from store.db.statements import Query, changed, columns, insert, new, param, table, update
from store.db.tables.conversations import Conversation
from store.db.tables.files import FileLife, FileRow, FileState, FileUse
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Sweep
from store.errors import OnRecordError
from store.files import content, files
from store.records import clock, journal
from store.records.callers import WORKER, Caller
from store.records.store import Store
from store.retention import deletion, holds, obstacles
from store.retention.obstacles import Kept
from store.upstream import files as upstream_files
from store.upstream.client import Upstream

logger = logging.getLogger("onrecord.erasure")

UNUSED = "The last conversation that referred to it was erased."

_file, _use, _conversation = columns(FileRow), columns(FileUse), columns(Conversation)
_IS_USED = sa.exists().where(
    _use.file_hash == _file.file_hash,
    _use.conversation == _conversation.id,
    _conversation.tenant == _file.tenant,
    _conversation.erased_at.is_(None),
)
_UNUSED = sa.select(table(FileRow)).where(
    _file.tenant == param("tenant"),
    (_file.state == FileState.STORED) | (_file.state == FileState.CREATED),
    (_file.keep == FileLife.WITH_CONVERSATIONS) | (_file.upstream != "present"),
    ~_IS_USED,
)
_OLD = _UNUSED.where(_file.created_at < param("before"))
_EXPIRED, _COUNT_EXPIRED = Query(_OLD), Query(_OLD.with_only_columns(sa.func.count()))
_WAS_USED = Query(
    sa.select(_use.conversation)
    .where(_use.file_hash == param("file"), _use.conversation == _conversation.id)
    .where(_conversation.tenant == param("tenant"))
    .limit(1)
)
_STILL_UNUSED = Query(_UNUSED.where(_file.key_id == param("key")))


async def erase(
    database: Database, caller: Caller, row: FileRow, reason: str, *, if_unused: bool = False
) -> JournalEntry | Kept | None:
    """Erase a file unless something keeps it. Deleting the model API's copy is left to do."""

    async def attempt() -> JournalEntry | Kept | None:
        change = await writer.begin(caller)
        if if_unused:
            found = await database.rows(FileRow, _STILL_UNUSED, tenant=row.tenant, key=row.key_id)
        else:
            found = await database.find(FileRow, key_id=row.key_id)
        if not found or (before := found[0]).state == FileState.ERASED:
            return None
        if kept := await obstacles.for_file(database, change.row, before):
            return kept
        entries = [before.seq] if before.seq else []
        detail = {"reason": reason, "file": before.key_id, "id": before.file_id, "entries": entries}
        entry = deletion.record(change, journal.FILE_ERASED, detail)
        after = changed(before, state=FileState.ERASED, user="", detail=b"", parts=b"")
        after.seq = entry.seq
        # Whoever erases deletes it upstream at once. A worker steps in if that fails.
        retry_at = clock.after(upstream_files.RETRY_SECONDS, change.now)
        after.due_at = retry_at if before.upstream == "present" else None
        sweep = new(Sweep, tenant=entry.tenant, seq=entry.seq)
        writes = [*change.unguarded_writes(), *content.release(before), insert(sweep)]
        await database.commit(writes, update(before, after, expect=("state", "uses")))
        return entry

    async with journal.writer(database, row.tenant) as writer:
        return await retry_stale(attempt, "The file is being used by many callers")


async def erase_owned(store: Store, caller: Caller, user: str, reason: str) -> list[int]:
    """Erase a user's files, except those that something keeps. Gives the keys of them all."""
    rows = await files.of_user(store.database, caller.tenant, user)
    for row in rows:
        await erase(store.database, caller, row, reason)
    # Those of earlier erasures go too: an interrupted one may have been this user's.
    await delete_upstream(store, await undeleted(store.database, caller.tenant))
    return [row.key_id for row in rows]


async def undeleted(database: Database, tenant: int) -> list[FileRow]:
    """The erased files that the model API still has."""
    return await database.find(FileRow, tenant=tenant, state=FileState.ERASED, upstream="present")


async def erase_unused(store: Store, tenant: int, erased: Collection[int]) -> None:
    """Erase the files that only these erased conversations referred to."""
    found = await files.of_conversations(store.database, tenant, erased)
    rows = [row for row in found if row.state != FileState.ERASED]
    for row in rows:
        await erase(store.database, WORKER, row, UNUSED, if_unused=True)
    await delete_upstream(store, rows)


async def erase_abandoned(store: Store, row: FileRow) -> None:
    """Erase a file that has been deleted, if it only outlasted its conversations until then."""
    if await store.database.fetch(_WAS_USED, file=row.file_hash, tenant=row.tenant):
        await erase(store.database, WORKER, row, UNUSED, if_unused=True)


async def expire(store: Store, tenant: int, cutoff: int, reason: str) -> None:
    """Erase the files from before `cutoff` that no conversation refers to."""
    if await holds.covering(store.database, tenant, ""):
        return
    rows = await store.database.rows(FileRow, _EXPIRED, tenant=tenant, before=cutoff)
    for row in rows:
        await erase(store.database, WORKER, row, reason, if_unused=True)
    await delete_upstream(store, rows)


async def count_expired(database: Database, tenant: int, cutoff: int) -> int:
    """How many files `expire` would try to erase. A hold may keep some of them."""
    return int((await database.fetch(_COUNT_EXPIRED, tenant=tenant, before=cutoff))[0][0])


async def delete_upstream(store: Store, rows: Iterable[FileRow]) -> None:
    """Delete the model API's copies of these files, if they have been erased."""
    current = [now for row in rows for now in await store.database.find(FileRow, key_id=row.key_id)]
    if waiting := [r for r in current if (r.state, r.upstream) == (FileState.ERASED, "present")]:
        upstream = Upstream(store)  # Its own, since a command has none.
        try:
            for row in waiting:
                await upstream_files.delete(upstream, row)
        except OnRecordError as error:  # The rest would most likely fail too, and as slowly.
            logger.warning("Deleting a file at the model API has to wait: %s", error)
        finally:
            await upstream.close()
