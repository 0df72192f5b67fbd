"""Merging the small, loose packs that changes write into large ones, and indexing them for search.

Loose packs are always a conversation's last. Merging changes how bodies are kept and never what
they are, so it moves the conversation's version and leaves its ledger and its recency alone.
"""

import asyncio
import logging
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa
import zstandard

from store.context import search_terms
from store.context.message import Body
from store.conversations import search_index
from store.db import Database
from store.db.encryption import Encryption
from store.db.statements import (
    Query,
    Write,
    among,
    changed,
    columns,
    guarded,
    insert,
    param,
    table,
    update,
)
from store.db.tables.conversations import Conversation, Pack
from store.errors import Corrupt, Erased
from store.records import clock, ids, packs
from store.records.callers import WORKER
from store.records.change import Change
from store.records.store import Store

logger = logging.getLogger("onrecord.packing")

_LEVEL = 9
_STEP_BODIES = 8 * packs.MAX_BODIES
_STEP_BYTES = 2 << 20  # These three are sizes after compression.
_FULL_BYTES = 256 << 10
_SMALL_BYTES = 8 << 10

_pack = columns(Pack)
_is_loose = _pack.loose_since.is_not(None)
_is_theirs = _pack.conversation == param("conversation")
_DUE = Query(
    sa.select(_pack.conversation)
    .where(_is_loose)
    .group_by(_pack.conversation)
    .having(
        (sa.func.max(_pack.loose_since) <= param("quiet_since"))
        | (sa.func.max(_pack.last) - sa.func.min(_pack.first) >= packs.MAX_BODIES - 1)
    )
)
_first_loose = (
    sa.select(sa.func.min(_pack.last)).where(_is_theirs, _is_loose).correlate(None)
).scalar_subquery()
_TAIL = Query(
    sa.select(_pack.first, _pack.last, sa.func.length(_pack.data) + _pack.shared_bytes, _is_loose)
    .where(_is_theirs, _pack.last >= _first_loose - 2 * packs.MAX_BODIES)
    .order_by(_pack.last)
    .limit(_STEP_BODIES)
)
_DELETE = guarded(sa.delete(table(Pack)).where(_is_theirs, among(_pack.last, "lasts")))


class _Extent(NamedTuple):
    first: int
    last: int
    size: int
    is_loose: bool


async def pack_all(store: Store) -> None:
    """Merge and index every loose pack now."""
    await pack_due(store, 0)


async def pack_due(store: Store, quiet_seconds: float) -> None:
    """Pack the conversations that have been quiet this long, or have a pack's worth of bodies."""
    quiet_since = clock.after(-quiet_seconds, clock.now())
    due = [row[0] for row in await store.database.fetch(_DUE, quiet_since=quiet_since)]
    random.shuffle(due)  # So that workers seldom do the same work.
    for conversation in due:
        try:
            with suppress(Erased):
                while await _step(store, conversation):
                    pass
        except Corrupt as error:
            logger.error("%s cannot be packed: %s", ids.conversation_id(conversation), error)


async def _step(store: Store, conversation: int) -> bool:
    """Merge the oldest loose packs. True if the step was cut short, and more may be left."""
    chosen = _choose(await _tail(store.database, conversation))
    if not chosen:
        return False
    numbers = range(chosen[0].first, chosen[-1].last + 1)
    snapshot = await store.read(WORKER, conversation)
    try:
        found = await packs.read_stored(store.database, conversation, numbers)
        stored = [found[number] for number in numbers]
        bodies = await packs.expand(snapshot.shared_reader(), stored)
    except (Corrupt, KeyError):
        raise await snapshot.lost("messages") from None
    writes = await asyncio.to_thread(
        _rewrite, store.database.encryption, snapshot.row, chosen, bodies, stored
    )

    async def replace(change: Change) -> None:
        # Every merge moves the version, so what is read here still holds if the change commits.
        is_current = set(chosen) <= set(await _tail(store.database, conversation))
        change.writes += writes if is_current and change.row.user == snapshot.row.user else []

    await store.change(WORKER, conversation, replace)
    return numbers[-1] < snapshot.row.bodies and _is_a_full_step(chosen)


async def _tail(database: Database, conversation: int) -> list[_Extent]:
    return [_Extent(*row) for row in await database.fetch(_TAIL, conversation=conversation)]


def _choose(tail: Sequence[_Extent]) -> list[_Extent]:
    """A step's worth of loose packs, with the under-full packs before them that they top up.

    A pack is topped up if it is small, would at least grow by half, or would become full. So a body
    is rewritten a few times at most, however slowly its conversation goes on.
    """
    chosen: list[_Extent] = []
    for extent in tail:
        if extent.is_loose and not _is_a_full_step(chosen):
            chosen.append(extent)
    if not chosen:
        return []
    under_full: list[_Extent] = []
    for extent in tail[: tail.index(chosen[0])]:
        is_full = _count([extent]) == packs.MAX_BODIES or extent.size >= _FULL_BYTES
        under_full = [] if is_full else [*under_full, extent]
    if _count([*under_full, *chosen]) >= packs.MAX_BODIES:
        return [*under_full, *chosen]
    while under_full and under_full[-1].size <= max(_SMALL_BYTES, 2 * _size(chosen)):
        chosen.insert(0, under_full.pop())
    return chosen


def _is_a_full_step(extents: Sequence[_Extent]) -> bool:
    return bool(extents) and (_count(extents) >= _STEP_BODIES // 2 or _size(extents) >= _STEP_BYTES)


def _count(extents: Sequence[_Extent]) -> int:
    return extents[-1].last - extents[0].first + 1


def _size(extents: Sequence[_Extent]) -> int:
    return sum(extent.size for extent in extents)


def _rewrite(
    encryption: Encryption,
    owner: Conversation,
    old: Sequence[_Extent],
    bodies: Sequence[Body],
    stored: Sequence[Body],
) -> list[Write]:
    first, gone = old[0].first, {extent.last for extent in old}
    compressor = zstandard.ZstdCompressor(level=_LEVEL, write_checksum=True)
    writes = [search_index.remove(owner.id, first, old[-1].last)]
    for pack in packs.make(owner.id, first, bodies, stored, None, compressor):
        if pack.last in gone:  # One batch cannot both delete and insert a key.
            gone.remove(pack.last)
            # Every column differs, so that all are written.
            replaced = changed(pack, first=0, shared_bytes=-1, data=b"", loose_since=0)
            writes.append(update(replaced, pack))
        else:
            writes.append(insert(pack))
        said = map(search_terms.spoken, bodies[pack.first - first : pack.last - first + 1])
        writes += search_index.add(encryption, owner, pack.first, pack.last, said)
    return [*writes, Write(_DELETE, {"conversation": owner.id, "lasts": list(gone)})]
