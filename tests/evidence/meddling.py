"""Ways to get at the tables behind the service's back, and what verification then names."""

from contextlib import asynccontextmanager

import sqlalchemy as sa

from store.db.statements import Query, insert, table


async def execute(world, statement):
    await world.store.database.fetch(Query(statement))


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
