"""From a request and its response to a view: each mechanism in turn, for each pass.

A mark whose basis is `reported` or `derived` holds under every reading of the API that the
documentation leaves open. Where readings differ, the mark is `inferred` or the state `unknown`.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

import msgspec

from store.context import blocks
from store.context.blocks import Block, Facts
from store.context.lenient import as_list, as_object, as_text, dig
from store.context.models import traits
from store.context.view import thinking
from store.context.view.edits import (
    EditReport,
    Edits,
    ThinkingEdit,
    ToolEdit,
    read_edits,
    read_report,
)
from store.context.view.marks import WEAKEN, Mark, code, paint, translation, unknown
from store.context.view.outline import Outline
from store.context.view.passes import PassStart, find_passes, iteration_kinds, reply_blocks
from store.context.view.record import RULES_VERSION, Caveat, Pass, View
from store.context.view.tool_clearing import mark_results
from store.context.view.tools import mark_tools
from store.context.wire import Json

Outcome = Literal["complete", "partial", "refused", "silent"]

GUARDRAIL_ACTION = "amazon-bedrock-guardrailAction"
_BINDING_BETA = "thinking-binding-controls-"
_OPAQUE_CAVEATS = {
    blocks.HAS_MEDIA: "media_converted",
    blocks.HAS_REMOTE: "remote_content",
    blocks.HAS_ENCRYPTED: "encrypted_content",
}
_SEEN_TO_UNKNOWN = translation(
    lambda mark: Mark("unknown", "none", "unknown_edit") if mark.state == "seen" else mark
)


class _CallFacts(msgspec.Struct):
    sent: Outline
    settings: Json
    edits: Edits
    report: EditReport
    reply: tuple[Block, ...]
    starts: list[PassStart]
    lost_summary: bool  # Usage shows a compaction that the reply does not.


def derive(
    outline: Outline, settings: Json, betas: Sequence[str], response: Json | None, outcome: Outcome
) -> View:
    """What each pass of one call saw. Never raises, whatever the settings and the response hold."""
    if outcome == "refused":
        return View(RULES_VERSION, (), caveats=(Caveat("refused"),))
    if outcome == "silent" or not response:
        return _unknown_view(outline, settings, "unknown", "no_response")
    if response.get(GUARDRAIL_ACTION) == "INTERVENED":
        return _unknown_view(outline, settings, "message", "guardrail")
    ended = outcome == "complete" or response.get("stop_reason") is not None
    reply = reply_blocks(response)
    starts = find_passes(settings, response, reply, ended)
    report = read_report(response, ended)
    if not ended and starts and starts[0].superseded:
        report.transformations = None  # Only the end of the stream brings the last model's.
    if report.transformations and settings.get("thread"):
        report.transformations = None  # Its paths count messages that may not have been sent.
    iterations = iteration_kinds(response)
    summarisers = sum(start.kind == "compaction" for start in starts)
    lost_summary = iterations.count("compaction") > summarisers
    call = _CallFacts(outline, settings, read_edits(settings), report, reply, starts, lost_summary)

    caveats = _call_caveats(call, iterations)
    if not ended:
        caveats.append("cut_short")
    passes = tuple(_derive_pass(call, start) for start in starts)
    unasked = not any(beta.startswith(_BINDING_BETA) for beta in betas)
    if unasked and any(Caveat("binding_unreported") in each.caveats for each in passes):
        caveats.append("binding_not_requested")
    compacted = any(map(blocks.is_summary, reply))
    return View(RULES_VERSION, passes, compacted, tuple(map(Caveat, caveats)))


def unrecorded(outline: Outline, settings: Json) -> View:
    """The view of an answered call whose request was put together from a log, not recorded."""
    return _unknown_view(outline, settings, "message", "request_unrecorded")


def _unknown_view(outline: Outline, settings: Json, kind: str, cause: str) -> View:
    mark = bytes([unknown(cause)])
    tools = mark * len(as_list(settings.get("tools")))
    only = Pass(kind, as_text(settings.get("model")), mark * outline.size, tools)
    return View(RULES_VERSION, (only,), caveats=(Caveat(cause),))


def _derive_pass(call: _CallFacts, start: PassStart) -> Pass:
    outline = call.sent
    if start.written:
        outline = outline.extended([Facts("assistant", call.reply[: start.written])])
    report = EditReport() if start.superseded else call.report
    marks = bytearray(outline.size)
    caveats = _clear_results(marks, call, outline, report)
    caveats += _clear_thinking(marks, call, outline, start, report)
    for position, mark in outline.fixed.items():
        marks[position] = mark
    own = [position for position in outline.handed_over if position >= call.sent.size]
    paint(marks, own, code("hidden", "derived", "fallback"))
    caveats += _compact(marks, call, outline)
    tools, inline_tools = mark_tools(call.settings, outline, marks)

    if report.unknown_edit or (call.edits.unknown and report.unknown_edit is None):
        marks = marks.translate(_SEEN_TO_UNKNOWN)
    if report.unknown_edit or call.edits.unknown or call.lost_summary:
        # An edit need not report itself: compaction does not.
        marks, tools = marks.translate(WEAKEN), tools.translate(WEAKEN)
        inline_tools = tuple(
            msgspec.structs.replace(tool, mark=WEAKEN[tool.mark]) for tool in inline_tools
        )
    if unknown("unknown_block") in marks:
        caveats.append(Caveat("unknown_block"))
    caveats += [
        Caveat(_OPAQUE_CAVEATS[flag])
        for flag, position in outline.last_opaque.items()
        if position > outline.summary
    ]
    return Pass(start.kind, start.model, bytes(marks), tools, tuple(caveats), inline_tools)


def _clear_results(
    marks: bytearray, call: _CallFacts, outline: Outline, report: EditReport
) -> list[Caveat]:
    edit, tally = call.edits.tools, report.tools
    if edit is None and not (tally and tally.count):
        return []
    # Clearing may run again after each server result, even one that no pass went on to read.
    unread = call.reply[call.starts[-1].written :]
    ran_again = any(block.type.endswith("_tool_result") for block in unread)
    if _answers(call) > 1 or ran_again or (tally and tally.entries > 1):
        scope = "hint"
    else:
        # Whether a summariser reads before or after the clearing is not documented.
        scope = "bound" if call.starts[0].kind == "compaction" else "exact"
    caveats = mark_results(marks, outline, edit or ToolEdit(), tally, scope)
    if edit is None:
        caveats.append(Caveat("unrequested_edit"))
    elif not edit.understood:
        caveats.append(Caveat("edit_not_understood"))
    return caveats


def _clear_thinking(
    marks: bytearray, call: _CallFacts, outline: Outline, start: PassStart, report: EditReport
) -> list[Caveat]:
    # Thinking written during this call is of the turn in progress, which nothing clears.
    sent, edit, tally = call.sent, call.edits.thinking, report.thinking
    model = traits(start.model)
    caveats = []
    # A model's default may show in the report, so only a count beyond it is a surprise.
    by_default = 0 if model.keeps_thinking else bisect_left(sent.mixed_turns, sent.mixed_turn_start)
    if edit is None and tally and tally.count > by_default:
        edit = ThinkingEdit()
        caveats.append(Caveat("unrequested_edit"))
    if sent.bound or (tally and tally.count):
        if edit is None:
            caveats += thinking.mark_default(marks, sent, model)
        else:
            exact = _answers(call) <= 1 and not (tally and tally.entries > 1)
            caveats += thinking.mark_edit(marks, sent, edit, model, tally, exact)
    if sent.bound or report.transformations:
        caveats += thinking.mark_bindings(marks, sent, report.transformations)
    if start.kind in ("compaction", "unknown") and (call.edits.compact or {}).get("instructions"):
        known = start.kind == "compaction"
        thinking.mark_instructed_summary(marks, outline, model if known else traits(""))
    if sent.bound and not any(block.type in blocks.THINKING for block in call.reply):
        mode = as_object(call.settings.get("thinking")).get("type")
        caveats += thinking.mark_toggle(marks, sent, mode)
    return caveats


def _compact(marks: bytearray, call: _CallFacts, outline: Outline) -> list[Caveat]:
    summary = outline.summary
    if summary < 0:
        return []
    caveats = [Caveat("summary_wrapper")]
    written = summary - call.sent.size
    read = call.reply[: outline.size - call.sent.size]
    basis = "reported" if written >= 0 else "derived"
    if written < 0 and summary and (outline.summary_is_signed or call.edits.compact is None):
        basis = "inferred"
        caveats.append(Caveat("summary_contradicts"))
    elif written >= 0 and any(block.type == "fallback" for block in read[written:]):
        basis = "inferred"
        marks[summary] = WEAKEN[marks[summary]]
        caveats.append(Caveat("summary_before_fallback"))
    expired = code("hidden", "derived", "expired")
    system = outline.system[: bisect_left(outline.system, summary)]
    standing = [position for position in system if marks[position] != expired]
    marks[:summary] = bytes([code("compacted", basis, "compaction")]) * summary
    if standing:
        paint(marks, standing, unknown("compaction"))
        caveats.append(Caveat("system_before_summary"))
    return caveats


def _answers(call: _CallFacts) -> int:
    """How many passes may each have cleared for themselves. A first summariser is not one."""
    return len(call.starts) - (call.starts[0].kind == "compaction")


def _call_caveats(call: _CallFacts, iterations: list[str]) -> list[str]:
    settings = call.settings
    sampled = sum(kind != "advisor_message" for kind in iterations)
    applies = {
        "no_pass": not call.starts,
        "passes_inferred": len(call.starts) > 1 and sampled != len(call.starts),
        "lost_summary": call.lost_summary,
        "unknown_edit": call.edits.unknown or call.report.unknown_edit,
        "fallback": any(start.superseded for start in call.starts),
        "advisor": "advisor_message" in iterations,
        "thread": settings.get("thread"),
        "resumption": dig(settings, "resumption", "token"),
    }
    return [name for name, holds in applies.items() if holds]
