"""How much work is waiting, over all tenants. Each figure is read from a small partial index."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from store.records import clock
from store.records.database import Database
from store.records.database.statements import Query, columns, param
from store.records.tables.conversations import Conversation, Pack, RunRow

_due_at, _run = columns(Conversation).due_at, columns(RunRow)


def _one(value: Any, *conditions: Any) -> Any:
    return sa.select(value).where(*conditions).scalar_subquery()


_FIGURES = Query(
    sa.select(
        _one(sa.func.min(_due_at), _due_at <= param("now")),
        _one(sa.func.count(), _due_at <= param("now")),
        _one(sa.func.count(), _run.ended_at.is_(None), _run.status == "queued"),
        _one(sa.func.count(), _run.ended_at.is_(None), _run.status == "running"),
        _one(sa.func.count(), columns(Pack).loose_since.is_not(None)),
    )
)


class Backlog(NamedTuple):
    waited_seconds: float
    due: int  # Conversations that a worker could take now, those with a lapsed lease included.
    queued: int
    running: int
    loose: int


async def measure(database: Database) -> Backlog:
    now = clock.now()
    oldest, *counts = (await database.fetch(_FIGURES, now=now))[0]
    return Backlog((now - (oldest or now)) / clock.SECOND, *counts)
