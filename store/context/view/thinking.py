"""Which thinking a model had: an edit or its default clears old turns, then binding checks drop.

Clearing always takes the oldest turns, so each reading of the rules comes down to a cut: thinking
before it is gone. Before the earliest cut that fits the report, and from the latest, all agree.
"""

from bisect import bisect_left
from collections.abc import Iterator

import msgspec

from store.context.models import Traits
from store.context.settings import CLEAR_THINKING, COMPACT
from store.context.view.edits import KEEP_ALL, ClearedCount, ThinkingEdit, Transformation
from store.context.view.marks import (
    ANY_SEEN,
    DROP_REASONS,
    MARKS,
    SEEN,
    SEEN_INFERRED,
    SEEN_REPORTED,
    code,
    paint,
    unknown,
)
from store.context.view.outline import Outline
from store.context.view.record import Caveat

_LIKELY_SEEN = code("seen", "inferred", CLEAR_THINKING)
_LIKELY_CLEARED = code("cleared", "inferred", CLEAR_THINKING)


class _ThinkingCutoff(msgspec.Struct, frozen=True, gc=False):
    position: int
    counts: tuple[int, ...]  # What the API might report if it cut here.
    takes_redacted: bool = True


def mark_default(marks: bytearray, outline: Outline, model: Traits) -> list[Caveat]:
    """Apply what the model does when no edit is given. No report ever shows this."""
    if model.keeps_thinking:
        return []
    earlier = _between(outline.bound, 0, outline.mixed_turn_start)
    if model.keeps_thinking is None:
        paint(marks, earlier, unknown("model_default"))
        return [Caveat("unknown_model")] if earlier else []
    likely = code("cleared", "inferred", "model_default")
    paint(marks, earlier, likely)
    surely = _between(earlier, 0, outline.turn_start)
    paint(marks, surely, code("cleared", "derived", "model_default"))
    paint(marks, _between(outline.connectors, 0, outline.mixed_turn_start), likely)
    return [Caveat("turn_boundary")] if len(surely) < len(earlier) else []


def mark_edit(
    marks: bytearray,
    outline: Outline,
    edit: ThinkingEdit,
    model: Traits,
    tally: ClearedCount | None,
    exact: bool,
) -> list[Caveat]:
    """Apply the thinking edit. `exact` tells whether the count is known to be this pass's own."""
    cuts = list(_cuts(outline, edit, model))
    fitting = [cut for cut in cuts if tally.count in cut.counts] if tally else cuts
    if tally and not fitting:
        if exact or not tally.count:
            return _mark_by_count_alone(marks, outline, edit, tally.count)
        fitting = cuts
    if not cuts:
        paint(marks, outline.bound, unknown(CLEAR_THINKING))
        return [Caveat("thinking_clearing_unreported")]
    if tally and not tally.count and edit.keep:
        return []
    possible = fitting if exact else cuts
    first = min(cut.position for cut in possible)
    last = max(cut.position for cut in possible)
    guess = fitting[0].position
    paint(marks, _between(outline.bound, 0, first), code("cleared", "derived", CLEAR_THINKING))
    doubtful = _between(outline.bound, first, last) + _between(outline.connectors, 0, first)
    if not all(cut.takes_redacted for cut in possible):
        doubtful += _between(outline.redacted, 0, first)
    for position in doubtful:
        likely = _LIKELY_CLEARED if position < guess else _LIKELY_SEEN
        marks[position] = likely if tally else unknown(CLEAR_THINKING)
    if not doubtful:
        return []
    return [Caveat("thinking_clearing_inferred" if tally else "thinking_clearing_unreported")]


def mark_bindings(
    marks: bytearray, outline: Outline, transformations: list[Transformation] | None
) -> list[Caveat]:
    """Apply the binding report to the thinking that clearing left."""
    if transformations is None:
        changed = replace_seen(marks, outline, unknown("binding_unreported"))
        return [Caveat("binding_unreported")] if changed else []
    paint(marks, [position for position in outline.bound if marks[position] == SEEN], SEEN_REPORTED)
    caveats = []
    named = {}
    for entry in transformations:
        position = outline.position(*entry.path) if entry.path else None
        if position is None or not _between(outline.bound, position, position + 1):
            replace_seen(marks, outline, unknown("binding_unreported"))
            return [Caveat("binding_contradicts")]
        if entry.type == "thinking_dropped":
            reason = entry.reason if entry.reason in DROP_REASONS else "thinking_dropped"
            named[position] = code("dropped", "reported", reason)
        elif entry.type != "thinking_mismatch_allowed":
            named[position] = unknown("binding_unreported")
            caveats = [Caveat("binding_contradicts")]
        elif marks[position] == SEEN_REPORTED:
            # Passing the check does not save a block from clearing, so other marks stand.
            named.setdefault(position, code("seen", "reported", "thinking_mismatch_allowed"))
    for position, mark in named.items():
        marks[position] = mark
    return caveats


def mark_toggle(marks: bytearray, outline: Outline, mode: object) -> list[Caveat]:
    """Allow for thinking switched on or off within a turn, after which the API may strip it."""
    if outline.last_assistant < outline.turn_start:
        return []
    was_on = outline.bound[-1] >= outline.turn_start
    if mode == ("disabled" if was_on else "enabled"):
        mark = unknown("thinking_toggled")
    elif mode is None and was_on:
        mark = SEEN_INFERRED  # Whether a model thinks when not told to is not documented for all.
    else:
        return []
    return [Caveat("thinking_toggled")] if replace_seen(marks, outline, mark) else []


def mark_instructed_summary(marks: bytearray, outline: Outline, model: Traits) -> None:
    """Mark earlier thinking as cleared: prefix-checking models omit it from a custom summary."""
    if model.binds_thinking is None:
        replace_seen(marks, outline, unknown("compaction"))
    elif model.binds_thinking:
        for position in outline.bound:
            mark = MARKS[marks[position]]
            if mark.state in ("seen", "unknown"):
                # "Earlier" may or may not take in the turn in progress.
                sure = mark.certain and position < outline.turn_start
                marks[position] = code("cleared", "derived" if sure else "inferred", COMPACT)


def replace_seen(marks: bytearray, outline: Outline, mark: int) -> bool:
    """Give `mark` to all thinking marked as seen, and tell whether there was any."""
    seen = [position for position in outline.bound if marks[position] in ANY_SEEN]
    paint(marks, seen, mark)
    return bool(seen) and seen[-1] > outline.summary


def _cuts(outline: Outline, edit: ThinkingEdit, model: Traits) -> Iterator[_ThinkingCutoff]:
    """Where the edit cuts under each reading, the likeliest first."""
    if not edit.understood:
        return
    readings = (
        (outline.mixed_turns, outline.mixed_turn_start, True),
        (outline.turns, outline.turn_start, True),
        (outline.mixed_plain_turns, outline.mixed_turn_start, False),
        (outline.plain_turns, outline.turn_start, False),
    )
    # Without `keep`, the edit keeps either one turn or what the model keeps by default.
    keeps = [edit.keep] if edit.keep else [1] if model.keeps_thinking is False else [KEEP_ALL, 1]
    for turns, turn_start, takes_redacted in readings[: 4 if outline.redacted else 2]:
        summarised = bisect_left(turns, outline.summary)
        # The turn being written may use up one of `keep` before it has any thinking.
        unwritten = not turns or turns[-1] < turn_start
        for keep in keeps:
            for kept in (keep - 1, keep) if unwritten else (keep,):
                gone = max(len(turns) - kept, 0)
                position = 0 if not gone else turns[gone] if kept else turn_start
                # Turns before a summary may go uncounted, and one turn may lie on both sides.
                uncounted = (0, summarised, summarised - 1) if summarised else (0,)
                counts = tuple(max(gone - each, 0) for each in uncounted)
                yield _ThinkingCutoff(position, counts, takes_redacted)
        if not edit.keep and not model.keeps_thinking:
            yield _ThinkingCutoff(turn_start, (0,))  # The default at work, which reports nothing.


def _mark_by_count_alone(
    marks: bytearray, outline: Outline, edit: ThinkingEdit, count: int
) -> list[Caveat]:
    turns = outline.mixed_turns
    cut = turns[count] if count < len(turns) else outline.size
    paint(marks, outline.bound, _LIKELY_SEEN)
    paint(marks, _between(outline.bound, 0, cut if count else 0), _LIKELY_CLEARED)
    if edit.understood:
        return [Caveat("thinking_count_contradicts", (count,))]
    return [Caveat("thinking_clearing_inferred")]


def _between(positions: list[int], start: int, stop: int) -> list[int]:
    return positions[bisect_left(positions, start) : bisect_left(positions, stop)]
