"""Finding what an API error is about, and a form of its message without that."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from store.context import wire
from store.context.blocks import HAS_MEDIA, HAS_REMOTE, Block, read_facts
from store.context.message import Body, Message

_PATH = re.compile(r"messages\.(\d{1,9})(?:\.content\.(\d{1,9})|\.(\w+))?")
_MEDIA = re.compile(r"\b(image|pdf|document|file|url)s?\b", re.IGNORECASE)
_ACCOUNT = re.compile(r"credit balance|(spend|usage) limit|data retention", re.IGNORECASE)
_REMOVED = "(The API refused the content that was here, so it was removed.)"
_ESSENTIAL = ("role", "content")
_DOCUMENTED = (*_ESSENTIAL, "clear_at", "output_config")


class Suspect(NamedTuple):
    """A block, a field of a message, or with neither, the message as a whole."""

    message: Message
    block: Block | None = None
    field: str | None = None

    @property
    def can_be_left_out(self) -> bool:
        """A call, or a server's result, cannot go without the other half of its pair."""
        if self.block is None:
            return self.field not in (None, *_ESSENTIAL)
        return self.block.type == "tool_result" or not self.block.tool_use_id


def is_too_long(error: str) -> bool:
    return "prompt is too long" in error


def is_about_the_account(error: str) -> bool:
    return bool(_ACCOUNT.search(error))


def suspects(error: str, sent: Sequence[Message]) -> list[Suspect]:
    """What the error may mean: some errors count turns as merged, and some as sent."""
    found = _PATH.match(error)
    if found is None:
        is_about_media = _MEDIA.search(error) and not is_about_the_account(error)
        return _media(sent) if is_about_media else []
    turn = int(found[1])
    if found[2] is None:
        return [Suspect(each, None, found[3]) for each in sent[turn : turn + 1] if each.number]
    merged = groupby(sent, key=lambda message: message.facts.role == "assistant")
    place = int(found[2])
    named: dict[tuple[int, int], tuple[Message, Block]] = {}
    for turns in ([[message] for message in sent], [list(each) for _, each in merged]):
        blocks = [(m, b) for each in turns[turn : turn + 1] for m in each for b in m.facts.blocks]
        named |= {(m.number, b.index): (m, b) for m, b in blocks[place : place + 1] if m.number}
    # Text was checked when it was appended, so it is blamed only if nothing else can be.
    others = [each for each in named.values() if each[1].type != "text"]
    return [Suspect(*each) for each in others or named.values()]


def unanswered(sent: Sequence[Message]) -> Sequence[Message]:
    """The messages after the last reply: the only ones that the API has never accepted."""
    replies = [place for place, each in enumerate(sent) if each.facts.role == "assistant"]
    return sent[replies[-1] + 1 :] if replies else sent


def without(message: Message, refused: Sequence[Suspect]) -> Body:
    """The message as it was sent, less the refused fields, and with stand-ins for the blocks."""
    fields = wire.fields(message.raw)
    if names := {each.field for each in refused} - {None}:
        # The API names one unknown field at a time, and would go on to the next.
        fields = {name: fields[name] for name in _DOCUMENTED if name in fields.keys() - names}
    if blocks := {each.block for each in refused if each.block}:
        content = bytes(fields["content"])
        raws = wire.items(content) if content.startswith(b"[") else [content]
        fields["content"] = wire.array(
            _stand_in(block) if block in blocks else bytes(raw)
            for block, raw in zip(message.facts.blocks, raws, strict=True)
        )
    raw = wire.encode(fields)
    return Body(raw, read_facts(raw))


def _media(sent: Sequence[Message]) -> list[Suspect]:
    """Media that are new or, failing that, those that the API fetches, which can go stale."""
    for messages, flags in ((unanswered(sent), HAS_MEDIA | HAS_REMOTE), (sent, HAS_REMOTE)):
        if found := [Suspect(m, b) for m in messages for b in m.facts.blocks if b.flags & flags]:
            return found
    return []


def _stand_in(block: Block) -> bytes:
    if block.type == "tool_result":
        result = {"type": "tool_result", "tool_use_id": block.tool_use_id, "is_error": True}
        return wire.encode(result | {"content": _REMOVED})
    return wire.encode({"type": "text", "text": _REMOVED})
