"""Changing a conversation's title, metadata and other details. Only erasure destroys old ones."""

from collections.abc import Iterator

import sqlalchemy as sa

from store.conversations import labels, search_index
from store.db import Database
from store.db.statements import Query, Write, columns, insert, new, param
from store.db.tables.conversations import Conversation, EarlierDetails
from store.records import committed, compression
from store.records.change import Change

_earlier = columns(EarlierDetails)
_NEXT_REPLACED = Query(
    sa.select(_earlier.data)
    .where(_earlier.conversation == param("conversation"), _earlier.event > param("event"))
    .order_by(_earlier.event)
    .limit(1)
)


class _DetailWrites:
    def writes(self, change: Change) -> Iterator[Write]:
        """Keep the details that the change replaces, and index its metadata and title."""
        old = change.before
        if old.revision and committed.details_differ(change.row, old):
            data = compression.compress(committed.details(old))
            yield insert(new(EarlierDetails, conversation=old.id, event=old.events + 1, data=data))
        yield from labels.writes(change.database.encryption, old, change.row)
        yield from search_index.title_writes(change.database.encryption, old, change.row)


def backdate(change: Change, at: int) -> None:
    """Have the conversation begin no later than a time from a log, and keep when it was stored."""
    row = change.row
    if at < row.created_at:
        update(change, created_at=at, imported_at=row.imported_at or row.created_at)


def update(change: Change, **values: object) -> None:
    """Set some of the conversation's details. Setting them on the row would lose the old ones."""
    change.part(_DetailWrites)
    for name, value in values.items():
        setattr(change.row, name, value)


async def after(database: Database, row: Conversation, event: int) -> bytes:
    """The record of the details as that event left them."""
    found = await database.fetch(_NEXT_REPLACED, conversation=row.id, event=event)
    return compression.decompress(found[0][0]) if found else committed.details(row)
