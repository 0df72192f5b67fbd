"""A session's entries as they arrived: storing them on the ledger, and reading them back."""

from collections.abc import Sequence

import msgspec

from store.context import wire
from store.db.statements import following, insert, new
from store.db.tables.sessions import AgentSession, EntryBatch
from store.errors import Corrupt
from store.records import compression, offload, paging
from store.records.change import Change
from store.records.paging import Page, Paging
from store.records.snapshot import Snapshot

_BATCHES_AT_A_TIME = 16
_PAGE_BYTES = 8 << 20
_WHAT = "entries of its session"
_decode = msgspec.msgpack.Decoder(list[bytes]).decode


class EntryQuery(Paging, kw_only=True):
    skip: paging.Number = 0  # How many entries to pass over.


async def add(change: Change, session: AgentSession, lines: Sequence[bytes]) -> None:
    first, session.entries = session.entries + 1, session.entries + len(lines)
    packed = msgspec.msgpack.encode(lines)
    data = await offload.for_size(len(packed), lambda: compression.compress(packed))
    row = new(EntryBatch, conversation=change.id, first=first, last=session.entries, data=data)
    change.writes.append(insert(row))
    change.record("entries", row.last, _record(session, row, lines))


async def read(snapshot: Snapshot, after: int, last: int, max_bytes: int = 0) -> list[bytes]:
    """The entries after number `after`, up to `last` or until there are `max_bytes` of them."""
    found: list[bytes] = []
    size = 0
    while after < last:
        scope = {"conversation": snapshot.id, "after": after, "limit": _BATCHES_AT_A_TIME}
        rows = await snapshot.database.rows(EntryBatch, following(EntryBatch, "last"), **scope)
        if not rows:
            raise await snapshot.lost(_WHAT)
        for row in rows:
            try:
                lines = _lines(row, after + 1)[: last - after]
            except Corrupt:
                raise await snapshot.lost(_WHAT) from None
            found += lines
            after, size = after + len(lines), size + sum(map(len, lines))
            if after == last or 0 < max_bytes <= size:
                return found
    return found


async def page(snapshot: Snapshot, query: EntryQuery) -> Page[str]:
    session = await snapshot.database.get(AgentSession, conversation=snapshot.id)
    total, after = session.entries if session else 0, query.position(paging.Number, query.skip)
    lines = await read(snapshot, after, min(total, after + query.limit), _PAGE_BYTES)
    end = after + len(lines)
    return Page([line.decode() for line in lines], paging.token(end) if end < total else None)


async def committed(snapshot: Snapshot, last: int) -> bytes | None:
    """The ledger's record of the batch that ends at entry `last`, built afresh."""
    session = await snapshot.database.get(AgentSession, conversation=snapshot.id)
    row = await snapshot.database.get(EntryBatch, conversation=snapshot.id, last=last)
    return _record(session, row, _lines(row, row.first)) if session and row else None


def _lines(row: EntryBatch, start: int) -> list[bytes]:
    if row.first > start:
        raise Corrupt("A batch of entries is missing.")
    return _decode(compression.decompress(row.data))[start - row.first :]


def _record(session: AgentSession, row: EntryBatch, lines: Sequence[bytes]) -> bytes:
    key = {"project_key": session.project, "session_id": session.session}
    texts = [line.decode(errors="replace") for line in lines]
    return wire.encode(key | {"subpath": session.subpath, "first": row.first, "lines": texts})
