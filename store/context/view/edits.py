"""What a request asked the API to edit, and what the response reported.

Neither has been validated. Whatever is not understood is noted as such, never given a default.
"""

import re
from typing import Any

import msgspec

from store.context.lenient import as_list, as_object, as_text
from store.context.settings import CLEAR_THINKING, CLEAR_TOOL_USES, COMPACT
from store.context.wire import Json

KEEP_ALL = 1 << 62
_DEFAULT_KEEP = 3
_TOOL_EDIT_FIELDS = frozenset(
    {"type", "trigger", "keep", "clear_at_least", "exclude_tools", "clear_tool_inputs"}
)
_COUNT_FIELDS = {CLEAR_TOOL_USES: "cleared_tool_uses", CLEAR_THINKING: "cleared_thinking_turns"}
_PATH = re.compile(r"messages\.(\d{1,9})\.content\.(\d{1,9})")


class ToolEdit(msgspec.Struct, frozen=True):
    keep: int = 0
    excluded: frozenset[str] = frozenset()
    inputs: bool | frozenset[str] = True  # Whose calls lose their arguments too.
    understood: bool = False


class ThinkingEdit(msgspec.Struct, frozen=True):
    keep: int | None = None
    understood: bool = False


class Edits(msgspec.Struct):
    tools: ToolEdit | None = None
    thinking: ThinkingEdit | None = None
    compact: Json | None = None
    unknown: bool = False


class ClearedCount(msgspec.Struct, frozen=True):
    """What one kind of edit removed, by the API's account."""

    count: int = 0  # Of several entries, the largest.
    tokens: int = 0
    entries: int = 0
    sums: tuple[int, int] = (0, 0)  # Of every entry's count, and of their tokens.

    def summed(self) -> "ClearedCount":
        return ClearedCount(*self.sums, self.entries, self.sums)


class Transformation(msgspec.Struct, frozen=True):
    type: str
    reason: str
    path: tuple[int, int] | None


class EditReport(msgspec.Struct):
    """The edits that a response reports. None stands for a missing or unreadable report."""

    tools: ClearedCount | None = None
    thinking: ClearedCount | None = None
    unknown_edit: bool | None = None
    transformations: list[Transformation] | None = None


def read_edits(settings: Json) -> Edits:
    edits = Edits()
    management = settings.get("context_management")
    if management is None:
        return edits
    if not isinstance(management, dict):
        return Edits(unknown=True)
    entries = management.get("edits") or []
    edits.unknown = not isinstance(entries, list) or not management.keys() <= {"edits"}
    for entry in as_list(entries):
        kind = as_object(entry).get("type")
        # How two edits of one kind combine is not documented.
        if kind == CLEAR_TOOL_USES:
            edits.tools = ToolEdit() if edits.tools else _read_tool_edit(entry)
        elif kind == CLEAR_THINKING:
            edits.thinking = ThinkingEdit() if edits.thinking else _read_thinking_edit(entry)
        elif kind == COMPACT:
            edits.compact = entry
        else:
            edits.unknown = True
    return edits


def read_report(response: Json, ended: bool) -> EditReport:
    """Read a response's edits. `ended` says that it got as far as `applied_edits`."""
    report = EditReport()
    applied = as_object(response.get("context_management")).get("applied_edits")
    if ended and isinstance(applied, list):
        entries = [as_object(entry) for entry in applied]
        report.tools = _tally(entries, CLEAR_TOOL_USES)
        report.thinking = _tally(entries, CLEAR_THINKING)
        known = (CLEAR_TOOL_USES, CLEAR_THINKING, COMPACT)
        report.unknown_edit = any(entry.get("type") not in known for entry in entries)
    transformations = response.get("input_transformations")
    if isinstance(transformations, list):
        report.transformations = [_read_transformation(as_object(t)) for t in transformations]
    return report


def _read_tool_edit(entry: Json) -> ToolEdit:
    keep = _DEFAULT_KEEP if entry.get("keep") is None else _amount(entry["keep"], "tool_uses")
    excluded = _names(entry.get("exclude_tools"))
    given = entry.get("clear_tool_inputs")
    inputs = given if isinstance(given, bool) else _names(given)
    if keep is None or excluded is None or inputs is None or not entry.keys() <= _TOOL_EDIT_FIELDS:
        return ToolEdit()
    return ToolEdit(keep, excluded, inputs, understood=True)


def _read_thinking_edit(entry: Json) -> ThinkingEdit:
    keep = entry.get("keep")
    if not entry.keys() <= {"type", "keep"}:
        return ThinkingEdit()
    if keep is None:
        return ThinkingEdit(None, understood=True)
    turns = KEEP_ALL if keep in ("all", {"type": "all"}) else _amount(keep, "thinking_turns")
    return ThinkingEdit(turns, understood=True) if turns else ThinkingEdit()


def _tally(entries: list[Json], kind: str) -> ClearedCount | None:
    tallies = []
    for entry in entries:
        if entry.get("type") == kind:
            count = _whole(entry.get(_COUNT_FIELDS[kind]))
            tokens = _whole(entry.get("cleared_input_tokens")) or 0
            if count is None or (tokens and not count):
                return None
            tallies.append((count, tokens))
    sums = (sum(each[0] for each in tallies), sum(each[1] for each in tallies))
    return ClearedCount(*max(tallies), len(tallies), sums) if tallies else ClearedCount()


def _read_transformation(entry: Json) -> Transformation:
    match = _PATH.fullmatch(as_text(entry.get("path")))
    path = (int(match[1]), int(match[2])) if match else None
    return Transformation(as_text(entry.get("type")), as_text(entry.get("reason")), path)


def _amount(value: Any, unit: str) -> int | None:
    return _whole(value.get("value")) if as_object(value).get("type") == unit else None


def _whole(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < KEEP_ALL else None


def _names(value: Any) -> frozenset[str] | None:
    if value is None:
        return frozenset()
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return frozenset(value)
    return None
