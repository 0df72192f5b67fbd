"""What a session has already, by keyed hash, and where each entry stands among its messages.

With these an append reads only the entries that it names, however long the session is.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from store.context import ranges
from store.context.ranges import Ranges
from store.context.requests.recipe import Recipe
from store.db.statements import Query, Write, among, columns, insert, new, param, table, update
from store.db.tables.sessions import EntryMark
from store.ingest import lookup
from store.ingest.sessions.entries import SessionEntry
from store.records.change import Change
from store.records.snapshot import Snapshot

_mark = columns(EntryMark)
_MARKS = Query(
    sa.select(table(EntryMark)).where(
        _mark.conversation == param("conversation"), among(_mark.digest, "digests")
    )
)


class EntryPosition(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True):
    """The conversation as it stood after an entry."""

    head: int = 0
    first: int = 0  # The first message that the entry is part of, if any.
    path: Ranges = ()
    messages: Ranges = ()  # Those that the next request would carry, and their bodies.
    bodies: Ranges = ()
    summary: int = 0  # The entry whose summary is among them, until it has a body.
    is_linked: bool = False  # The entry named a parent.
    call: int = 0  # The gateway's call that ended here. Its record stands for the three ranges.
    kept: int = 0  # Before a summary: the digest of the last entry that its compaction kept.
    summary_is_first: bool = False
    copies: int = 0  # All that is kept of entries without a uuid: how many are alike.


def pairs_of(sent: EntryPosition | Recipe) -> list[tuple[int, int]]:
    """Each message that a request carries, with its body."""
    return list(zip(ranges.expand(sent.messages), ranges.expand(sent.bodies), strict=True))


def carrying(position: EntryPosition, pairs: list[tuple[int, int]]) -> EntryPosition:
    messages, bodies = (ranges.extend((), [pair[n] for pair in pairs]) for n in (0, 1))
    summary = position.summary if (0, 0) in pairs else 0
    return replace(position, messages=messages, bodies=bodies, summary=summary)


def encode(position: EntryPosition) -> bytes:
    return msgspec.msgpack.encode(position)


def decode(data: bytes) -> EntryPosition:
    return msgspec.msgpack.decode(data, type=EntryPosition) if data else EntryPosition()


class EntryMarks:
    """The marks that one change has read or set. It writes those that differ."""

    def __init__(self) -> None:
        self._stored: dict[int, EntryMark | None] = {}
        self._positions: dict[int, EntryPosition | None] = {}

    async def load(self, snapshot: Snapshot, digests: Iterable[int]) -> None:
        if wanted := set(digests) - self._stored.keys():
            self._stored |= dict.fromkeys(wanted)
            scope = {"conversation": snapshot.id, "digests": list(wanted)}
            for row in await snapshot.database.rows(EntryMark, _MARKS, **scope):
                self._stored[row.digest] = row
                self._positions[row.digest] = decode(row.position) if row.position else None

    async def mark_new(
        self, snapshot: Snapshot, given: Sequence[SessionEntry]
    ) -> list[SessionEntry]:
        """Mark and give the entries that the session lacks."""
        digests = [digest(snapshot, "entry", each.uuid or [each.content_digest]) for each in given]
        await self.load(snapshot, digests)
        fresh = []
        for entry, key in zip(given, digests, strict=True):
            copies = (self.get(key) or EntryPosition()).copies
            if not (key in self._positions if entry.uuid else 0 < entry.copy <= copies):
                self.set(key, None if entry.uuid else EntryPosition(copies=copies + 1))
                fresh.append(entry)
        return fresh

    def get(self, digest: int) -> EntryPosition | None:
        return self._positions.get(digest)

    def set(self, digest: int, position: EntryPosition | None) -> None:
        """Set a mark that has been loaded. Without a position, its entry is yet to be placed."""
        self._positions[digest] = position

    def writes(self, change: Change) -> Iterator[Write]:
        for digest, position in self._positions.items():
            data, stored = encode(position) if position else b"", self._stored[digest]
            row = new(EntryMark, conversation=change.id, digest=digest, position=data)
            if row != stored:
                yield update(stored, row) if stored else insert(row)


def digest(snapshot: Snapshot, kind: str, name: object) -> int:
    hashed = lookup.keyed_hash(snapshot.store, snapshot.row.tenant, kind, snapshot.id, name)
    return int.from_bytes(hashed[:8], signed=True)
