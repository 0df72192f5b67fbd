"""Which tool definitions a pass had: those sent, as changed by the messages that it could see."""

from collections import Counter

from store.context.blocks import DEFINES, REFERS, REMOVES, tool_key
from store.context.lenient import as_list, as_object, dig
from store.context.view.marks import MARKS, SEEN, SEEN_INFERRED, code, unknown
from store.context.view.outline import Outline
from store.context.view.record import InlineTool
from store.context.wire import Json

_DEFERRED = code("hidden", "derived", "deferred")
_LIKELY_DEFERRED = code("hidden", "inferred", "deferred")
# It is no longer offered. Whether its definition also leaves the prompt is not documented.
_REMOVED = code("hidden", "inferred", "tool_removal")


def mark_tools(
    settings: Json, outline: Outline, marks: bytearray
) -> tuple[bytes, tuple[InlineTool, ...]]:
    """A mark for each entry of `tools`, and the tools that messages define."""
    definitions = as_list(settings.get("tools"))
    # A summary or a thread may carry along references from messages that are not sent.
    is_whole = outline.summary < 0 and dig(settings, "thread", "type") != "continue"
    deferred = _DEFERRED if is_whole else _LIKELY_DEFERRED
    initial = bytes([_initial(as_object(tool), deferred) for tool in definitions])
    if not outline.tool_events:
        return initial, ()

    keys = [tool_key(tool) for tool in definitions]
    states = dict(zip(keys, initial, strict=True))
    defined: dict[str, tuple[int, int]] = {}
    definitions_in: Counter[int] = Counter()
    for position, event in outline.tool_events:
        action, key = event[0], event[1:]
        if action == DEFINES:
            defined[key] = position, definitions_in[position]
            definitions_in[position] += 1
        if action == REFERS:
            if key in states:
                states[key] = _after_reference(states[key], marks[position])
        elif key.startswith("mcp:") and not key.endswith("/"):
            # One tool of a set that is listed only as a whole.
            states[key.partition("/")[0] + "/"] = unknown("deferred")
        else:
            changed = _REMOVED if action == REMOVES else SEEN
            # A change from before a summary may have lapsed.
            holds = position >= outline.summary or (
                action != DEFINES and states.get(key) == changed
            )
            states[key] = changed if holds else unknown("compaction")
    inline = tuple(InlineTool(*place, states[key]) for key, place in defined.items())
    return bytes([_REMOVED if key in defined else states[key] for key in keys]), inline


def _initial(tool: Json, deferred: int) -> int:
    if tool.get("defer_loading"):
        return deferred
    if tool.get("default_config") or tool.get("configs"):
        return SEEN_INFERRED  # A toolset whose members may each be deferred or switched off.
    return SEEN


def _after_reference(tool: int, reference: int) -> int:
    """A deferred tool's mark. It is expanded at its reference, so it is seen only if that is."""
    before, mark = MARKS[tool], MARKS[reference]
    if tool == SEEN:
        return tool
    if mark.state != "seen" or before.cause in ("tool_removal", "compaction"):
        return tool if tool == SEEN_INFERRED else unknown("deferred")
    return SEEN if mark.certain else SEEN_INFERRED
