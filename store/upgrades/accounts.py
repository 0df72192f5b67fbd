"""Making each of Claude Code's ids for a session an alias of the account that it names."""

import sqlalchemy as sa

from store.context import claude_code
from store.db.statements import Query, columns, insert_missing, new, param, table
from store.db.tables.access import UserAlias
from store.db.tables.conversations import Conversation
from store.records.store import Store
from store.upgrades.progress import Batch

_conversation = columns(Conversation)
_FOLLOWING = Query(
    sa.select(table(Conversation))
    .where(_conversation.id > param("after"), _conversation.user_hash != sa.literal_column("''"))
    .order_by(_conversation.id)
    .limit(500)
)


async def add_aliases(store: Store, place: str) -> Batch | None:
    rows = await store.database.rows(Conversation, _FOLLOWING, after=int(place or 0))
    writes = [
        insert_missing(new(UserAlias, tenant=tenant, alias=alias, user=account))
        for tenant, alias in {(row.tenant, row.user) for row in rows}
        if (account := claude_code.account(alias))
    ]
    return Batch(str(rows[-1].id), writes) if rows else None
