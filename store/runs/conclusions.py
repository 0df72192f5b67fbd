"""What a call's outcome means for its run: a reply to append, a retry, or the end."""

import random
import re
from datetime import datetime

from msgspec.structs import replace

from store.calls import calls
from store.context.history import summaries
from store.context.history.window import Window
from store.context.lenient import dig
from store.context.message import BranchState, Ending, Message
from store.context.requests import api_errors, request
from store.context.requests.envelope import BINDING_BETA
from store.context.responses.exchange import Exchange, Reply, resumption_token
from store.context.settings import Settings
from store.conversations import appending
from store.pins import keeping
from store.records import clock
from store.records.change import Change
from store.records.run_state import SET_ASIDE, Run, Summarising
from store.runs import tool_results
from store.runs.steps import Send
from store.upstream.accounts import Accounts

MAX_RETRY_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 900
NO_FIT = "No part of the history is short enough to summarise. Branch before it."
_TIMED_OUT = (
    "The reply reached the API's time limit, and came without a token to go on from. Send a message"
    " that asks for the rest, or give the `parent_id` of the input to have it answered again."
)
_MAX_SUMMARIES_IN_A_ROW = 3
_NO_COMPACTION = re.compile(r"not support compaction|compact[_-]2026")
_UNBOUND = "The block is bound to a different conversation"


async def conclude(change: Change, lease: int, step: Send, exchange: Exchange) -> None:
    """Record the outcome. Only the worker that still holds the lease moves the run on."""
    if await calls.has_ended(change, step.call):
        return
    run = change.runs.get(step.run)
    if run is None or change.row.lease != lease or run.call != step.call.row.number:
        if (bill := await calls.end(change, step.call, exchange)) and run:
            run.add(bill)
        return
    run.call = 0
    settings = await change.settings(step.call.row.settings)
    message = None
    if error := step.call.request.pins and keeping.broken_by(change, step.call.request, exchange):
        run.fail(error.code or error.kind, str(error))  # The reply stays out of the transcript.
    elif exchange.outcome == "complete" and exchange.reply:
        run.failures = 0
        append = _append_summary if run.summarising else _append_reply
        message = await append(change, run, step, settings, exchange.reply)
    elif run.cancel:
        message = _append_partial_reply(change, run, step, exchange.reply)
    elif exchange.status != "cancelled":  # Otherwise its worker is handing it over.
        await _retry_or_fail(change, run, step, settings, exchange)
    if bill := await calls.end(change, step.call, exchange, message):
        run.add(bill)


async def _append_reply(
    change: Change, run: Run, step: Send, settings: Settings, reply: Reply
) -> Message:
    stop_reason = run.stop_reason = reply.ending.stop_reason or None
    is_pause = stop_reason == "compaction"
    resumes = bool(resumption_token(reply.values))
    # A resuming request must repeat the paused one. The API skips to a summary by itself.
    keep_from = None if resumes else 0
    # Turns that set off a second summary at once are too large to keep.
    if is_pause and not run.summaries:
        account = await change.store.shared(Accounts).of(change.row.tenant, settings.model)
        trigger = request.compaction_trigger(settings, account)
        turns = settings.options.keep_last_turns
        keep_from = summaries.start_of_last_turns(step.window, turns, trigger)
    window = appending.append_reply(
        change,
        step.window,
        reply.body,
        reply.ending,
        call=step.call.row.number,
        run=run.number,
        number=step.message,
        branch_state=state_after_reply(step.window.branch_state, reply, settings.prefix),
        keep_from=keep_from,
    )
    message = await _make_head(change, run, settings, window, with_note=is_pause)
    run.summaries = run.summaries + 1 if is_pause else 0
    run.unbinding = None  # The branch state now remembers it.
    if run.summaries >= _MAX_SUMMARIES_IN_A_ROW:
        run.fail("compaction_loop", "The API kept pausing to compact, without ever replying.")
    elif is_pause or resumes or stop_reason == "pause_turn" or window.turn.pending:
        run.steps += 1
    elif stop_reason == "server_timeout":
        run.fail("server_timeout", _TIMED_OUT)
    else:
        run.move("finish")
    return message


async def _append_summary(
    change: Change, run: Run, step: Send, settings: Settings, reply: Reply
) -> Message | None:
    if reply.ending.stop_reason == "model_context_window_exceeded" and _shorten(run, step):
        return None
    plan, run.summarising = run.summarising, None
    run.summaries += 1
    run.stop_reason = reply.ending.stop_reason or None
    if plan is None or not summaries.holds_summary(reply.body):
        if run.kind == "compact":
            message = f"The model wrote no summary (stop reason: {run.stop_reason}). Try again."
            run.fail("no_summary", message)
        return None
    window = await change.window()
    arrived = window.messages_from(step.window.head + 1)
    fitted = step.window.branch_state
    window = appending.append_reply(
        change,
        window,
        reply.body,
        reply.ending,
        call=step.call.row.number,
        run=run.number,
        branch_state=replace(
            window.branch_state,
            unbound_through=fitted.unbound_through,
            stripped_through=fitted.stripped_through,
        ),
        keep_from=plan.keep_from or (arrived[0].number if arrived else 0),
    )
    summary = await _make_head(change, run, settings, window, with_note=True)
    # What is kept may itself be longer than the longest prefix that fitted.
    is_still_long = plan.may_shorten and window.size > step.call.request.size
    if is_still_long and next(summaries.cut_points(window), None):
        run.summarising = Summarising(fit=True)
    elif run.kind == "compact":
        run.move("finish")
    return summary


def _shorten(run: Run, step: Send) -> bool:
    """Halve a prefix that was thought to fit and did not. False if the run looks for no fit."""
    plan = run.summarising
    if not (plan and plan.may_shorten):
        return False
    points = summaries.cut_points(step.window)
    if earlier := [message.number for message in points if message.number < plan.keep_from]:
        plan.keep_from, run.failures = earlier[(len(earlier) - 1) // 2], 0
    else:
        run.fail("no_fit", NO_FIT)
    return True


def _append_partial_reply(
    change: Change, run: Run, step: Send, reply: Reply | None
) -> Message | None:
    body = reply.text_so_far() if reply and step.message else None
    if body is None:
        return None
    window = appending.append_reply(
        change,
        step.window,
        body,
        Ending("cancelled"),
        call=step.call.row.number,
        run=run.number,
        number=step.message,
    )
    change.move_head(window)
    run.produced.append(window.head)
    return window.messages[-1]


async def _make_head(
    change: Change, run: Run, settings: Settings, window: Window, *, with_note: bool
) -> Message:
    """Make the reply the head, followed by the note that goes after a summary."""
    message = window.messages[-1]
    run.produced.append(message.number)
    note = settings.options.note_after_summary
    is_summary = window.branch_state.summary == message.number
    if with_note and note and is_summary and window.turn.is_settled:
        bodies = [appending.user_message(note)]
        window = await appending.append(change, window, bodies, "note", run=run.number)
        run.produced.append(window.head)
    change.move_head(window)
    return message


def state_after_reply(branch_state: BranchState, reply: Reply, prefix: int) -> BranchState:
    """The branch state with what a reply reported: the size of the context, and its container."""
    branch_state = replace(branch_state, prefix=prefix, context_tokens=reply.context_tokens)
    container = dig(reply.values, "container", "id")
    try:
        expires = datetime.fromisoformat(dig(reply.values, "container", "expires_at"))
    except (TypeError, ValueError):
        return branch_state
    expires_at = clock.stored(expires) / clock.SECOND
    return replace(branch_state, container=str(container or ""), container_expires=expires_at)


async def _retry_or_fail(
    change: Change, run: Run, step: Send, settings: Settings, exchange: Exchange
) -> None:
    """Arrange another attempt where one can succeed; otherwise fail the run."""
    kind, message, _ = exchange.problem()
    config = change.store.config
    run.failures += 1
    if exchange.http_status == 400 and _adapt_to_refusal(change, run, step, settings, message):
        return
    if (api_errors.is_too_long(message) or kind == "request_too_large") and _shorten(run, step):
        return
    wait = exchange.retry_after()
    is_worth_it = exchange.may_succeed_later() and wait <= MAX_RETRY_AFTER_SECONDS
    if is_worth_it and run.failures < config.max_attempts:
        backoff = min(config.retry_seconds * 2 ** (run.failures - 1), MAX_RETRY_SECONDS)
        run.not_before = clock.after(wait + backoff * random.uniform(0.25, 1), change.now)
        return
    if run.summarising and run.kind == "reply":
        # The summary was the worker's own idea, and the reply may well work without it.
        run.summarising, run.summaries, run.failures = None, run.summaries + 1, 0
        return
    is_refusal = exchange.http_status == 400 and _UNBOUND not in message
    if is_refusal and await tool_results.replace_refused(change, run, step.window, message):
        return
    withdrawn = is_refusal and await keeping.withdraw_refused(change, step.call.request, message)
    if withdrawn is True:
        return
    if withdrawn:
        kind, message = withdrawn.code or withdrawn.kind, str(withdrawn)
    elif is_refusal and _blames_input(run, step.window, message):
        # Left at the head, it would make every later request fail too.
        before = step.window.messages_from(run.inputs[0])[0].parent
        change.move_head(await change.window_at(before))
        message += SET_ASIDE
    elif exchange.http_status in (400, 413):
        message += f" (GET /v1/conversations/{change.public_id}/repair may offer a repair.)"
    run.fail(kind, message)


def _blames_input(run: Run, window: Window, error: str) -> bool:
    """Whether the API refused what this run was given, rather than the history before it."""
    given = window.messages_from(run.inputs[0]) if run.inputs and not run.produced else []
    if not given or given[0].number != run.inputs[0]:
        return False
    if api_errors.is_too_long(error):
        return 2 * sum(len(message.raw) for message in given) > window.size
    suspects = api_errors.suspects(error, window.sent)
    return bool(suspects) and all(each.message.number >= run.inputs[0] for each in suspects)


def _adapt_to_refusal(
    change: Change, run: Run, step: Send, settings: Settings, message: str
) -> bool:
    """Learn from a refusal that a changed request would avoid. False if there is nothing to try."""
    recipe = step.call.request.recipe
    asked_by_caller = BINDING_BETA in settings.values.get("betas", ())
    accounts = change.store.shared(Accounts)
    # Bedrock does not say which beta it refuses, so those that OnRecord added go one by one.
    is_unnamed = "invalid beta flag" in message and not settings.values.get("betas")
    is_refused = BINDING_BETA in message or is_unnamed
    if is_refused and BINDING_BETA in recipe.betas and not asked_by_caller:
        change.writes.append(accounts.learn_no_binding_report(change.row.tenant))
        return "binding_report_unavailable" not in recipe.adjustments
    is_guess = "compaction_enabled" in recipe.adjustments and settings.traits.compacts is None
    if is_guess and (is_unnamed or _NO_COMPACTION.search(message)):
        accounts.learn_model(settings.endpoint, settings.model, False)
        return run.failures < change.store.config.max_attempts
    was_dropping = "drop_unbound_thinking" in recipe.adjustments
    is_unbound = _UNBOUND in message or (was_dropping and "block_binding" in message)
    chosen = dig(settings.values, "thinking", "block_binding", "prefix_mismatch_behavior")
    if not is_unbound or "error" in (chosen, settings.options.on_thinking_mismatch):
        return False
    tried, run.unbinding = run.unbinding, "strip" if run.unbinding or was_dropping else "drop"
    return tried != "strip"
