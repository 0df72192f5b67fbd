"""The few facts of a message that the rules need, noted once so history is never parsed again."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from store.context import wire
from store.context.lenient import as_list, as_object, as_text, objects
from store.context.wire import Json
from store.errors import InvalidInput

ROLES = ("user", "assistant", "system")
THINKING = frozenset({"thinking", "redacted_thinking"})
SERVER_CALLS = frozenset({"server_tool_use", "mcp_tool_use"})
CALLS = SERVER_CALLS | {"tool_use"}
TOOL_CHANGES = frozenset({"tool_addition", "tool_removal"})
NESTED_FIELDS = ("content", "source", "tool_references")  # Where a block holds others.
# Added by SDK helpers to the messages they return; the API refuses them.
HELPER_FIELDS = ("parsed", "parsed_output")
# One copy of each usual name, so that a walk over a long history touches less memory.
_SHARED = {name: name for name in (*ROLES, *THINKING, *CALLS, "text", "tool_result")}

# Bits of Block.flags.
CACHE_MARKER = 1 << 0
EMPTY = 1 << 1  # Blank text, or a compaction block without a summary.
SIGNED = 1 << 2  # A compaction block made on demand.
FROM_CODE = 1 << 3  # A call made by the model's code, not by the model.
IS_ERROR = 1 << 4
RUNNING = 1 << 5  # An interim result of an async tool.
HAS_HELPER_FIELDS = 1 << 6
HAS_CITATIONS = 1 << 7
HAS_MEDIA = 1 << 8  # Is or holds an image or a PDF, which the API converts.
HAS_REMOTE = 1 << 9  # Is or holds a URL or file id whose bytes the API loads.
HAS_ENCRYPTED = 1 << 10  # Holds content that only the API can read.
UNKNOWN_VALUE = 1 << 11  # Its caller, or its message's clear_at, is not a documented one.

# The first character of each entry of Block.tools. A tool's key follows it.
ADDS, REMOVES, DEFINES, REFERS = "+", "-", "=", ">"


class Block(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    index: int  # In the stored message, even when blocks before it are left out of a request.
    type: str
    size: int  # Characters of a text, summary or result; bytes of JSON for anything else.
    flags: int = 0
    tool_use_id: str = ""  # A call's own id, or the id of the call that a result answers.
    name: str = ""  # A call's tool.
    tools: tuple[str, ...] = ()  # What the block does to the tools on offer, in order.
    markers: int = 0  # Cache markers, on the block and within it.


class Facts(msgspec.Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    role: str
    blocks: tuple[Block, ...]
    expires: bool = False  # A system message with clear_at "next_user_message".


def content_blocks(message: Json) -> list[Json]:
    """A message's content as blocks, whichever form it came in."""
    content = message.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def nested_parts(value: object) -> Iterator[Json]:
    """Each block in some content, and each block or source within one."""
    for part in objects(value if isinstance(value, list) else [value]):
        yield part
        for name in NESTED_FIELDS:
            yield from nested_parts(part.get(name))


def is_summary(block: Block) -> bool:
    return block.type == "compaction" and not block.flags & EMPTY


def is_effort_only(facts: Facts) -> bool:
    """A system message without content. It shows the model nothing, and takes no turn."""
    return facts.role == "system" and not facts.blocks


def tool_key(tool: Any) -> str:
    """What a tool definition and each reference to it have in common."""
    if not isinstance(tool, dict):
        return ""
    if server := as_text(tool.get("mcp_server_name") or tool.get("server_name")):
        return f"mcp:{server}/{as_text(tool.get('name'))}"
    return as_text(tool.get("name") or tool.get("type"))


def inline_definitions(block: Json) -> list[Json]:
    """The tools that a tool_addition, or a summary's tool_changes, defines by value."""
    tools = (change["tool"] for change in _tool_changes(block))
    return [tool["definition"] for tool in tools if isinstance(tool.get("definition"), dict)]


def read_facts(raw: bytes, where: str = "message") -> Facts:
    """Note the facts of one message, or raise InvalidInput if it lacks a message's shape."""
    message = wire.decode_object(raw, where)
    role = message.get("role")
    if role not in ROLES:
        raise InvalidInput(f"{where}.role: must be one of {', '.join(ROLES)}.")
    # A system message may hold only output_config.
    if not isinstance(message.get("content", [] if role == "system" else None), str | list):
        raise InvalidInput(f"{where}.content: must be a string or a list of blocks.")
    blocks = []
    for index, block in enumerate(content_blocks(message)):
        if not isinstance(block, dict) or not isinstance(block.get("type"), str):
            raise InvalidInput(f"{where}.content.{index}: must be an object with a string `type`.")
        noted = note_block(index, block)
        if noted.flags & CACHE_MARKER:
            noted = replace(noted, markers=max(1, wire.encode(block).count(b'"cache_control":{')))
        blocks.append(noted)
    if message.get("clear_at") not in (None, "never", "next_user_message"):
        blocks = [replace(block, flags=block.flags | UNKNOWN_VALUE) for block in blocks]
    return Facts(_SHARED[role], tuple(blocks), message.get("clear_at") == "next_user_message")


def note_block(index: int, block: Json) -> Block:
    """The facts of one block, which must have a string `type`."""
    kind: str = _SHARED.get(block["type"]) or block["type"]
    flags = CACHE_MARKER if block.get("cache_control") else 0
    if kind == "text":
        text = as_text(block.get("text"))
        flags |= EMPTY * (not text or text.isspace())
        flags |= HAS_CITATIONS * bool(block.get("citations"))
        flags |= HAS_HELPER_FIELDS * any(field in block for field in HELPER_FIELDS)
        return Block(index, kind, len(text), flags)
    if kind == "compaction":
        summary = as_text(block.get("content"))
        flags |= EMPTY * (not summary) | SIGNED * bool(block.get("signature"))
        return Block(index, kind, len(summary), flags, tools=_note_changes(block))
    caller = block.get("caller")
    if isinstance(caller, dict) and caller.get("type") != "direct":
        is_code = as_text(caller.get("type")).startswith("code_execution_")
        flags |= FROM_CODE if is_code else FROM_CODE | UNKNOWN_VALUE
    if "tool_use_id" in block:
        flags |= IS_ERROR * (block.get("is_error") is True)
        flags |= RUNNING * (block.get("status") == "running")
        content = block.get("content")
        inner, references = _look_inside(content)
        call = as_text(block["tool_use_id"])
        return Block(index, kind, _size(content), flags | inner, call, tools=references)
    if kind in CALLS:
        size = len(wire.encode(block.get("input")))
        return Block(index, kind, size, flags, as_text(block.get("id")), as_text(block.get("name")))
    flags |= _look_inside(block)[0]
    return Block(index, kind, len(wire.encode(block)), flags, tools=_note_changes(block))


def _tool_changes(block: Json) -> list[Json]:
    changes = [block] if block.get("type") in TOOL_CHANGES else block.get("tool_changes")
    return [each for each in as_list(changes) if isinstance(as_object(each).get("tool"), dict)]


def _note_changes(block: Json) -> tuple[str, ...]:
    noted = []
    for change in _tool_changes(block):
        tool = change["tool"]
        if change.get("type") == "tool_removal":
            noted.append(REMOVES + tool_key(tool))
        elif isinstance(tool.get("definition"), dict):
            noted.append(DEFINES + tool_key(tool["definition"]))
        else:
            noted.append(ADDS + tool_key(tool))
    return tuple(noted)


def _look_inside(content: Any) -> tuple[int, tuple[str, ...]]:
    """The flags for what is nested in some content, and the tools it refers to."""
    flags, references, parts = 0, [], [content]
    for part in parts:
        if isinstance(part, list):
            parts += part
        elif isinstance(part, dict):
            kind = part.get("type")
            if kind == "tool_reference":
                references.append(REFERS + as_text(part.get("tool_name")))
            flags |= CACHE_MARKER * bool(part.get("cache_control"))
            flags |= HAS_MEDIA * (kind in ("image", "base64"))
            flags |= HAS_REMOTE * (kind in ("url", "file", "container_upload"))
            flags |= HAS_ENCRYPTED * ("encrypted_content" in part or "encrypted_stdout" in part)
            parts += [part[key] for key in NESTED_FIELDS if key in part]
    return flags, tuple(references)


def _size(content: Any) -> int:
    if isinstance(content, list):
        return sum(map(_size, content))
    if isinstance(content, dict):
        is_text = content.get("type") == "text"
        return _size(content.get("text")) if is_text else len(wire.encode(content))
    return len(as_text(content))
