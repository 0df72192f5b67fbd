"""Checking files against the journal entries that commit to them, and their bytes."""

from collections.abc import Iterable

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, columns, param, table
from store.db.tables.files import FileRow, FileState
from store.db.tables.ledger import JournalEntry
from store.errors import Corrupt
from store.evidence.findings import Code, Verification, reason
from store.files import content, files

_file, _entry = columns(FileRow), columns(JournalEntry)
_STORED = (_file.tenant == param("tenant"), _file.state == FileState.STORED)
_PAGE = Query(
    sa.select(table(FileRow))
    .where(*_STORED, _file.key_id > param("after"))
    .where((_file.seq > param("since")) | (sa.cast(param("since"), sa.BigInteger) == 0))
    .order_by(_file.key_id)
    .limit(200)
)
_WITHOUT_ROW = Query(
    sa.select(_entry.seq)
    .where(_entry.tenant == param("tenant"), _entry.kind == files.STORED)
    .where(sa.func.length(_entry.salt) > 0)
    .except_(sa.select(_file.seq).where(*_STORED))
)


async def check_tenant(
    database: Database, tenant: int, subject: str, result: Verification, since: int = 0
) -> None:
    """Check the files of the journal's entries after `since`, and that no other is gone."""
    for (seq,) in await database.fetch(_WITHOUT_ROW, tenant=tenant):
        message = f"The file of journal entry {seq} is gone, and no erasure was logged."
        result.fail("missing", subject, message)
    after = -(2**63)
    while rows := await database.rows(FileRow, _PAGE, tenant=tenant, after=after, since=since):
        await check(database, rows, result)
        after = rows[-1].key_id


async def check(database: Database, rows: Iterable[FileRow], result: Verification) -> None:
    for row in rows:
        if row.state == FileState.STORED and (problem := await _problem(database, row)):
            now = await database.get(FileRow, key_id=row.key_id)
            if now is None or now.state != FileState.ERASED:  # As it may be while it is read.
                result.fail(problem[0], row.file_id or f"journal entry {row.seq}", problem[1])


async def _problem(database: Database, row: FileRow) -> tuple[Code, str] | None:
    entry = await database.get(JournalEntry, tenant=row.tenant, seq=row.seq)
    if entry is None or entry.kind != files.STORED:
        return "unaccounted", "The journal does not account for it."
    is_digest_of = database.encryption.is_digest_of
    try:
        detail = files.detail(row)
        if (
            (entry.detail, detail.file_id, detail.user, detail.keep)
            != (row.detail, row.file_id, row.user, row.keep)
            or not is_digest_of(row.user_hash, row.user)
            or not is_digest_of(row.file_hash, row.file_id)
        ):
            return "altered", "Its row is not what the journal gives."
        async for _ in content.read(database, row):
            pass
    except Corrupt as error:
        return "altered", f"It is not as it was recorded: {reason(error)}"
    return None
