"""Looking for a phrase in all that is stored for a tenant, a user or a period.

No index holds tool results or settings, so everything is read: first by the sieve, and then closely
where that leaves a doubt. A page stops after a bounded time, with or without a match; only a page
without `next_page` ends the scan.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.audit import call_views, stored_places, verdicts
from store.audit.keywords import Keywords
from store.audit.phrases import Phrase
from store.audit.sieve import Sieve
from store.audit.stored_places import NOT_SEARCHED, StoredPlace
from store.context.message import Body, Message
from store.conversations import listing
from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Conversation
from store.db.tables.ledger import Event
from store.errors import Erased
from store.files import given
from store.records import clock, offload, paging, periods, spans
from store.records.callers import Caller, User
from store.records.paging import Paging
from store.records.periods import DateOrTime, Period
from store.records.snapshot import Snapshot
from store.records.spans import Node
from store.records.store import Store

_IDS_AT_ONCE = 20_000
_ROWS_AT_ONCE = 250
_BATCH_SIZE = 5000  # This and the next count messages and calls.
_MAX_SIFTED = 100_000  # The sieve cannot stop within a conversation, and the close search can.
_SEARCH_COST = 16  # Searching many small blocks takes this much longer than hashing them.
_row, _event = columns(Conversation), columns(Event)
_last_event = sa.select(_event.at).where(_event.chain == _row.id, _event.seq == _row.events)
# Settings, pins and failed calls leave `updated_at` alone. It serves if the event is lost.
_LAST_STORED = sa.func.coalesce(_last_event.scalar_subquery(), _row.updated_at)
_ROWS = Query(sa.select(table(Conversation)).where(among(_row.id, "ids")).order_by(_row.id))


class ScanQuery(Paging, kw_only=True):
    phrase: str
    user: User | None = None
    since: DateOrTime | None = None  # Stored at or after.
    until: DateOrTime | None = None  # Stored before.


class Found(StoredPlace, kw_only=True):
    conversation_id: str
    title: str | None
    user: str | None


class ScanPage(msgspec.Struct):
    data: list[Found]
    messages_read: int
    next_page: str | None
    not_searched: list[str]
    conversations_done: int = 0  # By this page and those before it.
    conversations: int = 0  # In the scan's scope.


class _ScanPosition(NamedTuple):
    """How far a scan has got within a conversation: first its other places, then its messages."""

    conversation: paging.Big = 0
    place: tuple[paging.Big, paging.Big] = (0, 0)
    message: paging.Number = 0


async def scan(store: Store, caller: Caller, query: ScanQuery) -> ScanPage:
    phrase = Phrase(query.phrase)
    start = query.position(_ScanPosition, _ScanPosition())
    scope = await _scope(store, caller, query)
    page = ScanPage([], 0, None, list(NOT_SEARCHED))
    end = await _fill(page, store, caller, query, phrase, scope, start)
    page.next_page = end and paging.token(end)
    done = sa.func.count() if end is None else sa.func.count().filter(_row.id < end.conversation)
    counts = Query(sa.select(done, sa.func.count()).select_from(table(Conversation)).where(*scope))
    ((page.conversations_done, page.conversations),) = await store.database.fetch(counts)
    return page


async def _fill(
    page: ScanPage,
    store: Store,
    caller: Caller,
    query: ScanQuery,
    phrase: Phrase,
    scope: list[Any],
    start: _ScanPosition,
) -> _ScanPosition | None:
    """Scan until the page is full or its time is up. Gives where to go on, or None at the end."""
    deadline = time.monotonic() + call_views.PAGE_SECONDS
    sieve = Sieve(store.database, phrase, periods.read(query.since, query.until))
    has_begun = False
    async for rows in _batches(store, scope, start.conversation):
        if has_begun and time.monotonic() > deadline:
            return _ScanPosition(rows[0].id)
        is_resumed = start != _ScanPosition(start.conversation)
        whole = [row for row in rows if not (is_resumed and row.id == start.conversation)]
        clear = await sieve.ruled_out([row for row in whole if _size(row) <= _MAX_SIFTED])
        for row in rows:
            begin = start if row.id == start.conversation else _ScanPosition(row.id)
            if row.id in clear:
                page.messages_read += clear[row.id]
            elif has_begun and time.monotonic() > deadline:
                return begin
            else:
                with suppress(Erased):
                    async with aclosing(_search(store, caller, query, phrase, begin)) as steps:
                        async for position, found in steps:
                            page.messages_read += bool(position.message)
                            page.data += [found] if found else []
                            if len(page.data) == query.limit or time.monotonic() > deadline:
                                return position
            has_begun = True
    return None


async def _search(
    store: Store, caller: Caller, query: ScanQuery, phrase: Phrase, start: _ScanPosition
) -> AsyncGenerator[tuple[_ScanPosition, Found | None], None]:
    """A step for each place found outside the transcript, then one for each message read."""
    snapshot = await store.read(caller, start.conversation)
    period = periods.read(query.since, query.until)
    if not start.message:
        for place in await stored_places.find(snapshot, phrase, period):
            if place.order > start.place:
                yield start._replace(place=place.order), _found(snapshot, place)
        if snapshot.open_runs:  # Their input may have moved into the transcript meanwhile.
            snapshot = await store.read(caller, start.conversation)
    previous, keywords = None, Keywords(phrase)
    async with aclosing(_messages(snapshot, period, start.message)) as messages:
        async for node, message in messages:
            if node.parent and (previous is None or previous.number != node.parent):
                (previous,) = await snapshot.messages(
                    await snapshot.nodes([node.parent]), keep=False
                )
            whole = await given.with_texts(snapshot, message)
            parent = previous if node.parent else None
            search = partial(_in_message, snapshot, phrase, keywords, node, whole, parent)
            size = len(whole.raw) + len(parent.raw if parent else b"")
            found = await offload.for_size(size * _SEARCH_COST, search)
            yield start._replace(message=node.number), found
            previous = message


async def _scope(store: Store, caller: Caller, query: ScanQuery) -> list[Any]:
    """The conditions on the conversations to scan."""
    listed = listing.ListQuery(user=query.user, hidden=None)
    period = periods.read(query.since, query.until)
    return [
        *await listing.conditions(store, caller, listed),
        *period.conditions(_row.created_at, _LAST_STORED),
    ]


async def _batches(store: Store, scope: list[Any], start: int) -> AsyncIterator[list[Conversation]]:
    """The conversations from `start` on, by id so that paging is stable, a moment's work each."""
    chosen = sa.select(_row.id).where(*scope, _row.id >= param("start")).order_by(_row.id)
    query = Query(chosen.limit(_IDS_AT_ONCE))
    while found := [each for (each,) in await store.database.fetch(query, start=start)]:
        for place in range(0, len(found), _ROWS_AT_ONCE):
            batch, size = [], 0
            some = found[place : place + _ROWS_AT_ONCE]
            for row in await store.database.rows(Conversation, _ROWS, ids=some):
                batch.append(row)
                if (size := size + _size(row)) > _BATCH_SIZE:
                    yield batch
                    batch, size = [], 0
            if batch:
                yield batch
        if len(found) < _IDS_AT_ONCE:
            return
        start = found[-1] + 1


def _size(row: Conversation) -> int:
    return row.messages + row.calls


async def _messages(
    snapshot: Snapshot, period: Period, after: int
) -> AsyncGenerator[tuple[Node, Message], None]:
    """The messages of every branch that were written within the period."""
    for low in range(after + 1, snapshot.row.messages + 1, spans.MAX_MESSAGES):
        high = low + spans.MAX_MESSAGES - 1
        nodes = [
            Node(number, span)
            for span in await spans.overlapping(snapshot.database, snapshot.id, low, high)
            if period.overlaps(span.created_at) or period.overlaps(spans.said_at(span))
            for number in range(max(span.first, low), min(span.last, high) + 1)
        ]
        for pair in zip(nodes, await snapshot.messages(nodes, keep=False), strict=True):
            yield pair


def _in_message(
    snapshot: Snapshot,
    phrase: Phrase,
    keywords: Keywords,
    node: Node,
    message: Message,
    parent: Message | None,
) -> Found | None:
    """Search one message. A match that begins in its parent is reported there."""
    may_hold = keywords.may_be_in_message(Body(message.raw, message.facts))
    number, match = node.number, phrase.in_message(message.raw) if may_hold else None
    if not match and parent and parent.facts.role == message.facts.role:
        bodies = (Body(each.raw, each.facts) for each in (parent, message))
        if not phrase.in_message(parent.raw):
            number, match = parent.number, verdicts.across_messages(phrase, *bodies)
    if not match:
        return None
    fields: dict[str, Any] = {"message_id": snapshot.message_id(number), "role": message.facts.role}
    label, at = f"Message {number:,}", spans.said_at(node.span)
    fields["imported_at"] = clock.shown_if(spans.imported_at(node.span))
    return _found(snapshot, stored_places.block_place("message", label, match, at, **fields))


def _found(snapshot: Snapshot, place: StoredPlace) -> Found:
    owner: dict[str, Any] = {"title": snapshot.row.title or None, "user": snapshot.row.user or None}
    return Found(**msgspec.structs.asdict(place), conversation_id=snapshot.public_id, **owner)
