"""A stored view laid over the messages it describes: its blocks, and what was removed."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from store.context import wire
from store.context.blocks import Block, Facts, content_blocks
from store.context.view.marks import MARKS, Mark
from store.context.view.record import Pass, View
from store.context.wire import Json

_REMOVED = ("cleared", "compacted", "dropped")
# A plain tuple unpacks faster than a named one.
_WORDS = {number: (mark.state, mark.basis, mark.cause) for number, mark in MARKS.items()}


class Sent(msgspec.Struct, frozen=True, gc=False):
    """One message as sent: `raw` has exactly the blocks that `facts` lists."""

    id: str
    raw: bytes
    facts: Facts


class BlockRow(msgspec.Struct, gc=False, omit_defaults=True):
    message_id: str
    index: int
    type: str
    state: str
    basis: str
    cause: str | None = None
    tool_use_id: str = ""


def marked_messages(
    one: Pass, messages: Sequence[Sent], reply: Sent | None
) -> Iterator[tuple[Sent, bytes]]:
    """Each message with its marks. The reply has marks only as far as the pass read it."""
    marks, start = one.marks, 0
    for message in messages:
        end = start + len(message.facts.blocks)
        yield message, marks[start:end]
        start = end
    if reply and (own := marks[start:]):
        yield reply, bytes([own[b.index] for b in reply.facts.blocks if b.index < len(own)])


def marked_blocks(
    view: View, pass_number: int | None, messages: Sequence[Sent], reply: Sent | None
) -> Iterator[tuple[int, Block, Mark]]:
    """Each block of a pass as (message position, block, mark). The reply is at len(messages)."""
    number = view.resolve(pass_number)
    marked = () if number is None else marked_messages(view.passes[number], messages, reply)
    return (
        (position, block, MARKS[mark])
        for position, (message, marks) in enumerate(marked)
        for block, mark in zip(message.facts.blocks, marks, strict=False)
    )


def block_rows(marked: Iterable[tuple[Sent, bytes]]) -> list[BlockRow]:
    rows = []
    for message, marks in marked:
        for place, mark in enumerate(marks):
            block, (state, basis, cause) = message.facts.blocks[place], _WORDS[mark]
            call = block.tool_use_id
            rows.append(BlockRow(message.id, block.index, block.type, state, basis, cause, call))
    return rows


def raw_blocks(message: Sent) -> list[msgspec.Raw]:
    """A message's blocks, each still in the bytes it was sent in."""
    content = wire.fields(message.raw)["content"]
    if memoryview(content)[0] == ord('"'):
        return [msgspec.Raw(b'{"type":"text","text":%b}' % content)]
    return wire.items(content)


def removed(
    view: View, pass_number: int | None, messages: Sequence[Sent], reply: Sent | None
) -> list[Json]:
    """Each block that was cleared, compacted or dropped, with its content and what removed it."""
    number = view.resolve(pass_number)
    if number is None:
        return []
    rows = []
    for message, marks in marked_messages(view.passes[number], messages, reply):
        if any(MARKS[mark].state in _REMOVED for mark in marks):
            contents = content_blocks(wire.decode(message.raw, dict))
            for row, content in zip(block_rows([(message, marks)]), contents, strict=False):
                if row.state in _REMOVED:
                    rows.append(msgspec.to_builtins(row) | {"edit": row.cause, "content": content})
    return rows
