"""What callers do with runs: submit them and cancel them. `steps` is the worker's side."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from store.context.blocks import SIGNED, is_effort_only
from store.context.history import summaries
from store.context.history.window import Window
from store.context.message import Body
from store.context.requests import refusals
from store.conversations import appending, bound_settings, conversations
from store.conversations.conversations import is_busy
from store.errors import Conflict, InvalidInput, LimitReached
from store.records import ids
from store.records.change import Change
from store.records.run_state import Run, Summarising
from store.records.snapshot import Snapshot
from store.runs import client_history, paused_turns, pending_calls
from store.usage import limits

OnBusy = Literal["enqueue", "reject", "interrupt"]

WORK = "work"  # A topic: a conversation has become due.
CANCEL = "cancel"  # A topic whose payload is a conversation with a run to stop.
MAX_OPEN_RUNS = 100
_PAUSES = ("pause_turn", "compaction")


class Submission(msgspec.Struct, frozen=True):
    bodies: Sequence[Body] = ()
    expected_head: str | None = None
    parent_id: str | None = None
    on_busy: OnBusy = "enqueue"
    close_tool_calls: bool = False


async def submit(change: Change, asked: Submission) -> Run:
    """Queue a run. Its input is checked now, and joins the transcript when the run starts."""
    conversations.check_writable(change, asked.expected_head)
    parent = None if asked.parent_id is None else ids.parse_message(change.id, asked.parent_id)
    window = await (change.window() if parent is None else change.window_at(parent))
    is_at_rest = parent is None and not is_busy(change)
    if window.turn.pending and is_at_rest and not appending.answered_by(asked.bodies):
        window = await pending_calls.repeat_results(change, window)
    window = await client_history.restore(change, window)
    if problem := refusals.in_last_input(await bound_settings.bind(change), asked.bodies):
        raise appending.refusal(change, problem)
    interrupts = is_busy(change) and _apply_on_busy(change, asked)
    closes = asked.close_tool_calls or interrupts
    if is_busy(change) and parent is None:
        # It will follow a reply that is not written yet, and is checked again when it joins.
        await appending.check_input(change, window, asked.bodies, close=True)
    else:
        closing = await appending.check_input(change, window, asked.bodies, close=closes)
        if not closing and all(is_effort_only(body.facts) for body in asked.bodies):
            await check_answerable(change, window)
    run = await _add(change)
    run.parent, run.closes = parent, closes
    run.answers = closes or parent is not None or bool(appending.answered_by(asked.bodies))
    if asked.bodies:
        run.has_input = True
        change.inputs[run.number] = asked.bodies
    await schedule(change)
    return run


async def submit_compaction(change: Change, asked: Summarising) -> Run:
    conversations.check_writable(change)
    settings = await bound_settings.bind(change)
    if settings.traits.compacts is False:
        raise Conflict(
            f"{settings.model} does not support compaction.", code="compaction_unsupported"
        )
    check_compactable(change, await change.window())
    run = await _add(change)
    run.kind, run.summarising, run.answers = "compact", asked, True
    await schedule(change)
    return run


async def cancel(change: Change, number: int) -> None:
    """End a run that no worker holds; flag one that a worker does. An ended run stays as it is."""
    run = change.runs.get(number)
    if run is None:
        if number > change.row.runs:
            raise ids.missing("run", ids.run_id(change.id, number))
    elif run.status == "running":
        _request_cancel(change, run)
    else:
        run.move("cancel")
    await schedule(change)


async def next_run(change: Change) -> Run | None:
    """The run under way, or the oldest that may start."""
    waiting = change.open()
    if running := [run for run in waiting if run.status == "running"]:
        return running[0]
    if going_on := [run for run in waiting if run.produced]:  # From results that are stored.
        return going_on[0]
    is_held = bool(waiting) and bool((await change.window()).turn.pending)
    return next((run for run in waiting if run.answers or not is_held), None)


async def schedule(change: Change) -> None:
    """Set `due_at`, when a worker should take the conversation, unless one holds it."""
    if change.row.lease:
        return
    await pending_calls.note_waiting(change)
    run = await next_run(change)
    due_at = change.row.due_at
    if run is None:
        change.row.due_at = None
    elif due_at is None or run.not_before or due_at > change.now:
        await limits.take_concurrency_slot(change)
        change.row.due_at = max(change.now, run.not_before)
        change.afterwards.append(lambda: _wake(change))


async def check_answerable(snapshot: Snapshot, window: Window) -> None:
    """Raise unless the model has something to answer, or a paused turn to go on with."""
    if window.turn.pending:
        raise Conflict(str(window.turn.unanswered("messages")), code="tool_calls_pending")
    last = window.last_said
    if await paused_turns.find(snapshot, window):
        return
    if await paused_turns.lacks_token(snapshot, window):
        raise InvalidInput(
            "messages: only a resumption token continues this paused reply, and a fork or a repair"
            " does not copy it. Send a message, or continue the reply where it was made.",
            code="nothing_to_answer",
        )
    if last is None or (last.facts.role == "assistant" and not is_paused(window)):
        raise InvalidInput(
            "messages: there is nothing to answer. Send a message, or give the `parent_id` of an"
            " earlier user message to have it answered again.",
            code="nothing_to_answer",
        )


def is_paused(window: Window) -> bool:
    last = window.last_said
    if last is None or any(block.flags & SIGNED for block in last.facts.blocks):
        return False
    is_summary_alone = summaries.holds_summary(last) and len(last.facts.blocks) == 1
    return last.ending.stop_reason in _PAUSES or is_summary_alone


def check_compactable(change: Change, window: Window) -> None:
    if "compaction" in window.features:
        raise Conflict(
            "This conversation holds a threshold compaction block, which the API is not known to"
            " accept in an on-demand request. It goes on compacting at its trigger; lower"
            " `context_management`'s trigger to compact sooner.",
            code="threshold_summary_in_window",
        )
    if all(message.number == window.branch_state.summary for message in window.sent):
        raise Conflict("There is nothing to summarise yet.", code="nothing_to_summarise")
    if window.problem:
        raise appending.refusal(change, window.problem[1].within("history"))


async def _add(change: Change) -> Run:
    if len(change.open()) >= MAX_OPEN_RUNS:
        message = f"{MAX_OPEN_RUNS} runs are waiting in this conversation. Wait, or cancel some."
        raise LimitReached(message, code="queue_full", retry_after=1)
    await limits.check_budget(change)
    return change.add_run()


def _apply_on_busy(change: Change, asked: Submission) -> bool:
    """Deal with the runs ahead of a new one as its `on_busy` says. True if it interrupts them."""
    if asked.on_busy == "interrupt":
        for run in change.open():
            _request_cancel(change, run)
            run.closes = run.answers = True  # Nothing may hold it back behind its interrupter.
        return True
    if asked.on_busy == "reject":
        raise conversations.busy(change, "Wait for it, or set `on_busy`.")
    if asked.parent_id is not None or asked.expected_head is not None:
        way_out = 'It is about to move the head. Wait for it, or set `on_busy` to "interrupt".'
        raise conversations.busy(change, way_out)
    return False


def _request_cancel(change: Change, run: Run) -> None:
    """Ask the worker to cancel. A queued run still adds its input, but makes no call."""
    run.cancel, run.not_before = True, 0
    change.afterwards.append(lambda: change.store.bus.notify(CANCEL, str(change.id)))


def _wake(change: Change) -> None:
    if not change.row.lease:
        change.store.bus.notify(WORK)
