"""A conversation's settings (a Messages request without its messages) and OnRecord's options."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from store.context import credentials, wire
from store.context.blocks import content_blocks
from store.context.headers import FIRST_VERSION
from store.context.lenient import dig, objects
from store.context.models import Traits, traits
from store.context.platforms.endpoint import CLAUDE_API, Endpoint
from store.context.wire import Json

CLEAR_TOOL_USES = "clear_tool_uses_20250919"
CLEAR_THINKING = "clear_thinking_20251015"
COMPACT = "compact_20260112"
# In `system`, the text after this belongs to the conversation, and outlasts a token's settings.
_MOVED = {"type": "text", "text": "(From system messages in this conversation:)"}
_SERVER_TOOLS = ("web_search_", "web_fetch_", "code_execution_", "tool_search_", "advisor_")

Preserve = Annotated[
    list[Annotated[str, msgspec.Meta(min_length=1, max_length=300)]], msgspec.Meta(max_length=50)
]
ToolNames = Annotated[list[str], msgspec.Meta(max_length=1000)]
Turns = Annotated[int, msgspec.Meta(ge=0, le=1000)]


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """OnRecord's policy for a conversation. None of it is sent to the API as such."""

    auto_compact: bool = True
    auto_cache: bool = True
    keep_last_turns: Turns = 0
    note_after_summary: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None
    preserve: Preserve = []
    on_thinking_mismatch: Literal["drop", "error"] = "drop"
    memory: Literal["user", "conversation"] | None = None
    recall: bool = False
    show_tools: ToolNames | msgspec.UnsetType = msgspec.UNSET  # The user sees their activity.
    approve_tools: ToolNames | msgspec.UnsetType = msgspec.UNSET  # They wait for the user.
    pin_tools: ToolNames | msgspec.UnsetType = msgspec.UNSET  # Their results are pinned.
    title_model: Annotated[str, msgspec.Meta(min_length=1)] | msgspec.UnsetType = msgspec.UNSET


@dataclass(slots=True)
class Settings:
    """One version of the settings. Versions never change, so requests built from one are cached.

    `raw` and `values` never hold an MCP token: any that is given is masked, and moved to `tokens`.
    """

    raw: bytes
    options: Options = field(default_factory=Options)
    version: int = 0
    prefix: int = 0  # The version in which `system` or `tools` last changed.
    values: Json = field(init=False)
    markers: int = field(init=False)  # Cache markers that the caller placed.
    tokens: list[str] = field(init=False, repr=False)
    is_checked: bool = False  # Nothing in it is known to be refused.
    envelopes: dict[Any, Any] = field(default_factory=dict)
    endpoint: Endpoint = field(init=False, default=CLAUDE_API, repr=False, compare=False)
    known_as: str = field(init=False, compare=False)  # The model behind `model`, if that is known.

    def __post_init__(self) -> None:
        self.values = wire.decode_object(self.raw, "settings")
        self.raw, self.tokens = credentials.mask(self.raw)
        if self.tokens:
            self.values = wire.decode(self.raw, dict)
        places = [self.values, *objects(self.values.get("system")), *self.tools]
        self.markers = sum(bool(place.get("cache_control")) for place in places)
        self.known_as = self.model

    def bind(self, endpoint: Endpoint) -> None:
        """Have checks and requests follow this endpoint from now on."""
        if endpoint is self.endpoint and endpoint.is_first_party:
            return
        known_as = endpoint.known_as(self.model)
        if endpoint is not self.endpoint or known_as != self.known_as:
            self.endpoint, self.known_as = endpoint, known_as
            self.is_checked, self.envelopes = False, {}

    @property
    def traits(self) -> Traits:
        return traits(self.known_as)

    @property
    def model(self) -> str:
        return str(self.values.get("model", ""))

    @property
    def has_first_version(self) -> bool:
        return self.values.get("anthropic_version") == FIRST_VERSION

    @property
    def tools(self) -> list[Json]:
        return objects(self.values.get("tools"))

    @property
    def server_tools(self) -> set[str]:
        """The names of the declared tools that the API runs itself."""
        tools = (tool for tool in self.tools if str(tool.get("type")).startswith(_SERVER_TOOLS))
        return {str(tool.get("name")) for tool in tools}

    @property
    def edits(self) -> list[Json]:
        return objects(dig(self.values, "context_management", "edits"))

    def edit(self, kind: str) -> Json | None:
        return next((edit for edit in self.edits if edit.get("type") == kind), None)

    def is_same_as(self, other: "Settings", ignoring: tuple[str, ...] = ()) -> bool:
        ignored = dict.fromkeys(ignoring)
        ours, theirs = ((s.values | ignored, s.options, s.tokens) for s in (self, other))
        return ours == theirs

    def has_prefix_of(self, other: "Settings") -> bool:
        """Whether thinking written under `other` is still bound to the same prompt."""
        return (
            self.values.get("system") == other.values.get("system")
            and self.tools == other.tools
            and bool(self.options.memory) == bool(other.options.memory)
            and self.options.recall == other.options.recall
        )


def split_system(raw: bytes) -> tuple[list[Json], list[Json]]:
    """The system prompt of some settings, and the text that repairs have moved to its end."""
    system = wire.decode_object(raw, "settings").get("system")
    blocks = objects(content_blocks({"content": system or []}))
    place = blocks.index(_MOVED) if _MOVED in blocks else len(blocks)
    return blocks[:place], blocks[place + 1 :]


def with_moved_system(raw: bytes, moved: list[Json]) -> bytes:
    """The settings with these blocks as the text that repairs have moved."""
    if not moved:
        return raw
    return wire.encode(wire.fields(raw) | {"system": [*split_system(raw)[0], _MOVED, *moved]})


class Notice(msgspec.Struct):
    """Something that works, but is likely to surprise."""

    code: str
    message: str


def warnings(settings: Settings, previous: Settings | None = None) -> list[Notice]:
    found = []
    clearing = settings.edit(CLEAR_TOOL_USES)
    if clearing is not None and not clearing.get("clear_at_least"):
        message = (
            "Tool-result clearing has no `clear_at_least`. Each clearing breaks the prompt cache,"
            " so small ones can cost more than they save."
        )
        found.append(Notice("clearing_without_minimum", message))
    if dig(settings.edit(COMPACT), "instructions"):
        message = (
            "Compaction `instructions` replace the API's summarising prompt; they do not add to it."
            " To name what a summary must keep, use `options.preserve`."
        )
        found.append(Notice("instructions_replace_prompt", message))
    if previous and settings.edit(CLEAR_THINKING) is None:
        before, after = previous.traits.keeps_thinking, settings.traits.keeps_thinking
        if before != after:
            message = (
                f"{previous.model} {_THINKING_DEFAULT[before]}, but {settings.model}"
                f" {_THINKING_DEFAULT[after]}. Add a `{CLEAR_THINKING}` edit to choose."
            )
            found.append(Notice("thinking_default_changed", message))
    return found


_THINKING_DEFAULT = {
    True: "keeps earlier turns' thinking in view",
    False: "removes earlier turns' thinking",
    None: "has no known default for earlier turns' thinking",
}
