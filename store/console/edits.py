"""What a call's request and reports say about its context, in tokens."""

from store.calls.call_reports import CallReport, StoredCall
from store.context.billing.iterations import ReportedUsage
from store.context.history.summaries import DEFAULT_TRIGGER
from store.context.lenient import dig, objects
from store.context.settings import CLEAR_TOOL_USES, COMPACT
from store.context.view.edits import read_report

# For each edit: the state that it leaves, and the API's default trigger.
_TRIGGERS = {CLEAR_TOOL_USES: ("cleared", 100_000), COMPACT: ("compacted", DEFAULT_TRIGGER)}


def triggers(call: StoredCall) -> dict[str, int]:
    """The context size that sets off each edit, by the state that the edit leaves."""
    found = {}
    for edit in objects(dig(call.recipe.settings(), "context_management", "edits")):
        if known := _TRIGGERS.get(str(edit.get("type"))):
            state, default = known
            trigger = edit.get("trigger") or {"type": "input_tokens", "value": default}
            tokens = dig(trigger, "value")
            if dig(trigger, "type") == "input_tokens" and type(tokens) is int and 0 < tokens < 1e9:
                found[state] = tokens
    return found


def cleared_tokens(call: CallReport) -> int:
    """All that the API says it cleared from this request, earlier clearings included."""
    report = read_report({"context_management": {"applied_edits": call.applied_edits}}, ended=True)
    return sum(tally.tokens for tally in (report.tools, report.thinking) if tally)


def summarised_tokens(call: CallReport) -> int:
    """The largest prompt that a summariser read."""
    iterations = ReportedUsage({"usage": {"iterations": call.iterations}}, call.model).iterations
    return max((each.tokens.prompt for each in iterations if each.type == "compaction"), default=0)
