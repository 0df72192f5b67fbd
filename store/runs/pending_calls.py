"""Which of the tool calls that lack a result at the head may still be run.

A call is spent if it has a result on another branch, or was copied into a fork. A spent call is
never handed out: it gets its earlier result again when the conversation goes on.
"""

from contextlib import suppress
from typing import NamedTuple, cast

from store.context import text
from store.context.history.window import Window
from store.context.wire import Json
from store.conversations import appending, reactions, transcript
from store.db.tables.conversations import RunRow
from store.errors import Erased, NotFound
from store.records import spans
from store.records.callers import WORKER
from store.records.change import Change
from store.records.snapshot import Snapshot
from store.records.store import Store

_COPIED = (
    "This call was made in the conversation that this one was copied from, and is not run again."
    " Its result is not known here. It may have taken effect: do not repeat it unless asked to."
)


class PendingCalls(NamedTuple):
    message: int  # The one that made the oldest of them; 0 if there is none.
    open: dict[str, str]  # Those that may be run, each with its tool's name.
    unapproved: list[str]  # Those of them that wait for the user's decision.
    spent: list[Json]  # The results of the others.


async def find(snapshot: Snapshot, window: Window) -> PendingCalls:
    pending = window.turn.pending
    if not pending:
        return PendingCalls(0, {}, [], [])
    results: dict[str, Json] = {}
    for number in set(pending.values()):
        found = await _results(snapshot, number)
        for call in (call for call in pending if pending[call] == number):
            if call in found:
                results[call] = found[call]
            elif _is_copy(snapshot, number):
                results[call] = {"type": "tool_result", "tool_use_id": call, "content": _COPIED}
    names = {call: name for call, name in window.pending_tools().items() if call not in results}
    guarded = (await snapshot.settings()).options.approve_tools or ()
    decided = await reactions.approvals(snapshot) if guarded else {}
    unapproved = [
        call
        for call, name in names.items()
        if name in guarded and (snapshot.message_id(pending[call]), call) not in decided
    ]
    return PendingCalls(min(pending.values()), names, unapproved, list(results.values()))


async def answered_elsewhere(snapshot: Snapshot, window: Window) -> set[str]:
    spent = (await find(snapshot, window)).spent
    return {result["tool_use_id"] for result in spent if result.get("content") != _COPIED}


async def repeat_results(change: Change, window: Window) -> Window:
    """Give the spent calls at the head their earlier results."""
    if spent := (await find(change, window)).spent:
        window = await appending.append(change, window, [appending.user_message(spent)], "tool")
        change.move_head(window)
    return window


async def note_waiting(change: Change) -> None:
    """Have the conversation's row say which run waits for results now, for the list of runs."""
    row = change.row
    handed = [run.number for run in change.runs.values() if run.status == "requires_action"]
    if row.erased_at is not None or not (
        handed or row.waiting_run or row.head != change.before.head
    ):
        return
    calls = await find(change, await change.window())
    number = (handed[-1] if handed else await _run_of(change, calls)) if calls.open else 0
    row.waiting_run, row.needs_approval = number, int(bool(number and calls.unapproved))


async def _run_of(change: Change, calls: PendingCalls) -> int:
    """The run that handed these calls to the caller, if one did. A cancelled run did not."""
    if calls.message > change.before.messages or spans.node(change.spans, calls.message):
        return 0
    (node,) = await change.nodes([calls.message])
    row = await change.database.get(RunRow, conversation=change.id, number=node.span.run)
    return row.number if row and row.status == "requires_action" else 0


def _is_copy(snapshot: Snapshot, number: int) -> bool:
    return number <= snapshot.row.forked_at


async def _results(snapshot: Snapshot, number: int) -> dict[str, Json]:
    """The stored results of a message's calls, on any branch here or in a fork's origin."""
    found: dict[str, Json] = {}
    if _is_copy(snapshot, number):
        with suppress(Erased, NotFound):
            origin = await cast(Store, snapshot.store).read(WORKER, snapshot.row.forked_from)
            if origin.row.user == snapshot.row.user:
                found = await _results(origin, number)
    last = (snapshot.before if isinstance(snapshot, Change) else snapshot.row).messages
    if number >= last:
        return found
    reply = {number}  # The message, and any that continue it.
    turn = {number}  # Those, and all that follows them without another reply in between.
    for span in await spans.overlapping(snapshot.database, snapshot.id, number + 1, last):
        numbers = range(max(span.first, number + 1), span.last + 1)
        if spans.Node(numbers[0], span).parent not in (reply if span.call else turn):
            continue
        reply.update(numbers if span.call else ())
        turn.update(numbers)
        async for _, message in transcript.scan(snapshot, numbers):
            for block in text.blocks_of(message.raw):
                call = str(block.get("tool_use_id"))
                # What a tool gave counts for more than the closing of its call.
                if block["type"] == "tool_result" and not (
                    span.origin == "closure" and call in found
                ):
                    found[call] = block
    return found
