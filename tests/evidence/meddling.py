"""Ways to get at the tables behind the service's back, and what verification then names."""

from contextlib import asynccontextmanager

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.encryption import new_key
from store.db.statements import Query, Write, insert, table
from store.db.tables.encryption import DataKey


async def execute(world, statement):
    await world.store.database.fetch(Query(statement))


async def forge(world, writes):
    """Commit writes as somebody who has the keys, and makes one for a row that needs it."""
    database = world.store.database
    named = {each.params.get(name) for each in writes for name in ("id", "conversation", "key_id")}
    for key_id in (each for each in named if each and isinstance(each, int)):
        if not await database.get(DataKey, id=key_id):
            await database.commit([new_key(key_id)])
    await database.commit(writes)


async def drop_checks(world):
    """Whoever can write to the tables can also switch their constraints off."""
    database = world.store.database
    if database.dialect.name == "sqlite":
        pragma = "PRAGMA ignore_check_constraints = ON"
        await database.commit([Write(Query(sa.text(pragma)), {})])
        return
    for each in SQLModel.metadata.sorted_tables:
        for check in (c for c in each.constraints if isinstance(c, sa.CheckConstraint)):
            await execute(world, sa.text(f"ALTER TABLE {each.name} DROP CONSTRAINT {check.name}"))


@asynccontextmanager
async def restoring(world, *models):
    """Put these tables back as they were, like a backup."""
    database = world.store.database
    saved = {model: await database.find(model) for model in models}
    yield
    for model, rows in saved.items():
        await execute(world, sa.delete(table(model)))
        await database.commit([insert(row) for row in rows])


def named(result):
    return {(finding.code, finding.subject) for finding in result.findings}
