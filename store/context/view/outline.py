"""An index over the messages of a request, so that the rules visit only the blocks they concern.

A position counts blocks across all the messages, as sent. An outline never changes once returned.
"""

from collections.abc import Sequence

import msgspec

from store.context import blocks, media
from store.context.blocks import CALLS, Block, Facts
from store.context.view.marks import code, unknown

# Bits of Result.doubts: the reasons why tool-result clearing might pass over a result.
SHORT = 1 << 0
SERVER = 1 << 1
MCP = 1 << 2  # The name under which an edit knows an MCP tool is not documented either.
ERROR = 1 << 3
CODE = 1 << 4
UNUSUAL = 1 << 5  # Holds tool references, or answers no call in the request.
REPEATED = 1 << 6  # One of several results of an async call.
SUMMARISED = 1 << 7  # Lies before a summary. Set by the rule, as the summary moves.
VERY_SHORT = 1 << 8

# The recorded runs fit a cut-off near 55 characters. It may be one in tokens, so only a result well
# above it is beyond doubt.
LIKELY_LONG = 55
_SURELY_LONG = 100
# An image is billed by its pixels, not by its bytes. This many characters cost about as much.
_MEDIA_SIZE = 5_000

OPAQUE = (blocks.HAS_MEDIA, blocks.HAS_REMOTE, blocks.HAS_ENCRYPTED)
_ANY_OPAQUE = sum(OPAQUE)
_BOUND = blocks.THINKING | {"connector_text"}
_PLAIN = blocks.TOOL_CHANGES | {
    "text",
    "image",
    "document",
    "search_result",
    "container_upload",
    "mcp_tool_listing",
}
_RESULTS = {"tool_result": 0, "mcp_tool_result": MCP} | {
    f"{tool}_tool_result": SERVER
    for tool in (
        "web_search",
        "web_fetch",
        "code_execution",
        "bash_code_execution",
        "text_editor_code_execution",
        "tool_search",
        "advisor",
    )
}


class Result(msgspec.Struct, frozen=True, gc=False):
    position: int
    call: int  # The call's position, or the result's own if the call was not sent.
    group: int  # Shared by the results that follow one assistant turn.
    name: str
    size: int  # About how many characters it takes up in the prompt.
    input_size: int
    doubts: int


class Outline:
    """Where the blocks of each kind are. Fields are numbers or flat, so a copy can be shallow."""

    def __init__(self) -> None:
        self.size = 0
        self.starts: list[int] = []  # Each message's first position.
        self.fixed: dict[int, int] = {}  # Marks that no setting or report can change.
        self.summary = -1  # The last one.
        self.summary_is_signed = False
        self.system: list[int] = []
        self.handed_over: list[int] = []  # What a fallback model does not get from the one before.
        self.tool_events: list[tuple[int, str]] = []
        self.last_opaque: dict[int, int] = {}  # By flag.
        self.has_cache_marker = False
        self.media_bytes = self.media_tokens = 0  # Of the messages that came with their bytes.

        self.results: list[Result] = []
        self.in_call_order = True
        self.has_late_results = False  # Another assistant turn came between one and its call.

        self.bound: list[int] = []  # Thinking of any kind: what a binding check can drop.
        self.redacted: list[int] = []
        self.connectors: list[int] = []
        self.last_assistant = -1  # Where the last run of assistant messages starts.
        # Whether a user message of results and other content opens a turn is not documented, nor
        # whether redacted thinking makes a thinking turn. Each reading has its own index.
        self.turn_start = 0
        self.mixed_turn_start = 0
        self.turns: list[int] = []  # The first thinking block of each turn that has one.
        self.mixed_turns: list[int] = []
        self.plain_turns: list[int] = []
        self.mixed_plain_turns: list[int] = []

        self._calls: dict[str, tuple[int, Block]] = {}
        self._running: set[str] = set()
        self._expiring: list[int] = []
        self._last_fallback = 0
        self._ends_with_assistant = False

    def __len__(self) -> int:
        """The number of messages."""
        return len(self.starts)

    def extended(self, facts: Sequence[Facts], raws: Sequence[bytes] = ()) -> "Outline":
        """A new outline with these messages added at the end."""
        longer = Outline.__new__(Outline)
        longer.__dict__ = {
            name: value if isinstance(value, int) else value.copy()
            for name, value in self.__dict__.items()
        }
        for message in facts:
            longer._add_message(message)
        for size, tokens in map(media.measure, raws, facts):
            longer.media_bytes += size
            longer.media_tokens += tokens
        return longer

    def position(self, message: int, block: int) -> int | None:
        """Where `messages.{message}.content.{block}` is, if the request has it."""
        if message >= len(self.starts):
            return None
        end = self.starts[message + 1] if message + 1 < len(self.starts) else self.size
        position = self.starts[message] + block
        return position if position < end else None

    def _add_message(self, message: Facts) -> None:
        start = self.size
        self.starts.append(start)
        self.size += len(message.blocks)
        if message.role == "user":
            self._open_user_message(message, start)
        elif message.role == "assistant":
            if not self._ends_with_assistant:
                self.last_assistant = start
        else:
            self.system += range(start, self.size)
            if message.expires:
                self._expiring += range(start, self.size)
        self._ends_with_assistant = message.role == "assistant"
        for position, block in enumerate(message.blocks, start):
            if block.type != "text" or block.flags:
                self._add_block(position, block, message)

    def _open_user_message(self, message: Facts, start: int) -> None:
        while self._expiring:
            self.fixed[self._expiring.pop()] = code("hidden", "derived", "expired")
        kinds = {block.type for block in message.blocks}
        if kinds != {"tool_result"}:
            self.mixed_turn_start = start
            if kinds and "tool_result" not in kinds:
                self.turn_start = start

    def _add_block(self, position: int, block: Block, message: Facts) -> None:
        kind = block.type
        self.has_cache_marker |= bool(block.flags & blocks.CACHE_MARKER)
        if kind in CALLS:
            self._calls[block.tool_use_id] = (position, block)
            if block.flags & blocks.FROM_CODE:
                # The documentation says that the result bypasses the model, less of the call.
                self.fixed[position] = code("hidden", "inferred", "called_from_code")
        elif kind in _RESULTS:
            self._add_result(position, block)
        elif kind in _BOUND:
            self._add_thinking(position, kind)
        elif blocks.is_summary(block):
            self.summary = position
            self.summary_is_signed = bool(block.flags & blocks.SIGNED)
        elif kind == "compaction":
            self.fixed[position] = code("hidden", "derived", "empty_compaction")
            return
        elif kind == "fallback":
            self._add_fallback(position, message)
        elif kind not in _PLAIN:
            if block.tool_use_id:
                self._add_result(position, block)
            self.fixed[position] = unknown("unknown_block")
        if block.flags & blocks.UNKNOWN_VALUE:
            self.fixed[position] = unknown("unknown_block")
        if block.flags & _ANY_OPAQUE:
            self.last_opaque.update((flag, position) for flag in OPAQUE if block.flags & flag)
        if block.tools:
            self.tool_events += [(position, event) for event in block.tools]

    def _add_result(self, position: int, block: Block) -> None:
        call_position, call = self._calls.get(block.tool_use_id, (position, block))
        doubts = _RESULTS.get(block.type, SERVER)
        size = block.size
        if size < _SURELY_LONG:
            doubts |= SHORT | VERY_SHORT * (size < LIKELY_LONG)
        if block.tools or call is block:
            doubts |= UNUSUAL
        if call is block and block.type == "tool_result":
            # Only the call tells whether its result goes to the model or to code.
            self.fixed[position] = unknown("missing_call")
        if flags := block.flags | call.flags:
            if flags & blocks.RUNNING:
                self._running.add(block.tool_use_id)
            if flags & blocks.IS_ERROR:
                doubts |= ERROR
            if flags & blocks.HAS_MEDIA:
                size = min(size, _MEDIA_SIZE)
            if flags & blocks.FROM_CODE:
                doubts |= CODE
                size = 0
                self.fixed[position] = code("hidden", "derived", "called_from_code")
            if flags & blocks.UNKNOWN_VALUE:
                self.fixed[position] = unknown("unknown_block")
        if block.tool_use_id in self._running:
            doubts |= REPEATED
        if self.results and call_position < self.results[-1].call:
            self.in_call_order = False
        group = self.last_assistant
        self.has_late_results |= call_position < group
        result = Result(position, call_position, group, call.name, size, call.size, doubts)
        self.results.append(result)

    def _add_thinking(self, position: int, kind: str) -> None:
        self.bound.append(position)
        if kind == "connector_text":
            self.connectors.append(position)
            return
        indexes = [(self.turns, self.turn_start), (self.mixed_turns, self.mixed_turn_start)]
        if kind == "thinking":
            indexes.append((self.plain_turns, self.turn_start))
            indexes.append((self.mixed_plain_turns, self.mixed_turn_start))
        else:
            self.redacted.append(position)
        for turns, start in indexes:
            if not turns or turns[-1] < start:
                turns.append(position)

    def _add_fallback(self, position: int, message: Facts) -> None:
        self.fixed[position] = code("hidden", "derived", "fallback")
        start = self.starts[-1]
        first, self._last_fallback = max(start, self._last_fallback), position
        before = message.blocks[first - start : position - start]
        answered = {block.tool_use_id for block in before if block.type not in CALLS}
        for earlier, block in enumerate(before, first):
            if block.type in _BOUND or (block.type in CALLS and block.tool_use_id not in answered):
                # Callers are told not to resend these; what the API does if they do is not stated.
                self.fixed[earlier] = unknown("fallback")
                self.handed_over.append(earlier)
