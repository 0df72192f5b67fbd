"""Whose turn it is and which tool calls are open, after a sequence of messages."""

from dataclasses import dataclass, field, replace
from itertools import islice

from store.context.blocks import (
    CALLS,
    EMPTY,
    FROM_CODE,
    HAS_CITATIONS,
    RUNNING,
    SERVER_CALLS,
    SIGNED,
    Block,
    Facts,
    is_effort_only,
)

_CALLS_NAMED = 20


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that the API is sure to refuse."""

    code: str
    field: str
    reason: str

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}"

    def within(self, where: str) -> "Problem":
        return replace(self, field=f"{where}.{self.field}")


@dataclass(slots=True)
class TurnState:
    role: str = ""
    pending: dict[str, int] = field(default_factory=dict)  # The caller's to answer: id -> message.
    running: set[str] = field(default_factory=set)  # Async calls that may get more results.
    open_calls: set[str] = field(default_factory=set)  # The server's to answer.
    from_code: set[str] = field(default_factory=set)  # Made by the code of an open call.
    abandoned: set[str] = field(default_factory=set)  # Open when the user moved on.
    used_ids: set[str] = field(default_factory=set)
    after_server_result: bool = False

    def copy(self) -> "TurnState":
        return TurnState(
            self.role,
            self.pending.copy(),
            self.running.copy(),
            self.open_calls.copy(),
            self.from_code.copy(),
            self.abandoned.copy(),
            self.used_ids.copy(),
            self.after_server_result,
        )

    @property
    def takes_system_message(self) -> bool:
        return self.role in ("user", "system") or self.after_server_result

    @property
    def is_settled(self) -> bool:
        """Whether the history could be cut here without parting a call from its result."""
        return not self.pending and not self.open_calls

    def take(self, number: int, facts: Facts) -> Problem | None:
        """Move past one message, and give the first thing in it that the API would refuse."""
        if is_effort_only(facts):
            return None
        problem = self._check_place(facts)
        for block in facts.blocks:
            found = self._take_block(number, facts.role, block)
            problem = problem or found
        self.role = facts.role
        self.after_server_result = bool(facts.blocks) and _is_server_result(facts.blocks[-1])
        return problem

    def unanswered(self, where: str) -> Problem:
        calls = ", ".join(islice(self.pending, _CALLS_NAMED))
        if len(self.pending) > _CALLS_NAMED:
            calls += f" and {len(self.pending) - _CALLS_NAMED:,} more"
        return Problem(
            "tool_calls_pending",
            where,
            f"tool calls {calls} have no result yet. Send their tool_result"
            " blocks first, or set `close_tool_calls` to close them with an error result.",
        )

    def _check_place(self, facts: Facts) -> Problem | None:
        continues_reply = facts.role == self.role == "assistant"
        if self.pending and facts.role != "user" and not continues_reply:
            return self.unanswered("role")
        if facts.role == "system" and not self.takes_system_message:
            reason = "a system message must follow a user message. Use `settings.system` instead."
            return Problem("misplaced_system_message", "role", reason)
        if facts.role == "user" and not facts.blocks:
            return Problem("empty_content", "content", "must not be empty.")
        return None

    def _take_block(self, number: int, role: str, block: Block) -> Problem | None:
        if block.type == "tool_result":
            return self._take_result(role, block)
        if role == "assistant":
            return self._take_reply_block(number, block)
        if role == "user":
            self.abandoned |= self.open_calls | self.from_code
            self.open_calls.clear()
            self.from_code.clear()
        if self.pending:
            return self.unanswered(f"content.{block.index}")
        if block.flags & SIGNED and not self.role and not block.index:
            return None  # A signed summary may open the first message, whatever its role.
        if block.type in ("tool_use", "compaction", "thinking", "redacted_thinking"):
            return _at(block, "misplaced_block", f"only the assistant can send `{block.type}`.")
        if block.flags & EMPTY:
            return _at(block, "empty_content", "text must not be blank.")
        return None

    def _take_result(self, role: str, block: Block) -> Problem | None:
        call = block.tool_use_id
        if role != "user":
            return _at(block, "misplaced_block", "a tool_result belongs in a user message.")
        if self.pending.pop(call, None) is None and call not in self.running:
            reason = f"no tool call with the tool_use_id {call!r} is waiting for a result."
            return _at(block, "unexpected_tool_result", reason)
        if block.flags & RUNNING:
            self.running.add(call)
        else:
            self.running.discard(call)
        return None

    def _take_reply_block(self, number: int, block: Block) -> Problem | None:
        call = block.tool_use_id
        if block.type in CALLS and (not call or call in self.used_ids):
            return _at(block, "duplicate_tool_use", "a tool call needs an `id` of its own.")
        if block.type == "tool_use":
            self.used_ids.add(call)
            self.pending[call] = number
        elif block.type in SERVER_CALLS:
            self.open_calls.add(call)
        elif call:
            self.open_calls.discard(call)
            if not self.open_calls:
                self.from_code.clear()
        if block.flags & FROM_CODE and self.open_calls:
            self.from_code.add(call)
        return None


def in_current_version(facts: Facts) -> Problem | None:
    """The first thing in a message that API version 2023-06-01 takes and later ones refuse."""
    for block in facts.blocks:
        if facts.role == "assistant":
            if block.type == "document":
                return _at(block, "misplaced_block", "a document belongs in a user message.")
        elif block.flags & HAS_CITATIONS:
            return _at(block, "misplaced_block", "only the assistant's text can have `citations`.")
    return None


def _is_server_result(block: Block) -> bool:
    return block.type.endswith("_tool_result")


def _at(block: Block, code: str, reason: str) -> Problem:
    return Problem(code, f"content.{block.index}", reason)
