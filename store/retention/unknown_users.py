"""Whether anything is on record for a user id. Users are not registered, so a typo is an id too."""

from collections.abc import Collection
from functools import cache

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db import Database
from store.db.statements import Query, param, table
from store.db.tables.base import user_column
from store.db.tables.ledger import JournalEntry
from store.db.tables.retention import Hold
from store.db.tables.tenants import Idempotency
from store.db.tables.usage import Tally

NOTHING = (
    "Nothing is on record for this user id: no conversation, memory, token or limit. Unless the"
    " user is new or has been erased, check the id and the tenant."
)

# Merely asking about an id can put it in these. A tally only follows from a conversation.
_IGNORED = {table(model) for model in (JournalEntry, Hold, Idempotency, Tally)}


@cache
def _any_row() -> Query:
    found = (
        # The literal lets the planner choose a partial index.
        sa.exists().where(
            each.c.tenant == param("id"),
            user_column(each) == param("who"),
            user_column(each) != sa.literal_column("''"),
        )
        for each in SQLModel.metadata.sorted_tables
        if each not in _IGNORED and "tenant" in each.c and "user" in each.c
    )
    return Query(sa.select(sa.or_(*found)))


async def unknown(database: Database, tenant: int, users: Collection[str]) -> set[str]:
    """Which of these users have nothing on record."""
    return {
        user for user in users if not (await database.fetch(_any_row(), id=tenant, who=user))[0][0]
    }
