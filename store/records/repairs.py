"""Why the API would refuse a conversation, and the repair. A repair only adds to the record."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import msgspec

from store.context.history import summaries
from store.context.history.window import Window
from store.context.message import Body, Message
from store.context.sending import blame, refusals
from store.context.sending.blame import Suspect
from store.errors import Conflict
from store.records import appending, conversations, ids
from store.records.calling import call_reports
from store.records.change import Change
from store.records.running import runs
from store.records.running.run_state import Run, Summarising
from store.records.snapshot import Snapshot


class Offer(msgspec.Struct):
    type: Literal["append", "branch", "compact"]
    description: str


class Diagnosis(msgspec.Struct):
    code: str
    message: str
    message_id: str | None = None
    repair: Offer | None = None  # Null where the settings or the account are at fault.


@dataclass(frozen=True, slots=True)
class Finding:
    diagnosis: Diagnosis
    apply: Callable[[Change], Awaitable[Run | None]] | None = None


async def examine(snapshot: Snapshot) -> Finding | None:
    """The first thing that stands in the way of the next call."""
    settings, window = await snapshot.settings(), await snapshot.window()
    if problem := refusals.in_settings(settings) or refusals.in_model_change(settings, window):
        return Finding(Diagnosis(problem.code, str(problem)))
    if window.problem:
        message, problem = window.problem
        if problem.code == "tool_calls_pending":
            return _close_before(snapshot, message, str(problem))
        blocks = [b for b in message.facts.blocks if problem.field == f"content.{b.index}"]
        suspects = [Suspect(message, b) for b in blocks if problem.code != "unexpected_tool_result"]
        return _around(snapshot, window, message, problem.code, str(problem), suspects)
    if problem := refusals.find(settings, window):
        return await _shorten(snapshot, window, problem.code, str(problem))
    finding = await _from_last_refusal(snapshot, window)
    if window.turn.pending and snapshot.row.due_at is None and not (finding and finding.apply):
        why = f"Tool calls {', '.join(window.turn.pending)} have no result."
        offer = Offer("append", "Close them with error results that say the outcome is unknown.")
        return Finding(Diagnosis("tool_calls_pending", why, None, offer), _close)
    return finding


async def repair(change: Change, expected_head: str | None) -> tuple[Diagnosis | None, int]:
    """Apply the repair on offer. Gives what was wrong, and the run that mends it, if one does."""
    conversations.check_writable(change, expected_head)
    if runs.is_busy(change):
        raise conversations.busy(change, "Wait for it, or cancel it.")
    finding = await examine(change)
    if finding is None:
        return None, 0
    if finding.apply is None:
        raise Conflict(
            f"{finding.diagnosis.message} No change to the messages would help.", code="no_repair"
        )
    run = await finding.apply(change)
    await runs.schedule(change)
    return finding.diagnosis, run.number if run else 0


async def _from_last_refusal(snapshot: Snapshot, window: Window) -> Finding | None:
    """What the API said of this very history, which no rule could have foreseen."""
    if not snapshot.row.calls:
        return None
    call = await call_reports.numbered(snapshot, snapshot.row.calls)
    error = call.report().error
    is_refusal = call.outcome is not None and call.outcome.http_status in (400, 413)
    is_current = call.row.settings == snapshot.row.settings and any(
        message.number == call.row.parent for message in window.messages
    )
    if (
        not (error and is_refusal and is_current)
        or "on_demand_compaction" in call.recipe.adjustments
    ):
        return None
    if blame.is_too_long(error.message) or error.type == "request_too_large":
        return await _shorten(snapshot, window, "too_long", error.message)
    current = {message.number: message for message in window.sent}
    suspects = [
        each._replace(message=current[each.message.number])
        for each in blame.suspects(error.message, await call.messages())
        if each.message.number in current
    ]
    if suspects:
        return _around(
            snapshot, window, suspects[0].message, "refused_content", error.message, suspects
        )
    # Settings that have been answered before are not to blame, so what is new must be.
    new = blame.unanswered(window.sent)
    is_settled = window.trail.prefix == snapshot.row.settings or error.message.startswith(
        "messages"
    )
    if new and is_settled and not blame.is_about_the_account(error.message):
        return _around(snapshot, window, new[0], "refused", error.message, [])
    return Finding(Diagnosis("refused", error.message))


async def _shorten(snapshot: Snapshot, window: Window, code: str, why: str) -> Finding:
    account = snapshot.store.accounts.of(snapshot.row.tenant, (await snapshot.settings()).model)
    largest = max(window.sent, key=lambda message: len(message.raw))
    is_one_message = 2 * len(largest.raw) > window.size
    can_cut = next(summaries.cut_points(window), None) is not None
    if account.compacts and can_cut and not is_one_message and "compaction" not in window.features:
        offer = Offer("compact", "Summarise the longest prefix that fits, and keep the rest.")
        compact = partial(runs.submit_compaction, asked=Summarising(fit=True))
        return Finding(Diagnosis(code, why, None, offer), compact)
    if is_one_message:
        block = max(largest.facts.blocks, key=lambda block: block.size)
        return _around(snapshot, window, largest, code, why, [Suspect(largest, block)])
    return _around(snapshot, window, window.messages[len(window.messages) // 2], code, why, [])


def _around(
    snapshot: Snapshot,
    window: Window,
    message: Message,
    code: str,
    why: str,
    suspects: list[Suspect],
) -> Finding:
    """A branch with stand-ins for the suspects or, failing that, one from before `message`."""
    name = snapshot.message_id(message.number)
    # What follows a message from before the summary is no longer at hand, to be kept.
    is_recent = message.number >= window.trail.start
    if suspects and is_recent and all(each.can_be_left_out for each in suspects):
        offer = Offer("branch", "Branch without what was refused, keeping all that follows.")
        return Finding(Diagnosis(code, why, name, offer), partial(_replace, suspects=suspects))
    parent = ids.optional_message_id(snapshot.id, message.parent) or "the start"
    offer = Offer("branch", f"Go back to {parent}. Later messages stay on the old branch.")
    return Finding(Diagnosis(code, why, name, offer), partial(_go_back, head=message.parent))


def _close_before(snapshot: Snapshot, message: Message, why: str) -> Finding:
    async def apply(change: Change) -> None:
        following = _from(await change.window(), message.number)
        window = await change.window_at(message.parent)
        bodies = [Body(each.raw, each.facts) for each in following]
        answered = appending.answered_by(bodies[:1])
        closing = appending.closure(call for call in window.turn.pending if call not in answered)
        window = await appending.append(change, window, [closing], "closure")
        change.move_head(await appending.append(change, window, bodies, "repair"))

    offer = Offer("branch", "Branch with error results for those calls, and all that follows.")
    diagnosis = Diagnosis("tool_calls_pending", why, snapshot.message_id(message.number), offer)
    return Finding(diagnosis, apply)


async def _replace(change: Change, suspects: list[Suspect]) -> None:
    first = min((each.message for each in suspects), key=lambda message: message.number)
    bodies = []
    for message in _from(await change.window(), first.number):
        refused = [each for each in suspects if each.message.number == message.number]
        bodies.append(
            blame.without(message, refused) if refused else Body(message.raw, message.facts)
        )
    window = await change.window_at(first.parent)
    change.move_head(await appending.append(change, window, bodies, "repair"))


async def _go_back(change: Change, head: int) -> None:
    await conversations.switch(change, head)


async def _close(change: Change) -> None:
    await conversations.append(change, [], close_tool_calls=True)


def _from(window: Window, number: int) -> list[Message]:
    """The messages from `number` on, as they are sent. A later summary covers the old branch."""
    summary = window.trail.summary if window.trail.summary > number else 0
    found = (each for each in window.sent if each.number >= number and each.number != summary)
    return sorted(found, key=lambda message: message.number)
