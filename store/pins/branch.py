"""Which pins belong to a branch, among them the new results of pinned tools."""

import zlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from store.context import ranges, text, wire
from store.context.blocks import CALLS, FROM_CODE
from store.context.history.window import Window
from store.context.message import Message
from store.context.pins import copies
from store.context.pins.pin import Kind, Pin, Status
from store.context.ranges import Ranges
from store.context.settings import Settings
from store.context.wire import Json
from store.conversations import transcript
from store.pins import stored
from store.records import clock, spans
from store.records.change import Change
from store.records.snapshot import Snapshot

_MAX_INPUT_BYTES = 600
_BATCH = 128


class BranchPins(NamedTuple):
    window: Window  # Its branch state notes how far results have been pinned.
    pins: list[Pin]


async def pinned_tools(snapshot: Snapshot, settings: Settings) -> frozenset[str]:
    """The tools whose results the options or the tenant's policy pin."""
    policy = (await snapshot.store.tenants.get(snapshot.row.tenant)).policy
    if not (policy.pin_tools or settings.options.pin_tools):
        return frozenset()
    names = frozenset([*policy.pin_tools, *(settings.options.pin_tools or ())])
    return names - settings.server_tools


def status(pin: Pin, tools: frozenset[str]) -> Status:
    """A pin's status. That of a result follows its tool, so it is in force again with the tool."""
    is_released = pin.status == "active" and not pin.is_explicit and pin.tool not in tools
    return "released" if is_released else pin.status


async def collect(snapshot: Snapshot, window: Window, tools: frozenset[str]) -> BranchPins:
    """The pins of the window's branch. In a change, those of new results are stored."""
    key = zlib.crc32(wire.encode(sorted(tools))) if tools else 0
    state = window.branch_state
    after = state.pinned_through if state.pin_tools == key else 0
    results = [pin async for pin in _results(snapshot, window, tools, after)] if tools else []
    pins = await stored.active(snapshot, *[pin.places[0][0] for pin in results[:1]])
    taken = {place for pin in pins if pin.kind == "tool" for place in pin.places}
    found = [pin for pin in pins if status(pin, tools) == "active"]
    found = await _on_branch(snapshot, window, found)
    fresh = [pin for pin in results if pin.places[0] not in taken]
    for number, pin in enumerate(fresh, stored.next_number(snapshot)):
        found.append(replace(pin, number=number))
        if isinstance(snapshot, Change):
            stored.save(snapshot, found[-1])
    state = replace(state, pin_tools=key, pinned_through=window.head if tools else 0)
    return BranchPins(window.extended([], state), found)


def make(kind: Kind, block: Json, call: Json | None = None, **fields: object) -> Pin:
    """A pin without its number. `call` is the tool_use block that a result answers."""
    pin = Pin(number=0, kind=kind, created_at=clock.now(), tokens=0, digest="")
    if call:
        given = wire.encode(call.get("input"))
        shown = given.decode() if len(given) <= _MAX_INPUT_BYTES else ""
        pin = replace(pin, tool=str(call.get("name")), tool_input=shown)
    pin = replace(pin, **fields)
    bodies = copies.of(pin, block)
    digest = copies.digest([each.raw for each in bodies])
    return replace(pin, tokens=copies.tokens(bodies), digest=digest)


async def content(snapshot: Snapshot, pin: Pin) -> Json:
    """The block that a pin holds."""
    if pin.content:
        return pin.content
    number, index = pin.places[0]
    (message,) = await messages(snapshot, [number])
    return text.blocks_of(message.raw)[index]


async def messages(snapshot: Snapshot, numbers: Sequence[int]) -> list[Message]:
    """These messages, which rise. A change may not have committed the last of them yet."""
    pending = snapshot.spans if isinstance(snapshot, Change) else []
    own = {number: node for number in numbers if (node := spans.node(pending, number))}
    nodes = await snapshot.nodes([number for number in numbers if number not in own])
    return await snapshot.messages([*nodes, *own.values()], keep=False)


async def _on_branch(snapshot: Snapshot, window: Window, pins: list[Pin]) -> list[Pin]:
    start = window.branch_state.start
    recent = {message.number for message in window.messages}
    has_older = any(message < start for pin in pins for message, _ in pin.places)
    older = await _before_window(snapshot, window) if has_older else ()
    return [
        pin
        for pin in pins
        if pin.kind == "text"
        or any(number in recent or ranges.contains(older, number) for number, _ in pin.places)
    ]


async def _before_window(snapshot: Snapshot, window: Window) -> Ranges:
    """The numbers of the branch's messages that precede its window."""
    kept = window.messages_from(window.branch_state.start)
    head = kept[0].parent if kept else 0
    pending: list[tuple[int, int]] = []
    for span in reversed(snapshot.spans if isinstance(snapshot, Change) else []):
        if span.first <= head <= span.last:
            pending.insert(0, (span.first, head))
            head = span.parent
    return (*(await transcript.path(snapshot, head) if head else ()), *pending)


async def _results(
    snapshot: Snapshot, window: Window, tools: frozenset[str], after: int
) -> AsyncIterator[Pin]:
    """A pin for each result of these tools on the branch, after the message `after`."""
    calls: dict[str, tuple[Message, int]] = {}
    async for message in _messages_after(snapshot, window, after):
        for block in message.facts.blocks:
            if block.type == "tool_use" and block.name in tools and not block.flags & FROM_CODE:
                calls[block.tool_use_id] = message, block.index
            elif block.type in CALLS:
                calls.pop(block.tool_use_id, None)
            elif message.number > after and (made := calls.get(block.tool_use_id)):
                result = text.blocks_of(message.raw)[block.index]
                call = text.blocks_of(made[0].raw)[made[1]]
                yield make("tool", result, call, places=((message.number, block.index),))


async def _messages_after(snapshot: Snapshot, window: Window, after: int) -> AsyncIterator[Message]:
    """The whole window, and before it any of the branch that has not been looked through."""
    start = window.branch_state.start
    if after < start - 1 and start > window.branch_state.root:
        older = await _before_window(snapshot, window)
        numbers = [n for first, last in older for n in range(max(first, after), last + 1)]
        for at in range(0, len(numbers), _BATCH):
            for message in await messages(snapshot, numbers[at : at + _BATCH]):
                yield message
    for message in window.messages_from(start):
        yield message
