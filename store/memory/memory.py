"""A folder of memory files: reading it, and writing to it as part of a conversation's change.

A file is a list of pieces of what its writers typed. A piece whose writer has been erased reads as
ERASED, and a file is gone once every conversation that wrote to its path is. Older text never
comes back in its place.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from store.db import Database
from store.db.encryption import intact
from store.db.statements import (
    Query,
    among,
    changed,
    columns,
    insert,
    new,
    param,
    row_type,
    table,
    update,
)
from store.db.tables.conversations import Conversation
from store.db.tables.memory import MemoryText, MemoryVersion
from store.records import committed
from store.records.change import Change
from store.records.snapshot import Snapshot

ERASED = "[erased]\n"
KINDS = ("memory", "user_memory", "memory_path")  # Of the ledger's entries.

_version, _text = columns(MemoryVersion), columns(MemoryText)
_IN_FOLDER = sa.and_(
    _version.tenant == param("tenant"),
    _version.user == param("user"),
    _version.conversation == param("conversation"),
)
_TEXT_IN_FOLDER = sa.and_(
    _text.tenant == param("tenant"),
    _text.user == param("user"),
    _text.owner == param("conversation"),
)
PATH = (
    sa.select(_text.path)
    .where(_TEXT_IN_FOLDER, _text.file == _version.file)
    .limit(sa.literal_column("1"))
    .scalar_subquery()
)
VERSIONS = sa.select(table(MemoryVersion), PATH).where(_IN_FOLDER, PATH.is_not(None))
_PATHS = Query(sa.select(_text.file, _text.path).where(_TEXT_IN_FOLDER))
_CURRENT = Query(VERSIONS.where(sa.text("is_current = 1")))
_LATEST = Query(sa.select(sa.func.max(_version.number)).where(_IN_FOLDER))
_TEXTS = Query(
    sa.select(_text.number, _text.text).where(_TEXT_IN_FOLDER, among(_text.number, "numbers"))
)
# A conversation's writes, each with what it typed unless that has been erased.
_WRITTEN = Query(
    sa.select(table(MemoryVersion), table(MemoryText))
    .outerjoin(
        table(MemoryText),
        sa.and_(
            *(_text[name] == _version[name] for name in ("tenant", "user", "number", "file")),
            _text.owner == _version.conversation,
            _text.conversation == _version.writer,
        ),
    )
    .where(_version.writer == param("writer"), _version.tenant == param("tenant"))
    .where((_version.conversation == 0) | (_version.conversation == _version.writer))
    .where(among(_version.number, "numbers"))
    .order_by(_version.number)
)
_later = table(MemoryVersion).alias("later").c
_IS_REPLACED = sa.exists().where(
    *(_later[name] == _version[name] for name in ("tenant", "user", "conversation", "file")),
    _later.number > _version.number,
)
# No commitment covers `is_current`, which changes. It follows from the versions of the file.
IS_MISLABELLED = _version.is_current != sa.case(
    (_version.pieces.is_(None) | _IS_REPLACED.correlate(table(MemoryVersion)), sa.text("0")),
    else_=sa.text("1"),
)

Stretch = tuple[int, int, int]  # A version, and where a piece starts and ends in its text.
_decode_stretches = msgspec.msgpack.Decoder(list[Stretch]).decode


class FolderKey(NamedTuple):
    """Names a folder: a user's, or one conversation's own."""

    tenant: int
    user: str = ""
    conversation: int = 0


class TextPiece(NamedTuple):
    version: int  # 0 for ERASED.
    start: int
    text: str


class File(NamedTuple):
    row: MemoryVersion
    path: str
    pieces: list[TextPiece]

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def size(self) -> int:
        return sum(len(piece.text) for piece in self.pieces)


async def folder_key(snapshot: Snapshot) -> FolderKey:
    """The folder that a conversation uses. Conversations without a user never share one."""
    row = snapshot.row
    if row.user and (await snapshot.settings()).options.memory == "user":
        return FolderKey(row.tenant, user=row.user)
    return FolderKey(row.tenant, conversation=row.id)


async def files_named(database: Database, key: FolderKey, path: str) -> list[int]:
    """The numbers of the folder's files, past or present, that have this path."""
    return list(
        {file for file, name in await database.fetch(_PATHS, **key._asdict()) if name == path}
    )


async def current(database: Database, key: FolderKey) -> list[File]:
    return await read(database, key, _CURRENT)


async def read(database: Database, key: FolderKey, query: Query, **params: object) -> list[File]:
    """The versions that `query`, which is built on VERSIONS, selects, each with its text."""
    found = await database.fetch(query, **key._asdict(), **params)
    rows = [row_type(MemoryVersion)(*values[:-1]) for values in found]
    layouts = [_decode_stretches(row.pieces) if row.pieces else [] for row in rows]
    numbers = list({version for layout in layouts for version, _, _ in layout})
    stored = await database.fetch(_TEXTS, **key._asdict(), numbers=numbers) if numbers else ()
    texts = {0: ERASED} | {number: intact(text).decode() for number, text in stored}
    return [
        File(row, values[-1], pieces_of(layout, texts))
        for row, values, layout in zip(rows, found, layouts, strict=True)
    ]


def record(change: Change, version: MemoryVersion, typed: MemoryText | None) -> None:
    """Put a write into the change's ledger event."""
    for kind, data in committed.memory_write(version, typed).items():
        change.record(kind, version.number, data)


async def records(
    database: Database, row: Conversation, numbers: Collection[int]
) -> dict[tuple[str, int], bytes]:
    """The ledger's records of a conversation's undamaged writes, by kind and version."""
    found: dict[tuple[str, int], bytes] = {}
    scope = {"tenant": row.tenant, "writer": row.id, "numbers": list(numbers)}
    for values in await database.fetch(_WRITTEN, **scope) if numbers else ():
        version = row_type(MemoryVersion)(*values[: len(_version)])
        typed = row_type(MemoryText)(*values[len(_version) :])
        has_text = typed.number is not None
        if has_text == (row.erased_at is None):
            with suppress(ValueError):
                built = committed.memory_write(version, typed if has_text else None)
                found |= {(kind, version.number): data for kind, data in built.items()}
    return found


async def kept_after_erasure(change: Change) -> list[MemoryVersion]:
    """The conversation's writes to its user's folder, whose versions stay when it is erased."""
    found = await change.database.find(MemoryVersion, writer=change.id)
    return [version for version in found if not version.conversation]


class Folder:
    """A folder as one change sees it. If another writes to it first, the change is done again."""

    def __init__(self, change: Change, key: FolderKey, latest: int, files: Iterable[File]) -> None:
        self.files = {file.path: file for file in files}
        self._change = change
        self._key = key
        self._latest = latest
        self._stored = [file.row for file in self.files.values()]
        self._added: list[tuple[MemoryVersion, MemoryText]] = []

    @classmethod
    async def open(cls, change: Change) -> "Folder":
        key = await folder_key(change)
        # Read before the files, so that any write which they miss takes this change's number.
        ((latest,),) = await change.database.fetch(_LATEST, **key._asdict())
        return cls(change, key, latest or 0, await current(change.database, key))

    def splice(self, command: str, path: str, start: int, end: int, text: str) -> None:
        """Put `text` in place of a file's characters from `start` to `end`, creating the file."""
        old = self.files[path].pieces if path in self.files else []
        added = [TextPiece(self._latest + 1, 0, text)] if text else []
        self._write(command, path, [*_slice(old, 0, start), *added, *_slice(old, end)], text)

    def remove(self, command: str, path: str) -> None:
        self._write(command, path, None)

    def move(self, path: str, new_path: str) -> None:
        pieces = self.files[path].pieces
        self.remove("rename", path)
        self._write("rename", new_path, pieces)

    def save(self) -> None:
        """Add all that was written to the change."""
        standing = {file.row.number for file in self.files.values()}
        writes = self._change.writes
        for version, text in self._added:
            writes.append(insert(changed(version, is_current=int(version.number in standing))))
            writes.append(insert(text))
            record(self._change, version, text)
        superseded = (row for row in self._stored if row.number not in standing)
        writes += [update(row, changed(row, is_current=0)) for row in superseded]

    def _write(
        self, command: str, path: str, pieces: list[TextPiece] | None, text: str = ""
    ) -> None:
        self._latest += 1
        change, key, old = self._change, self._key, self.files.pop(path, None)
        shared = {
            "tenant": key.tenant,
            "user": change.database.encryption.digest(key.user),
            "number": self._latest,
            "file": old.row.file if old else self._latest,
        }
        layout = [(each.version, each.start, each.start + len(each.text)) for each in pieces or ()]
        version = new(
            MemoryVersion,
            **shared,
            conversation=key.conversation,
            writer=change.id,
            created_at=change.now,
            command=command,
            pieces=None if pieces is None else msgspec.msgpack.encode(layout),
        )
        typed = new(
            MemoryText,
            **shared,
            owner=key.conversation,
            conversation=change.id,
            path=path,
            text=text.encode(),
        )
        self._added.append((version, typed))
        if pieces is not None:
            self.files[path] = File(version, path, pieces)


def pieces_of(layout: Sequence[Stretch], texts: Mapping[int, str]) -> list[TextPiece]:
    pieces: list[TextPiece] = []
    for is_kept, stretches in groupby(layout, lambda stretch: stretch[0] in texts):
        if is_kept:
            pieces += [TextPiece(n, start, texts[n][start:end]) for n, start, end in stretches]
        else:
            pieces.append(TextPiece(0, 0, ERASED))
    return pieces


def _slice(pieces: Sequence[TextPiece], start: int, end: int | None = None) -> Iterable[TextPiece]:
    offset = 0
    for piece in pieces:
        low, high = max(start - offset, 0), None if end is None else max(end - offset, 0)
        if text := piece.text[low:high]:
            yield TextPiece(piece.version, piece.start + low, text)
        offset += len(piece.text)
