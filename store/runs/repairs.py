"""Why the API would refuse a conversation, and the repair. A repair only adds to the record.

One repair mends every place that has the fault, and takes no words away to mend something else.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from store.calls import call_reports
from store.calls.calls import last_turn_call
from store.context import wire
from store.context.history import summaries
from store.context.history.window import Window
from store.context.message import Message
from store.context.requests import api_errors, fixes, references, refusals, structure
from store.context.requests.api_errors import Suspect
from store.context.requests.draft import Draft
from store.context.settings import Settings, split_system, with_moved_system
from store.conversations import conversations
from store.errors import Conflict
from store.records import offload
from store.records.change import Change
from store.records.run_state import Run, Summarising
from store.records.snapshot import Snapshot
from store.runs import rewrite, runs, served_models
from store.upstream.accounts import Accounts

_FULLEST = 0.9  # Of what the API takes. Bytes only suggest tokens, and a reply needs room too.
_TOO_LONG = (
    "Only removing what was said would shorten it. Choose a model that can compact or that has a"
    " larger context, or move the `head` back."
)


class Offer(msgspec.Struct):
    type: Literal["append", "branch", "compact"]
    description: str


class Diagnosis(msgspec.Struct):
    code: str
    message: str
    message_id: str | None = None
    repair: Offer | None = None  # Null where no edit of the messages is known to help.


@dataclass(frozen=True, slots=True)
class RepairPlan:
    diagnosis: Diagnosis
    apply: Callable[[Change], Awaitable[Run | None]] | None = None


class _Refusal(NamedTuple):
    """The API's error for the current history."""

    error: str
    is_too_long: bool
    suspects: list[Suspect]


async def examine(snapshot: Snapshot) -> RepairPlan | None:
    """Diagnose what would stop the next call, and plan a repair. None if nothing would."""
    settings, window = await served_models.bind(snapshot), await snapshot.window()
    refusal = await _last_refusal(snapshot, window)
    work = partial(_examine, snapshot, settings, window, refusal)
    plan = await offload.for_messages(window.raws, work)
    if plan and plan.apply:
        return plan
    if problem := refusals.in_settings(settings):
        return RepairPlan(Diagnosis(problem.code, str(problem)))
    if window.turn.pending and snapshot.row.due_at is None:
        why = f"Tool calls {', '.join(window.turn.pending)} have no result."
        offer = Offer("append", "Close them with error results that say the outcome is unknown.")
        return RepairPlan(Diagnosis("tool_calls_pending", why, None, offer), _close)
    return plan


async def repair(change: Change, expected_head: str | None) -> tuple[Diagnosis | None, int]:
    """Apply the repair on offer. Gives what was wrong, and the run that mends it, if one does."""
    conversations.check_writable(change, expected_head)
    if conversations.is_busy(change):
        raise conversations.busy(change)
    plan = await examine(change)
    if plan is None:
        return None, 0
    if plan.apply is None:
        raise Conflict(f"{plan.diagnosis.message} There is no repair for this.", code="no_repair")
    run = await plan.apply(change)
    await runs.schedule(change)
    return plan.diagnosis, run.number if run else 0


async def _last_refusal(snapshot: Snapshot, window: Window) -> _Refusal | None:
    if not (last := last_turn_call(snapshot.row)):
        return None
    call = await call_reports.numbered(snapshot, last)
    error = call.report().error
    is_refusal = call.outcome is not None and call.outcome.http_status in (400, 413)
    is_current = call.row.settings == snapshot.row.settings and any(
        message.number == call.row.parent for message in window.messages
    )
    if not (error and is_refusal and is_current):
        return None
    current = {message.number: message for message in window.sent}
    suspects = []
    for each in api_errors.suspects(error.message, await call.messages()):
        if message := current.get(each.message.number):
            # The call may have carried the message in another form than the worker does.
            blocks = {(block.index, block.type): block for block in message.facts.blocks}
            block = each.block and blocks.get((each.block.index, each.block.type))
            suspects += [Suspect(message, block, each.field)] if block or not each.block else []
    if "on_demand_compaction" in call.recipe.adjustments and not suspects:
        return None
    is_too_long = api_errors.is_too_long(error.message) or error.type == "request_too_large"
    return _Refusal(error.message, is_too_long, suspects)


def _examine(
    snapshot: Snapshot, settings: Settings, window: Window, refusal: _Refusal | None
) -> RepairPlan | None:
    foreseen = _diagnose_locally(snapshot, settings, window)
    if foreseen is None:
        if problem := refusals.find(settings, window):
            share = settings.endpoint.platform.max_body_bytes / (len(settings.raw) + window.size)
            diagnosis = Diagnosis(problem.code, str(problem))
            return _shorten(snapshot, settings, window, diagnosis, min(share, 1))
        if refusal is None:
            return None
        if refusal.is_too_long:
            diagnosis = Diagnosis("too_long", refusal.error)
            return _shorten(
                snapshot, settings, window, diagnosis, api_errors.share_that_fits(refusal.error)
            )
    error, _, suspects = refusal or _Refusal("", False, [])
    draft = Draft(window.sent)
    undeclared = references.undeclared(settings, window) | api_errors.missing_tools(error)
    mend_structure = partial(
        structure.fix, undeclared=undeclared, has_first_version=settings.has_first_version
    )
    fixes.fix_cause(draft, window, error, suspects)
    if refusals.in_model_change(settings, window) and not refusals.changes_tools(window):
        if settings.traits.system_messages is False:
            fixes.move_system_messages(draft)
        if settings.traits.compacts is False:
            fixes.summaries_to_text(draft)
    mend_structure(draft)
    if not (draft.done or foreseen):
        # Content is the last thing to go. Settings that were answered before are not to blame.
        is_new = window.branch_state.prefix == snapshot.row.settings or error.startswith("messages")
        if not suspects and is_new and error and api_errors.may_be_about_messages(error):
            suspects = fixes.new_content(window)
        fixes.replace_refused(draft, error, suspects)
        mend_structure(draft)
    named = refusal.suspects[0].message if refusal and refusal.suspects else None
    code = "refused_content" if named else "refused"
    return _offer(foreseen or Diagnosis(code, error, _id(snapshot, named)), draft)


def _diagnose_locally(snapshot: Snapshot, settings: Settings, window: Window) -> Diagnosis | None:
    """A fault of the history that shows without asking the API."""
    if found := refusals.in_history(settings, window):
        return Diagnosis(found[1].code, str(found[1]), _id(snapshot, found[0]))
    if problem := refusals.in_model_change(settings, window):
        return Diagnosis(problem.code, str(problem))
    if names := references.undeclared(settings, window):
        return Diagnosis("undeclared_tool", references.describe(names))
    return None


def _shorten(
    snapshot: Snapshot, settings: Settings, window: Window, diagnosis: Diagnosis, share: float
) -> RepairPlan:
    """Plan a repair for a request that is too long. The API would take `share` of it."""
    size = len(settings.raw) + window.size
    draft, limit = Draft(window.sent), size * share * _FULLEST
    excess = size - limit - fixes.remove_oversized(draft, window.sent, limit)
    if excess <= 0:
        return _offer(diagnosis, draft)
    compacts = snapshot.store.shared(Accounts).compacts(settings.endpoint, settings.model)
    if compacts and len(settings.raw) < limit and next(summaries.cut_points(window), None):
        if "compaction" in window.features:
            fixes.summaries_to_text(draft)  # An on-demand request may not hold this kind.
        draft.done["Summarise the longest prefix that fits, and keep the rest."] = None
        return _offer(diagnosis, draft, compacts=True)
    if fixes.remove_oldest(draft, excess) >= excess:
        return _offer(diagnosis, draft)
    return RepairPlan(Diagnosis(diagnosis.code, f"{diagnosis.message}. {_TOO_LONG}"))


def _offer(diagnosis: Diagnosis, draft: Draft, *, compacts: bool = False) -> RepairPlan:
    changes = draft.changes() if draft.done else {}
    if not (changes or compacts):
        return RepairPlan(diagnosis)

    async def apply(change: Change) -> Run | None:
        if changes:
            await rewrite.branch(change, changes)
        if draft.system:
            await _extend_system_prompt(change, draft.system)
        return await runs.submit_compaction(change, Summarising(fit=True)) if compacts else None

    diagnosis.repair = Offer("compact" if compacts else "branch", " ".join(draft.done))
    return RepairPlan(diagnosis, apply)


async def _extend_system_prompt(change: Change, blocks: list[wire.Json]) -> None:
    previous = await change.settings()
    raw = with_moved_system(previous.raw, [*split_system(previous.raw)[1], *blocks])
    await conversations.add_settings(change, Settings(raw, previous.options), previous)


async def _close(change: Change) -> None:
    await conversations.append(change, [], close_tool_calls=True)


def _id(snapshot: Snapshot, message: Message | None) -> str | None:
    return snapshot.message_id(message.number) if message and message.number else None
