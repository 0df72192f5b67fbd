"""What the model is told about the tools that the worker runs itself."""

from store.context.settings import Options
from store.context.wire import Json

MEMORY = "memory"
RECALL = "recall"

_MEMORY_TOOL: Json = {"type": "memory_20250818", "name": MEMORY}
_RECALL_TOOL: Json = {
    "name": RECALL,
    "description": (
        "Search or re-read earlier parts of this conversation that were cleared or summarised and"
        " that you can no longer see. Give `query`, a few words, to search. Give `message_id` or"
        " `tool_use_id` to read. A long answer names the `offset` at which it goes on."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "message_id": {"type": "string"},
            "tool_use_id": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0},
        },
    },
}
_SAVE_FINDINGS = (
    "Old tool results and earlier messages may be cleared or summarised while you work. Save each"
    " finding that you will need later to your memory directory as soon as you have it."
)


def definitions(options: Options) -> list[Json]:
    return [_MEMORY_TOOL] * bool(options.memory) + [_RECALL_TOOL] * options.recall


def names(options: Options) -> list[str]:
    return [tool["name"] for tool in definitions(options)]


def instruction(options: Options) -> str | None:
    return _SAVE_FINDINGS if options.memory else None
