"""What must be left out of a stored message for the API to take it back. Storage never changes."""

from typing import TypeVar

import msgspec

from store.context import wire
from store.context.blocks import (
    CACHE_MARKER,
    EMPTY,
    HAS_HELPER_FIELDS,
    HELPER_FIELDS,
    SERVER_CALLS,
    THINKING,
    Block,
    Facts,
    is_summary,
)
from store.context.message import Body, Message

Content = TypeVar("Content", Body, Message)

VOID_STOPS = frozenset({"refusal", "schema_enforcement_failed"})
_NESTING = {"content", "source", "tool_references"}  # Fixed for good, as digests depend on it.
_NOT_BEFORE_FALLBACK = THINKING | {"connector_text", "tool_use"}


class Cut(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The difference between a stored message and the form in which it was sent."""

    blocks: tuple[int, ...] = ()
    helper_fields: bool = False
    cache_markers: bool = False
    reasons: tuple[str, ...] = ()  # For each of `blocks`, the adjustment that left it out.
    marks_end: bool = False  # A cache marker was added to the last block.


_ONLY_MARKED = Cut(marks_end=True)


def withheld(message: Message) -> dict[int, str]:
    """The blocks of a reply that the API does not take back, each with the adjustment's name."""
    if message.facts.role != "assistant":
        return {}
    blocks = message.facts.blocks
    reasons = dict.fromkeys(message.ending.unfinished, "unfinished_block")
    failed_summaries, handover = [], 0
    for block in blocks:
        if block.flags & EMPTY and block.type == "text":
            reasons[block.index] = "empty_block"
        elif block.flags & EMPTY:
            failed_summaries.append(block.index)
        elif block.type == "fallback":
            handover = block.index
    if handover:
        reasons |= dict.fromkeys(_declined(blocks, handover), "declined_before_fallback")
    # A failed summary is harmless in front of a reply, and later thinking may be bound to it.
    if failed_summaries and len({*reasons, *failed_summaries}) == len(blocks):
        reasons |= dict.fromkeys(failed_summaries, "empty_block")
    if message.ending.stop_reason in VOID_STOPS:
        # A summary written before the refusal is sound, and the history may depend on it.
        reasons |= {block.index: "void_reply" for block in blocks if not is_summary(block)}
    return reasons


def _declined(blocks: tuple[Block, ...], handover: int) -> list[int]:
    answered = {block.tool_use_id for block in blocks if block.type not in SERVER_CALLS}
    return [
        block.index
        for block in blocks[:handover]
        if block.type in _NOT_BEFORE_FALLBACK
        or (block.type in SERVER_CALLS and block.tool_use_id not in answered)
    ]


def cut_message(message: Content, cut: Cut) -> Content:
    raw = message.raw if cut == _ONLY_MARKED else _cut_bytes(message.raw, cut)
    raw = with_end_marked(raw) if cut.marks_end else raw
    return msgspec.structs.replace(message, raw=raw, facts=_cut_facts(message.facts, cut))


def with_end_marked(raw: bytes) -> bytes:
    """A message with a cache marker on its last block. Stored digests depend on these bytes."""
    message = wire.fields(raw)
    content = bytes(message["content"])
    is_text = content.startswith(b'"')
    blocks = [b'{"type":"text","text":%b}' % content] if is_text else wire.items(content)
    last = wire.encode(wire.fields(blocks[-1]) | {"cache_control": {"type": "ephemeral"}})
    return wire.encode(message | {"content": wire.array([*map(bytes, blocks[:-1]), last])})


def _cut_facts(facts: Facts, cut: Cut) -> Facts:
    removed = CACHE_MARKER * cut.cache_markers | HAS_HELPER_FIELDS * cut.helper_fields
    left_out = set(cut.blocks)
    blocks = tuple(
        msgspec.structs.replace(
            block, flags=block.flags & ~removed, markers=0 if cut.cache_markers else block.markers
        )
        for block in facts.blocks
        if block.index not in left_out
    )
    return msgspec.structs.replace(facts, blocks=blocks)


def _cut_bytes(raw: bytes, cut: Cut) -> bytes:
    """Apply a cut. Stored digests depend on these exact bytes, so the output must never change."""
    message, left_out = wire.fields(raw), set(cut.blocks)
    message["content"] = wire.array(
        _trim(bytes(block), cut)
        for index, block in enumerate(wire.items(message["content"]))
        if index not in left_out
    )
    return wire.encode(message)


def _trim(raw: bytes, cut: Cut) -> bytes:
    if not (cut.helper_fields or cut.cache_markers):
        return raw
    if raw.startswith(b"["):
        return bytes(wire.array(_trim(bytes(item), cut) for item in wire.items(raw)))
    if not raw.startswith(b"{"):
        return raw
    block = wire.fields(raw)
    unwanted = HELPER_FIELDS * cut.helper_fields + ("cache_control",) * cut.cache_markers
    kept = {name: value for name, value in block.items() if name not in unwanted}
    for name in kept.keys() & _NESTING if cut.cache_markers else ():
        kept[name] = msgspec.Raw(_trim(bytes(kept[name]), Cut(cache_markers=True)))
    return raw if kept == block else wire.encode(kept)
