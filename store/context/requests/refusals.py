"""What the API is sure to refuse. Append, preview and repair all ask here."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from store.context.blocks import SIGNED, TOOL_CHANGES, Facts, is_effort_only
from store.context.history import resend
from store.context.history.markers import MAX_CACHE_MARKERS
from store.context.history.summaries import MIN_TRIGGER, holds_summary
from store.context.history.turns import Problem, TurnState, in_current_version
from store.context.history.window import Window
from store.context.lenient import dig
from store.context.message import Body, Message
from store.context.models import base_name, version
from store.context.requests import unsupported
from store.context.settings import CLEAR_THINKING, COMPACT, Settings

MAX_MESSAGES = 100_000
_NO_PREFILL_FROM = (4, 6)
_NO_THINKING_BUDGET_FROM = (4, 7)
_BETA_NAME = re.compile(r"[A-Za-z0-9._-]+")
_THINKS_ON_REQUEST = re.compile(r"claude-(3-|\w+-4\b)")
_SAMPLING = "the API no longer takes sampling parameters. Remove it."
_ONE_REQUEST = (
    "it is valid for one request, so it cannot be a setting. Send it through the gateway."
)
_NOT_SETTINGS = {
    "fallback_credit_token": _ONE_REQUEST,
    "temperature": _SAMPLING,
    "top_p": _SAMPLING,
    "top_k": _SAMPLING,
    "messages": "send messages beside `settings`, not inside it.",
    "stream": "the worker always streams. Set `stream` on a run instead.",
    "thread": "a server-side thread cannot be read back, so it cannot be put on the record.",
    "compaction": "compact on demand with POST /v1/conversations/{id}/compact.",
}


_Word = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,200}\Z")]


class _Edit(msgspec.Struct):
    type: str


class _ContextManagement(msgspec.Struct):
    edits: list[_Edit] = []


class _Shape(msgspec.Struct):
    """The fields that OnRecord reads. Any others pass through unchecked."""

    model: _Word
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=2**31)]
    system: str | list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    thinking: dict[str, Any] | None = None
    context_management: _ContextManagement | None = None
    betas: list[str] = []
    anthropic_version: _Word | None = None
    workspace_id: _Word | None = None
    user_profile_id: _Word | None = None


def find(settings: Settings, window: Window, added: Sequence[Message] = ()) -> Problem | None:
    """The first reason why the API would refuse `window` followed by `added` under `settings`."""
    return next(_problems(settings, window, added), None)


def in_settings(settings: Settings) -> Problem | None:
    problem = None if settings.is_checked else next(_settings_problems(settings), None)
    settings.is_checked = problem is None
    return problem and problem.within("settings")


def in_history(settings: Settings, window: Window) -> tuple[Message, Problem] | None:
    """The first stored message that breaks a rule of the API."""
    return window.problem or (None if settings.has_first_version else window.version_problem)


def changes_tools(window: Window) -> bool:
    """Whether messages add or withdraw tools. No repair can fit those to another model."""
    return not window.features.isdisjoint({*TOOL_CHANGES, "summary_tool_changes"})


def in_model_change(settings: Settings, window: Window) -> Problem | None:
    """Why the model of `settings` could not take a history that another model could."""
    model = settings.traits
    if model.system_messages is False and "system" in window.features:
        return replace(_no_system_messages(settings), field="settings.model")
    if model.compacts is False and window.features & {"compaction", "signed_compaction"}:
        reason = f"{settings.model} cannot read the summary in this conversation."
        return Problem("compaction_unsupported", "settings.model", reason)
    return None


def in_last_input(settings: Settings, bodies: Sequence[Body]) -> Problem | None:
    """Why a request could not end in these messages."""
    roles = [body.facts.role for body in bodies if not is_effort_only(body.facts)]
    if roles[-1:] == ["assistant"] and version(settings.known_as) >= _NO_PREFILL_FROM:
        reason = f"{settings.model} takes no prefill. End with a user message."
        return Problem("prefill_unsupported", "messages", reason)
    return None


def _problems(settings: Settings, window: Window, added: Sequence[Message]) -> Iterator[Problem]:
    if found := in_history(settings, window):
        yield found[1].within(f"history.{found[0].depth}")
    takes_system = settings.traits.system_messages is not False
    if problem := in_model_change(settings, window):
        yield problem if changes_tools(window) else replace(problem, field="history")
    turn = window.turn.copy() if added else window.turn
    for position, message in enumerate(added):
        if message.facts.role == "system" and not takes_system:
            yield _no_system_messages(settings).within(f"messages.{position}")
        if holds_summary(message) and settings.traits.compacts is False:
            reason = f"{settings.model} cannot read a compaction block."
            yield Problem("compaction_unsupported", f"messages.{position}.content", reason)
        if problem := _take(turn, message):
            yield problem.within(f"messages.{position}")
        if not settings.has_first_version and (problem := in_current_version(message.facts)):
            yield problem.within(f"messages.{position}")
    platform = settings.endpoint.platform
    if platform.lacks and (problem := unsupported.in_messages(platform, (m.raw for m in added))):
        yield problem
    if not any(map(holds_summary, added)):
        yield from _too_large(settings, window, added)


def _take(turn: TurnState, message: Message) -> Problem | None:
    facts = message.facts
    if any(block.flags & SIGNED for block in facts.blocks[1:]):
        return Problem("misplaced_block", "content", "a signed compaction block must come first.")
    if is_effort_only(facts) and not message.output_config:
        return Problem("empty_content", "content", "must not be empty without `output_config`.")
    withheld = resend.withheld(message)
    blocks = tuple(block for block in facts.blocks if block.index not in withheld)
    if facts.role == "assistant" and not blocks:
        return None  # It is stored, but never sent.
    return turn.take(message.number, Facts(facts.role, blocks))


def _no_system_messages(settings: Settings) -> Problem:
    reason = f"{settings.model} takes no system messages. Use `settings.system` or another model."
    return Problem("system_messages_unsupported", "role", reason)


def _too_large(settings: Settings, window: Window, added: Sequence[Message]) -> Iterator[Problem]:
    size = len(settings.raw) + window.size + sum(len(message.raw) + 1 for message in added)
    count = len(window.sent) + len(added)
    platform = settings.endpoint.platform
    if size > platform.max_body_bytes or count > MAX_MESSAGES:
        reason = (
            f"the request would hold {count:,} messages in {size:,} bytes, and {platform.title}"
            f" takes {MAX_MESSAGES:,} in {platform.max_body_bytes:,}. Send less, compact the"
            " conversation, or branch from an earlier message."
        )
        yield Problem("request_too_large", "messages", reason)


def _settings_problems(settings: Settings) -> Iterator[Problem]:
    def problem(field: str, reason: str) -> Problem:
        return Problem("invalid_settings", field, reason)

    values = settings.values
    yield from (problem(name, reason) for name, reason in _NOT_SETTINGS.items() if name in values)
    if dig(values, "resumption", "token"):
        yield problem("resumption.token", _ONE_REQUEST)
    try:
        shape = msgspec.convert(values, _Shape)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).partition(" - at `$.")
        missing = reason.rpartition("field `")[2].rstrip("`")
        yield problem(place.rstrip("`") or missing, f"{reason}.")
        return
    if not all(map(_BETA_NAME.fullmatch, shape.betas)):
        yield problem("betas", "each must be one beta name, of letters, digits, '.', '_' and '-'.")
    if lacking := unsupported.in_settings(settings.endpoint.platform, settings.known_as, values):
        yield lacking
    if settings.markers > MAX_CACHE_MARKERS:
        yield problem("cache_control", f"the API takes at most {MAX_CACHE_MARKERS} cache markers.")
    default = "disabled" if _THINKS_ON_REQUEST.match(base_name(settings.known_as)) else None
    thinking = dig(values, "thinking", "type") or default
    if thinking == "enabled" and version(settings.known_as) >= _NO_THINKING_BUDGET_FROM:
        yield problem("thinking.type", f'{settings.model} takes "adaptive", not "enabled".')
    for index, edit in enumerate(settings.edits):
        where = f"context_management.edits.{index}"
        trigger = dig(edit, "trigger", "value")
        if edit["type"] == COMPACT and trigger is not None and not _at_least(trigger, MIN_TRIGGER):
            yield problem(f"{where}.trigger.value", f"must be at least {MIN_TRIGGER:,} tokens.")
        if edit["type"] == COMPACT and settings.traits.compacts is False:
            yield problem(f"{where}.type", f"{settings.model} does not support compaction.")
        if edit["type"] == COMPACT and edit.get("instructions") and settings.options.preserve:
            yield problem(f"{where}.instructions", "give either this or `options.preserve`.")
        if edit["type"] == CLEAR_THINKING and thinking == "disabled":
            yield problem(where, "clearing thinking needs `thinking` to be enabled or adaptive.")
        keep = dig(edit, "keep", "value")
        if edit["type"] == CLEAR_THINKING and keep is not None and not _at_least(keep, 1):
            yield problem(f"{where}.keep.value", "must be at least 1.")


def _at_least(value: Any, minimum: int) -> bool:
    return isinstance(value, int) and value >= minimum
