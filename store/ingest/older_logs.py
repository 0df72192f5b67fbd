"""One chat's logs in several imports, in any order.

An older entry leaves the head where it is. If a later request has brought a call's messages
already, the call takes its place among them and adds none.
"""

from itertools import pairwise

import msgspec

from store.context.message import Message
from store.db.tables.conversations import Call
from store.ingest import matching
from store.ingest.destination import Destination
from store.ingest.incoming import Incoming
from store.ingest.overlap import Overlap
from store.ingest.placement import Placement
from store.records import spans
from store.records.change import Change


class OlderLogEntry(msgspec.Struct, frozen=True):
    """What a log knows beside the request."""

    at: int | None
    part_from: int | None = None  # When its first message was said, if more may precede that.
    reply: bytes = b""
    repeated_in: int = 0  # A conversation that may have the reply, from a later request.


async def remember_replies(into: Destination, change: Change, placed: Placement) -> None:
    """Note the replies that a request has brought without their calls, for those to find."""
    brought = placed.window.messages_from(change.before.messages + 1)
    turns = {
        _turn(change.row.user, prompt.raw, reply.raw)
        for prompt, reply in pairwise(brought)
        if reply.facts.role == "assistant"
    }
    for turn in turns:
        if not await into.imported_into(*turn):
            into.remember(change, *turn)


async def conversation_with(into: Destination, user: str, prompt: bytes, reply: bytes) -> int:
    """The conversation to which a later request brought this reply, or 0."""
    found = await into.imported_into(*_turn(user, prompt, reply))
    return found.id if found else 0


async def repeated_reply(
    change: Change, incoming: Incoming, overlap: Overlap, entry: OlderLogEntry
) -> Message | None:
    """The call's reply, if the transcript has it without a call, just after the whole request."""
    if not entry.reply or overlap.new or not 0 < len(overlap.known) == len(incoming.raws):
        return None
    said = next((each for each in overlap.history.path if each.parent == overlap.parent), None)
    if not said or said.facts.role != "assistant":
        return None
    (node,) = await change.nodes([said.number])
    is_same = matching.reply_key(said.raw).digest == matching.reply_key(entry.reply).digest
    return said if is_same and not node.span.call else None


async def is_before_head(change: Change, overlap: Overlap, entry: OlderLogEntry) -> bool:
    """Whether the entry leads elsewhere than the head, and is older."""
    if not entry.at or change.row.head in (0, overlap.parent):
        return False
    return entry.at < await _head_time(change)


async def after_head(change: Change, overlap: Overlap, entry: OlderLogEntry) -> Overlap:
    """The overlap, in which all is new if the entry is a later part of the conversation."""
    if entry.part_from and change.row.head and entry.part_from > await _head_time(change):
        return Overlap(overlap.history, [], change.row.head)
    return overlap


async def _head_time(change: Change) -> int:
    (node,) = await change.nodes([change.row.head])
    call = await change.database.get(Call, conversation=change.id, number=node.span.call)
    return call.started_at if call else spans.said_at(node.span)


def _turn(user: str, prompt: bytes, reply: bytes) -> tuple[object, ...]:
    return "turn", user, matching.identity(prompt), matching.reply_key(reply).digest
