"""Digests that show two messages to be the same, however a client has written them.

Matching only decides where a message goes in the tree. What was sent is always kept as it was.
"""

import hashlib
import re
from typing import Any, NamedTuple

import msgspec

from store.context.blocks import HELPER_FIELDS, content_blocks
from store.context.lenient import as_text
from store.context.wire import Json

# A model does not write this much twice by chance. Greetings and stock answers are shorter.
DISTINCTIVE_CHARACTERS = 200

# The API does not take a blank reply back, so clients send something like "(no content)" for it.
_STAND_IN = re.compile(r"[\[(<](empty|no|blank)[a-z]{0,12}[\])>]", re.IGNORECASE)
_NOT_CONTENT = frozenset({"cache_control", *HELPER_FIELDS})
_DEFAULTS = {"caller": {"type": "direct"}, "is_error": False, "citations": []}
_sorted_json = msgspec.json.Encoder(order="sorted").encode


def _number(text: str) -> float:
    """Parse a whole float as an int, since JavaScript writes the model's 1.0 back as 1."""
    value = float(text)
    return int(value) if value.is_integer() else value


_decode = msgspec.json.Decoder(Json, float_hook=_number).decode


class ReplyKey(NamedTuple):
    """A reply's lookup key: what survives in clients that keep no thinking or server tool calls."""

    digest: bytes
    is_distinctive: bool
    signature: str = ""  # Of its thinking, which tells two replies of the same words apart.


def identity(raw: bytes) -> bytes:
    """A digest of a message's content: not of its cache markers, key order, nulls or form."""
    return _digest(_plain(_decode(raw)))


def reply_key(raw: bytes) -> ReplyKey:
    blocks = content_blocks(_decode(raw))
    if summaries := _summaries(blocks):
        return ReplyKey(_digest(summaries[-1:]), True)
    if calls := [block for block in blocks if block["type"] == "tool_use"]:
        return ReplyKey(_digest([[each.get("id"), each.get("input")] for each in calls]), True)
    others = [block for block in blocks if block["type"] != "text"]
    text = "".join(as_text(block.get("text")) for block in blocks if block["type"] == "text")
    letters = "".join(text.split())
    if others and not letters:
        return ReplyKey(_digest(_plain(others)), False)
    signatures = [as_text(block.get("signature")) for block in others]
    said = "" if _STAND_IN.fullmatch(letters) else letters
    return ReplyKey(_digest(said), len(said) >= DISTINCTIVE_CHARACTERS, "".join(signatures))


def summary_of(raw: bytes) -> list[str]:
    """The text of a message's last summary, if it has one."""
    return _summaries(content_blocks(_decode(raw)))[-1:]


def is_excerpt(part: bytes, whole: bytes) -> bool:
    """Whether the words of one message's text stand together in another's."""
    words = _words(part)
    return bool(words) and f" {words} " in f" {_words(whole)} "


def _words(raw: bytes) -> str:
    texts = (as_text(block.get("text")) for block in content_blocks(_decode(raw)))
    return " ".join(re.findall(r"\w+", " ".join(texts)))


def _summaries(blocks: list[Json]) -> list[str]:
    texts = (as_text(block.get("content")) for block in blocks if block["type"] == "compaction")
    return [text for text in texts if text]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    plain = {
        # A tool's arguments and schema are data: a null or a `cache_control` there is content.
        name: item if name in ("input", "input_schema") else _plain(item)
        for name, item in value.items()
        if item is not None and name not in _NOT_CONTENT and item != _DEFAULTS.get(name)
    }
    if isinstance(plain.get("content"), str):
        plain["content"] = content_blocks(plain)
    return plain


def _digest(value: object) -> bytes:
    return hashlib.sha256(_sorted_json(value)).digest()
