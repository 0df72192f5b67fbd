"""Claims: one caller at a time may run the tool calls that a conversation waits for.

A claim is a lease. It is taken, renewed and ended within changes, so two callers cannot both win.
"""

from datetime import datetime
from typing import Annotated, Any

import msgspec

from store.context.history.window import Window
from store.conversations import conversations
from store.db.statements import changed, insert, new, update
from store.db.tables.chat import ClaimRow
from store.errors import Conflict
from store.records import clock, ids
from store.records.change import Change
from store.records.snapshot import Snapshot
from store.runs import pending_calls, resume

DEFAULT_SECONDS = 30
Seconds = Annotated[int, msgspec.Meta(ge=0, le=3600)]


class ClaimedCall(msgspec.Struct):
    id: str
    name: str
    input: Any
    may_have_run: bool  # An earlier claim was given it, and ended without its result.


class Claim(msgspec.Struct, kw_only=True):
    id: str
    conversation_id: str
    user: str | None
    expires_at: datetime
    round: int  # How many replies in a row have called tools. 0 in the answer to a renewal.
    tool_uses: list[ClaimedCall]  # Empty in the answer to a renewal.


class ClaimState(msgspec.Struct):
    message_id: str | None  # The reply whose calls lack a result.
    held: bool
    expires_at: datetime | None


async def take(change: Change, seconds: int, run: int = 0) -> Claim | None:
    """Claim the calls at the head, if they are those of `run`. None if there are none to run."""
    conversations.check_writable(change)
    await pending_calls.note_waiting(change)
    window = await change.window()
    calls = await pending_calls.find(change, window)
    if not calls.open or (run and run != change.row.waiting_run):
        return None
    if conversations.is_busy(change):
        raise conversations.busy(change, "Wait for it.")
    earlier = await change.database.get(ClaimRow, conversation=change.id, message=calls.message)
    if earlier and earlier.expires_at > change.now:
        raise Conflict(
            "Another process has claimed these tool calls. Leave them to it, or claim them once"
            " its claim has lapsed.",
            code="claimed",
        )
    if calls.unapproved:
        waiting = ", ".join(calls.unapproved)
        raise Conflict(f"The user has yet to decide on {waiting}.", code="approval_required")
    window = await pending_calls.repeat_results(change, window)
    row = new(
        ClaimRow,
        conversation=change.id,
        message=calls.message,
        token=ids.random_id(),
        expires_at=clock.after(seconds, change.now),
        tip=window.head,
        seconds=seconds,
    )
    change.writes.append(update(earlier, row) if earlier else insert(row))
    uses = [
        ClaimedCall(block["id"], block.get("name", ""), block.get("input"), earlier is not None)
        for block in resume.pending_tool_uses(window)
    ]
    return _report(change, row, uses, _rounds(window))


async def renew(change: Change, claim_id: str, seconds: int) -> Claim:
    """Have a claim last `seconds` from now. With 0, give it up."""
    row = await find(change, claim_id)
    renewed = changed(row, expires_at=clock.after(seconds, change.now), seconds=seconds)
    change.writes.append(update(row, renewed))
    return _report(change, renewed, [], 0)


async def find(snapshot: Snapshot, claim_id: str) -> ClaimRow:
    """A claim that is still its holder's. One that has lapsed is, until another is taken."""
    for row in await snapshot.database.find(ClaimRow, conversation=snapshot.id):
        if row.token and _public_id(row) == claim_id:
            return row
    raise Conflict(
        "This claim has ended, or another process has taken it over. Run none of its calls.",
        code="claim_lost",
    )


async def state(snapshot: Snapshot) -> ClaimState:
    message = min((await snapshot.window()).turn.pending.values(), default=0)
    row = await snapshot.database.get(ClaimRow, conversation=snapshot.id, message=message)
    return ClaimState(
        ids.optional_message_id(snapshot.id, message),
        row is not None and row.expires_at > clock.now(),
        clock.shown(row.expires_at) if row else None,
    )


def not_waiting() -> Conflict:
    return Conflict(
        "No tool call waits to be run here: each has a result, on this branch or another, or was"
        " copied from another conversation. To go on, start a run.",
        code="not_waiting",
    )


def _rounds(window: Window) -> int:
    count = 0
    for message in reversed(window.messages):
        kinds = {block.type for block in message.facts.blocks}
        if message.facts.role == "user" and "tool_result" not in kinds:
            break
        count += "tool_use" in kinds
    return count


def _public_id(row: ClaimRow) -> str:
    return f"claim_{row.token:016x}"


def _report(change: Change, row: ClaimRow, uses: list[ClaimedCall], rounds: int) -> Claim:
    return Claim(
        id=_public_id(row),
        conversation_id=change.public_id,
        user=change.row.user or None,
        expires_at=clock.shown(row.expires_at),
        round=rounds,
        tool_uses=uses,
    )
