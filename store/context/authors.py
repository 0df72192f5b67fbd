"""Who wrote a message, and how a reply ended. The role alone does not tell.

Tool results and OnRecord's own additions travel in the user's role.
"""

from collections.abc import Sequence
from typing import Literal

Author = Literal["user", "assistant", "system", "tool", "onrecord"]

# The stop reasons of a reply that is not whole.
_ENDINGS = {
    "cancelled": "cancelled",
    "refusal": "refused",
    "max_tokens": "cut off at the token limit",
    "model_context_window_exceeded": "cut off by the context window",
    "server_timeout": "cut off by a timeout",
    "schema_enforcement_failed": "did not fit its schema",
}


def author(role: str, origin: str, block_types: Sequence[str]) -> Author:
    """The author of a message with these blocks, or of one of its blocks."""
    are_results = bool(block_types) and all(each.endswith("tool_result") for each in block_types)
    if origin == "note" or (origin == "closure" and are_results):
        return "onrecord"
    if are_results:
        return "tool"
    return "assistant" if role == "assistant" else "system" if role == "system" else "user"


def ending(stop_reason: str | None) -> str:
    """In words, why a reply is not whole. Empty if it is."""
    return _ENDINGS.get(stop_reason or "", "")
