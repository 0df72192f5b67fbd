"""Reading the transcript: all that was said from the root to a head, with nothing cleared."""

from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Literal

import msgspec

from store.context import authors, wire
from store.context.message import Message
from store.context.ranges import Ranges
from store.records import clock, ids, paging, spans
from store.records.paging import Page, Paging
from store.records.snapshot import Snapshot
from store.records.spans import Node

_NO_CONTENT = msgspec.Raw(b"[]")
_MAX_PAGE_BYTES = 64 << 20
_SCAN_BATCH = 128


class Covered(msgspec.Struct):
    first_message_id: str
    last_message_id: str


class MessageReport(msgspec.Struct, kw_only=True):
    id: str
    parent_id: str | None
    role: str
    author: authors.Author
    content: msgspec.Raw
    position: int
    origin: str
    run_id: str | None
    call_id: str | None
    stop_reason: str | None
    cancelled: bool
    covers: Covered | None  # For a summary: what it stands in for.
    other_fields: dict[str, msgspec.Raw]  # Any that the message has besides role and content.
    created_at: datetime  # For an imported message: the time in its log, if that has one.
    imported_at: datetime | None


class TranscriptQuery(Paging, kw_only=True):
    head: str | None = None
    order: Literal["asc", "desc"] = "asc"


def report(snapshot: Snapshot, node: Node, message: Message) -> MessageReport:
    span, conversation = node.span, snapshot.id
    fields = wire.fields(message.raw)
    del fields["role"]
    note = spans.decode_note(span.note)
    covers = None
    if note.covers and node.number == note.branch_state.summary:
        covers = Covered(*map(snapshot.message_id, (note.branch_state.root, note.covers)))
    return MessageReport(
        id=snapshot.message_id(node.number),
        parent_id=ids.optional_message_id(conversation, message.parent),
        role=message.facts.role,
        author=authors.of_message(message, span.origin),
        content=fields.pop("content", _NO_CONTENT),
        position=message.depth,
        origin=span.origin,
        run_id=ids.run_id(conversation, span.run) if span.run else None,
        call_id=ids.call_id(conversation, span.call) if span.call else None,
        stop_reason=note.ending.stop_reason or None,
        cancelled=note.ending.stop_reason == "cancelled",
        covers=covers,
        other_fields=fields,
        created_at=clock.shown(spans.said_at(span)),
        imported_at=clock.shown_if(spans.imported_at(span)),
    )


async def reports(snapshot: Snapshot, numbers: Sequence[int]) -> list[MessageReport]:
    nodes = await snapshot.nodes(numbers)
    messages = await snapshot.messages(nodes, keep=False)
    return [report(snapshot, *pair) for pair in zip(nodes, messages, strict=True)]


async def path(snapshot: Snapshot, head: int) -> Ranges:
    """The numbers of the messages from the root to `head`."""
    if head and head != snapshot.row.head:
        await snapshot.nodes([head])
    return spans.path(await spans.forks(snapshot.database, snapshot.id), head)


async def scan(
    snapshot: Snapshot, numbers: Sequence[int]
) -> AsyncGenerator[tuple[Node, Message], None]:
    """These messages in turn, holding few of them in memory at once."""
    for start in range(0, len(numbers), _SCAN_BATCH):
        nodes = await snapshot.nodes(numbers[start : start + _SCAN_BATCH])
        for pair in zip(nodes, await snapshot.messages(nodes, keep=False), strict=True):
            yield pair


async def page(snapshot: Snapshot, query: TranscriptQuery) -> Page[MessageReport]:
    """A page of one branch. Later pages stay on that branch, wherever the head moves."""
    head = snapshot.row.head if query.head is None else ids.parse_message(snapshot.id, query.head)
    head, start = query.position(tuple[paging.Number, paging.Number], (head, 0))
    numbers = _slice(await path(snapshot, head), start, query.limit + 1, query.order == "desc")
    found, size = [], 0
    async for node, message in scan(snapshot, numbers[: query.limit]):
        found.append(report(snapshot, node, message))
        if (size := size + len(message.raw)) > _MAX_PAGE_BYTES:
            break
    has_more = len(found) < len(numbers)
    return Page(found, paging.token((head, start + len(found))) if has_more else None)


def _slice(whole: Ranges, start: int, count: int, backwards: bool) -> list[int]:
    """`count` numbers from place `start`, without listing those before them."""
    step = -1 if backwards else 1
    found: list[int] = []
    for first, last in whole[::step]:
        stretch = range(first, last + 1)[::step]
        found += stretch[start : start + count - len(found)]
        start = max(0, start - len(stretch))
        if len(found) == count:
            break
    return found
