"""Answering tool calls: with a claimant's results, or with the user's decision.

A result joins the tree at once, wherever the head has gone meanwhile, so that its call is spent.
The last one starts the run that goes on, in the same change.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from store.context.history.window import Window
from store.context.message import Body, Origin
from store.context.requests import api_errors
from store.conversations import appending, conversations, reactions
from store.db.statements import changed, delete, update
from store.db.tables.chat import ClaimRow
from store.errors import Conflict, InvalidInput
from store.records import clock
from store.records.change import Change
from store.records.run_state import Run
from store.runs import claims, pending_calls, runs

_DENIED = "The user declined this call, so it was not run."
_REFUSED = "The tool ran, but its result could not be given to you:"


class Answered(msgspec.Struct):
    """`run_id` is null while other calls lack a result, or if the conversation has moved on."""

    run_id: str | None


async def add(change: Change, claim_id: str, results: Sequence[msgspec.Raw]) -> int:
    """Store a claimant's results, and renew its claim. Gives the run that goes on, or 0."""
    claim = await claims.find(change, claim_id)
    body = appending.user_message(results)
    answered = appending.answered_by([body])
    if len(answered) < len(results):
        raise InvalidInput("results: each must be a tool_result block for a call of its own.")
    window = await change.window()
    is_current = _may_move_head(change) and all(
        window.turn.pending.get(call, 0) >= claim.message for call in answered
    )
    is_current = is_current and min(window.turn.pending.values()) == claim.message
    window = window if is_current else await change.window_at(claim.tip)
    with suppress(Conflict):  # A history that needs repair is no reason to lose a result.
        await appending.check_input(change, window, [body])
    window = await appending.append(change, window, [body], "caller")
    if window.turn.pending:
        renewed = changed(claim, tip=window.head, expires_at=clock.after(claim.seconds, change.now))
        change.writes.append(update(claim, renewed))
    else:
        change.writes.append(delete(ClaimRow, conversation=change.id, message=claim.message))
    return await _go_on(change, window) if is_current else 0


async def decide(change: Change, tool_use_id: str, approved: bool) -> int:
    """Record the user's decision. A call that is denied gets an error result at once."""
    conversations.check_writable(change)
    window = await change.window()
    calls = await pending_calls.find(change, window)
    if tool_use_id not in calls.unapproved:
        earlier = (await reactions.approvals(change)).values()
        if any((each.tool_use_id, each.approved) == (tool_use_id, approved) for each in earlier):
            return 0
        raise Conflict("This tool call does not wait for a decision.", code="not_waiting")
    if conversations.is_busy(change):
        raise conversations.busy(change, "Wait for it.")
    await reactions.decide(change, window.turn.pending[tool_use_id], tool_use_id, approved)
    number = 0
    if not approved:
        window = await pending_calls.repeat_results(change, window)
        window = await appending.append(
            change, window, [_errors([tool_use_id], _DENIED)], "closure"
        )
        number = await _go_on(change, window)
    # The decision is not stored yet, so reading the decisions would miss it.
    change.row.needs_approval = int(len(calls.unapproved) > 1)
    if change.row.waiting_run and not change.row.needs_approval:
        change.announce("run.approved", change.row.waiting_run)
    return number


async def replace_refused(change: Change, run: Run, window: Window, error: str) -> bool:
    """Go on from a branch with errors for the results that the API has refused, if it has.

    Their tools have run, so nobody will send them again, and every later request would fail too.
    """
    given = window.messages_from(run.produced[0]) if run.produced else []
    has_replied = any(each.facts.role == "assistant" for each in given)
    given = [each for each in given if appending.answered_by([Body(each.raw, each.facts)])]
    if has_replied or not given or run.failures >= change.store.config.max_attempts:
        return False
    blamed = {each.message.number for each in api_errors.suspects(error, window.sent)}
    if api_errors.is_too_long(error):
        is_theirs = 2 * sum(len(each.raw) for each in given) > window.size
        blamed = {max(given, key=lambda each: len(each.raw)).number} if is_theirs else set()
    if not blamed or not blamed <= {each.number for each in given}:
        return False
    branch = await change.window_at(given[0].parent)
    for each in given:
        body = Body(each.raw, each.facts)
        if each.number in blamed:
            body = _errors(sorted(appending.answered_by([body])), f"{_REFUSED} {error[:300]}")
        origin: Origin = "closure" if each.number in blamed else "tool"
        branch = await appending.append(change, branch, [body], origin, run=run.number)
    change.move_head(branch)
    run.produced = [each.number for each in branch.messages[-len(given) :]]
    return True


def _errors(calls: Sequence[str], reason: str) -> Body:
    result = {"type": "tool_result", "is_error": True, "content": reason}
    return appending.user_message([result | {"tool_use_id": call} for call in calls])


def _may_move_head(change: Change) -> bool:
    return not conversations.is_busy(change) or all(r.kind == "compact" for r in change.open())


async def _go_on(change: Change, window: Window) -> int:
    """Make the results the head, and have the model answer once all are there."""
    change.move_head(window)
    if window.turn.pending or change.row.hidden_at is not None:
        await runs.schedule(change)
        return 0
    # A budget that is used up fails the run at its call, with the results safely stored.
    run = change.add_run()
    reply = max(message.number for message in window.messages if message.facts.role == "assistant")
    run.answers, run.produced = True, [each.number for each in window.messages_from(reply + 1)]
    await runs.schedule(change)
    return run.number
