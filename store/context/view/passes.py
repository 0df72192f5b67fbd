"""Where in a reply a model stopped to read its context again.

The API does not list passes. They show in the reply: a summary, a fallback marker or a server
tool's result ends one, and the next block that a model wrote belongs to another.
"""

import msgspec

from store.context import blocks
from store.context.blocks import Block
from store.context.lenient import as_list, as_object, as_text, dig
from store.context.view.edits import read_edits
from store.context.wire import Json

# With these the response can end on a result or a summary that no model has read yet.
_STOPS_BEFORE_READING = ("compaction", "pause_turn", "tool_use", "refusal", "server_timeout")


class PassStart(msgspec.Struct):
    kind: str
    model: str
    written: int  # How many blocks of the reply there were when it began.
    superseded: bool = False  # Another model took over later, and the reports are that model's.


def count_breaks(reply: tuple[Block, ...]) -> int:
    """How many of a reply's blocks can end a pass."""
    return sum(
        block.type in ("compaction", "fallback") or block.type.endswith("_tool_result")
        for block in reply
        if not block.flags & blocks.FROM_CODE
    )


def reply_blocks(response: Json) -> tuple[Block, ...]:
    return tuple(
        blocks.note_block(index, block)
        if as_text(as_object(block).get("type"))
        else Block(index, "", 0)
        for index, block in enumerate(as_list(response.get("content")))
    )


def iteration_kinds(response: Json) -> list[str]:
    iterations = as_list(as_object(response.get("usage")).get("iterations"))
    return [as_text(as_object(iteration).get("type")) for iteration in iterations]


def find_passes(
    settings: Json, response: Json, reply: tuple[Block, ...], ended: bool
) -> list[PassStart]:
    # Some recent turns go straight to a fallback model, so the response's word comes first.
    model = as_text(response.get("model")) or as_text(settings.get("model"))
    if settings.get("compaction") is not None:
        return [PassStart("compaction", model, 0)]
    markers = [response["content"][block.index] for block in reply if block.type == "fallback"]
    if markers:
        model = as_text(dig(markers[0], "from", "model"))
    starts: list[PassStart] = []
    due = True
    for block in reply:
        if block.type == "compaction":
            starts.append(PassStart("compaction", model, block.index))
            due = True
        elif block.type == "fallback":
            if due:
                starts.append(PassStart("message", model, block.index))
            starts[-1].kind = "declined"
            for start in starts:
                start.superseded = True
            model, due = as_text(dig(markers.pop(0), "to", "model")), True
        elif block.flags & blocks.FROM_CODE or block.type == "mcp_tool_listing":
            continue
        elif block.type.endswith("_tool_result"):
            due = True
        elif due:
            starts.append(PassStart("message", model, block.index))
            due = False
    if due and _read_without_writing(response, reply, ended):
        # A stream cut before its first block does not show whether a summary was being written.
        kind = "message" if ended or read_edits(settings).compact is None else "unknown"
        starts.append(PassStart(kind, model, len(reply)))
    return starts


def _read_without_writing(response: Json, reply: tuple[Block, ...], ended: bool) -> bool:
    if not reply or reply[-1].type == "fallback":
        return True
    if reply[-1].flags & blocks.FROM_CODE:
        return False  # Paused code went on to its next call without the model.
    if reply[-1].type == "compaction" and set(iteration_kinds(response)) == {"compaction"}:
        return False  # Whatever the reason for stopping, nothing else was billed.
    return ended and response.get("stop_reason") not in _STOPS_BEFORE_READING
