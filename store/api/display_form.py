"""Conversations, messages, runs and errors in the display form: all that a user token reads."""

from collections.abc import Collection, Sequence
from datetime import datetime

import msgspec

from store.api import display_extras
from store.api.display_extras import DisplayToolResult, DisplayToolUse, Extras
from store.context import display, wire
from store.context.display import DisplayBlock
from store.context.lenient import objects
from store.context.requests import api_errors
from store.conversations.conversations import ConversationReport, ConversationSummary, Origin
from store.conversations.reactions import Rating
from store.conversations.transcript import MessageReport
from store.errors import LimitReached, OnRecordError
from store.records import ids
from store.records.callers import Caller
from store.records.run_state import SET_ASIDE, RunError, Status
from store.records.snapshot import Snapshot
from store.runs.run_reports import RunReport

# Errors that speak only of the request itself, and of ids that the user can read anyway.
_SAFE_CODES = frozenset(
    {
        None,
        "empty_content",
        "idempotency_key_reused",
        "not_waiting",
        "token_expired",
    }
)
_SAFE_MESSAGES = {
    "budget_exceeded": "The usage limit has been reached. Try again later.",
    "busy": "Another answer is being written here. Wait for it, or stop it.",
    "concurrency_limit": "Too many answers are being written at once. Try again shortly.",
    "hidden": "This conversation has been removed. Start a new one.",
    "nothing_to_answer": "There is nothing to answer. Send a message.",
    "overloaded_error": "The model is overloaded. Try again shortly.",
    "queue_full": "Too many messages are waiting for an answer. Try again shortly.",
    "rate_limit_error": "The model is busy. Try again later.",
    "request_too_large": "The conversation is too large. Send less, or start a new one.",
    "stale_head": "This conversation has changed elsewhere. Read what is new, then send again.",
    "tool_calls_pending": "The assistant is waiting for a tool. Try again shortly.",
}
_TOO_LONG = "The message is too long. Shorten it, and send it again."
_UNREADABLE = "The assistant cannot read this message. Change it, or leave out its attachments."
# A reply that ends like this is listed even if it is empty, so that a page can say why.
_CUT_SHORT = ("refusal", "max_tokens", "model_context_window_exceeded")
_FAILED = "The assistant cannot answer this at the moment."


class DisplayConversation(msgspec.Struct, kw_only=True):
    id: str
    title: str | None
    head: str | None
    active_run: str | None  # Always null in a list.
    waiting_run: str | None  # The run whose tool calls wait for results or for approval.
    last_run: str | None  # The newest, whether or not it has ended. Always null in a list.
    forked_from: Origin | None
    hidden: bool
    created_at: datetime
    updated_at: datetime


class DisplayInput(msgspec.Struct):
    role: str
    content: list[DisplayBlock]


class DisplayFeedback(msgspec.Struct):
    rating: Rating | None
    comment: str | None


class DisplayMessage(msgspec.Struct, kw_only=True):
    role: str  # `tool` for the results of tools.
    content: list[DisplayBlock | DisplayToolUse | DisplayToolResult]
    id: str
    parent_id: str | None  # It may be a message that has nothing to show.
    run_id: str | None
    stop_reason: str | None
    cancelled: bool
    feedback: DisplayFeedback | None
    created_at: datetime


class DisplayRun(msgspec.Struct, kw_only=True):
    id: str
    conversation_id: str
    status: Status
    messages: list[DisplayMessage]
    input_message_ids: list[str]
    waiting_input: list[DisplayInput]
    message_id: str | None
    stop_reason: str | None
    error: RunError | None
    created_at: datetime
    ended_at: datetime | None


def conversation(full: ConversationSummary) -> DisplayConversation:
    return DisplayConversation(
        id=full.id,
        title=full.title,
        head=full.head,
        active_run=full.active_run if isinstance(full, ConversationReport) else None,
        waiting_run=full.waiting_run,
        last_run=full.last_run if isinstance(full, ConversationReport) else None,
        forked_from=full.forked_from,
        hidden=full.hidden,
        created_at=full.created_at,
        updated_at=full.updated_at,
    )


def _message(full: MessageReport, extras: Extras, unsaid: Collection[int]) -> DisplayMessage | None:
    """A message in the display form, or None if it has nothing to show."""
    given = msgspec.json.decode(full.content)
    content: list[DisplayBlock | DisplayToolUse | DisplayToolResult] = []
    parts = [given] if isinstance(given, str) else [[block] for block in objects(given)]
    for place, part in enumerate(parts):
        if place not in unsaid:
            content += display.blocks(full.role, part, full.origin)
        if isinstance(part, list) and (activity := extras.tool_block(full.id, part[0])):
            content.append(activity)
    if not content and full.stop_reason not in _CUT_SHORT:
        return None
    is_results = full.role == "user" and all(isinstance(b, DisplayToolResult) for b in content)
    rated = extras.feedback.get(full.id)
    return DisplayMessage(
        id=full.id,
        parent_id=full.parent_id,
        role="tool" if is_results else full.role,
        content=content,
        run_id=full.run_id,
        stop_reason=full.stop_reason,
        cancelled=full.cancelled,
        feedback=DisplayFeedback(rated.rating, rated.comment) if rated else None,
        created_at=full.created_at,
    )


async def messages(
    snapshot: Snapshot, reader: Caller, full: Sequence[MessageReport]
) -> list[DisplayMessage]:
    extras = await display_extras.load(snapshot, reader, full)
    repaired = [ids.parse_message(snapshot.id, each.id) for each in full if each.origin == "repair"]
    nodes = await snapshot.nodes(repaired) if repaired else []
    unsaid = {snapshot.message_id(node.number): node.unsaid for node in nodes}
    return [shown for each in full if (shown := _message(each, extras, unsaid.get(each.id, ())))]


async def run(snapshot: Snapshot, reader: Caller, full: RunReport) -> DisplayRun:
    waiting = [
        DisplayInput(each["role"], content)
        for each in map(wire.decode_object, full.waiting_input)
        if (content := display.blocks(each["role"], each.get("content")))
    ]
    return DisplayRun(
        id=full.id,
        conversation_id=full.conversation_id,
        status=full.status,
        messages=await messages(snapshot, reader, full.messages),
        input_message_ids=full.input_message_ids,
        waiting_input=waiting,
        message_id=full.message_id,
        stop_reason=full.stop_reason,
        error=_run_error(full.error) if full.error else None,
        created_at=full.created_at,
        ended_at=full.ended_at,
    )


def error(full: OnRecordError) -> OnRecordError:
    """The same refusal, in words that give away nothing of the settings, history or spending."""
    if full.status < 500 and full.code in _SAFE_CODES:
        return full
    words = _SAFE_MESSAGES.get(full.code or "", _FAILED)
    if isinstance(full, LimitReached):
        return LimitReached(words, code=full.code or "", retry_after=full.retry_after)
    return type(full)(words, code=full.code)


def _run_error(full: RunError) -> RunError:
    kind = "request_too_large" if api_errors.is_too_long(full.message) else full.type
    if full.message.endswith(SET_ASIDE):
        return RunError(kind, _TOO_LONG if kind == "request_too_large" else _UNREADABLE)
    if kind in _SAFE_MESSAGES:
        return RunError(kind, _SAFE_MESSAGES[kind])
    return RunError("api_error", _FAILED)
