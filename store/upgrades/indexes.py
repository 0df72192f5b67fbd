"""Filling the search and metadata indexes, which the schema's migration emptied of plain text."""

import logging
from functools import partial

import sqlalchemy as sa

from store.context.search_terms import spoken
from store.conversations import labels, search_index
from store.db.statements import Query, changed, columns, param
from store.db.tables.conversations import Conversation, Label, Pack
from store.db.tables.search import SearchTerms
from store.errors import Corrupt
from store.records import ids, packs
from store.records.change import Change
from store.records.store import Store
from store.upgrades import conversations

logger = logging.getLogger("onrecord")

_PACKS_AT_A_TIME = 8

_pack, _terms = columns(Pack), columns(SearchTerms)
_is_indexed = sa.exists().where(
    _terms.conversation == _pack.conversation, _terms.last == _pack.last
)
_UNINDEXED = Query(
    sa.select(_pack.last)
    .where(_pack.conversation == param("conversation"), _pack.last > param("after"))
    .where(_pack.loose_since.is_(None), ~_is_indexed)
    .order_by(_pack.last)
    .limit(_PACKS_AT_A_TIME)
)


async def rebuild(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, columns(Conversation).id, place, _rebuild_one)


async def _rebuild_one(store: Store, conversation: int) -> None:
    after: int | None = 0
    while after is not None:
        after = await conversations.change(store, conversation, partial(_add_missing, after))


async def _add_missing(after: int, change: Change) -> int | None:
    """Index the details, and a few packs that follow body `after`. Give where to go on from."""
    database, row = change.database, change.row
    if not after:
        await _add_details(change)
    lasts = await database.fetch(_UNINDEXED, conversation=row.id, after=after)
    for (last,) in lasts:
        for pack in await database.find(Pack, conversation=row.id, last=last):
            try:
                bodies = await packs.expand(change.shared_reader(), packs.decode_bodies(pack.data))
                said = map(spoken, bodies)
                change.writes += search_index.add(database.encryption, row, pack.first, last, said)
            except Corrupt as error:
                logger.error("%s cannot be indexed: %s", ids.conversation_id(row.id), error)
    return lasts[-1][0] if len(lasts) == _PACKS_AT_A_TIME else None


async def _add_details(change: Change) -> None:
    database, row = change.database, change.row
    blank = changed(row, title="", labels=b"{}")
    if row.labels != blank.labels and not await database.find(Label, conversation=row.id):
        change.writes += labels.writes(database.encryption, blank, row)
    title_row = {"conversation": row.id, "last": search_index.TITLE}
    if row.title and not await database.find(SearchTerms, **title_row):
        change.writes += search_index.title_writes(database.encryption, blank, row)
