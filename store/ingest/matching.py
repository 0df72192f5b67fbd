"""Digests that show two messages to be the same, however a client has written them.

Matching only decides where a message goes in the tree. What was sent is always kept as it was.
"""

import hashlib
import re
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import msgspec

from store.context.blocks import HELPER_FIELDS, content_blocks
from store.context.lenient import as_text
from store.context.wire import Json

# A model does not write this much twice by chance. Greetings and stock answers are shorter.
DISTINCTIVE_CHARACTERS = 200

# The API does not take a blank reply back, so clients send something like "(no content)" for it.
_STAND_IN = re.compile(r"[\[(<](empty|no|blank)[a-z]{0,12}[\])>]", re.IGNORECASE)
# What filters put in a secret's place: [REDACTED_EMAIL], <email_hash:1a2b>, ****-****.
_REDACTION = re.compile(r"\[[^][]{1,40}\]|<[^<>]{1,40}>|\*[-.*]*")
_SHORTEST_QUOTE, _OPENING, _QUOTE = 10, 20, 40  # Characters.
_WORDS = {"text": "text", "compaction": "content"}
_NOT_CONTENT = frozenset({"cache_control", *HELPER_FIELDS})
_DEFAULTS = {"caller": {"type": "direct"}, "is_error": False, "citations": []}
_sorted_json = msgspec.json.Encoder(order="sorted").encode


def _number(text: str) -> float:
    """Parse a whole float as an int, since JavaScript writes the model's 1.0 back as 1."""
    value = float(text)
    return int(value) if value.is_integer() else value


_decode = msgspec.json.Decoder(Json, float_hook=_number).decode
# A long message's identity is remembered, so that it can be worked out ahead, in a thread.
LONG_BYTES = 256 << 10
_KEPT_IDENTITIES = 256
_long_identities: dict[bytes, bytes] = {}  # By the SHA-256 of its bytes.


class ReplyKey(NamedTuple):
    """A reply's lookup key: what survives in clients that keep no thinking or server tool calls."""

    digest: bytes
    is_distinctive: bool
    signature: str = ""  # Of its thinking, which tells two replies of the same words apart.


def identity(raw: bytes) -> bytes:
    """A digest of a message's content: not of its cache markers, key order, nulls or form."""
    if len(raw) < LONG_BYTES:
        return _digest(_plain(_decode(raw)))
    key = hashlib.sha256(raw).digest()
    if (known := _long_identities.get(key)) is None:
        if len(_long_identities) >= _KEPT_IDENTITIES:
            _long_identities.clear()
        known = _long_identities[key] = _digest(_plain(_decode(raw)))
    return known


def block_digests(raw: bytes) -> list[bytes]:
    """A digest of each block. A text or a summary goes by its words alone."""
    return [
        _digest(
            [block["type"], block.get(_WORDS[block["type"]])]
            if block["type"] in _WORDS
            else _plain(block)
        )
        for block in content_blocks(_decode(raw))
    ]


def reply_key(raw: bytes) -> ReplyKey:
    blocks = content_blocks(_decode(raw))
    if summaries := _summaries(blocks):
        return ReplyKey(_digest(summaries[-1:]), True)
    if calls := [block for block in blocks if block["type"] == "tool_use"]:
        return call_key(as_text(calls[-1].get("id")))
    others = [block for block in blocks if block["type"] != "text"]
    if others and not any(text.strip() for text in _texts(blocks)):
        return ReplyKey(_digest(_plain(others)), False)
    said, signatures = letters(raw), [as_text(block.get("signature")) for block in others]
    return ReplyKey(_digest(said), len(said) >= DISTINCTIVE_CHARACTERS, "".join(signatures))


def closing_keys(raw: bytes) -> list[ReplyKey]:
    """The keys of a reply's text, and of its last block, since clients merge replies in a row."""
    texts = ["".join(text.split()) for text in _texts(content_blocks(_decode(raw)))]
    said = dict.fromkeys(filter(None, ["".join(texts), *texts[-1:]]))
    return [ReplyKey(_digest(each), False) for each in said]


def call_key(tool_use_id: str) -> ReplyKey:
    """The key of a reply whose last call has this id, which outlasts blanking and regrouping."""
    return ReplyKey(_digest({"id": tool_use_id}), True)


def letters(raw: bytes) -> str:
    """A message's text without its spaces, and without a stand-in for no text."""
    found = "".join("".join(_texts(content_blocks(_decode(raw)))).split())
    return "" if _STAND_IN.fullmatch(found) else found


def is_excerpt(part: bytes, whole: bytes) -> bool:
    """Whether one message's text is a stretch of another's, or all of it with some redacted."""
    words = _words(part)
    return bool(words) and (f" {words} " in f" {_words(whole)} " or _is_redacted(part, whole))


def _is_redacted(part: bytes, whole: bytes) -> bool:
    first, *pieces = _REDACTION.split(letters(part))
    said, at = letters(whole), len(first)
    if not (pieces and (first or any(pieces)) and said.startswith(first)):
        return False
    *middle, last = pieces
    for piece in middle:
        if (found := said.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return said[at:].endswith(last)


def is_similar(one: bytes, other: bytes) -> bool:
    """Whether two messages open with mostly the same words."""
    first, second = (_words(raw).split()[:100] for raw in (one, other))
    return SequenceMatcher(None, first, second).ratio() > 0.7


def block_words(raw: bytes) -> list[str]:
    """The words of each block's text, without what stands between them."""
    texts = (as_text(block.get("text")) for block in content_blocks(_decode(raw)))
    return [" ".join(re.findall(r"\w+", text)) for text in texts]


def quotes(blocks: list[str], quoted: bytes, *, inside: bool = False) -> int | None:
    """Which of these `block_words` has some of the quoted text. `inside`: after other words."""
    if len(words := _words(quoted)) < _SHORTEST_QUOTE:
        return None
    # Clients take tags and a preamble off a summary, so only its later parts are looked for.
    room = max(len(words) - _QUOTE, 0)
    stretches = {words[start : start + _QUOTE] for start in (room // 2, 3 * room // 4)}
    for index, text in enumerate(blocks):
        # An edit begins as the text did, or has changed its opening. A quote has that further on.
        is_edit = inside and text.find(words[:_OPENING]) <= 0
        if not is_edit and any(stretch in text for stretch in stretches):
            return index
    return None


def _texts(blocks: list[Json]) -> list[str]:
    return [as_text(block.get("text")) for block in blocks if block["type"] == "text"]


def _words(raw: bytes) -> str:
    return " ".join(filter(None, block_words(raw)))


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
