"""The altered copies of a request that a measurement counts. The record itself never changes."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from store.context import text, wire
from store.context.lenient import as_object
from store.context.view.outline import Outline
from store.context.view.reading import Sent
from store.context.wire import Json

# Four characters and at least one token, so as to cross as few hidden thresholds as can be.
PADDING = " 7 7"
TRIM = 12  # Characters; enough to be sure of a token.
_FILLER = " the"  # One token.
_TEXT_FIELDS = ("text", "stdout", "title")


def resized(block: Json, direction: int) -> Json | None:
    """A result or a call a few tokens longer or shorter, or None if it has no text to change."""
    if "tool_use_id" not in block:
        arguments = as_object(block.get("input")) | {"_": PADDING * direction}
        return block | {"input": arguments} if direction > 0 else None
    content = block.get("content")
    changed = _resized(content, direction)
    if changed is None and direction > 0 and block["type"] in ("tool_result", "mcp_tool_result"):
        changed = [*(content or []), {"type": "text", "text": PADDING * direction}]
    return None if changed is None else block | {"content": changed}


def filler(tokens: int) -> Json:
    return {"type": "text", "text": _FILLER * max(tokens, 1)}


class Copier:
    """Copies messages with blocks replaced. It parses only those that it alters, and each once."""

    def __init__(self, messages: Sequence[Sent], outline: Outline) -> None:
        self._messages, self._starts = messages, outline.starts
        self._parsed: dict[int, list[Json]] = {}

    def block(self, position: int) -> Json:
        number = self._message(position)
        return self._blocks(number)[position - self._starts[number]]

    def raws(self, replaced: Mapping[int, Json | None]) -> list[bytes]:
        """The messages with the blocks at these positions replaced, or left out for None."""
        raws = [message.raw for message in self._messages]
        for number, _ in groupby(sorted(replaced), self._message):
            numbered = enumerate(self._blocks(number), self._starts[number])
            blocks = [replaced.get(position, block) for position, block in numbered]
            content = [block for block in blocks if block] or [filler(1)]
            raws[number] = wire.encode({**wire.fields(raws[number]), "content": content})
        return raws

    def _message(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _blocks(self, number: int) -> list[Json]:
        if number not in self._parsed:
            self._parsed[number] = text.blocks_of(self._messages[number].raw)
        return self._parsed[number]


def _resized(value: Any, direction: int) -> Any:
    if isinstance(value, str):
        if direction > 0:
            return value + PADDING * direction
        return value[: TRIM * direction] if value[: TRIM * direction].strip() else None
    if isinstance(value, list):
        for index, item in enumerate(value):
            if (changed := _resized(item, direction)) is not None:
                return [*value[:index], changed, *value[index + 1 :]]
    elif isinstance(value, dict):
        for name in (*_TEXT_FIELDS, "content"):
            if (changed := _resized(value.get(name), direction)) is not None:
                return value | {name: changed}
    return None
