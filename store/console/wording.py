"""States, bases and causes in plain words. What is not certain never reads as if it were."""

from store.audit.visibility import Visibility
from store.context import authors
from store.context.requests.adjustments import ADJUSTMENTS
from store.context.requests.recipe import CLIENT, REPLAY
from store.context.view import MARKS, BlockRow

STATES = {
    "seen": "In front of the model as sent.",
    "cleared": "Removed before the model read the request.",
    "compacted": "Replaced by a summary.",
    "dropped": "Thinking that failed the API's binding check.",
    "hidden": "Sent, but never shown to the model.",
    "unknown": "The evidence does not tell.",
    "omitted": "In the transcript, but left out of the request.",
    "unread": "Sent, but no model read the request.",
    "reply": "Written by the model in this call.",
    "other_branch": "On another branch: a message was edited, or a reply regenerated.",
    "not_written": "Not yet written when the call was made.",
}
_NAMES = {
    "omitted": "not sent",
    "unread": "not read",
    "other_branch": "other branch (edit or regeneration)",
    "not_written": "not yet written",
}
_REMOVED = ("cleared", "compacted", "dropped", "hidden")
_ON_RECORD = ("omitted", "unread", "reply", "other_branch", "not_written")
BASES = {
    "reported": "Certain: the API reported it.",
    "derived": "Certain: it follows from the API's rules.",
    "measured": "Measured: token counts taken after the call agree. Strong evidence, not a report.",
    "inferred": "Not certain: this is the best fit to what the API reported.",
    "none": "Whether the model saw this cannot be known.",
}
_REMOVED_BY = {
    "client": "Removed or changed by the application itself.",
    "replay": "Blanked or left out by this replay.",
    "clear_tool_uses_20250919": "Removed by tool-result clearing.",
    "clear_thinking_20251015": "Removed by thinking clearing.",
    "model_default": "This model does not keep the thinking of earlier turns.",
    "compact_20260112": "The summariser was not given earlier thinking.",
    "compaction": "Replaced by a summary.",
    "prefix_binding_mismatch": "What precedes this thinking changed after it was written.",
    "model_binding_mismatch": "This model cannot read that model's thinking.",
    "organization_binding_mismatch": "This thinking belongs to another organization.",
    "end_user_binding_mismatch": "This thinking belongs to another end user.",
    "expired": "This system message expired at the next user message.",
    "called_from_code": "This went to the model's code, not to the model.",
    "fallback": "The fallback model was not given this.",
    "empty_compaction": "The API ignores a compaction block without a summary.",
    "deferred": "This tool is deferred, and nothing in view loaded it.",
    "tool_removal": "A system message withdrew or redefined this tool.",
}
_UNKNOWN_BECAUSE = {
    "no_response": "No response came back.",
    "clear_tool_uses_20250919": "Tool-result clearing was on, and no report covers this pass.",
    "clear_thinking_20251015": "Thinking clearing was on, and no report covers this pass.",
    "model_default": "Whether this model keeps earlier thinking is not known.",
    "binding_unreported": "The API can drop thinking silently, and gave no report on it.",
    "thinking_toggled": "Thinking was switched on or off within the turn.",
    "compaction": "It comes before a summary, but may still apply.",
    "fallback": "Another model took over.",
    "deferred": "What loaded this tool has been removed.",
    "unknown_block": "The rules do not know this kind of block.",
    "unknown_edit": "An edit of an unknown kind may have removed it.",
    "missing_call": "The call that it answers was not sent.",
    "guardrail": "A guardrail intervened, and may have masked or withheld it.",
    "request_unrecorded": "The log holds the messages, but not the request that was sent.",
    "not_sent": "It was not in the request, but the API may have held it in a thread.",
    "running": "The call has not ended.",
}
PASSES = {
    "message": "Answerer",
    "compaction": "Summariser",
    "declined": "Declined",
    "unknown": "Unknown",
}

AUTHORS = {
    "user": "User",
    "assistant": "Assistant",
    "system": "System",
    "tool": "Tool",
    "onrecord": "OnRecord",
    "client": "The application",
}
ORIGINS = {
    "note": "Added by OnRecord. The user did not say this.",
    "pin": "Added by OnRecord, to keep a pin in view. Nobody said this here.",
    "tool": "From a tool that OnRecord ran itself.",
    "repair": "Copied or changed by a repair.",
}
PIN_STATES = {
    "active": "In force",
    "removed": "Removed",
    "lapsed": "Lapsed",
    "released": "Its tool is no longer pinned",
}
PIN_LOSSES = {
    "limit": "there was no room for it among the pins",
    "refused": "the API refuses its content",
    "client": "the application did not send it",
    "cleared": "it was cleared",
    "compacted": "a summary replaced it",
    "hidden": "it was not shown to the model",
    "unproven": "it cannot be shown to have been in view",
    "no_response": "no response shows what the model saw",
}
UNFINISHED_CALLS = {
    "failed": "failed",
    "cancelled": "was cancelled",
    "unknown": "was lost, and its outcome is unknown",
    "running": "has not ended",
}

ACCESSES = {
    "read_view": "Read a view",
    "read_call": "Read a call",
    "read_transcript": "Read a transcript",
    "read_conversation": "Opened a conversation",
    "list": "Listed conversations",
    "read_memory": "Read memory",
    "read_file": "Read a file",
    "ask": "Asked",
    "search": "Searched",
    "scan": "Scanned",
    "measure": "Measured",
    "replay": "Asked for a replay",
    "export": "Exported",
    "export_user": "Exported a person's data",
    "refusal": "Was refused",
    "user_assigned": "Gave a conversation its user",
    "hold_placed": "Placed a hold",
    "hold_released": "Released a hold",
    "conversation_erased": "Erased a conversation",
    "user_erased": "Erased a user",
    "file_stored": "Stored a file",
    "file_deleted": "Deleted a file at the model API",
    "file_erased": "Erased a file",
    "signed_in": "Signed in",
    "sessions_ended": "Signed a person out",
    "user_limits_changed": "Changed a user's limits",
    "upstream_key_set": "Set the upstream key",
    "upstream_key_removed": "Removed the upstream key",
    "key_created": "Created a key",
    "key_revoked": "Revoked a key",
    "webhook_created": "Created a webhook",
    "webhook_deleted": "Deleted a webhook",
    "signing_key_rotated": "Replaced the signing key",
    "keys_recovered": "Replaced a lost key file",
    "policy_changed": "Changed the policy",
    "tenant_created": "Created the tenant",
}
ANSWERS = {
    "seen": "Seen verbatim",
    "summary_only": "Only in a summary",
    "not_in_readable_text": "In no readable text",
    "cannot_tell": "Cannot tell",
}
_DRAWN_AS = {"seen": "seen", "summary_only": "reply", "cannot_tell": "unknown"}
_STATE_AFTER = {mark.cause: mark.state for mark in MARKS.values() if mark.state in _REMOVED}
_STATE_AFTER[CLIENT] = _STATE_AFTER[REPLAY] = "cleared"
_STATE_AFTER["edit"] = "other_branch"


def as_drawn(visibility: Visibility) -> Visibility:
    """A fate as it is drawn: without its cause, and with the certain bases as one."""
    basis = visibility.basis
    return Visibility(visibility.state, "derived" if basis == "reported" else basis)


def ending(stop_reason: str | None) -> str:
    return authors.ending(stop_reason).capitalize()


def label(visibility: Visibility | BlockRow) -> str:
    return qualified(_NAMES.get(visibility.state, visibility.state).capitalize(), visibility.basis)


def qualified(claim: str, basis: str) -> str:
    if basis == "inferred":
        return f"Probably {claim.lower()}"
    return f"{claim} (measured)" if basis == "measured" else claim


def drawn_as(answer: str, cause: str | None) -> str:
    """The state whose look an answer takes: for an absent phrase, that of what removed it."""
    return _DRAWN_AS.get(answer) or (_STATE_AFTER.get(cause, "omitted") if cause else "not_written")


def why_absent(answer: str, cause: str | None, basis: str) -> str:
    """What became of the block that held a phrase."""
    if answer in ("seen", "cannot_tell") or not cause:
        return ""
    return _hedged(_REMOVED_BY.get(cause) or ADJUSTMENTS.get(cause, ""), basis)


def grade(basis: str) -> str:
    """How firmly to draw a claim."""
    return "certain" if basis in ("reported", "derived") else basis


def explain(visibility: Visibility) -> str:
    """What happened to a block, and how that is known."""
    if visibility.cause == CLIENT and visibility.state == "seen":
        return f"Put in by the application. {BASES[visibility.basis]}"
    if visibility.cause in (CLIENT, REPLAY):
        return f"{_REMOVED_BY[visibility.cause]} Certain: the request is on record."
    if visibility.state in _ON_RECORD:
        return f"{STATES[visibility.state]} {ADJUSTMENTS.get(visibility.cause or '', '')}".strip()
    if visibility.state == "seen":
        return BASES[visibility.basis]
    causes = _UNKNOWN_BECAUSE if visibility.state == "unknown" else _REMOVED_BY
    what = causes.get(visibility.cause or "", STATES[visibility.state])
    return f"{_hedged(what, visibility.basis)} {BASES[visibility.basis]}"


def _hedged(sentence: str, basis: str) -> str:
    if basis != "inferred" or not sentence:
        return sentence
    is_verb = sentence.startswith(("Removed", "Replaced"))
    return f"Probably{'' if is_verb else ':'} {sentence[0].lower()}{sentence[1:]}"
