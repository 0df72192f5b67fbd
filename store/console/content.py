"""A block as a person reads it. Nothing that it refers to is ever fetched."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from store.context import authors, blocks, file_ids, text, wire
from store.context.lenient import as_text, dig
from store.context.requests.recipe import CLIENT
from store.context.requests.structure import CLOSED
from store.context.wire import Json

# Characters that a model reads and a browser would hide or obey: controls, changes of
# direction, and the tag characters that can spell out a whole hidden sentence.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
)
FILE_TEXT_BYTES = 1 << 20  # A longer file's text is shown only on its block's own page.
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_KINDS = {
    "tool_use": "Tool call",
    "tool_result": "Result",
    "compaction": "Summary",
    "server_tool_use": "Server tool call",
}
_NOTES = {
    blocks.IS_ERROR: "The tool reported an error.",
    blocks.HAS_MEDIA: "Holds an image or a PDF.",
    blocks.HAS_REMOTE: "Refers to a URL, whose bytes are not on record, or to a file.",
    blocks.HAS_ENCRYPTED: "Holds encrypted content that only the API can read.",
}
_CLOSED = "OnRecord closed this tool call, since no result came. These are not the tool's words."
_THINKING = "A model reads thinking from its signature, never from its text."


@dataclass(frozen=True, slots=True)
class Excerpt:
    parts: list[str]  # Every second one matched the phrase.
    is_whole: bool


@dataclass(frozen=True, slots=True)
class ShownBlock:
    index: int
    type: str
    name: str  # Its tool's name.
    text: str
    notes: list[str]
    has_more: bool  # The block holds more than its text shows.
    author: str

    @property
    def kind(self) -> str:
        return _KINDS.get(self.type) or self.type[:40].replace("_", " ").capitalize()

    @property
    def is_prose(self) -> bool:
        return self.type in ("text", "thinking", "compaction")

    @property
    def is_result(self) -> bool:
        return self.type.endswith("tool_result")

    @property
    def line(self) -> str:
        return visible(" ".join(self.text[:400].split())[:160])

    def place_of(self, phrase: str) -> int:
        """Where the phrase begins in the text, or -1."""
        found = _pattern(phrase).search(self.text) if phrase else None
        return found.start() if found else -1

    def excerpt(self, size: int, lines: int, phrase: str = "") -> Excerpt:
        """The text's beginning, or the part around the phrase."""
        found = _pattern(phrase).search(self.text) if phrase else None
        start = 0
        if found:
            start = max(found.start() - size // 3, self.text.rfind("\n", 0, found.start()) + 1)
        shown = "\n".join(self.text[start : start + size].split("\n")[:lines])
        is_cut = start + len(shown) < len(self.text)
        parts = marked(f"{'…' * bool(start)}{shown}{'…' * is_cut}", phrase)
        return Excerpt(parts, not start and not is_cut)


def shown_blocks(
    raw: bytes, tools: dict[str, str], role: str = "", origin: str = ""
) -> list[ShownBlock]:
    """A message's blocks. `tools` gathers the name of each call, to label its result later."""
    return [
        shown_block(index, block, tools, role, origin)
        for index, block in enumerate(text.blocks_of(raw))
    ]


def shown_block(
    index: int, block: Json, tools: dict[str, str], role: str, origin: str
) -> ShownBlock:
    facts = blocks.note_block(index, block)
    notes = [note for flag, note in _NOTES.items() if facts.flags & flag]
    named = [file_id for _, file_id, _ in file_ids.in_block(block)]
    notes += [f"File: {file_id[:80]}." for file_id in named]
    if facts.name:
        tools[facts.tool_use_id] = facts.name
        words = _arguments(block.get("input"))
        notes += ["No arguments."] * (not words)
    elif facts.type in blocks.THINKING:
        words, notes = as_text(block.get("thinking")), [_THINKING]
    else:
        words = text.readable(block) or as_text(dig(block, "source", "url"))
    has_more = bool(facts.flags & (blocks.HAS_MEDIA | blocks.HAS_REMOTE) or named) or not (
        words or notes
    )
    if origin == "closure" and CLOSED not in words:  # A repair can put both in one message.
        origin = "repair"
    author = authors.of_block(role, origin, facts.type, words)
    if author == CLIENT:
        notes = ["It is marked as Claude Code marks what it adds to a message."]
    if author == "onrecord" and facts.type == "tool_result" and CLOSED in words:
        notes = [_CLOSED]
    name = tools.get(facts.tool_use_id, "")
    return ShownBlock(index, facts.type, name, words, notes, has_more, author)


def images(block: Any) -> Iterator[str]:
    """A data URL for each bitmap that the block itself holds."""
    for media, data in _attachments(block, "image"):
        if media in IMAGES:
            yield f"data:{media};base64,{data}"


def pdfs(block: Any) -> list[bytes]:
    """The PDFs that the block itself holds."""
    found = []
    for media, data in _attachments(block, "document"):
        if media == "application/pdf":
            with suppress(ValueError):
                found.append(base64.b64decode(data))
    return found


def _attachments(value: Any, kind: str) -> Iterator[tuple[Any, str]]:
    """The media type and base64 of each block of a kind, however deep it lies in this one."""
    if isinstance(value, list):
        for each in value:
            yield from _attachments(each, kind)
    elif isinstance(value, Mapping):
        if value.get("type") == kind:
            yield dig(value, "source", "media_type"), as_text(dig(value, "source", "data"))
        yield from _attachments([value.get("content"), dig(value, "source", "content")], kind)


def marked(words: str, phrase: str) -> list[str]:
    return [visible(part) for part in (_pattern(phrase).split(words) if phrase else [words])]


def marked_words(words: str, query: str) -> list[str]:
    """Like `marked`, for each word of a search."""
    sought = sorted(re.findall(r"\w+", query), key=len, reverse=True) or ["$^"]
    pattern = rf"(?<![A-Za-z0-9])({'|'.join(sought)})"
    return [visible(part) for part in re.split(pattern, words, flags=re.IGNORECASE)]


def visible(words: str) -> str:
    return _INVISIBLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", words)


def _arguments(given: Any) -> str:
    """A tool call's arguments, one to a line, for a reader who does not read JSON."""
    named = given.items() if isinstance(given, dict) else [("input", given)]
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else wire.encode(value).decode()}"
        for name, value in named
    )


def _pattern(phrase: str) -> re.Pattern[str]:
    spaced = r"\s+".join(map(re.escape, phrase.split()))
    return re.compile(f"({spaced})", re.IGNORECASE)
