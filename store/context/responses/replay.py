"""A stored message as the stream that would have delivered it. Folding that gives the message."""

from msgspec import Raw

from store.context.blocks import CALLS
from store.context.responses.sse import frame
from store.context.wire import Json, fields, items

_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_TOOL_CALL_TYPES = tuple(Raw(f'"{name}"') for name in CALLS)


def unfold(message: bytes) -> list[bytes]:
    """Frames in the API's own names and shapes, with each block's content in one delta."""
    start: Json = fields(message)
    content = items(start.get("content", b"[]"))
    ending = {name: start[name] for name in _ENDING if name in start}
    last: Json = {"delta": ending}
    if "usage" in start:
        last["usage"] = start["usage"]
    for name in ("context_management", "incomplete_content"):
        if name in start:
            last[name] = start.pop(name)

    frames = [_event("message_start", message=start | dict.fromkeys(ending) | {"content": []})]
    for index, block in enumerate(content):
        opening, deltas = _take_apart(block)
        frames.append(_event("content_block_start", index=index, content_block=opening))
        frames += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        frames.append(_event("content_block_stop", index=index))
    return [*frames, _event("message_delta", **last), _event("message_stop")]


def _event(name: str, **data: object) -> bytes:
    return frame(name, {"type": name, **data})


def _take_apart(encoded: Raw) -> tuple[Json | Raw, list[Json]]:
    block: Json = fields(encoded)
    kind = block.get("type")
    deltas: list[Json] = []

    def holds(name: str, opener: bytes) -> bool:
        return name in block and memoryview(block[name])[:1] == opener

    def stream_string(name: str) -> None:
        if holds(name, b'"'):
            deltas.append({"type": f"{name}_delta", name: block[name]})
            block[name] = ""

    if kind == Raw(b'"text"'):
        if holds("citations", b"["):
            deltas += [
                {"type": "citations_delta", "citation": c} for c in items(block["citations"])
            ]
            block["citations"] = []
        stream_string("text")
    elif kind == Raw(b'"thinking"'):
        stream_string("thinking")
        stream_string("signature")
    elif kind in _TOOL_CALL_TYPES and holds("input", b"{"):
        deltas.append({"type": "input_json_delta", "partial_json": bytes(block["input"]).decode()})
        block["input"] = {}
    elif kind == Raw(b'"compaction"') and "signature" not in block:  # A signed one arrives whole.
        summary: Json = {
            name: block[name] for name in ("content", "encrypted_content") if name in block
        }
        deltas.append({"type": "compaction_delta", **summary})
        block |= dict.fromkeys(summary)
    return (block if deltas else encoded), deltas
