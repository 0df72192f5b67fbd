"""A file's bytes, as shared values of a megabyte each. So none is ever held whole, or twice."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from store.context import wire
from store.db import Database, Stale, encryption
from store.db.key_destruction import destroy_keys
from store.db.statements import Write, changed, delete, insert, new
from store.db.tables.files import FileRow, FileState
from store.errors import Corrupt, Erased, Unavailable
from store.files import files
from store.files.files import FileDetail, FileOwner
from store.records import clock, ids, shared
from store.records.resources import Resources
from store.records.shared import SharedReader
from store.records.sharing import SharedWriter

PART_BYTES = 1 << 20
MAX_TEXT_BYTES = 16 << 20  # More than any model's context holds.
IDLE_SECONDS = 600  # After this long without a part, a worker takes its writer to be lost.

_PLACEHOLDER_BYTES = 1 + 2 * shared.DIGEST_BYTES


def erased_meanwhile() -> Erased:
    return Erased("The file was erased before it was complete.")


@asynccontextmanager
async def repeatable_unless_erased(database: Database, row: FileRow) -> AsyncIterator[None]:
    """Ask for an upload again if it was given up as stalled, or lost in a failover."""
    try:
        yield
    except Erased:
        if await database.find(FileRow, key_id=row.key_id, state=FileState.ERASED):
            raise
        raise Unavailable("The upload was interrupted. Send it again.") from None


class FileWriter:
    """Stores a file's bytes as they arrive."""

    def __init__(self, store: Resources, row: FileRow) -> None:
        self.row = row
        self.size = 0
        self._store = store
        self._buffer = bytearray()
        self._parts: list[bytes] = []
        self._digest = hashlib.sha256()

    @classmethod
    async def begin(
        cls, store: Resources, tenant: int, owner: FileOwner, workspace: str
    ) -> "FileWriter":
        row = new(
            FileRow,
            key_id=ids.random_id(),
            tenant=tenant,
            created_at=clock.now(),
            due_at=clock.after(IDLE_SECONDS, clock.now()),
            keep=owner.life(),
            state=FileState.RECEIVING,
            upstream="never_sent",
            workspace=workspace,
            user=owner.user or "",
        )
        await store.database.commit([encryption.new_key(row.key_id), insert(row)])
        return cls(store, row)

    async def write(self, data: bytes) -> None:
        self.size += len(data)
        self._digest.update(data)
        self._buffer += data
        while len(self._buffer) >= PART_BYTES:
            await self._store_part()

    async def finish(self, filename: str = "", mime_type: str = "") -> FileRow:
        """Store the last part. Gives the row with its parts and detail, which is not yet stored."""
        if self._buffer:
            await self._store_part()
        detail = FileDetail(
            user=self.row.user,
            keep=self.row.keep,
            filename=filename,
            mime_type=mime_type,
            size_bytes=self.size,
            sha256=self._digest.hexdigest(),
        )
        return changed(self.row, detail=wire.encode(detail), parts=b"".join(self._parts))

    async def move(self, after: FileRow, sharing: SharedWriter | None = None) -> None:
        """Store a changed row, unless the file has been erased."""
        try:
            await (sharing or self._store.database).commit([], files.moved(self.row, after))
        except (Stale, encryption.KeyGone):
            raise erased_meanwhile() from None
        self.row = after

    async def _store_part(self) -> None:
        store, row = self._store, self.row
        sharing = SharedWriter(store.database, store.cache.prompts, row.tenant, row.key_id)
        self._parts.append(sharing.attachment(bytes(self._buffer[:PART_BYTES])))
        del self._buffer[:PART_BYTES]
        due_at = max(clock.after(IDLE_SECONDS, clock.now()), (row.due_at or 0) + 1)
        await self.move(changed(row, due_at=due_at), sharing)


def release(row: FileRow) -> list[Write]:
    """Destroy a file's key, and give up its parts. `shared.collect` has to follow."""
    return [destroy_keys([row.key_id]), *shared.release(row.key_id)]


async def discard(database: Database, row: FileRow) -> None:
    """Remove an upload that the model API does not have, and that was never on record."""
    try:
        await database.commit(release(row), delete(FileRow, key_id=row.key_id, state=row.state))
    except Stale:
        return
    database.encryption.forget(row.key_id)
    await shared.collect(database)


async def read(database: Database, row: FileRow) -> AsyncIterator[bytes]:
    """A file's bytes, part by part. The last comes only if they all match the file's digest."""
    parts, digest, data = encryption.intact(row.parts), hashlib.sha256(), b""
    for start in range(0, len(parts), _PLACEHOLDER_BYTES):
        if data:
            yield data
        placeholder = parts[start : start + _PLACEHOLDER_BYTES]
        data = await SharedReader(database, row.key_id).expand(placeholder)
        digest.update(data)
    if digest.hexdigest() != files.detail(row).sha256:
        raise Corrupt("A file differs from what was recorded. Run `onrecord verify`.")
    yield data


async def text(database: Database, row: FileRow, limit: int = MAX_TEXT_BYTES) -> str | None:
    """The text of a file on record, if it is UTF-8 text of at most `limit` bytes."""
    known = files.detail(row)
    is_text = row.state == FileState.STORED and known.mime_type.startswith("text/")
    if not is_text or known.size_bytes > limit:
        return None
    try:
        return b"".join([part async for part in read(database, row)]).decode()
    except UnicodeDecodeError:
        return None
