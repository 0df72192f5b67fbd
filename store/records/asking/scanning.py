"""Looking for a phrase in every message of a user or a period, tool results included.

No index holds tool results, so the messages are read. A page stops after a bounded amount of
reading, with or without a match; only a page without `next_page` ends the scan.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import datetime

import msgspec
import sqlalchemy as sa

from store.context import text
from store.context.asking.phrases import Phrase
from store.context.message import Message
from store.errors import Erased, InvalidInput
from store.records import clock, paging
from store.records.asking import sights
from store.records.callers import Caller
from store.records.chat import listing
from store.records.conversations import User
from store.records.database.statements import Query, columns
from store.records.paging import Paging
from store.records.snapshot import Snapshot
from store.records.storage import spans
from store.records.storage.spans import Node
from store.records.store import Store
from store.records.tables.conversations import Conversation

_CONVERSATIONS_AT_ONCE = 1000
_conversation = columns(Conversation)


class ScanQuery(Paging, kw_only=True):
    phrase: str
    user: User | None = None
    since: datetime | None = None  # Messages written at or after.
    until: datetime | None = None  # Messages written before.


class Found(msgspec.Struct, kw_only=True):
    conversation_id: str
    user: str | None
    message_id: str
    role: str
    index: int  # Of the message's first block that holds the phrase.
    type: str
    excerpt: str
    created_at: datetime


class ScanPage(msgspec.Struct):
    data: list[Found]
    messages_read: int
    next_page: str | None


async def scan(store: Store, caller: Caller, query: ScanQuery) -> ScanPage:
    phrase = Phrase(query.phrase)
    if query.user is None and query.since is None:
        raise InvalidInput("A scan reads every message in its scope. Give `user`, `since` or both.")
    start, done = query.position(tuple[paging.Big, paging.Number], (0, 0))
    conversations = await _in_scope(store, caller, query, start)
    page = ScanPage([], 0, None)
    deadline = time.monotonic() + sights.PAGE_SECONDS
    for conversation in conversations[:_CONVERSATIONS_AT_ONCE]:
        with suppress(Erased):
            snapshot = await store.read(caller, conversation)
            after = done if conversation == start else 0
            async with aclosing(_messages(snapshot, query, after)) as messages:
                async for node, message in messages:
                    page.messages_read += 1
                    page.data += _found(snapshot, node, message, phrase)
                    if len(page.data) == query.limit or time.monotonic() > deadline:
                        page.next_page = paging.token((conversation, node.number))
                        return page
    if len(conversations) > _CONVERSATIONS_AT_ONCE:
        page.next_page = paging.token((conversations[-1], 0))
    return page


async def _in_scope(store: Store, caller: Caller, query: ScanQuery, start: int) -> list[int]:
    """In the order of their ids, which does not change while a scan is paged."""
    scope = listing.ListQuery(user=query.user, hidden=None, since=query.since)
    statement = (
        sa.select(_conversation.id)
        .where(*await listing.conditions(store, caller, scope), _conversation.id >= start)
        .order_by(_conversation.id)
        .limit(_CONVERSATIONS_AT_ONCE + 1)
    )
    if query.until:
        statement = statement.where(_conversation.created_at < clock.stored(query.until))
    return [row[0] for row in await store.database.fetch(Query(statement))]


async def _messages(
    snapshot: Snapshot, query: ScanQuery, after: int
) -> AsyncGenerator[tuple[Node, Message], None]:
    """The messages of every branch that were written within the period."""
    since = clock.stored(query.since) if query.since else 0
    until = clock.stored(query.until) if query.until else 1 << 63
    for low in range(after + 1, snapshot.row.messages + 1, spans.MAX_MESSAGES):
        high = low + spans.MAX_MESSAGES - 1
        nodes = [
            Node(number, span)
            for span in await spans.overlapping(snapshot.database, snapshot.id, low, high)
            if since <= span.created_at < until
            for number in range(max(span.first, low), min(span.last, high) + 1)
        ]
        for pair in zip(nodes, await snapshot.messages(nodes, keep=False), strict=True):
            yield pair


def _found(snapshot: Snapshot, node: Node, message: Message, phrase: Phrase) -> list[Found]:
    return [
        Found(
            conversation_id=snapshot.public_id,
            user=snapshot.row.user or None,
            message_id=snapshot.message_id(node.number),
            role=message.facts.role,
            index=match.first,
            type=match.type,
            excerpt=match.excerpt,
            created_at=clock.shown(node.span.created_at),
        )
        for match in sorted(phrase.in_blocks(text.blocks_of(message.raw)))[:1]
    ]
