"""Parent and child conversations, such as an agent's and those of its sub-agents.

A child has its parent's tenant and user. The link outlasts erasure, so a hold still reaches a
grandchild after the conversation between them has expired.
"""

from typing import Any

import sqlalchemy as sa

from store.conversations import details
from store.db import Database, sums
from store.db.statements import Query, Write, columns, guarded, param, table
from store.db.tables.conversations import Conversation
from store.errors import Conflict, InvalidInput
from store.records import ids
from store.records.change import Change, revision_step

_conversation = columns(Conversation)
_other = table(Conversation).alias("relative").c
_IS_CHILD = _other.parent != sa.literal_column("0")  # The literal lets the planner use the index.


def lineage(conversation: Any) -> sa.Select[Any]:
    """Select the ids of a conversation, its parent, that one's parent, and so on."""
    first = sa.select(_other.id, _other.parent).where(_other.id == conversation)
    found = first.cte(recursive=True)
    found = found.union(sa.select(_other.id, _other.parent).where(_other.id == found.c.parent))
    return sa.select(found.c.id)


def members(conversations: Any) -> sa.Select[Any]:
    """Select the ids of these conversations, their children, those ones' children, and so on."""
    found = sa.select(_other.id).where(_other.id.in_(conversations)).cte(recursive=True)
    found = found.union(sa.select(_other.id).where(_other.parent == found.c.id, _IS_CHILD))
    return sa.select(found.c.id)


_id = sa.bindparam("id", type_=sa.BigInteger)
_IS_BELOW = sa.and_(_conversation.id.in_(members([_id])), _conversation.id != _id)
_LINEAGE = Query(lineage(_id))
_DESCENDANTS = Query(
    sa.select(table(Conversation)).where(_IS_BELOW).order_by(_conversation.created_at)
)
_COST_BELOW = Query(
    sa.select(sums.total(_conversation.cost_mills), sums.total(_conversation.cost)).where(_IS_BELOW)
)
# A new revision makes every process read the parent's row again.
_MARK_PARENT = guarded(
    sa.update(table(Conversation))
    .where(_conversation.id == _id, _conversation.has_children == sa.literal_column("0"))
    .values(has_children=1, revision=_conversation.revision + param("step"))
)


async def set_parent(change: Change, parent: Conversation) -> None:
    """Make the conversation a child of `parent`, a row that the caller got from `store.read`.

    A new conversation without a user takes its parent's. A child may move only further down in its
    family, since anywhere else it could escape a hold.
    """
    row, name = change.row, ids.conversation_id(parent.id)
    if row.parent == parent.id:
        return
    if change.before.revision:
        above = {each for (each,) in await change.database.fetch(_LINEAGE, id=parent.id)}
        if row.id in above:
            raise InvalidInput(f"{name} cannot be the parent of itself, or of one above it.")
        if row.parent and row.parent not in above:
            raise Conflict(
                f"{change.public_id} is a child of {ids.conversation_id(row.parent)}, not of"
                f" {name}. Give each child a name of its own.",
                code="parent_differs",
            )
    else:
        row.user = row.user or parent.user
    if row.user != parent.user:
        raise InvalidInput(f"A child has the same user as its parent, and that of {name} differs.")
    details.update(change, parent=parent.id)
    if not parent.has_children:
        change.writes.append(Write(_MARK_PARENT, {"id": parent.id, "step": revision_step()}))


async def descendants(database: Database, conversation: int) -> list[Conversation]:
    """Its children, their children and so on, oldest first. Erased ones are among them."""
    return await database.rows(Conversation, _DESCENDANTS, id=conversation)


async def ids_where(database: Database, conversation: int, condition: Any) -> set[str]:
    """The ids of those that meet a condition, among a conversation and its descendants."""
    found = sa.select(_conversation.id).where(_conversation.id.in_(members([_id])), condition)
    rows = await database.fetch(Query(found), id=conversation)
    return {ids.conversation_id(row[0]) for row in rows}


async def cost_with_children(database: Database, row: Conversation) -> int:
    """What a conversation and all its descendants have cost, in picodollars."""
    parts = [(row.cost_mills, row.cost)]
    if row.has_children:
        parts += [(each[0], each[1]) for each in await database.fetch(_COST_BELOW, id=row.id)]
    return sum(int(mills or 0) * sums.MILL + int(rest or 0) for mills, rest in parts)
