"""Finding and listing a tenant's files, and putting one on record."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Literal, cast

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.context.lenient import as_text
from store.context.wire import Json
from store.db import Database, Stale
from store.db.encryption import intact
from store.db.statements import Query, Write, among, changed, columns, param, table, update
from store.db.tables.conversations import Conversation
from store.db.tables.files import FileLife, FileRow, FileState, FileUse
from store.errors import NotFound
from store.records import clock, journal
from store.records.callers import Caller, User
from store.records.journal import TenantChange

STORED, DELETED = "file_stored", "file_deleted"  # Kinds of journal entry.

# `unknown`: it was sent and no answer came, so it may be there under an id that nobody has.
UpstreamCopy = Literal["present", "deleted", "not_found", "unknown", "never_sent"]

_EXTENSIONS = {"application/pdf": ".pdf", "text/plain": ".txt"}
_EXTENSIONS |= {f"image/{kind}": f".{kind}" for kind in ("png", "jpeg", "gif", "webp")}
_file, _use, _conversation = columns(FileRow), columns(FileUse), columns(Conversation)
NO_HASH: sa.ColumnElement[str] = sa.literal_column("''")  # So that a partial index can be chosen.
_FILES = sa.select(table(FileRow))
_BY_ID = Query(_FILES.where(among(_file.file_hash, "hashes"), _file.file_hash != NO_HASH))
_OWN = _FILES.where(_file.tenant == param("tenant")).order_by(_file.created_at)
_OF_USER = Query(_OWN.where(_file.user_hash == param("user"), _file.user_hash != NO_HASH))
_USED = sa.select(_use.file_hash).where(among(_use.conversation, "conversations"))
_OF_CONVERSATIONS = Query(_OWN.where(_file.file_hash.in_(_USED), _file.file_hash != NO_HASH))
_COUNT_USED = Query(sa.select(sa.func.count()).select_from(_USED.distinct().subquery()))
_REFERRING = Query(
    sa.select(table(Conversation))
    .where(_use.file_hash == param("file"), _use.conversation == _conversation.id)
    .where(_conversation.tenant == param("tenant"), _conversation.erased_at.is_(None))
)
_DUE = Query(_FILES.where(_file.due_at < param("now")).order_by(_file.due_at).limit(100))
_position = sa.tuple_(*(sa.bindparam(name, type_=sa.BigInteger) for name in ("at", "key")))
_age = (_file.created_at, _file.key_id)
_PRESENT = (
    _FILES.where(_file.tenant == param("tenant"), _file.workspace == param("workspace"))
    .where(_file.upstream == "present", _file.state != FileState.ERASED)
    .limit(param("limit"))
)
_OLDER = Query(_PRESENT.where(sa.tuple_(*_age) < _position).order_by(*map(sa.desc, _age)))
_NEWER = Query(_PRESENT.where(sa.tuple_(*_age) > _position).order_by(*_age))


class FileOwner(msgspec.Struct, rename=lambda name: f"onrecord-{name}"):
    """What an upload's headers say of whose file it is."""

    user: User | None = None
    keep: bool | None = None

    def life(self) -> int:
        if self.keep is None and not self.user:
            return FileLife.NO_OWNER
        return FileLife.KEPT if self.keep else FileLife.WITH_CONVERSATIONS


class FileDetail(msgspec.Struct, kw_only=True):
    """What the ledger commits to of a file."""

    file_id: str = ""
    user: str = ""
    keep: int = FileLife.WITH_CONVERSATIONS
    filename: str = ""
    mime_type: str = ""
    size_bytes: int = 0
    sha256: str = ""
    metadata: Json = {}  # As the model API gave it.


class FileReport(msgspec.Struct, kw_only=True):
    file_id: str | None  # None for an upload that the model API never answered.
    content: Literal["on_record", "being_copied", "not_on_record", "erased"]
    upstream: UpstreamCopy
    created_at: datetime | None = None
    user: str | None = None
    filename: str | None = None
    mime_type: str | None = None
    size_bytes: int | None = None
    sha256: str | None = None


def detail(row: FileRow) -> FileDetail:
    return msgspec.json.decode(intact(row.detail) or b"{}", type=FileDetail)


def report(row: FileRow) -> FileReport:
    found = FileReport(
        file_id=row.file_id or None,
        content="not_on_record" if row.due_at is None else "being_copied",
        upstream=cast(UpstreamCopy, row.upstream),
        created_at=clock.shown(row.created_at),
        user=row.user or None,
    )
    if row.state == FileState.ERASED:
        found.content = "erased"
    elif row.state == FileState.STORED:
        known, found.content = detail(row), "on_record"
        found.filename, found.mime_type = known.filename, known.mime_type
        found.size_bytes, found.sha256 = known.size_bytes, known.sha256
    return found


def is_usable(row: FileRow) -> bool:
    return row.state != FileState.ERASED and row.upstream == "present"


def safe_extension(mime_type: str) -> str:
    """The extension for a saved copy. Most types get none, so that opening it runs nothing."""
    return _EXTENSIONS.get(mime_type, "")


def missing(file_id: str) -> NotFound:
    return NotFound(f"File not found: {file_id[:80]}", code="file_not_found")


async def of_any_tenant(database: Database, file_ids: Collection[str]) -> list[FileRow]:
    hashes = [str(database.encryption.digest(each)) for each in file_ids]
    return await database.rows(FileRow, _BY_ID, hashes=hashes) if hashes else []


async def find(database: Database, tenant: int, file_ids: Collection[str]) -> dict[str, FileRow]:
    """Those of these files that are the tenant's, by id."""
    rows = await of_any_tenant(database, file_ids)
    return {row.file_id: row for row in rows if row.tenant == tenant}


async def get(database: Database, tenant: int, file_id: str) -> FileRow:
    if row := (await find(database, tenant, [file_id])).get(file_id):
        return row
    raise missing(file_id)


async def of_user(database: Database, tenant: int, user: str) -> list[FileRow]:
    """The files that a user owns, oldest first."""
    return await database.rows(FileRow, _OF_USER, tenant=tenant, user=user)


async def of_conversations(
    database: Database, tenant: int, conversations: Iterable[int]
) -> list[FileRow]:
    """The files that these conversations refer to, or did until they were erased."""
    scope = {"tenant": tenant, "conversations": list(conversations)}
    return await database.rows(FileRow, _OF_CONVERSATIONS, **scope)


async def count_ids(database: Database, conversations: Iterable[int]) -> int:
    """How many file ids these conversations refer to, on record or not."""
    return int((await database.fetch(_COUNT_USED, conversations=list(conversations)))[0][0])


async def referring(database: Database, row: FileRow) -> list[Conversation]:
    """The conversations that refer to a file, except erased ones."""
    return await database.rows(Conversation, _REFERRING, file=row.file_hash, tenant=row.tenant)


async def present(
    database: Database,
    tenant: int,
    workspace: str,
    start: FileRow | None,
    limit: int,
    *,
    newer: bool,
) -> list[FileRow]:
    """The files that the model API still has: those older than `start`, or newer. Nearest first."""
    at, key = (start.created_at, start.key_id) if start else (2**63 - 1, 0)
    scope = {"tenant": tenant, "workspace": workspace, "at": at, "key": key, "limit": limit}
    return await database.rows(FileRow, _NEWER if newer else _OLDER, **scope)


async def due(database: Database) -> list[FileRow]:
    return await database.rows(FileRow, _DUE, now=clock.now())


def moved(before: FileRow, after: FileRow) -> Write:
    """A guard that changes a row unless its state has changed, as it does at erasure."""
    return update(before, after, expect=("state",))


async def put_on_record(
    database: Database, caller: Caller, row: FileRow, metadata: Json
) -> FileRow | None:
    """Commit to a file whose bytes are all stored. None if it has been erased meanwhile.

    `metadata` is the model API's, or empty if that gave no answer.
    """
    known, file_id = detail(row), as_text(metadata.get("id"))
    known.file_id, known.metadata = file_id, metadata
    known.filename = as_text(metadata.get("filename")) or known.filename
    known.mime_type = as_text(metadata.get("mime_type")) or known.mime_type

    async def work(change: TenantChange) -> FileRow | None:
        # An erasure moves the tenant's chain, so none can land between this read and the commit.
        before = await database.get(FileRow, key_id=row.key_id)
        if before is None or before.state == FileState.ERASED:
            return None
        if before.state == FileState.STORED:
            return before if before.file_id == file_id else None
        entry = change.record(STORED, msgspec.to_builtins(known))
        after = changed(row, state=FileState.STORED, seq=entry.seq, file_id=file_id)
        after.due_at, after.uses = _expiry(metadata), before.uses
        after.detail, after.upstream = wire.encode(known), "present" if file_id else "unknown"
        change.writes.append(update(before, after))
        return after

    return await journal.change_tenant(database, caller, row.tenant, work)


def _expiry(metadata: Json) -> int | None:
    """When the model API is to drop a file by itself."""
    with suppress(ValueError):
        return clock.after(
            datetime.fromisoformat(as_text(metadata.get("expires_at"))).timestamp(), 0
        )
    return None


async def note_gone(database: Database, caller: Caller, row: FileRow, how: UpstreamCopy) -> None:
    """Record that the model API no longer has a file. What is on record of it stays."""

    async def work(change: TenantChange) -> None:
        before = await database.get(FileRow, key_id=row.key_id)
        if before and before.upstream == "present":
            change.record(DELETED, {"id": row.file_id, "status": how})
            change.writes.append(update(before, changed(before, upstream=how, due_at=None)))

    await journal.change_tenant(database, caller, row.tenant, work)


async def postpone(database: Database, row: FileRow, seconds: float) -> FileRow | None:
    """Take a file that is due, so that other workers leave it. None if one of them came first."""
    later = changed(row, due_at=clock.after(seconds, clock.now()))
    try:
        await database.commit([], update(row, later, expect=("state", "due_at")))
    except Stale:
        return None
    return later
