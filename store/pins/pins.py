"""What callers do with pins: add, list and remove them."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from store.context import ranges, text
from store.context.blocks import EMPTY, THINKING
from store.context.pins import copies
from store.context.pins.pin import MAX_TOKENS, Kind, Pin, Status
from store.context.requests.pinning import LossReason
from store.context.wire import Json
from store.conversations import conversations, transcript
from store.errors import Conflict, Forbidden, InvalidInput
from store.pins import branch, stored
from store.records import clock, ids, paging
from store.records.change import Change
from store.records.paging import Page, Paging
from store.records.snapshot import Snapshot


class PinLoss(msgspec.Struct):
    reason: LossReason
    call_id: str | None  # The first call that lost it. Null if it lapsed between calls.


class PinReport(msgspec.Struct, kw_only=True):
    id: str
    conversation_id: str
    kind: Kind
    text: str | None
    message_id: str | None
    index: int | None
    tool: str | None
    tokens: int
    status: Status
    lost: PinLoss | None
    created_at: datetime
    ended_at: datetime | None


def report(conversation: int, pin: Pin) -> PinReport:
    whole = [place for place in pin.places if place[1] >= 0]
    message, index = whole[-1] if whole else (0, None)
    call = ids.call_id(conversation, pin.loss.call) if pin.loss and pin.loss.call else None
    return PinReport(
        id=ids.pin_id(conversation, pin.number),
        conversation_id=ids.conversation_id(conversation),
        kind=pin.kind,
        text=pin.content["text"] if pin.kind == "text" and pin.content else None,
        message_id=ids.optional_message_id(conversation, message),
        index=index,
        tool=pin.tool or None,
        tokens=pin.tokens,
        status=pin.status,
        lost=PinLoss(pin.loss.reason, call) if pin.loss else None,
        created_at=clock.shown(pin.created_at),
        ended_at=clock.shown_if(pin.ended_at),
    )


async def listed(snapshot: Snapshot, start: int, count: int) -> list[Pin]:
    """Up to `count` pins from the number `start` on, each with the status that it has now."""
    if not (pins := await stored.page(snapshot, start, count)):
        return []
    tools = await branch.pinned_tools(snapshot, await snapshot.settings())
    return [replace(pin, status=branch.status(pin, tools)) for pin in pins]


async def page(snapshot: Snapshot, query: Paging) -> Page[PinReport]:
    pins = await listed(snapshot, query.position(paging.Number, 0), query.limit + 1)
    following = paging.token(pins[-1].number) if len(pins) > query.limit else None
    return Page([report(snapshot.id, pin) for pin in pins[: query.limit]], following)


async def add_text(change: Change, words: str) -> Pin:
    if not words.strip():
        raise InvalidInput("text: must not be blank.")
    block = {"type": "text", "text": words}
    return await _add(change, branch.make("text", block, content=block))


async def add_block(change: Change, number: int, index: int | None) -> Pin:
    (message,) = await branch.messages(change, [number])
    count = len(message.facts.blocks)
    index = 0 if index is None and count == 1 else index
    if index is None or index >= count:
        raise InvalidInput(f"index: must name one of the message's {count} blocks, from 0.")
    facts, block = message.facts.blocks[index], text.blocks_of(message.raw)[index]
    if facts.type not in copies.PINNABLE or facts.flags & EMPTY:
        why = "it has no content that a copy could carry"
        if facts.type in THINKING:
            why = "thinking is bound to its place, and only the API can read it"
        elif facts.tool_use_id:
            why = "the calls and results of server tools cannot be sent again elsewhere"
        raise InvalidInput(
            f"index: a `{facts.type[:80]}` block cannot be pinned: {why}. Pin a `text` that says"
            " what matters in it.",
            code="not_pinnable",
        )
    call = await _call(change, number, facts.tool_use_id) if facts.type == "tool_result" else None
    role = "" if call else message.facts.role
    return await _add(
        change, branch.make("block", block, call, role=role, places=((number, index),))
    )


async def remove(change: Change, number: int) -> Pin:
    """End a pin. One that has ended stays as it is."""
    found = await stored.page(change, number, 1)
    if not found or found[0].number != number:
        raise ids.missing("pin", ids.pin_id(change.id, number))
    (pin,) = found
    if pin.status != "active":
        return pin
    policy = (await change.store.tenants.get(change.row.tenant)).policy
    if pin.kind == "tool" and pin.tool in policy.pin_tools and change.caller.role != "admin":
        raise Forbidden("The tenant's policy pins this tool's results. An admin can remove one.")
    return stored.end(change, pin, "removed")


async def _add(change: Change, pin: Pin) -> Pin:
    conversations.check_writable(change)
    explicit = [each for each in await stored.active(change) if each.is_explicit]
    for each in explicit:
        if each.digest == pin.digest and set(pin.places) <= set(each.places):
            return each
    if (taken := sum(each.tokens for each in explicit)) + pin.tokens > MAX_TOKENS:
        raise Conflict(
            f"This pin takes about {pin.tokens:,} tokens, and others take {taken:,} of the"
            f" {MAX_TOKENS:,} that pins may have. Remove one, or pin a shorter text.",
            code="pin_limit",
        )
    return stored.save(change, replace(pin, number=stored.next_number(change)))


async def _call(snapshot: Snapshot, result: int, call_id: str) -> Json:
    """The call that a result answers, or a nameless one if the transcript lacks it."""
    earlier = ranges.expand(await transcript.path(snapshot, result))
    for number in reversed(earlier):
        (message,) = await branch.messages(snapshot, [number])
        for block in message.facts.blocks:
            if block.type == "tool_use" and block.tool_use_id == call_id:
                return text.blocks_of(message.raw)[block.index]
    return {"name": "unknown", "input": {}}
