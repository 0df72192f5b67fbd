"""A request's content as one flat list of blocks, each with its text, size and digest.

A size depends on the block alone, so a prompt's size is the sum of its parts.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

Json = dict[str, Any]

THINKING_TYPES = ("thinking", "redacted_thinking")
CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use")
TOOL_CHANGE_TYPES = ("tool_addition", "tool_removal")

CHARS_PER_TOKEN = 4
BLOCK_TOKENS = 4  # All that is left of a cleared result or input.
_MEDIA_TOKENS = 1_000
_LOADED_MEDIA_TOKENS = 2_500  # By URL or file id. It differs, as no client can know it.
_REASONING_TOKENS = 24  # What a signature carries, whatever the visible text says.
_UNREAD_KEYS = frozenset(
    {"type", "id", "tool_use_id", "cache_control", "signature", "caller", "citations", "status"}
)

canonical = msgspec.json.Encoder(order="sorted").encode


def digest_of(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()


def count_tokens(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def as_blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


@dataclass(eq=False, slots=True)
class Block:
    """A content block or tool definition. Two blocks are equal only if they are the same one."""

    data: Json
    role: str
    message: int = -1
    index: int = 0
    type: str = field(init=False)
    text: str = field(init=False)
    tokens: int = field(init=False)
    _digest: bytes = field(init=False, default=b"")

    def __post_init__(self) -> None:
        self.type = str(self.data.get("type") or "custom")
        unreadable = 0
        if self.role == "tool":
            self.text = canonical(_without_markers(self.data)).decode()
        elif self.type == "text":
            self.text = self.data["text"]
        elif self.type in CALL_TYPES:
            self.text = f"{self.data['name']} {canonical(self.data['input']).decode()}"
        elif self.type in THINKING_TYPES:
            self.text, unreadable = self.data.get("thinking", ""), _REASONING_TOKENS
        elif self.type == "compaction":
            self.text = self.data.get("content") or ""
        else:
            strings: list[str] = []
            unreadable = _read(self.data, strings)
            self.text = "\n".join(strings)
        self.tokens = BLOCK_TOKENS + count_tokens(self.text) + unreadable

    @property
    def digest(self) -> bytes:
        """The block's SHA-256, ignoring key order, null fields and cache markers."""
        if not self._digest:
            self._digest = digest_of(self.role.encode(), canonical(_without_markers(self.data)))
        return self._digest

    @property
    def path(self) -> str:
        return f"messages.{self.message}.content.{self.index}"

    @property
    def is_result(self) -> bool:
        return self.type.endswith("tool_result") and "tool_use_id" in self.data

    @property
    def is_server_result(self) -> bool:
        return self.is_result and self.type != "tool_result"

    @property
    def is_summary(self) -> bool:
        return self.type == "compaction" and bool(self.text)

    @property
    def is_from_code(self) -> bool:
        caller = self.data.get("caller")
        return isinstance(caller, dict) and caller.get("type") != "direct"

    def parts(self) -> Iterator[Json]:
        """The block and the blocks directly inside it."""
        yield self.data
        inner = self.data.get("content")
        if isinstance(inner, dict):
            inner = inner.get("tool_references")
        if isinstance(inner, list):
            yield from (part for part in inner if isinstance(part, dict))

    def markers(self) -> list[Json]:
        found = (part.get("cache_control") for part in self.parts())
        return [marker for marker in found if isinstance(marker, dict)]

    def tool_changes(self) -> list[Json]:
        """The tools that this block adds or removes, itself or as a summary."""
        if self.type in TOOL_CHANGE_TYPES:
            return [{"type": self.type, "tool": self.data["tool"]}]
        return (self.data.get("tool_changes") or []) if self.is_summary else []

    def references(self) -> list[str]:
        """The deferred tools that this block brings into sight."""
        found = (part for part in self.parts() if part.get("type") == "tool_reference")
        return [str(part.get("tool_name")) for part in found]


def nested(value: object) -> Iterator[Json]:
    """Every object within some content, itself included."""
    if isinstance(value, list):
        for item in value:
            yield from nested(item)
    elif isinstance(value, dict):
        yield value
        for key in ("content", "source", "tool"):
            yield from nested(value.get(key))


def last_summary(blocks: list[Block]) -> int:
    """Where the model starts reading: at the governing summary, or else at the beginning."""
    return next((at for at in reversed(range(len(blocks))) if blocks[at].is_summary), 0)


def _without_markers(data: Json) -> Json:
    kept = {k: v for k, v in data.items() if v is not None and k != "cache_control"}
    if isinstance(inner := kept.get("content"), list):
        kept["content"] = [_without_markers(p) if isinstance(p, dict) else p for p in inner]
    return kept


def _read(value: object, strings: list[str]) -> int:
    """Collect the text in a value, and give the tokens of the images and files in it."""
    if isinstance(value, str):
        strings.append(value)
    elif isinstance(value, list):
        return sum(_read(item, strings) for item in value)
    elif isinstance(value, dict):
        if value.get("type") in ("base64", "url", "file"):
            return _MEDIA_TOKENS if value["type"] == "base64" else _LOADED_MEDIA_TOKENS
        return sum(_read(item, strings) for key, item in value.items() if key not in _UNREAD_KEYS)
    return 0
