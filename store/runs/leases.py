"""Which worker holds which conversation. A lease is a random token and a time at which it lapses.

Claiming raises the conversation's revision, so no change begun under the old lease can commit.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from store.db import Database
from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Conversation, Pack, RunRow
from store.records import clock
from store.records.change import revision_step
from store.records.store import Store


def _scalar(value: Any, *conditions: Any) -> Any:
    return sa.select(value).where(*conditions).scalar_subquery()


_conversation, _run = columns(Conversation), columns(RunRow)
_now = sa.bindparam("now", type_=sa.BigInteger)
# A tenant's place in line counts its conversations that are under way, so a backlog waits its turn.
_in_line = (
    sa.select(
        _conversation.id,
        _conversation.due_at,
        sa.func.row_number()
        .over(
            partition_by=_conversation.tenant,
            order_by=(_conversation.due_at <= _now, _conversation.due_at),
        )
        .label("place"),
    )
    .where(_conversation.due_at.is_not(None))
    .subquery()
)
_first_in_line = (
    sa.select(_in_line.c.id)
    .where(_in_line.c.due_at <= _now, sa.not_(among(_in_line.c.id, "held")))
    .order_by(_in_line.c.place, _in_line.c.due_at)
    .limit(param("count"))
)
_free = table(Conversation).alias("free")
_CLAIM = Query(
    sa.update(table(Conversation))
    .where(
        _conversation.id.in_(
            sa.select(_free.c.id)
            .where(_free.c.id.in_(_first_in_line), _free.c.due_at <= _now)
            .with_for_update(skip_locked=True)
        )
    )
    .values(
        lease=param("token"),
        due_at=param("until"),
        revision=_conversation.revision + param("step"),
        lapses=_conversation.lapses + sa.case((_conversation.lease == 0, 0), else_=1),
    )
    .returning(_conversation.id)
)
_RENEW = Query(
    sa.update(table(Conversation))
    .where(among(_conversation.id, "conversations"), among(_conversation.lease, "tokens"))
    .values(due_at=param("until"))
    .returning(_conversation.id, _conversation.revision)
)
_NEXT_DUE = Query(
    sa.select(sa.func.min(_conversation.due_at)).where(_conversation.due_at.is_not(None))
)
_is_due, _is_open = _conversation.due_at <= param("now"), _run.ended_at.is_(None)
_BACKLOG = Query(
    sa.select(
        _scalar(sa.func.min(_conversation.due_at), _is_due),
        _scalar(sa.func.count(), _is_due),
        _scalar(sa.func.count(), _is_open, _run.status == "queued"),
        _scalar(sa.func.count(), _is_open, _run.status == "running"),
        _scalar(sa.func.count(), columns(Pack).loose_since.is_not(None)),
    )
)


async def claim(store: Store, token: int, count: int, held: Collection[int]) -> list[int]:
    """Lease up to `count` conversations that are due, or whose worker has stopped renewing.

    A worker that was only slow does not take over from itself: `held` are left alone.
    """
    now = clock.now()
    until = clock.after(store.config.lease_seconds, now)
    rows = await store.database.fetch(
        _CLAIM,
        now=now,
        count=count,
        token=token,
        until=until,
        step=revision_step(),
        held=list(held),
    )
    for row in rows:
        store.cache.get(row[0]).is_behind = True
    return [row[0] for row in rows]


async def renew(
    store: Store, conversations: Collection[int], tokens: Collection[int]
) -> dict[int, int]:
    """Extend the leases that are still held, and give each conversation's revision."""
    until = clock.after(store.config.lease_seconds, clock.now())
    held = {"conversations": list(conversations), "tokens": list(tokens)}
    return {row[0]: row[1] for row in await store.database.fetch(_RENEW, until=until, **held)}


async def seconds_until_due(store: Store) -> float | None:
    due_at = (await store.database.fetch(_NEXT_DUE))[0][0]
    return None if due_at is None else (due_at - clock.now()) / clock.SECOND


class Backlog(NamedTuple):
    waited_seconds: float
    due: int  # Conversations that a worker could take now, those with a lapsed lease included.
    queued: int
    running: int
    loose: int


async def backlog(database: Database) -> Backlog:
    now = clock.now()
    oldest, *counts = (await database.fetch(_BACKLOG, now=now))[0]
    return Backlog((now - (oldest or now)) / clock.SECOND, *counts)
