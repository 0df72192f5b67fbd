"""The files in a bundle. Each is a member of the zip, and a journal entry commits to its digest."""

from collections.abc import Callable

import msgspec

from store.db import Database
from store.db.tables.files import FileRow, FileState
from store.errors import Conflict, Corrupt
from store.evidence.bundles import layout
from store.evidence.bundles.archive import Archive
from store.evidence.bundles.layout import FileLine, Scope
from store.evidence.findings import Verification
from store.evidence.history.structs import JournalEvent
from store.files import content, files
from store.files.files import FileDetail
from store.records import periods

_DIFFERS = "It differs from what its journal entry recorded."


class _StoredRecord(msgspec.Struct):
    detail: FileDetail


async def select(
    database: Database, tenant: int, scope: Scope, conversations: list[int]
) -> list[FileRow]:
    """The files that the conversations refer to, and those of the scope's user and period."""
    rows = await files.of_conversations(database, tenant, conversations)
    if scope.conversation is None:
        period = periods.read(scope.since, scope.until)
        if scope.user is None:
            others = await database.find(FileRow, tenant=tenant, state=FileState.STORED)
        else:
            others = await files.of_user(database, tenant, scope.user)
        rows += [row for row in others if period.overlaps(row.created_at)]
    return sorted({row.seq: row for row in rows if row.seq}.values(), key=lambda row: row.seq)


def member_name(row: FileRow) -> str:
    detail = files.detail(row)
    return f"{layout.FILE_FOLDER}{detail.sha256}{files.safe_extension(detail.mime_type)}"


async def copy(
    database: Database, row: FileRow, write: Callable[[bytes], object], result: Verification
) -> None:
    """Write a file's bytes. Of a damaged one, the bundle gets as much as can be read."""
    try:
        async for part in content.read(database, row):
            write(part)
    except Corrupt:
        (now,) = await database.find(FileRow, key_id=row.key_id)
        if now.state == FileState.ERASED:
            raise Conflict("A file was erased during the export. Export again.") from None
        result.fail("altered", row.file_id, _DIFFERS)


class FileCheck:
    """Checks a bundle's files against the journal entries that come before their lines."""

    def __init__(self, archive: Archive, result: Verification) -> None:
        self._archive = archive
        self._result = result
        self._digests: dict[int, str] = {}  # By journal entry.
        self._present = {name for name in archive.names if name.startswith(layout.FILE_FOLDER)}

    def add_journal(self, event: JournalEvent) -> None:
        """Take an event that matches its commitment."""
        for item in event.entries:
            if item.kind == files.STORED and item.record:
                record = msgspec.json.decode(item.record, type=_StoredRecord)
                self._digests[event.seq] = record.detail.sha256

    def take(self, line: FileLine) -> None:
        if line.name not in self._present:
            self._result.fail("missing", line.name, "It is missing from the zip file.")
            return
        with self._result.guard(line.name, "It"):
            if line.name not in self._archive.digests:
                for _ in self._archive.pieces(line.name):
                    pass
            if self._archive.digests[line.name] != self._digests.get(line.seq):
                self._result.fail("altered", line.name, _DIFFERS)

    def finish(self) -> None:
        for name in sorted(self._present - self._archive.digests.keys()):
            self._result.fail("file", name, "No record accounts for it.")
