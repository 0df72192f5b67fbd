"""One pass of a view as JSON for people and programs to read.

Whatever in `messages` is not surely what the model had carries an `onrecord` field that says so.
A message that the model had whole goes out in its own bytes, unparsed.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from store.context import blocks, claude_code, wire
from store.context.blocks import Block
from store.context.lenient import as_list
from store.context.platforms.base import Address
from store.context.view import caveats
from store.context.view.marks import ANY_CLEARED, MARKS, Mark, codes, count
from store.context.view.reading import BlockRow, Sent, block_rows, marked_messages, raw_blocks
from store.context.view.record import Caveat, Pass, View
from store.context.wire import Json

_AS_SENT = codes(lambda mark: mark.state == "seen" and not mark.uncertain)
_ABSENT = codes(lambda mark: mark.state in ("compacted", "dropped", "hidden") and mark.certain)
_SHOWN = codes(lambda mark: mark.state in ("seen", "unknown"))
_NOT_SHOWN = codes(lambda mark: mark.state not in ("seen", "unknown"))
_NOTES = {number: msgspec.Raw(wire.encode(mark._asdict())) for number, mark in MARKS.items()}
_STAND_INS = {
    number: f"[OnRecord: {'probably ' * mark.uncertain}{mark.state} ({mark.cause})]"
    for number, mark in MARKS.items()
}


def render(
    view: View,
    pass_number: int | None,
    settings: Json,
    messages: Sequence[Sent],
    reply: Sent | None,
    address: Address | None = None,
) -> Json:
    """One pass, by default the last, ready for wire.encode."""
    number = view.resolve(pass_number)
    one = Pass("", "", b"") if number is None else view.passes[number]
    marked = [] if number is None else list(marked_messages(one, messages, reply))
    rows = block_rows(marked)
    visible = [pair for pair in marked if pair[1].strip(_ABSENT)]
    tools = _tools(one, settings, marked)
    notes = [*view.caveats, *one.caveats]
    if number is not None:
        notes += _content_caveats(one, rows) + caveats.from_settings(settings)
        notes += [Caveat("attribution_stripped")] * claude_code.strips_attribution(
            settings, address
        )
    system = claude_code.as_read(settings, address).get("system")
    return {
        "pass": number,
        "passes": len(view.passes),
        "kind": one.kind or None,
        "model": one.model or None,
        "rules": view.rules,
        "system": None if number is None else system,
        "tools": [_tool(tool, mark) for tool, mark in tools if mark.state in ("seen", "unknown")],
        "tool_states": [_tool_row(tool, mark) for tool, mark in tools],
        "messages": [_message(message, marks, message is reply) for message, marks in visible],
        "message_ids": [message.id for message, _ in visible],
        "blocks": rows,
        "caveats": [caveats.word(caveat) for caveat in notes],
    }


def _message(message: Sent, marks: bytes, is_reply: bool) -> msgspec.Raw | Json:
    if not is_reply and not marks.strip(_AS_SENT):
        return msgspec.Raw(message.raw)
    # A message that is gone altogether, such as one of cleared results, need not be parsed.
    sent = raw_blocks(message) if marks.strip(_NOT_SHOWN) else []
    content: list[msgspec.Raw | Json] = []
    for place, mark in enumerate(marks):
        if mark in _AS_SENT:
            content.append(sent[place])
        elif mark in _SHOWN:
            opened = bytes(sent[place]).removesuffix(b"}")
            content.append(msgspec.Raw(b'%b,"onrecord":%b}' % (opened, _NOTES[mark])))
        elif mark not in _ABSENT:
            content.append(_stand_in(message.facts.blocks[place], mark))
    return {"role": message.facts.role, "content": content}


def _stand_in(block: Block, mark: int) -> Json:
    kind, text, note = block.type, _STAND_INS[mark], _NOTES[mark]
    if kind.endswith("tool_use"):
        call = block.tool_use_id
        return {"type": kind, "id": call, "name": block.name, "input": text, "onrecord": note}
    if block.tool_use_id:
        return {"type": kind, "tool_use_id": block.tool_use_id, "content": text, "onrecord": note}
    return {"type": kind, "thinking" if kind == "thinking" else "text": text, "onrecord": note}


def _tools(one: Pass, settings: Json, marked: list[tuple[Sent, bytes]]) -> list[tuple[Any, Mark]]:
    listed = zip(as_list(settings.get("tools")), one.tools, strict=False)
    tools = [(tool, MARKS[mark]) for tool, mark in listed]
    if one.inline_tools:
        places = [(message, place) for message, marks in marked for place in range(len(marks))]
        for inline in one.inline_tools:
            if inline.position < len(places):
                message, place = places[inline.position]
                block = wire.decode(raw_blocks(message)[place], dict)
                tools.append((blocks.inline_definitions(block)[inline.number], MARKS[inline.mark]))
    return tools


def _tool(tool: Any, mark: Mark) -> Any:
    return tool | {"onrecord": mark._asdict()} if mark.uncertain and type(tool) is dict else tool


def _tool_row(tool: Any, mark: Mark) -> Json:
    row = {"name": blocks.tool_key(tool), "state": mark.state, "basis": mark.basis}
    return row | {"cause": mark.cause} if mark.cause else row


def _content_caveats(one: Pass, rows: list[BlockRow]) -> list[Caveat]:
    thinking = (row for row in reversed(rows) if row.type in blocks.THINKING)
    applies = {
        "placeholder": count(one.marks, ANY_CLEARED),
        "thinking_text": any(row.state in ("seen", "unknown") for row in thinking),
        "reply_missing": len(rows) < len(one.marks),
    }
    return [Caveat(name) for name, holds in applies.items() if holds]
