"""A title or metadata that is replaced is kept, so that only an erasure destroys it."""

import sqlalchemy as sa

from store.records import committed
from store.records.database import Database
from store.records.database.statements import Query, Write, columns, insert, new, param
from store.records.storage import packs
from store.records.tables.conversations import Conversation, EarlierDetails

_earlier = columns(EarlierDetails)
_NEXT_REPLACED = Query(
    sa.select(_earlier.data)
    .where(_earlier.conversation == param("conversation"), _earlier.event > param("event"))
    .order_by(_earlier.event)
    .limit(1)
)


def keep(row: Conversation) -> Write:
    """For a change that replaces this row's details."""
    data = packs.compress(committed.details(row))
    return insert(new(EarlierDetails, conversation=row.id, event=row.events + 1, data=data))


async def after(database: Database, row: Conversation, event: int) -> bytes:
    """The record of the details as that event left them."""
    found = await database.fetch(_NEXT_REPLACED, conversation=row.id, event=event)
    return packs.decompress(found[0][0]) if found else committed.details(row)
