"""What steps that change conversations share: going through them, and reading their ledgers."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from store.db.statements import Query, columns, param
from store.db.tables.ledger import Event
from store.errors import NotFound
from store.evidence import masking
from store.ledger.chain import Entry
from store.records import committed
from store.records.callers import Caller
from store.records.change import Change
from store.records.store import Store
from store.upgrades import progress

T = TypeVar("T")

_UPGRADE = Caller(0, "operator", masking.ACTOR)
_PAGE = 100
_event = columns(Event)
_EVENTS = Query(
    sa.select(_event.seq, _event.entries)
    .where(_event.chain == param("chain"), _event.seq > param("after"))
    .order_by(_event.seq)
    .limit(500)
)


async def for_each(
    store: Store, column: Any, place: str, work: Callable[[Store, int], Awaitable[None]]
) -> str | None:
    """Do `work` on the next few conversations that `column` names, and give the new place."""
    chosen = sa.select(column).distinct().where(column > int(place or 0))
    found = await store.database.fetch(Query(chosen.order_by(column).limit(_PAGE)))
    for (conversation,) in found:
        with suppress(NotFound):  # Rows without a conversation are for `verify` to name.
            await work(store, conversation)
        progress.report(store, f"{conversation / 2**63:.0%}")  # Ids are evenly spread.
    return str(found[-1][0]) if found else None


async def change(store: Store, conversation: int, work: Callable[[Change], Awaitable[T]]) -> T:
    """Change a conversation, then drop it from the cache, which assumes records never change."""
    try:
        return await store.change(_UPGRADE, conversation, work, erased_too=True)
    finally:
        store.cache.forget(conversation)


class LoggedEntries:
    """A conversation's entries of some kinds, read only when asked for, and then only once."""

    def __init__(self, kinds: Collection[str]) -> None:
        self._kinds = kinds
        self._found: dict[tuple[str, int], Entry] = {}
        self._seq = 0

    async def get(self, change: Change, kind: str, subject: int) -> Entry | None:
        while self._seq < change.before.events:
            page = await change.database.fetch(_EVENTS, chain=change.id, after=self._seq)
            for _, data in page:
                with suppress(msgspec.DecodeError):
                    own = [e for e in committed.decode_entries(data) if e.kind in self._kinds]
                    self._found |= {(each.kind, each.subject): each for each in own}
            self._seq = page[-1][0] if page else change.before.events
        return self._found.get((kind, subject))
