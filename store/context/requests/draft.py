"""A working copy of the messages of a request, which a repair edits before it is stored."""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from store.context import wire
from store.context.blocks import (
    CALLS,
    NESTED_FIELDS,
    THINKING,
    content_blocks,
    nested_parts,
)
from store.context.lenient import as_text, dig, objects
from store.context.message import Body, Message
from store.context.wire import Json

REMOVED = "(The API refused the content that was here, so it was removed.)"
_WORDY = ("document", "search_result")  # Blocks that hold their words further in.
# A number keeps its own digits, so that none is rounded on the way.
_decode = msgspec.json.Decoder(Json, float_hook=lambda text: msgspec.Raw(text.encode())).decode

# From a message and one of its blocks to what takes the block's place, or None to keep it.
Edit = Callable[[Json, Json], list[Json] | None]


class Draft:
    def __init__(self, sent: Sequence[Message]) -> None:
        self._sent = [message for message in sent if message.number]
        # By number: the message, then any that are put in after it.
        self.places = {message.number: [_decode(message.raw)] for message in self._sent}
        self.system: list[Json] = []  # Blocks that join the system prompt.
        self.done: dict[str, None] = {}  # A sentence for each kind of edit that was made.

    def messages(self) -> list[tuple[int, Json]]:
        """Each message that still holds something, with the number of its place."""
        places = self.places.items()
        return [(number, each) for number, place in places for each in place if _is_kept(each)]

    def parts(self) -> Iterator[Json]:
        """Every block, and every block within one."""
        for _, message in self.messages():
            yield from nested_parts(content_blocks(message))

    def edit(self, description: str, edit: Edit, *, nested: bool = False) -> None:
        def apply(message: Json, holder: Json, name: str, blocks: list[Json]) -> None:
            edited = [edit(message, each) if isinstance(each, dict) else None for each in blocks]
            if any(each is not None for each in edited):
                self.done[description] = None
                pairs = zip(blocks, edited, strict=True)
                holder[name] = [
                    each for old, new in pairs for each in ([old] if new is None else new)
                ]

        for _, message in self.messages():
            apply(message, message, "content", content_blocks(message))
            for part in nested_parts(message.get("content")) if nested else ():
                for name in NESTED_FIELDS:
                    if isinstance(part.get(name), list):
                        apply(message, part, name, part[name])

    def changes(self) -> dict[int, list[Body]]:
        """What takes the place of each message that has changed."""
        found = {}
        for message in self._sent:
            kept = list(filter(_is_kept, self.places[message.number]))
            if kept != [_decode(message.raw)]:
                found[message.number] = [Body.of(wire.encode(each)) for each in kept]
        return found


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def in_plain_form(block: Json) -> list[Json]:
    """A block as plain content, for where it is not allowed. Without text, a marked stand-in."""
    kind, content = block.get("type"), block.get("content")
    if kind in THINKING:
        return []
    if kind in CALLS:
        arguments = wire.encode(block.get("input")).decode()
        return [text_block(f"(Called {as_text(block.get('name'))} with {arguments})")]
    if kind == "tool_result":
        inner = objects(content) or [text_block(as_text(content))]
        kept = [each for each in inner if each.get("type") in ("text", "image", *_WORDY)]
        return [text_block("(The result of a tool call:)"), *filter(_is_not_blank, kept)]
    if kind == "compaction":
        return [text_block(f"(Summary of earlier messages:)\n{content}")] if content else []
    if kind in _WORDY:
        source = block.get("source")
        data = dig(source, "data") if dig(source, "type") == "text" else None
        inner = objects(content) or objects(dig(source, "content"))
        said = [data, content, dig(source, "content")]
        body = [text_block(each) for each in map(as_text, said) if each.strip()]
        body += [plain for each in inner for plain in in_plain_form(each)]
        heading = [text_block(as_text(block.get(name))) for name in ("title", "context")]
        return [*filter(_is_not_blank, heading), *(body or [text_block(REMOVED)])]
    words = as_text(block.get("text")) or as_text(content)
    return [text_block(words if words.strip() else REMOVED)]


def _is_not_blank(block: Json) -> bool:
    return block["type"] != "text" or bool(as_text(block.get("text")).strip())


def _is_kept(message: Json) -> bool:
    sets_effort = message["role"] == "system" and message.get("output_config")
    return bool(message.get("content") or sets_effort)
