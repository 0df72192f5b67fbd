"""Counting each conversation's uncertain calls by their latest views, and not by their first."""

from contextlib import suppress

import msgspec
import sqlalchemy as sa

from store.calls import view_versions
from store.db.statements import Query, columns, param
from store.db.tables.audit import ViewVersion
from store.db.tables.conversations import Call
from store.errors import Corrupt
from store.records.change import Change
from store.records.store import Store
from store.upgrades import conversations

_call = columns(Call)
_UNCERTAIN = Query(
    sa.select(sa.func.count()).where(
        _call.conversation == param("conversation"), _call.uncertain != 0
    )
)


async def recount(store: Store, place: str) -> str | None:
    return await conversations.for_each(
        store, columns(ViewVersion).conversation, place, _recount_one
    )


async def _recount_one(store: Store, conversation: int) -> None:
    async def work(change: Change) -> None:
        ((count,),) = await change.database.fetch(_UNCERTAIN, conversation=conversation)
        settled = await view_versions.settled_calls(change.database, change.row)
        change.row.uncertain_calls = count - settled

    with suppress(Corrupt, msgspec.DecodeError):  # Damage is for `verify` to name.
        await conversations.change(store, conversation, work)
