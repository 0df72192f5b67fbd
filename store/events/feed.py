"""A tenant's feed: its ledger, read in the order in which it was sealed.

Sealing numbers the committed events without gaps, a batch at a time, so nothing turns up behind a
cursor. A cursor also holds part of the tree's root at its leaf, so it is refused if a failover has
changed anything before it.
"""

import re
from datetime import datetime
from typing import Annotated

import msgspec
import sqlalchemy as sa

from store.context.wire import Json
from store.db import retry_stale
from store.db.statements import Query, changed, columns, insert, param, table, update
from store.db.tables.ledger import Event
from store.errors import Corrupt, InvalidInput
from store.events import descriptions, event_types
from store.evidence import sealing
from store.evidence.trees import Head, Prover
from store.records import clock
from store.records.callers import Caller
from store.records.paging import Limit
from store.records.store import Store

LATEST = "latest"

_LEAVES_AT_A_TIME = 200
_MAX_LEAVES = 5000  # That one answer looks through, however few of them are wanted.
_CURSOR = re.compile(r"evt_([0-9]{1,18})_([0-9]{1,9})_[0-9a-f]{16}")
_event = columns(Event)
_LEAVES = Query(
    sa.select(table(Event))
    .where(_event.tenant == param("tenant"), _event.leaf.between(param("first"), param("last")))
    .order_by(_event.leaf)
)
_AFTER = msgspec.Meta(description="An event's id, an earlier `next_after`, or `latest`.")
_TYPES = msgspec.Meta(description="Separated by commas, such as `run.*,call.ended`.")


class FeedQuery(msgspec.Struct, kw_only=True):
    after: Annotated[str, _AFTER] | None = None
    types: Annotated[str, _TYPES] = ""
    limit: Limit = 100


class FeedEvent(msgspec.Struct):
    id: str
    type: str
    created_at: datetime
    data: Json


class FeedPage(msgspec.Struct):
    data: list[FeedEvent]
    next_after: str
    has_more: bool


async def read(store: Store, caller: Caller, query: FeedQuery) -> FeedPage:
    """The events that follow `after`, up to everything that was committed before this call."""
    wanted = event_types.select(event_types.split(query.types), caller.role)
    head = await _sealed_head(store, caller.tenant)
    size, prover = head.checkpoint.size, Prover(store.database, head)
    start, taken = await _position(prover, query.after, size)
    end = min(size, start + _MAX_LEAVES)
    found: list[FeedEvent] = []
    for first in range(start, end, _LEAVES_AT_A_TIME):
        bounds = {"first": first, "last": min(first + _LEAVES_AT_A_TIME, end) - 1}
        rows = await store.database.rows(Event, _LEAVES, tenant=caller.tenant, **bounds)
        if len(rows) != bounds["last"] + 1 - first:
            raise Corrupt("Events are missing from the ledger. Run `onrecord verify`.")
        described = await descriptions.describe(store.database, caller.tenant, rows)
        for leaf, own in enumerate(described, first):
            for number, each in enumerate(own, 1):
                if each.type in wanted and (leaf != start or number > taken):
                    if len(found) == query.limit:
                        return FeedPage(found, found[-1].id, has_more=True)
                    cursor = await _cursor(prover, leaf, number)
                    found.append(FeedEvent(cursor, each.type, clock.shown(each.at), each.data))
    return FeedPage(found, await _cursor(prover, end - 1, len(described[-1])), has_more=end < size)


async def resolve(store: Store, caller: Caller, after: str) -> str:
    """The cursor that `after` stands for now, once it is seen to be this feed's."""
    page = await read(store, caller, FeedQuery(after=after, limit=1))
    return page.next_after if after == LATEST else after


def leaf_of(cursor: str) -> int:
    return int(cursor.split("_")[1])


async def _cursor(prover: Prover, leaf: int, taken: int) -> str:
    return f"evt_{leaf}_{taken}_{(await prover.earlier_root(leaf + 1))[:8].hex()}"


async def _position(prover: Prover, after: str | None, size: int) -> tuple[int, float]:
    """The leaf to start at, and how many of its events have been read."""
    if after is None:
        return 0, 0
    if after == LATEST:
        return size - 1, float("inf")
    if not (parts := _CURSOR.fullmatch(after)):
        raise InvalidInput("after: must be an event's id, an earlier `next_after`, or `latest`.")
    leaf, taken = int(parts[1]), int(parts[2])
    if leaf >= size or after != await _cursor(prover, leaf, taken):
        raise InvalidInput(
            "after: this feed has no such event. It is another tenant's, or the database has lost"
            " it in a failover or restore. Give an earlier event's id, or none.",
            code="unknown_cursor",
        )
    return leaf, taken


async def _sealed_head(store: Store, tenant: int) -> Head:
    """Seal what waits. From a feed's first use on, sealing keeps each checkpoint for it."""

    async def attempt() -> Head:
        head, _ = await sealing.seal(store, tenant)
        if not head.row.has_feed:
            marking = update(head.row, changed(head.row, has_feed=1), expect=("note", "has_feed"))
            await store.database.commit([insert(sealing.for_feed(head))], marking)
        return head

    return await retry_stale(attempt, "The ledger is being sealed by many callers")
