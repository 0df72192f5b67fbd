"""The messages that put a pin back in view. Pins store their digest, so they must never change.

A tool's result comes back as the result of a call, so that it stays data. Anything else comes back
in the user's role, under a heading that says whose it is.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence

from store.context import media, wire
from store.context.history.summaries import BYTES_PER_TOKEN
from store.context.lenient import as_text, objects
from store.context.message import Body
from store.context.pins.pin import Pin
from store.context.wire import Json

_TOOL = "onrecord_pin"
_MARK = "[OnRecord pin]"
_TEXT_OPENING = b'{"role":"user","content":[{"type":"text","text":"%b' % _MARK.encode()
_CALL_OPENING = b'{"role":"assistant","content":[{"type":"tool_use","id":"toolu_onrecord_pin'
# What a call's id and its tool's name have after `_TOOL` is no part of a copy's digest.
_OWN_NAME = re.compile(rb"(?<=onrecord_pin)\w*")
_CONTENT = ("text", "image", "document", "search_result")
PINNABLE = (*_CONTENT, "tool_use", "tool_result", "compaction")
_SOURCES = {
    "": "The application asks you to keep this in mind",
    "user": "The user sent this earlier",
    "assistant": "You wrote this earlier",
    "system": "A system message said this earlier",
}
_NO_ANSWER = "It is not a new message from the user, and needs no answer. Go on with the task."
_ABOUT = "OnRecord repeats an earlier result of this tool to keep it in view. Go on with the task."
GO_ON = Body.of(
    wire.encode({"role": "user", "content": "[OnRecord] Your turn was interrupted. Go on with it."})
)


def tool_name(pin: Pin) -> str:
    """The tool that a copied result answers. Each has its own, as clearing spares whole tools."""
    return f"{_TOOL}_{pin.digest[:12]}"


def of(pin: Pin, block: Json, place: str = "") -> list[Body]:
    """The messages that carry a pin's block. `place` makes a call's id unique in its request."""
    if block["type"] != "tool_result":
        heading = {"type": "text", "text": f"{_MARK} {_SOURCES[pin.role]}. {_NO_ANSWER}"}
        return [_message("user", heading, _plain(block))]
    about = {"note": _ABOUT, "tool": pin.tool} | (
        {"input": pin.tool_input} if pin.tool_input else {}
    )
    call_id = f"toolu_{_TOOL}_{place}"
    result: Json = {"type": "tool_result", "tool_use_id": call_id}
    if content := block.get("content"):
        parts = list(map(_plain, objects(content)))
        result["content"] = content if isinstance(content, str) else parts
    if block.get("is_error"):
        result["is_error"] = True
    call = {"type": "tool_use", "id": call_id, "name": tool_name(pin), "input": about}
    return [_message("assistant", call), _message("user", result)]


def digest(raws: Sequence[bytes]) -> str:
    """Names the content of a copy, wherever it stands."""
    if len(raws) == 2:
        raws = [_OWN_NAME.sub(b"", raws[0], 2), _OWN_NAME.sub(b"", raws[1], 1)]
    return hashlib.sha256(b"".join(raws)).hexdigest()


def tokens(bodies: Sequence[Body]) -> int:
    """A high estimate of what these messages take in a prompt."""
    total = 0
    for body in bodies:
        media_bytes, media_tokens = media.measure(body.raw, body.facts)
        total += (len(body.raw) - media_bytes) // BYTES_PER_TOKEN + media_tokens
    return total


def find(raws: Sequence[bytes]) -> Iterator[tuple[str, range]]:
    """The digest of each copy among some messages, and which of them it is. Its block is last."""
    for place, raw in enumerate(raws):
        if raw.startswith(_TEXT_OPENING):
            yield digest([raw]), range(place, place + 1)
        elif raw.startswith(_CALL_OPENING) and place + 1 < len(raws):
            yield digest(raws[place : place + 2]), range(place, place + 2)


def _message(role: str, *blocks: Json) -> Body:
    return Body.of(wire.encode({"role": role, "content": blocks}))


def _plain(block: Json) -> Json:
    """A block in a form that the API takes wherever it stands."""
    kind = block.get("type")
    if kind in ("text", "compaction"):
        return {"type": "text", "text": as_text(block.get("text") or block.get("content"))}
    if kind in _CONTENT:
        unmarked: Json = _without_markers(block)
        return unmarked
    return {"type": "text", "text": wire.encode(_without_markers(block)).decode()}


def _without_markers(value: object) -> Json:
    block = {name: item for name, item in objects([value])[0].items() if name != "cache_control"}
    if isinstance(block.get("source"), dict):
        block["source"] = _without_markers(block["source"])
    if isinstance(block.get("content"), list):
        block["content"] = list(map(_without_markers, objects(block["content"])))
    return block
