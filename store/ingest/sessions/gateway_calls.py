"""The calls that the gateway recorded in a session's conversation, found by their response ids."""

from store.calls import call_reports
from store.context.lenient import as_text
from store.conversations import transcript
from store.db.tables.conversations import SIDE_SOURCES
from store.db.tables.sessions import AgentSession
from store.ingest.sessions import marks
from store.ingest.sessions.marks import EntryMarks, EntryPosition
from store.records.change import Change

_CALLS_AT_A_TIME = 200


async def mark(change: Change, session: AgentSession) -> bool:
    """Mark the responses that are new since the last look. Gives whether a call is running."""
    known, is_running = change.part(EntryMarks), False
    for after in range(session.calls_read, change.row.calls, _CALLS_AT_A_TIME):
        positions = {}
        for call in await call_reports.after(change, after, _CALLS_AT_A_TIME):
            row, outcome = call.row, call.outcome
            is_turn = row.source not in SIDE_SOURCES
            is_running |= is_turn and row.status == "running"
            is_relayed = is_turn and "request_unrecorded" not in call.recipe.adjustments
            if outcome and outcome.body and is_relayed:
                digest = marks.digest(change, "response", as_text(outcome.response().get("id")))
                positions[digest] = EntryPosition(row.reply or row.parent, call=row.number)
            if not is_running:
                session.calls_read = row.number
        await known.load(change, positions)
        for digest, position in positions.items():
            known.set(digest, position)
    return is_running


async def resolved(change: Change, position: EntryPosition) -> EntryPosition:
    """The position with its ranges, for a session that goes on without the gateway."""
    if not position.call:
        return position
    call = await call_reports.numbered(change, position.call)
    pairs = [each for each in marks.pairs_of(call.recipe) if each[1]]
    if call.row.reply and call.outcome:
        pairs.append((call.row.reply, call.outcome.body))
    path = await transcript.path(change, position.head)
    return marks.carrying(EntryPosition(position.head, path=path), pairs)
