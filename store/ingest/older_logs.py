"""Logged calls that are imported after later ones of the same chat.

The later request has brought their messages already. So such a call takes its place in the
transcript, adds no message, and leaves the head where it is.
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


class LoggedCall(msgspec.Struct, frozen=True):
    started_at: int | None
    reply: bytes | None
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
    change: Change, incoming: Incoming, overlap: Overlap, call: LoggedCall
) -> Message | None:
    """The call's reply, if the transcript has it without a call, just after the whole request."""
    if not call.reply or overlap.new or not 0 < len(overlap.known) == len(incoming.raws):
        return None
    said = next((each for each in overlap.history.path if each.parent == overlap.parent), None)
    if not said or said.facts.role != "assistant":
        return None
    (node,) = await change.nodes([said.number])
    is_same = matching.reply_key(said.raw).digest == matching.reply_key(call.reply).digest
    return said if is_same and not node.span.call else None


async def is_before_head(change: Change, overlap: Overlap, call: LoggedCall) -> bool:
    """Whether the call leads elsewhere than the head, and was made before the head was said."""
    if not call.started_at or change.row.head in (0, overlap.parent):
        return False
    (node,) = await change.nodes([change.row.head])
    wrote = await change.database.get(Call, conversation=change.id, number=node.span.call)
    return call.started_at < (wrote.started_at if wrote else spans.said_at(node.span))


def _turn(user: str, prompt: bytes, reply: bytes) -> tuple[object, ...]:
    return "turn", user, matching.identity(prompt), matching.reply_key(reply).digest
