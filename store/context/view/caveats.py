"""The wording of caveats. A view stores only codes and numbers, so the wording can improve."""

from store.context.lenient import as_list, as_object, as_text
from store.context.view.record import Caveat
from store.context.wire import Json

WORDING = {
    "refused": "The API refused the request, so no model read it.",
    "no_response": "No response arrived. Whether a model read the request cannot be known.",
    "guardrail": "A Bedrock guardrail intervened. It may have masked the request or kept it from "
    "the model, and the reply may be its own.",
    "request_unrecorded": "The request is not on record. These are the messages that a log places "
    "before the reply. The system prompt, the tools and whatever the client added or removed are "
    "not known.",
    "no_pass": "The reply holds only the work of server tools. Nothing shows that a model read "
    "this request.",
    "cut_short": "The response broke off. Reports are missing, and later passes may be too.",
    "passes_inferred": "The passes are told apart by the order of the reply's blocks; the usage "
    "does not confirm their number.",
    "reply_missing": "This pass also read part of its own reply, which is not in the transcript.",
    "fallback": "Another model took over. The reports describe only the last model's reading.",
    "advisor": "An advisor model also read the conversation, under a prompt that is not disclosed.",
    "thread": "The API held earlier messages of this thread. They are known only if recorded here.",
    "resumption": "A resumption token may replay content that is not in the request.",
    "unknown_edit": "An edit of an unknown kind was requested or reported. It may have removed "
    "anything.",
    "unknown_block": "The request has a block type, a caller or a clear_at value that the rules do "
    "not know.",
    "unknown_model": "Whether this model keeps the thinking of earlier turns is not known.",
    "edit_not_understood": "The clearing edit is repeated, or has fields or values that the rules "
    "do not know.",
    "unrequested_edit": "The report contradicts the request: it lists an edit that was not sent.",
    "tool_clearing_unreported": "Tool-result clearing was on, but no readable report covers this "
    "pass. Older results may have been cleared.",
    "tool_clearing_inferred": "The API reported {0:,} cleared tool uses ({1:,} tokens) but not "
    "which. Blocks marked as inferred are the best fit; another choice is possible.",
    "tool_count_contradicts": "The report contradicts the rules: {0:,} tool uses were cleared "
    "where the settings allow {1:,}.",
    "tool_tokens_contradict": "The {0:,} tokens reported as cleared are far from the size of any "
    "set of results that the rules allow.",
    "thinking_clearing_unreported": "Thinking clearing was on, but no readable report covers this "
    "pass.",
    "thinking_clearing_inferred": "The reported number of cleared thinking turns leaves more than "
    "one choice.",
    "thinking_count_contradicts": "The report contradicts the rules: no reading of the settings "
    "clears {0:,} thinking turns.",
    "turn_boundary": "A user message has tool results and other content. Whether it starts a new "
    "turn, which removes earlier thinking on this model, is not documented.",
    "thinking_toggled": "Thinking may have been switched on or off within a turn, after which the "
    "API can strip thinking without saying so.",
    "binding_unreported": "No thinking-binding report covers this pass. Thinking from another "
    "model, account or prefix is dropped silently, so whether it was read cannot be known.",
    "binding_not_requested": "The request did not ask for the thinking-binding report (beta "
    "thinking-binding-controls-2026-08-01).",
    "binding_contradicts": "The thinking-binding report contradicts the rules: it has an entry of "
    "an unknown kind, or one that names no thinking block.",
    "summary_wrapper": "The text that the API puts around a summary is not published.",
    "summary_contradicts": "The response contradicts the rules: the API is documented to refuse a "
    "summary sent in this way. It is assumed to have replaced what precedes it.",
    "summary_before_fallback": "Whether a fallback model gets the summary that the first model "
    "wrote is not documented.",
    "lost_summary": "The usage contradicts the reply: it shows a compaction for which there is no "
    "block.",
    "system_before_summary": "Whether system messages and tool changes from before a summary "
    "still apply is not documented.",
    "media_converted": "The API may downscale images, and turns PDF pages into text and images.",
    "remote_content": "The bytes behind a URL, or behind the id of a file that was uploaded "
    "directly or has been erased, were loaded by the API and are not on record.",
    "encrypted_content": "Some results are encrypted. The model read them; nobody else can.",
    "measured": "Measured blocks rest on token counts taken after the call, as of that day.",
    "placeholder": "The API's placeholder for cleared content is not published. The stand-ins here "
    "are OnRecord's.",
    "thinking_text": "The model reads thinking from its signature. The text shown is at most a "
    "summary, which the model does not read.",
    "injected_prompt": "The API adds text of its own for tools, skills, output formats and token "
    "budgets. It is not published.",
    "attribution_stripped": "The system prompt as sent began with Claude Code's attribution block. "
    "The API strips that block, so the model did not read it.",
    "memory_warning": "With the memory tool, the model may have had an unreported warning that "
    "clearing was near.",
    "mcp_tools": "MCP tool definitions come from their server and are not in the request.",
}


def word(caveat: Caveat) -> Json:
    return {"code": caveat.code, "message": WORDING[caveat.code].format(*caveat.numbers)}


def from_settings(settings: Json) -> list[Caveat]:
    """The caveats that the settings alone imply, which therefore need no storing."""
    kinds = [as_text(as_object(tool).get("type")) for tool in as_list(settings.get("tools"))]
    has_memory = any(kind.startswith("memory_") for kind in kinds)
    applies = {
        # Some models get token-budget tags in every request, and the list is not known to be whole.
        "injected_prompt": True,
        "memory_warning": has_memory and settings.get("context_management"),
        "mcp_tools": settings.get("mcp_servers"),
    }
    return [Caveat(name) for name, holds in applies.items() if holds]
