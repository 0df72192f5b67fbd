"""A request in typed form. Fields that are not named here pass unchecked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from store.simulator.blocks import CALL_TYPES, TOOL_CHANGE_TYPES, Block, Json, as_blocks
from store.simulator.errors import ApiError
from store.simulator.models import Model

CLEAR_TOOLS = "clear_tool_uses_20250919"
CLEAR_THINKING = "clear_thinking_20251015"
COMPACT = "compact_20260112"
_ATTRIBUTION = "x-anthropic-billing-header:"  # The API strips this block of Claude Code's.
API_VERSION = "2026-10-21"

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]

_CALL_FIELDS: dict[str, type] = {"id": str, "name": str, "input": dict}
_REQUIRED_FIELDS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "tool_result": {"tool_use_id": str},
    "image": {"source": dict},
    "document": {"source": dict},
    **dict.fromkeys(CALL_TYPES, _CALL_FIELDS),
}
_OPTIONAL_FIELDS = {"cache_control": dict, "tool_use_id": str}
_SUMMARY_FIELDS = {"content": str, "signature": str, "tool_changes": list}


class Trigger(Struct):
    type: Literal["input_tokens", "tool_uses"]
    value: Positive


class Threshold(Struct):
    type: Literal["input_tokens"]
    value: Count


class Uses(Struct):
    type: Literal["tool_uses"]
    value: Count


class Turns(Struct):
    type: Literal["thinking_turns", "all"]
    value: Positive = 1


class ClearTools(Struct):
    trigger: Trigger = msgspec.field(default_factory=lambda: Trigger("input_tokens", 100_000))
    keep: Uses = msgspec.field(default_factory=lambda: Uses("tool_uses", 3))
    clear_at_least: Threshold | None = None
    exclude_tools: list[str] | None = None
    clear_tool_inputs: bool | list[str] | None = None


class ClearThinking(Struct):
    keep: Turns | Literal["all"] | None = None

    @property
    def keeps_all(self) -> bool:
        return self.keep == "all" or (isinstance(self.keep, Turns) and self.keep.type == "all")


class Compact(Struct):
    trigger: Threshold | None = None
    pause_after_compaction: bool = False
    instructions: str | None = None

    @property
    def threshold(self) -> int:
        return self.trigger.value if self.trigger else 150_000


class Summarize(Struct):
    type: Literal["summarize"]
    instructions: Annotated[str, Meta(max_length=16_384)] | None = None


class Binding(Struct):
    prefix_mismatch_behavior: Literal["error", "drop_block"] | None = None


class Thinking(Struct):
    type: str
    display: str | None = None
    block_binding: Binding | None = None


class Management(Struct):
    edits: list[Json] = []


class Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json] | None = None
    clear_at: Literal["never", "next_user_message"] | None = None
    output_config: Json | None = None


class Fallback(Struct):
    model: str


class Thread(Struct):
    type: Literal["create", "continue"]
    previous_message_id: str = ""


class Resumption(Struct):
    type: Literal["enabled", "disabled"]
    token: str | None = None


class _ChangedTool(Struct):
    definition: Json = {}


class _ToolChange(Struct):
    type: Literal["tool_addition", "tool_removal"]
    tool: _ChangedTool


class Fields(Struct):
    model: str
    messages: Annotated[list[Message], Meta(max_length=100_000)]
    max_tokens: Count | None = None
    stream: bool | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    tool_choice: Json | None = None
    thinking: Thinking | None = None
    context_management: Management | None = None
    compaction: Summarize | None = None
    cache_control: Json | None = None
    container: str | Json | None = None
    output_config: Json | None = None
    fallbacks: Literal["default"] | Annotated[list[Fallback], Meta(max_length=3)] | None = None
    thread: Thread | None = None
    resumption: Resumption | None = None


def typed(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ApiError(str(error)) from None


@dataclass
class Request:
    """A parsed request. Its first `held` messages came from a thread and have negative indices."""

    json: Json
    betas: frozenset[str]
    version: str
    counting: bool = False
    held: int = 0

    def __post_init__(self) -> None:
        self.fields = fields = typed(self.json, Fields)
        self.model = Model.named(fields.model)
        self.edits = fields.context_management.edits if fields.context_management else []
        self.clear_tools = self._edit(CLEAR_TOOLS, ClearTools)
        self.clear_thinking = self._edit(CLEAR_THINKING, ClearThinking)
        self.compact = self._edit(COMPACT, Compact)
        self.tools = [Block(_checked(tool, "tools", ""), "tool") for tool in fields.tools or []]
        self.system = [Block(_checked(b, "system"), "prompt") for b in as_blocks(fields.system)]
        self.blocks = [
            Block(_checked(data, f"messages.{at}.content.{index}"), message.role, at, index)
            for at, message in enumerate(fields.messages, -self.held)
            for index, data in enumerate(as_blocks(message.content))
        ]
        self.sent_messages = len(fields.messages) - self.held

    def strip_attribution(self) -> None:
        is_list = self.system and isinstance(self.fields.system, list)
        if is_list and self.system[0].text.startswith(_ATTRIBUTION):
            del self.system[0]

    def _edit(self, kind: str, shape: type[T]) -> T | None:
        return next((typed(edit, shape) for edit in self.edits if edit.get("type") == kind), None)

    def message_of(self, block: Block) -> Message:
        return self.fields.messages[block.message + self.held]

    @property
    def thinks(self) -> bool:
        thinking = self.fields.thinking
        return thinking.type != "disabled" if thinking else self.model.thinks_by_default

    @property
    def resumes(self) -> bool:
        return self.fields.resumption is not None and self.fields.resumption.type == "enabled"

    @property
    def forces_tool(self) -> bool:
        return (self.fields.tool_choice or {}).get("type") in ("any", "tool")

    @property
    def container_id(self) -> str | None:
        container = self.fields.container
        return typed(container.get("id") or "", str) if isinstance(container, dict) else container

    @cached_property
    def eager_tools(self) -> list[Block]:
        return [tool for tool in self.tools if not tool.data.get("defer_loading")]

    @cached_property
    def tools_by_name(self) -> dict[str, Block]:
        return {tool_name(tool.data): tool for tool in self.tools}


def tool_name(tool: Json) -> str:
    """A tool's name. A toolset has none, so it goes by its server or its type."""
    names = (tool.get(key) for key in ("name", "mcp_server_name", "server_name", "type"))
    return str(next(filter(None, names), ""))


def _checked(data: Json, path: str, default_type: str | None = None) -> Json:
    kind = data.get("type") or default_type
    if not isinstance(kind, str):
        raise ApiError(f"{path}.type: Field required")
    for name, shape in _REQUIRED_FIELDS.get(kind, {}).items():
        if not isinstance(data.get(name), shape):
            raise ApiError(f"{path}.{kind}.{name}: Field required, as a valid {shape.__name__}")
    optional = _OPTIONAL_FIELDS | _SUMMARY_FIELDS if kind == "compaction" else _OPTIONAL_FIELDS
    for name, shape in optional.items():
        if data.get(name) is not None and not isinstance(data[name], shape):
            raise ApiError(f"{path}.{kind}.{name}: Input should be a valid {shape.__name__}")
    if kind in TOOL_CHANGE_TYPES:
        typed(data, _ToolChange)
    elif kind == "compaction":
        typed(data.get("tool_changes") or [], list[_ToolChange])
    return data
