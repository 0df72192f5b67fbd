"""Who wrote a message, and how a reply ended. The role alone does not tell.

Tool results, Claude Code's reminders and OnRecord's own additions travel in the user's role.
"""

import re
from collections.abc import Sequence
from typing import Literal

from store.context import wire
from store.context.blocks import content_blocks
from store.context.lenient import as_text
from store.context.message import Message

Author = Literal["user", "assistant", "system", "tool", "client", "onrecord"]

_REMINDER = re.compile(
    r"(?s)\s*<system-reminder>(?:(?!</system-reminder>).)*+</system-reminder>\s*"
)

# The stop reasons of a reply that is not whole.
_ENDINGS = {
    "cancelled": "cancelled",
    "refusal": "refused",
    "max_tokens": "cut off at the token limit",
    "model_context_window_exceeded": "cut off by the context window",
    "server_timeout": "cut off by a timeout",
    "schema_enforcement_failed": "did not fit its schema",
}


def of_message(message: Message, origin: str) -> Author:
    """The author of a message. Reminders count only if it holds nothing else."""
    role, types = message.facts.role, [block.type for block in message.facts.blocks]
    if b"system-reminder" not in message.raw:
        return _author(role, origin, types)
    blocks = content_blocks(wire.decode(message.raw, dict))
    rest = [b["type"] for b in blocks if not _is_reminder(role, origin, as_text(b.get("text")))]
    return _author(role, origin, rest) if rest or not blocks else "client"


def of_block(role: str, origin: str, block_type: str, text: str) -> Author:
    is_reminder = block_type == "text" and _is_reminder(role, origin, text)
    return "client" if is_reminder else _author(role, origin, [block_type])


def _is_reminder(role: str, origin: str, text: str) -> bool:
    return role == "user" and origin in ("gateway", "import") and bool(_REMINDER.fullmatch(text))


def _author(role: str, origin: str, block_types: Sequence[str]) -> Author:
    are_results = bool(block_types) and all(each.endswith("tool_result") for each in block_types)
    if origin in ("note", "pin") or (origin == "closure" and are_results):
        return "onrecord"
    if are_results:
        return "tool"
    return "assistant" if role == "assistant" else "system" if role == "system" else "user"


def ending(stop_reason: str | None) -> str:
    """In words, why a reply is not whole. Empty if it is."""
    return _ENDINGS.get(stop_reason or "", "")
