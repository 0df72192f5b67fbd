"""What people answer to a reply: feedback on it, and the approval of its tool calls.

Each is a new row with a ledger entry. A reply's feedback is its newest row.
"""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, cast

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.db import Database
from store.db.statements import Query, columns, insert, new, param, table, values_of
from store.db.tables.chat import Reaction
from store.db.tables.conversations import Conversation
from store.errors import Erased, InvalidInput, LimitReached, NotFound
from store.records import clock, ids
from store.records.callers import WORKER
from store.records.change import Change
from store.records.snapshot import Snapshot
from store.records.store import Store

Rating = Literal["up", "down"]
Comment = Annotated[str, msgspec.Meta(max_length=4000)]

MAX_REACTIONS = 10_000
_COMMITTED = ("number", "created_at", "message", "call", "kind", "verdict")
_reaction, _later = columns(Reaction), table(Reaction).alias("later").c
_IS_CURRENT = ~sa.exists().where(
    _later.conversation == _reaction.conversation,
    _later.number > _reaction.number,
    _later.message == _reaction.message,
    _later.kind == _reaction.kind,
)
_OF_KIND = Query(
    sa.select(table(Reaction))
    .where(_reaction.conversation == param("conversation"), _reaction.kind == param("kind"))
    .order_by(_reaction.number)
)


class Feedback(msgspec.Struct, kw_only=True):
    conversation_id: str
    message_id: str
    call_id: str | None  # For a reply that a fork copied, the origin's. Null if none is known.
    rating: Rating | None
    comment: str | None
    actor: str
    created_at: datetime


class Approval(msgspec.Struct, kw_only=True):
    message_id: str
    tool_use_id: str
    approved: bool
    actor: str
    created_at: datetime


async def give_feedback(
    change: Change, message_id: str, rating: Rating | None, comment: str | None
) -> int:
    """Replace a reply's feedback, or with no rating take it back. Gives the new row's number."""
    nodes = await change.nodes([ids.parse_message(change.id, message_id)])
    (message,) = await change.messages(nodes, keep=False)
    if message.facts.role != "assistant":
        raise InvalidInput("message_id: feedback is for a reply of the assistant.")
    if comment and rating is None:
        raise InvalidInput("comment: needs a `rating`.")
    if change.row.reactions >= MAX_REACTIONS:
        raise LimitReached("This conversation takes no more feedback.", code="feedback_limit")
    data = {"comment": comment or None}
    if call_id := await _call_in_origin(change, message.number):
        data["call_id"] = call_id
    return await _add(change, message.number, "feedback", rating or "", **data)


async def decide(change: Change, message: int, tool_use_id: str, approved: bool) -> int:
    verdict = "approved" if approved else "denied"
    return await _add(change, message, "approval", verdict, tool_use_id=tool_use_id)


async def feedback(snapshot: Snapshot) -> dict[str, Feedback]:
    """Each reply's present feedback, by the id of the message."""
    newest = {row.message: row for row in await _rows(snapshot, "feedback")}
    return {snapshot.message_id(n): as_feedback(row) for n, row in newest.items() if row.verdict}


async def approvals(snapshot: Snapshot) -> dict[tuple[str, str], Approval]:
    """The decisions, oldest first, by the ids of the message and of the tool call."""
    found = map(_as_approval, await _rows(snapshot, "approval"))
    return {(each.message_id, each.tool_use_id): each for each in found}


def is_feedback(rating: Rating | Literal["any"]) -> list[Any]:
    """The conditions that a row is a reply's present feedback, with this rating."""
    verdict = _reaction.verdict != "" if rating == "any" else _reaction.verdict == rating
    return [_reaction.kind == "feedback", verdict, _IS_CURRENT]


def has_feedback(rating: Rating | Literal["any"], *, is_common: bool) -> Any:
    """The condition that a conversation has such feedback. Rare feedback is listed first."""
    rated, own = _rated(rating), columns(Conversation).id
    return rated.where(_reaction.conversation == own).exists() if is_common else own.in_(rated)


async def has_more_than(database: Database, rating: Rating | Literal["any"], count: int) -> bool:
    return bool(await database.fetch(Query(_rated(rating).limit(1).offset(count))))


def _rated(rating: Rating | Literal["any"]) -> Any:
    return sa.select(_reaction.conversation).where(*is_feedback(rating))


def as_feedback(row: Reaction) -> Feedback:
    data = wire.decode(row.data, dict)
    data.setdefault("call_id", ids.call_id(row.conversation, row.call) if row.call else None)
    return Feedback(
        conversation_id=ids.conversation_id(row.conversation),
        message_id=ids.message_id(row.conversation, row.message),
        rating=cast(Rating | None, row.verdict or None),
        created_at=clock.shown(row.created_at),
        **data,
    )


def committed(row: Reaction) -> bytes:
    """The bytes that the ledger commits to. A stored format, which must not change."""
    values = values_of(row)
    return wire.encode({name: values[name] for name in _COMMITTED} | wire.fields(row.data))


def _as_approval(row: Reaction) -> Approval:
    return Approval(
        message_id=ids.message_id(row.conversation, row.message),
        approved=row.verdict == "approved",
        created_at=clock.shown(row.created_at),
        **wire.decode(row.data, dict),
    )


async def _call_in_origin(snapshot: Snapshot, message: int) -> str | None:
    """The call that wrote a reply which a fork has copied, unless its origin is erased."""
    with suppress(Erased, NotFound):
        while message <= snapshot.row.forked_at:
            snapshot = await cast(Store, snapshot.store).read(WORKER, snapshot.row.forked_from)
            (node,) = await snapshot.nodes([message])
            if node.span.call:
                return ids.call_id(snapshot.id, node.span.call)
    return None


async def _rows(snapshot: Snapshot, kind: str) -> list[Reaction]:
    if not snapshot.row.reactions:
        return []
    return await snapshot.database.rows(Reaction, _OF_KIND, conversation=snapshot.id, kind=kind)


async def _add(change: Change, message: int, kind: str, verdict: str, **data: str | None) -> int:
    (node,) = await change.nodes([message])
    change.row.reactions += 1
    row = new(
        Reaction,
        conversation=change.id,
        number=change.row.reactions,
        created_at=change.now,
        message=message,
        call=node.span.call,
        kind=kind,
        verdict=verdict,
        data=wire.encode({"actor": change.caller.actor, **data}),
    )
    change.writes.append(insert(row))
    change.record("reaction", row.number, committed(row))
    return row.number
