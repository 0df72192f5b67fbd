"""The text in a block that a person, or the model, can read."""

from collections.abc import Iterator
from typing import Any

from store.context import wire
from store.context.blocks import CALLS, NESTED_FIELDS, content_blocks
from store.context.lenient import as_text, objects
from store.context.wire import Json

_TEXT_FIELDS = ("title", "context", "url", "text", "stdout", "stderr", "error_code", "tool_name")


def blocks_of(raw: bytes) -> list[Json]:
    """The blocks of a stored message."""
    return content_blocks(wire.decode(raw, dict))


def readable(block: Json) -> str:
    """A block's text, nested results included. Thinking, media and encrypted content have none."""
    if block.get("type") in CALLS:
        return f"{as_text(block.get('name'))} {spelt_out(block.get('input'))}"
    return "\n".join(filter(None, _texts(block)))


def said(raw: bytes) -> str:
    """What a message says in its own text blocks."""
    return joined(blocks_of(raw))


def joined(content: Any) -> str:
    """The text blocks of some content, as one string."""
    return "".join(as_text(b.get("text")) for b in objects(content) if b.get("type") == "text")


def spelt_out(value: Any, space: str = " ") -> str:
    """JSON as it reads, with no escapes in its strings."""
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, dict):
        pairs = (f'"{key}":{space}{spelt_out(inner, space)}' for key, inner in value.items())
        return "{" + f",{space}".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + f",{space}".join(spelt_out(inner, space) for inner in value) + "]"
    return wire.encode(value).decode()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        if value.get("type") == "url":
            return  # The model gets what the address leads to.
        yield from (as_text(value[name]) for name in _TEXT_FIELDS if name in value)
        if value.get("type") == "text":
            yield as_text(value.get("data"))  # A plain-text document's source.
        for name in NESTED_FIELDS:
            if name in value:
                yield from _texts(value[name])
