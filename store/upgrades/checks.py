"""Lifting the check constraints for an upgrade, so that a damaged row cannot stop it.

Such a row is upgraded as it is, for `verify` to name. PostgreSQL tests every check of a row that
changes. SQLite tests only those on the columns that change, which only encryption touches.
"""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db import Database
from store.db.statements import Query, Write
from store.records.store import Store
from store.upgrades.progress import Batch

_DROP = "DROP CONSTRAINT IF EXISTS {0.name}"
_ADD = "ADD CONSTRAINT {0.name} CHECK ({0.sqltext}) NOT VALID"


async def lift(store: Store, place: str) -> Batch | None:
    return _for_each_check(store, place, _DROP)


async def restore(store: Store, place: str) -> Batch | None:
    return _for_each_check(store, place, f"{_DROP}, {_ADD}")


def ignored(database: Database, writes: list[Write]) -> list[Write]:
    """The writes of a batch, between the statements that turn SQLite's checks off and on."""
    if database.dialect.name != "sqlite":
        return writes
    off, on = _writes(f"PRAGMA ignore_check_constraints = {each}" for each in (1, 0))
    return [off, *writes, on]


def _for_each_check(store: Store, place: str, action: str) -> Batch | None:
    if place or store.database.dialect.name == "sqlite":
        return None
    statements = (
        f"ALTER TABLE {table.name} {action.format(each)}"
        for table in SQLModel.metadata.sorted_tables
        for each in table.constraints
        if isinstance(each, sa.CheckConstraint)
    )
    return Batch("done", _writes(statements))


def _writes(statements: Iterable[str]) -> list[Write]:
    return [Write(Query(sa.text(each)), {}) for each in statements]
