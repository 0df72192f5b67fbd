"""Context edits that take effect within a short test."""

BINDING = "thinking-binding-controls-2026-08-01"
COMPACTING = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}


def clearing(after, keep):
    """Clears all but `keep` results, once there are more than `after` tool calls."""
    return {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "tool_uses", "value": after},
        "keep": {"type": "tool_uses", "value": keep},
    }


def edits(*each):
    """The settings that ask for these edits."""
    return {"context_management": {"edits": list(each)}}
