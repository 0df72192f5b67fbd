"""Looking for a phrase in all that is stored for a user or a period.

No index holds tool results or settings, so everything is read. A page stops after a bounded amount
of reading, with or without a match; only a page without `next_page` ends the scan.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.audit import call_views, stored_places, verdicts
from store.audit.phrases import Phrase
from store.audit.stored_places import NOT_SEARCHED, StoredPlace
from store.context.message import Body, Message
from store.conversations import listing
from store.db.statements import Query, columns
from store.db.tables.conversations import Conversation
from store.errors import Erased, InvalidInput
from store.files import given
from store.records import clock, paging, periods, spans
from store.records.callers import Caller, User
from store.records.paging import Paging
from store.records.periods import DateOrTime, Period
from store.records.snapshot import Snapshot
from store.records.spans import Node
from store.records.store import Store

_CONVERSATIONS_AT_ONCE = 1000
_conversation = columns(Conversation)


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


class _ScanPosition(NamedTuple):
    """How far a scan has got within a conversation: first its other places, then its messages."""

    conversation: paging.Big = 0
    place: tuple[paging.Big, paging.Big] = (0, 0)
    message: paging.Number = 0


async def scan(store: Store, caller: Caller, query: ScanQuery) -> ScanPage:
    phrase = Phrase(query.phrase)
    if query.user is None and query.since is None:
        raise InvalidInput("A scan reads everything in its scope. Give `user`, `since` or both.")
    start = query.position(_ScanPosition, _ScanPosition())
    conversations = await _in_scope(store, caller, query, start.conversation)
    page = ScanPage([], 0, None, list(NOT_SEARCHED))
    deadline = time.monotonic() + call_views.PAGE_SECONDS
    for conversation in conversations[:_CONVERSATIONS_AT_ONCE]:
        begin = start if conversation == start.conversation else _ScanPosition(conversation)
        if begin.conversation != conversations[0] and time.monotonic() > deadline:
            page.next_page = paging.token(begin)
            return page
        with suppress(Erased):
            async with aclosing(_search(store, caller, query, phrase, begin)) as steps:
                async for position, found in steps:
                    page.messages_read += bool(position.message)
                    page.data += [found] if found else []
                    if len(page.data) == query.limit or time.monotonic() > deadline:
                        page.next_page = paging.token(position)
                        return page
    if len(conversations) > _CONVERSATIONS_AT_ONCE:
        page.next_page = paging.token(_ScanPosition(conversations[-1]))
    return page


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
    previous = None
    async with aclosing(_messages(snapshot, period, start.message)) as messages:
        async for node, message in messages:
            if node.parent and (previous is None or previous.number != node.parent):
                (previous,) = await snapshot.messages(
                    await snapshot.nodes([node.parent]), keep=False
                )
            whole = await given.with_texts(snapshot, message)
            found = _in_message(snapshot, phrase, node, whole, previous if node.parent else None)
            yield start._replace(message=node.number), found
            previous = message


async def _in_scope(store: Store, caller: Caller, query: ScanQuery, start: int) -> list[int]:
    """The ids of the conversations to scan, sorted so that paging is stable."""
    scope = listing.ListQuery(user=query.user, hidden=None)
    period = periods.read(query.since, query.until)
    statement = (
        sa.select(_conversation.id)
        .where(*await listing.conditions(store, caller, scope), _conversation.id >= start)
        .where(*period.conditions(_conversation.created_at, _conversation.updated_at))
        .order_by(_conversation.id)
        .limit(_CONVERSATIONS_AT_ONCE + 1)
    )
    return [row[0] for row in await store.database.fetch(Query(statement))]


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
    snapshot: Snapshot, phrase: Phrase, node: Node, message: Message, parent: Message | None
) -> Found | None:
    """Search one message. A match that begins in its parent is reported there."""
    number, match = node.number, phrase.in_message(message.raw)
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
