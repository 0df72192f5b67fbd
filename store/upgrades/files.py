"""Rewriting the database's files, which still hold the plain text that earlier steps replaced."""

import asyncio
from functools import partial

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db import Database
from store.db.statements import Query
from store.errors import Unavailable
from store.records.store import Store
from store.upgrades import progress

_WAIT_SECONDS = 10
_OLDER_READERS = Query(
    sa.text("""
        SELECT 1 FROM pg_stat_activity WHERE coalesce(datname = current_database(), true)
        AND backend_type IS DISTINCT FROM 'autovacuum worker'
        AND age(backend_xmin) >= (SELECT age(xmin) FROM instance WHERE name = 'upgrade')
    """)
)
_PRIMARY_INDEX = sa.text("""
    SELECT CAST(CAST(indexrelid AS regclass) AS text) FROM pg_index
    WHERE indrelid = to_regclass(:name) AND indisprimary
""")


async def rewrite(store: Store, place: str) -> str | None:
    """All of SQLite's file, or the PostgreSQL table whose name follows `place`."""
    database = store.database
    if database.can_scrub:
        if not await database.rewrite_files():
            raise Unavailable(
                "SQLite's files cannot be rewritten while another program reads them."
            )
        return None
    if not place:
        await _wait_for_older_readers(database)
    if name := min((each for each in SQLModel.metadata.tables if each > place), default=None):
        progress.report(store, name)
        await database.with_schema_lock(partial(_rewrite_table, name))
    return name


async def _wait_for_older_readers(database: Database) -> None:
    """A rewrite keeps each old row that an open transaction or a standby could still see."""
    for _ in range(_WAIT_SECONDS * 10):
        if not await database.fetch(_OLDER_READERS):
            return
        await asyncio.sleep(0.1)
    progress.logger.warning(
        "A transaction from before the upgrade is still open, so PostgreSQL's files may keep plain"
        " text. Run VACUUM FULL once it has ended."
    )


def _rewrite_table(name: str, connection: sa.Connection) -> None:
    """CLUSTER is VACUUM FULL within a transaction. ANALYZE replaces the planner's sample values."""
    index = connection.scalar(_PRIMARY_INDEX, {"name": name})
    connection.exec_driver_sql(f'CLUSTER "{name}" USING {index}')
    connection.exec_driver_sql(f'ALTER TABLE "{name}" SET WITHOUT CLUSTER')
    connection.exec_driver_sql(f'ANALYZE "{name}"')
